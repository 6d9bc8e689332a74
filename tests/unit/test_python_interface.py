"""Argument types, explicit splits, and process-wide state in the Python interface."""

import io
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pandas as pd
import polars as pl
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import graphrec
from graphrec.data.synthetic import generate_long_tail
from graphrec.errors import InputError
from graphrec.graph import Graph
from graphrec.scoring.spectral import compute_top_eigenpairs


def build_frame(pairs, columns=("user", "item")):
    return pd.DataFrame([list(pair) for pair in pairs.split()], columns=list(columns))


TRAIN = "ax bx cx by cy cz"  # item degrees: x 3, y 2, z 1
INVALID_IDS = [
    (pd.DataFrame({"sku": ["y"]}), r"DataFrame with the columns \['sku'\]"),
    (pl.DataFrame({"sku": ["y"], "stock": [1]}), r"DataFrame with the columns \['sku', 'stock'\]"),
    (b"5", "bytes b'5'"),
    (bytearray(b"5"), "bytes b'5'"),
    (memoryview(b"5"), "bytes b'5'"),
    ([b"5"], "b'5' cannot be the id"),
    ({"sku": ["y"]}, "got the dict"),
    (io.StringIO("y\n"), "got the StringIO"),
]


@pytest.fixture(scope="module")
def model():
    return graphrec.fit(build_frame(TRAIN), "md")


def get_items(rows):
    return [row["item"] for row in rows]


@pytest.mark.parametrize(("ids", "message"), INVALID_IDS)
def test_invalid_id_collections_raise_input_error(model, ids, message):
    graph = Graph.__new__(Graph)  # arguments are validated before any query
    graph.db = None
    for subject in (model, graph):
        for keyword in ("users", "history", "exclude", "allow"):
            with pytest.raises(InputError, match=message):
                subject.recommend(**{"users": "a", keyword: ids})
        with pytest.raises(InputError, match=message):
            subject.rerank("a", ids)
    with pytest.raises(InputError, match=message):
        model.score("a", ids)
    with pytest.raises(InputError, match=message):
        graphrec.fit(build_frame(TRAIN), "md", {"exclude": ids})


@pytest.mark.parametrize(
    "ids", ["y", {"y"}, pd.Series(["y"]), pl.Series(["y"]), np.array(["y"]), np.array("y"), np.str_("y")]
)
def test_id_collections_give_their_values(model, ids):
    assert get_items(model.recommend("a", exclude=ids)) == ["z"]


def test_recommend_without_arguments_returns_fallback(model):
    expected = [(None, item, "popular") for item in "xyz"]
    assert [(row["user"], row["item"], row["source"]) for row in model.recommend()] == expected
    assert model.recommend([]) == []


@pytest.mark.parametrize("wrap", [lambda pair: [pair], lambda pair: pair, lambda pair: iter([list(pair)])])
def test_evaluate_accepts_train_test_pair(wrap):
    # The top unseen item is y for a (a miss) and z for b (a hit).
    pair = (build_frame(TRAIN), build_frame("az bz"))
    (row,) = graphrec.evaluate(methods="popular", split=wrap(pair), k=1, metrics="recall")
    assert row["recall"] == 0.5


def test_evaluate_matches_users_across_pairs():
    columns = ("left", "right")
    parts = [(TRAIN, "az bz"), ("bx cx cy dx dy dz", "by cz")]  # the second has no user a, and two hits
    pairs = [(build_frame(train, columns), build_frame(test, columns)) for train, test in parts]
    result = graphrec.evaluate(None, "popular", split=pairs, k=1, metrics="recall", user_col="left", item_col="right")
    assert [row["recall"] for row in result.tables["runs"]] == [0.5, 1]
    assert {row["user"]: row["recall"] for row in result.per_user()} == {"a": 0, "b": 1, "c": 1}


def test_each_pair_scores_like_explicit_test_set():
    pairs = [(build_frame(TRAIN), build_frame("az bz")), (build_frame("dx ex ey fx fy fw"), build_frame("dy ew"))]
    runs = graphrec.evaluate(None, "md", split=pairs, k=2).tables["runs"]
    for run, (train, test) in zip(runs, pairs, strict=True):
        (expected,) = graphrec.evaluate(train, "md", test=test, k=2).tables["runs"]
        assert run | {"split": 1} == pytest.approx(expected, nan_ok=True)


def test_save_splits_does_not_overwrite_pair_files(tmp_path):
    (tmp_path / "split-1").mkdir()
    paths = (tmp_path / "split-1/train.csv", tmp_path / "split-1/test.csv")
    for path, pairs in zip(paths, (TRAIN, "az"), strict=True):
        build_frame(pairs).to_csv(path, index=False)
    with pytest.raises(InputError, match="overwrite an input"):
        graphrec.evaluate(None, "md", split=[paths], save_splits=tmp_path)


@pytest.mark.parametrize("split", [[], 3, [(np.arange(2), np.arange(2, 4))], [("a", "b", "c")], [("a", None)], None])
def test_invalid_splits_raise_input_error(split):
    with pytest.raises(InputError, match="`split`"):
        graphrec.evaluate(methods="md", split=split)


def test_concurrent_eigendecompositions_restore_blas_threads():
    first_entered, second_entered = threading.Event(), threading.Event()

    def multiply_first(columns, out):
        first_entered.set()
        second_entered.wait(0.2)  # times out if the two calls are serialized
        out[:] = columns

    def multiply_second(columns, out):
        second_entered.set()
        first.result(timeout=30)
        out[:] = columns

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        expected = threadpool_info()
        first = pool.submit(compute_top_eigenpairs, multiply_first, 8, 2, 1, 1)
        assert first_entered.wait(30)
        compute_top_eigenpairs(multiply_second, 8, 2, 1, 1)
        assert threadpool_info() == expected


def test_tune_keeps_optuna_log_level_and_logs_nothing(caplog):
    logger = logging.getLogger("optuna")
    output = io.StringIO()
    handler = logging.StreamHandler(output)
    logger.addHandler(handler)
    try:
        with caplog.at_level(logging.INFO, "optuna"):
            graphrec.tune(generate_long_tail(60, 40, 400), "sed", trials=30)
            assert (optuna.logging.get_verbosity(), output.getvalue()) == (logging.INFO, "")
            optuna.create_study()
            assert "A new study created" in output.getvalue()
    finally:
        logger.removeHandler(handler)
