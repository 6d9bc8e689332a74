import json
import os
import shutil
import subprocess

import pytest
from naive import FIGURE_1, to_frame
from support import ROOT, clear_database, require_tool

import graphrec

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run_example(managed):
    address = managed.start()
    clear_database(managed.start())
    with graphrec.connect(home=managed.home) as graph:
        graph.load(to_frame(FIGURE_1))
        graph.publish("md")
    environment = os.environ | {
        "NEO4J_URI": address.uri,
        "NEO4J_HTTP": address.http,
        "NEO4J_PASSWORD": address.password,
    }
    return lambda *command: [
        (row["item"], row["source"]) for row in json.loads(subprocess.check_output(command, env=environment))
    ]


def test_node_example_records_and_recommends(run_example):
    require_tool((EXAMPLES / "node" / "node_modules").is_dir(), "`npm install` in examples/node")
    assert run_example("node", EXAMPLES / "node" / "app.js", "u3")[-1] == ("i5", "stored")
    assert run_example("node", EXAMPLES / "node" / "app.js", "u3", "i2") == [("i3", "neighbors"), ("i5", "neighbors")]


def test_curl_example_recommends(run_example):
    require_tool(shutil.which("curl") and shutil.which("jq"), "curl and jq")
    assert run_example("bash", EXAMPLES / "curl.sh", 'O"Brien')[0] == ("i1", "popular")
