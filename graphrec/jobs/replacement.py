"""Replace the entire graph. An app's concurrent write is either kept or rejected, never acknowledged and lost."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np

from graphrec.data.events import Role
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import GraphrecError, GraphStateError, ServerError
from graphrec.jobs import bulk_import
from graphrec.jobs.job import Job, prepare_graph
from graphrec.jobs.refresh import refresh_properties
from graphrec.storage import model_store, ownership, writer
from graphrec.storage.client import Client, Record
from graphrec.storage.locking import await_writers
from graphrec.storage.metadata import State, require_metadata, update_metadata
from graphrec.storage.tombstones import read_tombstones
from graphrec.storage.trends import write_trends

_ROLES_BY_TYPE = {"COLLECTED": Role.EDGE, "HINTED": Role.HINT, "REJECTED": Role.REJECT}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Replacement:
    data: Interactions  # the input, merged with `events`
    events: list[Record]  # recorded by apps since the command started
    input_checksum: str


@contextmanager
def pause_writes(db: Client, data: Interactions, start_time: float) -> Iterator[tuple[Interactions, list[Record]]]:
    """Reject apps' writes. Yield `data` merged with the events recorded since `start_time`, and those events."""
    ownership.require_no_foreign_edges(db)
    metadata = require_metadata(db)
    if not metadata.is_partial:
        update_metadata(db, state=State.CLEARING, paused_from=metadata.state)
    try:
        await_writers(db)
        events = db.run_read(db.render_query("load/read_recent_events"), seconds=time.time() - start_time)
        yield _merge_events(data, events), events
    except BaseException:
        with suppress(GraphrecError):
            prepare_graph(db)
        raise


def replace_in_batches(job: Job, new: Replacement) -> None:
    _rebuild_graph(job.db, new)


def replace_in_transaction(job: Job, new: Replacement) -> None:
    try:
        with job.db.open_transaction() as transaction:
            _rebuild_graph(transaction, new)
    except ServerError as error:
        if "OutOfMemory" not in str(getattr(error.__cause__, "code", "")):
            raise
        log.info("The server limits the size of a transaction, so the graph is replaced in batches.")
        replace_in_batches(job, new)


def replace_store(job: Job, new: Replacement) -> None:
    assert job.server is not None
    with job.server.stage_store() as directory:
        bulk_import.build_store(job.server, directory, new.data, read_tombstones(job.db))
        job.lock.check_held()
        if not ownership.has_only_graphrec_data(job.db):
            raise GraphStateError("Another client added data during the import, so nothing was replaced. Try again.")
    job.lock.acquire()
    prepare_graph(job.db)
    finish_import(job.db, new)


def finish_import(db: Client, new: Replacement) -> None:
    """Write the data that the bulk import omits, and set the state to READY."""
    writer.write_item_properties(db, replace(new.data, titles={}))
    writer.write_roles(db, new.data)
    write_trends(db, new.data)
    _flag_recorded_edges(db, new.events)
    update_metadata(db, state=State.READY)


def _rebuild_graph(db: Client, new: Replacement) -> None:
    """Delete graphrec's users, items, edges and models, and nothing else. Then write `new`."""
    cleared_fields = dict.fromkeys(["paused_from", "text_properties", "min_rating"])
    update_metadata(db, state=State.CLEARING, input_checksum=new.input_checksum, **cleared_fields)
    db.run_write(db.render_query("models/drop_models"), names=list(model_store.read_models(db)))
    writer.write_attributes(db, {})
    writer.delete_all(db, db.render_query("load/delete_edges"))
    for kind in ("user", "item"):
        writer.delete_all(db, db.render_query("load/delete_nodes", kind=kind))
    update_metadata(db, state=State.BUILDING)
    writer.write_edges(db, new.data, writer.WriteMode.CREATE)
    _flag_recorded_edges(db, new.events)
    refresh_properties(db, new.data)


def _merge_events(data: Interactions, events: list[Record]) -> Interactions:
    """Return `data` with the `events` whose pairs it lacks."""
    if not events:
        return data
    users, user_indices = IdIndex.from_values(row["user"] for row in events)
    items, item_indices = IdIndex.from_values(row["item"] for row in events)
    values = {name: np.array([row[name] for row in events], dtype=float) for name in ("rating", "time")}
    values["role"] = np.array([_ROLES_BY_TYPE[row["type"]] for row in events], dtype=float)
    return data.merge_with(Interactions.from_rows(users, items, user_indices, item_indices, **values))


def _flag_recorded_edges(db: Client, events: list[Record]) -> None:
    users, items = [row["user"] for row in events], [row["item"] for row in events]
    if events:
        db.run_write(db.render_query("load/flag_recorded_edges"), users=users, items=items)
