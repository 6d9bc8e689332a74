"""The contract of `Scorer`, which every method passes on both engines."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from naive import add_times, generate_pairs, read_interactions

from graphrec.data.csr import CsrIndex
from graphrec.methods.registry import DEFINITIONS
from graphrec.methods.spec import parse_method
from graphrec.pipeline.rules import Rules
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.kernels.engine import CompiledEngine
from graphrec.scoring.query import Query, create_empty_rows
from graphrec.scoring.reference import ReferenceEngine, iter_exact_scores
from graphrec.scoring.scorers import FixedScorer, Scorer

DATA = read_interactions(add_times(generate_pairs(40, 60, 500)))
ITEMS = np.arange(len(DATA.items))
QUERY = replace(Rules().build_query(DATA, None, 5), eligible=ITEMS % 5 > 0)
METHODS = [*DEFINITIONS, "popular", "trending", "sed:time=fast", "spectral:time=usual", "md:neighbors=8,time=slow"]


@pytest.fixture(scope="module", params=METHODS)
def scorer(request):
    return Fitter(DATA).fit(parse_method(request.param))


@pytest.fixture(scope="module", params=["reference", "compiled"])
def engine(request):
    return ReferenceEngine(DATA) if request.param == "reference" else CompiledEngine(DATA, 2)


def test_methods_cover_every_scorer_class():
    assert {type(Fitter(DATA).fit(parse_method(method))) for method in METHODS} == set(Scorer.__subclasses__())


def test_lists_hold_top_unseen_eligible_items(scorer, engine):
    (ranking,) = engine.rank_queries([scorer], QUERY)
    exact_scores = iter_exact_scores(DATA, scorer, QUERY)
    for row, ((items, scores), exact) in enumerate(zip(ranking.iter_lists(), exact_scores, strict=True)):
        assert len(set(items) - set(QUERY.seen[row])) == len(items) > 0 and QUERY.eligible[items].all()
        assert scores == pytest.approx(exact[items], rel=1e-3, abs=1e-6)
        assert scores == pytest.approx(np.sort(exact[exact > -np.inf])[::-1][: QUERY.k], rel=1e-3, abs=1e-6)


def test_list_is_independent_of_batch(scorer, engine):
    rows = np.array([7, 2, 7])
    (batch,), (subset,) = (engine.rank_queries([scorer], query) for query in (QUERY, QUERY.take_rows(rows)))
    np.testing.assert_array_equal(subset.items, batch.items[rows])


def test_empty_history_gets_no_personalized_items(scorer, engine):
    (ranking,) = engine.rank_queries([scorer], Query(create_empty_rows(1), 5))
    assert (ranking.items >= 0).sum() == (5 if isinstance(scorer, FixedScorer) else 0)


def test_pickled_scorer_gives_same_lists(scorer, engine):
    (original,), (copy,) = (engine.rank_queries([s], QUERY) for s in (scorer, pickle.loads(pickle.dumps(scorer))))
    np.testing.assert_array_equal(copy.items, original.items)


def test_row_products_equal_scores_of_single_items(scorer):
    singletons = Query(create_empty_rows(len(ITEMS)), 1, explicit_history=CsrIndex.from_singletons(ITEMS))
    matrix = np.nan_to_num(list(iter_exact_scores(DATA, scorer, singletons)), neginf=0)
    if isinstance(scorer, FixedScorer):
        matrix -= scorer.scores
    vector = np.random.default_rng(0).random(len(ITEMS))
    np.testing.assert_allclose(scorer.multiply_rows(vector, ITEMS), matrix @ vector, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(scorer.get_row_sums(), matrix.sum(axis=1), rtol=1e-6, atol=1e-9)
