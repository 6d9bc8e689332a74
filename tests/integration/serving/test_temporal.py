"""Time in Cypher and in published models, compared with the naive reference."""

import numpy as np
import pytest
from naive import DAY, TIMED_METHODS, Naive, add_times, assert_lists, generate_pairs, to_frame
from support import assert_close, run_query_file

import graphrec
from graphrec.errors import GraphStateError

ROWS = add_times(sorted(set(generate_pairs(30, 40, 260))))
NAIVE = Naive(ROWS)
TIMED = TIMED_METHODS[1]


@pytest.fixture
def dated_graph(graph):
    graph.load(to_frame(ROWS))
    return graph


@pytest.mark.parametrize("via", ["live", "scipy"])
def test_exact_paths_equal_naive_reference(dated_graph, via):
    for method in TIMED_METHODS:
        assert_lists(dated_graph.recommend(NAIVE.users, method, 5, via=via), NAIVE.compute_lists(method, 5))
    transfer, basket = NAIVE.compute_transfer(TIMED)[0], np.isin(NAIVE.items, ["i1", "i5"])
    expected = NAIVE.rank_items(np.where(basket, -np.inf, transfer @ basket), 5)
    assert_close(dated_graph.recommend((), TIMED, 5, history=["i1", "i5"], via=via), expected)


def test_verify_passes_after_newer_edges(dated_graph):
    dated_graph.publish(TIMED)
    assert dated_graph.verify(TIMED).ok
    dated_graph.record("u3", "i39")
    dated_graph.record("newcomer", "brand new", time=ROWS[0][2])
    result = dated_graph.verify(TIMED_METHODS[:2], users=40)
    assert result.ok and result.stale and not result.drift
    dated_graph.db.run_write("MATCH (i:Item {id: 'i2'}) SET i.graphrec_trend_slow = 99.0")
    assert not dated_graph.verify().ok


def test_published_model_follows_new_events(dated_graph):
    dated_graph.publish(TIMED)
    best, score = NAIVE.compute_lists(TIMED, 1)["u3"][0]
    assert_close(dated_graph.recommend("u3"), NAIVE.compute_lists(TIMED, 10)["u3"])
    assert dated_graph.explain("u3", best).score == pytest.approx(score)
    parts = run_query_file(dated_graph, "serve/explain", user="u3", item=best)
    assert sum(row["contribution"] for row in parts) == pytest.approx(score, rel=1e-5)

    now = max(time for *_, time in ROWS)
    dated_graph.record("u3", best)
    # The model's weights stay as they were published, and only the user's history moves.
    user, changed = NAIVE.users.index("u3"), Naive([*ROWS, ("u3", best, now)])
    weights = changed.weight_histories({"age": 30})[user]
    y = NAIVE.compute_transfer(TIMED)[0] @ weights
    trend = NAIVE.compute_trend("fast")
    share = 0.7 / changed.ku[user] + (NAIVE.ki.sum() / (NAIVE.ki**2).sum()) ** 2
    expected = NAIVE.rank_items(np.where(weights > 0, -np.inf, y + share * y.sum() * trend / trend.sum()), 10)
    assert_close(dated_graph.recommend("u3"), expected)


def test_fallback_is_trend_and_trending_is_publishable(dated_graph):
    dated_graph.publish("md")
    assert_close(dated_graph.recommend("unknown"), NAIVE.rank_items(NAIVE.compute_trend(), 10))
    dated_graph.publish("trending:days=30")
    recent = (NAIVE.last > np.nanmax(NAIVE.last) - 30).sum(axis=0)
    unseen = np.where(NAIVE.a[NAIVE.users.index("u3")] > 0, -np.inf, recent)
    assert_close(dated_graph.recommend("u3", k=3), NAIVE.rank_items(unseen, 3))
    assert dated_graph.publish("popular")["method"] == "popular" and dated_graph.verify().ok


def test_selected_method_is_saved_and_evaluated_as_served(graph, caplog):
    caplog.set_level("INFO")
    cut = max(time for *_, time in ROWS) - 60 * DAY
    graph.load(to_frame([row for row in ROWS if row[2] < cut]))
    method = graph.publish()["method"]
    assert "time=" in method or "trending" in method
    assert "trending" in caplog.text and graph.update()["models"][0]["method"] == method
    later = [*(row for row in ROWS if row[2] >= cut), ("unknown", "i0", cut)]
    recalls = [
        np.mean(
            [
                item in [row["item"] for row in graph.recommend(user, k=5)]
                for other_user, item, _ in later
                if other_user == user
            ]
        )
        for user in {user for user, *_ in later}
    ]
    (row,) = graphrec.evaluate(graph, method, test=to_frame(later), k=5, metrics="recall")
    assert row["recall"] == pytest.approx(np.mean(recalls))


def test_time_requires_dated_edges(graph):
    graph.load(to_frame(generate_pairs(5, 5, 12)))
    graph.record("u1", "new")
    with pytest.raises(GraphStateError, match="edges have times"):
        graph.recommend("u1", TIMED)


@pytest.mark.parametrize("method", ["spectral:rank=5,neighbors=8,time=usual,age=0", "rp3beta:neighbors=8"])
def test_item_item_scores_agree_on_every_path(dated_graph, method):
    dated_graph.publish(method)
    best = dated_graph.recommend("u3")[0]
    assert dated_graph.explain("u3", best["item"]).score == pytest.approx(best["score"], rel=1e-5)
    stored = [(row["item"], row["score"]) for row in dated_graph.recommend("u3", via="stored")]
    assert_close(dated_graph.recommend("u3", via="neighbors"), stored)
    assert_close(dated_graph.recommend("u3", method, via="scipy"), stored)
    basket = [
        (row["item"], row["score"]) for row in dated_graph.recommend((), method, 5, history=["i1", "i5"], via="scipy")
    ]
    assert_close(dated_graph.recommend(k=5, history=["i1", "i5"]), basket)
    assert dated_graph.verify().ok
