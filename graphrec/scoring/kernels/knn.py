# mypy: disable-error-code="untyped-decorator, no-any-return, arg-type"
"""The kernels that build an item-item matrix.

A user with more than `MAX_FAN_OUT` items relays from all of them, but only to the `MAX_FAN_OUT` most popular. Pruning
thus takes Σ_v k_v · min(k_v, MAX_FAN_OUT) ≤ MAX_FAN_OUT × edges additions. No entry is overestimated: W[j, i] lacks
source(j) · target(i) · Σ relay(v), over the users v who have both items and do not relay to i.
"""

import numpy as np

from graphrec.common.arrays import Floats, compute_offsets, safe_power
from graphrec.data.interactions import Interactions
from graphrec.scoring.kernels.float32 import LANES, allocate_aligned
from graphrec.scoring.kernels.jit import Adjacency, Array, jit_kernel, jit_reassociated
from graphrec.scoring.kernels.layout import Layout
from graphrec.scoring.kernels.simd import (
    add_vectors,
    broadcast,
    load_vector,
    prefetch_vector,
    scale_vector,
    store_vector,
)
from graphrec.scoring.kernels.threads import RowRanges, run_parallel
from graphrec.scoring.kernels.top_k import (
    SORT_STACK_SIZE,
    Accumulator,
    create_accumulator,
    flush_sums,
    is_dense_mode,
    pack_key,
    pad_to_lanes,
    partition_largest,
    select_keys,
    sort_descending,
    unpack_item,
    unpack_score,
)
from graphrec.scoring.neighbors import MAX_FAN_OUT, NeighborMatrix
from graphrec.scoring.spectral import LowRank, Product

PRUNE_CHUNK_SIZE = 64  # rows; small, because the row of a popular item is slow
PREFETCH_EDGES = 32  # the prefetch distance in `_multiply_panel`
PREFETCH_USERS = 4  # the prefetch distance in `_prune_rows`
PREFETCH_LINES = 4  # cache lines of a user's items; the hardware prefetcher continues from there
OFFSETS_PER_LINE = 8  # uint64 values per cache line


class CompiledBackend:
    """The steps that `similarity.DenseBackend` documents, for any graph size. Results ignore the thread count."""

    def __init__(self, data: Interactions, thread_count: int) -> None:
        self._layout, self._thread_count = Layout(data, cluster=True), thread_count

    def create_product(self, item_weights: Floats, relay: Floats) -> Product:
        layout = self._layout
        item_weights, relay = (
            item_weights[layout.item_order].astype(np.float32),
            relay[layout.user_order].astype(np.float32),
        )

        def multiply_columns(columns: Floats, out: Floats) -> None:
            def process_ranges(ranges: RowRanges) -> None:
                buffer = allocate_aligned(len(item_weights), 2, LANES)
                for start, _ in ranges:
                    _multiply_panel(layout.users, item_weights, relay, columns, out, start // LANES, buffer)

            run_parallel(process_ranges, columns.shape[1], self._thread_count, LANES)

        return multiply_columns

    def prune_round(self, source: Floats, relay: Floats, target: Floats, k: int, preference: Floats) -> NeighborMatrix:
        layout, item_order, item_count = self._layout, self._layout.item_order, len(source)
        users, ends = _limit_fan_out(layout)
        source, relay = source[item_order].astype(np.float32), relay[layout.user_order].astype(np.float32)
        factors = pad_to_lanes((target * preference)[item_order])
        weights = source, relay, factors, safe_power(preference, -1).astype(np.float32)
        additions = _count_additions(layout.items, (ends - users.indptr[:-1]).astype(np.uint32))
        capacities = np.where(source > 0, np.minimum(additions, min(k, item_count)), 0)
        matrix, lengths = _allocate_matrix(layout, capacities), np.zeros(item_count, np.int64)

        def process_ranges(ranges: RowRanges) -> None:
            accumulator = create_accumulator(item_count)
            for start, end in ranges:
                _prune_rows(layout.items, users, ends, weights, additions, accumulator, start, end, matrix, lengths)

        run_parallel(process_ranges, item_count, self._thread_count, PRUNE_CHUNK_SIZE, "Finding neighbors")
        indptr = compute_offsets(lengths).view(np.uint64)
        _compact_rows(matrix, indptr)
        return matrix._replace(indptr=indptr, indices=matrix.indices[: indptr[-1]], scores=matrix.scores[: indptr[-1]])

    def add_low_rank(
        self, matrix: NeighborMatrix, low_rank: LowRank, row_scale: Floats, column_scale: Floats, overwrite: bool
    ) -> NeighborMatrix:
        row_scale, column_scale = (scale[matrix.item_order].astype(np.float32) for scale in (row_scale, column_scale))
        scores = matrix.scores if overwrite else np.empty_like(matrix.scores)

        def process_ranges(ranges: RowRanges) -> None:
            for start, end in ranges:
                _add_low_rank(matrix, low_rank, row_scale, column_scale, start, end, scores)

        run_parallel(process_ranges, len(row_scale), self._thread_count)
        return matrix._replace(scores=scores)

    def truncate_rows(
        self, matrix: NeighborMatrix, k: int, shrinkage: float, column_scale: Floats, overwrite: bool
    ) -> NeighborMatrix:
        lengths, column_scale = matrix.pattern.row_lengths, column_scale.astype(np.float32)
        max_length = int(lengths.max(initial=0))
        out = matrix if overwrite and max_length <= k else _allocate_matrix(self._layout, np.minimum(lengths, k))

        def process_ranges(ranges: RowRanges) -> None:
            keys = np.empty(max_length, np.int64)
            for start, end in ranges:
                _truncate_rows(matrix, column_scale, np.float32(shrinkage), keys, start, end, out)

        run_parallel(process_ranges, len(lengths), self._thread_count)
        return out


def _allocate_matrix(layout: Layout, row_lengths: Array) -> NeighborMatrix:
    indptr = compute_offsets(row_lengths).view(np.uint64)
    indices, scores = np.empty(indptr[-1], np.uint32), np.empty(indptr[-1], np.float32)
    return NeighborMatrix(indptr, indices, scores, layout.item_order, layout.item_positions)


def _limit_fan_out(layout: Layout) -> tuple[Adjacency, Array]:
    """Return `layout.users` with the `MAX_FAN_OUT` most popular items first in each row, and the end of that prefix."""
    indptr, indices = layout.users
    heavy_users = np.flatnonzero(np.diff(indptr) > MAX_FAN_OUT)
    if len(heavy_users):
        indices, degree = indices.copy(), np.diff(layout.items.indptr).astype(np.int64)
        for user in heavy_users:
            items = indices[indptr[user] : indptr[user + 1]]
            items[:] = items[np.lexsort([layout.item_order[items], -degree[items]])]
    return Adjacency(indptr, indices), np.minimum(indptr[1:], indptr[:-1] + np.uint64(MAX_FAN_OUT))


@jit_kernel
def _multiply_panel(
    users: Adjacency, item_weights: Array, relay: Array, columns: Array, out: Array, panel: int, buffer: Array
) -> None:
    """Multiply the `LANES` columns of `panel` by P = D Aᵀ R A D, where D is `item_weights` and R is `relay`.

    Each user gathers and then scatters at once, so users need no storage. `buffer` interleaves inputs and outputs.
    """
    indptr, indices = users
    stride, last_edge = columns.shape[1] // LANES, np.uint64(max(len(indices), 1) - 1)
    for item in range(len(item_weights)):
        store_vector(buffer, 2 * item, scale_vector(load_vector(columns, item * stride + panel), item_weights[item]))
        store_vector(buffer, 2 * item + 1, broadcast(0))
    for user in range(len(relay)):
        total = broadcast(0)
        for edge in range(indptr[user], indptr[user + 1]):
            upcoming_row = 2 * np.int64(indices[min(edge + np.uint64(PREFETCH_EDGES), last_edge)])
            prefetch_vector(buffer, upcoming_row)
            prefetch_vector(buffer, upcoming_row + 1)
            total = add_vectors(total, load_vector(buffer, 2 * np.int64(indices[edge])))
        total = scale_vector(total, relay[user])
        for edge in range(indptr[user], indptr[user + 1]):
            row = 2 * np.int64(indices[edge]) + 1
            store_vector(buffer, row, add_vectors(load_vector(buffer, row), total))
    for item in range(len(item_weights)):
        store_vector(out, item * stride + panel, scale_vector(load_vector(buffer, 2 * item + 1), item_weights[item]))


@jit_kernel
def _count_additions(items: Adjacency, fan_outs: Array) -> Array:
    additions = np.zeros(len(items.indptr) - 1, np.int64)
    for item in range(len(additions)):
        for edge in range(items.indptr[item], items.indptr[item + 1]):
            additions[item] += fan_outs[items.indices[edge]]
    return additions


@jit_kernel
def _prune_rows(
    items: Adjacency,
    users: Adjacency,
    ends: Array,
    weights: tuple[Array, Array, Array, Array],
    additions: Array,
    accumulator: Accumulator,
    start: int,
    end: int,
    matrix: NeighborMatrix,
    lengths: Array,
) -> None:
    """Fill rows `start:end` of `matrix` up to their capacity, and write the number of entries used to `lengths`."""
    source, relay, factors, inverse_preference = weights
    (indptr, user_items), item_users = users, items.indices
    sums, touched, keys = accumulator.sums, accumulator.touched, accumulator.keys
    last_edge = np.int64(len(item_users) - 1)
    for row in range(start, end):
        row_start, capacity = np.int64(matrix.indptr[row]), np.int64(matrix.indptr[row + 1] - matrix.indptr[row])
        if not capacity:
            continue
        is_dense, touched_count = is_dense_mode(additions[row], len(source)), np.uint64(0)
        for edge in range(np.int64(items.indptr[row]), np.int64(items.indptr[row + 1])):
            upcoming_user = np.int64(item_users[min(edge + 3 * PREFETCH_USERS, last_edge)])
            prefetch_vector(indptr, upcoming_user // OFFSETS_PER_LINE)
            prefetch_vector(ends, upcoming_user // OFFSETS_PER_LINE)
            prefetch_vector(relay, upcoming_user // LANES)
            line = np.int64(indptr[item_users[min(edge + PREFETCH_USERS, last_edge)]]) // LANES
            for offset in range(PREFETCH_LINES):
                prefetch_vector(user_items, line + offset)
            user = item_users[edge]
            weight = relay[user]
            if is_dense:
                for entry in range(indptr[user], ends[user]):
                    sums[user_items[entry]] += weight
            else:
                next_user = item_users[min(edge + 1, last_edge)]
                for entry in range(indptr[next_user], ends[next_user]):
                    prefetch_vector(sums, np.int64(user_items[entry]) // LANES)
                for entry in range(indptr[user], ends[user]):
                    position = user_items[entry]
                    previous = sums[position]
                    sums[position] = previous + weight
                    touched[touched_count] = position
                    touched_count += np.uint64(previous == 0)
        sums[row] = 0  # the diagonal is zero
        vector_count = flush_sums(accumulator, factors, is_dense, np.int64(touched_count))
        lengths[row] = select_keys(accumulator, vector_count, is_dense, matrix.item_order, capacity)
        for index in range(lengths[row]):
            item = unpack_item(keys[index])
            matrix.indices[row_start + index] = matrix.item_positions[item]
            matrix.scores[row_start + index] = unpack_score(keys[index]) * inverse_preference[item] * source[row]


@jit_kernel
def _compact_rows(matrix: NeighborMatrix, new_indptr: Array) -> None:
    """Move the used prefix of each row of `matrix` to its offset in `new_indptr`, in place."""
    indptr, indices, scores, _, _ = matrix
    for row in range(len(new_indptr) - 1):
        shift = indptr[row] - new_indptr[row]
        for entry in range(new_indptr[row], new_indptr[row + 1]):
            indices[entry] = indices[entry + shift]
            scores[entry] = scores[entry + shift]


@jit_reassociated
def _add_low_rank(
    matrix: NeighborMatrix, low_rank: LowRank, row_scale: Array, column_scale: Array, start: int, end: int, out: Array
) -> None:
    (indptr, indices, scores, _, _), (slope, gains, vectors) = matrix, low_rank
    scaled_row = np.empty_like(gains)
    for row in range(start, end):
        for component in range(len(gains)):
            scaled_row[component] = vectors[row, component] * gains[component]
        for entry in range(indptr[row], indptr[row + 1]):
            column, correction = indices[entry], np.float32(0)
            for component in range(len(gains)):
                correction += scaled_row[component] * vectors[column, component]
            out[entry] = row_scale[row] * (slope * scores[entry] + correction) * column_scale[column]


@jit_kernel
def _truncate_rows(
    matrix: NeighborMatrix,
    column_scale: Array,
    shrinkage: float,
    keys: Array,
    start: int,
    end: int,
    out: NeighborMatrix,
) -> None:
    indptr, indices, scores, item_order, item_positions = matrix
    sort_stack = np.empty(SORT_STACK_SIZE, np.int64)
    for row in range(start, end):
        row_start, length = np.int64(indptr[row]), np.int64(indptr[row + 1] - indptr[row])
        out_start, out_length = np.int64(out.indptr[row]), np.int64(out.indptr[row + 1] - out.indptr[row])
        for index in range(length):  # order by magnitude, and keep the sign in the lowest bit of the item field
            score = scores[row_start + index]
            keys[index] = pack_key(abs(score), 2 * item_order[indices[row_start + index]] + (score < 0))
        threshold = np.float32(0)
        if length > out_length:
            partition_largest(keys, length, out_length + 1)
            threshold = shrinkage * unpack_score(keys[out_length])
        for index in range(out_length):
            item, is_negative = divmod(np.int64(unpack_item(keys[index])), 2)
            magnitude = (unpack_score(keys[index]) - threshold) * column_scale[item]
            keys[index] = pack_key(magnitude * np.float32(1 - 2 * is_negative), item)
        sort_descending(keys, out_length, sort_stack)
        for index in range(out_length):
            out.indices[out_start + index] = item_positions[unpack_item(keys[index])]
            out.scores[out_start + index] = unpack_score(keys[index])
