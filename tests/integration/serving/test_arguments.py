import pandas as pd
import pytest
from cases import FILTER_CASES, ID_CASES, TIME_CASES
from naive import to_frame
from support import read_edge_values, run_query_file

from graphrec.errors import InputError


def test_cypher_follows_id_time_and_filter_cases(graph):
    graph.load(to_frame([("a", "x"), ("b", "x"), ("b", "y")]))
    graph.publish("md")

    def filter_bolt_cases(cases):
        return [case for case in cases if type(case[0]) in (str, int, float, bool, list, type(None))]

    for value, text in filter_bolt_cases(ID_CASES):
        if (isinstance(value, int) and abs(value) >= 2**63) or ("\\ud" in ascii(value) and text is None):
            continue  # Bolt cannot carry these
        if text is None:
            with pytest.raises(InputError, match="An id must"):
                run_query_file(graph, "write/record", user=value, item="z")
        else:
            run_query_file(graph, "write/record", user=value, item="z")
            assert graph.remove(text, "z"), value
    for value, seconds in filter_bolt_cases(TIME_CASES):
        run_query_file(graph, "write/record_event", user="t", item="z", time=value, rating=None)
        assert read_edge_values(graph)["t", "z"]["time"] == seconds, value
        graph.remove("t", "z")
    neutral = dict.fromkeys(["skip", "exclude", "allow", "history", "model"]) | {"user": "a", "k": 5}
    for name in ("serve/filtered/recommend", "live/filtered/md"):
        assert [row["item"] for row in run_query_file(graph, name, **neutral, where=None)] == ["y"]
        for stored, condition, matches in FILTER_CASES:
            graph.db.run_write("MATCH (i:Item) SET i.fact = $value", value=stored)
            assert bool(run_query_file(graph, name, **neutral, where={"fact": condition})) == matches, (
                stored,
                condition,
            )
        for where, cause in [({"fact": {"gte": 1}}, "min and max"), ({"fakt": 1}, "No item has the property")]:
            with pytest.raises(InputError, match=cause):
                run_query_file(graph, name, **neutral, where=where)
    graph.load(items=pd.DataFrame({"item": ["y"], "shelf": "toys"}))
    with pytest.raises(InputError, match="holds text"):
        run_query_file(graph, "serve/filtered/recommend", **neutral, where={"shelf": {"min": 1}})
