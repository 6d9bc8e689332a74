import numpy as np
import pytest
from hypothesis import given
from naive import Naive, graphs, read_interactions
from naive_filter import FILTER, compute_dense_transfer, compute_hill_response
from numpy.polynomial import Polynomial
from support import assert_equal_but_for_ties

from graphrec.data.splits import generate_splits
from graphrec.data.synthetic import generate_long_tail
from graphrec.errors import InputError
from graphrec.methods.spec import parse_method
from graphrec.scoring.diffusion import SparseDiffusion
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.kernels.engine import CompiledEngine
from graphrec.scoring.query import Query
from graphrec.scoring.scorers import combine_terms


def compute_cubic_response(w):
    """The cubic that meets `hill` at the four Chebyshev points of 0 to 1."""
    points = (1 + np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
    return Polynomial.fit(points, compute_hill_response(points), 3)(w)


@given(graphs)
def test_scores_equal_dense_eigendecomposition(pairs):
    data, naive = read_interactions(pairs), Naive(pairs)
    for method, f, expertise in [
        (FILTER, compute_hill_response, "none"),
        (FILTER + ",expertise=sim2,lambda=0.5", compute_hill_response, "sim2"),
        (FILTER.replace("order=48", "order=3"), compute_cubic_response, "none"),
        (FILTER + ",shape=heat", lambda w: 1 - np.exp(-((w / 0.2) ** 2)), "none"),
        (FILTER + ",shape=log,fade=0.7", lambda w: np.log(1 + (w / 0.2) ** 2) * (1 - 0.7 * w), "none"),
    ]:
        model = Fitter(data).fit(parse_method(method))
        scores = combine_terms(model, SparseDiffusion(data, model.basis).compute_terms(data.histories))
        expected = naive.a @ compute_dense_transfer(naive, f, expertise).T
        np.testing.assert_allclose(np.where(np.isinf(scores), 0, scores), expected, atol=1e-7, err_msg=method)


def test_kernel_equals_reference():
    (part,) = generate_splits(generate_long_tail(300, 400, 3000))
    data, query = part.train, Query(part.train.histories, 10, part.test.histories)
    models = Fitter(data).fit_all([parse_method("filter"), parse_method("filter:shape=heat,post=-0.2")])
    for model, ranking in zip(models, CompiledEngine(data, 2).rank_queries(models, query), strict=True):
        assert_equal_but_for_ties(data, model, query, ranking)


@pytest.mark.parametrize("setting", ["order=2.5", "order=0", "order=nan", "cutoff=0", "lambda=0.5", "shape=box"])
def test_invalid_settings_are_refused(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        parse_method(f"filter:{setting}")
