"""The float64 scipy engine. It runs small jobs, and the Cypher queries and compiled kernels are tested against it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
lazy from scipy.sparse import diags_array

from graphrec.common.arrays import Floats, Ints, safe_power
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.scoring.query import Query, Ranking, iter_row_blocks
from graphrec.scoring.scorers import DiffusionScorer, ItemItemScorer, Scorer
from graphrec.scoring.top_k import quantize_scores, rank_dense_scores


class ReferenceEngine:
    def __init__(self, data: Interactions) -> None:
        self._data = data

    def rank_queries(self, scorers: Sequence[Scorer], query: Query) -> list[Ranking]:
        """Return one ranking of `query` for each of `scorers`, which must be one group; see `Scorer`."""
        return scorers[0].rank_group(self, scorers, query)

    def rank_diffusions(self, scorers: Sequence[DiffusionScorer], query: Query) -> list[Ranking]:
        return self._rank_blocks(scorers, query, partial(quantize_scores, signed=scorers[0].signed))

    def rank_item_item(self, scorer: ItemItemScorer, query: Query) -> Ranking:
        """The matrix entries are float32, so sums are compared in float32."""
        return self._rank_blocks([scorer], query, lambda scores: scores.astype(np.float32))[0]

    def _rank_blocks(
        self, group: Sequence[Scorer], query: Query, quantize: Callable[[Floats], Floats]
    ) -> list[Ranking]:
        block_rankings = [
            [rank_dense_scores(scores, block, quantize) for scores in group_scores]
            for block, group_scores in _iter_score_blocks(self._data, group, query)
        ]
        return [Ranking.from_parts(parts) for parts in zip(*block_rankings, strict=True)]

    def sum_list_similarities(self, lists: Ints, lengths: Sequence[int]) -> Floats:
        """Return the sum of pairwise cosine similarities in each prefix; shape `(len(lists), len(lengths))`.

        With x_i the column of item i scaled to unit norm, the sum is (‖Σ x_i‖² − Σ ‖x_i‖²) / 2.
        """
        data = self._data
        normalized = (diags_array(safe_power(data.item_degree, -0.5)) @ data.matrix.T).tocsr()
        sums = np.zeros((len(lists), len(lengths)))
        for rows in iter_row_blocks(len(lists), len(data.users)):
            for column, length in enumerate(lengths):
                prefixes = CsrIndex.from_rows([items[items >= 0] for items in lists[rows, :length]])
                matrix = prefixes.to_matrix(len(data.items))
                sums[rows, column] = ((matrix @ normalized).power(2).sum(axis=1) - matrix @ (data.item_degree > 0)) / 2
        return sums


def iter_exact_scores(data: Interactions, scorer: Scorer, query: Query) -> Iterator[Floats]:
    """Yield the float64 scores of all items for each row of `query`, with −∞ for items that cannot be listed."""
    for block, (scores,) in _iter_score_blocks(data, [scorer], query):
        yield from np.where(block.compute_candidate_mask(scores), scores, -np.inf)


def _iter_score_blocks(
    data: Interactions, group: Sequence[Scorer], query: Query
) -> Iterator[tuple[Query, Iterator[Floats]]]:
    """Yield each block of rows of `query`, with its dense scores from each scorer in `group`."""
    score_block = group[0].create_dense_function(data, group)
    for rows in iter_row_blocks(len(query), max(len(data.users), len(data.items)) * group[0].round_count):
        block = query.take_rows(rows)
        pairs = zip(group, score_block(block), strict=True)
        yield block, (scorer.add_trend_term(scores, block) for scorer, scores in pairs)
