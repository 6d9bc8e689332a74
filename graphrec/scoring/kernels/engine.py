"""The compiled engine: it converts scorers and queries to kernel arguments, and runs the kernels on threads."""

import logging
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.scoring.kernels.diffusion import Frontier, Histories, Parameters, Workspace, rank_rows, sum_cosines
from graphrec.scoring.kernels.float32 import LANES, allocate_aligned, is_product_in_range
from graphrec.scoring.kernels.item_item import ItemItemRanker
from graphrec.scoring.kernels.jit import Adjacency
from graphrec.scoring.kernels.layout import Layout, transpose_csr
from graphrec.scoring.kernels.threads import RowRanges, run_parallel
from graphrec.scoring.query import Query, Ranking, create_empty_rows
from graphrec.scoring.reference import ReferenceEngine
from graphrec.scoring.scorers import DiffusionScorer, ItemItemScorer

CHUNK_SIZE = 8 * LANES  # rows per kernel call
RECURRENCE_TERMS = 3  # each term is computed from the previous two
log = logging.getLogger(__name__)


class CompiledEngine(ReferenceEngine):
    def __init__(self, data: Interactions, thread_count: int) -> None:
        super().__init__(data)
        self._thread_count = thread_count
        self._cached_ranker: ItemItemRanker | None = None

    @cached_property
    def _layout(self) -> Layout:
        layout = Layout(self._data, cluster=False)
        layout.users = transpose_csr(layout.items, layout.users.indptr)  # a pull needs sorted rows to match a push
        return layout

    def rank_item_item(self, scorer: ItemItemScorer, query: Query) -> Ranking:
        ranker = self._cached_ranker
        if ranker is None or ranker.scorer is not scorer:
            ranker = self._cached_ranker = ItemItemRanker(scorer)
        return ranker.rank_query(query, self._thread_count)

    def rank_diffusions(self, scorers: Sequence[DiffusionScorer], query: Query) -> list[Ranking]:
        basis = scorers[0].basis
        factors = basis.start, basis.source, basis.relay, basis.target * basis.source
        if not all(is_product_in_range(*factors, scorer.item_scale) for scorer in scorers):
            log.info("The weights span too wide a range for float32. Using the slower float64 engine.")
            return super().rank_diffusions(scorers, query)
        layout, parameters = self._layout, self._build_parameters(scorers, query)
        histories = self._build_histories(scorers, query)
        seen, test_items, items_to_score = map(self._to_positions, (query.seen, query.test_items, query.items_to_score))
        shape = (len(scorers), len(query), query.k)
        outputs = (
            np.full(shape, -1, dtype=np.int32),
            np.zeros(shape, np.float32),
            np.zeros((len(scorers), len(test_items.indices))),
            np.zeros((len(scorers), len(items_to_score.indices))),
        )
        # Sort the rows by their most popular item, so that the users in a block reach mostly the same nodes.
        indptr, positions = histories.items
        order = np.argsort(np.minimum.reduceat(np.append(positions, 0), indptr[:-1].astype(np.int64)), kind="stable")

        def process_ranges(ranges: RowRanges) -> None:
            workspace = self._create_workspace(parameters.coefficients.shape[1])
            for start, end in ranges:
                inputs = order[start:end], histories, seen, test_items, items_to_score
                rank_rows(layout.users, layout.items, layout.item_order, parameters, workspace, *inputs, *outputs)

        run_parallel(process_ranges, len(order), self._thread_count, CHUNK_SIZE, "Scoring")
        return [
            Ranking(items, scores, ranks, requested_scores=None if query.items_to_score is None else requested)
            for items, scores, ranks, requested in zip(*outputs, strict=True)
        ]

    def sum_list_similarities(self, lists: Ints, lengths: Sequence[int]) -> Floats:
        layout, sums = self._layout, np.zeros(lists.shape)
        positions = np.where(lists < 0, -1, layout.item_positions[lists])

        def process_ranges(ranges: RowRanges) -> None:
            for start, end in ranges:
                sum_cosines(layout.items, len(layout.user_order), positions[start:end], sums[start:end])

        run_parallel(process_ranges, len(lists), self._thread_count, CHUNK_SIZE, "Scoring")
        return np.cumsum(sums, axis=1)[:, np.minimum(lengths, lists.shape[1]) - 1]

    def _to_positions(self, rows: CsrIndex | None) -> Adjacency:
        rows = create_empty_rows(0) if rows is None else rows
        return Adjacency(rows.indptr.astype(np.uint64), self._layout.item_positions[rows.indices].view(np.uint32))

    def _build_histories(self, scorers: Sequence[DiffusionScorer], query: Query) -> Histories:
        items, weights = self._to_positions(query.history_items), query.compute_weights(scorers[0].half_life)
        weights = np.ones(len(items.indices), np.float32) if weights is None else weights.astype(np.float32)
        return Histories(
            items, weights, np.array([scorer.compute_trend_scales(query) for scorer in scorers], np.float32)
        )

    def _build_parameters(self, scorers: Sequence[DiffusionScorer], query: Query) -> Parameters:
        """Rescale the basis so that the kernel stores source ∘ T_n, which a hop can sum without multiplying."""
        basis, layout, order = scorers[0].basis, self._layout, self._layout.item_order
        source = np.where(basis.source > 0, basis.source, 1.0)
        item_scales = np.array([scorer.item_scale for scorer in scorers]) / source
        trend_shares = np.array([scorer.compute_trend_shares(len(order)) for scorer in scorers])
        if query.eligible is not None:
            item_scales *= query.eligible
            trend_shares *= query.eligible
        slots, fold_coefficients, coefficients = _assign_slots(np.array([scorer.coefficients for scorer in scorers]))
        arrays = (
            (basis.start * basis.source)[order],
            basis.relay[layout.user_order],
            (basis.target * source)[order],
            basis.steps,
            fold_coefficients,
            coefficients,
            item_scales[:, order],
            trend_shares[:, order],
        )
        trending_items = layout.item_positions[np.flatnonzero(trend_shares.any(axis=0))]
        return Parameters(slots, trending_items, *(np.ascontiguousarray(array, dtype=np.float32) for array in arrays))

    def _create_workspace(self, slot_count: int) -> Workspace:
        user_count, item_count = len(self._data.users), len(self._data.items)
        users, items = (
            Frontier(np.zeros(count // 8 * 8 + 8, np.uint8), np.zeros(count + 8, np.uint32))
            for count in (user_count, item_count)
        )
        terms, user_values = allocate_aligned(slot_count, item_count, LANES), allocate_aligned(user_count, LANES)
        seen_masks, candidate_scores = np.zeros(item_count, np.int64), np.empty((LANES, item_count), np.float32)
        return Workspace(terms, user_values, users, items, seen_masks, candidate_scores)


def _assign_slots(coefficients: Floats) -> tuple[Ints, Floats, Floats]:
    """Return the `slots`, `fold_coefficients` and `coefficients` of `Parameters`, from each scorer's `coefficients`.

    Several scorers need every term in memory. One scorer needs only three terms and a running sum, which fit in cache.
    Both cases add the terms in ascending order, so the scores are identical.
    """
    scorer_count, term_count = coefficients.shape
    if scorer_count > 1 or term_count <= RECURRENCE_TERMS + 1:
        return np.arange(term_count), np.zeros(0), coefficients
    # Slot 0 is the running sum. The terms rotate through the other slots, and the last two end in the last two slots.
    slots = 1 + (np.arange(term_count) - term_count) % RECURRENCE_TERMS
    return slots, coefficients[0, :-2], np.array([[1, 0, *coefficients[0, -2:]]])
