"""Commands that attach to and detach from an existing graph."""

from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.cli.app import app, open_graph
from graphrec.cli.options import Format, FormatOption, create_option_group
from graphrec.cli.output import escape_control_characters, print_notice, print_record
from graphrec.errors import refuse_options


def _create_text_option(metavar: str, help_text: str) -> Any:
    return Annotated[str | None, typer.Option(metavar=metavar, help=help_text)]


@app.command("attach")
@create_option_group(
    "mapping",
    {
        "user": _create_text_option("LABEL.PROPERTY", "The user label and id property, such as Customer.customerId."),
        "item": _create_text_option("LABEL.PROPERTY", "The item label and id property, such as Product.sku."),
        "edge": Annotated[
            list[str] | None, typer.Option(metavar="TYPE", help="A relationship type from the user. Repeatable.")
        ],
        "hint": Annotated[
            list[str] | None, typer.Option(metavar="TYPE", help="A hint type, such as a view. Repeatable.")
        ],
        "reject": Annotated[
            list[str] | None, typer.Option(metavar="TYPE", help="A type that hides the item. Repeatable.")
        ],
        "through": _create_text_option("LABEL", "An intermediate node between user and item, such as Order."),
        "through_edge": Annotated[
            list[str] | None, typer.Option(metavar="TYPE", help="The type from the --through node to the item.")
        ],
        "title": _create_text_option("PROPERTY", "The item's title."),
        "rating": _create_text_option("PROPERTY", "The relationship's rating."),
        "time": _create_text_option("PROPERTY", "The timestamp, on a relationship or the --through node."),
        "min_rating": Annotated[float | None, typer.Option(help="A relationship rated below this is a reject.")],
        "batch_size": Annotated[int | None, typer.Option(help="Nodes per transaction.  [default: 1000]")],
        "pause": Annotated[float | None, typer.Option(help="Seconds to wait after each transaction.")],
    },
)
def attach_graph(
    context: typer.Context,
    mapping: dict[str, Any],
    config: Annotated[Path | None, typer.Option(metavar="FILE.toml", help="Read these options from a file.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Validate the mapping, and write nothing.")] = False,
    queries: Annotated[Path | None, typer.Option(metavar="DIRECTORY", help="Write the app queries here.")] = None,
    format_: FormatOption = Format.table,
) -> None:
    """Use an existing graph with its own labels. `detach` reverts this."""
    if check:
        refuse_options(t"--check writes nothing", queries=queries)
    graph = open_graph(context)
    report = graph.attach(config, check=check, **mapping)
    if format_ is Format.table:
        if report.counts:
            print_record(report.counts, format_)
        for prefix, lines in (("Problem:", report.problems), ("Note:", report.warnings), ("Writes on", report.writes)):
            for line in lines:
                print(prefix, escape_control_characters(line))
    else:
        print_record(report.to_dict(), format_)
    if report.problems:
        raise typer.Exit(1)
    if not check:
        if queries:
            graph.write_queries(queries)
        print_notice(
            "Attached. Next: `graphrec refresh`, `graphrec publish`, and `graphrec cypher DIRECTORY` for apps."
        )


@app.command("detach")
def detach_graph(context: typer.Context) -> None:
    """Remove everything that graphrec added to an attached graph."""
    open_graph(context).detach()
    print_notice("Detached.")
