"""Compact or restore the managed server's store, by copying to a new store while apps can reach neither."""

import logging
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import neo4j

from graphrec.common.progress import show_progress
from graphrec.data.timestamps import DAY
from graphrec.errors import InputError, ServerError
from graphrec.jobs.job import prepare_graph
from graphrec.server import backups
from graphrec.server.address import Address
from graphrec.server.managed import ManagedServer
from graphrec.storage import tombstones
from graphrec.storage.client import Client, Record
from graphrec.storage.metadata import read_metadata

COPY_NODE_BATCH_SIZE = 1000  # small, since a node may hold a published list
COPY_BATCH_SIZE = 10_000  # relationships or tombstones
INDEX_TIMEOUT = DAY
log = logging.getLogger(__name__)


def compact_store(server: ManagedServer) -> None:
    """Rebuild the store from its current content, dropping deleted data that remains in unused pages and logs."""
    if not server.has_started():
        raise InputError(f"There is no graph in {server.home} to compact. Check GRAPHREC_HOME.")
    with server.lock_jobs():
        server.require_space(2 * server.get_store_size())  # the copy, and its transaction log
        with server.stage_store(_copy_store):
            pass  # the new store starts empty


def restore_backup(server: ManagedServer, path: Path) -> None:
    """Restore the dump at `path`, without the users who were erased after it was made."""
    backups.restore_dump(server, path, _copy_tombstones)


def _copy_store(old_address: Address, new_address: Address) -> None:
    """Copy over Bolt, which preserves every value type. The offline importer's CSV files do not."""
    with closing(Client(old_address)) as old, closing(Client(new_address)) as new:
        _prepare_and_purge(old)
        (counts,) = old.run_read(old.render_query("copy/count_elements"))
        with show_progress("Copying the graph", counts["nodes"] + counts["relationships"]) as advance:
            new_element_ids: dict[str, str] = {}
            for rows in _read_batches(old, "copy/read_nodes", COPY_NODE_BATCH_SIZE):
                created = new.run_write(new.render_query("copy/create_nodes"), rows=rows)
                new_element_ids.update((row["old"], row["new"]) for row in created)
                advance(len(rows))
            for rows in _read_batches(old, "copy/read_relationships", COPY_BATCH_SIZE):
                for row in rows:
                    row.update(source=new_element_ids[row["source"]], target=new_element_ids[row["target"]])
                new.run_write(new.render_query("copy/create_relationships"), rows=rows)
                advance(len(rows))
        _copy_schema(old, new)
        _prepare_and_purge(new)
        if (new_counts := new.run_read(new.render_query("copy/count_elements"))[0]) != counts:
            raise ServerError(f"The copy has {new_counts}; expected {counts}. The store is unchanged.")


def _copy_schema(old: Client, new: Client) -> None:
    for index in new.run_read(new.render_query("copy/list_indexes")):  # the default indexes of a new database
        new.run_write(new.render_query("copy/drop_index"), name=index["name"])
    for template in ("copy/list_indexes", "copy/list_constraints"):
        for row in old.run_read(old.render_query(template)):
            new.run_write(row["statement"])
    new.run_read(new.render_query("copy/await_indexes"), seconds=INDEX_TIMEOUT)


def _copy_tombstones(old_address: Address, new_address: Address) -> None:
    try:
        with closing(Client(old_address)) as old:
            batches = list(_read_batches(old, "copy/read_tombstones", COPY_BATCH_SIZE))
    except ServerError as error:  # the old store may be corrupt, which is a common reason to restore
        log.warning("The old graph cannot be read. Repeat any erasure that was made after the backup. %s", error)
        batches = []
    with closing(Client(new_address)) as new:
        for rows in batches:
            new.run_write(new.render_query("copy/merge_tombstones"), marks=[row["mark"] for row in rows])
        _prepare_and_purge(new)


def _prepare_and_purge(db: Client) -> None:
    """Migrate the graph and purge erased users, as `run_job` does."""
    if metadata := read_metadata(db):
        db.use_schema(metadata.access, metadata.mapping)
        prepare_graph(db)
        tombstones.purge_erased_users(db)


def _read_batches(db: Client, template: str, size: int) -> Iterator[list[Record]]:
    records = db.stream_records(db.render_query(template))
    try:
        while rows := [dict(record) for record in islice(records, size)]:
            yield rows
    except (ValueError, neo4j.exceptions.BrokenRecordError) as error:  # such as a date past the year 9999
        raise ServerError(
            f"The graph has a value that Python cannot represent ({error.__cause__ or error}). The store is "
            "unchanged. Change or remove that value, and run this again."
        ) from error
