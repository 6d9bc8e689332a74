"""Shared helpers: a temporary server, and timing."""

import tempfile
import time
from contextlib import contextmanager

import graphrec
from graphrec.server.managed import ManagedServer


@contextmanager
def open_temporary_graph():
    with tempfile.TemporaryDirectory() as home:
        try:
            with graphrec.connect(home=home) as graph:
                yield graph
        finally:
            ManagedServer(home).stop()


def measure_seconds(function, *arguments, **keywords):
    start = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start
