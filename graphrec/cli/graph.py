"""Commands that load, update, export and verify the graph."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.cli.app import (
    app,
    check_output_paths,
    get_managed_server,
    open_file_or_graph,
    open_graph,
    refuse_graph_options,
)
from graphrec.cli.options import (
    ForceOption,
    Format,
    FormatOption,
    KOption,
    MethodOption,
    MethodsOption,
    SchedulerOption,
    SeedOption,
    ThreadsOption,
    add_read_options,
    add_rule_options,
)
from graphrec.cli.output import print_notice, print_record, print_status, print_verification
from graphrec.errors import refuse_options
lazy from graphrec.batch import recommend_all
lazy from graphrec.cli.demo import run_demo
lazy from graphrec.io.readers import read_for_load
lazy from graphrec.jobs.load import import_before_first_start
lazy from graphrec.methods.registry import DEFAULT_METHOD
lazy from graphrec.methods.spec import iter_live_variants, parse_method


@app.command("demo")
def start_demo() -> None:
    """Run an end-to-end demo on synthetic data, in a separate graph."""
    run_demo()


@app.command("load")
@add_read_options
def load_file(
    context: typer.Context,
    read_options: dict[str, Any],
    file: Annotated[
        Path | None,
        typer.Argument(help="Delimited text, Parquet, JSON Lines or xlsx, optionally compressed; - for stdin."),
    ] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace the graph, and drop its models.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read and count, but write nothing.")] = False,
    format_: FormatOption = Format.table,
) -> None:
    """Add a file's edges to the graph, then write degree and expertise. With --items, FILE is optional."""
    start_time = time.time()
    if dry_run:
        refuse_graph_options(context, t"--dry-run reads no graph")
    data = read_for_load(file, replace, **read_options)  # first, so that invalid input fails before server startup
    if dry_run:
        _print_counts(data.get_counts() | data.get_row_counts(), format_)
    else:
        server = None if context.obj.schema else get_managed_server(context)
        is_imported = server is not None and import_before_first_start(server, data)
        _print_counts(open_graph(context)._load_since(start_time, data, replace, is_imported), format_)


@app.command("update")
@add_read_options
def update_graph(
    context: typer.Context,
    read_options: dict[str, Any],
    file: Annotated[Path | None, typer.Argument(help="New edges, or with --replace all of them.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Also delete loaded edges that FILE lacks.")] = False,
    allow_shrink: Annotated[
        bool, typer.Option("--allow-shrink", help="With --replace, accept a FILE that lacks many of the edges.")
    ] = False,
    force: ForceOption = False,
    format_: FormatOption = Format.table,
) -> None:
    """Run the nightly job: load, refresh, verify and republish every model. On failure, the old versions stay live."""
    graph = open_graph(context, must_exist=True)
    _print_counts(graph.update(file, replace=replace, allow_shrink=allow_shrink, force=force, **read_options), format_)


def _print_counts(result: Mapping[str, Any], format_: Format) -> None:
    for reason, row_count in result.get("left_out", {}).items():
        print_notice(f"Skipped {row_count:,} rows {reason}.")
    print_status(result, format_)


@app.command("refresh")
def refresh_graph(context: typer.Context, format_: FormatOption = Format.table) -> None:
    """Write every node's degree and expertise, and every item's trend."""
    print_record(open_graph(context).refresh(), format_)


@app.command("export")
@add_read_options
@add_rule_options
def export_file(
    context: typer.Context,
    rules: dict[str, Any],
    out: Annotated[Path, typer.Argument(help="A file that ends in .csv, .csv.gz, .parquet or .xlsx.")],
    read_options: dict[str, Any],
    lists: Annotated[bool, typer.Option("--lists", help="Write every user's list. -m and --from imply it.")] = False,
    method: MethodOption = None,
    model: Annotated[
        str | None,
        typer.Option(help="Write this model's lists as served to apps, with titles and reasons."),
    ] = None,
    k: Annotated[int | None, typer.Option("-k", help="The list length.  [default: 10]")] = None,
    file: Annotated[Path | None, typer.Option("--from", help="Score this file's edges, without a database.")] = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Write the graph's edges, or every user's list."""
    check_output_paths(context, [out], file, read_options=read_options, rules=rules)
    if model is not None:
        reason = "A published model has its own method, rules and data"
        refuse_options(
            reason, method=method, threads=threads, scheduler=scheduler, **{"from": file}, **rules, **read_options
        )
        row_count = open_graph(context).export_lists(out, 10 if k is None else k, model=model)
        print_notice(f"Wrote {row_count:,} recommendations of the model {model!r} to {out}.")
    elif lists or method or file:
        recommendations = recommend_all(
            open_file_or_graph(context, file),
            method or DEFAULT_METHOD,
            10 if k is None else k,
            threads=threads,
            scheduler=scheduler,
            rules=rules,
            **read_options,
        )
        print_notice(f"Wrote {recommendations.save(out):,} recommendations by {recommendations.method} to {out}.")
    else:
        list_options = {"k": k, "threads": threads, "scheduler": scheduler, **rules, **read_options}
        refuse_options(t"Without --lists, `export` writes all edges unchanged", **list_options)
        print_notice(f"Wrote {open_graph(context).export(out):,} edges to {out}.")


@app.command("verify")
def verify_methods(
    context: typer.Context,
    method: MethodsOption = None,
    all_methods: Annotated[bool, typer.Option("--all", help="Check every method.")] = False,
    users: Annotated[int, typer.Option(help="The sample size. Includes the highest- and lowest-degree users.")] = 20,
    k: KOption = 20,
    seed: SeedOption = 0,
    format_: FormatOption = Format.table,
) -> None:
    """Check Cypher against scipy. Exits 1 on a mismatch."""
    if all_methods:
        refuse_options(t"--all checks every method", method=method)
    methods = list(iter_live_variants()) if all_methods else [parse_method(spec) for spec in method or [DEFAULT_METHOD]]
    print_verification(open_graph(context).verify(methods, users=users, k=k, seed=seed), format_)
