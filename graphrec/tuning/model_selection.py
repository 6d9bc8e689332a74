"""Automatic model selection for `fit` and `publish`: the best of a fixed set of candidates on a holdout set."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from graphrec.data import splits
from graphrec.data.interactions import Interactions
from graphrec.data.splits import Split
from graphrec.evaluation.model_specs import group_methods_by_basis
from graphrec.evaluation.splits import get_default_window, is_temporal_split_possible
from graphrec.methods.registry import DEFAULT_PUBLISHED_METHOD, STATIC_CANDIDATES, TEMPORAL_CANDIDATES
from graphrec.methods.spec import Method, parse_method
from graphrec.methods.temporal import TIME_OFF
from graphrec.pipeline.rules import Rules
from graphrec.tuning.validation import VALIDATION_TRAIN_SHARE, TrialResult, Validator

K = 20
_LARGE_EDGE_COUNT = 500_000  # larger data gets one window instead of two, and fewer candidates if its catalog is large
_LARGE_ITEM_COUNT = 10_000
_MIN_USERS, _MAX_USERS = 2000, 6000  # bounds on the users scored per split
_TARGET_EDGE_COUNT = 200_000  # within those bounds, the scored users have about this many edges in total
_MIN_IMPROVEMENT_RATIO = 1.01  # a temporal candidate must beat the default by this factor
_MIN_NDCG_SUM = 20  # below this sum of per-user NDCG, differences between temporal candidates are noise
# Each candidate costs a pass over the item-item matrix. These publish fastest and are near the best on large data.
_LARGE_CATALOG_VALUES = {"neighbors": (100,), "post": (0.2, 0.35), "cutoff": (0.6, 0.15, 0.04)}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelSelection:
    """The selected method and its holdout metrics, which are None if the data is too small to split."""

    method: Method
    ndcg: float | None = None
    baseline_ndcg: float | None = None
    baseline: str | None = None
    holdout_description: str = ""

    def format_summary(self) -> str:
        if self.ndcg is None or self.baseline_ndcg is None:
            return f"Chose {self.method}, the default, since there is too little data to compare methods on."
        if self.baseline_ndcg:
            comparison = f"{self.ndcg / self.baseline_ndcg:.2f} times the {self.baseline_ndcg:.4f} of {self.baseline}"
        else:
            comparison = f"and {self.baseline} had no hit"
        return f"Chose {self.method}. On {self.holdout_description}, its NDCG@{K} was {self.ndcg:.4f}, {comparison}."


def resolve_method(method: Method | None, data: Interactions, rules: Rules, threads: int | None) -> Method:
    """Return `method`. If it is None, select one for `data` and log the selection."""
    if method is not None:
        return method
    selection = select_method(data, rules, threads)
    log.info("%s", selection.format_summary())
    return selection.method


def select_method(data: Interactions, rules: Rules, threads: int | None = None) -> ModelSelection:
    """Select a method for `data`. The result is deterministic: the work depends on the data size, not on the clock."""
    if is_temporal_split_possible(data):
        return _select_on_temporal_split(data, rules, threads)
    return select_on_random_split(data, rules, threads)


def select_on_random_split(data: Interactions, rules: Rules, threads: int | None, rounds: int = 1) -> ModelSelection:
    """Select from `STATIC_CANDIDATES` on a random split. `rounds`, the enclosing job's size, determines the engine."""
    candidates = [parse_method(spec) for spec in STATIC_CANDIDATES]
    if len(data) > _LARGE_EDGE_COUNT and len(data.items) > _LARGE_ITEM_COUNT:
        for name, values in _LARGE_CATALOG_VALUES.items():
            candidates = [method for method in candidates if method.values[name] in values]
    if not (holdouts := _build_random_split(data)):
        return ModelSelection(parse_method(DEFAULT_PUBLISHED_METHOD))
    rules = replace(_drop_reranking_rules(rules), again=False)  # a random split holds out no repeats
    validator = Validator(data, holdouts, rules, "ndcg", K, None, seed=0, threads=threads, round_count=rounds)
    results = [result for group in group_methods_by_basis(candidates) for result in validator.score(group)]
    best = max(results, key=lambda result: result.value)
    return _compare_with_baseline("popular", best, validator, "edges held out at random")


def _select_on_temporal_split(data: Interactions, rules: Rules, threads: int | None) -> ModelSelection:
    candidates = [parse_method(spec) for spec in TEMPORAL_CANDIDATES]
    candidates.append(candidates[0].with_settings(time=TIME_OFF))  # the timestamps may be uninformative
    window_count = 1 if len(data) > _LARGE_EDGE_COUNT else 2
    windows = splits.find_usable_windows(data, get_default_window(data, window_count), window_count)
    if not (holdouts := list(splits.generate_temporal_splits(data, windows, skip_empty=True))):
        return ModelSelection(candidates[0])
    rules, sample_size = _drop_reranking_rules(rules), _get_sample_size(data)
    validator = Validator(data, holdouts, rules, "ndcg", K, sample_size, seed=0, threads=threads, round_count=1)
    first_group, *other_groups = group_methods_by_basis(candidates)
    results = validator.score(first_group)
    winner = default = results[0]
    if default.user_values.sum() >= _MIN_NDCG_SUM:
        results += [result for group in other_groups for result in validator.score(group)]
        if (best := max(results, key=lambda result: result.value)).value >= _MIN_IMPROVEMENT_RATIO * default.value:
            winner = best
    return _compare_with_baseline("trending", winner, validator, "the newest edges, predicted from those before")


def _drop_reranking_rules(rules: Rules) -> Rules:
    """Return `rules` without caps and cold-start slots, which affect all candidates equally and slow the selection."""
    return replace(rules, cap={}, attributes=[], new_share=None)


def _compare_with_baseline(
    baseline: str, winner: TrialResult, validator: Validator, description: str
) -> ModelSelection:
    (result,) = validator.score([parse_method(baseline)])
    return ModelSelection(winner.method, winner.value, result.value, baseline, description)


def _get_sample_size(data: Interactions) -> int:
    return int(np.clip(_TARGET_EDGE_COUNT * len(data.users) / max(len(data), 1), _MIN_USERS, _MAX_USERS))


def _build_random_split(data: Interactions) -> list[Split]:
    """Hold out edges of the scored users only, because the best parameters depend on the graph's density."""
    rng = np.random.default_rng(0)
    is_scored = np.zeros(len(data.users), dtype=bool)
    active_users = np.flatnonzero(data.user_degree)
    is_scored[rng.permutation(active_users)[: _get_sample_size(data)]] = True
    is_held_out = is_scored[data.edge_user] & (rng.random(len(data)) > VALIDATION_TRAIN_SHARE)
    return [Split.from_mask(data, is_held_out)] if is_held_out.any() and not is_held_out.all() else []
