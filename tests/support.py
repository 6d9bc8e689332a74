"""What several test files share: inputs, ways to reach a graph, and assertions. Fixtures are in conftest.py."""

import io
import json
import logging
import os
import re
import secrets
import subprocess
import sys
from contextlib import closing, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import psutil
import pytest
from naive import Naive, generate_pairs

import graphrec.cli
from graphrec.cli.output import NoticeHandler
from graphrec.data.synthetic import generate_bookshop
from graphrec.scoring.reference import iter_exact_scores
from graphrec.server.settings import DEFAULT_VERSION, VERSIONS, get_requested_version
from graphrec.storage.client import Client
from graphrec.storage.queries import render_app_queries

ROOT = Path(__file__).parents[1]
CYPHER = ROOT / "cypher"
PAIRS = generate_pairs(30, 40, 260)
NAIVE = Naive(PAIRS)


def get_history(user):
    return {item for other_user, item in PAIRS if other_user == user}


def run_query_file(graph, name, **parameters):
    return graph.db.run_write((CYPHER / f"{name}.cypher").read_text("utf-8"), **parameters)


def assert_close(rows, expected):
    assert [row["item"] for row in rows] == [item for item, _ in expected]
    assert [row["score"] for row in rows] == pytest.approx([score for _, score in expected], rel=1e-5, abs=1e-8)


def list_distinct_queries(schema):
    """Shipped queries that between them have every piece of the templates. Planning one takes about a second."""
    redundant = re.compile(
        "serve/(filtered/(?!recommend)|stored|neighbors|unseen)|live/(?!(filtered|explain)/sed|mdsim2|timed/diffusion)"
    )
    queries = render_app_queries(schema, all_variants=False)
    return [(name, text) for name, text in queries if name.endswith(".cypher") and not redundant.match(name)]


def assert_no_scans(graph, schema):
    def iter_operators(plan):
        yield plan["operatorType"]
        yield plan["args"].get("Details", "")  # a subquery inside an expression shows only here
        for child in plan.get("children", []):
            yield from iter_operators(child)

    for name, text in list_distinct_queries(schema):
        if not name.startswith("inspect"):
            with graph.db.open_session("WRITE") as session:
                plan = session.run("EXPLAIN " + text).consume().plan
            assert not [operator for operator in iter_operators(plan) if "Scan" in operator], name


def write_shop(output_directory):
    """Write the files that the examples in the docs and docstrings read. Return the orders."""
    data = generate_bookshop()
    orders = pd.DataFrame(
        {"customer_id": data.users.get_ids(data.edge_user), "sku": data.items.get_ids(data.edge_item)}
    )
    orders["order_date"] = (pd.Timestamp("2026-01-01") + pd.to_timedelta(orders.index * 37 % 300, "D")).astype(str)
    orders.to_csv(output_directory / "orders.csv", index=False)
    products = pd.DataFrame(data.titles.items(), columns=["sku", "name"])
    products.assign(stock=products.index % 5).to_csv(output_directory / "products.csv", index=False)
    (output_directory / "never.txt").write_text("i000\n")
    return orders


def require_tool(is_available, tool):
    if not is_available and not os.environ.get("CI"):
        pytest.skip(f"needs {tool}")


def create_neo4j_container(**options):
    from testcontainers.community.neo4j import Neo4jContainer

    version = get_requested_version() or DEFAULT_VERSION
    container = Neo4jContainer(f"neo4j:{version}-community", password=secrets.token_hex(16), **options)
    container.with_env("NEO4J_dbms_usage__report_enabled", "false")
    if version != VERSIONS["5.26"]:
        container.with_env("NEO4J_db_query_default__language", "CYPHER_25")
        container.with_env("NEO4J_dbms_fleet__manager_enabled", "false")
        container.with_env("NEO4J_server_fleet__discovery_enabled", "false")
    container.ports = {"7687": ("127.0.0.1", None)}  # `with_bind_ports` cannot name an interface
    return container


def clear_database(address):
    with closing(Client(address)) as db:
        db.run_write("MATCH ()-[r]->() DELETE r")
        db.run_write("MATCH (n) DELETE n")


@contextmanager
def _log_like_command():
    log = logging.getLogger("graphrec")
    level = log.level
    log.setLevel(logging.INFO)
    try:
        with patch.multiple(log, handlers=[NoticeHandler()], propagate=False):
            yield
    finally:
        log.setLevel(level)


class Cli:
    """The real command. It runs in this process, which saves a second of imports, unless `own_process` is set.

    Set it where the interpreter's start matters (PYTHON… variables, imports, plugins), or a library keeps what it
    first read from the environment.
    """

    def __init__(self, own_process=False, **environment):
        self.own_process, self.environment = own_process, environment

    def start_process(self, *arguments, **environment):
        return subprocess.Popen(
            [sys.executable, "-m", "graphrec", *map(str, arguments)],
            env=os.environ | self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, code=0, **environment):
        run = self._run_in_subprocess if self.own_process else self._run_in_process
        status, out, err = run(arguments, environment)
        assert "Traceback" not in err, err
        assert status == code, err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def _run_in_subprocess(self, arguments, environment):
        process = self.start_process(*arguments, **environment)
        out, err = process.communicate()
        return process.returncode, out, err

    def _run_in_process(self, arguments, environment):
        with (
            patch.dict(os.environ, self.environment | environment),
            redirect_stdout(io.StringIO()) as out,
            redirect_stderr(io.StringIO()) as err,
            _log_like_command(),
            pytest.raises(SystemExit) as caught,
        ):
            graphrec.cli.run([str(argument) for argument in arguments])
        return caught.value.code or 0, out.getvalue(), err.getvalue()

    def run_json(self, *arguments, **environment):
        return json.loads(self(*arguments, "--format", "json", **environment).stdout)


def drop_schema(graph):
    for kind in ("CONSTRAINT", "INDEX"):
        for row in graph.db.run_read(f"SHOW {kind} YIELD name, type WHERE type <> 'LOOKUP'"):
            graph.db.run_write(f"DROP {kind} `{row['name']}`")


def read_snapshot(graph):
    nodes = graph.db.run_read("MATCH (n:User|Item) RETURN labels(n) AS l, properties(n) AS p ORDER BY l, n.id")
    edges = graph.db.run_read("MATCH (u)-[r]->(i) RETURN u.id AS u, i.id AS i, properties(r) AS p ORDER BY u, i")
    return nodes, edges


def read_edge_values(graph):
    return {(edge["u"], edge["i"]): edge["p"] for edge in read_snapshot(graph)[1]}


def assert_equal_but_for_ties(data, scorer, query, ranking):
    """Assert that `ranking` has the exact scores at each position, and ranks within their groups of near ties."""
    exact = np.array(list(iter_exact_scores(data, scorer, query)))
    for row, (items, scores) in enumerate(ranking.iter_lists()):
        listable = np.sort(exact[row][exact[row] > -np.inf])[::-1]
        tolerance = 2e-5 * np.abs(listable).max(initial=0) + 1e-6 * scorer.signed
        assert len(set(items)) == len(items) == min(query.k, len(listable))
        np.testing.assert_allclose(scores, exact[row, items], rtol=0, atol=tolerance)
        np.testing.assert_allclose(scores, listable[: len(items)], rtol=0, atol=tolerance)
        for item, rank in zip(query.test_items[row], ranking.ranks[query.test_items.row_indices == row], strict=True):
            item_score = exact[row, item]
            if item_score == -np.inf:
                assert rank == (len(listable) + 1 + len(data.items) - len(query.seen[row])) / 2
            else:
                assert (listable > item_score + tolerance).sum() < rank <= (listable >= item_score - tolerance).sum()


def get_pairs(data):
    return list(zip(data.users.get_ids(data.edge_user), data.items.get_ids(data.edge_item), strict=True))


def find_processes(home):
    return [
        process
        for process in psutil.process_iter(["cmdline"])
        if f"--home-dir={home}" in " ".join(process.info["cmdline"] or [])
    ]


@contextmanager
def run_before_first_call(owner, name, action):
    """Run `action` once, just before the first call of a function."""
    real, pending = getattr(owner, name), [action]

    def call_after_action(*arguments, **keywords):
        if pending:
            pending.pop()()
        return real(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, call_after_action)
        yield
    assert not pending
