"""The last stage: fill short lists from a non-personalized ranking."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphrec.common.arrays import Floats, compute_offsets
from graphrec.data.csr import CsrIndex
from graphrec.pipeline.reranking import Caps, ListBuilder, ScoredItems
from graphrec.scoring.baselines import rank_by_scores
from graphrec.scoring.query import Query, Ranking


@dataclass(frozen=True, eq=False)
class Fallback:
    scores: Floats  # per item; −∞ omits the item

    @cached_property
    def scored_items(self) -> ScoredItems:
        """The items and their scores, best first."""
        items = np.flatnonzero(self.scores > -np.inf)
        items = items[np.argsort(-self.scores[items], kind="stable")]
        return items, self.scores[items]


def fill_with_fallback(ranking: Ranking, query: Query, scores: Floats) -> Ranking:
    """Append the unseen, eligible items with the highest `scores` to the short lists of `ranking`.

    The ranks of test items follow the same order in a filled list, and are unchanged in a list that was full.
    """
    lengths = (ranking.items >= 0).sum(axis=1)
    short_rows = np.flatnonzero(lengths < query.k)
    if not len(short_rows):
        return replace(ranking, personalized_counts=lengths)
    short_query, short_lists = query.take_rows(short_rows), ranking.items[short_rows]
    listed, test_items = (
        CsrIndex(compute_offsets(lengths[short_rows]), short_lists[short_lists >= 0]),
        short_query.test_items,
    )
    fill = rank_by_scores(
        scores, Query(short_query.seen.concatenate_rowwise(listed), query.k, test_items, query.eligible)
    )
    result = Ranking(ranking.items.copy(), ranking.scores.astype(float), ranking.ranks.copy(), lengths)
    rows, columns = np.nonzero(short_lists < 0)
    source, target = (rows, columns - listed.row_lengths[rows]), (short_rows[rows], columns)
    result.items[target], result.scores[target] = fill.items[source], fill.scores[source]
    if query.test_items is not None and test_items is not None:
        is_unlisted = ~np.isin(test_items.get_flat_indices(len(scores)), listed.get_flat_indices(len(scores)))
        ranks = listed.row_lengths[test_items.row_indices] + fill.ranks
        result.ranks[query.test_items.get_positions(short_rows)[is_unlisted]] = ranks[is_unlisted]
    return result


def fill_within_caps(ranking: Ranking, query: Query, fallback: Fallback, caps: Caps) -> Ranking:
    """Fill the short lists of `ranking` in place, with the `fallback` items that keep each list within `caps`."""
    lengths = (ranking.items >= 0).sum(axis=1)
    for row in np.flatnonzero(lengths < query.k).tolist():
        builder = ListBuilder(query, row, caps.item_count, caps)
        builder.add_candidates(ranking.items[row, : lengths[row]], ranking.scores[row, : lengths[row]])
        builder.add_candidates(*fallback.scored_items)
        builder.write_to(ranking)
    return replace(ranking, personalized_counts=lengths)
