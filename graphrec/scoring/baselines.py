"""Rankers that need no engine: popularity (also the fallback), random order, and a caller's score function."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.data.timestamps import DAY
from graphrec.errors import InputError
from graphrec.methods.spec import Method
from graphrec.methods.temporal import DEFAULT_TIME_SCALE
from graphrec.scoring.query import Query, Ranking, iter_row_blocks
from graphrec.scoring.temporal import Trend
from graphrec.scoring.top_k import rank_dense_scores, select_top_k

ScoreFunction = Callable[[Ints], Any]  # maps user indices to an array of shape (user_count, item_count)
CustomScorer = Callable[[Interactions], ScoreFunction]
MIN_POPULARITY = 1e-30  # smaller values count as 0, which keeps every fallback score within the float32 range


def compute_fallback_scores(data: Interactions, method: Method | None = None) -> Floats:
    """Return a positive score for each item that has an edge, and −∞ for the others.

    A popularity-based `method` defines the scores. Otherwise they are the trend at the time scale of `method` if
    `data` has timestamps, and else the degree. Items with zero popularity come last, ordered by degree.
    """
    degree, scores = data.item_degree, _compute_popularity(data, method)
    is_positive = scores > MIN_POPULARITY
    tail_scores = scores[is_positive].min(initial=1) * degree / (degree.max(initial=0) + 1)
    return np.where(degree > 0, np.where(is_positive, scores, tail_scores), -np.inf)


def _compute_popularity(data: Interactions, method: Method | None) -> Floats:
    if method is None:
        uses_trend = data.is_dated
    else:
        uses_trend = method.is_time_aware or (data.is_dated and not method.is_popularity_based)
    if not uses_trend:
        return data.item_degree.astype(float)
    if method and method.is_popularity_based and "days" in method.values:
        times = data.get_last_times("trending")
        is_recent = times > np.nanmax(times) - method.values["days"] * DAY
        return np.bincount(data.edge_item[is_recent], minlength=len(data.items)).astype(float)
    return Trend.from_interactions(data, (method.time_scale if method else None) or DEFAULT_TIME_SCALE).item_trends


def rank_by_scores(scores: Floats, query: Query) -> Ranking:
    """Rank every row of `query` by the same `scores`, in which −∞ excludes an item."""
    if query.eligible is not None:
        scores = np.where(query.eligible, scores, -np.inf)
    order = select_top_k(scores, query.k + int(query.seen.row_lengths.max(initial=0)))  # deep enough for every row
    item_positions = np.arange(len(order), len(order) + len(scores))
    item_positions[order] = np.arange(len(order))
    positions = _find_unseen_positions(query.seen, item_positions, query.k)
    items = np.where(positions < np.count_nonzero(scores > -np.inf), order.take(positions, mode="clip"), -1)
    ranks = np.zeros(0) if query.test_items is None else _compute_mid_ranks(scores, query.seen, query.test_items)
    requested = None if query.items_to_score is None else scores[query.items_to_score.indices]
    return Ranking(items.astype(np.int32), np.where(items < 0, 0.0, scores[items]), ranks, requested_scores=requested)


def _find_unseen_positions(seen: CsrIndex, item_positions: Ints, k: int) -> Ints:
    """Return, for each row of `seen`, the first `k` positions that are not the `item_positions` of its items."""
    stride, columns = int(item_positions.max(initial=0)) + 1 + k, np.arange(k)[None, :]
    occupied = np.sort(seen.row_indices * stride + item_positions[seen.indices])
    free_before = occupied - (np.arange(len(occupied)) - seen.indptr[seen.row_indices])
    row_offsets = np.arange(len(seen))[:, None] * stride
    skipped: Ints = free_before.searchsorted(row_offsets + columns, "right") - seen.indptr[:-1, None]
    return columns + skipped


def _compute_mid_ranks(scores: Floats, seen: CsrIndex, test_items: CsrIndex) -> Floats:
    """Return the mid-rank by `scores` of each of `test_items`, among the items that are not in its row of `seen`."""
    distinct_scores, levels = np.unique(scores, return_inverse=True)
    stride, rows = len(distinct_scores), test_items.row_indices
    all_levels, seen_levels = np.sort(levels), np.sort(seen.row_indices * stride + levels[seen.indices])

    def count_unseen(min_levels: Ints) -> Ints:
        seen_counts = seen.indptr[rows + 1] - seen_levels.searchsorted(rows * stride + min_levels)
        counts: Ints = len(levels) - all_levels.searchsorted(min_levels) - seen_counts
        return counts

    test_levels = levels[test_items.indices]
    return (count_unseen(test_levels + 1) + 1 + count_unseen(test_levels)) / 2


def rank_randomly(data: Interactions, users: Ints, query: Query, seed: int) -> Ranking:
    """Shuffle each user's unseen items uniformly. Only the list and the ranks of the test items are sampled."""
    ranking = Ranking.create_empty(query)
    eligible = np.ones(len(data.items), dtype=bool) if query.eligible is None else query.eligible
    pool, pool_positions = np.flatnonzero(eligible), np.cumsum(eligible) - 1
    for row, user in enumerate(users):
        rng, seen = np.random.default_rng([seed, user]), query.seen[row]
        occupied = np.sort(pool_positions[seen[eligible[seen]]])
        free_count = len(pool) - len(occupied)
        draws = rng.choice(free_count, min(query.k, free_count), replace=False)
        items = pool[draws + (occupied - np.arange(len(occupied))).searchsorted(draws, "right")]
        ranking.items[row, : len(items)] = items
        if query.test_items is not None:
            test_items = query.test_items[row]
            list_ranks = {item: rank for rank, item in enumerate(items.tolist(), 1)}
            ranks = np.array([list_ranks.get(item, 0.0) for item in test_items.tolist()], dtype=float)
            ranks[~eligible[test_items]] = (free_count + 1 + len(data.items) - len(seen)) / 2
            is_unranked = ranks == 0
            ranks[is_unranked] = len(items) + 1 + rng.choice(free_count - len(items), is_unranked.sum(), replace=False)
            ranking.ranks[query.test_items.indptr[row] : query.test_items.indptr[row + 1]] = ranks
    return ranking


def rank_with_function(data: Interactions, users: Ints, query: Query, scores: ScoreFunction) -> Ranking:
    """Call `scores` on blocks of `users`, which align with the rows of `query`, and rank its results."""
    parts = []
    for rows in iter_row_blocks(len(users), len(data.items)):
        block = scores(users[rows])
        block = np.asarray(block.toarray() if hasattr(block, "toarray") else block, dtype=float)
        if block.shape != (len(rows), len(data.items)) or np.isnan(block).any():
            raise InputError(
                f"A scorer must return {len(rows)} × {len(data.items)} scores (users × items) without NaN; got shape "
                f"{block.shape} with {np.isnan(block).sum()} NaN values. Use -inf to exclude an item."
            )
        parts.append(rank_dense_scores(block, query.take_rows(rows)))
    return Ranking.from_parts(parts)
