"""Ranking metrics. Averages cover every user with a test item, even if the user's list is short or empty."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphrec.common.arguments import as_list
from graphrec.common.arrays import Floats, Ints, Mask, sorted_contains
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import build_unknown_name_error
from graphrec.scoring.query import Ranking


@dataclass(frozen=True)
class Metric:
    is_per_user: bool  # defined per user, which allows paired tests
    is_rank_based: bool  # needs the rank of every test item, and is independent of K
    is_lower_better: bool


METRICS: dict[str, Metric] = {}  # filled by `@register_metric`, in column order


def register_metric[Formula: Callable[..., Any]](
    *, is_per_user: bool = True, is_rank_based: bool = False, is_lower_better: bool = False
) -> Callable[[Formula], Formula]:
    """Register a method of `RankingMetrics` as a metric for `evaluate`, `tune` and the reports."""

    def register_formula(formula: Formula) -> Formula:
        METRICS[formula.__name__] = Metric(is_per_user, is_rank_based, is_lower_better)
        return formula

    return register_formula


def get_signed_value(row: Mapping[str, Any], name: str) -> float:
    """Return metric `name` of `row`, negated if lower is better."""
    value = float(row[name] or 0)
    return -value if METRICS[name].is_lower_better else value


def parse_metric_names(requested: str | Sequence[str] | None) -> list[str]:
    names = [name.strip().lower() for text in as_list(requested or METRICS) for name in text.split(",")]
    for name in names:
        if name not in METRICS:
            raise build_unknown_name_error("metric", name, METRICS)
    return list(dict.fromkeys(names))


@dataclass(frozen=True, eq=False)
class Ratio:
    """A metric of the form Σ numerators / Σ denominators, summed over users."""

    numerators: Floats | Ints
    denominators: Floats | Ints | Mask

    def __float__(self) -> float:
        return float(self.numerators.sum() / total) if (total := self.denominators.sum()) else float("nan")

    def select_users(self, users: Mask) -> Ratio:
        return Ratio(self.numerators[users], self.denominators[users])

    @property
    def user_values(self) -> Floats:
        """The ratio per user; NaN where the denominator is 0."""
        undefined = np.full(len(self.numerators), np.nan)
        result: Floats = np.divide(self.numerators, self.denominators, out=undefined, where=self.denominators > 0)
        return result

    @property
    def standard_error(self) -> float:
        """The standard error of the ratio, if the users are a random sample."""
        user_count = len(self.numerators)
        if user_count < 2 or not self.denominators.any():
            return float("nan")
        residuals = self.numerators - float(self) * self.denominators
        return float(np.std(residuals, ddof=1) / np.sqrt(user_count) / self.denominators.mean())


@dataclass(frozen=True, eq=False)
class RankingMetrics:
    """The metrics of `ranking` against `test_items`. Each is a method, named as its column, of the list length K."""

    train: Interactions
    seen: CsrIndex
    test_items: CsrIndex
    ranking: Ranking
    get_cosine_sums: Callable[[int], Floats]  # per list, the sum over all pairs of its top K items
    rejected: CsrIndex | None = None  # excluded from the ranking, like `seen`

    def compute_metric(self, name: str, k: int) -> Ratio | float:
        value: Ratio | float = getattr(self, name)(k)
        return value

    @cached_property
    def hits(self) -> Mask:
        item_count, items = len(self.train.items), self.ranking.items
        pair_keys = np.arange(len(items))[:, None] * item_count + items
        return sorted_contains(self.test_items.row_indices * item_count + self.test_items.indices, pair_keys) & (
            items >= 0
        )

    def _average_users(self, values: Floats, is_defined: Mask | None = None) -> Ratio:
        return (
            Ratio(values, np.ones(len(values)))
            if is_defined is None
            else Ratio(np.where(is_defined, values, 0), is_defined)
        )

    @register_metric()
    def precision(self, k: int) -> Ratio:
        """hits / K"""
        return self._average_users(self.hits[:, :k].sum(axis=1) / k)

    @register_metric()
    def recall(self, k: int) -> Ratio:
        """hits / the user's test items"""
        return self._average_users(self.hits[:, :k].sum(axis=1) / self.test_items.row_lengths)

    @register_metric(is_per_user=False)
    def recall_micro(self, k: int) -> Ratio:
        """all hits / all test items"""
        return Ratio(self.hits[:, :k].sum(axis=1), self.test_items.row_lengths)

    @register_metric(is_per_user=False)
    def f1(self, k: int) -> float:
        """2PR / (P + R), of the mean precision and the mean recall"""
        precision, recall = float(self.precision(k)), float(self.recall(k))
        return 2 * precision * recall / (precision + recall) if precision else 0.0

    @register_metric()
    def ndcg(self, k: int) -> Ratio:
        """Σ hit_r / log2(r + 1), divided by the ideal DCG, which has min(K, test items) hits at the top"""
        hits = self.hits[:, :k]
        gains = 1 / np.log2(np.arange(hits.shape[1]) + 2)
        ideal_dcg = np.cumsum(gains)[np.minimum(self.test_items.row_lengths, len(gains)) - 1]
        return self._average_users((hits * gains).sum(axis=1) / ideal_dcg)

    @register_metric()
    def hit_rate(self, k: int) -> Ratio:
        """1 if the list has a hit, or else 0"""
        return self._average_users(self.hits[:, :k].any(axis=1).astype(float))

    @register_metric()
    def map(self, k: int) -> Ratio:
        """Σ hit_r · (hits up to r) / r, over min(K, test items)"""
        hits = self.hits[:, :k]
        precisions = np.cumsum(hits, axis=1) / np.arange(1, hits.shape[1] + 1)
        return self._average_users((hits * precisions).sum(axis=1) / np.minimum(self.test_items.row_lengths, k))

    @register_metric()
    def mrr(self, k: int) -> Ratio:
        """1 / the rank of the first hit, or 0 for a list without one"""
        hits = self.hits[:, :k]
        return self._average_users(hits.any(axis=1) / (hits.argmax(axis=1) + 1))

    @cached_property
    def rank_sums(self) -> Floats:
        return np.add.reduceat(self.ranking.ranks, self.test_items.indptr[:-1])

    @property
    def candidate_counts(self) -> Ints:
        rejected_counts = 0 if self.rejected is None else self.rejected.row_lengths
        return len(self.train.items) - self.seen.row_lengths - rejected_counts

    @register_metric(is_rank_based=True, is_lower_better=True)
    def ranking_score(self, _: int) -> Ratio:
        """rank / candidate items, averaged over test items"""
        return Ratio(self.rank_sums / self.candidate_counts, self.test_items.row_lengths)

    @register_metric(is_rank_based=True)
    def auc(self, _: int) -> Ratio:
        """The probability that a test item outranks an item in neither set, with a tie as a half (Mann–Whitney)"""
        test_counts = self.test_items.row_lengths
        pairs = test_counts * (self.candidate_counts - test_counts)
        return self._average_users(
            1 - (self.rank_sums - test_counts * (test_counts + 1) / 2) / np.maximum(pairs, 1), pairs > 0
        )

    def count_recommendations(self, k: int) -> Ints:
        items = self.ranking.items[:, :k]
        return np.bincount(items[items >= 0], minlength=len(self.train.items))

    @register_metric(is_per_user=False)
    def coverage(self, k: int) -> float:
        """The number of distinct items in all lists"""
        return int(np.count_nonzero(self.count_recommendations(k)))

    @register_metric(is_per_user=False)
    def hamming(self, k: int) -> float:
        """1 − overlap / K, averaged over pairs of users. An item in c lists adds c(c − 1) to the ordered overlaps."""
        counts, user_count = self.count_recommendations(k).astype(float), len(self.test_items)
        return (
            1 - float((counts * (counts - 1)).sum()) / (user_count * (user_count - 1) * k)
            if user_count > 1
            else float("nan")
        )

    @register_metric(is_lower_better=True)
    def intra_similarity(self, k: int) -> Ratio:
        """The mean cosine of the pairs in a list, averaged over the lists that have a pair"""
        length = (self.ranking.items[:, :k] >= 0).sum(axis=1)
        means = self.get_cosine_sums(k) / np.maximum(length * (length - 1) / 2, 1)
        return self._average_users(np.clip(means, 0, 1), length > 1)

    @register_metric(is_lower_better=True)
    def mean_degree(self, k: int) -> Ratio:
        """The mean training degree of all recommended items"""
        items = self.ranking.items[:, :k]
        return Ratio((self.train.item_degree[items] * (items >= 0)).sum(axis=1), (items >= 0).sum(axis=1))
