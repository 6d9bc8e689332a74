"""Top-k selection, and the tie rules. kernels/top_k.py has the compiled selection, which follows the same rules.

1. A list is ordered by descending score, then by ascending item index, which is the code point order of the ids.
2. Float64 diffusion scores tie if `quantize_scores` maps them to one value. Kernel scores, item-item scores, and
   scores in `rank_entries` and `rank_sparse_rows` tie if they are equal in float32. Other scores must be equal.
3. A tied test item gets the mean of the tied ranks (its mid-rank). Items that cannot be listed tie for last.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.scoring.query import Query, Ranking

TIE_STEPS = 1e9  # quantization steps per unit of log(score)
SIGNED_TIE_SCALE = 1e3  # for signed scores, the step size is constant below a magnitude of 1 / SIGNED_TIE_SCALE


def quantize_scores(scores: Floats, signed: bool) -> Floats:
    """Round `scores` to about nine significant digits, so that sums which differ only in summation order tie.

    Rounding the logarithm keeps simple fractions away from the step boundaries. `signed` scores can cancel to noise
    around 0, so their step size has a lower bound. The Cypher templates order scores by the same formula.
    """
    logarithms: Floats = np.sign(scores) * np.log1p(np.abs(scores) * SIGNED_TIE_SCALE) if signed else np.log(scores)
    return np.round(logarithms * TIE_STEPS)


def select_top_k(values: Floats, k: int) -> Ints:
    """Return the indices of the `k` largest `values`, by descending value and then ascending index."""
    threshold = np.partition(values, -k)[-k] if len(values) > k else -np.inf
    candidates = np.flatnonzero(values >= threshold)
    return candidates[np.argsort(-values[candidates], kind="stable")[:k]]


def rank_dense_scores(scores: Floats, query: Query, quantize: Callable[[Floats], Floats] = np.asarray) -> Ranking:
    """Rank the dense block `scores`, in which −∞ excludes an item. Scores with equal `quantize` values tie."""
    ranking = Ranking.create_empty(query)
    for row, (row_scores, is_candidate) in enumerate(zip(scores, query.compute_candidate_mask(scores), strict=True)):
        items = np.flatnonzero(is_candidate)
        keys = quantize(row_scores[items])
        best = items[select_top_k(keys, query.k)]
        ranking.items[row, : len(best)], ranking.scores[row, : len(best)] = best, row_scores[best]
        if query.test_items is not None:
            test_items = query.test_items[row]
            ranks = np.full(len(test_items), (len(items) + 1 + len(row_scores) - len(query.seen[row])) / 2)
            sorted_keys, test_keys = np.sort(keys), quantize(row_scores[test_items[is_candidate[test_items]]])
            left, right = sorted_keys.searchsorted(test_keys, "left"), sorted_keys.searchsorted(test_keys, "right")
            ranks[is_candidate[test_items]] = len(items) - (left + right - 1) / 2
            ranking.ranks[query.test_items.indptr[row] : query.test_items.indptr[row + 1]] = ranks
    if (requested := query.items_to_score) is None:
        return ranking
    return replace(ranking, requested_scores=scores[requested.row_indices, requested.indices])


def rank_entries(rows: Ints, items: Ints, scores: Floats, row_count: int, k: int) -> Ranking:
    """Return the top `k` of each row of a matrix in coordinate format: `rows`, `items` and `scores`."""
    order = np.lexsort([items, -scores.astype(np.float32), rows])
    columns = np.arange(len(order)) - rows[order].searchsorted(rows[order])
    kept, columns = order[columns < k], columns[columns < k]
    ranking = Ranking.from_shape(row_count, k)
    ranking.items[rows[kept], columns], ranking.scores[rows[kept], columns] = items[kept], scores[kept]
    return ranking


def rank_sparse_rows(scores: Any, k: int) -> Ranking:
    """Return the `k` largest positive entries of each row of the scipy sparse matrix `scores`."""
    scores = scores.tocsr()
    scores.sort_indices()
    ranking = Ranking.from_shape(scores.shape[0], k)
    for row in np.flatnonzero(np.diff(scores.indptr)).tolist():
        span = slice(scores.indptr[row], scores.indptr[row + 1])
        values = scores.data[span]
        best = select_top_k(values.astype(np.float32), k)
        best = best[values[best] > 0]
        ranking.items[row, : len(best)], ranking.scores[row, : len(best)] = scores.indices[span][best], values[best]
    return ranking
