"""The upgrade of a managed home from Neo4j 5.26 to 2026. Each test covers several steps, since starts are slow."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import neo4j
import pytest
from stored_fixtures import extract_home
from support import ROOT, Cli, find_processes

from graphrec.errors import ServerError
from graphrec.server import upgrade
from graphrec.server.java import run_admin_tool, terminate_processes
from graphrec.server.managed import MIN_FREE_BYTES, ManagedServer
from graphrec.server.settings import DEFAULT_VERSION, LTS_VERSION

COUNT_NODES = "MATCH (n) RETURN count(n)"


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A stopped 5.26 home with a graph, as an older graphrec wrote it."""
    monkeypatch.delenv("GRAPHREC_NEO4J", raising=False)
    server = ManagedServer(extract_home("b3d9111", tmp_path))
    yield server
    server.stop()


def query_values(address, query, database="neo4j"):
    with neo4j.GraphDatabase.driver(address.uri, auth=(address.username, address.password)) as driver:
        return [record[0] for record in driver.execute_query(query, database_=database).records]


def get_server_version(address):
    with neo4j.GraphDatabase.driver(address.uri, auth=(address.username, address.password)) as driver:
        return driver.get_server_info().agent.removeprefix("Neo4j/")


def kill_start_before(server, function, argument_text=""):
    """Run `db start`, which gets SIGKILL before it calls `function` with `argument_text`. Return its stderr."""
    command = [sys.executable, ROOT / "tests" / "kill_at_step.py", function, argument_text, "1", "0", "db", "start"]
    result = subprocess.run(
        command, env=os.environ | {"GRAPHREC_HOME": str(server.home)}, capture_output=True, text=True
    )
    assert result.returncode == -signal.SIGKILL, result.stderr
    return result.stderr


def kill_server(server):
    assert terminate_processes(f"--home-dir={server.neo4j_home}", kill=True)


def wait_for_port(port, timeout=120):
    deadline = time.monotonic() + timeout
    while True:
        try:
            socket.create_connection(("127.0.0.1", port)).close()
            return
        except ConnectionRefusedError:
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_upgrade_survives_sigkill_at_each_step(server, tmp_path, monkeypatch, caplog, request):
    cli, backup_path = Cli(GRAPHREC_HOME=str(server.home)), server.upgrade_backup_path
    staging_directory = server.neo4j_home / upgrade.STAGING_DIRECTORY_NAME

    # Killed after the dump, then during a second one: the store stays on 5.26.
    assert str(backup_path) in kill_start_before(server, "graphrec.server.managed.ManagedServer._record_store_version")
    stale_backup = backup_path.read_bytes()
    kill_start_before(server, "pathlib.Path.chmod", "neo4j.dump")
    assert list(staging_directory.iterdir()) and backup_path.read_bytes() == stale_backup

    # Without disk space for the backup, 5.26 starts. It keeps serving once there is space.
    with monkeypatch.context() as patch:
        disk_usage = shutil.disk_usage(tmp_path)._replace(free=MIN_FREE_BYTES + 1)
        patch.setattr(shutil, "disk_usage", lambda _: disk_usage)
        address = server.start()
    assert "postponed" in caplog.text and "Free some space" in caplog.text and not staging_directory.exists()
    assert cli.run_json("db", "start")["version"] == get_server_version(address) == server.version == LTS_VERSION

    # These writes are only in the transaction log when 5.26 is killed.
    query_values(address, "CREATE USER app SET PASSWORD 'app-password' CHANGE NOT REQUIRED", "system")
    query_values(address, "CREATE (:Note)")
    node_count = query_values(address, COUNT_NODES)
    kill_server(server)

    # Killed during the first 2026 start. The orphaned server converts the store, and is killed too.
    http_port = int(address.http.rpartition(":")[2])
    assert "delete it" in kill_start_before(server, "graphrec.server.managed._wait_until_listening", f", {http_port}, ")
    backup = backup_path.read_bytes()
    assert backup != stale_backup and backup_path.stat().st_mode & 0o777 == 0o600
    assert json.loads((server.neo4j_home / "state.json").read_text())["series"] == "2026"
    wait_for_port(http_port)
    kill_server(server)
    assert "cannot open" in cli("db", "start", code=1, GRAPHREC_NEO4J="5.26").stderr

    assert server.start() == address and get_server_version(address) == DEFAULT_VERSION
    assert query_values(replace(address, username="app", password="app-password"), COUNT_NODES) == node_count
    assert query_values(address, "SHOW DATABASE neo4j YIELD defaultLanguage", "system") == ["CYPHER 5"]
    assert backup_path.read_bytes() == backup and str(backup_path) in cli("db", "status").stderr
    assert "cannot open" in cli("db", "backup", tmp_path / "new.dump", code=1, GRAPHREC_NEO4J="5.26").stderr
    assert server.is_running()
    server.stop()

    # The documented rollback: restore the backup into a new 5.26 home.
    rollback_server = ManagedServer(tmp_path / "rollback")
    request.addfinalizer(rollback_server.stop)
    cli("db", "restore", backup_path, GRAPHREC_HOME=str(rollback_server.home), GRAPHREC_NEO4J="5.26")
    assert get_server_version(rollback_server.get_address()) == LTS_VERSION
    assert query_values(rollback_server.get_address(), COUNT_NODES) == node_count


def test_concurrent_starts_upgrade_pending_first_store_once(server, tmp_path):
    """The home is that of a 5.26 import that was killed before its first start: `accepted`, and no state.json."""
    (server.neo4j_home / "accepted").mkdir()
    (server.neo4j_home / "data").replace(server.neo4j_home / "accepted" / "data")
    (server.neo4j_home / "state.json").unlink()
    cli = Cli(GRAPHREC_HOME=str(server.home))
    commands = [cli.start_process("db", "start") for _ in range(2)]
    stderr = "".join(command.communicate()[1] for command in commands)
    assert [command.returncode for command in commands] == [0, 0], stderr
    assert stderr.count("Upgrading the store") == 1 and len(find_processes(server.home)) == 1
    assert get_server_version(server.get_address()) == DEFAULT_VERSION
    assert query_values(server.get_address(), "MATCH (n:User) RETURN count(n) > 0") == [True]
    with server.upgrade_backup_path.open("rb") as dump:
        run_admin_tool(tmp_path / "loaded", DEFAULT_VERSION, "database", "load", "neo4j", "--from-stdin", stdin=dump)


@pytest.mark.parametrize("has_series_file", [True, False], ids=["current graphrec", "older graphrec"])
def test_killed_first_2026_start_is_not_treated_as_lts(tmp_path, monkeypatch, has_series_file):
    monkeypatch.delenv("GRAPHREC_NEO4J", raising=False)
    server = ManagedServer(tmp_path)
    kill_start_before(server, "subprocess.Popen", "--home-dir")
    (server.neo4j_home / ("conf/neo4j.conf" if has_series_file else "series")).unlink()
    monkeypatch.setenv("GRAPHREC_NEO4J", "5.26")
    with pytest.raises(ServerError, match="cannot open"):
        server.start()
