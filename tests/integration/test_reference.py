"""The public docstrings are complete, their examples run, and the generated reference pages are current."""

import doctest
import inspect
import os
import runpy
from annotationlib import Format
from unittest.mock import patch

import pytest
from support import ROOT, clear_database, write_shop

import graphrec
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.methods.registry import DEFINITIONS

SCRIPT = runpy.run_path(ROOT / "scripts" / "write_reference.py")
PUBLIC_API = dict(SCRIPT["iter_public_api"]())
EXAMPLES = [name for name, member in PUBLIC_API.items() if ">>>" in (inspect.getdoc(member) or "")]
GRAPH_EXAMPLES = [name for name in EXAMPLES if name == "connect" or name.partition(".")[0] == "Graph"]


@pytest.mark.parametrize("file_name", ["python.md", "cli.md"])
def test_generated_page_is_current(file_name):
    text = (SCRIPT["REFERENCE_DIRECTORY"] / file_name).read_text("utf-8")
    assert text == SCRIPT["RENDERERS"][file_name](), "Run scripts/write_reference.py."


def test_cli_reference_lists_subcommands_and_lists_shared_options_once():
    text = SCRIPT["render_cli_reference"]()
    assert "\n### graphrec db start\n" in text
    assert text.count("| `--user-col ") == 1


def find_missing_sections(function):
    signature, required_sections = inspect.signature(function, annotation_format=Format.STRING), ["Example"]
    if signature.parameters.keys() - {"self"}:
        required_sections.append("Args")
    if signature.return_annotation != "None":
        required_sections.append("Returns")
    return [section for section in required_sections if f"\n{section}:\n" not in (inspect.getdoc(function) or "")]


def test_every_public_function_is_documented():
    missing = {name: find_missing_sections(member) for name, member in PUBLIC_API.items() if inspect.isfunction(member)}
    assert "Graph.recommend" in missing
    assert {name: sections for name, sections in missing.items() if sections} == {}


def run_example(name, **global_variables):
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(PUBLIC_API[name]), {"graphrec": graphrec, **global_variables}, name, None, 0
    )
    report = []
    with patch.dict(DEFINITIONS), patch.dict(EXPERTISE_MEASURES):  # undoes any registration by the example
        doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    assert not report, "".join(report)


@pytest.fixture
def shop_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_shop(tmp_path)


@pytest.mark.parametrize("name", [name for name in EXAMPLES if name not in GRAPH_EXAMPLES])
def test_file_example_runs(name, shop_directory):
    run_example(name)


@pytest.fixture(scope="module")
def initial_snapshots():
    """A list that holds the graph's snapshot after setup, so that read-only examples can share one load."""
    return []


def read_snapshot(graph):
    return graph.db.run_read("MATCH (n) RETURN n{.*} AS node, [(n)-[r]->() | r{.*}] AS edges ORDER BY elementId(n)")


@pytest.mark.parametrize("name", GRAPH_EXAMPLES)
def test_graph_example_runs(name, shop_directory, address, initial_snapshots):
    with patch.dict(os.environ, NEO4J_URI=address.uri, NEO4J_PASSWORD=address.password), graphrec.connect() as graph:
        if read_snapshot(graph) not in initial_snapshots:
            clear_database(address)
            graph.load("orders.csv", items="products.csv")
            graph.publish("md")
            initial_snapshots[:] = [read_snapshot(graph)]
        run_example(name, graph=graph)
