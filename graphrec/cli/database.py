"""Commands for the managed server."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from graphrec.cli.app import app
from graphrec.cli.options import Format, FormatOption
from graphrec.cli.output import print_notice, print_record
lazy from graphrec.errors import GraphStateError
lazy from graphrec.graph import connect
lazy from graphrec.jobs.backup import compact_store, restore_backup
lazy from graphrec.server.backups import create_backup
lazy from graphrec.server.managed import ManagedServer

db = typer.Typer(no_args_is_help=True, help="Manage graphrec's own Neo4j server.")
app.add_typer(db, name="db")


def _get_server(context: typer.Context) -> ManagedServer:
    if os.environ.get("NEO4J_URI") and not context.obj.home:
        print_notice("NEO4J_URI is set, so other commands use that server. `db` is about graphrec's own.")
    return ManagedServer(context.obj.home)


def _describe_server(server: ManagedServer, show_password: bool) -> dict[str, Any]:
    address = server.get_address()
    keys = ["uri", "http", "username", "database"]
    if show_password:
        keys.append("password")
    connection = {key: getattr(address, key, None) for key in keys}
    return {"running": server.is_running()} | connection | {"version": server.get_reported_version()}


def _report_upgrade_backup(server: ManagedServer) -> None:
    if server.upgrade_backup_path.exists():
        print_notice(
            f"The pre-upgrade backup {server.upgrade_backup_path} contains user data that `graphrec erase` does not "
            "remove. Delete it once you have checked the upgraded graph."
        )


@db.command("start")
def start_server(
    context: typer.Context,
    port: Annotated[int | None, typer.Option(min=1024, max=65535, help="The Bolt port, from now on.")] = None,
    http_port: Annotated[int | None, typer.Option(min=1024, max=65535, help="The HTTP port, from now on.")] = None,
    format_: FormatOption = Format.table,
) -> None:
    """Start the server. Other commands do so on demand."""
    server = _get_server(context)
    server.start(port, http_port)
    print_record(_describe_server(server, show_password=False), format_)


@db.command("stop")
def stop_server(context: typer.Context) -> None:
    """Stop the server. Its data stays."""
    print_notice("Neo4j stopped." if _get_server(context).stop() else "Neo4j was not running.")


@db.command("status")
def print_server_status(
    context: typer.Context,
    show_password: Annotated[bool, typer.Option("--show-password", help="Print the password too.")] = False,
    format_: FormatOption = Format.table,
) -> None:
    """Print whether the server is running, and how to connect to it."""
    server = _get_server(context)
    print_record(_describe_server(server, show_password), format_)
    _report_upgrade_backup(server)


@db.command("backup")
def back_up_graph(context: typer.Context, file: Path) -> None:
    """Write the graph and its models to a dump. The server is down while it does."""
    create_backup(_get_server(context), file)
    print_notice(f"Wrote {file}.")


@db.command("restore")
def restore_graph(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(exists=True, dir_okay=False)],
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a graph that is not empty.")] = False,
) -> None:
    """Restore the graph and models of a dump. Users who were erased since stay erased."""
    server = _get_server(context)
    if not replace and server.has_started():
        with connect(home=server.home) as graph:
            if graph.db.run_read(graph.db.render_query("graph/count_owned_elements"))[0]["nodes"]:
                raise GraphStateError(t"The server holds a graph, which this would overwrite. Pass --replace to do so.")
    restore_backup(server, file)
    print_notice(f"Restored {file}.")


@db.command("compact")
def compact_graph(context: typer.Context) -> None:
    """Rebuild the store, so that its files keep no trace of what was erased. The server is down while it does."""
    server = _get_server(context)
    compact_store(server)
    print_notice("Rebuilt the store.")
    _report_upgrade_backup(server)
