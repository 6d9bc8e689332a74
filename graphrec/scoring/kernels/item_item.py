# mypy: disable-error-code="untyped-decorator, no-any-return, return-value, assignment"
"""Score with an item-item matrix S: score(i) = Σ_j weight(j) · S[j, i] over the history items j, plus the trend term.

Lists use float32 sums in history order, so they do not depend on the batch, the thread count, the layout or the order
within rows. An item whose score is exactly 0 is not listed.
"""

import threading

import numpy as np

from graphrec.common.arrays import Floats, Mask
from graphrec.data.csr import CsrIndex
from graphrec.scoring.kernels.float32 import LANES
from graphrec.scoring.kernels.jit import Array, jit_kernel
from graphrec.scoring.kernels.simd import prefetch_vector
from graphrec.scoring.kernels.threads import DEFAULT_CHUNK_SIZE, RowRanges, run_parallel
from graphrec.scoring.kernels.top_k import (
    SORT_STACK_SIZE,
    Accumulator,
    compute_mid_rank,
    create_accumulator,
    flush_sums,
    is_dense_mode,
    pad_to_lanes,
    select_keys,
    sort_descending,
    unpack_item,
    unpack_score,
)
from graphrec.scoring.neighbors import NeighborMatrix
from graphrec.scoring.query import Query, Ranking, create_empty_rows
from graphrec.scoring.scorers import ItemItemScorer

type CsrArrays = tuple[Array, Array]  # indptr and indices
PREFETCH_LINES = 4  # cache lines of the next row; the hardware prefetcher continues from there
SAMPLE_SIZE = 9  # history items from which its median position is estimated
_EMPTY = np.zeros(0, np.float32)  # means all ones as weights or as a mask, and all zeros as trend scales
_NO_ROWS = create_empty_rows(0)


class ItemItemRanker:
    """A thread-safe ranker for one scorer. It does no bounds checks on item indices."""

    def __init__(self, scorer: ItemItemScorer) -> None:
        self.scorer, self._matrix, self._thread_state = scorer, scorer.neighbors, threading.local()
        self._mask_cache: tuple[Mask | None, Array] = None, _EMPTY
        self._trending = np.zeros(0, np.int32), _EMPTY  # positions and shares
        if (term := scorer.trend_term) is not None:
            self._trending = self._matrix.item_positions[term.items], term.shares.astype(np.float32)

    def rank_query(self, query: Query, thread_count: int) -> Ranking:
        scorer, matrix, row_count = self.scorer, self._matrix, len(query)
        histories, seen = _to_arrays(query.history_items), _to_arrays(query.seen)
        test_items = _to_arrays(_NO_ROWS if query.test_items is None else query.test_items)
        is_weighted = scorer.half_life or query.hinted is not None
        weights = query.compute_weights(scorer.half_life) if is_weighted else None
        weights = _EMPTY if weights is None else weights.astype(np.float32)
        trend_scales = _EMPTY if scorer.trend_term is None else scorer.compute_trend_scales(query).astype(np.float32)
        order = np.arange(row_count)
        if row_count > DEFAULT_CHUNK_SIZE:  # histories with close medians read many of the same rows
            order = np.argsort(_estimate_median_positions(histories, matrix.item_positions), kind="stable")
        mask, shape = self._get_mask(query.eligible), (row_count, query.k)
        inputs = histories, weights, trend_scales, seen, test_items
        outputs = np.full(shape, -1, np.int32), np.zeros(shape, np.float32), np.zeros(len(test_items[1]))

        def process_ranges(ranges: RowRanges) -> None:
            accumulator = self._get_accumulator()
            for start, end in ranges:
                _rank_rows(matrix, mask, self._trending, accumulator, order[start:end], *inputs, *outputs)

        run_parallel(process_ranges, row_count, thread_count, label="Scoring")
        requested = None if query.items_to_score is None else self._score_items(query, query.items_to_score)
        return Ranking(*outputs, requested_scores=requested)

    def _score_items(self, query: Query, items: CsrIndex) -> Floats:
        """Return the float64 score of each of `items` for its row of `query`, or −∞ if the score is 0."""
        scorer, weights, scores = (
            self.scorer,
            query.compute_weights(self.scorer.half_life),
            np.zeros(len(items.indices)),
        )
        weights = np.zeros(0) if weights is None else weights
        _score_items(self._matrix, _to_arrays(query.history_items), weights, _to_arrays(items), scores)
        if scorer.trend_term is not None:
            shares = scorer.compute_trend_shares(len(self._matrix.item_order))
            scores += scorer.compute_trend_scales(query)[items.row_indices] * shares[items.indices]
        return np.where(scores == 0, -np.inf, scores)

    def _get_mask(self, eligible: Mask | None) -> Array:
        """Return `eligible` in position order. The last result is cached, because a model reuses one mask."""
        cached_eligible, mask = self._mask_cache
        if eligible is not cached_eligible:
            mask = _EMPTY if eligible is None else pad_to_lanes(eligible[self._matrix.item_order])
            self._mask_cache = eligible, mask
        return mask

    def _get_accumulator(self) -> Accumulator:
        if not hasattr(self._thread_state, "accumulator"):
            self._thread_state.accumulator = create_accumulator(len(self._matrix.item_order))
        return self._thread_state.accumulator


def _to_arrays(index: CsrIndex) -> CsrArrays:
    return np.ascontiguousarray(index.indptr, np.int64), np.ascontiguousarray(index.indices, np.int32)


@jit_kernel
def _estimate_median_positions(histories: CsrArrays, item_positions: Array) -> Array:
    indptr, indices = histories
    medians = np.zeros(len(indptr) - 1, np.int32)
    sample, sort_stack = np.empty(SAMPLE_SIZE, np.int64), np.empty(SORT_STACK_SIZE, np.int64)
    for row in range(len(medians)):
        length = indptr[row + 1] - indptr[row]
        if length:
            for index in range(len(sample)):
                sample[index] = item_positions[indices[indptr[row] + index * length // len(sample)]]
            sort_descending(sample, len(sample), sort_stack)
            medians[row] = sample[len(sample) // 2]
    return medians


@jit_kernel
def _sum_rows(
    matrix: NeighborMatrix, history: Array, weights: Array, sums: Array, touched: Array, is_dense: bool
) -> int:
    """Add the weighted rows of `history` to `sums`. Unless `is_dense`, fill `touched` and return its length."""
    indptr, indices, scores, _, item_positions = matrix
    touched_count = np.uint64(0)
    for step in range(len(history)):
        next_line = np.int64(indptr[item_positions[history[min(step + 1, len(history) - 1)]]]) // LANES
        for offset in range(PREFETCH_LINES):
            prefetch_vector(indices, next_line + offset)
            prefetch_vector(scores, next_line + offset)
        row, weight = item_positions[history[step]], weights[step] if len(weights) else np.float32(1)
        if is_dense:
            for entry in range(indptr[row], indptr[row + 1]):
                sums[indices[entry]] += weight * scores[entry]
        else:
            for entry in range(indptr[row], indptr[row + 1]):
                position = indices[entry]
                previous = sums[position]
                sums[position] = previous + weight * scores[entry]
                touched[touched_count] = position
                touched_count += np.uint64(previous == 0)
    return np.int64(touched_count)


@jit_kernel
def _score_items(matrix: NeighborMatrix, histories: CsrArrays, weights: Array, items: CsrArrays, out: Array) -> None:
    sums, touched = np.zeros(len(matrix.item_order)), np.zeros(0, np.uint32)
    for row in range(len(items[0]) - 1):
        positions = matrix.item_positions[items[1][items[0][row] : items[0][row + 1]]]
        if len(positions):
            start, end = histories[0][row], histories[0][row + 1]
            sums[positions] = 0  # the other cells keep stale sums, which are never read
            _sum_rows(matrix, histories[1][start:end], weights[start:end], sums, touched, np.bool_(True))
            for index, position in enumerate(positions):
                out[items[0][row] + index] = sums[position]


@jit_kernel
def _compute_mid_ranks(scores: Array, test_scores: Array, unseen_count: int, out: Array) -> None:
    """Write the rank of each of `test_scores` among the nonzero `scores`. Items that score 0 tie for last."""
    nonzero_count = 0
    for index in range(len(scores)):
        nonzero_count += scores[index] != 0
    for index in range(len(out)):
        score = test_scores[index]
        if score == 0:
            out[index] = (nonzero_count + 1 + unseen_count) / 2
        else:
            out[index] = compute_mid_rank(scores, score) - (len(scores) - nonzero_count if score < 0 else 0)


@jit_kernel
def _rank_rows(
    matrix: NeighborMatrix,
    mask: Array,
    trending: tuple[Array, Array],
    accumulator: Accumulator,
    rows: Array,
    histories: CsrArrays,
    weights: Array,
    trend_scales: Array,
    seen: CsrArrays,
    test_items: CsrArrays,
    out_items: Array,
    out_scores: Array,
    out_ranks: Array,
) -> None:
    indptr, _, _, item_order, item_positions = matrix
    sums, touched, keys = accumulator.sums, accumulator.touched, accumulator.keys
    trending_positions, trending_shares = trending
    test_scores = np.empty(len(item_order) if len(out_ranks) else 0, np.float32)
    for row in rows:
        start, end = histories[0][row], histories[0][row + 1]
        history, excluded = histories[1][start:end], seen[1][seen[0][row] : seen[0][row + 1]]
        test_start, test_end = (test_items[0][row], test_items[0][row + 1]) if len(out_ranks) else (0, 0)
        trend_scale = trend_scales[row] if len(trend_scales) else np.float32(0)
        addition_count = len(trending_positions) if trend_scale else 0
        for item in history:
            addition_count += np.int64(indptr[item_positions[item] + 1] - indptr[item_positions[item]])
        is_dense = is_dense_mode(addition_count, len(item_order))
        touched_count = _sum_rows(matrix, history, weights[start:end], sums, touched, is_dense)
        if trend_scale:
            for index, position in enumerate(trending_positions):
                touched[touched_count] = position
                touched_count += sums[position] == 0
                sums[position] += trend_scale * trending_shares[index]
        for item in excluded:
            sums[item_positions[item]] = 0
        for index, item in enumerate(test_items[1][test_start:test_end]):
            test_scores[index] = sums[item_positions[item]] * (
                mask[item_positions[item]] if len(mask) else np.float32(1)
            )
        vector_count = flush_sums(accumulator, mask, is_dense, touched_count)
        length = select_keys(accumulator, vector_count, is_dense, item_order, out_items.shape[1])
        sort_descending(keys, length, accumulator.sort_stack)
        for index in range(length):
            out_items[row, index], out_scores[row, index] = unpack_item(keys[index]), unpack_score(keys[index])
        if test_end > test_start:
            scores = accumulator.scores[: vector_count * LANES]
            _compute_mid_ranks(scores, test_scores, len(item_order) - len(excluded), out_ranks[test_start:test_end])
