"""Data stored by each released commit opens without loss and serves the same lists.

`scripts/write_fixtures.py` describes the fixtures. If a test here fails, add a migration; do not rewrite the fixture.
"""

import csv
import json
from collections import Counter
from contextlib import contextmanager
from functools import cache

import pytest
from neo4j import GraphDatabase
from neo4j.exceptions import Neo4jError
from stored_fixtures import (
    COMMITS,
    FIXTURES_DIRECTORY,
    call_method,
    extract_archive,
    extract_home,
    read_fixture,
    read_snapshot,
    restore_snapshot,
    run_query,
    run_query_file,
    set_indexes,
)
from support import CYPHER, Cli

import graphrec

COMMITS_WITH_INTERRUPTED_LOADS = [path.parent.name for path in sorted(FIXTURES_DIRECTORY.glob("*/interrupted.*"))]
# Planning a query takes about a second, so only the own graph runs every file. These use each part of a mapping.
ATTACHED_QUERY_NAMES = {"serve/recommend", "serve/filtered/recommend", "serve/similar", "serve/explain", "serve/rerank"}
ERASED_ID_FRAGMENTS = ["leaver", "example", *"山田太郎", "fox", "🦊", "tail", *"иванпочтрф"]
WRITE_TIME = 1_767_225_600  # 2026-01-01T00:00Z, just after the fixtures' last event

for_each_commit = pytest.mark.parametrize("commit", COMMITS)


@pytest.fixture(scope="module")
def get_files(tmp_path_factory):
    @cache
    def get_files(commit):
        output_directory = tmp_path_factory.mktemp(commit)
        extract_archive(commit, "files", output_directory)
        return output_directory

    return get_files


@pytest.fixture
def driver(graph, address):
    """A driver for the shared server, which `graph` has emptied."""
    with open_driver(address.uri, address.password) as driver:
        yield driver


def open_driver(uri, password):
    return GraphDatabase.driver(uri, auth=("neo4j", password), notifications_min_severity="OFF")


@contextmanager
def open_home(home, *command):
    """Run `command` on the managed home, and yield its graph and a driver."""
    cli = Cli(GRAPHREC_HOME=str(home))
    try:
        cli(*command)
        status = cli.run_json("db", "status", "--show-password")
        with graphrec.connect(home=home) as graph, open_driver(status["uri"], status["password"]) as driver:
            yield graph, driver
    finally:
        cli("db", "stop")


def restore_graph(driver, commit, name):
    fixture = read_fixture(commit, name)
    restore_snapshot(driver, fixture["snapshot"])
    return fixture


def count_elements(snapshot):
    """Return the nodes and relationships as a multiset of JSON strings, in which 1 and 1.0 differ."""
    nodes = snapshot["nodes"]
    relationships = [row | {end: nodes[row[end]] for end in ("start", "end")} for row in snapshot["relationships"]]
    return Counter(json.dumps(element, sort_keys=True, ensure_ascii=False) for element in nodes + relationships)


def select_data(snapshot, is_ignored_property):
    """Return `count_elements` without the bookkeeping nodes and the ignored node properties."""
    nodes = [
        node | {"properties": {key: value for key, value in node["properties"].items() if not is_ignored_property(key)}}
        for node in snapshot["nodes"]
    ]
    elements = count_elements(snapshot | {"nodes": nodes})
    bookkeeping_labels = (["Graphrec"], ["GraphrecLock"])
    return Counter(
        {text: n for text, n in elements.items() if json.loads(text).get("labels") not in bookkeeping_labels}
    )


def assert_data_unchanged(driver, fixture):
    """A schema migration may rewrite the bookkeeping nodes and `display_name`, and nothing else."""
    actual, expected = (
        select_data(snapshot, lambda key: key == "display_name")
        for snapshot in (read_snapshot(driver), fixture["snapshot"])
    )
    assert actual == expected


def get_interactions(snapshot):
    """Map each (user id, item id) of an own graph to its relationship's type and properties."""
    ids = [node["properties"].get("id") for node in snapshot["nodes"]]
    return {
        (ids[row["start"]], ids[row["end"]]): (row["type"], row["properties"])
        for row in snapshot["relationships"]
        if snapshot["nodes"][row["start"]]["labels"] == ["User"]
    }


def find_erased_id_fragments(snapshot):
    elements = snapshot["nodes"] + snapshot["relationships"]
    text = json.dumps([element["properties"] for element in elements], ensure_ascii=False)
    return [fragment for fragment in ERASED_ID_FRAGMENTS if fragment in text]


def assert_rows_equal(rows, expected_rows, context, tolerance=1e-9):
    """`rows` may have columns that the release did not return."""
    assert len(rows) == len(expected_rows), context
    for row, expected in zip(rows, expected_rows, strict=True):
        for key, value in expected.items():
            expected_value = pytest.approx(value, rel=tolerance, nan_ok=True) if isinstance(value, float) else value
            assert row[key] == expected_value, (context, key, row, expected)


def assert_calls_match(target, requests, tolerance=1e-9):
    assert any(request["rows"] for request in requests)
    for request in requests:
        context = request["name"], request["arguments"]
        assert_rows_equal(call_method(target, request), request["rows"], context, tolerance)


def select_queries(fixture, names=None):
    requests = [request for request in fixture["queries"] if names is None or request["name"] in names]
    assert any(request["rows"] for request in requests)
    return requests


def run_request(driver, query_directory, request):
    return run_query_file(driver, query_directory, request["name"], **request["arguments"])


def assert_queries_match(driver, query_directory, requests):
    for request in requests:
        context = request["name"], request["arguments"]
        assert_rows_equal(run_request(driver, query_directory, request), request["rows"], context)


def assert_old_queries_match_or_raise(driver, old_directory, current_directory, requests):
    for request in requests:
        try:
            old_rows = run_request(driver, old_directory, request)
        except Neo4jError:
            continue
        context = request["name"], request["arguments"]
        assert_rows_equal(run_request(driver, current_directory, request), old_rows, context)


def assert_old_writes_match_or_raise(driver, old_directory, user_prefix):
    """Apply each write for two new users: from the release's file for one, and from the current file for the other."""
    old_user, current_user = f"{user_prefix}-old", f"{user_prefix}-current"
    steps = [
        ("record", {"item": "202"}, True),
        ("record", {"item": "202"}, False),
        ("record_event", {"item": "205", "time": WRITE_TIME, "rating": 3}, True),
        ("record_event", {"item": "205", "time": WRITE_TIME + 60, "rating": None}, False),
        ("hint", {"item": "208", "time": WRITE_TIME}, True),
        ("reject", {"item": "200", "time": WRITE_TIME}, True),
        ("remove", {"item": "202"}, True),
        ("erase", {}, True),
    ]

    def get_user_state(user):
        query = """MATCH (:User {id: $user})-[r]->(i)
        RETURN i.id, type(r), r.count, r.rating, r.last_time - r.time ORDER BY i.id"""
        rows = run_query_file(driver, CYPHER, "serve/recommend", user=user, k=5)
        return [row["item"] for row in rows], run_query(driver, query, user=user)

    for name, arguments, changed in steps:
        name = f"write/{name}"
        if not (old_directory / f"{name}.cypher").exists():
            continue
        try:
            old_rows = run_query_file(driver, old_directory, name, user=old_user, **arguments)
        except Neo4jError:
            assert get_user_state(old_user) == get_user_state(current_user), name
            old_rows = run_query_file(driver, CYPHER, name, user=old_user, **arguments)
        current_rows = run_query_file(driver, CYPHER, name, user=current_user, **arguments)
        assert old_rows == current_rows == [{"changed": changed}], name
        assert get_user_state(old_user) == get_user_state(current_user), name


def assert_models_match(graph, fixture):
    assert_rows_equal(graph.models(), fixture["models"], "models")


def assert_verifies_and_rolls_back(graph, fixture):
    assert graph.verify(users=5).mismatches == []
    assert fixture["calls_after_rollback"][0] not in fixture["calls"]
    for requests in (fixture["calls_after_rollback"], fixture["calls"]):
        graph.rollback()
        assert_calls_match(graph, requests)


def get_model_configs(driver):
    """Map each version number to its stored model configuration."""
    rows = run_query(driver, "MATCH (v:Graphrec) WHERE v.key STARTS WITH 'version:' RETURN v.number, v.recipe")
    return {row["v.number"]: json.loads(row["v.recipe"]) for row in rows}


def assert_update_keeps_configs(graph, driver, fixture, *source):
    """`update` publishes each model with its stored method, sizes and rules, and includes the changed user."""
    old_configs = get_model_configs(driver)
    graph.update(*source)
    configs = get_model_configs(driver)
    for model, old_model in zip(graph.models(), fixture["models"], strict=True):
        assert (model["model"], model["method"]) == (old_model["model"], old_model["method"])
        assert model["version"] > old_model["version"]
        config, old_config = configs[model["version"]], old_configs[old_model["version"]]
        assert config.pop("rules").items() >= old_config.pop("rules").items()
        assert config.items() >= old_config.items()
    default_items, plain_items = (
        {row["item"] for row in graph.recommend(fixture["unknown_user"], k=60, via="app", model=name)}
        for name in ("default", "plain")
    )
    assert default_items and default_items.isdisjoint(fixture["ineligible_items"])
    assert not plain_items.isdisjoint(fixture["ineligible_items"])
    assert {row["source"] for row in graph.recommend(fixture["changed_user"], via="app")} == {"stored"}
    assert graph.verify(users=5).mismatches == []


def erase_with_old_query(driver, old_directory, user):
    try:
        rows = run_query_file(driver, old_directory, "write/erase", user=user)
    except Neo4jError:
        rows = run_query_file(driver, CYPHER, "write/erase", user=user)
    assert rows == [{"changed": True}]


def assert_erased_users_stay_erased(driver, fixture, events_path):
    """After `events_path` is loaded again, the graph has its pairs and the fixture's, except those of erased users."""
    with events_path.open(encoding="utf-8", newline="") as file:
        pairs = {(row["user"], row["item"]) for row in csv.DictReader(file)}
    erased_users = {*fixture["erased_users"], fixture["user_to_erase"]}
    assert erased_users <= {user for user, _ in pairs}
    snapshot = read_snapshot(driver)
    expected = {pair for pair in pairs | get_interactions(fixture["snapshot"]).keys() if pair[0] not in erased_users}
    assert get_interactions(snapshot).keys() == expected
    assert "🦊" in find_erased_id_fragments(fixture["snapshot"])
    assert find_erased_id_fragments(snapshot) == []


@for_each_commit
def test_own_graph_serves_same_lists_and_survives_jobs(commit, driver, get_files):
    """One test, since each restore of an earlier schema changes the constraints and so flushes the plan cache."""
    fixture, files = restore_graph(driver, commit, "own"), get_files(commit)
    old_queries, events_path = files / "queries" / "own", files / "events.csv"
    assert count_elements(read_snapshot(driver)) == count_elements(fixture["snapshot"])
    with graphrec.connect(driver=driver) as graph:
        assert_models_match(graph, fixture)
        assert_calls_match(graph, fixture["calls"])
        assert_queries_match(driver, CYPHER, select_queries(fixture))
        assert_old_queries_match_or_raise(driver, old_queries, CYPHER, select_queries(fixture))
        assert_data_unchanged(driver, fixture)

        assert_verifies_and_rolls_back(graph, fixture)
        assert_data_unchanged(driver, fixture)
        query = "MATCH (i:Item {id: '202'}) RETURN i.display_name AS caption"
        assert run_query(driver, query) == [{"caption": "Café blue 2"}]
        assert_old_writes_match_or_raise(driver, old_queries, "before")

        erase_with_old_query(driver, old_queries, fixture["user_to_erase"])
        assert_update_keeps_configs(graph, driver, fixture, events_path)
        assert_erased_users_stay_erased(driver, fixture, events_path)
        assert_old_queries_match_or_raise(driver, old_queries, CYPHER, select_queries(fixture))
        assert_old_writes_match_or_raise(driver, old_queries, "after")
        graph.load(events_path)
        assert_erased_users_stay_erased(driver, fixture, events_path)


@pytest.mark.parametrize("commit", COMMITS_WITH_INTERRUPTED_LOADS)
def test_interrupted_first_load_resumes_only_with_same_input(commit, driver, get_files):
    restore_snapshot(driver, read_fixture(commit, "interrupted")["first_load"])
    with graphrec.connect(driver=driver) as graph:
        with pytest.raises(graphrec.GraphrecError, match="interrupted"):
            graph.load(get_files(commit) / "events.csv")
        assert graph.load(get_files(commit) / "more_events.csv")["edges"] == 4


@pytest.mark.parametrize("commit", COMMITS_WITH_INTERRUPTED_LOADS)
def test_interrupted_replacement_serves_same_lists_and_resumes(commit, driver, get_files):
    snapshot, fixture = read_fixture(commit, "interrupted")["replacement"], read_fixture(commit, "own")
    restore_snapshot(driver, snapshot)
    with graphrec.connect(driver=driver) as graph:
        assert graph.status()["state"] == "loading"
        assert_calls_match(graph, [request for request in fixture["calls"] if "model" in request["arguments"]])
        assert graph.record("192", "202", time=WRITE_TIME)
        graph.load(get_files(commit) / "more_events.csv")
        assert graph.status()["state"] == "ready"
    new_pairs = [("192", "202"), *(("191", item) for item in ("202", "203", "204", "205"))]
    interactions = get_interactions(read_snapshot(driver))
    assert {interactions.pop(pair)[0] for pair in new_pairs} == {"COLLECTED"}
    assert interactions == get_interactions(snapshot)


@for_each_commit
def test_attached_graph_serves_same_lists_and_detaches(commit, driver, get_files, tmp_path):
    fixture, old_queries = restore_graph(driver, commit, "attached"), get_files(commit) / "queries" / "attached"
    requests = select_queries(fixture, ATTACHED_QUERY_NAMES)
    try:
        with graphrec.connect(driver=driver) as graph:
            graph.write_queries(tmp_path)
            assert_models_match(graph, fixture)
            assert_calls_match(graph, fixture["calls"])
            assert_queries_match(driver, tmp_path, requests)
            assert_old_queries_match_or_raise(driver, old_queries, tmp_path, requests)
            assert_verifies_and_rolls_back(graph, fixture)
            assert_data_unchanged(driver, fixture)
            assert_update_keeps_configs(graph, driver, fixture)
            assert_old_queries_match_or_raise(driver, old_queries, tmp_path, requests)
            assert find_erased_id_fragments(read_snapshot(driver)) == []
            graph.detach()
        snapshot = read_snapshot(driver)
    finally:
        set_indexes(driver, [])
    owner_data = select_data(fixture["snapshot"], lambda key: key.startswith("graphrec_"))
    assert count_elements(snapshot) == {text: n for text, n in owner_data.items() if '["Graphrec' not in text}
    assert [index["name"] for index in snapshot["indexes"]] == ["team_sku"]


def assert_store_matches(graph, driver, fixture):
    """A new server has no cached plans, so this runs few queries. The snapshot tests run the others on equal data."""
    assert_data_unchanged(driver, fixture)
    indexes = read_snapshot(driver)["indexes"]
    assert [index for index in fixture["snapshot"]["indexes"] if index not in indexes] == []
    assert_models_match(graph, fixture)
    assert_calls_match(graph, [request for request in fixture["calls"] if request["arguments"].get("via") == "app"])
    assert_queries_match(driver, CYPHER, select_queries(fixture, {"serve/recommend"}))


@for_each_commit
def test_managed_home_serves_same_lists(commit, tmp_path):
    fixture = read_fixture(commit, "own")
    with open_home(extract_home(commit, tmp_path), "db", "start") as (graph, driver):
        assert_store_matches(graph, driver, fixture)
        graph.rollback()
        requests = [request for request in fixture["calls_after_rollback"] if request["arguments"].get("via") == "app"]
        assert_calls_match(graph, requests)


@for_each_commit
def test_restored_backup_serves_same_lists(commit, tmp_path):
    with open_home(tmp_path, "db", "restore", FIXTURES_DIRECTORY / commit / "backup.dump") as (graph, driver):
        assert_store_matches(graph, driver, read_fixture(commit, "own"))


@pytest.mark.parametrize(
    ("commit", "name"), [(commit, name) for commit in COMMITS for name in read_fixture(commit, "files")["models"]]
)
def test_model_file_serves_same_lists(commit, name, get_files, tmp_path):
    expected = read_fixture(commit, "files")["models"][name]
    model = graphrec.Model.load(get_files(commit) / "models" / f"{name}.model")
    assert model.method == expected["method"]
    assert_calls_match(model, expected["calls"], tolerance=1e-5)  # scores are computed in float32
    model.save(tmp_path / "saved.model")
    assert_calls_match(graphrec.Model.load(tmp_path / "saved.model"), expected["calls"], tolerance=1e-5)


@for_each_commit
def test_saved_evaluation_loads_all_tables(commit, get_files, tmp_path):
    expected = read_fixture(commit, "files")["evaluation"]
    evaluation = graphrec.Evaluation.load(get_files(commit) / "evaluation")
    assert evaluation.settings.items() >= expected["settings"].items()
    assert evaluation.tables.keys() == expected["tables"].keys()
    for name, rows in expected["tables"].items():
        assert_rows_equal(evaluation.tables[name], rows, name)
    assert_rows_equal(evaluation.per_user(), expected["per_user"], "per_user")
    evaluation.report(tmp_path / "report.html")
    assert expected["tables"]["summary"][-1]["method"] in (tmp_path / "report.html").read_text(encoding="utf-8")


@for_each_commit
def test_saved_splits_give_same_metrics(commit, get_files):
    expected = read_fixture(commit, "files")["evaluation"]
    evaluation = graphrec.evaluate(get_files(commit) / "splits", **expected["arguments"])
    assert_rows_equal(evaluation.summary, expected["tables"]["summary"], "summary", tolerance=1e-6)
