"""The Python and Cypher pipelines give the hand-calculated lists, through every interface."""

import inspect

import pandas as pd
import pytest
from cases import PIPELINE_CASES, PIPELINE_CATALOG, PIPELINE_REJECTS
from naive import FIGURE_1, add_times, assert_lists, generate_pairs, to_frame

import graphrec

EVENTS = pd.concat([to_frame(FIGURE_1).assign(event="purchase"), to_frame(PIPELINE_REJECTS).assign(event="dislike")])
CATALOG = pd.DataFrame(PIPELINE_CATALOG)
for_each_case = pytest.mark.parametrize(
    ("rules", "cases"), PIPELINE_CASES, ids=[str(case[0]) for case in PIPELINE_CASES]
)


def format_rows(rows):
    return " ".join(f"{row['item']}:{row['source']}" for row in rows)


def select_plain_cases(cases):
    """Return the expected rows of each request that names only a known user."""
    return {request["users"]: rows for request, rows in cases if len(request) == 1 and request["users"] != "unknown"}


@for_each_case
def test_model_and_batch_follow_cases(rules, cases):
    model = graphrec.fit(EVENTS, "md", rules, items=CATALOG)
    for request, expected in cases:
        assert format_rows(model.recommend(**request)) == expected, request
    items = CATALOG if rules.keys() - {"again"} else None
    batch = graphrec.recommend_all(EVENTS, "md", rules=rules, items=items).to_pandas()
    for user, expected in select_plain_cases(cases).items():
        personalized = [row.partition(":")[0] for row in expected.split() if not row.endswith("popular")]
        assert batch[batch["user"] == user]["item"].tolist() == personalized


@for_each_case
def test_cypher_and_export_follow_cases(graph, rules, cases, tmp_path):
    graph.load(EVENTS, items=CATALOG)
    graph.publish("md", rules=rules)
    for request, expected in cases:
        assert format_rows(graph.recommend(**request)) == expected, request
    graph.export_lists(tmp_path / "lists.csv")
    exported = pd.read_csv(tmp_path / "lists.csv")
    for user, expected in select_plain_cases(cases).items():
        assert format_rows(exported[exported["user"] == user].to_dict("records")) == expected


def test_history_item_counts_as_current_on_every_path(graph):
    method, events = "md:time=usual", add_times(sorted(set(generate_pairs(30, 40, 260))))
    oldest, *_, newest = owned = [item for user, item, _ in sorted(events, key=lambda row: row[2]) if user == "u3"]
    hinted, absent = sorted({item for _, item, _ in events} - set(owned))[:2]
    graph.load(to_frame(events))
    graph.record("u3", hinted, role="hint", time=events[0][2])
    model = graphrec.fit(graph, method)
    for item in (oldest, newest, hinted, absent):
        expected = {
            user: [(row["item"], row["score"]) for row in model.recommend(user, k=4, history=item)]
            for user in ("u3", "unknown")
        }
        for via in ("live", "scipy"):
            assert_lists(graph.recommend(list(expected), method, k=4, history=item, via=via), expected)
    assert model.recommend("u3", history=oldest)[0]["score"] > model.recommend("u3")[0]["score"]


@pytest.mark.parametrize("name", ["recommend", "arrivals", "similar", "rerank", "audience"])
def test_graph_accepts_every_keyword_of_model(name):
    model_keywords, graph_keywords = (
        inspect.signature(getattr(facade, name)).parameters.keys() for facade in (graphrec.Model, graphrec.Graph)
    )
    assert model_keywords == graph_keywords - {"method", "model", "via"}
