import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from naive import Naive, assert_lists, generate_pairs, to_frame
from support import assert_close, assert_no_scans, clear_database, drop_schema, run_before_first_call

import graphrec
from graphrec.errors import GraphStateError, InputError
from graphrec.serving import version_checks

PAIRS = [(user[1:], item) for user, item in generate_pairs(25, 30, 200)]  # with repeats
NAIVE = Naive(PAIRS)
ONE_HOP = {
    "user": "Customer.customerId",
    "item": "Our `Product`.sku no",
    "edge": "BOUGHT|RATED",
    "rating": "stars",
    "min_rating": 3,
}
ORDERS = ONE_HOP | {
    "edge": "BY",
    "through": "Order",
    "through_edge": "HAS",
    "time": "at",
    "title": "name",
    "rating": None,
    "min_rating": None,
}
# A mapping changes how a query spells hops and degrees, which these methods between them use in every way.
REPRESENTATIVE_METHODS = [
    "md",
    "hc",
    "mdsim2:lambda=0.6",
    "mdel:lambda=0.6,form=printed",
    "sed:epsilon=-0.4,alpha=-0.9",
]
PRODUCT = "`Our ``Product```"


def read_database_state(graph):
    return [
        graph.db.run_read(query)
        for query in (
            "MATCH (n) RETURN elementId(n) AS id, labels(n), properties(n) ORDER BY id",
            "MATCH (a)-[r]->(b) RETURN elementId(r) AS id, elementId(a), elementId(b), type(r), r{.*} ORDER BY id",
            "SHOW INDEXES YIELD name, type, labelsOrTypes, properties ORDER BY name",
            "SHOW CONSTRAINTS YIELD name, type, labelsOrTypes, properties ORDER BY name",
        )
    ]


def get_last_transaction(graph):
    """It moves with any write."""
    with graph.db.driver.session() as session:
        session.run("MATCH (n) RETURN count(n)").consume()
        return session.last_bookmarks().raw_values


@pytest.fixture
def foreign_graph(graph):
    drop_schema(graph)
    graph.db.run_write("CREATE CONSTRAINT theirs FOR (c:Customer) REQUIRE c.customerId IS UNIQUE")
    graph.db.run_write(
        f"""UNWIND range(0, size($pairs) - 1) AS n WITH n, $pairs[n] AS p
        MERGE (c:Customer {{customerId: toInteger(p[0]), degree: 'MSc'}})
        MERGE (i:{PRODUCT} {{`sku no`: p[1], name: 'The ' + p[1]}})
        CREATE (c)<-[:BY]-(:Order {{at: [
          datetime({{epochSeconds: n * 86400}}), date('1970-01-01') + duration({{days: n}}),
          n * 86400, toString(date('1970-01-01') + duration({{days: n}})) + ' 00:00:00'
        ][n % 4]}})-[:HAS]->(i)
        FOREACH (_ IN CASE n % 2 WHEN 0 THEN [1] ELSE [] END | CREATE (c)-[:BOUGHT]->(i))
        FOREACH (_ IN CASE n % 2 WHEN 1 THEN [1] ELSE [] END | CREATE (c)-[:RATED {{stars: 4}}]->(i))""",
        pairs=PAIRS,
    )
    graph.db.run_write(  # none of these is an edge
        f"""MATCH (c:Customer {{customerId: 3}}), (i:{PRODUCT})
        CREATE (:Staff)-[:BOUGHT]->(i), (c)-[:BOUGHT]->(:Voucher),
          (guest:Customer)-[:BOUGHT]->(i), (guest)<-[:BY]-(:Order)-[:HAS]->(i), (c)-[:BOUGHT]->(:{PRODUCT})"""
    )
    yield graph
    clear_database(graph.db.address)
    drop_schema(graph)


@pytest.mark.parametrize("mapping", [ONE_HOP, ORDERS], ids=["one hop", "orders"])
def test_attach_gives_same_scores_and_detach_restores_database(foreign_graph, mapping, tmp_path):
    before = read_database_state(foreign_graph)
    foreign_graph.attach(mapping, batch_size=7, pause=0.001)
    assert foreign_graph.refresh() == {"users": len(NAIVE.users), "items": len(NAIVE.items), "edges": len(set(PAIRS))}
    for method in REPRESENTATIVE_METHODS:
        assert_lists(
            foreign_graph.recommend(NAIVE.users[:4], method, 5), dict(list(NAIVE.compute_lists(method, 5).items())[:4])
        )
    foreign_graph.publish("md")
    assert_no_scans(foreign_graph, foreign_graph.db.schema)
    foreign_graph.write_queries(tmp_path)
    rows = foreign_graph.db.run_read((tmp_path / "serve" / "recommend.cypher").read_text("utf-8"), user=3, k=5)
    assert_close(rows, NAIVE.compute_lists("md", 5)["3"])
    assert rows[0]["source"] == "stored" and foreign_graph.status()["models"][0]["changed_users"] == 0
    assert foreign_graph.explain(3, rows[0]["item"], "md").score == pytest.approx(rows[0]["score"])
    assert (
        foreign_graph.verify(["sed", "mdsim2"], users=4).ok
        and foreign_graph.experts(k=1)
        and foreign_graph.similar("i1")
    )
    for action in (
        lambda: foreign_graph.load(tmp_path / "x", replace=True),
        lambda: foreign_graph.record(3, "i1"),
        lambda: foreign_graph.update(tmp_path / "x"),
    ):
        (tmp_path / "x").write_text("1,2\n")
        with pytest.raises(GraphStateError, match="attached"):
            action()
    assert foreign_graph.erase(3) and {row["source"] for row in foreign_graph.recommend(3, via="stored")} == {"popular"}
    foreign_graph.detach()
    assert read_database_state(foreign_graph) == before


def test_publish_succeeds_if_user_is_erased_before_check(foreign_graph):
    def erase_checked_user():
        assert foreign_graph.db.run_write(foreign_graph.db.render_query("write/erase"), user=user)[0]["changed"]

    foreign_graph.attach(ONE_HOP)
    (user,) = version_checks.sample_users(foreign_graph.interactions(), 1)
    with run_before_first_call(version_checks, "find_mismatches", erase_checked_user):
        foreign_graph.publish("md")
    assert {row["source"] for row in foreign_graph.recommend(user, via="stored")} == {"popular"}


def test_check_and_mapped_access_do_not_write(foreign_graph, cli, address, write, tmp_path):
    before = get_last_transaction(foreign_graph)
    config = write("".join(f'{key} = "{value}"\n' for key, value in ORDERS.items() if value), "shop.toml")
    report = cli("attach", "--config", config, "--check").stdout
    assert f"{len(NAIVE.items)} Customer nodes have a null customerId" in report
    assert "sku no has no index" in report and "graphrec_degree" in report
    with graphrec.connect(address.uri, password=address.password, schema=config) as reader:
        assert_lists(reader.recommend(3, "mdsim2:lambda=0.6"), {"3": NAIVE.compute_lists("mdsim2:lambda=0.6", 10)["3"]})
        data = reader.interactions()
        first = {pair: 86400 * PAIRS.index(pair) for pair in PAIRS}
        assert data.values["time"].tolist() == [first[pair] for pair in sorted(first)] and data.titles["i1"] == "The i1"
        assert reader.evaluate("md", split="time")[0]["coverage"] and graphrec.tune(reader, "hhp", trials=2)
        reader.export(tmp_path / "edges.csv")
        assert graphrec.read(tmp_path / "edges.csv").checksum == data.checksum
        for action in (
            reader.refresh,
            reader.publish,
            lambda: reader.load(tmp_path / "edges.csv"),
            lambda: reader.erase(3),
        ):
            with pytest.raises(GraphStateError, match="only reads"):
                action()
    assert get_last_transaction(foreign_graph) == before
    foreign_graph.attach(config)
    assert get_last_transaction(foreign_graph) != before


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (f"CREATE (:{PRODUCT} {{`sku no`: 'i1'}})", {}, "repeated, such as 'i1'"),
        (f"CREATE (:{PRODUCT} {{`sku no`: 5}})", {}, "all integers or all text"),
        ("CREATE (:Customer {graphrec_degree: 1})", {}, "graphrec_degree, which are in use"),
        ("RETURN 1", {"user": "Client.id"}, "no 'Client' among its labels"),
        ("RETURN 1", {"user": "Customer.id"}, "No Customer has the property 'id'"),
        ("RETURN 1", {"edge": "HAS"}, "No HAS relationship joins"),
        ("RETURN 1", {"rating": "score"}, "No usable rating"),
    ],
)
def test_mismatched_mapping_writes_nothing(foreign_graph, change, options, message):
    foreign_graph.db.run_write(change)
    before = read_database_state(foreign_graph)
    with pytest.raises(GraphStateError, match=message):
        foreign_graph.attach(ONE_HOP | options)
    assert read_database_state(foreign_graph) == before
    with pytest.raises(InputError, match="Did you mean 'edge'"):
        foreign_graph.attach(ONE_HOP, edges="BOUGHT")


def test_owner_writes_take_effect_immediately(foreign_graph):
    foreign_graph.attach(ONE_HOP)
    foreign_graph.publish("md")
    bought, deleted = (row["item"] for row in foreign_graph.recommend(3, k=2, via="stored"))
    foreign_graph.db.run_write(
        f"MATCH (c:Customer {{customerId: 3}}), (i:{PRODUCT} {{`sku no`: $i}}) CREATE (c)-[:BOUGHT]->(i)", i=bought
    )
    foreign_graph.db.run_write(f"MATCH (i:{PRODUCT} {{`sku no`: $i}}) DETACH DELETE i", i=deleted)
    for via in ("live", "stored", "neighbors", "app"):
        items = {row["item"] for row in foreign_graph.recommend(3, k=100, via=via)}
        assert items and not items & {bought, deleted}


def test_update_succeeds_under_concurrent_writes(foreign_graph, address):
    foreign_graph.attach(ONE_HOP, batch_size=5)
    foreign_graph.publish("md")
    done, pair = threading.Event(), f"MATCH (c:Customer {{customerId: $c}}), (i:{PRODUCT} {{`sku no`: $i}}) "
    writes = [
        pair + "CREATE (c)-[:BOUGHT]->(i), (c)-[:BOUGHT]->(i)",
        pair + "MATCH (c)-[r:BOUGHT]->() WITH * LIMIT 1 DELETE r CREATE (c)-[:BOUGHT]->(i)",
        pair + f"DETACH DELETE i CREATE (c)-[:BOUGHT]->(:{PRODUCT} {{`sku no`: $i}})",
    ]

    def run_client(is_writer):
        rng, count = random.Random(0), 0
        # The routing scheme is the one that clusters and Aura use.
        with graphrec.connect(
            address.uri.replace("bolt:", "neo4j:") if address.http else address.uri, password=address.password
        ) as app:
            while not done.is_set():
                user = rng.choice(NAIVE.users)
                if is_writer:
                    app.db.run_write(rng.choices(writes, [10, 10, 1])[0], c=int(user), i=rng.choice(NAIVE.items))
                else:
                    assert all(row["score"] >= 0 for via in ("app", "live") for row in app.recommend(user, via=via))
                count += 1
        return count

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(run_client, is_writer) for is_writer in (True, False)]
        try:
            versions = [foreign_graph.update()["models"][0]["version"] for _ in range(3)]
            assert foreign_graph.verify(users=10).ok
            foreign_graph.db.run_write(
                "MATCH (c:Customer {customerId: 3}) SET c.graphrec_degree = c.graphrec_degree + 1"
            )
            assert "user '3' stores" in foreign_graph.verify(users=2).mismatches[0]
        finally:
            done.set()
        assert all(future.result() for future in clients) and versions == [2, 3, 4]
    foreign_graph.update()
    result = foreign_graph.verify(["md", "mdsim2"])
    assert result.ok and not (result.stale or result.drift or result.stale_models)


def test_check_reports_conflicting_mapping_or_owner(graph):
    mapping = {"user": "Customer.id", "item": "Product.sku", "edge": "BOUGHT"}
    drop_schema(graph)
    graph.db.run_write("CREATE (:Customer {id: 1, code: 'a'})-[:BOUGHT]->(:Product {sku: 'x'})")
    graph.attach(**mapping)
    assert graph.attach(check=True, **mapping).problems == []
    assert "another mapping" in graph.attach(check=True, **mapping | {"user": "Customer.code"}).problems[0]
    graph.detach()
    graph.load(to_frame([("a", "x")]))
    assert "graphrec loaded" in graph.attach(check=True, **mapping).problems[0]
