import re

from support import CYPHER

from graphrec.storage.queries import render_app_queries
from graphrec.storage.schema import Schema


def test_committed_queries_are_current():
    """After a change to a template, run scripts/render_queries.py."""
    committed = {
        path.relative_to(CYPHER).as_posix(): path.read_text("utf-8")
        for path in CYPHER.rglob("*.*")
        if path.name != "README.md"
    }
    assert committed == dict(render_app_queries(Schema(), all_variants=False))


def test_each_query_documents_its_parameters():
    for name, text in render_app_queries(Schema()):
        code = re.sub(r"//.*", "", text)
        assert set(re.findall(r"^//   \$(\w+)", text, re.M)) == set(re.findall(r"\$(\w+)", code)), name
