import ipaddress
import json
import shlex

import pytest
import yaml
from support import ROOT, Cli, find_processes

import graphrec
from graphrec.errors import ServerError
from graphrec.server import jars
from graphrec.server.settings import DEFAULT_VERSION, VERSIONS, render_neo4j_conf


def test_server_is_private_and_reports_to_no_one(managed):
    address = managed.start()
    (process,) = find_processes(managed.home)
    hosts = [ipaddress.ip_address(connection.laddr.ip) for connection in process.net_connections()]
    assert hosts and all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts)
    assert (managed.neo4j_home / "password").stat().st_mode & 0o077 == 0
    assert address.password not in " ".join(process.cmdline())
    with graphrec.connect(home=managed.home) as graph:
        settings = {row["name"]: row["value"] for row in graph.db.run_read("SHOW SETTINGS YIELD name, value")}
        (component,) = graph.db.run_read(
            "CALL dbms.components() YIELD name, versions WHERE name = 'Neo4j Kernel' RETURN *"
        )
    assert settings["dbms.usage_report.enabled"] == settings["client.allow_telemetry"] == "false"
    assert "WARNING" not in (managed.neo4j_home / "console.log").read_text()  # Java's, on native access and Unsafe
    cli = Cli(GRAPHREC_HOME=str(managed.home))
    status = {"running": True, "uri": address.uri, "http": address.http, "username": "neo4j", "database": "neo4j"}
    status["version"] = component["versions"][0]
    assert cli.run_json("db", "status") == status
    assert cli.run_json("db", "status", "--show-password") == status | {"password": address.password}


def test_demo_uses_own_server_and_concurrent_starts_share_it(graph, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda _: True)
    cli.environment["GRAPHREC_HOME"] = str(tmp_path)
    try:
        starts = [cli.start_process("--demo", "db", "start", "--format", "json") for _ in range(2)]
        first, second = (json.loads(start.communicate()[0]) for start in starts)
        assert first == second and first["running"] and len(find_processes(tmp_path)) == 1
        tour = cli("demo").stdout
        assert all(heading in tour for heading in ("has read", "Plain diffusion", "ExTrA", "SED", "agrees"))
        suggested = [line.partition("graphrec ")[2] for line in tour.splitlines() if "graphrec --demo" in line]
        assert suggested[-1] == "--demo db stop"
        for command in suggested:
            cli(*shlex.split(command))
        assert find_processes(tmp_path) == []
        assert graph.db.run_read("MATCH (n) RETURN n") == []
    finally:
        cli("--demo", "db", "stop")


def test_damaged_jar_is_downloaded_again_and_wrong_checksum_refused(tmp_path):
    jar = min(jars.read_locked_jars(VERSIONS["5.26"]), key=lambda jar: jar.size)
    (tmp_path / jar.filename).write_bytes(b"damaged")
    (path,) = jars.fetch_jars([jar], tmp_path)
    assert path.stat().st_size == jar.size
    with pytest.raises(ServerError, match="SHA-256"):
        jars.fetch_jars([jar._replace(sha256="0" * 64)], tmp_path / "other")
    assert list((tmp_path / "other").rglob("*.jar")) == []


def test_compose_matches_managed_version_and_disables_reporting():
    service = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["neo4j"]
    assert service["image"] == f"neo4j:{DEFAULT_VERSION}-community"
    for setting in (
        "dbms.usage_report.enabled",
        "client.allow_telemetry",
        "dbms.fleet_manager.enabled",
        "server.fleet_discovery.enabled",
    ):
        assert f"{setting}=false\n" in render_neo4j_conf(DEFAULT_VERSION, 1, 2)
        assert service["environment"]["NEO4J_" + setting.replace("_", "__").replace(".", "_")] == "false"
