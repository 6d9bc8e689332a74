import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from naive import FIGURE_1, generate_pairs, to_frame
from support import NAIVE, PAIRS, assert_close, assert_no_scans, get_history, read_edge_values, run_query_file

import graphrec
from graphrec.errors import GraphStateError, InputError
from graphrec.storage.queries import FALLBACK_PAGE_SIZE, MAX_SEEN_ITEMS
from graphrec.storage.schema import Schema

SED = "sed:epsilon=-0.4,alpha=-0.9"
SHELF = pd.DataFrame({"item": NAIVE.items}).assign(
    stock=lambda rows: rows.index, shelf=lambda rows: np.where(rows.index % 2, "b", "a")
)
every_path = pytest.mark.parametrize("via", ["live", "scipy", "stored", "neighbors", "app"])


def rank_from_history(method, history, k=10):
    transfer, reaches = NAIVE.compute_transfer(method)
    x = np.isin(NAIVE.items, list(history))
    return NAIVE.rank_items(np.where((reaches @ x) & ~x, transfer @ x, -np.inf), k)


@pytest.fixture
def shop(graph):
    graph.load(to_frame(PAIRS), items=SHELF)
    graph.publish(SED)
    return graph


@every_path
def test_filters_and_pages_apply_on_every_path(shop, via):
    full_list = NAIVE.compute_lists(SED, 100)["u3"]
    items = [item for item, _ in full_list]
    properties = SHELF.set_index("item")
    for options, expected in [
        ({}, full_list[:5]),
        ({"skip": 5}, full_list[5:10]),
        ({"exclude": items[:2]}, full_list[2:7]),
        ({"allow": [*items[-7:], *get_history("u3"), "absent"]}, full_list[-7:-2]),
        ({"allow": []}, []),
        ({"where": {"shelf": "a"}}, [pair for pair in full_list if properties.shelf[pair[0]] == "a"][:5]),
        (
            {"where": ["stock>=30", "stock<=38"], "skip": 1},
            [pair for pair in full_list if 30 <= properties.stock[pair[0]] <= 38][1:6],
        ),
    ]:
        assert_close(shop.recommend("u3", SED, 5, via=via, **options), expected)


@pytest.mark.parametrize("via", ["live", "scipy", "neighbors"])
def test_baskets_and_similar_items_equal_naive_reference(shop, via):
    assert_close(
        shop.recommend(method=SED, history=["i1", "i5", "i1", "?"], via=via), rank_from_history(SED, ["i1", "i5"])
    )
    assert_close(shop.similar("i5", SED, via=via), rank_from_history(SED, ["i5"]))


def test_short_list_is_filled_from_every_fallback_page(shop):
    extra_items = [f"x{index:04}" for index in range(2 * FALLBACK_PAGE_SIZE)]
    shop.load(items=pd.DataFrame({"item": extra_items}))
    shop.publish("md", depth=3)
    assert [row["item"] for row in shop.recommend("u3", k=3000)][-len(extra_items) :] == extra_items
    assert [row["item"] for row in shop.recommend("u3", allow=extra_items[-2:])] == extra_items[-2:]


def test_short_list_is_filled_from_fallback(shop):
    shop.publish("md", depth=3)
    user_rows = NAIVE.compute_lists("md", 3)["u3"]
    taken = np.isin(NAIVE.items, [*get_history("u3"), *(item for item, _ in user_rows)])
    full_list = user_rows + NAIVE.rank_items(np.where(taken, -np.inf, NAIVE.ki), 100)
    rows = shop.recommend("u3", k=100, via="stored")
    assert_close(rows, full_list)
    assert [row["source"] for row in rows[:4]] == ["stored", "stored", "stored", "popular"]
    assert_close(shop.recommend("u3", allow=[item for item, _ in full_list[-2:]]), full_list[-2:])
    options = {"model": "default", "user": "u3", "skip": 0, "exclude": [], "allow": None, "where": {}}
    lengths = len(full_list), len(full_list) + 1
    assert [run_query_file(shop, "serve/filtered/stored", k=k, **options)[0]["exhausted"] for k in lengths] == [
        False,
        True,
    ]


def test_app_query_follows_user_changes(shop):
    def get_served_list(user):
        rows = run_query_file(shop, "serve/recommend", user=user, k=10)
        (source,) = {row["source"] for row in rows}
        return source, rows

    history = get_history("u3")
    source, rows = get_served_list("u3")
    assert source == "stored" and list(rows[0]) == ["item", "title", "score", "source"]
    best, old = rows[0]["item"], min(history)
    assert [shop.record("u3", best), shop.record("u3", best)] == [True, False]
    assert get_served_list("u3")[0] == "neighbors" and best not in [
        row["item"] for row in shop.recommend("u3", via="stored")
    ]
    assert_close(get_served_list("u3")[1], rank_from_history(SED, history | {best}))
    assert [shop.remove("u3", old), shop.remove("u3", old)] == [True, False]
    assert get_served_list("u3")[0] == "neighbors"  # the edge count is as it was, but the write counter is not
    assert_close(get_served_list("u3")[1], rank_from_history(SED, history - {old} | {best}))
    assert shop.status()["models"][0]["changed_users"] == 1

    assert get_served_list("visitor")[0] == "popular"
    assert_close(get_served_list("visitor")[1], NAIVE.rank_items(NAIVE.ki, 10))
    shop.record("visitor", "brand new")
    assert get_served_list("visitor")[0] == "popular"
    shop.record("visitor", "i5")
    assert_close(get_served_list("visitor")[1], rank_from_history(SED, ["i5"]))


def test_seen_items_are_dropped_beyond_max_seen_items(graph):
    graph.load(to_frame([*FIGURE_1, ("heavy", "i1")]))
    graph.publish("md")
    graph.record("heavy", "i2")
    graph.load(to_frame([("heavy", f"x{n}") for n in range(2 * MAX_SEEN_ITEMS)]))
    graph.record("heavy", "i3")
    assert [row["item"] for row in graph.recommend("heavy", via="stored")] == ["i4", "i5"]


def test_events_are_idempotent_and_repeats_count(graph):
    graph.load(to_frame(FIGURE_1))
    for moment in (100, 100, 200, 200, 100):
        graph.record("u1", "i5", time=moment, rating=moment / 100)
    expected = {"count": 2, "rating": 2, "time": 100, "last_time": 200, "recorded": True}
    assert read_edge_values(graph)["u1", "i5"].items() >= expected.items()
    for _ in range(2):
        graph.record("u1", "i4", rating=3)
    assert read_edge_values(graph)["u1", "i4"].items() >= {"count": 1, "rating": 3}.items()


def test_erased_user_leaves_no_trace_and_stays_erased(graph):
    rows = to_frame([*FIGURE_1, ("secret-7", "i1"), ("secret-8", "i1"), ("张三", "i2"), ("李四", "i2")])
    graph.load(rows)
    graph.publish("md")
    graph.publish("hc")
    assert [graph.erase("secret-7"), graph.erase("secret-7"), graph.erase("张三")] == [True, False, True]
    stored = str(graph.db.run_read("MATCH (n) RETURN properties(n)"))
    assert "secret-8" in stored and "李" in stored and not any(part in stored for part in ("secret-7", "张", "三"))
    for replace in (False, True):
        assert graph.load(rows, replace=replace).items() >= {"users": 7, "left_out": {"of erased users": 2}}.items()
    assert graph.load(to_frame([("secret-7", "i2")]).assign(time=4e9))["users"] == 7  # a stray time
    assert graph.load(to_frame([("secret-7", "i2")]).assign(time=time.time() + 60))["users"] == 8


def test_models_serve_side_by_side_roll_back_and_drop(shop):
    shop.publish("hc", "other")
    shop.publish("md")
    assert_close(shop.recommend("u3", model="other"), NAIVE.compute_lists("hc", 10)["u3"])
    assert_close(shop.recommend("u3", via="stored"), NAIVE.compute_lists("md", 10)["u3"])
    shop.rollback()
    assert_close(shop.recommend("u3", via="stored"), NAIVE.compute_lists(SED, 10)["u3"])
    with pytest.raises(GraphStateError, match="no earlier version"):
        shop.rollback("other")
    with pytest.raises(GraphStateError, match="publish -m csi"):
        shop.recommend("u3", "csi", via="stored")
    for name in ("default", "other"):
        shop.drop(name)
    assert shop.db.run_read("MATCH (n) WHERE NOT n:User AND NOT n:Item RETURN n.key AS key ORDER BY key") == [
        {"key": "lock"},
        {"key": "meta"},
    ]
    with pytest.raises(GraphStateError, match="no published model"):
        shop.recommend("u3", via="stored")


@pytest.mark.parametrize("label", ["GraphrecList", "GraphrecNeighbors"])
def test_verify_covers_published_models(shop, label):
    assert shop.verify().ok and shop.verify().checks[-1]["model"] == "default"
    shop.db.run_write(f"MATCH (n:{label}) SET n.unit = n.unit * 1.01")
    assert "model 'default'" in shop.verify().mismatches[0]
    shop.record("u3", "new")
    assert not shop.verify().ok and shop.verify().stale_models == ["default"]
    shop.update()
    assert shop.verify().ok


def test_rules_apply_on_every_interface(graph, write):
    day = 86_400
    rows = to_frame(PAIRS).assign(
        time=[1e9 + day * (n % 50 + 100 * (int(item[1:]) % 3 > 0)) for n, (_, item) in enumerate(PAIRS)]
    )
    rules = {"exclude": write("\ufeffi1\r\ni2\r\n", "never.txt"), "where": "stock>=4", "active_within": "60d"}
    eligible = {item for item in SHELF[SHELF.stock >= 4].item if int(item[1:]) % 3} - {"i1", "i2"}
    graph.load(rows, items=SHELF)
    assert graph.publish("md", rules=rules | {"history_window": "20d"})["eligible_items"] == len(eligible)
    user_rows = rows[rows.user == "u3"]
    recent = set(user_rows[user_rows.time >= user_rows.time.max() - 20 * day].item)
    assert recent < get_history("u3")
    expected = [pair for pair in rank_from_history("md", recent, 100) if pair[0] in eligible - get_history("u3")][:10]
    assert_close(graph.recommend("u3", k=len(expected), via="stored"), expected)
    why = graph.explain("u3", expected[0][0], model="default")
    assert why.score == pytest.approx(expected[0][1]) and {row["item"] for row in why.items} <= recent
    with pytest.raises(InputError, match="history window"):
        graph.explain("u3", expected[0][0], via="live", model="default")
    assert {row["item"] for row in graph.recommend("visitor", k=100, via="app")} == eligible
    assert {row["item"] for row in graph.similar("i0", k=100)} <= eligible
    test = to_frame([("visitor", "i1"), ("u3", "nowhere")])
    for data, options in ((graph, {}), (rows, {"items": SHELF})):
        (row,) = graphrec.evaluate(data, "popular", test=test, k=100, rules=rules, **options)
        assert row["coverage"] == len(eligible)
    assert graph.verify().ok and not graph.verify().stale_models
    with pytest.raises(InputError, match="No item passes"):
        graph.publish("md", rules={"where": "stock>=99"})


@pytest.mark.parametrize("via", ["live", "scipy"])
@pytest.mark.parametrize("method", ["mdsim2:lambda=0.6", "pd:epsilon=-0.6", SED])
def test_explanations_sum_to_score(shop, method, via):
    item, score = NAIVE.compute_lists(method, 3)["u3"][2]
    result = shop.explain("u3", item, method, via=via)
    row = NAIVE.compute_transfer(method)[0][NAIVE.items.index(item)]
    parts = {
        history_item: row[NAIVE.items.index(history_item)]
        for history_item in get_history("u3")
        if row[NAIVE.items.index(history_item)]
    }
    assert {contribution["item"]: contribution["contribution"] for contribution in result.items} == pytest.approx(parts)
    assert result.score == pytest.approx(score) == sum(contribution["contribution"] for contribution in result.users)
    assert all((contribution["user"], item) in PAIRS for contribution in result.users)


def test_explanations_and_experts_match_hand_calculation(graph):
    graph.load(to_frame(FIGURE_1))
    graph.publish("md")
    users = {row["user"]: row["contribution"] for row in graph.explain("u3", "i2", "md").users}
    assert users == pytest.approx({"u2": 1 / 6, "u1": 1 / 9})
    for name in ("serve/explain", "live/explain/md"):
        parts = {row.pop("item"): row for row in run_query_file(graph, name, user="u3", item="i3")}
        assert {item: row["contribution"] for item, row in parts.items()} == pytest.approx({"i4": 1 / 6, "i1": 1 / 9})
    assert [(row["user"], row["share"]) for row in graph.experts("i4", "activity")] == [("u4", 0.6), ("u3", 0.4)]
    assert [row["user"] for row in graph.experts(expertise="activity", k=2)] == ["u1", "u4"]


def test_query_plans_use_indexes(shop):
    assert_no_scans(shop, Schema())


def test_concurrent_clients_see_whole_versions_during_publishes(graph):
    graph.load(to_frame(generate_pairs(60, 400, 2500)))
    graph.publish("md")  # its scores stay below 1, and those of cf lie above
    done, recorded = threading.Event(), []

    def run_client(seed):
        rng = random.Random(seed)
        while not done.is_set():
            user = f"u{rng.randrange(60)}"
            rows = run_query_file(graph, "serve/recommend", user=user, k=10)
            scores = [row["score"] for row in rows if not row["item"].startswith("extra")]  # theirs grow with the run
            assert len(rows) == 10 and len({score > 1 for score in scores}) == 1
            pair = rng.choice([user, f"new{rng.randrange(3)}"]), f"extra{rng.randrange(3)}"
            recorded.append((pair, graph.record(*pair)))

    with ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(run_client, seed) for seed in range(8)]
        try:
            for method in ("cf", "md", "cf"):
                graph.publish(method)
        finally:
            done.set()
        for future in clients:
            future.result()
    stored = graph.db.run_read(
        "MATCH (u)-->(i) WHERE i.id STARTS WITH 'extra' RETURN u.id AS u, i.id AS i ORDER BY u, i"
    )
    assert [(row["u"], row["i"]) for row in stored] == sorted({pair for pair, _ in recorded})
    assert len(stored) == sum(new for _, new in recorded)


def test_serving_commands_print_results(graph, cli):
    graph.load(to_frame(FIGURE_1))
    assert cli.run_json("publish", "-m", "md")["recovery"] == 1
    assert [row["item"] for row in cli.run_json("recommend", "u3", "--via", "stored", "--exclude", "i2")] == [
        "i3",
        "i5",
    ]
    assert (
        cli.run_json("recommend", "--history", "i5", "-m", "md")[0]["item"]
        == cli.run_json("similar", "i5")[0]["item"]
        == "i3"
    )
    assert "60.0%" in cli("explain", "u3", "i3", "-m", "md").stdout
    assert (
        cli.run_json("status", "--max-age", "1h")["models"][0]["method"] == cli.run_json("models")[0]["method"] == "md"
    )
    assert "older than 1s" in cli("status", "--max-age", "1s", code=1).stderr
