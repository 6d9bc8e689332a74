import numpy as np
import pytest
from hypothesis import given
from naive import FIGURE_1, METHODS, Naive, graphs, read_interactions

from graphrec.errors import InputError
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.methods.registry import DEFINITIONS
from graphrec.methods.spec import iter_live_variants, parse_method
from graphrec.scoring.diffusion import SparseDiffusion
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.scorers import combine_terms


def test_naive_reference_covers_every_method():
    assert {parse_method(method).name for method in METHODS} | {"filter", "spectral"} == set(DEFINITIONS)


@given(graphs)
def test_scores_and_expertise_follow_equations(pairs):
    data, naive = read_interactions(pairs), Naive(pairs)
    for name, measure in EXPERTISE_MEASURES.items():
        np.testing.assert_allclose(measure(data), naive.compute_expertise(name), rtol=1e-12)
    for method in METHODS:
        model = Fitter(data).fit(parse_method(method))
        scores = np.where(
            naive.a > 0, -np.inf, combine_terms(model, SparseDiffusion(data, model.basis).compute_terms(data.histories))
        )
        np.testing.assert_allclose(scores, naive.compute_scores(method), rtol=1e-10, atol=1e-13, err_msg=method)


def test_expertise_matches_hand_calculation():
    data = read_interactions(FIGURE_1)  # u1 has items of degree 2, 3 and 3
    assert EXPERTISE_MEASURES["popularity"](data)[0] == pytest.approx(8 / 3)
    assert EXPERTISE_MEASURES["niche"](data)[0] == pytest.approx(1 / 2 + 2 / 3)
    assert EXPERTISE_MEASURES["gini"](data)[0] == pytest.approx(2 * (3 / 4 * 1 / 3 + 2 / 4 * 2 / 3 + 1 / 4 * 2 / 3))
    assert EXPERTISE_MEASURES["sim2"](data)[0] == pytest.approx(2 / 36 + 1 / 36 + 1 / 81 + 1 / 9)


def test_method_string_round_trips():
    for method in iter_live_variants():
        assert parse_method(str(method)) == method


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rp3", "Did you mean 'rp3beta'"),
        ("hhp:lamda=1", "Did you mean 'lambda'"),
        ("md:lambda=1", "Unknown md parameter"),
        ("hhp:lambda=nan", "must be a number"),
        ("hhp:lambda=900", r"in \[-5, 5\]"),
        ("hhp:0.5", "name:key=value"),
        ("hhp:lambda=1,lambda=0", "each key once"),
        ("mdel:form=other", "results, printed, prose"),
    ],
)
def test_invalid_method_strings_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse_method(text)
