"""The time-dependent parts of a score: item trend and momentum, the trend term, and the repeat term."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from graphrec.common.arrays import Floats, Ints, safe_power
from graphrec.common.storage_keys import stored_as
from graphrec.data.interactions import Interactions
from graphrec.data.timestamps import DAY
from graphrec.methods.temporal import TIME_SCALES
from graphrec.scoring.query import Query
from graphrec.scoring.top_k import select_top_k

MIN_HALF_LIFE_DAYS = 4  # at the default time scale
MIN_EDGES_PER_HALF_LIFE = 2000  # at the default time scale; lengthens the half-life on low-traffic data
MAX_TRENDING_ITEMS = 300
MIN_TREND_TOTAL = 1e-6  # the trends sum to 0 if every recent interaction repeats a very old edge
# Tuned by benchmarks/widgets.py on Online Retail, without its last four weeks.
DEFAULT_REPEAT_STRENGTH = 0.2
DEFAULT_REPEAT_POWER = 1.4
DEFAULT_REPEAT_HALF_LIFE = 100.0  # days


@dataclass(frozen=True, eq=False)
class TrendTerm:
    """Adds strength · Σy · share to each trending item, where Σy is the total score of the history."""

    items: Ints
    shares: Floats  # sums to 1
    inverse_length_weight: float
    constant: float

    def compute_strength(self, history_lengths: Ints) -> Floats:
        return self.inverse_length_weight * safe_power(history_lengths, -1) + self.constant

    def compute_scales(self, query: Query, half_life: float, row_sums: Floats) -> Floats:
        """Return strength · Σy for each row of `query`, or 0 for baskets. `row_sums` is `Scorer.get_row_sums()`."""
        if query.ages is None:
            return np.zeros(len(query))
        return self.compute_strength(query.history_items.row_lengths) * query.sum_over_history(half_life, row_sums)

    def get_share(self, item: int) -> float:
        return float(self.shares[self.items == item].sum())


@dataclass(frozen=True, eq=False)
class Trend:
    """Time-decayed item degrees: the weight of an edge halves with each half-life since its first interaction."""

    item_trends: Floats
    trending_items: Ints  # by descending trend
    edges_per_trend: float = stored_as("edges_per_trend")  # Σk / Σtrend, where k is the item degree
    density: float = stored_as("density")  # Σk² / Σk: the mean item degree over edges
    now: float = stored_as("now")

    @staticmethod
    def from_interactions(data: Interactions, time_scale: str) -> Trend:
        purpose, factor = "A method with time, or trending,", TIME_SCALES[time_scale]
        last_times = data.get_last_times(purpose)
        last_times = last_times[~np.isnan(last_times)]
        now = float(data.now or 0)
        edge_count = min(round(MIN_EDGES_PER_HALF_LIFE * factor), len(last_times))
        half_life = max(MIN_HALF_LIFE_DAYS * factor * DAY, now - np.partition(last_times, -edge_count)[-edge_count])
        weights = np.exp2(np.minimum(data.get_first_times(purpose) - now, 0) / half_life)
        trends = np.bincount(data.edge_item, np.nan_to_num(weights, copy=False), len(data.items)).astype(float)
        degree, best = data.item_degree.astype(float), select_top_k(trends, MAX_TRENDING_ITEMS)
        edges_per_trend = len(data) / max(float(trends.sum()), MIN_TREND_TOTAL)
        return Trend(trends, best[trends[best] > 0], edges_per_trend, float(degree @ degree) / len(data), now)

    def compute_momentum(self, degree: Ints, prior: float) -> Floats:
        """Return trend / `degree` for each item, smoothed toward the global ratio with the pseudo-count `prior`."""
        momentum: Floats = (self.item_trends + prior) / (degree + prior * self.edges_per_trend)
        return momentum

    def build_term(self, inverse_length_weight: float, sparse: float) -> TrendTerm | None:
        """Return the term for a method's `restart` and `sparse` parameters, or None if it would be zero."""
        if not len(self.trending_items) or not (inverse_length_weight or sparse):
            return None
        trends = self.item_trends[self.trending_items]
        return TrendTerm(
            self.trending_items, trends / trends.sum(), inverse_length_weight, (sparse / self.density) ** 2
        )


class _Scorer(Protocol):
    @property
    def half_life(self) -> float: ...

    def get_row_sums(self) -> Floats: ...


@dataclass(frozen=True)
class RepeatTerm:
    """Adds strength · Σy · r / Σr to each history item, where r = count^power · 2^(−age / half_life)."""

    strength: float = DEFAULT_REPEAT_STRENGTH
    power: float = DEFAULT_REPEAT_POWER
    half_life: float = DEFAULT_REPEAT_HALF_LIFE

    def compute_weights(self, query: Query) -> Floats:
        """Return r for each history item of `query`; 0 for a hint."""
        weights = query.compute_age_weights(self.half_life)
        if query.counts is not None:
            weights = weights * safe_power(query.counts, self.power)
        return weights if query.hinted is None else np.where(query.hinted, 0.0, weights)

    def compute_gains(self, query: Query, scorer: _Scorer) -> Floats:
        """Return the term for each history item of `query`, with Σy from `scorer`."""
        weights, rows = self.compute_weights(query), query.history_items.row_indices
        totals = np.maximum(query.sum_over_history(scorer.half_life, scorer.get_row_sums()), 0)
        scales = self.strength * totals * safe_power(np.bincount(rows, weights, len(query)), -1)
        gains: Floats = scales[rows] * weights
        return gains
