"""Commands for published models, and for the writes that apps make."""

from typing import Annotated, Any

import typer

from graphrec.cli.app import app, open_graph
from graphrec.cli.options import (
    ForceOption,
    Format,
    FormatOption,
    MethodOption,
    SchedulerOption,
    ThreadsOption,
    add_rule_options,
)
from graphrec.cli.output import print_notice, print_record, print_rows, print_status
lazy from graphrec.data.timestamps import HOUR, parse_duration

models_app = typer.Typer(help="List, roll back and drop published models.")
app.add_typer(models_app, name="models")


@app.command("publish")
@add_rule_options
def publish_model(
    context: typer.Context,
    rules: dict[str, Any],
    method: MethodOption = None,
    name: Annotated[
        str, typer.Option("--name", "--model", help="The model name. Unfiltered queries read `default`.")
    ] = "default",
    depth: Annotated[int | None, typer.Option(help="Items stored per user.  [default: 100]")] = None,
    neighbors: Annotated[
        int | None, typer.Option(help="Neighbors stored per item.  [default: the method's, or 300]")
    ] = None,
    clear_rules: Annotated[bool, typer.Option("--clear-rules", help="Drop the model's stored rules.")] = False,
    force: ForceOption = False,
    threads: ThreadsOption = None,
    scheduler: SchedulerOption = None,
    format_: FormatOption = Format.table,
) -> None:
    """Store every user's list and every item's neighbors, for apps to read in milliseconds.

    Without -m, a method is selected automatically from the data.
    """
    result = open_graph(context).publish(
        method,
        name,
        depth=depth,
        neighbors=neighbors,
        rules=rules,
        clear_rules=clear_rules,
        force=force,
        threads=threads,
        scheduler=scheduler,
    )
    if result["recovery"] is not None:
        print_notice(f"The neighbors recover {result['recovery']:.0%} of the exact top 20, over a sample of users.")
    print_record(result, format_)


ModelsFormatOption = Annotated[Format | None, typer.Option("--format", help="The output format.  [default: table]")]


@models_app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, format_: ModelsFormatOption = None) -> None:
    if format_ and context.invoked_subcommand == "drop":
        raise typer.BadParameter("`models drop` prints no result.", param_hint="--format")
    context.meta["format"] = format_ or Format.table
    if context.invoked_subcommand is None:
        list_models(context)


@models_app.command("list")
def list_models(context: typer.Context, format_: ModelsFormatOption = None) -> None:
    """List the models."""
    if not (rows := open_graph(context).models()):
        print_notice("No model is published. Run `graphrec publish`.")
    print_rows(rows, format_ or context.meta["format"])


@models_app.command("rollback")
def roll_back_model(context: typer.Context, name: Annotated[str, typer.Argument()] = "default") -> None:
    """Serve the previous version. A second rollback undoes the first."""
    graph = open_graph(context)
    graph.rollback(name)
    print_rows(graph.models(), context.meta["format"])


@models_app.command("drop")
def drop_model(context: typer.Context, name: str) -> None:
    """Delete a model and its versions."""
    open_graph(context).drop(name)
    print_notice(f"Dropped the model {name!r}.")


@app.command("status")
def show_status(
    context: typer.Context,
    max_age: Annotated[str | None, typer.Option(metavar="26h", help="Exit 1 if a model is older than this.")] = None,
    format_: FormatOption = Format.table,
) -> None:
    """Show the graph's size, and its models with their ages. Exits 1 if a health check fails."""
    max_age_hours = None if max_age is None else parse_duration(max_age, "--max-age") / HOUR
    result = open_graph(context).status()
    print_status(result, format_)
    problems = list(result["problems"])
    if max_age_hours is not None:
        stale_models = [row["model"] for row in result["models"] if row["age_hours"] > max_age_hours]
        problems += [f"The model {name!r} is older than {max_age}. Run `graphrec update`." for name in stale_models]
        if not result["models"]:
            problems.append("No model is published. Run `graphrec publish`.")
    for problem in problems:
        print_notice(problem)
    if problems:
        raise typer.Exit(1)


@app.command("record")
def record_interaction(
    context: typer.Context,
    user: str,
    item: str,
    role: Annotated[str, typer.Option(help="edge (such as a purchase), hint (a view) or reject (a dislike).")] = "edge",
    rating: float | None = None,
) -> None:
    """Add one interaction."""
    is_changed = open_graph(context).record(user, item, role=role, rating=rating)
    print_notice("Recorded." if is_changed else "The user-item pair already exists.")


@app.command("remove")
def remove_interaction(context: typer.Context, user: str, item: str) -> None:
    """Remove one interaction."""
    print_notice("Removed." if open_graph(context).remove(user, item) else "The user-item pair does not exist.")


@app.command("erase")
def erase_user(context: typer.Context, user: str) -> None:
    """Erase a user, with their edges and stored lists. Loading an old file does not restore the user."""
    print_notice("Erased." if open_graph(context).erase(user) else "The user does not exist.")
