import time

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from cases import ID_CASES, TIME_CASES
from hypothesis import given
from hypothesis import strategies as st

from graphrec.data.id_index import IdIndex, normalize_id
from graphrec.data.interactions import Interactions
from graphrec.data.timestamps import DAY, find_latest_inlier, parse_timestamp
from graphrec.errors import InputError
from graphrec.io.readers import read

START = 1_293_840_000  # of 2011
YEAR = START + np.arange(0, 365 * DAY, 3600.0)


def read_id_from_network(value):
    network = nx.Graph([("u", "i")])
    nx.set_node_attributes(network, {"u": {"bipartite": 0, "id": value}, "i": {"bipartite": 1}})
    return next(iter(read(network).users))


@pytest.mark.parametrize(("value", "text"), [*ID_CASES, (np.int8(7), "7"), (np.float32(501), "501"), (pd.NA, None)])
def test_ids_from_python_follow_cases(value, text):
    for convert in (lambda: normalize_id(value, "user"), lambda: read_id_from_network(value)):
        if text is None:
            with pytest.raises(InputError, match="user"):
                convert()
        else:
            assert convert() == text


def test_ids_from_frames_follow_cases():
    for value, text in ID_CASES:
        frame = pd.DataFrame({"user": [value], "item": ["i"]})
        if text is None:
            with pytest.raises(InputError):
                read(frame)
        else:
            assert list(read(frame, missing_id="").users) == [text]  # a column of only "NA" is refused by default


def test_times_follow_cases_on_every_interface(write):
    for value, seconds in TIME_CASES:
        assert parse_timestamp(value) == seconds
        assert read(write(f"user,item,time\nu,i,{value}\n")).values["time"].tolist() == [seconds]
        if isinstance(value, int):  # as an edge may hold it
            first = np.zeros(1, np.int32)
            stored = Interactions.from_rows(IdIndex(["u"]), IdIndex(["i"]), first, first, time=np.array([float(value)]))
            assert stored.values["last_time"].tolist() == [seconds]


@pytest.mark.parametrize("value", [None, True, float("nan"), "soon", pd.NaT, 10**30])
def test_invalid_time_is_refused(value):
    with pytest.raises(InputError, match="is not a time"):
        parse_timestamp(value)


@given(st.lists(st.integers(200, 40_000), min_size=1, max_size=30), st.booleans())
def test_outlier_times_do_not_move_now(days_ahead, with_a_zero):
    times = np.concatenate([YEAR, YEAR[-1] + DAY * np.array(days_ahead), [np.nan, 0 if with_a_zero else START]])
    assert find_latest_inlier(times) == YEAR[-1]


def test_sparse_tails_and_closures_move_now():
    for days in ([1, 5, 20, 60, 150], [14], [120, 121]):
        tail = YEAR[-1] + DAY * np.array(days)
        assert find_latest_inlier(np.concatenate([YEAR, tail])) == tail[-1]
    yearly = START + 365.0 * DAY * np.arange(10)
    assert find_latest_inlier(yearly) == yearly[-1]
    reopened = np.concatenate([YEAR, YEAR[:500] + 1000 * DAY])
    assert find_latest_inlier(reopened) == reopened[-1]


def test_now_never_exceeds_clock():
    clock = time.time()
    assert find_latest_inlier(np.array([clock, *[clock + 2 * DAY] * 100])) == clock
