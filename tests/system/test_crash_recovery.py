"""Commands are killed midway, and running them again must end in the graph of a clean run."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from naive import FIGURE_1, to_frame
from support import CYPHER, ROOT, Cli, clear_database, find_processes, read_snapshot

import graphrec
from graphrec.data.synthetic import generate_long_tail
from graphrec.errors import GraphStateError, ServerError
from graphrec.io.writers import EDGE_COLUMNS, iter_edge_rows, write_rows
from graphrec.jobs import load
from graphrec.server import jars
from graphrec.server.backups import create_backup
from graphrec.server.managed import ManagedServer
from graphrec.server.settings import VERSIONS
from graphrec.storage import metadata

DATA = generate_long_tail(3000, 2000, 50_000)
KILL_SCRIPT = ROOT / "tests" / "kill_at_step.py"


def run_until_sigkill(cli, *arguments, step, call=1, argument_text="", one_transaction=0):
    """Run a command that dies on the given `call` of a function or a template. See kill_at_step.py."""
    command = [sys.executable, KILL_SCRIPT, step, argument_text, call, one_transaction, *arguments]
    done = subprocess.run(list(map(str, command)), env=os.environ | cli.environment, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "edges.csv"
    write_rows(path, EDGE_COLUMNS, iter_edge_rows(DATA))
    return path


def assert_complete(graph, data=DATA):
    result = graph.verify("mdsim2", users=2)
    assert result.ok and not result.stale and graph.interactions().checksum == data.checksum
    assert metadata.read_counts(graph.db) == data.get_counts()


@pytest.mark.parametrize(
    ("replace", "template", "call"), [([], "load/create_edges", 3), (["--replace"], "load/delete_nodes", 1)]
)
def test_load_recovers_after_sigkill(graph, cli, path, replace, template, call):
    if replace:
        graph.load(to_frame(FIGURE_1))
    run_until_sigkill(cli, "load", path, *replace, step=template, call=call)
    for action in (lambda: graph.recommend("u0001"), graph.refresh, graph.publish, lambda: graph.record("a", "b")):
        with pytest.raises(GraphStateError, match="unfinished"):
            action()
    assert graph.db.run_read((CYPHER / "live" / "md.cypher").read_text(), user="u0001", k=5) == []
    with pytest.raises(GraphStateError, match="another input"):
        graph.load(to_frame([("a", "b")]))
    graph.load(path, replace=bool(replace))
    assert_complete(graph)


def test_small_replacement_is_atomic(graph, cli, path):
    graph.load(to_frame(FIGURE_1))
    before = read_snapshot(graph)
    run_until_sigkill(
        cli, "load", path, "--replace", step="load/create_edges", call=3, one_transaction=load.MAX_TRANSACTION_EDGES
    )
    assert read_snapshot(graph) == before and graph.recommend("u3")


@pytest.mark.parametrize(("command", "template"), [("refresh", "jobs/write_properties"), ("load", "load/merge_edges")])
def test_interrupted_job_is_reported(graph, cli, path, caplog, command, template):
    graph.load(DATA.where(DATA.edge_user < 500).compact())
    arguments = ["load", path] if command == "load" else [command]
    run_until_sigkill(cli, *arguments, step=template, call=2)
    assert graph.recommend("u0001", "mdsim2") and "interrupted" in caplog.text and graph.verify(users=2).stale
    graph.load(path)
    assert_complete(graph)


def test_killed_publish_keeps_old_version(graph, cli):
    graph.load(to_frame(FIGURE_1))
    graph.publish("md")
    before = graph.recommend("u3", via="stored")
    run_until_sigkill(cli, "publish", "-m", "hc", step="models/finish_version")
    assert graph.recommend("u3", via="stored") == before and len(graph.models()) == 1
    graph.publish("cf")
    keys = graph.db.run_read(
        "MATCH (n:GraphrecNeighbors) RETURN DISTINCT split(n.key, ':')[0] AS version ORDER BY version"
    )
    assert [row["version"] for row in keys] == ["1", "3"]


def test_concurrent_loads_are_serialized(graph, cli, path):
    runs = [cli.start_process("load", path) for _ in range(2)]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    assert_complete(graph)


@pytest.fixture
def managed_cli(managed):
    clear_database(managed.start())
    with graphrec.connect(home=managed.home) as graph:
        graph.load(to_frame(FIGURE_1))
    return Cli(GRAPHREC_HOME=str(managed.home))


def test_store_swap_survives_sigkill(managed, managed_cli, path, write, monkeypatch):
    run_until_sigkill(
        managed_cli, "load", path, "--replace", step="graphrec.storage.ownership.has_only_graphrec_data", call=3
    )
    assert managed_cli.run_json("status")["edges"] == 11
    run_until_sigkill(
        managed_cli, "load", path, "--replace", step="pathlib.Path.replace", argument_text="transactions"
    )  # between two renames
    unusual_ids = to_frame([('a"b\\', "two\nlines"), ("=1", "😀"), ("007", "😀"), ("gone", "😀")]).assign(
        time=5, rating=[1.5, None, 2, 3]
    )
    items = write('item,title,a:b\n😀,Face; "round",3\n', "items.csv")
    with graphrec.connect(home=managed.home) as graph:
        graph.refresh()
        assert_complete(graph)
        graph.erase("gone")
        graph.load(unusual_ids, items=items, replace=True)
        by_bolt = read_snapshot(graph)
        monkeypatch.setattr(load, "MAX_TRANSACTION_EDGES", 0)
        pid = find_processes(managed.home)[0].pid
        assert graph.load(unusual_ids, items=items, replace=True)["users"] == 3
        assert read_snapshot(graph) == by_bolt and find_processes(managed.home)[0].pid != pid
        assert graph.verify().ok and graph.status()["state"] == "ready"
        graph.db.run_write("CREATE (:Note)")  # which a swap would lose
        graph.load(to_frame(FIGURE_1), replace=True)
        assert graph.db.run_read("MATCH (n:Note) RETURN count(n) AS n") == [{"n": 1}]


def test_server_restarts_after_sigkill_with_stale_pid(managed, managed_cli, path):
    (server,), address = find_processes(managed.home), managed.start()
    loader = managed_cli.start_process("load", path)
    with graphrec.connect(home=managed.home) as graph:
        while metadata.read_counts(graph.db)["edges"] == 11 and loader.poll() is None:
            time.sleep(0.01)
    server.kill()
    loader.kill()
    loader.communicate()
    psutil.wait_procs([server], timeout=15)  # it holds its ports until its last thread has gone
    unrelated_process = psutil.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
    state = managed.neo4j_home / "state.json"
    state.write_text(json.dumps(json.loads(state.read_text()) | {"pid": unrelated_process.pid}))
    try:
        assert not managed_cli.run_json("db", "status")["running"]
        managed_cli("db", "stop")
        with socket.create_server(("127.0.0.1", int(address.http.rpartition(":")[2]))):
            assert "db start --http-port" in managed_cli("load", path, code=1).stderr
        managed_cli("load", path)
        assert unrelated_process.poll() is None
    finally:
        unrelated_process.kill()
    with graphrec.connect(home=managed.home) as graph:
        assert metadata.read_counts(graph.db)["edges"] == len(DATA) + 11 and graph.verify(users=2).ok


def test_refused_restore_changes_nothing(managed_cli, write):
    damaged = write(b"DZV1 and no more", "cut.dump")
    assert "--replace" in managed_cli("db", "restore", damaged, code=1).stderr
    assert "as it was" in managed_cli("db", "restore", damaged, "--replace", code=1).stderr
    assert managed_cli.run_json("status")["edges"] == 11


def test_download_recovers_after_sigkill_and_reports_no_network(tmp_path):
    cli = Cli(own_process=True, GRAPHREC_HOME=str(tmp_path / "home"), GRAPHREC_CACHE=str(tmp_path))
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert "needs the network" in cli("db", "start", code=1, https_proxy=proxy, no_proxy="").stderr
    run_until_sigkill(cli, "db", "start", step="pathlib.Path.replace", argument_text=".jar")
    assert list((tmp_path / "jars").glob("tmp*"))
    jar = min(jars.read_locked_jars(VERSIONS["5.26"]), key=lambda jar: jar.size)
    assert jar.matches_checksum(*jars.fetch_jars([jar], tmp_path / "jars")) and not list(
        (tmp_path / "jars").glob("tmp*")
    )


def test_full_disk_is_reported_before_start(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 10**9, 10**6))
    with pytest.raises(ServerError, match="Free some space"):
        ManagedServer(tmp_path).start()


def test_jobs_refuse_nearly_full_disk(managed, managed_cli, monkeypatch, tmp_path):
    with graphrec.connect(home=managed.home) as graph:
        graph.publish("md")
        before = graph.recommend("u3", via="stored")
        monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(10**9, 10**9, 10**6))
        jobs = [graph.refresh, graph.update, graph.publish, graph.rollback, lambda: graph.load(to_frame(FIGURE_1))]
        for job in [*jobs, lambda: create_backup(managed, tmp_path / "graph.dump")]:
            with pytest.raises(ServerError, match="Free some space"):
                job()
        assert graph.recommend("u3", via="stored") == before


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="needs a limit on another process's files")
def test_truncated_write_loses_no_other_data(tmp_path, request):
    fresh = ManagedServer(tmp_path)  # in a store that was never imported, the log's size is where it is written
    request.addfinalizer(fresh.stop)
    with graphrec.connect(home=tmp_path) as graph:
        graph.load(to_frame(FIGURE_1))
        (server,), (log,) = find_processes(fresh.home), fresh.neo4j_home.glob("data/transactions/neo4j/neostore.*")
        original_limit = server.rlimit(psutil.RLIMIT_FSIZE)
        server.rlimit(psutil.RLIMIT_FSIZE, (log.stat().st_size + 200, original_limit[1]))
        with pytest.raises(ServerError, match="disk is full"):
            graph.record("u3", "x" * 900)
        with pytest.raises(ServerError, match="disk is full"):
            graph.status()
    server.rlimit(psutil.RLIMIT_FSIZE, original_limit)
    fresh.stop()
    with graphrec.connect(home=tmp_path) as graph:
        assert graph.status()["edges"] == 11
