"""The `Scorer` interface and its implementations. A scorer is a method that has been fitted to a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.scoring.baselines import rank_by_scores
from graphrec.scoring.diffusion import Basis, SparseDiffusion
from graphrec.scoring.neighbors import NeighborMatrix
from graphrec.scoring.query import Query, Ranking
from graphrec.scoring.temporal import TrendTerm

type DenseScoreFunction = Callable[[Query], Iterator[Floats]]


class Engine(Protocol):
    def rank_diffusions(self, scorers: Sequence[DiffusionScorer], query: Query) -> list[Ranking]: ...

    def rank_item_item(self, scorer: ItemItemScorer, query: Query) -> Ranking: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Scorer(ABC):
    """Scores a weighted history x as x·S plus the trend term, where S is an item-item matrix that may be implicit.

    A `group` is a sequence of scorers that `Fitter.fit_all` returned together, so they have one class and one basis.
    """

    half_life: float = 0  # of the weights in x, in days; 0 disables decay
    signed: bool = False  # whether scores can be negative
    trend_term: TrendTerm | None = None

    @classmethod
    @abstractmethod
    def rank_group(cls, engine: Engine, group: Sequence[Self], query: Query) -> list[Ranking]:
        """Return one ranking of `query` for each scorer in `group`."""

    @classmethod
    @abstractmethod
    def create_dense_function(cls, data: Interactions, group: Sequence[Self]) -> DenseScoreFunction:
        """Return a function that yields x·S in float64 for each scorer in `group`, with −∞ for unreachable items."""

    @abstractmethod
    def multiply_rows(self, vector: Floats, items: Ints) -> Floats:
        """Return S[`items`] · `vector`."""

    @abstractmethod
    def get_row_sums(self) -> Floats:
        """Return the row sums of S: for each item j, the total score of the history {j}."""

    @property
    def round_count(self) -> int:
        return 1

    def compute_last_hop(self, history: Ints, weights: Floats | None) -> tuple[Floats, Floats] | None:
        """Return (p, q) such that user v adds p(v) · a_vi · q(i) to item i's score, or None if S has no such form."""
        return None

    def compute_trend_scales(self, query: Query) -> Floats:
        """Return, for each row of `query`, the total score that the trend term adds."""
        if self.trend_term is None:
            return np.zeros(len(query))
        return self.trend_term.compute_scales(query, self.half_life, self.get_row_sums())

    def compute_trend_shares(self, item_count: int) -> Floats:
        """Return each item's share of the trend term; shape `(item_count,)`."""
        shares = np.zeros(item_count)
        if self.trend_term is not None:
            shares[self.trend_term.items] = self.trend_term.shares
        return shares

    def add_trend_term(self, scores: Floats, query: Query) -> Floats:
        """Add the trend term to the dense block `scores` in place, and return it. Trending items become reachable."""
        if (term := self.trend_term) is not None:
            added, current = np.outer(self.compute_trend_scales(query), term.shares), scores[:, term.items]
            scores[:, term.items] = np.where(added == 0, current, np.where(current > -np.inf, current, 0) + added)
        return scores


@dataclass(frozen=True, eq=False)
class DiffusionScorer(Scorer):
    """Exact diffusion: x·S = item_scale ∘ Σ_n coefficients[n] · T_n. A group is scored in one pass over the graph."""

    data: Interactions
    basis: Basis
    coefficients: Floats
    item_scale: Floats

    @classmethod
    def rank_group(cls, engine: Engine, group: Sequence[Self], query: Query) -> list[Ranking]:
        return engine.rank_diffusions(group, query)

    @classmethod
    def create_dense_function(cls, data: Interactions, group: Sequence[Self]) -> DenseScoreFunction:
        diffusion = SparseDiffusion(data, group[0].basis)

        def score_block(query: Query) -> Iterator[Floats]:
            terms = diffusion.compute_terms(query.history_items, query.compute_weights(group[0].half_life))
            return (combine_terms(scorer, terms) for scorer in group)

        return score_block

    def multiply_rows(self, vector: Floats, items: Ints) -> Floats:
        previous, current = np.zeros(len(vector)), vector * self.item_scale
        total = self.coefficients[0] * current
        for coefficient, (a, b, c) in zip(self.coefficients[1:], self.basis.steps, strict=True):
            previous, current = (
                current,
                a * self.basis.multiply_columns(self.data, current) + b * current + c * previous,
            )
            total += coefficient * current
        product: Floats = (total * self.basis.start)[items]
        return product

    def get_row_sums(self) -> Floats:
        return self._row_sums

    @cached_property
    def _row_sums(self) -> Floats:
        return self.multiply_rows(np.ones(len(self.item_scale)), np.arange(len(self.item_scale)))

    @property
    def round_count(self) -> int:
        return len(self.basis.steps)

    def compute_last_hop(self, history: Ints, weights: Floats | None) -> tuple[Floats, Floats]:
        basis = self.basis
        terms = SparseDiffusion(self.data, basis).compute_terms(CsrIndex.from_rows([history]), weights)
        user_terms = [np.zeros(len(self.data.users))]  # the recurrence of `basis`, stopped at the users
        for (a, b, c), term in zip(basis.steps, terms, strict=False):
            relayed = basis.relay * self.data.sum_by_user(basis.source * term[0])
            user_terms.append(a * relayed + b * user_terms[-1] + (c * user_terms[-2] if c else 0))
        return self.coefficients @ np.vstack(user_terms), basis.target * self.item_scale

    def __getstate__(self) -> dict[str, Any]:
        """Omit `data`, which a Dask worker already has. The trend term needs the row sums, so cache those first."""
        if self.trend_term is not None:
            self.get_row_sums()
        return {name: value for name, value in vars(self).items() if name != "data"}


def combine_terms(scorer: DiffusionScorer, terms: list[Floats]) -> Floats:
    """Return x·S from the recurrence `terms`, with −∞ for an item that no walk reaches."""
    used = [(weight, term) for weight, term in zip(scorer.coefficients, terms, strict=True) if weight]
    scores = sum((weight * term for weight, term in used), np.zeros_like(terms[0])) * scorer.item_scale
    return np.where(np.any([term != 0 for _, term in used], axis=0), scores, -np.inf)


@dataclass(frozen=True, eq=False)
class ItemItemScorer(Scorer):
    """S is an explicit sparse matrix with a zero diagonal. Each row is sorted by descending score."""

    get_neighbors: Callable[[], NeighborMatrix]  # a sweep builds each matrix on demand

    @staticmethod
    def from_neighbors(
        neighbors: NeighborMatrix, signed: bool = False, half_life: float = 0, trend_term: TrendTerm | None = None
    ) -> ItemItemScorer:
        return ItemItemScorer(lambda: neighbors, signed=signed, half_life=half_life, trend_term=trend_term)

    @property
    def neighbors(self) -> NeighborMatrix:
        return self.get_neighbors()

    def get_row(self, item: int) -> tuple[Ints, Floats]:
        return self.neighbors.get_row(item)

    @classmethod
    def rank_group(cls, engine: Engine, group: Sequence[Self], query: Query) -> list[Ranking]:
        return [engine.rank_item_item(scorer, query) for scorer in group]  # a sweep keeps one matrix in memory

    @classmethod
    def create_dense_function(cls, data: Interactions, group: Sequence[Self]) -> DenseScoreFunction:
        return lambda query: (scorer._sum_rows(query) for scorer in group)

    def _sum_rows(self, query: Query) -> Floats:
        history, weights = query.history_items, query.compute_weights(self.half_life)
        items, columns = np.unique(history.indices, return_inverse=True)
        sums = (
            CsrIndex(history.indptr, columns).to_matrix(len(items), weights) @ self.neighbors.to_sparse(items)
        ).toarray()
        return np.where(sums == 0, -np.inf, sums)

    def multiply_rows(self, vector: Floats, items: Ints) -> Floats:
        product: Floats = self.neighbors.to_sparse(items) @ vector
        return product

    def get_row_sums(self) -> Floats:
        return self._row_sums

    @cached_property
    def _row_sums(self) -> Floats:
        return self.neighbors.compute_row_sums()

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemItemScorer.from_neighbors, (self.neighbors, self.signed, self.half_life, self.trend_term)


@dataclass(frozen=True, eq=False)
class FixedScorer(Scorer):
    """Non-personalized: S is zero, and every history gets `scores`, in which −∞ excludes an item."""

    scores: Floats

    @classmethod
    def rank_group(cls, engine: Engine, group: Sequence[Self], query: Query) -> list[Ranking]:
        return [rank_by_scores(scorer.scores, query) for scorer in group]

    @classmethod
    def create_dense_function(cls, data: Interactions, group: Sequence[Self]) -> DenseScoreFunction:
        return lambda query: (np.tile(scorer.scores, (len(query), 1)) for scorer in group)

    def multiply_rows(self, vector: Floats, items: Ints) -> Floats:
        return np.zeros(len(items))

    def get_row_sums(self) -> Floats:
        return np.zeros(len(self.scores))
