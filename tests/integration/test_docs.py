"""Each page's `sh` and `python` examples run in order on a synthetic shop, and its links resolve."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, clear_database, drop_schema, write_shop

from graphrec.methods.registry import DEFINITIONS

DOCS_PAGES = sorted(ROOT.glob("docs/**/*.md"))
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "cypher" / "README.md", *DOCS_PAGES]
EXAMPLE_BLOCK = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.M | re.S)
FENCED_BLOCK = re.compile(r"^```.*?^```", re.M | re.S)
RELATIVE_LINK = re.compile(r"\]\((?!https:)([^)#]*)#?([^)]*)\)")
# A command that needs only word splitting from the shell, so it can run in the test's process.
PLAIN_COMMAND = re.compile(r"graphrec( ([\w.,:=/-]+|'[^']*'))+")
CREATE_EXISTING_GRAPH = """
UNWIND $rows AS row
MERGE (c:Customer {customerId: toInteger(substring(row.customer_id, 1))})
MERGE (p:Product {sku: row.sku, name: row.sku})
CREATE (c)-[:PLACED]->(:Order {placedAt: date(row.order_date)})-[:CONTAINS]->(p)
"""


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text("utf-8"))


def read_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    headings = re.findall(r"^#+ (.+)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def read_links(page):
    """Return the target path and the anchor, which may be empty, of each relative link in `page`."""
    links = RELATIVE_LINK.findall(read_prose(page))
    return [((page.parent / path if path else page).resolve(), anchor) for path, anchor in links]


def run_subprocess(command, environment):
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, command[-1] + process.stderr


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE_BLOCK.search(page.read_text("utf-8"))], ids=get_page_id
)
def test_examples_run(page, graph, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    orders = write_shop(tmp_path)
    for directory in ("cypher", "examples"):
        (tmp_path / directory).symlink_to(ROOT / directory)
    environment = os.environ | cli.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in EXAMPLE_BLOCK.findall(page.read_text("utf-8")):
        if code.startswith("# shop.toml"):
            (tmp_path / "shop.toml").write_text(code)
            clear_database(graph.db.address)
            drop_schema(graph)
            graph.db.run_write(CREATE_EXISTING_GRAPH, rows=orders[:1500].to_dict("records"))
        elif language == "python":
            run_subprocess([sys.executable, "-c", code], environment)
        elif language == "sh":
            script = code.replace("uv run ", "")
            if all(PLAIN_COMMAND.fullmatch(line) for line in script.splitlines()):
                for line in script.splitlines():
                    cli(*shlex.split(line)[1:])
            else:
                run_subprocess(["bash", "-euc", script], environment)


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_and_anchors_resolve(page):
    broken_links = [
        (target, anchor)
        for target, anchor in read_links(page)
        if not target.exists() or (anchor and anchor not in read_anchors(target))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    targets = {target for target, _ in read_links(ROOT / "README.md")}
    assert [page for page in DOCS_PAGES if page.resolve() not in targets] == []


def test_every_method_is_documented():
    text = (ROOT / "docs" / "reference" / "methods.md").read_text("utf-8")
    assert [name for name in DEFINITIONS if f"`{name}`" not in text] == []
