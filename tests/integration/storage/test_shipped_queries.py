"""Every file in cypher/ runs on each supported server and Cypher version, and returns the expected rows."""

import re

import neo4j
import numpy as np
import pandas as pd
import pytest
from cases import ID_CASES, TIME_CASES
from naive import DAY, Naive, add_times, generate_pairs, to_frame
from support import CYPHER, Cli, assert_close, clear_database

import graphrec
from graphrec.server.managed import ManagedServer

EVENTS = add_times(sorted(set(generate_pairs(30, 40, 260))))
NAIVE = Naive(EVENTS)
USER, ITEM, COLD_ITEM, NEW_USER = "u1", "i3", "cold", "newcomer"
USER_INDEX = NAIVE.users.index(USER)
LATEST_FIRST = [item for user, item, _ in sorted(EVENTS, key=lambda event: -event[2]) if user == USER]
SHELVES = {item: "ab"[index % 2] for index, item in enumerate([*NAIVE.items, COLD_ITEM])}
METHOD = "rp3beta:alpha=1,beta=0.6,neighbors=50"
TRANSFER, _ = NAIVE.compute_transfer(METHOD)
RANKING = NAIVE.compute_lists(METHOD, 40)[USER]
TOP_ITEM = RANKING[0][0]
K = 3
FILTERS = {"skip": 1, "exclude": [TOP_ITEM], "allow": None, "where": {"shelf": SHELVES[COLD_ITEM]}}


def list_queries(*patterns):
    paths = [path for pattern in patterns for path in sorted(CYPHER.glob(f"{pattern}.cypher"))]
    return [path.relative_to(CYPHER).with_suffix("").as_posix() for path in paths]


LIVE_LISTS = list_queries("live/*", "live/filtered/*", "live/timed/*")
LIVE_EXPLANATIONS = list_queries("live/explain/*")
SERVING_QUERIES = list_queries("serve/**/*")
VIEWS = list_queries("inspect/**/*")
WRITE_QUERIES = list_queries("write/*")


@pytest.fixture(scope="module")
def lts_address(tmp_path_factory):
    server = ManagedServer(tmp_path_factory.mktemp("lts"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHREC_NEO4J", "5.26")
        address = server.start()
    yield address
    server.stop()


@pytest.fixture(scope="module", params=[("5.26", ""), ("2026", "CYPHER 5"), ("2026", "CYPHER 25")], ids=" ".join)
def run_query(request):
    """Return a function that runs a file of cypher/, or Cypher text, on a graph with a published model."""
    series, language = request.param
    address = request.getfixturevalue("lts_address" if series == "5.26" else "address")
    clear_database(address)
    with graphrec.connect(address.uri, password=address.password) as graph:
        items = pd.DataFrame({"item": item, "title": item, "shelf": shelf} for item, shelf in SHELVES.items())
        graph.load(to_frame(EVENTS), items=items)
        graph.publish(METHOD, attributes="shelf", new_share=0)
    with neo4j.GraphDatabase.driver(address.uri, auth=("neo4j", address.password)) as driver:
        assert driver.get_server_info().agent.startswith(f"Neo4j/{series}")

        def run_query(name, **parameters):
            text = name if " " in name else (CYPHER / f"{name}.cypher").read_text("utf-8")
            return [record.data() for record in driver.execute_query(f"{language}\n{text}", parameters).records]

        yield run_query


def test_every_file_has_a_test():
    tested = LIVE_LISTS + LIVE_EXPLANATIONS + SERVING_QUERIES + VIEWS + WRITE_QUERIES
    assert sorted(tested) == sorted(list_queries("**/*"))


def read_method(name):
    """Return the method of a live query and its parameters, with the typical values that the file's header gives."""
    header = re.findall(r"\$(\w+)  a number, typically (\S+)", (CYPHER / f"{name}.cypher").read_text("utf-8"))
    parameters = {key: float(value) for key, value in header} | ({"time": "usual"} if "timed" in name else {})
    method_name = name.rpartition("/")[2]
    settings = parameters | ({"expertise": "none"} if method_name == "diffusion" else {})
    return f"{method_name}:" + ",".join(f"{key}={value}" for key, value in settings.items()), parameters


def apply_filters(ranking):
    return [(item, score) for item, score in ranking if item != TOP_ITEM and SHELVES[item] == SHELVES[COLD_ITEM]]


def assert_contributions(rows, transfer):
    contributions = transfer[NAIVE.items.index(TOP_ITEM)] * NAIVE.a[USER_INDEX]
    expected = {item: value for item, value in zip(NAIVE.items, contributions, strict=True) if value}
    assert {row["item"]: row["contribution"] for row in rows} == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", LIVE_LISTS)
def test_live_list_equals_naive_reference(run_query, name):
    method, parameters = read_method(name)
    expected = NAIVE.compute_lists(method, 40)[USER]
    if name.count("/") == 2:
        expected = apply_filters(expected)[1:]
    assert_close(run_query(name, user=USER, k=K, history=None, **FILTERS, **parameters), expected[:K])


@pytest.mark.parametrize("name", LIVE_EXPLANATIONS)
def test_live_explanation_equals_naive_reference(run_query, name):
    method, parameters = read_method(name)
    assert_contributions(run_query(name, user=USER, item=TOP_ITEM, **parameters), NAIVE.compute_transfer(method)[0])


def rank_basket(basket):
    in_basket = np.isin(NAIVE.items, basket)
    scores = TRANSFER @ in_basket
    return NAIVE.rank_items(np.where(in_basket | (scores == 0), -np.inf, scores), 40)


@pytest.mark.parametrize("name", SERVING_QUERIES)
def test_serving_query_equals_naive_reference(run_query, name):
    widget, basket, candidates = name.rpartition("/")[2], [ITEM, "i5"], [RANKING[2][0], "unknown", TOP_ITEM]
    item = TOP_ITEM if widget == "explain" else ITEM
    filters = FILTERS | {"skip": 0} if widget == "arrivals" else FILTERS
    rows = run_query(name, model="default", user=USER, k=K, item=item, history=basket, items=candidates, **filters)
    items = [row["item"] for row in rows]
    if widget == "explain":
        assert_contributions(rows, TRANSFER)
    elif widget == "rerank":
        assert items == [TOP_ITEM, RANKING[2][0], "unknown"]
    elif widget == "arrivals":
        assert items == [COLD_ITEM]
    else:
        rankings = {"similar": rank_basket([ITEM]), "basket": rank_basket(basket)}
        ranking = [(item, None) for item in LATEST_FIRST] if widget == "again" else rankings.get(widget, RANKING)
        expected = (apply_filters(ranking)[1:] if "filtered" in name else ranking)[:K]
        assert items == [item for item, _ in expected] != []
        if widget != "again":
            assert_close(rows, expected)


def collect_values(value):
    """Return every string in a query result: the ids of the nodes in a picture, or the cells of a table."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return set().union(*map(collect_values, members))
    return {value} if isinstance(value, str) else set()


def select_top(ids, scores, count):
    return {ids[index] for index in np.argsort(-scores, kind="stable")[:count]}


def get_expected_view_values(view, is_table):
    """Return the ids or labels that a view must show."""
    owned, owns_item = NAIVE.a[USER_INDEX] > 0, NAIVE.a[:, NAIVE.items.index(TOP_ITEM)] > 0
    top_fives = [{item for item, _ in NAIVE.compute_lists(method, 5)[USER]} for method in ("md", "mdsim2:lambda=0.7")]
    contributions = TRANSFER[NAIVE.items.index(TOP_ITEM)] * owned
    same_shelf = np.array([item != TOP_ITEM and SHELVES[item] == SHELVES[TOP_ITEM] for item in NAIVE.items])
    return {
        "attributes": select_top(NAIVE.items, NAIVE.ki * same_shelf, 1),
        "disagreement": top_fives[0] ^ top_fives[1],
        "experts": select_top(NAIVE.users, NAIVE.compute_expertise("sim2") * owns_item, min(8, owns_item.sum())),
        "health": {"items without an edge", COLD_ITEM},
        "history": set(LATEST_FIRST[:8]),
        "list": {item for item, _ in RANKING[: 10 if is_table else 4]},
        "long_tail": select_top(NAIVE.items, -NAIVE.ki, 10),
        "neighborhood": select_top(NAIVE.items, owned / NAIVE.ki, min(10, owned.sum())),
        "paths": select_top(NAIVE.items, contributions, 4),
        "trending": select_top(NAIVE.items, NAIVE.compute_trend(), 10 if is_table else 4),
    }[view]


@pytest.mark.parametrize("name", VIEWS)
def test_view_shows_expected_nodes(run_query, name):
    expected = get_expected_view_values(name.rpartition("/")[2], "tables" in name)
    assert expected and expected <= collect_values(run_query(name, user=USER, item=TOP_ITEM))


@pytest.fixture
def run_write(run_query):
    """Return a function that runs a write query, and gives `changed` and the relationships of the new users."""
    new_users = "MATCH (u:User) WHERE NOT u.id IN $users "

    def run_write(name, **parameters):
        (row,) = run_query(name, **{"user": NEW_USER, "item": ITEM, "time": None, "rating": None} | parameters)
        pairs = "MATCH (u)-[r]->(i) RETURN u.id AS user, i.id AS item, type(r) AS type, r.time AS time"
        return row["changed"], run_query(new_users + pairs, users=NAIVE.users)

    yield run_write
    run_query(new_users + "DETACH DELETE u", users=NAIVE.users)


@pytest.mark.parametrize("name", ["serve/recommend", "serve/filtered/recommend"])
def test_new_user_gets_fallback_and_then_neighbors(run_query, run_write, name):
    parameters = dict.fromkeys(["model", *FILTERS]) | {"user": NEW_USER, "k": K}
    assert_close(run_query(name, **parameters), NAIVE.rank_items(NAIVE.compute_trend(), K))
    run_write("write/record")
    assert_close(run_query(name, **parameters), rank_basket([ITEM])[:K])


@pytest.mark.parametrize("name", WRITE_QUERIES)
def test_write_query_sets_role_and_is_idempotent(run_write, name):
    expected = {
        "write/record": ["COLLECTED"],
        "write/record_event": ["COLLECTED"],
        "write/hint": ["HINTED"],
        "write/reject": ["REJECTED"],
        "write/remove": [],
        "write/erase": [],
    }[name]
    if not expected:
        run_write("write/record")
    for expected_changed in (True, False):
        changed, pairs = run_write(name, time=400 * DAY)
        assert changed is expected_changed
        assert [(pair["user"], pair["item"], pair["type"]) for pair in pairs] == [(NEW_USER, ITEM, t) for t in expected]


# Each combination of parameter types is planned anew, so only one query gets every case. All share the same macros.
@pytest.mark.parametrize("name", ["write/record", "write/record_event", "write/hint", "write/reject"])
def test_write_query_converts_or_refuses_ids(run_write, name):
    for value, expected in ID_CASES if name == "write/record" else [(7, "7"), ("", None)]:
        if expected is None:
            with pytest.raises(neo4j.exceptions.ClientError, match="an id must be"):
                run_write(name, user=value)
        else:
            assert expected in [pair["user"] for pair in run_write(name, user=value)[1]]


def test_write_query_converts_or_refuses_times(run_write):
    for index, (value, expected) in enumerate(TIME_CASES):
        _, pairs = run_write("write/hint", user=f"new{index}", time=value)
        assert [pair["time"] for pair in pairs if pair["user"] == f"new{index}"] == [expected], value
    for value in ("soon", True, [1], float("nan")):
        with pytest.raises(neo4j.exceptions.ClientError, match="a time must be"):
            run_write("write/hint", time=value)


@pytest.mark.parametrize("address_fixture", ["lts_address", "address"])
def test_main_job_on_online_retail(address_fixture, datasets, request):
    address = request.getfixturevalue(address_fixture)
    clear_database(address)
    cli = Cli(NEO4J_URI=address.uri, NEO4J_PASSWORD=address.password)
    cli("load", datasets / "online-retail" / "online_retail.csv.gz")
    cli("publish")
    recommend, record = ((CYPHER / f"{name}.cypher").read_text("utf-8") for name in ("serve/recommend", "write/record"))
    with neo4j.GraphDatabase.driver(address.uri, auth=("neo4j", address.password)) as driver:
        before = driver.execute_query(recommend, user="12347", k=10).records
        assert driver.execute_query(record, user="12347", item=before[0]["item"]).records[0]["changed"]
        after = driver.execute_query(recommend, user="12347", k=10).records
    assert [row["source"] for row in before] == ["stored"] * 10
    assert [row["source"] for row in after] == ["neighbors"] * 10
    assert before[0]["item"] not in [row["item"] for row in after]
    cli("verify")
