"""Commands that inspect the data."""

from typing import Annotated, Any
lazy import webbrowser

import typer

from graphrec.cli.app import app, open_file_or_graph, open_graph
from graphrec.cli.options import DataArgument, Format, FormatOption, add_read_options
from graphrec.cli.output import print_notice, print_record, print_rows
lazy from graphrec.evaluation.statistics import stats
lazy from graphrec.serving.browser import STYLE, build_link
lazy from graphrec.storage.queries import VIEWS


@app.command("browse")
def open_browser(
    context: typer.Context,
    user: Annotated[str | None, typer.Argument(help="Show this user's history. For an item view, the item id.")] = None,
    item: Annotated[str | None, typer.Argument(help="Show why this item is recommended to the user.")] = None,
    view: Annotated[
        str | None,
        typer.Option(
            help="history, list, paths, trending, attributes, neighborhood, experts, long_tail, disagreement or "
            "health; or style, which shows full titles in graph views."
        ),
    ] = None,
    table: Annotated[bool, typer.Option("--table", help="Return a table instead of a graph view.")] = False,
    http: Annotated[str | None, typer.Option(envvar="NEO4J_HTTP", help="The HTTP URL of your server.")] = None,
    open_: Annotated[bool, typer.Option("--open/--no-open", help="Open the link, or only print it.")] = True,
) -> None:
    """Open Neo4j Browser with a prefilled query."""
    if view is not None and VIEWS.get(view) == ("item",) and item is None:
        user, item = None, user
    db = open_graph(context).db
    link = build_link(db, view, user, item, table, http)
    print(link.url)
    program = "graphrec --demo" if context.obj.home else "graphrec"
    login_hint = f"`{program} db status --show-password` prints it" if db.address.http else "it is your NEO4J_PASSWORD"
    print_notice(link.description)
    print_notice(f"Log in as {db.address.username}, and run the prefilled query. You need the password: {login_hint}.")
    if not table and view != STYLE:
        print_notice(f"Neo4j Browser truncates titles until you have run `{program} browse --view style` once.")
        print_notice("Add --table for the same data as rows, with full titles and values.")
    if view is None and item is None:
        print_notice("Add --view list for the user's recommendations, or an item after the user to explain its score.")
    print_notice(f"`{program} cypher DIRECTORY` writes every view as a query, in DIRECTORY/inspect.")
    if open_:
        webbrowser.open(link.url)


@app.command("stats")
@add_read_options
def print_statistics(
    context: typer.Context,
    read_options: dict[str, Any],
    file: DataArgument = None,
    format_: FormatOption = Format.table,
) -> None:
    """Print sizes, density, degree distributions and connected components."""
    result = stats(open_file_or_graph(context, file), **read_options)
    tables = {name: rows for name, rows in vars(result).items() if name != "sizes"}
    print_record(result.sizes | (tables if format_ is Format.json else {}), format_)
    if format_ is Format.table:
        for name, rows in tables.items():
            print_rows(rows, title=name.replace("_", " ").capitalize() + ":")
