"""Load an input: merge it into the graph or replace the graph, with the safest strategy that applies."""

from dataclasses import dataclass
from enum import Enum, auto

from graphrec.data.interactions import Interactions
from graphrec.errors import GraphStateError
from graphrec.jobs import bulk_import, merge, replacement
from graphrec.jobs.job import BYTES_PER_EDGE, Counts, Job, require_disk_space
from graphrec.jobs.refresh import refresh_properties
from graphrec.server.managed import ManagedServer
from graphrec.storage import model_store, ownership, tombstones
from graphrec.storage.metadata import State, read_counts, require_graph, require_metadata

MAX_TRANSACTION_EDGES = 220_000  # old plus new edges that a 1 GB heap can replace in one transaction
MIN_IMPORT_EDGES = 1_200_000  # the size from which the offline importer is faster despite a server restart
MIN_FIRST_IMPORT_EDGES = 200_000  # the same for a server that has never run, which needs no restart


class LoadResult(Counts):
    """The graph's totals, and the numbers of input rows that created no edge."""

    skipped: int  # rows that lack an id
    merged: int  # rows that repeat a pair
    left_out: dict[str, int]  # all rows that created no edge, by reason


class Strategy(Enum):
    MERGE = auto()  # add to the graph, which serves throughout
    ONE_TRANSACTION = auto()  # replace the graph atomically
    NEW_STORE = auto()  # build a store with the offline importer, and restart the server on it
    BATCHES = auto()  # delete and write in many transactions, while nothing is served


@dataclass(frozen=True)
class LoadConditions:
    replace: bool
    new_edge_count: int
    old_edge_count: int
    has_graph: bool  # a complete, non-empty graph exists
    can_swap: bool  # the server is managed, and holds only graphrec's data


def choose_strategy(conditions: LoadConditions) -> Strategy:
    if not conditions.has_graph:
        is_large = conditions.new_edge_count >= MIN_IMPORT_EDGES
        return Strategy.NEW_STORE if is_large and conditions.can_swap else Strategy.BATCHES
    if not conditions.replace:
        return Strategy.MERGE
    if conditions.old_edge_count + conditions.new_edge_count <= MAX_TRANSACTION_EDGES:
        return Strategy.ONE_TRANSACTION
    return Strategy.NEW_STORE if conditions.can_swap else Strategy.BATCHES


def import_before_first_start(server: ManagedServer, data: Interactions) -> bool:
    """Bulk-import `data` if it is large and `server` has never run. Return whether it was imported.

    `finish_first_import` must follow. Until then the graph is complete, and its state is LOADING.
    """
    if len(data) < MIN_FIRST_IMPORT_EDGES or not server.is_new():
        return False
    with server.create_scratch_directory(server.neo4j_home / "incoming") as directory:
        server.require_space(BYTES_PER_EDGE * len(data))
        bulk_import.build_store(server, directory, data, tombstones={})
        return server.adopt_first_store(directory)


def finish_first_import(job: Job, data: Interactions, replace: bool, start_time: float) -> Interactions:
    """Finish `import_before_first_start`. If another job has changed the graph since, load `data` normally."""
    metadata = require_metadata(job.db)
    is_imported = metadata.state is State.LOADING and metadata.checksum == data.checksum
    if not is_imported or read_counts(job.db) != data.get_counts():
        return load_interactions(job, data, replace, start_time)
    replacement.finish_import(job.db, replacement.Replacement(data, [], data.checksum))
    return data


def load_interactions(job: Job, data: Interactions, replace: bool, start_time: float) -> Interactions:
    """Write `data`, refresh the graph, and return `data` without erased users.

    A replacement keeps the events that apps recorded after `start_time`, when the command started.
    """
    db = job.db
    require_disk_space(db, job.server, len(data))
    metadata, counts = require_metadata(db), read_counts(db)
    if not len(data):  # only an item file
        require_graph(db)
    if metadata.is_partial and not replace and metadata.input_checksum != data.checksum:
        raise GraphStateError(
            t"An interrupted load left part of another input in the graph. Run it again, or pass --replace."
        )
    checksum, data = data.checksum, tombstones.drop_erased_interactions(db, data)
    if not replace:
        data = merge.apply_stored_min_rating(db, data)
    has_graph = not metadata.is_partial and (any(counts.values()) or bool(model_store.read_models(db)))
    can_swap = job.server is not None and ownership.has_only_graphrec_data(db)
    strategy = choose_strategy(LoadConditions(replace, len(data), counts["edges"], has_graph, can_swap))
    if strategy is Strategy.MERGE:
        merge.merge_interactions(db, data)
        if len(data):
            refresh_properties(db)
        return data
    replace_graph = {
        Strategy.ONE_TRANSACTION: replacement.replace_in_transaction,
        Strategy.NEW_STORE: replacement.replace_store,
        Strategy.BATCHES: replacement.replace_in_batches,
    }[strategy]
    with replacement.pause_writes(db, data, start_time) as (data_with_events, events):
        replace_graph(job, replacement.Replacement(data_with_events, events, checksum))
    model_store.prune_versions(db)
    tombstones.purge_erased_users(db)
    return data
