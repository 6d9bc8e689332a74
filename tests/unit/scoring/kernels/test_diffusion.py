"""The compiled kernel, compared with the float64 reference."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from naive import FIGURE_1, METHODS, graphs, read_interactions, to_frame
from support import assert_equal_but_for_ties

import graphrec
from graphrec.data.csr import CsrIndex
from graphrec.data.splits import Split, generate_splits
from graphrec.data.synthetic import generate_long_tail
from graphrec.methods.spec import parse_method
from graphrec.scoring.diffusion import SparseDiffusion
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.kernels.engine import CompiledEngine
from graphrec.scoring.query import Query
from graphrec.scoring.reference import ReferenceEngine
from graphrec.scoring.scorers import combine_terms


@pytest.mark.parametrize("shape", [(150, 120, 4000), (400, 900, 1200)], ids=["dense", "sparse"])
def test_kernel_equals_reference_for_every_method(shape):
    (split,) = generate_splits(generate_long_tail(*shape, groups=4))
    data = split.train
    query = Query(data.histories, 10, split.test.histories, eligible=np.arange(len(data.items)) % 7 > 0)
    for method in METHODS:
        model = Fitter(data).fit(parse_method(method))
        assert_equal_but_for_ties(data, model, query, *CompiledEngine(data, 2).rank_queries([model], query))


@given(graphs, graphs, st.integers(1, 15))
def test_kernel_equals_reference_on_arbitrary_graphs(train, test, k):
    split = Split.from_parts(read_interactions(train), read_interactions([*test, ("unknown", "i0")]))
    data, query = split.train, Query(split.train.histories, k, split.test.histories)
    models = Fitter(data).fit_all([parse_method(f"sed:alpha={alpha}") for alpha in (-1, -0.37, 0)])
    for model, ranking in zip(models, CompiledEngine(data, 1).rank_queries(models, query), strict=True):
        assert_equal_but_for_ties(data, model, query, ranking)
    lengths = [1, 2, 40]
    expected = ReferenceEngine(data).sum_list_similarities(ranking.items, lengths)
    np.testing.assert_allclose(
        CompiledEngine(data, 1).sum_list_similarities(ranking.items, lengths), expected, atol=1e-12
    )


def test_exact_ties_follow_id_order_and_take_mid_rank():
    pairs = [("a", "hub"), ("b", "hub"), *(("b", item) for item in "vwxyz"), ("c", "z"), ("d", "y")]
    split = Split.from_parts(read_interactions(pairs), read_interactions([("a", "z")]))
    query = Query(split.train.histories, 3, split.test.histories)
    (ranking,) = CompiledEngine(split.train, 1).rank_queries([Fitter(split.train).fit(parse_method("md"))], query)
    assert split.train.items.get_ids(ranking.items[0]) == ["v", "w", "x"] and ranking.ranks.tolist() == [3]


# From i, one round of mass diffusion puts 1/2 on each of i and j, and so does a second. So j scores 1/2 − 1/2.
CANCELLING = [("a", "i"), ("a", "j"), ("b", "far")]


@pytest.mark.parametrize("engine", [ReferenceEngine, lambda data: CompiledEngine(data, 1)], ids=["reference", "kernel"])
def test_cancelled_score_is_listed_unless_excluded(engine):
    data = read_interactions(CANCELLING)
    i, j = (list(data.items).index(item) for item in "ij")
    models = [Fitter(data).fit(parse_method("renbi:alpha=-1"))]
    query = Query(CsrIndex.from_singletons(np.array([i])), 3, test_items=CsrIndex.from_singletons(np.array([j])))
    (ranking,) = engine(data).rank_queries(models, query)
    assert ranking.items.tolist() == [[j, -1, -1]] and ranking.scores[0, 0] == 0 and ranking.ranks.tolist() == [1]
    (excluded,) = engine(data).rank_queries(models, replace(query, eligible=np.arange(3) != j))
    assert excluded.items.tolist() == [[-1, -1, -1]] and excluded.ranks.tolist() == [1.5]


@pytest.mark.parametrize("method", ["mdsim2", "sed", "filter"])
def test_list_is_independent_of_batch_and_threads(method):
    data = generate_long_tail(1500, 2000, 9000)
    models, query = [Fitter(data).fit(parse_method(method))], Query(data.histories, 20)
    (all_users,) = CompiledEngine(data, 1).rank_queries(models, query)
    for rows in (np.array([7]), np.random.default_rng(0).integers(len(data.users), size=900)):
        (split,) = CompiledEngine(data, 3).rank_queries(models, query.take_rows(rows))
        assert np.array_equal(split.items, all_users.items[rows]) and np.array_equal(
            split.scores, all_users.scores[rows]
        )


@pytest.mark.parametrize("order", [3, 4, 5, 6])
def test_single_setting_equals_sweep_on_large_graph(order):
    (split,) = generate_splits(generate_long_tail(25_000, 30_000, 150_000))
    data, engine = split.train, CompiledEngine(split.train, 2)
    query = Query(data.histories, 10, split.test.histories).take_rows(np.flatnonzero(data.user_degree > 3)[:40])
    models = Fitter(data).fit_all([parse_method(f"filter:order={order},cutoff={cutoff}") for cutoff in (0.1, 0.4)])
    for model, together in zip(models, engine.rank_queries(models, query), strict=True):
        (alone,) = engine.rank_queries([model], query)
        assert all(np.array_equal(vars(alone)[name], vars(together)[name]) for name in ("items", "scores", "ranks"))
        exact = combine_terms(model, SparseDiffusion(data, model.basis).compute_terms(query.history_items))
        np.testing.assert_allclose(alone.scores, np.take_along_axis(exact, alone.items, 1), rtol=1e-3)


def test_weights_beyond_float32_are_still_exact():
    data = generate_long_tail(200, 100, 4000)
    model, query = Fitter(data).fit(parse_method("md")), Query(data.histories, 5)
    tiny = replace(model, basis=replace(model.basis, relay=model.basis.relay * 1e-60))
    (plain,), (scaled,) = (
        ReferenceEngine(data).rank_queries([model], query),
        CompiledEngine(data, 1).rank_queries([tiny], query),
    )
    np.testing.assert_allclose(scaled.scores, plain.scores * 1e-60, rtol=1e-8)


def test_kernel_runs_without_writable_cache(tmp_path):
    """A file stands where each cache directory would go, which stops even the root user."""
    shutil.copytree(Path(graphrec.__file__).parent, tmp_path / "graphrec", ignore=shutil.ignore_patterns("__pycache__"))
    blocked = tmp_path / "graphrec" / "scoring" / "kernels" / "__pycache__"
    blocked.touch()
    cache_directories = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    code = """
import numpy as np
from graphrec.scoring.kernels.jit import Adjacency
from graphrec.scoring.kernels.layout import transpose_csr
indptr = np.array([0, 1, 2], np.uint64)
print(transpose_csr(Adjacency(indptr, np.array([1, 0], np.uint32)), indptr).indices, transpose_csr.stats.cache_path)
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | cache_directories, text=True
    )
    assert printed == "[1 0] None\n"


def test_small_job_imports_neither_numba_nor_driver(write):
    code = "import sys, graphrec; graphrec.evaluate(sys.argv[1], 'md'); print({'numba', 'neo4j'} & set(sys.modules))"
    path = write(to_frame(FIGURE_1).to_csv(index=False))
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True) == "set()\n"
