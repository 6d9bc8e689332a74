"""Commands that print and explain recommendations."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.cli.app import app, check_output_paths, open_graph, refuse_graph_options
from graphrec.cli.options import Format, FormatOption, KOption, MethodOption, add_filter_options
from graphrec.cli.output import escape_control_characters, print_notice, print_rows
from graphrec.errors import refuse_options
lazy from graphrec.common.arguments import check_k
lazy from graphrec.methods.spec import describe_methods, parse_method
lazy from graphrec.storage.queries import write_app_queries
lazy from graphrec.storage.schema import Schema

ViaOption = Annotated[
    str | None,
    typer.Option(
        help="Exact: live or scipy. Published: stored, neighbors or app.  "
        "[default: app; live with -m, or with both a user and --history]"
    ),
]
ModelOption = Annotated[str | None, typer.Option(help="The published model to read.  [default: default]")]
SkipOption = Annotated[int, typer.Option(help="The number of top items to skip, for pagination.")]


def _check_arguments(method: str | None, k: int) -> None:
    """Validate `method` and `k`, so that invalid values fail before server startup."""
    check_k(k)
    if method:
        parse_method(method)


@app.command("recommend")
@add_filter_options
def recommend_items(
    context: typer.Context,
    filters: dict[str, Any],
    users: Annotated[list[str] | None, typer.Argument(metavar="USER...")] = None,
    history: Annotated[list[str] | None, typer.Option(metavar="ITEM", help="An item of a basket or session.")] = None,
    method: MethodOption = None,
    k: KOption = 10,
    via: ViaOption = None,
    model: ModelOption = None,
    offer: Annotated[
        str | None,
        typer.Option(help="new, again (items in the user's history), both, or arrivals (cold-start items)."),
    ] = None,
    skip: SkipOption = 0,
    format_: FormatOption = Format.table,
) -> None:
    """Print the top K items for each user, or for a history of items. With neither, print the fallback."""
    _check_arguments(method, k)
    graph = open_graph(context)
    rows = graph.recommend(
        users or (), method, k, via=via, model=model, history=history or (), offer=offer, skip=skip, **filters
    )
    if not rows:
        print_notice("There is nothing to recommend: no item of the requested kind passes the filters.")
    print_rows(rows, format_)


@app.command("similar")
@add_filter_options
def list_similar_items(
    context: typer.Context,
    filters: dict[str, Any],
    item: str,
    method: MethodOption = None,
    k: KOption = 10,
    via: Annotated[str | None, typer.Option(help="live, scipy or neighbors.")] = None,
    model: ModelOption = None,
    skip: SkipOption = 0,
    format_: FormatOption = Format.table,
) -> None:
    """Print the items most similar to ITEM. Without -m, uses the default model if it is published."""
    _check_arguments(method, k)
    print_rows(open_graph(context).similar(item, method, k, via=via, model=model, skip=skip, **filters), format_)


@app.command("explain")
def explain_recommendation(
    context: typer.Context,
    user: str,
    item: str,
    method: MethodOption = None,
    k: Annotated[int | None, typer.Option("-k", help="The number of contributions to list.  [default: 10]")] = None,
    via: Annotated[str | None, typer.Option(help="live or scipy.")] = None,
    model: Annotated[str | None, typer.Option(help="Use this published model's scoring, instead of -m.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.png", help="Plot the highest-weight paths.")] = None,
    format_: FormatOption = Format.table,
) -> None:
    """Decompose an item's score by history item, and by intermediate user."""
    if format_ is not Format.table:
        refuse_options("JSON and CSV include every contribution", k=k)
    k = 10 if k is None else k
    _check_arguments(method, k)
    check_output_paths(context, [plot], read_options={})
    result = open_graph(context).explain(user, item, method, via=via, model=model)
    if plot:
        result.plot(plot)
    if format_ is Format.json:
        print(json.dumps(vars(result), indent=2))
    elif format_ is Format.csv:
        print_rows([*result.items, *result.users], format_)
    else:
        print(
            escape_control_characters(
                f"{result.title or item} scores {result.score:.6g} for the user {user}, by {result.method}."
            )
        )
        for key, contributions, title in (
            ("item", result.items, "From the user's items:"),
            ("user", result.users, "Through:"),
        ):
            top_rows, remaining_rows = contributions[:k], contributions[k:]
            if remaining_rows:
                top_rows.append(
                    {
                        key: f"({len(remaining_rows):,} more)",
                        "contribution": sum(row["contribution"] for row in remaining_rows),
                    }
                )
            if result.score and contributions:
                print_rows(
                    (row | {"percent": f"{row['contribution'] / result.score:6.1%}"} for row in top_rows), title=title
                )


@app.command("rerank")
def rerank_items(
    context: typer.Context,
    user: str,
    items: Annotated[list[str], typer.Argument(metavar="ITEM...")],
    model: ModelOption = None,
    format_: FormatOption = Format.table,
) -> None:
    """Rank the given candidate items for a user. Every candidate is returned."""
    print_rows(open_graph(context).rerank(user, items, model=model or "default"), format_)


@app.command("audience")
def list_audience(
    context: typer.Context, item: str, k: KOption = 100, model: ModelOption = None, format_: FormatOption = Format.table
) -> None:
    """Print the top users for an item, which can be a cold-start item."""
    print_rows(open_graph(context).audience(item, k, model=model or "default"), format_)


@app.command("experts")
def list_experts(
    context: typer.Context,
    item: Annotated[str | None, typer.Argument(help="Only among the users of this item.")] = None,
    expertise: Annotated[str, typer.Option(help="activity, popularity, niche, gini, sim or sim2.")] = "sim2",
    k: KOption = 10,
    format_: FormatOption = Format.table,
) -> None:
    """Print the users with the highest expertise."""
    print_rows(open_graph(context).experts(item, expertise, k), format_)


@app.command("methods")
def list_methods(format_: FormatOption = Format.table) -> None:
    """List the methods, with their default parameters and weights."""
    print_rows(describe_methods(), format_)


@app.command("cypher")
def write_cypher_queries(
    context: typer.Context,
    directory: Annotated[Path, typer.Argument(help="The output directory.")],
    use_default_schema: Annotated[
        bool, typer.Option("--own", help="Use the default schema, without a server.")
    ] = False,
) -> None:
    """Write the app queries for the graph's schema."""
    if use_default_schema:
        refuse_graph_options(context, t"--own connects to no server")
    paths = (
        write_app_queries(Schema(), directory) if use_default_schema else open_graph(context).write_queries(directory)
    )
    print_notice(f"Wrote {len(paths)} queries to {directory}.")
