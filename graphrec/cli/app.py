"""The root command, and the graph that its options select."""

from pathlib import Path
from typing import Annotated, Any, NamedTuple
lazy from importlib.metadata import version

import typer

from graphrec.errors import GraphStateError, Message, refuse_options
lazy from graphrec.graph import Graph, connect
lazy from graphrec.io.writers import check_no_overwrite, collect_input_paths
lazy from graphrec.server.address import Address
lazy from graphrec.server.managed import ManagedServer, get_default_home

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


class GraphSelection(NamedTuple):
    home: Path | None
    schema: Path | None


def get_demo_home() -> Path:
    return get_default_home() / "demo"


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"graphrec {version('graphrec')}")
        raise typer.Exit


@app.callback()
def select_graph(
    context: typer.Context,
    demo: Annotated[bool, typer.Option("--demo", help="Use the demo's graph, even if NEO4J_URI is set.")] = False,
    schema: Annotated[
        Path | None,
        typer.Option(metavar="FILE.toml", help="Open an existing graph read-only, with an `attach` mapping."),
    ] = None,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Diffusion recommenders on Neo4j. Start with `graphrec demo`.

    NEO4J_URI, NEO4J_USERNAME, NEO4J_PASSWORD and NEO4J_DATABASE select your server. Without them, graphrec runs
    a managed server in GRAPHREC_HOME.
    """
    context.obj = GraphSelection(get_demo_home() if demo else None, schema)
    command = context.invoked_subcommand
    if command in ("methods", "reproduce"):
        refuse_graph_options(context, f"`{command}` reads no graph")
    if command in ("attach", "detach", "db", "demo", "load", "update"):
        refuse_options(f"`{command}` does not read a graph through a mapping", schema=schema)


def refuse_graph_options(context: typer.Context, reason: Message) -> None:
    """Raise `InputError` with `reason` if --demo or --schema is set."""
    refuse_options(reason, demo=context.obj.home, schema=context.obj.schema)


def open_file_or_graph(context: typer.Context, file: Path | None) -> Path | Graph:
    if file is None:
        return open_graph(context)
    refuse_graph_options(context, "The file is read in place of a graph")
    return file


def check_output_paths(
    context: typer.Context,
    outputs: list[Path | None],
    *input_paths: Path | None,
    read_options: dict[str, Any],
    rules: dict[str, Any] | None = None,
) -> None:
    """Raise `InputError` if one of `outputs` would overwrite an input. Writers check this too, but after the work."""
    check_no_overwrite(
        collect_input_paths(*input_paths, context.obj.schema, read_options=read_options, rules=rules), outputs
    )


def get_managed_server(context: typer.Context) -> ManagedServer | None:
    """Return the managed server without starting it, or None if NEO4J_URI selects an external server."""
    return ManagedServer(context.obj.home) if context.obj.home or Address.from_environment() is None else None


def open_graph(context: typer.Context, must_exist: bool = False) -> Graph:
    """Connect to the selected graph. `must_exist` prevents creating an empty server, as in cron's empty environment."""
    if must_exist and (server := get_managed_server(context)) and not server.has_started():
        raise GraphStateError(
            f"Nothing was ever loaded in {server.home}. Set GRAPHREC_HOME or NEO4J_URI as for `graphrec load`; "
            "cron does not inherit them."
        )
    return context.with_resource(connect(home=context.obj.home, schema=context.obj.schema))
