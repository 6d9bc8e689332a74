"""One real Neo4j for each worker, in a container or a home of its own, and never the user's."""

import os
from pathlib import Path

import docker
import pytest
from hypothesis import HealthCheck, settings
from support import Cli, clear_database, create_neo4j_container

import graphrec
from graphrec.server.address import Address
from graphrec.server.managed import ManagedServer
from graphrec.server.settings import render_neo4j_conf

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# The jars have been checked against the lock already.
JAVA_OPTIONS = "-XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
# Most servers exit before the optimizing compiler pays. The shared one plans enough queries to gain a third by it.
SHORT_LIVED_OPTIONS = f"{JAVA_OPTIONS} -XX:TieredStopAtLevel=1"
# Neo4j plans a query again once the graph's size has changed much, which here is in nearly every test.
KEEP_PLANS = "dbms.cypher.min_replan_interval=1h\n"
# The slowest files start first, so that the workers finish together.
SLOWEST_FILES = (
    "shipped_queries",
    "server_upgrade",
    "attach",
    "upgrade",
    "docs",
    "crash_recovery",
    "store_swaps",
    "month",
)


def pytest_collection_modifyitems(items):
    priorities = {f"test_{name}.py": priority for priority, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: priorities.get(item.path.name, len(SLOWEST_FILES)))


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("NEO4J_")]:
            patch.delenv(name)
        patch.setenv("GRAPHREC_HOME", str(tmp_path_factory.mktemp("unused-home")))
        patch.setenv("JAVA_TOOL_OPTIONS", SHORT_LIVED_OPTIONS)
        patch.setattr(
            "graphrec.server.managed.render_neo4j_conf", lambda *arguments: render_neo4j_conf(*arguments) + KEEP_PLANS
        )
        yield


def _is_docker_available():
    try:
        return docker.from_env(timeout=5).ping()
    except docker.errors.DockerException, OSError:
        return False


@pytest.fixture(scope="session")
def managed(tmp_path_factory, _isolated):
    """A managed server. One in GRAPHREC_TEST_HOME stays up between runs, and keeps its query plans."""
    if home := os.environ.get("GRAPHREC_TEST_HOME"):
        yield ManagedServer(home)
        return
    server = ManagedServer(tmp_path_factory.mktemp("home with spaces é"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def address(request):
    if not _is_docker_available():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("JAVA_TOOL_OPTIONS", JAVA_OPTIONS)
            address = request.getfixturevalue("managed").start()
        yield address
        return
    with create_neo4j_container() as container:
        yield Address(container.get_connection_url(), password=container.password)


@pytest.fixture
def graph(address):
    """An empty database."""
    clear_database(address)
    with graphrec.connect(address.uri, password=address.password) as graph:
        yield graph


@pytest.fixture(scope="session")
def datasets():
    if not os.environ.get("GRAPHREC_DATA"):
        pytest.skip("GRAPHREC_DATA does not name the folder of public data sets")
    return Path(os.environ["GRAPHREC_DATA"]).resolve()


@pytest.fixture
def write(tmp_path):
    def write_file(content, name="edges.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write_file


@pytest.fixture
def cli(graph, address):
    return Cli(NEO4J_URI=address.uri, NEO4J_PASSWORD=address.password)
