"""A parallel loop over row ranges."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

from graphrec.common.progress import show_progress
from graphrec.errors import InputError

type RowRanges = Iterator[tuple[int, int]]  # (start, end)
DEFAULT_CHUNK_SIZE = 256  # rows: large enough to amortize a kernel call, and small enough to stop promptly on Ctrl-C
MIN_PROGRESS_ROWS = 10_000


def resolve_thread_count(threads: int | None) -> int:
    """Validate `threads`. None gives the number of cores that this process may use."""
    if threads is None:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if threads < 1:
        raise InputError(t"--threads must be at least 1; got {threads}.")
    return threads


def run_parallel(
    worker: Callable[[RowRanges], None],
    row_count: int,
    thread_count: int,
    chunk_size: int = DEFAULT_CHUNK_SIZE,
    label: str = "",
) -> None:
    """Call `worker` once per thread, with row ranges from a shared queue. A nonempty `label` enables a progress bar."""
    if row_count <= chunk_size:
        worker(iter([(0, row_count)]))
        return
    queue: SimpleQueue[tuple[int, int]] = SimpleQueue()
    for start in range(0, row_count, chunk_size):
        queue.put((start, min(start + chunk_size, row_count)))

    def iter_ranges(advance: Callable[[int], None]) -> RowRanges:
        try:
            while True:
                start, end = queue.get_nowait()
                yield start, end
                advance(end - start)
        except Empty:
            return

    thread_count, total = min(thread_count, queue.qsize()), row_count if label and row_count > MIN_PROGRESS_ROWS else 0
    with show_progress(label, total) as advance, ThreadPoolExecutor(thread_count) as pool:
        try:
            list(pool.map(worker, [iter_ranges(advance) for _ in range(thread_count)]))
        finally:  # on Ctrl-C, drain the queue so that the threads exit
            list(iter_ranges(lambda _: None))
