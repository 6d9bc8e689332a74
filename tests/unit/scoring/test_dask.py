import os
import signal
import socket

import numpy as np
import pytest
from distributed import LocalCluster

import graphrec
from graphrec.data.synthetic import generate_long_tail

DATA = generate_long_tail(4000, 1500, 60_000)


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}  # the scheduler serves HTTP even so
    with LocalCluster(n_workers=2, threads_per_worker=1, processes=True, scheduler_kwargs=quiet, **loopback) as cluster:
        yield cluster


@pytest.mark.parametrize("method", ["mdsim2", "sed:time=fast", "spectral:rank=8,time=usual", "trending"])
def test_distributed_lists_equal_local_lists(cluster, method):
    data = DATA.with_values(time=1.6e9 + np.random.default_rng(0).integers(10**7, size=len(DATA)))
    distributed_result = graphrec.recommend_all(data, method, scheduler=cluster.scheduler_address)
    assert list(distributed_result) == list(graphrec.recommend_all(data, method))


def test_evaluation_survives_worker_kill(cluster):
    worker_pid, splits_seen = next(iter(cluster.workers.values())).pid, []

    def score_by_degree(train):
        splits_seen.append(train)
        if len(splits_seen) == 2:
            os.kill(worker_pid, signal.SIGKILL)
        return lambda users: [train.item_degree] * len(users)

    methods = ["md", score_by_degree, "sed:alpha=-0.8/0", "popular"]
    distributed_result = graphrec.evaluate(DATA, methods, repeats=4, scheduler=cluster.scheduler_address)
    assert len(splits_seen) == 4
    assert distributed_result.summary == graphrec.evaluate(DATA, methods, repeats=4).summary


def test_unreachable_scheduler_is_reported():
    with socket.socket() as own, pytest.raises(graphrec.GraphrecError, match="Cannot connect to a Dask scheduler"):
        own.bind(("127.0.0.1", 0))
        graphrec.evaluate(DATA, "md", scheduler=f"tcp://127.0.0.1:{own.getsockname()[1]}")
