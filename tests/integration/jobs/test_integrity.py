"""Jobs keep the graph and its models correct under bad input, concurrent writes, erasures and foreign data."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import FIGURE_1, generate_pairs, to_frame
from support import Cli, clear_database, read_edge_values, run_before_first_call, run_query_file

import graphrec
from graphrec.errors import GraphStateError, InputError
from graphrec.jobs import merge, publish, replacement, verify
from graphrec.jobs.load import Strategy
from graphrec.serving import version_checks
from graphrec.storage import model_store, ownership, tombstones

DAY, START = 86_400, 1_600_000_000
PAIRS = sorted(set(generate_pairs(30, 40, 260)))
DATED = to_frame(PAIRS).assign(time=[START + DAY * (n * 7 % 60) for n in range(len(PAIRS))])
ITEMS = sorted({item for _, item in PAIRS})


def read_all_properties(graph):
    return str(graph.db.run_read("MATCH (n) RETURN properties(n)"))


def test_outlier_time_does_not_move_now(graph):
    graph.load(DATED)
    before = graph.publish("md", rules={"active_within": "30d"})["eligible_items"]
    run_query_file(graph, "write/record_event", user="u1", item="i0", time=(START + 59 * DAY) * 1000, rating=None)
    assert read_edge_values(graph)["u1", "i0"]["last_time"] == START + 59 * DAY
    result = graph.update(to_frame([("u2", "i0")]).assign(time="2099-01-01"))
    assert result["models"][0]["eligible_items"] == before > 20


def test_quality_gate_refuses_collapse_unless_forced(graph, cli):
    graph.load(to_frame(PAIRS), items=pd.DataFrame({"item": ITEMS, "stock": 1}))
    graph.publish("md", rules={"where": "stock>=1"})
    served = graph.recommend("u3", via="app")
    with pytest.raises(GraphStateError, match=f"2 eligible items, where the served version has {len(ITEMS)}"):
        graph.publish("md", rules={"allow": ITEMS[:2]})
    graph.db.run_write("MATCH (i:Item) WHERE NOT i.id IN $kept SET i.stock = 0", kept=ITEMS[:3])
    with pytest.raises(GraphStateError, match=r"refused.*3 eligible items.*distinct items"):
        graph.update()
    status = graph.status()
    assert graph.recommend("u3", via="app") == served and status["healthy"] and status["failed_job_age_hours"] < 1
    assert cli.run_json("update", "--force")["models"][0]["eligible_items"] == 3
    assert graph.publish("md", rules={"allow": ITEMS[:1]}, force=True)["eligible_items"] == 1
    assert graph.status()["failed_job_age_hours"] is None


@pytest.mark.parametrize(
    "damage",
    [
        "MATCH (n:GraphrecList) SET n.entries = []",
        "MATCH (n:GraphrecList) WHERE n.key CONTAINS ':' DELETE n",
        "MATCH (n:GraphrecNeighbors {item: 'i2'}) DELETE n",
        "MATCH (n:GraphrecList {key: '1:u4'}) SET n.entries = n.entries[1..] + n.entries[0]",
        "MATCH (n:Graphrec {key: 'version:1'}) DELETE n",
    ],
)
def test_status_and_verify_detect_damaged_model(graph, damage):
    graph.load(to_frame(FIGURE_1))
    graph.publish("md")
    graph.record("u1", "new")
    assert graph.status()["healthy"] and graph.verify().ok
    graph.db.run_write(damage)
    assert not graph.status()["healthy"] and not graph.verify().ok


def test_unhealthy_status_exits_1(graph, cli):
    graph.load(to_frame(FIGURE_1))
    graph.publish("md")
    graph.db.run_write("MATCH (n:GraphrecList) SET n.entries = []")
    assert "not healthy" in cli("status", code=1).stderr
    assert cli("models", "--format", "json", "list").stdout.startswith("[")


def test_reformatted_ids_are_refused_and_corrections_applied(graph):
    numbered = to_frame([(f"{100 + n}", item) for n in range(6) for item in "abc"]).assign(count=5, time=START + DAY)
    graph.load(numbered)
    before = read_edge_values(graph)
    floats = numbered.assign(user=numbered.user + ".0")
    with pytest.raises(InputError, match="written as a float"):
        graph.update(floats)
    with pytest.raises(InputError, match="only 0 of the graph's 18"):
        graph.update(floats, replace=True, float_ids="text")
    with pytest.raises(InputError, match=r"'100\.0' where the graph has '100'"):
        graph.update(floats, float_ids="text")
    assert read_edge_values(graph) == before
    graph.update(numbered.assign(count=2, time=START), replace=True)
    assert read_edge_values(graph)["100", "a"] == {"count": 2, "time": START, "last_time": START}


def test_model_keeps_rules_and_earlier_config(graph, cli):
    graph.load(to_frame(PAIRS))
    graph.publish("md", rules={"exclude": ["i0"]})
    assert graph.publish("hc")["eligible_items"] == len(ITEMS) - 1
    assert graph.update()["models"][0]["earlier_method"] == "md"
    graph.rollback()
    assert graph.models()[0]["method"] == "md"
    assert cli.run_json("publish", "-m", "md", "--clear-rules")["eligible_items"] == len(ITEMS)


def test_node_quota_limits_stored_versions(graph):
    graph.load(to_frame(FIGURE_1))
    graph.db.has_node_quota, held = True, []
    for _ in range(3):
        with run_before_first_call(
            publish, "await_writers", lambda: held.append(len(model_store.read_versions(graph.db)))
        ):
            graph.publish("md")
    assert held == [1, 2, 2] and graph.models()[0]["previous"] == 2


def test_job_stops_after_losing_lock(graph):
    graph.load(to_frame(FIGURE_1))
    graph.publish("md")

    def cut_and_publish():
        (lock,) = [
            row["id"] for row in graph.db.run_read(graph.db.render_query("jobs/list_transactions")) if row["is_lock"]
        ]
        graph.db.run_write("TERMINATE TRANSACTIONS $id", id=lock)
        graph.publish("cf")

    with (
        run_before_first_call(publish, "await_writers", cut_and_publish),
        pytest.raises(GraphStateError, match="lost its lock"),
    ):
        graph.publish("hc")
    assert graph.models()[0]["method"] == "cf" and graph.recommend("u3", via="app")
    with pytest.raises(GraphStateError, match="has been deleted"):
        model_store.switch_versions(graph.db, {"default": 2})


def test_update_creates_no_server(tmp_path, write):
    result = Cli(GRAPHREC_HOME=str(tmp_path / "home"))("update", write("user,item\na,b\n"), code=1)
    assert "Nothing was ever loaded" in result.stderr and not (tmp_path / "home").exists()


def test_update_accepts_empty_file_and_item_file(graph, write):
    graph.load(to_frame(FIGURE_1), items=write("item,stock,shelf\ni2,1,a\ni3,1,b\n", "items.csv"))
    graph.publish("md")
    assert graph.update(write("user,item\n"))["models"][0]["version"] == 2
    graph.update(write("user,item,quantity\nu9,i1,-1\n"), items=write("item,stock\ni2,7\n", "items.csv"))
    graph.load(items=write("item,stock\ni3,\n", "items.csv"))
    stock = graph.db.run_read("MATCH (i:Item) WHERE i.shelf IS NOT NULL RETURN i.stock AS n ORDER BY i.id")
    assert [row["n"] for row in stock] == [7, None]
    for options in ({"min_rating": 3}, {"allow_shrink": True}):
        with pytest.raises(InputError):
            graph.update(**options)


def test_verify_tolerates_only_drift_from_writes(graph, monkeypatch):
    graph.load(to_frame(PAIRS))
    with run_before_first_call(verify, "iter_live_lists", lambda: graph.record("u1", "i39")):
        result = graph.verify("md")
    assert result.ok and result.drift
    iter_live_lists, calls = verify.iter_live_lists, []

    def corrupt_scores_and_write(*arguments):
        calls.append(graph.record(f"visitor {len(calls)}", "i0"))
        return ([row | {"score": 2 * row["score"]} for row in rows] for rows in iter_live_lists(*arguments))

    monkeypatch.setattr(verify, "iter_live_lists", corrupt_scores_and_write)
    assert not graph.verify("md").ok
    monkeypatch.undo()
    graph.db.run_write("MATCH (i:Item {id: 'i2'}) SET i.degree = i.degree + 1")
    result = graph.verify()
    assert result.stale and "item 'i2' stores" in result.mismatches[0]


def test_replacement_keeps_foreign_data(graph):
    graph.load(to_frame(FIGURE_1))
    graph.db.run_write(
        "CREATE (:Courier)-[:COLLECTED]->(:Parcel), (:User {email: 'a@example.com'}), (:Item {sku: 'x'})"
    )
    assert graph.update(to_frame(FIGURE_1), replace=True).items() >= {"users": 5, "items": 5, "edges": 11}.items()
    assert graph.load(to_frame([("a", "b")]), replace=True)["edges"] == 1
    assert graph.db.run_read("RETURN COUNT { (:Courier)-->() } + COUNT { (n:User|Item) } AS n") == [{"n": 5}]
    graph.db.run_write("MATCH (c:Courier), (i:Item {id: 'b'}) CREATE (c)-[:COLLECTED]->(i)")
    with pytest.raises(GraphStateError, match="did not write"):
        graph.load(to_frame(FIGURE_1), replace=True)


@pytest.mark.parametrize("strategy", [Strategy.ONE_TRANSACTION, Strategy.BATCHES, Strategy.NEW_STORE])
def test_acknowledged_event_survives_replacement(managed, strategy, monkeypatch):
    clear_database(managed.start())
    with graphrec.connect(home=managed.home) as graph:
        graph.load(to_frame(FIGURE_1))
        graph.record("u1", "before")
        monkeypatch.setattr("graphrec.jobs.load.choose_strategy", lambda _: strategy)
        done, kept, refused = threading.Event(), [], []

        def run_client():
            while not done.wait(0.02):
                try:
                    item = f"during {len(kept)}"
                    (kept if run_query_file(graph, "write/record", user="app", item=item) else refused).append(item)
                except graphrec.GraphrecError:
                    refused.append(None)

        def start_client():
            pool.submit(run_client)
            while not kept:
                time.sleep(0.01)

        with ThreadPoolExecutor(1) as pool, run_before_first_call(replacement, "pause_writes", start_client):
            try:
                graph.load(to_frame(PAIRS), replace=True)
            finally:
                done.set()
        assert kept and set(read_edge_values(graph)) == {*PAIRS, *(("app", item) for item in kept)}


@given(st.text(st.characters(exclude_categories=["Cs", "Cc", "Z"]), min_size=1, max_size=12))
def test_python_and_cypher_compute_same_tombstone(graph, user):
    ownership.claim_database(graph.db)
    graph.db.run_write("MATCH (mark:Graphrec) WHERE mark.at > 0 DELETE mark")
    run_query_file(graph, "write/erase", user=user)
    (key,) = tombstones.read_tombstones(graph.db)
    assert (
        tombstones.hash_tombstone_key(key) in tombstones.compute_tombstone_keys(user)
        and tombstones.hash_tombstone_key(key).isascii()
    )


def test_update_succeeds_if_late_event_recreates_user_erased_before_check(graph):
    def erase_and_record():
        run_query_file(graph, "write/erase", user="u1")
        graph.record("u1", "i2", time=START)

    graph.load(to_frame(FIGURE_1))
    old_version = graph.publish("md")["version"]
    with run_before_first_call(version_checks, "find_mismatches", erase_and_record):
        graph.update()
    assert model_store.require_model(graph.db, "default").version.number > old_version
    assert {row["source"] for row in graph.recommend("u1", via="app")} == {"popular"}


def test_publish_fails_if_list_of_existing_user_is_missing(graph):
    def delete_list():
        graph.db.run_write("MATCH (list:GraphrecList) WHERE list.key ENDS WITH ':u1' DELETE list")

    graph.load(to_frame(FIGURE_1))
    with (
        run_before_first_call(version_checks, "find_mismatches", delete_list),
        pytest.raises(GraphStateError, match="'u1', has 0 distinct items"),
    ):
        graph.publish("md")


def test_erasure_survives_loads_publishes_and_late_events(graph):
    names = ["山田太郎", "иван@почта.рф", "late😀"]
    rows = to_frame([*FIGURE_1, *((name, "i1") for name in names)])
    graph.load(to_frame(FIGURE_1))
    with run_before_first_call(merge, "write_edges", lambda: run_query_file(graph, "write/erase", user=names[0])):
        assert graph.load(rows)["users"] == 7
    with run_before_first_call(publish, "_stage_version", lambda: run_query_file(graph, "write/erase", user=names[1])):
        graph.publish("md")
    graph.erase(names[2])
    graph.record(names[2], "i2", time=time.time() - 60)
    assert graph.update(rows)["users"] == 5
    assert read_all_properties(graph).isascii() and "late" not in read_all_properties(graph)
    graph.record(names[2], "i2")
    assert graph.update(rows)["edges"] == len(FIGURE_1) + 1
