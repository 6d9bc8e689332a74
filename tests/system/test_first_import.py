"""A large first load builds its store before the server's first start."""

import time

from naive import to_frame
from support import PAIRS

import graphrec
from graphrec.jobs import load
from graphrec.jobs.job import run_job
from graphrec.server.managed import ManagedServer
from graphrec.storage.metadata import State, update_metadata


def finish_import(graph, server, data):
    with run_job(graph.db, server, needs_complete_graph=False) as job:
        load.finish_first_import(job, data, replace=False, start_time=time.time())


def test_new_home_starts_on_imported_store(tmp_path, monkeypatch):
    server, data = ManagedServer(tmp_path), graphrec.read(to_frame(PAIRS))
    assert not load.import_before_first_start(server, data)
    monkeypatch.setattr(load, "MIN_FIRST_IMPORT_EDGES", 1)
    assert load.import_before_first_start(server, data)
    assert not server.has_started() and not load.import_before_first_start(server, data)
    try:
        with graphrec.connect(home=tmp_path) as graph:
            assert graph.status()["state"] == "loading"
            finish_import(graph, server, data)
            status = graph.status()
            assert (status["state"], status["edges"]) == ("ready", len(set(PAIRS)))
            assert not graph.verify(["md"]).mismatches

            # Another command got in between, and replaced the graph.
            graph.load(to_frame([("ann", "tea")]), replace=True)
            update_metadata(graph.db, state=State.LOADING)
            finish_import(graph, server, data)
            assert graph.status()["edges"] == len(set(PAIRS)) + 1
    finally:
        server.stop()


def test_store_is_not_adopted_over_existing_one(tmp_path):
    server, staged_home = ManagedServer(tmp_path), tmp_path / "draft"
    staged_home.mkdir()
    (server.neo4j_home / "data").mkdir(parents=True)
    assert not server.adopt_first_store(staged_home)
    assert staged_home.exists()
