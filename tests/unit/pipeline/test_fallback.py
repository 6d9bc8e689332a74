import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from naive import graphs, read_interactions

from graphrec.data.csr import CsrIndex
from graphrec.pipeline.fallback import fill_with_fallback
from graphrec.scoring.query import Query, Ranking
from graphrec.scoring.top_k import rank_dense_scores


@given(graphs, st.integers(1, 15), st.integers(0, 99))
def test_fallback_follows_personalized_items(pairs, k, seed):
    data, rng = read_interactions(pairs), np.random.default_rng(seed)
    count = len(data.items)
    test_items = CsrIndex.from_rows(
        [np.setdiff1d(np.arange(count), data.histories[user]) for user in range(len(data.users))]
    )
    query = Query(data.histories, min(k, count), test_items, eligible=rng.random(count) < 0.8)
    fallback = rng.choice([-np.inf, 1, 2, 3], count)
    personal = rng.choice([-np.inf, -np.inf, 10, 11], (len(data.users), count))
    before = rank_dense_scores(personal, query)
    actual, expected = (
        fill_with_fallback(before, query, fallback),
        rank_dense_scores(np.maximum(personal, fallback), query),
    )
    assert np.array_equal(actual.items, expected.items) and np.array_equal(actual.scores, expected.scores)
    assert np.array_equal(
        Ranking.from_parts([actual, actual]).personalized_counts, np.tile((expected.scores >= 10).sum(axis=1), 2)
    )
    was_short = (actual.personalized_counts < query.k)[test_items.row_indices]
    assert np.array_equal(actual.ranks, np.where(was_short, expected.ranks, before.ranks))
