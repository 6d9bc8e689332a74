"""Item-item matrices, compared with dense float64 algebra."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from naive import Naive, add_times, generate_pairs, graphs, mask_strongest, read_interactions, safe_power

from graphrec.data.csr import CsrIndex
from graphrec.data.synthetic import generate_long_tail
from graphrec.errors import InputError
from graphrec.methods.registry import STATIC_CANDIDATES, TEMPORAL_CANDIDATES
from graphrec.methods.spec import parse_method
from graphrec.pipeline.rules import Rules
from graphrec.scoring import similarity
from graphrec.scoring.explanation import explain_by_item
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.kernels import knn, layout
from graphrec.scoring.kernels.engine import CompiledEngine
from graphrec.scoring.kernels.knn import CompiledBackend
from graphrec.scoring.neighbors import NeighborMatrix
from graphrec.scoring.query import Query
from graphrec.scoring.reference import ReferenceEngine, iter_exact_scores
from graphrec.scoring.scorers import ItemItemScorer
from graphrec.scoring.similarity import DenseBackend
from graphrec.scoring.spectral import compute_top_eigenpairs
from graphrec.scoring.temporal import TrendTerm
from graphrec.scoring.top_k import rank_dense_scores

ROWS = add_times(generate_pairs(40, 400, 2500))  # 40 users, so 40 eigenvalues; and rows of over 300 entries
DATA, NAIVE = read_interactions(ROWS), Naive(ROWS)
METHODS = [
    "spectral",
    "spectral:rank=32,neighbors=20,cutoff=0.05,steepness=2,pre=0.1,post=-0.2",
    "spectral:a=0.2,b=0.5,expertise=niche,lambda=0.5,time=fast,neighbors=50",
    "rp3beta:alpha=0.8,beta=0.4,neighbors=9,time=usual",
    "mdsim2:lambda=0.6,neighbors=1000",
]


@pytest.fixture(params=["dense", "compiled"])
def backend_kind(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr(similarity, "MAX_DENSE_EDGES", -1)
        monkeypatch.setattr(layout, "MAX_UNCLUSTERED_ITEMS", 10)


def to_dense(neighbors):
    return neighbors.to_sparse(np.arange(len(neighbors.item_order))).toarray()


def from_dense(matrix):
    return NeighborMatrix.from_rows(CsrIndex.from_rows([np.flatnonzero(row) for row in matrix]), matrix[matrix != 0])


@pytest.mark.parametrize("method", METHODS)
def test_matrices_follow_definition(method, backend_kind):
    scorer, expected = Fitter(DATA).fit(parse_method(method)), NAIVE.compute_transfer(method)[0].T
    actual = to_dense(scorer.neighbors)
    # Rounding may decide a tie at the end of a row the other way, which also moves what that row is shrunk by.
    same = ((actual != 0) == (expected != 0)).all(axis=1)
    assert same.mean() > 0.9 and not actual.diagonal().any()
    np.testing.assert_allclose(actual[same], expected[same], atol=1e-4 * abs(expected).max())
    np.testing.assert_allclose(scorer.get_row_sums(), actual.sum(axis=1), atol=1e-12)

    query = Rules().build_query(DATA, None, 5)
    scores = np.array(list(iter_exact_scores(DATA, scorer, query)))
    np.testing.assert_allclose(scores, NAIVE.compute_scores(method, actual.T), rtol=1e-8, atol=1e-13)
    first, best = query.take_rows(np.array([0])), scores[0].argmax()
    assert explain_by_item(
        DATA, scorer, first.history_items[0], best, first.compute_weights(scorer.half_life)
    ).sum() == pytest.approx(scores[0, best])
    baskets = Query(CsrIndex.from_singletons(np.arange(len(DATA.items))), len(DATA.items))
    for engine in (ReferenceEngine(DATA), CompiledEngine(DATA, 2)):
        for item, listed in enumerate(
            engine.rank_queries([pickle.loads(pickle.dumps(scorer))], baskets)[0].iter_lists()
        ):
            assert all(map(np.array_equal, listed, scorer.get_row(item), strict=True))


@settings(max_examples=25)
@given(graphs)
def test_arbitrary_graphs_follow_definition(pairs):
    data, method = read_interactions(pairs), "spectral:expertise=sim2,lambda=0.3"
    expected = Naive(pairs).compute_transfer(method)[0].T
    for few_edges in (-1, similarity.MAX_DENSE_EDGES):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(similarity, "MAX_DENSE_EDGES", few_edges)
            np.testing.assert_allclose(to_dense(Fitter(data).fit(parse_method(method)).neighbors), expected, atol=2e-4)


def test_low_rank_eigenvalues_converge():
    weight, relay = safe_power(NAIVE.ki, -0.35), safe_power(NAIVE.ku, -0.7)
    values = np.linalg.eigvalsh(weight[:, None] * (NAIVE.a.T * relay) @ NAIVE.a * weight)[::-1]
    pairs = compute_top_eigenpairs(
        CompiledBackend(DATA, 2).create_product(weight, relay), len(weight), 4, 2, iteration_count=80
    )
    np.testing.assert_allclose(pairs.values, values[:4], rtol=1e-3)


@pytest.mark.parametrize(("count", "fan_out"), [(1, None), (40, None), (7, 3)])
def test_rows_keep_largest_entries_with_ties_by_index(count, fan_out, monkeypatch):
    data = read_interactions(pairs := generate_pairs(300, 900, 1500))
    edges, rng = Naive(pairs).a, np.random.default_rng(1)
    users, items = edges.shape
    # Powers of two make every sum exact, and many equal.
    source, relay, target, preference = (rng.choice([0, 0.5, 1, 1, 2], size) for size in (items, users, items, items))
    builders, reached = [CompiledBackend(data, 2), DenseBackend(data)], edges
    if fan_out:
        monkeypatch.setattr(knn, "MAX_FAN_OUT", fan_out)
        by_degree = np.argsort(-data.item_degree, kind="stable")
        builders, reached = builders[:1], edges * (edges[:, by_degree].cumsum(1) <= fan_out)[:, np.argsort(by_degree)]
    walk = source[:, None] * (edges.T * relay) @ reached * target
    for backend in builders:
        actual = to_dense(backend.prune_round(source, relay, target, count, preference))
        np.testing.assert_array_equal(actual, walk * mask_strongest((walk * preference).T, count).T)


@pytest.mark.parametrize("k", [1, 20])
@pytest.mark.parametrize(("items", "density"), [(3, 0.9), (50, 0.3), (1500, 0.005), (1500, 0.2)])
def test_lists_and_ranks_equal_dense_scores(items, density, k):
    """Every number is a small multiple of a power of two, so that float32 is exact."""
    rng = np.random.default_rng(2)
    matrix = rng.integers(-3, 4, (items, items)) * (rng.random((items, items)) < density)
    trend_term = TrendTerm(np.array([2, 0]), np.array([0.75, 0.25]), inverse_length_weight=0, constant=0.5)
    drawn = [rng.permutation(items)[: rng.integers(min(items, 120))] for _ in range(300)]
    seen, test_items = (
        CsrIndex.from_rows([sample[::2] for sample in drawn]),
        CsrIndex.from_rows([sample[1::2] for sample in drawn]),
    )
    history = CsrIndex.from_rows([sample[2::2] for sample in drawn])
    ages = rng.choice([0.0, 10, 20], len(history.indices))
    query = Query(seen, k, test_items, rng.random(items) < 0.8, history, ages)
    scores = history.to_matrix(items, 2 ** (-ages / 10)) @ matrix
    scores[:, [2, 0]] += np.outer(0.5 * scores.sum(axis=1), [0.75, 0.25])
    expected = rank_dense_scores(np.where(scores == 0, -np.inf, scores), query)
    (actual,) = CompiledEngine(DATA, 2).rank_queries(
        [ItemItemScorer.from_neighbors(from_dense(matrix), True, 10, trend_term)], query
    )
    for name in ("items", "scores", "ranks"):
        np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name))


def test_matrix_is_independent_of_threads():
    data, method = generate_long_tail(3000, 6000, 30_000), parse_method("spectral:rank=20,neighbors=50")
    one, three = (Fitter(data, threads=threads).fit(method).neighbors for threads in (1, 3))
    assert all(map(np.array_equal, one, three, strict=True))


def test_settings_fitted_together_equal_those_fitted_alone(backend_kind):
    fitter, undated = Fitter(DATA), [parse_method(text) for text in STATIC_CANDIDATES]
    assert len({method.basis_key for method in undated}) == 1
    for group in [undated[3:10:2], *([parse_method(text)] for text in TEMPORAL_CANDIDATES[:3])]:
        for method, together in zip(group, fitter.fit_all(group), strict=True):
            assert all(map(np.array_equal, together.neighbors, Fitter(DATA).fit(method).neighbors, strict=True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sed:neighbors=5", "requires a one-round method"),
        ("filter:neighbors=5", "Use spectral"),
        ("md:neighbors=0", r"integer in \[1, "),
        ("spectral:rank=1.5", "must be an integer"),
        ("spectral:order=3", "Unknown spectral parameter"),
        ("spectral:a=5,b=5,pre=5", "too wide a range"),
    ],
)
def test_invalid_settings_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        Fitter(DATA).fit(parse_method(text))
