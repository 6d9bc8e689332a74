"""What a shop's widgets ask of a published model: roles, repeats, variety, new items and mailings."""

import csv
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from naive import DAY, FIGURE_1, Naive, add_times, generate_pairs, to_frame
from support import assert_close, drop_schema, run_query_file

import graphrec
from graphrec.errors import InputError, ServerError

ROWS = add_times(sorted(set(generate_pairs(30, 40, 260))))
NAIVE = Naive(ROWS)
NEW = [f"new{n}" for n in range(6)]
CATALOG = pd.DataFrame(
    {"item": item, "title": f"The {item}", "shelf": "abcd"[n % 4], "tags": ["xyz"[n % 3], "pq"[n % 2]]}
    for n, item in enumerate([*NAIVE.items, *NEW])
)
SHELF = dict(zip(CATALOG["item"], CATALOG["shelf"], strict=True))
TABLE = "rp3beta:neighbors=50,time=usual"
LATEST = max(time for *_, time in ROWS)


def get_items(rows):
    return [row["item"] for row in rows]


def get_scored_items(rows):
    return [(row["item"], row["score"]) for row in rows]


def read_roles(graph):
    relationships = graph.db.run_read("MATCH (u:User)-[r]->(i:Item) RETURN u.id AS u, i.id AS i, type(r) AS role")
    assert len(relationships) == len({(row["u"], row["i"]) for row in relationships})
    return {(row["u"], row["i"]): row["role"] for row in relationships}


def build_events(*rows):
    return pd.DataFrame(rows, columns=["user", "item", "event", "time"])


def test_hint_has_low_weight_and_reject_hides(graph, cli):
    bought = [(user, item, "purchase", LATEST) for user, item in FIGURE_1]
    graph.load(build_events(*bought, ("u5", "i4", "view", LATEST), ("u5", "i1", "dislike", LATEST)))
    naive = Naive(FIGURE_1)
    scores = naive.compute_transfer("md")[0] @ np.array([0, 1, 0, 0.3, 0])
    expected = naive.rank_items(np.where([True, True, False, False, False], -np.inf, scores), 5)
    graph.publish("md")
    for via in ("live", "scipy", "stored", "neighbors", "app"):
        assert_close(graph.recommend("u5", "md", via=via), expected)
    assert graph.verify("md").ok and graph.status()["edges"] == len(FIGURE_1)
    cli("record", "u5", "i3", "--role", "reject")
    assert graph.record("visitor", "i5", role="hint")
    for via in ("live", "stored", "app"):
        assert "i3" not in get_items(graph.recommend("u5", via=via))
    assert graph.recommend("visitor")[0]["source"] == "neighbors" and "i5" in get_items(graph.recommend("visitor"))


def test_pair_has_role_of_latest_event(graph):
    graph.load(to_frame(FIGURE_1).assign(time=1000, rating=4), min_rating=3)
    for options, role in [
        ({"role": "hint", "time": 2000}, "COLLECTED"),
        ({"role": "reject", "time": 500}, "COLLECTED"),
        ({"rating": 1, "time": 2000}, "REJECTED"),
        ({"time": 1500}, "REJECTED"),
        ({}, "COLLECTED"),
    ]:
        graph.record("u1", "i1", **options)
        assert read_roles(graph)["u1", "i1"] == role, options
    graph.update(to_frame([("u2", "i1")]).assign(time=3000, rating=2))  # the graph remembers its minimum
    graph.load(to_frame(FIGURE_1).assign(time=1000, rating=4))
    assert read_roles(graph)["u2", "i1"] == "REJECTED"
    assert graph.erase("u2") and not any(user == "u2" for user, _ in read_roles(graph))


def test_later_full_return_rejects(graph):
    def build_day_rows(number, quantity):
        return to_frame([("a", "mug")]).assign(time=1_600_000_000 + number * DAY, quantity=quantity)

    graph.load(pd.concat([build_day_rows(0, 5), build_day_rows(0, 1).assign(item="tea")]))
    for change, role in [
        (build_day_rows(1, -3), "COLLECTED"),
        (build_day_rows(1, -3), "COLLECTED"),
        (build_day_rows(2, -2), "REJECTED"),
    ]:
        graph.update(change)
        assert read_roles(graph)["a", "mug"] == role
    graph.update(build_day_rows(3, 1))
    assert read_roles(graph)["a", "mug"] == "COLLECTED"


@pytest.fixture
def shop(graph):
    repeats = [(user, item, time - DAY) for user, item, time in ROWS[::3]]
    graph.load(to_frame(ROWS + repeats), items=CATALOG)
    return graph


def test_served_lists_equal_model_lists(shop):
    rules = {"again": True, "cap": {"shelf": 3, "tags": 6}, "attributes": ["shelf", "tags"], "new_share": 0.25}
    shop.publish(TABLE, rules=rules)
    model = graphrec.fit(shop, TABLE, rules)
    users = [*NAIVE.users[:6], "unknown"]
    for options in ({}, {"offer": "new"}, {"offer": "again"}, {"where": "shelf!=a"}, {"where": "tags=x", "skip": 1}):
        served, expected = shop.recommend(users, k=8, **options), model.recommend(users, k=8, **options)
        assert_close(served, get_scored_items(expected))
        assert [row["source"] for row in served] == [
            row["source"] for row in expected
        ] and served.columns == expected.columns
    assert_close(shop.recommend(users[:6], k=8, via="neighbors"), get_scored_items(model.recommend(users[:6], k=8)))
    assert_close(shop.recommend(users, offer="arrivals"), get_scored_items(model.arrivals(users)))
    assert_close(shop.similar("new1"), get_scored_items(model.similar("new1")))
    assert shop.audience("new1", 5) == model.audience("new1", 5) != []
    for user in users:
        assert max(Counter(SHELF[item] for item in get_items(shop.recommend(user, k=50))).values()) == 3
    assert {row["source"] for row in shop.recommend("u3", k=8)} == {"stored", "new"}
    assert shop.verify().ok and shop.db.run_read("RETURN COUNT { (:Item {id: 'new1'})-[:HAS_ATTRIBUTE]->() } AS n") == [
        {"n": 3}
    ]
    with pytest.raises(ServerError):  # as the first release's queries, which know no caps, find an item
        shop.db.run_read("MATCH (model:Graphrec {key: 'model:default'}) RETURN model.version * 100")
    shop.db.run_write("MATCH (list:GraphrecList) WHERE list.new_unit > 0 SET list.new_unit = 2 * list.new_unit")
    assert not shop.verify().ok


def test_lists_are_full_and_rerank_returns_every_candidate(shop, cli, tmp_path):
    shop.publish(TABLE, depth=3)
    user_items = {item for user, item, _ in ROWS if user == "u3"}
    on_shelf = {item for item, shelf in SHELF.items() if shelf == "b"}
    assert set(get_items(shop.recommend("u3", k=100, where="shelf=b"))) == on_shelf - user_items
    assert set(get_items(shop.recommend(k=100, where="shelf=b"))) == on_shelf
    assert set(get_items(cli.run_json("recommend", "u3", "-k", 100, "--offer", "again"))) == user_items
    with pytest.raises(InputError, match="no repeats"):
        shop.recommend("u3", offer="both")
    best = shop.recommend("u3")[0]
    assert (best["model"], best["version"]) == ("default", 1)
    candidates = ["unheard of", "new1", min(user_items), best["item"], "new1"]
    ranked = get_items(cli.run_json("rerank", "u3", *candidates))
    assert (ranked[0], ranked[-1]) == (best["item"], "unheard of") and sorted(ranked) == sorted(set(candidates))

    shop.record("u4", shop.recommend("u4")[0]["item"])
    cli("export", tmp_path / "mail.csv", "--model", "default", "-k", 5)
    with (tmp_path / "mail.csv").open() as file:
        mailed = list(csv.DictReader(file))
    site = shop.recommend(NAIVE.users, k=5)
    assert [(row["user"], row["item"], row["title"]) for row in mailed] == [
        (row["user"], row["item"], row["title"]) for row in site
    ]
    reason = next(row["reason"] for row in mailed if (row["user"], row["item"]) == ("u3", best["item"]))
    assert reason.removeprefix("Because of The ") in user_items
    assert run_query_file(shop, "serve/filtered/explain", model="default", user="u3", item=best["item"])
    assert not {row["user"] for row in cli.run_json("audience", "i1")} & {
        user for user, item, _ in ROWS if item == "i1"
    }
    assert shop.update(to_frame(ROWS), replace=True)["items"] == len(CATALOG)


def test_attached_graph_has_roles(graph, cli):
    drop_schema(graph)
    graph.db.run_write(
        "UNWIND $rows AS r MERGE (c:Customer {id: r[0]}) MERGE (p:Product {id: r[1]}) CREATE (c)-[:BOUGHT]->(p)",
        rows=FIGURE_1,
    )
    graph.db.run_write(
        """MATCH (c:Customer {id: 'u5'}), (seen:Product {id: 'i4'}), (bad:Product {id: 'i1'})
        MATCH (low:Product {id: 'i3'})
        CREATE (c)-[:VIEWED]->(seen), (c)<-[:HIDDEN_FROM]-(bad), (c)-[:BOUGHT {rating: 1}]->(low)"""
    )
    ends = "--user", "Customer.id", "--item", "Product.id", "--edge", "BOUGHT"
    cli("attach", *ends, "--hint", "VIEWED", "--reject", "HIDDEN_FROM", "--min-rating", 3)
    naive = Naive(FIGURE_1)
    scores = naive.compute_transfer("md")[0] @ np.array([0, 1, 0, 0.3, 0])
    expected = naive.rank_items(np.where([1, 1, 1, 0, 0], -np.inf, scores), 5)
    with graphrec.connect(graph.db.address.uri, password=graph.db.address.password) as attached:
        attached.publish("md")
        for via in ("live", "scipy", "app", "neighbors"):
            assert_close(attached.recommend("u5", "md", via=via), expected)
        attached.detach()


def test_attribute_model_serves_without_cold_items(graph):
    graph.load(to_frame(FIGURE_1), items=pd.DataFrame({"item": ["i1", "i2", "i3", "i4", "i5"], "shelf": list("aabbb")}))
    graph.publish("md", attributes="shelf")
    assert_close(graph.recommend("u5", k=2), Naive(FIGURE_1).compute_lists("md", 2)["u5"])
    assert graph.recommend("u5", offer="arrivals") == []


def test_repeat_and_cold_start_contributions_sum_to_score(shop):
    shop.publish(TABLE, again=True, attributes="shelf")
    (repeat, *_) = [row for row in shop.recommend("u3", k=20) if ("u3", row["item"]) in {row[:2] for row in ROWS}]
    for row in (repeat, shop.recommend("u3", offer="arrivals")[0]):
        assert shop.explain("u3", row["item"]).score == pytest.approx(row["score"], rel=1e-4)
