# mypy: disable-error-code="untyped-decorator, no-any-return, return-value"
"""Compiled top-k selection, with the tie rules of scoring/top_k.py.

The diffusion kernel streams its scores through heaps. The item-item kernels sum sparse rows in an `Accumulator`:

1. Add into `sums`, which has one cell per item. In sparse mode, also record each cell on its first update.
2. `flush_sums` moves the sums into `scores`, and zeroes `sums`.
3. `select_keys` packs the largest scores into keys. A score of exactly 0 means unreachable, and is never selected.

A key is an int64 that orders by score, then by lower item index. Keys are distinct, and their loops are branch-free.
"""

from typing import Any, NamedTuple

import numpy as np

from graphrec.scoring.kernels.float32 import LANES, allocate_aligned, round_up_to_lanes
from graphrec.scoring.kernels.jit import Array, jit_inline, jit_kernel
from graphrec.scoring.kernels.simd import (
    broadcast,
    find_first_lane,
    load_vector,
    mask_at_least,
    mask_not_equal,
    max_vectors,
    multiply_vectors,
    store_vector,
)

SORT_STACK_SIZE = 128  # the bounds of the ranges that `sort_descending` has yet to sort
MAX_INSERTION_SORT_SIZE = 12
MAX_DENSE_ITEMS_PER_ADDITION = 2  # above this ratio, recording the updated cells is faster than scanning all cells
VECTORS_PER_MASK = 4  # 64 scores per mask: fewer loops, and thus fewer mispredicted loop exits
_LOW_BITS = 0x7FFFFFFF  # the item field of a key


@jit_inline
def pack_key(score: float, item: int) -> int:
    bits = np.int64(np.float32(score).view(np.int32))
    return ((bits ^ ((bits >> 31) & _LOW_BITS)) << 32) | (_LOW_BITS - np.int64(item))


@jit_inline
def unpack_score(key: int) -> float:
    bits = key >> 32
    return np.int32(bits ^ ((bits >> 31) & _LOW_BITS)).view(np.float32)


@jit_inline
def unpack_item(key: int) -> int:
    return np.uint32(_LOW_BITS - (key & _LOW_BITS))


@jit_inline
def _partition_keys(keys: Array, start: int, end: int) -> int:
    """Partition `keys[start:end]` around a median of three, larger keys first, and return the pivot's index."""
    first, middle, last = np.uint64(start), np.uint64((start + end) // 2), np.uint64(end - 1)
    a, b, c = keys[first], keys[middle], keys[last]
    pivot = max(min(a, b), min(max(a, b), c))
    keys[first], keys[middle] = max(a, b, c), min(a, b, c)
    keys[last] = pivot
    split = first
    for index in range(first, last):
        key = keys[index]
        keys[index] = keys[split]
        keys[split] = key
        split += np.uint64(key > pivot)
    keys[last] = keys[split]
    keys[split] = pivot
    return np.int64(split)


@jit_inline
def _insertion_sort(keys: Array, start: int, end: int) -> None:
    for last in range(np.uint64(start), np.uint64(end)):
        key = keys[last]
        for index in range(np.uint64(start), last):
            keys[index], key = max(keys[index], key), min(keys[index], key)
        keys[last] = key


@jit_kernel
def partition_largest(keys: Array, count: int, k: int) -> None:
    """Quickselect: move the `k` largest of `keys[:count]` to the front, with the k-th largest at index `k - 1`."""
    start, end = 0, count
    while end - start > 3:
        split = _partition_keys(keys, start, end)
        if split == k - 1:
            return
        start, end = (split + 1, end) if split < k else (start, split)
    _insertion_sort(keys, start, end)


@jit_kernel
def sort_descending(keys: Array, count: int, stack: Array) -> None:
    """Quicksort `keys[:count]`. `stack` is a buffer of `SORT_STACK_SIZE` integers."""
    start, end, depth = 0, count, 0
    while True:
        while end - start > MAX_INSERTION_SORT_SIZE:
            split = _partition_keys(keys, start, end)
            if split - start < end - split:  # push the longer range, so the stack holds at most log2(count) ranges
                stack[depth], stack[depth + 1], end = split + 1, end, split
            else:
                stack[depth], stack[depth + 1], start = start, split, split + 1
            depth += 2
        _insertion_sort(keys, start, end)
        if not depth:
            return
        depth -= 2
        start, end = stack[depth], stack[depth + 1]


class Accumulator(NamedTuple):
    """The buffers of one thread; 24 bytes per item."""

    sums: Array
    touched: Array  # the positions that were updated, in sparse mode
    scores: Array
    maxima: Array
    keys: Array
    sort_stack: Array


def create_accumulator(item_count: int) -> Accumulator:
    size = round_up_to_lanes(item_count) + LANES  # one spare vector
    # A single allocation, because numpy requests huge pages only for 4 MB or more.
    sums, touched, scores, maxima = allocate_aligned(4, size)
    keys, sort_stack = np.zeros(size, np.int64), np.zeros(SORT_STACK_SIZE, np.int64)
    return Accumulator(sums, touched.view(np.uint32), scores, maxima, keys, sort_stack)


def pad_to_lanes(values: Array) -> Array:
    """Return `values` as float32, zero-padded to a multiple of `LANES`."""
    padded = np.zeros(round_up_to_lanes(len(values)), np.float32)
    padded[: len(values)] = values
    return padded


@jit_inline
def is_dense_mode(addition_count: int, item_count: int) -> bool:
    """Return whether to scan all cells. Sparse mode has fewer additions than items, so `touched` cannot overflow."""
    return addition_count * MAX_DENSE_ITEMS_PER_ADDITION >= item_count


@jit_inline
def flush_sums(accumulator: Accumulator, factors: Array, is_dense: bool, touched_count: int) -> int:
    """Write sums ∘ `factors` to `scores`, for all cells or the touched ones, and return the number of vectors written.

    An empty `factors` means all ones, which saves a cache miss per touched cell.
    """
    sums, touched, scores = accumulator.sums, accumulator.touched, accumulator.scores
    if is_dense:
        vector_count = len(sums) // LANES - 1
        for vector in range(vector_count):
            factor = load_vector(factors, vector) if len(factors) else broadcast(1)
            store_vector(scores, vector, multiply_vectors(load_vector(sums, vector), factor))
            store_vector(sums, vector, broadcast(0))
        return vector_count
    store_vector(scores, touched_count // LANES, broadcast(0))
    for index in range(touched_count):
        position = touched[index]
        scores[index] = sums[position] * factors[position] if len(factors) else sums[position]
        sums[position] = 0
    return (touched_count + LANES - 1) // LANES


@jit_inline
def _estimate_threshold(accumulator: Accumulator, vector_count: int, k: int) -> float:
    """Return a threshold that at least `k` scores reach, and rarely more than `1.4 * k`.

    Partition `scores` into `2 * k` groups. The k-th largest group maximum is a lower bound on the k-th largest score.
    """
    scores, maxima, keys = accumulator.scores, accumulator.maxima, accumulator.keys
    width = (2 * k + LANES - 1) // LANES
    if vector_count < 2 * width:
        return np.float32(-np.inf)
    for vector in range(width):
        store_vector(maxima, vector, load_vector(scores, vector))
    for start in range(width, vector_count, width):
        for vector in range(min(width, vector_count - start)):
            store_vector(maxima, vector, max_vectors(load_vector(maxima, vector), load_vector(scores, start + vector)))
    for group in range(width * LANES):
        keys[group] = pack_key(maxima[group], group)
    partition_largest(keys, width * LANES, k)
    threshold = unpack_score(keys[k - 1])
    return threshold if threshold > 0 else np.float32(-np.inf)  # zeros are skipped, so negative scores may be needed


@jit_kernel
def select_keys(accumulator: Accumulator, vector_count: int, is_dense: bool, item_order: Array, k: int) -> int:
    """Write the keys of the top `k` nonzero scores to the front of `keys`, unsorted, and return their count."""
    scores, touched, keys = accumulator.scores, accumulator.touched, accumulator.keys
    threshold, count = broadcast(_estimate_threshold(accumulator, vector_count, k)), 0
    for start in range(0, vector_count, VECTORS_PER_MASK):
        mask = 0
        for vector in range(start, min(start + VECTORS_PER_MASK, vector_count)):
            values = load_vector(scores, vector)
            mask |= (mask_at_least(values, threshold) & mask_not_equal(values, broadcast(0))) << (
                (vector - start) * LANES
            )
        while mask:
            keys[np.uint64(count)] = start * LANES + find_first_lane(mask)
            mask &= mask - 1
            count += 1
    for candidate in range(count):
        index = np.uint32(keys[candidate])
        keys[candidate] = pack_key(scores[index], item_order[index if is_dense else touched[index]])
    if count > k:
        partition_largest(keys, count, k)
    return min(count, k)


@jit_inline
def is_worse(score: float, item: int, other_score: float, other_item: int) -> bool:
    return (score < other_score) | ((score == other_score) & (item > other_item))


@jit_inline
def replace_heap_root(scores: Array, items: Array, lane: int, size: int, score: float, item: int) -> None:
    """Replace the worst entry of the min-heap `scores[lane, :size]`, `items[lane, :size]`, and sift down."""
    node = np.int64(0)
    while 2 * node + 1 < size:
        child = 2 * node + 1
        right = min(child + 1, size - 1)
        child += np.int64(is_worse(scores[lane, right], items[lane, right], scores[lane, child], items[lane, child]))
        if not is_worse(scores[lane, child], items[lane, child], score, item):
            break
        scores[lane, node], items[lane, node] = scores[lane, child], items[lane, child]
        node = child
    scores[lane, node], items[lane, node] = score, item


@jit_kernel
def compute_mid_rank(scores: Array, score: Any) -> Any:
    """Return the 1-based mid-rank of `score`, which must occur in `scores`."""
    greater_count = equal_count = 0
    for index in range(len(scores)):
        greater_count += scores[index] > score
        equal_count += scores[index] == score
    return greater_count + (equal_count + 1) / 2
