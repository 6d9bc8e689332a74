import numpy as np
import pytest
from naive import to_frame
from naive_filter import FILTER, compute_dense_transfer, compute_hill_response
from support import NAIVE, PAIRS, assert_close, get_history

from graphrec.errors import InputError


def test_filter_serves_on_every_path_except_live(graph):
    transfer = compute_dense_transfer(NAIVE, compute_hill_response)

    def rank_history(history):
        x = np.isin(NAIVE.items, list(history))
        return NAIVE.rank_items(np.where(x, -np.inf, transfer @ x), 5)

    graph.load(to_frame(PAIRS))
    graph.publish(FILTER)
    for via in (None, "stored", "neighbors"):
        assert_close(graph.recommend("u3", FILTER, 5, via=via), rank_history(get_history("u3")))
    for via in (None, "neighbors"):
        assert_close(graph.recommend((), FILTER, 5, history=["i1", "i2"], via=via), rank_history(["i1", "i2"]))
        assert_close(graph.similar("i1", FILTER, 5, via=via), rank_history(["i1"]))
    item, score = rank_history(get_history("u3"))[0]
    why = graph.explain("u3", item, FILTER)
    assert why.score == pytest.approx(score) == sum(row["contribution"] for row in why.users)
    with pytest.raises(InputError, match=r"cannot run live.*via='stored'"):
        graph.recommend("u3", FILTER, via="live")
