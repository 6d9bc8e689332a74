"""`tune`: search methods and their hyperparameters within a time budget."""

import logging
import math
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from graphrec.common.arguments import as_list, check_k, check_seed
from graphrec.common.rows import Rows
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError, refuse_options
from graphrec.evaluation.metrics import parse_metric_names
from graphrec.evaluation.prepared_split import LARGE_JOB_ROUNDS, filter_supported_metrics, require_repeats_in_split
from graphrec.evaluation.splits import SplitDefaults, SplitOptions, plan_explicit_split, plan_splits
from graphrec.io.options import ReadOptions, reject_unused_item_file
from graphrec.io.readers import EdgeSource, read, read_sources
from graphrec.io.writers import InputPaths, check_no_overwrite, collect_input_paths
from graphrec.methods.registry import DEFAULT_TEMPORAL_METHOD, TEMPORAL_CANDIDATES
from graphrec.methods.spec import Method, parse_method
from graphrec.options import merge_rule_keywords, parse_rules
from graphrec.pipeline.rules import Rules
from graphrec.tuning.model_selection import select_on_random_split
from graphrec.tuning.search import FINALIST_COUNT, ParameterSearch, run_searches, score_finalists
from graphrec.tuning.validation import VALIDATION_TRAIN_SHARE, Leaderboard, TrialResult, Validator
lazy from graphrec.common.plots import save_figure
lazy from graphrec.evaluation.reports.plots import plot_frontier

DEFAULT_STATIC_METHODS = ("popular", "spectral", "rp3beta", "diffusion:expertise=sim2", "sed", "filter")
DEFAULT_TEMPORAL_METHODS = ("popular", "trending", "spectral", "diffusion", "filter")
_TEMPORAL_INITIAL_SETTINGS = (  # starting points of the exact methods on a temporal split
    "diffusion:gamma=0.4,beta=1,lambda=0.45,time=usual",
    "filter:a=0.35,b=0.5,pre=0.05,post=0,cutoff=0.5,time=usual",
)
_TRENDING_DAYS = (3, 7, 14, 28)
DEFAULT_BUDGET = 120.0
# Sample sizes are derived from this rate, not from the clock, so that a run with --trials is reproducible.
_SECONDS_PER_USER_EDGE_ROUND = 1.2e-10
_MAX_PUBLISH_SECONDS = 300  # estimated at that rate
_MIN_USERS_FOR_SAMPLING = 1000  # sampling fewer users would save little time and add noise
_MIN_SAMPLE_SIZE = 200
_PLANNED_PASSES = 120
_PLANNED_PASSES_FOR_COVERAGE = 30  # coverage needs more users in each pass
_PASSES_PER_FINALIST = 6  # so the finalists get a sixth of the time
_MIN_FINAL_SAMPLE_RATIO = 1.5  # finalists are rescored only if their sample is this many times larger
_FINAL_PASS_COST = 0.7  # per user, relative to a search pass, because fitting costs the same in both
_TARGET_EDGE_COUNT = 300_000  # small data is noisy and cheap to score, so splits repeat up to this many edges
_MAX_REPEATS = 4
_FOLD_COUNT = 3
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. `str()` of it is the method spec.

    Attributes:
        method: The spec of the best method, as `publish` and `-m` accept it.
        metric: The metric that was optimized.
        value: The best method's metric on the validation data that selected it, so slightly optimistic.
        coverage: The number of distinct items in the best method's lists.
        best: The best setting of each method.
        trials: Every setting that was tried.

    Example:
        >>> result = graphrec.tune("orders.csv", "rp3beta", trials=2)
        >>> result.best.columns
        ['method', 'ndcg', 'coverage']
    """

    method: str
    metric: str
    value: float
    coverage: float
    best: Rows
    trials: Rows
    inputs: InputPaths = field(default=(), compare=False)

    def __str__(self) -> str:
        return self.method

    def _repr_html_(self) -> str:
        return self.best._repr_html_()

    def plot(self, path: str | Path) -> None:
        """Plot accuracy against coverage for every trial, with the Pareto frontier.

        Args:
            path: The image file to write, such as "frontier.png".

        Example:
            >>> graphrec.tune("orders.csv", "rp3beta", trials=2).plot("frontier.svg")
        """

        check_no_overwrite(self.inputs, [path])
        save_figure(plot_frontier(self.trials, self.metric, self.method), Path(path))


def tune(
    data: EdgeSource,
    methods: str | Sequence[str] | None = None,
    *,
    metric: str = "ndcg",
    k: int = 20,
    min_coverage: int | None = None,
    budget: float | None = None,
    trials: int | None = None,
    split: str | None = None,
    window: str | timedelta | None = None,
    windows: int | None = None,
    validation: EdgeSource | None = None,
    seed: int | None = None,
    rules: Mapping[str, Any] | None = None,
    again: bool | None = None,
    cap: Mapping[str, int] | Iterable[str] | str | None = None,
    attributes: Iterable[str] | str | None = None,
    new_share: float | None = None,
    threads: int | None = None,
    **reading: Unpack[ReadOptions],
) -> Tuning:
    """Search methods and their hyperparameters on validation splits of `data`. Ctrl-C returns the best so far.

    Args:
        data: Anything that `read` takes.
        methods: The methods to search; by default the most accurate ones. Parameters that a spec sets stay fixed.
        metric: The metric to optimize.
        k: The list length.
        min_coverage: The minimum number of distinct items across all users' lists.
        budget: Seconds of wall time; 120 by default, and no limit if only `trials` is given.
        trials: Stop after this many passes. With this alone, the result depends only on the data and the seed.
        split: "next", "random", "kfold", "time" or "last". The default is "next" on timestamped data, unless only
            `seed` is given, and otherwise "random". On a temporal split, the temporal parameters are searched too.
        window: The length of each window of a "next" split; "7d" by default.
        windows: The number of those windows; 4 by default.
        validation: Validation edges, instead of a split. All of `data` is then used for training.
        seed: The seed of every random choice; 0 by default.
        rules: The rules of `Graph.publish`, which determine the items that may be recommended.
        again: Also recommend history items, and count repeats as hits. This and the next three are rules too.
        cap: The maximum number of items per list that may share a property value, such as `{"category": 2}`.
        attributes: The item properties used to score cold-start items, which have no edge.
        new_share: The share of a list reserved for cold-start items; 0.1 by default.
        threads: The number of scoring threads; one per core by default.
        **reading: How to read `data`, as for `read`.

    Returns:
        A `Tuning`, whose `method` is for `publish`.

    Example:
        >>> "alpha=0.8" in graphrec.tune("orders.csv", "rp3beta:alpha=0.8", trials=3).method
        True
    """
    start_time = time.monotonic()
    metric, *extra_metrics = parse_metric_names(metric)
    if extra_metrics or (budget is not None and not 0 < budget < math.inf) or (trials is not None and trials < 1):
        raise InputError(t"tune takes one --metric, a --budget above 0 seconds, and --trials of 1 or more.")
    rules = merge_rule_keywords(rules, again=again, cap=cap, attributes=attributes, new_share=new_share)
    parsed_rules = parse_rules(rules)
    filter_supported_metrics([metric], parsed_rules, were_named=True)
    reject_unused_item_file(reading, uses_properties=parsed_rules.uses_item_data)
    requested_seed, seed = seed, check_seed(seed)
    requested_names = None if methods is None else [str(method) for method in as_list(methods)]
    if requested_names is not None and not [parse_method(name) for name in requested_names]:
        raise InputError("`methods` is empty, so there is nothing to tune. Name a method.")
    options = SplitOptions(split, window=window, windows=windows)
    if validation is None:
        edges = read(data, parsed_rules.properties, **reading)
        repeats = max(1, min(_MAX_REPEATS, _TARGET_EDGE_COUNT // len(edges)))
        defaults = SplitDefaults(VALIDATION_TRAIN_SHARE, repeats, _FOLD_COUNT)
        plan = plan_splits(edges, options, defaults, seed, requested_seed is not None)
        splits = list(plan.splits)
    else:
        refuse_options(t"--validation already defines the split", **vars(options))
        train, holdout = read_sources([data, validation], parsed_rules.properties, reading)
        plan = plan_explicit_split(train, holdout, "validation", parsed_rules.again)
        splits = list(plan.splits)
        edges = splits[0].train
    require_repeats_in_split(parsed_rules, plan.is_random)
    log.info("Validation: %s.", plan.description)
    is_temporal = splits[0].is_chronological
    names = requested_names or _get_default_methods(edges, is_temporal)
    initial_settings = _get_initial_settings(edges, names, is_temporal, parsed_rules, threads)
    needs_coverage = min_coverage is not None or metric == "coverage"
    searches = [
        ParameterSearch(name, seed, is_temporal, initial_settings, needs_coverage)
        for name in names
        if not parse_method(name).is_popularity_based
    ]
    test_user_count = max(np.count_nonzero(part.test.user_degree) for part in splits)
    budget_seconds = budget or DEFAULT_BUDGET
    round_count = max([1, *(search.initial_method.round_count for search in searches)])
    seconds_per_user = _SECONDS_PER_USER_EDGE_ROUND * len(edges) * round_count * len(splits)
    user_budget = budget_seconds / seconds_per_user  # summed over all passes

    def get_sample_size(pass_count: int) -> int | None:
        user_count = max(_MIN_SAMPLE_SIZE, int(user_budget / pass_count))
        population = len(edges.users) if min_coverage else test_user_count
        return user_count if max(user_count, _MIN_USERS_FOR_SAMPLING) < population else None

    sample_size = get_sample_size(_PLANNED_PASSES_FOR_COVERAGE if needs_coverage else _PLANNED_PASSES)
    validator = Validator(
        edges,
        splits,
        parsed_rules,
        metric,
        check_k(k),
        sample_size,
        seed,
        threads,
        has_full_data_coverage=min_coverage is not None,
        has_user_folds=plan.kind == "random",
    )
    if not plan.is_random and sample_size is None and not any(search.ranges for search in searches):
        refuse_options("This split with fixed parameters is deterministic", seed=requested_seed)
    final_validator = replace(validator, sample_size=get_sample_size(_PASSES_PER_FINALIST * FINALIST_COUNT))
    deadline = start_time + (budget_seconds if budget or not trials else math.inf)
    leaderboard = Leaderboard(min_coverage or 0, parse_method(DEFAULT_TEMPORAL_METHOD) if is_temporal else None)
    sample_ratio = (final_validator.sample_size or test_user_count) / (sample_size or test_user_count)
    has_final_round = sample_ratio > _MIN_FINAL_SAMPLE_RATIO
    reserved_passes = (FINALIST_COUNT + 1) * sample_ratio * _FINAL_PASS_COST if has_final_round else 0
    baselines = []  # reported for comparison, but never selected
    if plan.is_temporal_by_default and "trending" not in names:
        baselines = validator.score([parse_method("trending")])
    try:
        for method in _iter_popularity_methods(names):
            leaderboard.add_results(validator.score([method]))
        run_searches(leaderboard, validator, searches, trials or math.inf, deadline, reserved_passes)
        finalists = score_finalists(leaderboard, final_validator, deadline) if has_final_round else leaderboard.results
    except KeyboardInterrupt:
        if not leaderboard.results:
            raise
        log.warning("Interrupted. Returning the best setting so far.")
        finalists = leaderboard.results
    winner = leaderboard.select_best(finalists)
    best = _tabulate_results(leaderboard.get_best_per_method(finalists + baselines), metric)
    trial_rows = _tabulate_results(leaderboard.results, metric)
    inputs = collect_input_paths(data, validation, read_options=reading, rules=rules)
    return Tuning(str(winner.method), metric, winner.value, winner.coverage, best, trial_rows, inputs)


def _get_default_methods(data: Interactions, is_temporal: bool) -> list[str]:
    """Return the default methods, without multi-round ones that would be too slow to publish on `data`."""
    names = DEFAULT_TEMPORAL_METHODS if is_temporal else DEFAULT_STATIC_METHODS
    seconds_per_round = _SECONDS_PER_USER_EDGE_ROUND * len(data.users) * len(data)
    rounds = {name: parse_method(name).round_count for name in names}
    slow = [name for name, count in rounds.items() if count > 1 and count * seconds_per_round > _MAX_PUBLISH_SECONDS]
    if slow:
        log.info(
            "Skipped %s: too slow to publish at this data size. Name them with -m to search them.", ", ".join(slow)
        )
    return [name for name in names if name not in slow]


def _get_initial_settings(
    data: Interactions, names: Sequence[str], is_temporal: bool, rules: Rules, threads: int | None
) -> list[str]:
    """Return the starting points of the searches, including the method that `publish` would select."""
    if is_temporal:
        return [*TEMPORAL_CANDIDATES, *_TEMPORAL_INITIAL_SETTINGS]
    if all(parse_method(name).name != "spectral" for name in names):
        return []
    return [str(select_on_random_split(data, rules, threads, LARGE_JOB_ROUNDS).method), "spectral"]


def _iter_popularity_methods(names: Sequence[str]) -> Iterator[Method]:
    """Yield the popularity-based methods in `names`, and `trending` also as a count over each of `_TRENDING_DAYS`."""
    for method in map(parse_method, names):
        if method.is_popularity_based:
            yield method
        if str(method) == "trending":
            yield from (method.with_settings(days=days) for days in _TRENDING_DAYS)


def _tabulate_results(trials: list[TrialResult], metric: str) -> Rows:
    return Rows({"method": str(trial.method), metric: trial.value, "coverage": trial.coverage} for trial in trials)
