"""Fit methods to a graph: evaluate their node weights, and build their scorers."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphrec.common.arrays import Floats, Ints, safe_power
from graphrec.data.interactions import Interactions
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.methods.spec import Method
from graphrec.methods.weights import Weight, evaluate_exponent
from graphrec.scoring.baselines import compute_fallback_scores
from graphrec.scoring.diffusion import Basis, RoundOperator
from graphrec.scoring.kernels.threads import resolve_thread_count
from graphrec.scoring.scorers import DiffusionScorer, FixedScorer, ItemItemScorer, Scorer
from graphrec.scoring.similarity import SimilarityBuilder
from graphrec.scoring.temporal import Trend, TrendTerm


class Expertise(NamedTuple):
    user_expertise: Floats  # e(u)
    item_sums: Floats  # Z(i), the sum of e over the item's users


class Fitter:
    """Fits methods to `data`, and caches what they share. `known_expertise` and `known_trends` seed the caches.

    Set `many` when the job fits enough methods to amortize importing numba, however small `data` is.
    """

    def __init__(
        self,
        data: Interactions,
        known_expertise: dict[str, Expertise] | None = None,
        known_trends: dict[str, Trend] | None = None,
        threads: int | None = None,
        always_compile: bool = False,
    ) -> None:
        self.data = data
        self._builder = SimilarityBuilder(data, resolve_thread_count(threads), always_compile)
        self._expertise, self._trends = dict(known_expertise or {}), dict(known_trends or {})

    def get_trend(self, time_scale: str) -> Trend:
        if time_scale not in self._trends:
            self._trends[time_scale] = Trend.from_interactions(self.data, time_scale)
        return self._trends[time_scale]

    def get_expertise(self, name: str) -> Expertise:
        if name not in self._expertise:
            user_expertise = EXPERTISE_MEASURES[name](self.data)
            self._expertise[name] = Expertise(user_expertise, self.data.sum_by_item(user_expertise))
        return self._expertise[name]

    def fit(self, method: Method) -> Scorer:
        return self.fit_all([method])[0]

    def fit_all(self, methods: Sequence[Method]) -> list[Scorer]:
        """Fit `methods`, which must have the same `basis_key`."""
        first = methods[0]
        if first.is_popularity_based:
            return [FixedScorer(compute_fallback_scores(self.data, method)) for method in methods]
        if not first.is_item_item:
            basis = self._build_basis(first)
            return [self._build_diffusion(basis, method) for method in methods]
        getters = self._builder.build_matrices(methods, self._build_operator(first), self._compute_momentum(first))
        return [
            ItemItemScorer(
                getter,
                half_life=method.half_life,
                signed=bool(method.walk.shape),
                trend_term=self.build_trend_term(method),
            )
            for method, getter in zip(methods, getters, strict=True)
        ]

    def build_trend_term(self, method: Method) -> TrendTerm | None:
        if method.time_scale is None:
            return None
        return self.get_trend(method.time_scale).build_term(method.values["restart"], method.values["sparse"])

    def _build_operator(self, method: Method) -> RoundOperator:
        data, walk = self.data, method.walk
        user_expertise, item_sums = self.get_expertise(walk.expertise) if walk.expertise else (np.ones(0), np.ones(0))

        def evaluate_weight(weight: Weight, degree: Ints, expertise: Floats) -> Floats:
            values = safe_power(degree, evaluate_exponent(weight.degree, method.values))
            if weight.expertise:
                values = values * safe_power(expertise, evaluate_exponent(weight.expertise, method.values))
            return values

        source, target = (evaluate_weight(weight, data.item_degree, item_sums) for weight in (walk.source, walk.target))
        relay = evaluate_weight(walk.relay, data.user_degree, user_expertise)
        if walk.conserving:
            relay = relay * safe_power(data.sum_by_user(target), -1)
        return RoundOperator(source, relay, target)

    def _build_basis(self, method: Method) -> Basis:
        data, operator = self.data, self._build_operator(method)
        if method.walk.shape:  # the Chebyshev recurrence in 2W − 1, with W scaled to norm 1
            steps = np.array([[2.0, -1, 0]] + [[4.0, -2, -1]] * (method.round_count - 1))
            start = safe_power(data.item_degree, -method.values["pre"])
            return Basis(operator.source, operator.relay / operator.compute_norm(data), operator.target, start, steps)
        steps = np.array([[1.0, 0, 0]] * method.round_count)
        return Basis(operator.source, operator.relay, operator.target, np.ones(len(data.items)), steps)

    def _build_diffusion(self, basis: Basis, method: Method) -> DiffusionScorer:
        item_scale = self._compute_momentum(method)
        if method.walk.shape:
            coefficients = method.frequency_response.compute_chebyshev_coefficients(method.round_count)
            item_scale = item_scale * safe_power(self.data.item_degree, method.values["post"])
        elif alpha := method.walk.second_round:
            coefficients = np.array([0.0, 1, evaluate_exponent(alpha, method.values)])
        else:
            coefficients = np.array([0.0, 1])
        term, signed = self.build_trend_term(method), len(basis.steps) > 1
        return DiffusionScorer(
            self.data, basis, coefficients, item_scale, half_life=method.half_life, signed=signed, trend_term=term
        )

    def _compute_momentum(self, method: Method) -> Floats:
        """Return the time-dependent multiplier of each item's score."""
        if method.time_scale is None:
            return np.ones(len(self.data.items))
        momentum = self.get_trend(method.time_scale).compute_momentum(self.data.item_degree, method.values["prior"])
        return safe_power(momentum, method.values["momentum"])
