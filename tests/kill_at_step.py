"""Run the real command, which sends itself SIGKILL just before a chosen step.

    python kill_at_step.py STEP NAMING CALL ONE_TRANSACTION_EDGES ARGUMENTS…

STEP is a function (`pathlib.Path.replace`), or a template whose query is about to be sent (`load/create_edges`). The
command dies at its CALLth use. Of a function's calls, only those count whose arguments contain the text NAMING.
"""

import itertools
import os
import pkgutil
import signal
import sys

from graphrec.cli import main
from graphrec.jobs import load
from graphrec.storage import client


def kill_before(function, is_counted, fatal_call):
    owner_name, _, name = function.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    original, calls = getattr(owner, name), itertools.count(1)

    def kill_or_call(*arguments, **keywords):
        if is_counted(arguments) and next(calls) == fatal_call:
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **keywords)

    setattr(owner, name, kill_or_call)


def collect_rendered_queries(template):
    """A set that gains each query that is rendered from the template."""
    queries, render = set(), client.render_template

    def render_and_record(schema, name, **context):
        query = render(schema, name, **context)
        if name == template:
            queries.add(query)
        return query

    client.render_template = render_and_record
    return queries


if __name__ == "__main__":
    step, argument_text, call, one_transaction_edges = sys.argv[1:5]
    del sys.argv[1:5]
    load.MAX_TRANSACTION_EDGES = int(one_transaction_edges)
    if "/" in step:
        queries = collect_rendered_queries(step)
        kill_before("graphrec.storage.client._fetch_records", lambda arguments: arguments[1] in queries, int(call))
    else:
        kill_before(step, lambda arguments: argument_text in str(arguments), int(call))
    main()
