"""Commands for offline evaluation and hyperparameter tuning."""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.cli.app import app, check_output_paths, open_file_or_graph
from graphrec.cli.options import (
    DataArgument,
    Format,
    FormatOption,
    KOption,
    MethodsOption,
    SchedulerOption,
    SeedOption,
    ThreadsOption,
    add_read_options,
    add_rule_options,
)
from graphrec.cli.output import print_notice, print_record, print_rows
lazy from graphrec.common.plots import check_image_path
lazy from graphrec.evaluation.papers.protocols import SED_SEARCH, TITLES, reproduce
lazy from graphrec.evaluation.results import USER_GROUP_TABLE, save_tables
lazy from graphrec.evaluation.runner import evaluate
lazy from graphrec.tuning.runner import tune

ReportOption = Annotated[
    Path | None, typer.Option(metavar="FILE.html", help="Write an HTML report with tables and plots.")
]
SaveOption = Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Write every table as CSV and JSON.")]
OptionalSeedOption = Annotated[int | None, typer.Option(help="The random seed.  [default: 0]")]
SplitOption = Annotated[
    str | None,
    typer.Option(help="next, random, kfold, time or last.  [default: next with timestamps, otherwise random]"),
]
WindowOption = Annotated[
    str | None, typer.Option(metavar="DURATION", help="The length of each window of --split next.  [default: 7d]")
]
WindowsOption = Annotated[int | None, typer.Option(help="The number of windows of --split next.  [default: 4]")]


@app.command("evaluate")
@add_read_options
@add_rule_options
def evaluate_methods(
    context: typer.Context,
    rules: dict[str, Any],
    read_options: dict[str, Any],
    file: DataArgument = None,
    method: MethodsOption = None,
    k: Annotated[list[str] | None, typer.Option("-k", help="List lengths, such as 10,20.  [default: 20]")] = None,
    metrics: Annotated[str | None, typer.Option(help="Metric names, such as recall,ndcg.  [default: all]")] = None,
    test: Annotated[Path | None, typer.Option(help="A file of held-out edges, instead of a split.")] = None,
    split: SplitOption = None,
    train_share: Annotated[
        float | None, typer.Option(help="The training fraction of the edges.  [default: 0.8]")
    ] = None,
    repeats: Annotated[int | None, typer.Option(help="The number of random splits to average.  [default: 1]")] = None,
    folds: Annotated[int | None, typer.Option(help="The number of folds of --split kfold.  [default: 10]")] = None,
    at: Annotated[str | None, typer.Option(metavar="DATE", help="The cutoff of --split time.")] = None,
    window: WindowOption = None,
    windows: WindowsOption = None,
    seed: OptionalSeedOption = None,
    baseline: Annotated[str | None, typer.Option(help="Run a paired test of each method against this one.")] = None,
    sample_users: Annotated[int | None, typer.Option(help="Estimate from this many users, with intervals.")] = None,
    report: ReportOption = None,
    save: SaveOption = None,
    save_splits: Annotated[
        Path | None, typer.Option(metavar="DIRECTORY", help="Save the splits, to pass as FILE later.")
    ] = None,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    format_: FormatOption = Format.table,
) -> None:
    """Compare methods on held-out edges.

    -m also takes the baselines `popular`, `trending` and `random`, and sweeps such as mdsim2:lambda=0.1:0.9:0.1.
    """
    check_output_paths(context, [report], file, test, read_options=read_options, rules=rules)
    result = evaluate(
        open_file_or_graph(context, file),
        method or None,
        k=[_parse_k(text) for value in k or ["20"] for text in value.split(",")],
        metrics=metrics,
        test=test,
        split=split,
        train_share=train_share,
        repeats=repeats,
        folds=folds,
        at=at,
        window=window,
        windows=windows,
        seed=seed,
        baseline=baseline,
        analyses=bool(report or save),
        sample_users=sample_users,
        save_splits=save_splits,
        rules=rules,
        threads=threads,
        scheduler=scheduler,
        **read_options,
    )
    splits = result.tables["splits"]
    size_summary = (
        "{train_edges:,} training and {probe_edges:,} test edges. Unknown to training: "
        "{unknown_users:,} of {probe_users:,} test users, {unknown_items:,} of {probe_items:,} test items."
    ).format(**splits[-1])
    if len(splits) > 1:
        size_summary = f"The last split has {size_summary}"
    print_notice(f"Split: {result.settings['split']}, seed {result.settings['seed']}. {size_summary}")
    if sample_users:
        print_notice("Brackets are 95% intervals. Coverage counts the sampled lists only, so it is a lower bound.")
    if format_ is Format.table:
        print_rows(result.readable())
        if USER_GROUP_TABLE in result.tables:
            print_rows(result.tables[USER_GROUP_TABLE], title="Users who are known to training, and users who are not:")
        if baseline:
            print_rows(result.tables["comparisons"], title=f"Minus {baseline}; the intervals hold together at 95%:")
    else:
        print_rows(result.with_comparisons(), format_)
    if save:
        result.save(save)
    if report:
        result.report(report)


def _parse_k(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise typer.BadParameter(f"must be an integer; got {text!r}.", param_hint="-k") from None


@app.command("reproduce")
@add_read_options
def reproduce_papers(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="MovieLens-100K's u.data.")],
    read_options: dict[str, Any],
    seed: SeedOption = 0,
    report: ReportOption = None,
    save: SaveOption = None,
    format_: FormatOption = Format.table,
) -> None:
    """Run both papers' protocols, and compare the published metrics with graphrec's."""
    check_output_paths(context, [report], file, read_options=read_options)
    result = reproduce(file, seed=seed, **read_options)
    if format_ is Format.json:
        print(json.dumps({name: json.loads(rows.to_json()) for name, rows in result.tables.items()}, indent=2))
    elif format_ is Format.csv:
        print_rows(({"table": name} | row for name, rows in result.tables.items() for row in rows), format_)
    else:
        for name, rows in result.tables.items():
            summary_rows = (
                {key: cell for key, cell in row.items() if key not in ("where", "evidence")} for row in rows
            )
            print_rows(summary_rows, title=TITLES[name])
        sweeps = "  ".join(spec for spec in SED_SEARCH.values() if ":" in spec)
        print(f"\nSearched, as FIRST:LAST:STEP: {sweeps}")
        print(result.verdict)
    if save:
        save_tables(save, result.tables, result.inputs)
    if report:
        result.report(report)


@app.command("tune")
@add_read_options
@add_rule_options
def tune_methods(
    context: typer.Context,
    read_options: dict[str, Any],
    rules: dict[str, Any],
    file: DataArgument = None,
    method: Annotated[
        list[str] | None, typer.Option("--method", "-m", help="Search only this method. Parameters you set stay fixed.")
    ] = None,
    metric: Annotated[str, typer.Option(help="The metric to optimize.")] = "ndcg",
    k: KOption = 20,
    min_coverage: Annotated[int | None, typer.Option(help="The minimum of distinct items over all lists.")] = None,
    budget: Annotated[float | None, typer.Option(metavar="SECONDS", help="The time limit.  [default: 120]")] = None,
    trials: Annotated[int | None, typer.Option(help="Stop after this many trials, for a reproducible run.")] = None,
    split: SplitOption = None,
    window: WindowOption = None,
    windows: WindowsOption = None,
    validation: Annotated[Path | None, typer.Option(help="A file of held-out edges, instead of a split.")] = None,
    seed: OptionalSeedOption = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Plot the accuracy-coverage frontier.")] = None,
    threads: ThreadsOption = None,
    format_: FormatOption = Format.table,
) -> None:
    """Search methods and hyperparameters on a validation split, and print a string for -m."""
    if plot:
        check_image_path(plot)
    check_output_paths(context, [plot], file, validation, read_options=read_options, rules=rules)
    result = tune(
        open_file_or_graph(context, file),
        method or None,
        metric=metric,
        k=k,
        min_coverage=min_coverage,
        budget=budget,
        trials=trials,
        split=split,
        window=window,
        windows=windows,
        validation=validation,
        seed=seed,
        rules=rules,
        threads=threads,
        **read_options,
    )
    with redirect_stdout(sys.stderr):
        print_rows(
            result.best, title=f"The best of each method on validation data, from {len(result.trials):,} settings:"
        )
    if format_ is Format.table:
        print(result.method)
    else:
        print_record({name: getattr(result, name) for name in ("method", "metric", "value", "coverage")}, format_)
    if plot:
        result.plot(plot)
