import pytest
from naive import FIGURE_1, Naive, generate_pairs, to_frame
from support import read_edge_values, read_snapshot

from graphrec.errors import GraphStateError, InputError
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.storage import writer


def test_load_merges_repeats_and_is_idempotent(graph, write):
    path = write("user,item,rating,time\n1,1,2,300\n1,1,5,100\n1,1,3,200\n2,1,,\n,1,4,5\n")
    result = graph.load(path, items=write("id,title\n1,One\n9,Nine\n", "items.csv"))
    assert result.items() >= {"users": 2, "items": 2, "edges": 2, "skipped": 1, "merged": 2}.items()
    assert read_edge_values(graph) == {
        ("1", "1"): {"count": 3, "rating": 2, "time": 100, "last_time": 300},
        ("2", "1"): {"count": 1},
    }
    before = read_snapshot(graph)
    assert before[0][0]["p"]["title"] == "One"
    graph.load(path)
    assert read_snapshot(graph) == before


def test_later_file_adds_to_edge_once(graph, write):
    first = "user,item,rating,time\na,x,1,100\na,x,2,200\n"
    later = "user,item,rating,time\na,x,5,300\na,y,4,300\n"
    for text in (first, later, later, first):
        graph.load(write(text))
    assert read_edge_values(graph) == {
        ("a", "x"): {"count": 3, "rating": 5, "time": 100, "last_time": 300},
        ("a", "y"): {"count": 1, "rating": 4, "time": 300, "last_time": 300},
    }


def test_batches_may_split_user(graph, monkeypatch):
    monkeypatch.setattr(writer, "EDGES_PER_BATCH", 7)
    pairs = generate_pairs(5, 30, 80)
    graph.load(to_frame(pairs))
    assert [(edge["u"], edge["i"]) for edge in read_snapshot(graph)[1]] == sorted(set(pairs))


def test_refresh_writes_degree_and_expertise(graph):
    pairs = generate_pairs(15, 20, 70)
    graph.load(to_frame(pairs[:30]))
    graph.load(to_frame(pairs[30:]))
    naive, nodes = Naive(pairs), read_snapshot(graph)[0]
    users, items = ([node["p"] for node in nodes if node["l"] == [label]] for label in ("User", "Item"))
    assert [node["degree"] for node in users + items] == [*naive.ku, *naive.ki]
    for name in EXPERTISE_MEASURES:
        expertise = naive.compute_expertise(name)
        assert [user[f"expertise_{name}"] for user in users] == pytest.approx(expertise)
        assert [item[f"expertise_mass_{name}"] for item in items] == pytest.approx(naive.a.T @ expertise)


def test_replace_deletes_only_own_data_after_valid_input(graph, write):
    graph.load(to_frame(FIGURE_1))
    graph.db.run_write("CREATE (:Note)-[:ABOUT]->(:Note)")
    before = read_snapshot(graph)
    with pytest.raises(InputError, match="line 3"):
        graph.load(write("user,item\na,b\nc,d,e\nf,g\n"), replace=True)
    assert read_snapshot(graph) == before
    assert graph.load(to_frame([("a", "b")]), replace=True).items() >= {"users": 1, "items": 1, "edges": 1}.items()
    graph.db.run_write("MATCH (u:User), (n:Note) CREATE (u)-[:WROTE]->(n)")
    with pytest.raises(GraphStateError, match="WROTE"):
        graph.load(to_frame(FIGURE_1), replace=True)
    assert graph.db.run_read("RETURN COUNT { ()-[:ABOUT|WROTE]->() } AS n") == [{"n": 3}]


@pytest.mark.parametrize("replace", [False, True])
def test_foreign_graph_is_not_modified(graph, replace):
    graph.db.run_write("CREATE (:User {id: 'theirs', degree: 'PhD'})")
    with pytest.raises(GraphStateError, match="did not create"):
        graph.load(to_frame(FIGURE_1), replace=replace)
    with pytest.raises(GraphStateError):
        graph.refresh()
    assert graph.db.run_read("MATCH (n) RETURN properties(n) AS p") == [{"p": {"id": "theirs", "degree": "PhD"}}]


def test_newer_schema_is_refused(graph):
    graph.load(to_frame(FIGURE_1))
    graph.db.run_write("MATCH (meta:Graphrec {key: 'meta'}) SET meta.schema_version = 99")
    for action in (lambda: graph.load(to_frame(FIGURE_1)), graph.refresh, graph.verify, lambda: graph.recommend("u1")):
        with pytest.raises(GraphStateError, match="Upgrade graphrec"):
            action()
