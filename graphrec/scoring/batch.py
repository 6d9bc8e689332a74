# mypy: disable-error-code="no-untyped-call"
"""Run batch scoring jobs: select the engine, and execute in this process or on an existing Dask cluster."""

import logging
import pickle
import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from graphrec.common.arrays import Ints
from graphrec.data.interactions import Interactions
from graphrec.errors import GraphrecError, refuse_options
from graphrec.scoring.kernels.threads import resolve_thread_count
from graphrec.scoring.query import Query, Ranking
from graphrec.scoring.reference import ReferenceEngine
from graphrec.scoring.scorers import Scorer
lazy from graphrec.scoring.kernels.engine import CompiledEngine

MIN_COMPILED_SCORE_COUNT = 12_000_000  # on smaller jobs, scipy finishes in less time than importing numba takes
MIN_ROWS_PER_TASK = 256
TASKS_PER_THREAD = 4
CONNECT_TIMEOUT_SECONDS = 4
log = logging.getLogger(__name__)
type BatchJob[Tag] = tuple[Tag, Batch, Sequence[Scorer], Ints | None]  # a tag, then `Batch.rank_queries` arguments


def select_engine(data: Interactions, rounds: int = 1, threads: int | None = None) -> ReferenceEngine:
    """Select by the size of `data` and `rounds`. The query size is ignored, so a list never depends on its batch."""
    thread_count = resolve_thread_count(threads)
    if rounds * len(data.users) * max(len(data.users), len(data.items)) < MIN_COMPILED_SCORE_COUNT:
        return ReferenceEngine(data)
    return CompiledEngine(data, thread_count)


@dataclass(eq=False)
class Batch:
    """One query on one graph, for any number of scorers."""

    data: Interactions
    query: Query
    rounds: int = 1  # the total number of diffusion rounds in the job
    threads: int | None = None

    @cached_property
    def engine(self) -> ReferenceEngine:
        return select_engine(self.data, self.rounds, self.threads)

    def rank_queries(self, scorers: Sequence[Scorer], rows: Ints | None = None) -> list[Ranking]:
        """Return one ranking for each of `scorers`, for `rows` of the query, or for all rows."""
        if not scorers:
            return []
        return self.engine.rank_queries(scorers, self.query if rows is None else self.query.take_rows(rows))

    def with_query(self, query: Query) -> Batch:
        """Return a batch for `query` that shares this engine, and thus its graph layout."""
        batch = replace(self, query=query)
        batch.engine = self.engine
        return batch

    def __reduce__(self) -> tuple[Any, ...]:
        """Send only the edges. A worker builds its own layout and uses one thread per task."""
        edges = Interactions(self.data.users, self.data.items, self.data.edge_user, self.data.edge_item)
        return Batch, (edges, self.query, self.rounds, 1)


def run_batches[Tag](jobs: Iterable[BatchJob[Tag]], scheduler: str | None) -> Iterator[tuple[Tag, list[Ranking]]]:
    """Yield the tag and rankings of each of `jobs`, in order. `scheduler` is a Dask address, or None to run locally."""
    if scheduler is None:
        return ((tag, batch.rank_queries(scorers, rows)) for tag, batch, scorers, rows in jobs)
    return _run_on_cluster(jobs, scheduler)


def _run_on_cluster[Tag](jobs: Iterable[BatchJob[Tag]], scheduler: str) -> Iterator[tuple[Tag, list[Ranking]]]:
    with _connect_to_scheduler(scheduler) as client:
        if not client.nthreads():
            log.warning("The Dask cluster has no workers yet. Waiting for one.")
        max_tasks = TASKS_PER_THREAD * max(1, sum(client.nthreads().values()))
        pending: deque[tuple[Tag, list[Any]]] = deque()
        last_batch: Batch | None = None
        last_scorers: list[Scorer] = []
        remote_batch = remote_scorers = None
        for tag, batch, scorers, rows in jobs:
            if batch is not last_batch:
                refuse_options(t"With --scheduler the workers set their own thread count", threads=batch.threads)
                last_batch, remote_batch = batch, _upload_value(client, batch)
            rows = np.arange(len(batch.query)) if rows is None else rows
            blocks = np.array_split(rows, max(1, min(max_tasks, len(rows) // MIN_ROWS_PER_TASK))) if scorers else []
            if list(scorers) != last_scorers:  # an item-item matrix is large, and consecutive jobs often share it
                last_scorers, remote_scorers = list(scorers), _upload_value(client, scorers)
            tasks = [
                client.submit(Batch.rank_queries, remote_batch, remote_scorers, block, pure=False) for block in blocks
            ]
            pending.append((tag, tasks))
            while sum(len(futures) for _, futures in pending) > 2 * max_tasks:  # enough to keep every worker busy
                yield _gather_rankings(client, *pending.popleft())
        while pending:
            yield _gather_rankings(client, *pending.popleft())


def _connect_to_scheduler(scheduler: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise GraphrecError(
            t'--scheduler needs Dask. In the graphrec source directory, run: pip install ".[dask]"'
        ) from error
    try:
        return Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise GraphrecError(
            f"Cannot connect to a Dask scheduler at {scheduler}. Start one, and pass its address as tcp://HOST:PORT."
        ) from error


def _upload_value(client: Any, value: object) -> Any:
    """Submit `value` as a task, which the scheduler can rerun. Scattered data would be lost if its worker died."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(pickle.loads, pickle.dumps(value), pure=False)


def _gather_rankings[Tag](client: Any, tag: Tag, futures: list[Any]) -> tuple[Tag, list[Ranking]]:
    try:
        blocks = client.gather(futures)
    except Exception as error:
        raise GraphrecError(
            f"The Dask cluster failed: {error!r}. Check that its workers have this graphrec version and enough memory."
        ) from error
    return tag, [Ranking.from_parts(parts) for parts in zip(*blocks, strict=True)]
