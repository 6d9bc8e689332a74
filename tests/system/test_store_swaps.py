"""Backups, restores and compaction, while apps stay connected."""

import itertools
import signal
import threading
import time
from contextlib import contextmanager, suppress

import neo4j
import pytest
from naive import FIGURE_1, to_frame
from support import ROOT, Cli

import graphrec
from graphrec.errors import ServerError
from graphrec.jobs.backup import compact_store, restore_backup
from graphrec.server.backups import create_backup
from graphrec.server.java import run_admin_tool
from graphrec.server.managed import ManagedServer

RECOMMEND = (ROOT / "cypher" / "serve" / "recommend.cypher").read_text()
# Mixed enough that Neo4j stores it as plain UTF-8, where a search of the bytes finds it.
ERASED = "Erased~Person~é~4711~with~a~long~name@example.org"
FOREIGN = """
CREATE (a:Courier:`Odd ``one``` {name: '', lines: 'a\\n"b";c', none: [], texts: ['a;b', ''], huge: 1.0 / 0.0,
  whole: 1, real: 1.0, bytes: $bytes, place: point({latitude: 1, longitude: 2}), day: date('2020-02-29'),
  at: datetime('2020-10-25T02:30:00.123456789+01:00[Europe/Paris]'), span: duration('P1M2DT3.5S')})
CREATE (a)-[:`DROVE TO` {km: [1, 2]}]->(b), (a)-[:`DROVE TO`]->(b), (a)-[:SELF]->(a)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = ManagedServer(tmp_path_factory.mktemp("swaps é"))
    try:
        with graphrec.connect(home=server.home) as graph:
            graph.load(to_frame(FIGURE_1))
            graph.publish("md")
        yield server
    finally:
        server.stop()


@pytest.fixture
def app(server):
    """A driver with default settings, as in the README."""
    address = server.start()
    with neo4j.GraphDatabase.driver(address.uri, auth=("neo4j", address.password)) as driver:
        yield driver


def read_contents(app):
    queries = (
        "MATCH (n WHERE NOT n:Tick) RETURN labels(n) AS labels, properties(n) AS a",
        "MATCH (a)-[r]->(b) RETURN [type(r)] AS labels, properties(a) AS a, properties(r) AS r, properties(b) AS b",
        "SHOW INDEXES YIELD name, type, state, labelsOrTypes, properties",
        "SHOW CONSTRAINTS YIELD name, type, labelsOrTypes, properties",
    )

    def format_value(value):
        return sorted(
            map(repr, value.items() if isinstance(value, dict) else value if isinstance(value, list) else [value])
        )

    return [
        sorted([format_value(value) for value in row] for row in app.execute_query(query).records) for query in queries
    ]


def is_in_files(directory):
    return any(ERASED.encode() in path.read_bytes() for path in directory.rglob("*") if path.is_file())


def is_in_dump(server, path):
    """Loading a dump only decompresses its files."""
    with path.open("rb") as dump:
        run_admin_tool(path.with_suffix(""), server.version, "database", "load", "neo4j", "--from-stdin", stdin=dump)
    return is_in_files(path.with_suffix(""))


@contextmanager
def write_continuously(server):
    """Yields the numbers whose writes were acknowledged, as they come."""
    acknowledged, done = [], threading.Event()

    def write_ticks(graph):
        for number in itertools.count():
            with suppress(ServerError):
                graph.db.run_write("MERGE (:Tick {number: $number})", number=number)
                acknowledged.append(number)
            if done.wait(0.01):
                return

    with graphrec.connect(home=server.home) as graph:
        thread = threading.Thread(target=write_ticks, args=[graph])
        thread.start()
        try:
            yield acknowledged
        finally:
            done.set()
            thread.join()


def test_erasure_survives_restore_and_compaction(server, app, tmp_path):
    tombstones = "MATCH (n:Graphrec) WHERE n.key STARTS WITH 'erased:' RETURN n.key, n.at ORDER BY n.key"
    with graphrec.connect(home=server.home) as graph:
        graph.record(ERASED, "i1")
        served = app.execute_query(RECOMMEND, user="u3", k=3, database_="neo4j").records
        create_backup(server, tmp_path / "before.dump")
        assert is_in_dump(server, tmp_path / "before.dump")
        (tmp_path / "cut.dump").write_bytes((tmp_path / "before.dump").read_bytes()[:2000])
        with pytest.raises(ServerError, match="as it was"):
            restore_backup(server, tmp_path / "cut.dump")
        graph.erase(ERASED)
        for number in range(50):  # the app's bookmark moves past all that the dump has
            app.execute_query("CREATE (:Later {number: $number})", number=number, database_="neo4j")
        erased = app.execute_query(tombstones).records
        Cli(GRAPHREC_HOME=str(server.home))("db", "restore", tmp_path / "before.dump", "--replace")
        assert app.execute_query(RECOMMEND, user="u3", k=3, database_="neo4j").records == served != []
        assert app.execute_query(tombstones).records == erased != []
        assert list(graph.db.stream_records("MATCH (n:Later) RETURN n")) == []
        assert app.execute_query("MATCH (u:User {id: $id}) RETURN u", id=ERASED).records == []

    app.execute_query(FOREIGN, bytes=b"\x00\xff")
    app.execute_query("CREATE CONSTRAINT theirs FOR (n:Courier) REQUIRE n.name IS UNIQUE")
    app.execute_query("CREATE FULLTEXT INDEX words FOR (n:Courier) ON EACH [n.lines]")
    app.execute_query("CALL db.awaitIndexes()")
    before = read_contents(app)
    assert is_in_files(server.neo4j_home)
    with write_continuously(server) as acknowledged:
        compact_store(server)
    assert read_contents(app) == before
    kept = {row["n.number"] for row in app.execute_query("MATCH (n:Tick) RETURN n.number").records}
    assert acknowledged and set(acknowledged) <= kept
    create_backup(server, tmp_path / "after.dump")
    assert not is_in_files(server.neo4j_home) and not is_in_dump(server, tmp_path / "after.dump")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_interrupted_backup_leaves_no_files(server, tmp_path, signal_number):
    cli = Cli(GRAPHREC_HOME=str(server.home))
    command = cli.start_process("db", "backup", tmp_path / "shop.dump")
    while server.is_running() and command.poll() is None:
        time.sleep(0.01)
    assert list(tmp_path.iterdir())
    command.send_signal(signal_number)
    command.communicate()
    assert command.returncode != 0
    if signal_number == signal.SIGKILL:
        cli("db", "start")
    assert server.is_running() and list(tmp_path.iterdir()) == []


def test_failed_dump_names_cause(server, tmp_path):
    server.start()
    with pytest.raises(ServerError, match="in use"):
        run_admin_tool(server.neo4j_home, server.version, "database", "dump", "neo4j", f"--to-path={tmp_path}")
