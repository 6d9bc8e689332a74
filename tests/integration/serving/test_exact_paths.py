import neo4j
import pytest
from hypothesis import given, settings
from naive import FIGURE_1, METHODS, Naive, assert_lists, generate_pairs, graphs, to_frame
from support import CYPHER

import graphrec
from graphrec.errors import UnknownIdError

exact_paths = pytest.mark.parametrize("via", ["live", "scipy"])


@exact_paths
def test_figure_1_matches_paper(graph, via):
    graph.load(to_frame(FIGURE_1))
    assert_lists(graph.recommend("u3", "md", via=via), {"u3": [("i2", 5 / 18), ("i3", 5 / 18), ("i5", 1 / 6)]})


@exact_paths
def test_every_method_matches_naive_reference(graph, via):
    pairs = [*generate_pairs(25, 40, 120), ("hermit", "own")]
    graph.load(to_frame(pairs))
    naive = Naive(pairs)
    for method in METHODS:
        assert_lists(graph.recommend(naive.users, method, 7, via=via), naive.compute_lists(method, 7))


@settings(max_examples=10)
@given(graphs)
def test_cypher_matches_naive_reference_on_arbitrary_graphs(graph, pairs):
    graph.load(to_frame(pairs), replace=True)
    naive = Naive(pairs)
    for method in ("md", "mdsim2:lambda=0.6", "renbi:alpha=-1", "sed:epsilon=-0.4,alpha=-0.9"):
        assert_lists(graph.recommend(naive.users, method, 20), naive.compute_lists(method, 20))


@exact_paths
def test_ids_are_text_and_ties_follow_code_points(graph, via):
    ids = ["007", "7", "7.0", "NA", "null", "1e5", "1" * 20, "O'Brien", "😀", "Ａ", "é", "`}) DETACH DELETE n //"]
    ids += ["Ａ" * 60, "😀" * 60]
    graph.load(to_frame([("7", "hub"), ("007", "hub"), *(("007", item_id) for item_id in ids)]))
    for k in (len(ids) - 2, 100):
        assert [row["item"] for row in graph.recommend(7, "md", k, via=via)] == sorted(ids)[:k]
    assert graph.recommend("007", "md", via=via) == []  # this user has everything


@exact_paths
def test_batch_lists_equal_single_user_lists(graph, via, caplog):
    graph.load(to_frame(FIGURE_1))
    alone = [row for user in ("u5", "u3", "u5") for row in graph.recommend(user, via=via)]
    assert graph.recommend(["u5", "nobody", "u3", "u5"], via=via) == alone
    assert "'nobody'" in caplog.text
    with pytest.raises(UnknownIdError, match="'nobody'"):
        graph.recommend("nobody", via=via)


def test_edges_added_after_refresh_are_scored(graph):
    graph.load(to_frame(FIGURE_1))
    new = [("u3", "i2"), ("u1", "fresh"), ("newcomer", "i1"), ("newcomer", "i5")]
    graph.db.run_write(
        "UNWIND $new AS p MERGE (u:User {id: p[0]}) MERGE (i:Item {id: p[1]}) CREATE (u)-[:COLLECTED]->(i)", new=new
    )
    naive = Naive(FIGURE_1 + new)
    for method in ("md", "sed:epsilon=-0.4,alpha=-0.9"):
        assert_lists(graph.recommend(naive.users, method), naive.compute_lists(method, 10))
    rows = graph.recommend("u3", "mdsim2")
    assert {row["item"] for row in rows} == {"i3", "i5"}
    assert all(row["score"] > 0 for row in rows)
    result = graph.verify(["md", "mdsim2", "mdel:form=printed"])
    assert result.stale and result.ok


def test_live_files_run_and_borrowed_driver_stays_open(graph, address):
    with neo4j.GraphDatabase.driver(address.uri, auth=(address.username, address.password)) as driver:
        with graphrec.connect(driver=driver) as borrowed:
            borrowed.load(to_frame(FIGURE_1))
        parameters = {"user": "u3", "k": 2.0, "lambda": 0.5, "alpha": 1, "beta": 1, "gamma": 0, "epsilon": -1}
        for path in CYPHER.glob("live/*.cypher"):
            records = driver.execute_query(path.read_text("utf-8"), parameters).records
            assert len(records) == 2 and {record["item"] for record in records} <= {"i2", "i3", "i5"}, path


def test_both_paths_agree_on_movielens(graph, datasets):
    assert graph.load(datasets / "ml-100k" / "u.data")["edges"] == 100_000
    result = graph.verify(METHODS, users=3)
    assert result.mismatches == [] and not result.stale
