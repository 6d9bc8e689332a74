"""Score method settings on validation splits, and rank the results."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphrec.common.arrays import Floats, sorted_contains
from graphrec.data.interactions import Interactions
from graphrec.data.splits import Split
from graphrec.errors import GraphrecError
from graphrec.evaluation.metrics import METRICS, Ratio
from graphrec.evaluation.prepared_split import LARGE_JOB_ROUNDS, PreparedSplit, Ranker
from graphrec.methods.spec import Method
from graphrec.pipeline.rules import Rules
from graphrec.scoring.query import Ranking

VALIDATION_TRAIN_SHARE = 0.85
USER_FOLD_COUNT = 4  # so a quarter of the users have edges held out at a time
SIMPLE_METHODS = ("popular", "rp3beta")  # another method must beat these significantly
_TIE_TOLERANCE = 0.01  # among settings within this relative gap of the best and tied with it, the highest coverage wins
_COVERAGE_MARGIN = 1.01  # coverage varies slightly with the users served
_SHORTFALL_PENALTY = 2  # coverage 1% below the minimum costs as much as 2% of accuracy
_SCALE_SAMPLE_SIZE = 10  # the number of initial results from which the metric's scale is estimated
log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrialResult:
    method: Method
    value: float
    signed_value: float  # the value, negated where lower is better
    coverage: float
    user_values: Floats  # the signed value per user, for paired tests

    @property
    def name(self) -> str:
        return self.method.name

    def is_tied_with(self, other: TrialResult, standard_errors: float) -> bool:
        """Return whether the lead over `other` is within `standard_errors` of the paired per-user differences."""
        values, other_values = self.user_values, other.user_values
        if len(values) != len(other_values) or np.isfinite(values - other_values).sum() < 2:
            return False
        error = np.nanstd(values - other_values) / np.sqrt(len(values))
        lead = (self.signed_value - other.signed_value) * abs(np.nanmean(values))
        return bool(lead <= standard_errors * error * abs(self.signed_value))


class UserFoldRanker:
    """Ranks a split's users in folds, holding out the test edges of one fold at a time.

    The best parameters depend on the graph's density, so each fold is scored on almost the entire graph.
    """

    def __init__(self, data: Interactions, prepared: PreparedSplit, seed: int, threads: int | None) -> None:
        self._query, users = prepared.ranker.query, prepared.users
        fold_count = math.ceil(USER_FOLD_COUNT * len(users) / np.count_nonzero(prepared.split.test.user_degree))
        is_held_out = sorted_contains(prepared.split.test.pairs, data.pairs)
        test_items = self._query.test_items
        self._folds = []
        for fold in range(min(fold_count, len(users))):
            rows = np.arange(fold, len(users), fold_count)
            train = data.where(~(is_held_out & np.isin(data.edge_user, users[rows])))
            edges = rows[:0] if test_items is None else test_items.get_positions(rows)
            query = self._query.take_rows(rows)
            ranker = Ranker(train, users[rows], query, prepared.rules, seed, LARGE_JOB_ROUNDS, threads)
            self._folds.append((rows, edges, ranker))

    def rank(self, settings: Sequence[Method]) -> list[Ranking]:
        rankings = [Ranking.create_empty(self._query) for _ in settings]
        for rows, edges, ranker in self._folds:
            for merged, part in zip(rankings, ranker.rank(settings), strict=True):
                merged.items[rows], merged.scores[rows], merged.ranks[edges] = part.items, part.scores, part.ranks
        return rankings


@dataclass(eq=False)
class Validator:
    data: Interactions
    splits: Sequence[Split]
    rules: Rules
    metric: str
    k: int
    sample_size: int | None
    seed: int
    threads: int | None
    has_full_data_coverage: bool = False  # measure coverage on all of `data`, as when serving, instead of the splits
    has_user_folds: bool = False  # invalid for a temporal split, where other users' later edges would leak
    round_count: int = LARGE_JOB_ROUNDS  # the total job size, which determines the engine

    @cached_property
    def _prepared_splits(self) -> list[tuple[PreparedSplit, Ranker | UserFoldRanker]]:
        needs_ranks = METRICS[self.metric].is_rank_based
        pairs: list[tuple[PreparedSplit, Ranker | UserFoldRanker]] = []
        for split in self.splits:
            prepared = PreparedSplit(
                split,
                self.rules,
                [self.k],
                ranks=needs_ranks,
                sample=self.sample_size,
                seed=self.seed,
                rounds=self.round_count,
                threads=self.threads,
            )
            folds = UserFoldRanker(self.data, prepared, self.seed, self.threads) if self.has_user_folds else None
            pairs.append((prepared, folds or prepared.ranker))
        return pairs

    @cached_property
    def _full_data_ranker(self) -> Ranker:
        users = np.random.default_rng(self.seed).permutation(np.flatnonzero(self.data.user_degree))[: self.sample_size]
        query = self.rules.build_query(self.data, users, self.k)
        return Ranker(self.data, users, query, self.rules, self.seed, LARGE_JOB_ROUNDS, self.threads)

    def score(self, settings: Sequence[Method]) -> list[TrialResult]:
        """Return the result of each of `settings`, which must share one `basis_key`."""
        sign = -1 if METRICS[self.metric].is_lower_better else 1
        means, user_values = np.zeros((len(settings), 2)), [list[Floats]() for _ in settings]
        for prepared, ranker in self._prepared_splits:
            for index, ranking in enumerate(ranker.rank(settings)):
                metrics = prepared.build_scorecard(ranking)
                value = metrics.compute_metric(self.metric, self.k)
                means[index] += np.array([float(value), metrics.coverage(self.k)]) / len(self.splits)
                paired = metrics.recall(self.k) if self.metric == "f1" else value
                user_values[index].append(sign * paired.user_values if isinstance(paired, Ratio) else np.zeros(0))
        if self.has_full_data_coverage:
            rankings = self._full_data_ranker.rank(settings)
            means[:, 1] = [len(np.unique(ranking.items[ranking.items >= 0])) for ranking in rankings]
        results = []
        for method, (mean, coverage), users in zip(settings, means.tolist(), user_values, strict=True):
            signed_mean = -np.inf if np.isnan(mean) else sign * mean
            results.append(TrialResult(method, mean, signed_mean, coverage, np.concatenate(users).astype(np.float32)))
        return results


class SortKey(NamedTuple):
    """Orders results from worst to best."""

    has_coverage_margin: bool
    has_min_coverage: bool
    value: float  # the signed value, or the coverage if that is below the minimum


class Leaderboard:
    def __init__(self, min_coverage: int, default: Method | None = None) -> None:
        """Treat `default` like `SIMPLE_METHODS`: it is selected unless another setting is significantly better."""
        self._default = default
        self.results: list[TrialResult] = []
        self._best_keys: dict[str, SortKey] = {}
        self._min_coverage = min_coverage

    def add_results(self, results: Iterable[TrialResult]) -> None:
        """Record `results`. To bound memory, only those near their method's best keep their per-user values."""
        for result in results:
            sort_key = self._get_sort_key(result)
            best = self._best_keys[result.name] = max(sort_key, self._best_keys.get(result.name, sort_key))
            is_near = sort_key._replace(value=sort_key.value + _TIE_TOLERANCE * abs(sort_key.value)) >= best
            keep_values = is_near or result.method == self._default
            self.results.append(result if keep_values else replace(result, user_values=np.zeros(0)))

    def compute_objective(self, result: TrialResult) -> float:
        """Return the signed value of `result`, minus a penalty for coverage below the minimum."""
        if not self._min_coverage:
            return result.signed_value
        shortfall = max(0.0, 1 - result.coverage / (_COVERAGE_MARGIN * self._min_coverage))
        scale = max(abs(trial.signed_value) for trial in [*self.results[:_SCALE_SAMPLE_SIZE], result])
        return result.signed_value - _SHORTFALL_PENALTY * shortfall * scale

    def sort_results(self, results: Iterable[TrialResult]) -> list[TrialResult]:
        return sorted(results, key=self._get_sort_key, reverse=True)

    def get_best_per_method(self, results: Iterable[TrialResult]) -> list[TrialResult]:
        """Return the best of `results` for each method name, best first."""
        best: dict[str, TrialResult] = {}
        for result in self.sort_results(results):
            best.setdefault(result.name, result)
        return list(best.values())

    def get_default_results(self, results: Iterable[TrialResult]) -> list[TrialResult]:
        return [trial for trial in results if trial.method == self._default][:1]

    def select_best(self, finalists: list[TrialResult]) -> TrialResult:
        """Return the best of `finalists`, or a statistically tied one with a simpler method or higher coverage."""
        best = self.get_best_per_method(finalists)
        leader = best[0]
        if leader.coverage < self._min_coverage:
            raise GraphrecError(
                t"No setting reached a coverage of {self._min_coverage:,}. The best reached {leader.coverage:,.0f}, "
                t"with {leader.method}. Lower --min-coverage, or raise -k or --budget."
            )
        simpler = self.get_default_results(finalists) + [trial for trial in best if trial.name in SIMPLE_METHODS]
        simple = next((trial for trial in self.sort_results(simpler) if trial.coverage >= self._min_coverage), leader)
        if simple is not leader and leader.is_tied_with(simple, standard_errors=2):
            log.info("Selected %s, because the best setting is not significantly better.", simple.method)
            leader = simple
        min_value = leader.signed_value - _TIE_TOLERANCE * abs(leader.signed_value)
        near_best = [trial for trial in finalists if trial.name == leader.name and trial.signed_value >= min_value]
        tied = [trial for trial in near_best if leader.is_tied_with(trial, standard_errors=1)]
        return max([leader, *tied], key=lambda trial: trial.coverage)

    def _get_sort_key(self, result: TrialResult) -> SortKey:
        has_min_coverage = result.coverage >= self._min_coverage
        has_margin = result.coverage >= _COVERAGE_MARGIN * self._min_coverage
        return SortKey(has_margin, has_min_coverage, result.signed_value if has_min_coverage else result.coverage)
