import pytest
from naive import FIGURE_1, Naive, generate_pairs, to_frame
from support import assert_close, read_edge_values

from graphrec.errors import GraphStateError, InputError
from graphrec.jobs import version_writer

PAIRS = sorted(set(generate_pairs(20, 30, 150)))


def test_every_model_is_republished_with_its_config(graph, cli, write):
    graph.load(to_frame(PAIRS[:100]))
    graph.publish("hhp:lambda=0.3", depth=4, rules={"exclude": ["i0"]})
    graph.publish("md", "other")
    for _ in range(2):
        result = cli.run_json("update", write(to_frame(PAIRS).to_csv(index=False)))
    assert result["edges"] == len(PAIRS) and [(row["version"], row["previous"]) for row in result["models"]] == [
        (5, 3),
        (6, 4),
    ]
    naive = Naive(PAIRS)
    for user in naive.users:
        expected = [pair for pair in naive.compute_lists("hhp:lambda=0.3", 5)[user] if pair[0] != "i0"][:4]
        assert [row["score"] for row in graph.recommend(user, k=4, via="stored")] == pytest.approx(
            [score for _, score in expected]
        )
    assert graph.db.run_read("MATCH (n:GraphrecNeighbors) RETURN count(DISTINCT split(n.key, ':')[0]) AS n") == [
        {"n": 4}
    ]


def test_replace_keeps_recorded_edges_and_refuses_shrunken_file(graph):
    graph.load(to_frame([*PAIRS, ("leaver", "discontinued")]))
    graph.record("u1", "from an app")
    graph.erase("u2")
    before = read_edge_values(graph)
    with pytest.raises(InputError, match="allow_shrink=True"):
        graph.update(to_frame(PAIRS[:50]), replace=True)
    assert read_edge_values(graph) == before
    result = graph.update(to_frame([*PAIRS[5:], ("u3", "new")]), replace=True)
    expected = {pair for pair in PAIRS[5:] if pair[0] != "u2"} | {("u3", "new"), ("u1", "from an app")}
    assert set(read_edge_values(graph)) == expected and result["users"] == len({user for user, _ in expected})
    assert graph.update(to_frame(PAIRS[:5]), replace=True, allow_shrink=True)["edges"] == 6


def test_failed_model_prevents_every_switch(graph, cli, monkeypatch, write):
    graph.load(to_frame(FIGURE_1), items=write("item,stock\ni2,1\ni3,1\n", "items.csv"))
    graph.publish("md")
    graph.publish("md", "stocked", rules={"where": "stock>=1"})
    graph.db.run_write("MATCH (i:Item) SET i.stock = 0")
    assert "No item passes" in cli("update", write("user,item\nu3,i2\n"), code=1).stderr
    graph.db.run_write("MATCH (i:Item) SET i.stock = 1")
    encode_lists = version_writer.encode_lists
    monkeypatch.setattr(
        version_writer, "encode_lists", lambda ranking: encode_lists(ranking) | {"units": [1.0] * len(ranking.items)}
    )
    with pytest.raises(GraphStateError, match="failed its check"):
        graph.update()
    assert [row["version"] for row in graph.models()] == [1, 2]
    assert_close(graph.recommend("u3", via="stored"), [("i3", 5 / 18), ("i5", 1 / 6)])
