"""Back up and restore the managed server, with Neo4j's own dump."""

import secrets
from pathlib import Path

from graphrec.common.progress import show_progress
from graphrec.errors import InputError
from graphrec.server.java import run_admin_tool
from graphrec.server.managed import Handover, ManagedServer


def create_backup(server: ManagedServer, path: Path) -> None:
    """Community edition dumps only a stopped database, so apps lose their connection meanwhile."""
    if not server.has_started():
        raise InputError(f"There is no graph in {server.home} to back up. Check GRAPHREC_HOME.")
    if path.exists():
        raise InputError(f"{path} exists. Name a new file for the backup.")
    server.require_space(0)  # or it could not start again
    with server.lock_jobs():
        server.start()  # after a crash, only a start makes the store consistent
        with server.create_scratch_directory(path.absolute().with_name(f".graphrec-{secrets.token_hex(8)}")) as scratch:
            with server.keep_stopped(), show_progress("Writing the backup"):
                run_admin_tool(server.neo4j_home, server.version, "database", "dump", "neo4j", f"--to-path={scratch}")
            dump_path = scratch / "neo4j.dump"
            dump_path.chmod(0o600)
            dump_path.replace(path)


def restore_dump(server: ManagedServer, path: Path, handover: Handover) -> None:
    """The graph is replaced only once the whole dump has been read."""
    with (
        path.open("rb") as dump,
        server.lock_jobs(),
        server.stage_store(handover) as staged_home,
        show_progress("Reading the backup"),
    ):
        run_admin_tool(staged_home, server.version, "database", "load", "neo4j", "--from-stdin", stdin=dump)
