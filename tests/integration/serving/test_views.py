from urllib.parse import parse_qs, unquote, urlsplit

import networkx as nx
import pandas as pd
import pytest
from naive import FIGURE_1, to_frame
from networkx.algorithms import bipartite
from support import CYPHER

import graphrec
from graphrec.errors import InputError


def test_networkx_round_trip(graph):
    davis = nx.davis_southern_women_graph()
    assert graph.load(davis).items() >= {"users": 18, "items": 14, "edges": 89}.items()
    back = graph.to_networkx()
    assert {(a[1], b[1]) for a, b in back.edges} == set(davis.edges)
    assert bipartite.is_bipartite_node_set(back, [node for node, side in back.nodes(data="bipartite") if side == 0])
    near = graph.to_networkx("Evelyn Jefferson", items=3, users=2)
    assert near.degree["user", "Evelyn Jefferson"] == 3 and len(near.edges) == 9
    data = graphrec.read(to_frame([("1", "1"), ("2", "1")]).assign(rating=[4.5, None], title="One"))
    again = graphrec.from_networkx(graphrec.to_networkx(data))
    assert again.checksum == data.checksum and again.titles == {"1": "One"} and again.values["rating"][0] == 4.5
    with pytest.raises(InputError, match="needs the attribute `bipartite`"):
        graphrec.read(nx.path_graph(3))


def test_explanation_converts_to_network_and_plot(graph, tmp_path):
    graph.load(to_frame(FIGURE_1).assign(title=lambda rows: "<b>$x^$ " + rows["item"]))
    explanation = graph.explain("u3", "i3", "md")
    network = explanation.to_networkx()
    paths = {tuple(id_ for _, id_ in path) for path in nx.all_simple_paths(network, ("user", "u3"), ("item", "i3"))}
    assert paths == {("u3", "i1", "u1", "i3"), ("u3", "i4", "u4", "i3")}
    assert network.edges[("user", "u4"), ("item", "i3")]["contribution"] == pytest.approx(1 / 6)
    explanation.plot(tmp_path / "why.svg")
    assert "60%" in (tmp_path / "why.svg").read_text() and "<b>" not in explanation._repr_html_()


def run_linked_query(graph, *subjects, **options):
    """The rows of the query in a link."""
    return graph.db.run_read(parse_qs(urlsplit(graph.browse(*subjects, **options)).query)["arg"][0])


def run_view_file(graph, name, **parameters):
    return graph.db.run_read((CYPHER / "inspect" / f"{name}.cypher").read_text("utf-8"), **parameters)


def test_view_tables_match_hand_calculation(graph):
    alike = [(user, f"a{number}") for user in ("me", "twin") for number in range(10)]
    graph.load(to_frame([*FIGURE_1, *alike, ("twin", "goal")]).assign(title=lambda rows: "Title " + rows["item"]))
    for subjects, view, message in [
        (["u3"], "list", "publish"),
        ([], "trending", "no trends"),
        ([None, "i3"], "attributes", "--attributes"),
        (["u3"], "paths", "one user and one item"),
        (["u3"], "health", "no user and no item"),
        (["u3"], "style", "Omit"),
        ([], "trend", "trending"),
    ]:
        with pytest.raises(graphrec.GraphrecError) as caught:
            graph.browse(*subjects, view=view)
        assert message in caught.value.message
    graph.publish("md")
    parts = [("Title i4", "60.0%", "u4"), ("Title i1", "40.0%", "u1")]  # 1/6 and 1/9 of mass
    for rows in (
        run_linked_query(graph, "u3", "i3", table=True),
        run_view_file(graph, "tables/paths", user="u3", item="i3"),
    ):
        assert [tuple(row.values()) for row in rows] == parts
    for rows in (
        run_linked_query(graph, "me", "goal", table=True),
        run_view_file(graph, "tables/paths", user="me", item="goal"),
    ):
        assert [row["share"] for row in rows] == ["10.0%"] * 8 + ["20.0%"] and rows[-1]["because_of"] == "(2 more)"
    assert "8 of 10" in unquote(graph.browse("me"))
    served = [row["title"] for row in graph.recommend("u3", via="app")]
    for rows in (
        run_linked_query(graph, "u3", view="list", table=True),
        run_view_file(graph, "tables/list", user="u3"),
    ):
        assert [row["title"] for row in rows] == served


def test_caption_is_title_or_id(graph):
    def get_captions():
        return {
            row["id"]: row["caption"]
            for row in graph.db.run_read("MATCH (i:Item) RETURN i.id AS id, i.display_name AS caption")
        }

    graph.load(to_frame([("u", "a"), ("u", "b")]))
    graph.load(items=pd.DataFrame({"item": ["a", "new"], "title": ["Alpha", "Nu"], "name": ["other", "other"]}))
    assert get_captions() == {"a": "Alpha", "b": "b", "new": "Nu"}
    graph.db.run_write(
        "MATCH (i:Item), (meta:Graphrec {key: 'meta'}) SET i.display_name = i.id, meta.schema_version = 1"
    )
    graph.refresh()
    assert get_captions() == {"a": "Alpha", "b": "b", "new": "Nu"}
