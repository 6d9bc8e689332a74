"""Time in the diffusion, the rankings and the fallback, compared with the naive reference."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import DAY, FIGURE_1, TIMED_METHODS, Naive, add_times, generate_pairs, graphs, read_interactions

from graphrec.data.csr import CsrIndex
from graphrec.data.splits import generate_splits
from graphrec.errors import InputError
from graphrec.methods.spec import parse_method
from graphrec.methods.temporal import TIME_SCALES
from graphrec.pipeline.rules import Rules
from graphrec.scoring.baselines import compute_fallback_scores
from graphrec.scoring.batch import Batch
from graphrec.scoring.explanation import explain_by_item, explain_by_user
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.kernels.engine import CompiledEngine
from graphrec.scoring.query import Query
from graphrec.scoring.reference import ReferenceEngine, iter_exact_scores
from graphrec.scoring.temporal import Trend

START = 1_600_000_000
ROWS = add_times(generate_pairs(300, 500, 6000), days=200)  # over 4,000 edges and 300 items, so that every bound bites


def compute_all_scores(data, method):
    return np.array(
        list(iter_exact_scores(data, Fitter(data).fit(parse_method(method)), Rules().build_query(data, None, 5)))
    )


def test_trend_term_matches_hand_calculation():
    data = read_interactions([("a", "old", START), ("b", "old", START + 8 * DAY), ("b", "new", START + 8 * DAY)])
    trend = Trend.from_interactions(data, "usual")  # the oldest edge sets the half-life, at 8 days
    assert trend.item_trends.tolist() == [1, 1.5] and trend.trending_items.tolist() == [1, 0]
    assert (trend.edges_per_trend, trend.density) == pytest.approx((3 / 2.5, 5 / 3))
    # From "old", mass diffusion puts 1/4 on "new" and 3/4 on "old". The restart shares out 2 · 1, two fifths to "new".
    assert compute_all_scores(data, "md:momentum=0,restart=2,sparse=0")[0, 0] == pytest.approx(1 / 4 + 2 * 2 / 5)


@given(graphs, st.sampled_from([2, 400]))
def test_scores_follow_equations(pairs, days):
    rows = [(user, item, None if n % 7 == 6 else time) for n, (user, item, time) in enumerate(add_times(pairs, days))]
    data, naive = read_interactions(rows), Naive(rows)
    if data.now != max(time or 0 for *_, time in rows):
        return  # the naive reference knows no strays
    for method in TIMED_METHODS:
        np.testing.assert_allclose(
            compute_all_scores(data, method), naive.compute_scores(method), 1e-8, 1e-12, err_msg=method
        )


def test_scores_follow_equations_on_larger_graph():
    data, naive = read_interactions(ROWS), Naive(ROWS)
    for time_scale in TIME_SCALES:
        np.testing.assert_allclose(
            Trend.from_interactions(data, time_scale).item_trends, naive.compute_trend(time_scale), rtol=1e-9
        )
    np.testing.assert_allclose(
        compute_all_scores(data, TIMED_METHODS[1]), naive.compute_scores(TIMED_METHODS[1]), rtol=1e-8
    )


def test_basket_has_momentum_but_no_trend_term():
    data, naive = read_interactions(ROWS[:300]), Naive(ROWS[:300])
    transfer, reaches = naive.compute_transfer("md:time=usual")
    scorer = Fitter(data).fit(parse_method("md:time=usual"))
    (scores,) = iter_exact_scores(data, scorer, Query(CsrIndex.from_rows([np.array([0, 1])]), 5))
    np.testing.assert_allclose(scores[2:], np.where(reaches[:, :2].any(1), transfer[:, :2].sum(1), -np.inf)[2:])
    np.testing.assert_allclose(scorer.get_row_sums(), transfer.sum(axis=0))


@pytest.mark.parametrize("edges", [600, 6000])
def test_kernel_equals_reference_after_pickling(edges):
    (split,) = generate_splits(read_interactions(ROWS[:edges]), "random")
    data = split.train
    query = Rules(history_window=90 * DAY).build_query(data, None, 10)
    query = replace(query, test_items=split.test.histories, eligible=np.arange(len(data.items)) % 7 > 0)
    groups = [[method] for method in TIMED_METHODS] + [["filter:time=fast", "filter:time=slow,restart=3,post=0"]]
    for group in groups:
        scorers = Fitter(data).fit_all([parse_method(method) for method in group])
        rankings = CompiledEngine(data, 2).rank_queries(pickle.loads(pickle.dumps(scorers)), query)
        for actual, exact in zip(rankings, ReferenceEngine(data).rank_queries(scorers, query), strict=True):
            assert np.array_equal(actual.items < 0, exact.items < 0)
            np.testing.assert_allclose(actual.scores, exact.scores, rtol=1e-3, atol=1e-6, err_msg=group[0])
            assert (actual.items == exact.items).mean() > 0.97 and (abs(actual.ranks - exact.ranks) <= 1).mean() > 0.97


@pytest.mark.parametrize("method", [*TIMED_METHODS, "filter:time=usual"])
def test_contributions_sum_to_score(method):
    data = read_interactions(ROWS[:400])
    scorer, query = (
        Fitter(data).fit(parse_method(method)),
        Rules().build_query(data, np.array([data.user_degree.argmax()]), 1),
    )
    (scores,) = iter_exact_scores(data, scorer, query)
    for item in np.argsort(-scores)[:3]:
        for explain in (explain_by_item, explain_by_user):
            total = explain(data, scorer, query.history_items[0], item, query.compute_weights(scorer.half_life)).sum()
            assert total == pytest.approx(scores[item])


def test_baseline_rankings_match_hand_calculation():
    recent = [("a", "new", START + 30 * DAY), ("b", "new", START + 29 * DAY), ("c", "revived", START + 30 * DAY)]
    old = [
        (user, item, START) for item, users in {"old": "abcd", "rare": "a", "revived": "c"}.items() for user in users
    ]
    data = read_interactions(recent + old)
    empty_history_batch = Batch(data, Query(CsrIndex.from_rows([np.zeros(0, np.int32)]), 4))
    for method, items in {
        "popular": "old new rare revived",
        "trending:days=7": "new revived old rare",
        "trending": "old new rare revived",  # the half-life is 30 days
    }.items():
        (ranking,) = empty_history_batch.rank_queries([Fitter(data).fit(parse_method(method))])
        assert data.items.get_ids(ranking.items[0]) == items.split()
    assert compute_fallback_scores(data, parse_method("md")) == pytest.approx([1 + 2 ** (-1 / 30), 2, 0.5, 0.5])
    assert compute_fallback_scores(read_interactions(FIGURE_1)).tolist() == [3, 3, 2, 2, 1]


def test_time_settings_round_trip():
    assert str(parse_method("md:time=off")) == "md" and parse_method("md").time_scale is None
    assert str(parse_method("md:sparse=3,age=9")) == "md:time=usual,age=9,momentum=0.7,prior=0.1,restart=1.5,sparse=3"
    assert parse_method("mdel:time=fast").with_settings(time="off") == parse_method("mdel")
    for text in (*TIMED_METHODS, "popular", "trending", "trending:days=7"):
        assert parse_method(str(parse_method(text))) == parse_method(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("md:time=off,age=3", "age would have no effect"),
        ("md:time=soon", "off, fast, usual, slow"),
        ("md:age=-1", r"in \[0, 36500\]"),
        ("popular:time=fast", "Unknown popular parameter"),
        ("trending:days=0", "days must be"),
        ("md:time=usual", "needs a time column"),
        ("trending", "needs a time column"),
        ("trending:days=7", "needs a time column"),
    ],
)
def test_invalid_settings_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        Fitter(read_interactions(FIGURE_1)).fit(parse_method(text))
