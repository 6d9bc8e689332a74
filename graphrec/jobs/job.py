"""The setup that all batch jobs share: locking, migration, recovery and disk space checks."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypedDict

from graphrec.errors import GraphrecError
from graphrec.pipeline.config import ModelConfig
from graphrec.server.managed import ManagedServer
from graphrec.storage.client import Client
from graphrec.storage.locking import JobLock, hold_job_lock, is_job_running
from graphrec.storage.metadata import (
    Metadata,
    read_counts,
    read_metadata,
    require_graph,
    require_metadata,
    update_metadata,
)
from graphrec.storage.migrations import migrate_schema
from graphrec.storage.tombstones import purge_erased_users

# Disk usage estimates, including the transaction log.
BYTES_PER_EDGE = 250
BYTES_PER_NODE = 1000  # to rewrite its properties
BYTES_PER_ENTRY = 25  # of a published list


class Counts(TypedDict):
    users: int
    items: int
    edges: int


@dataclass(frozen=True)
class Job:
    db: Client  # checks `lock` before each write
    server: ManagedServer | None
    lock: JobLock


@contextmanager
def run_job(db: Client, server: ManagedServer | None, needs_complete_graph: bool = True) -> Iterator[Job]:
    """Acquire the job lock, and recover from earlier jobs. Unless `needs_complete_graph`, accept a partial graph."""
    require_metadata(db)
    with hold_job_lock(db, server) as lock:
        job = Job(db.with_write_guard(lock.check_held), server, lock)
        if server:
            server.require_space(0)
        prepare_graph(job.db)
        if needs_complete_graph:
            require_graph(db)
        purge_erased_users(job.db)
        yield job


def prepare_graph(db: Client) -> None:
    """Migrate the graph to the current schema, then resume writes if they are paused. Idempotent."""
    metadata = require_metadata(db)
    migrate_schema(db, metadata)
    if metadata.paused_from:
        update_metadata(db, state=metadata.paused_from, paused_from=None)


def resume_abandoned_writes(db: Client, server: ManagedServer | None, metadata: Metadata | None) -> None:
    """Resume writes if a killed replacement left them paused."""
    if metadata and metadata.paused_from and not is_job_running(db):
        with run_job(db, server):
            pass


@contextmanager
def record_failure(db: Client) -> Iterator[None]:
    """Store the time for `status` if the block raises `GraphrecError`, and clear it if the block succeeds."""
    try:
        yield
    except GraphrecError:
        with suppress(GraphrecError):
            update_metadata(db, failed_at=int(time.time()))
        raise
    if (metadata := read_metadata(db)) and metadata.failed_at:
        update_metadata(db, failed_at=None)


def require_disk_space(
    db: Client, server: ManagedServer | None, new_edge_count: int = 0, configs: Iterable[ModelConfig] = ()
) -> None:
    """Raise unless the managed `server` has space for the new edges, a refresh, and a version of each of `configs`.

    After a write fails on a full disk, Neo4j also stops serving reads.
    """
    if server:
        counts = read_counts(db)
        users, items = counts["users"], counts["items"]
        entries = sum(users * min(config.depth, items) + items * min(config.neighbors, items) for config in configs)
        byte_count = BYTES_PER_EDGE * new_edge_count + BYTES_PER_NODE * (users + items) + BYTES_PER_ENTRY * entries
        server.require_space(byte_count)
