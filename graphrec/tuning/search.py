"""Search each method's hyperparameters with optuna's TPE and local mutations, and share the time among searches."""

import logging
import math
import threading
import time
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from graphrec.common.progress import show_progress
from graphrec.evaluation.model_specs import group_methods_by_basis
from graphrec.methods.spec import Method, parse_method, split_settings
from graphrec.methods.temporal import DEFAULT_TIME_SCALE, TIME_KEY, TIME_SCALES
from graphrec.tuning.validation import Leaderboard, TrialResult, Validator

SETTINGS_PER_PASS = 10  # per two cheap parameters
_MAX_MATRICES_PER_PASS = 6  # these share a sparsity pattern and eigenvectors, but not their rows or rankings
_ITEM_ITEM_COST = 3  # the cost of a pass, relative to a one-round method
_POST_DECREMENTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6)  # a lower `post` raises coverage, beyond the reach of mutations
_RANDOM_TRIALS = 6  # before TPE starts to model the results
_TPE_INTERVAL = 4  # every fourth pass samples from TPE; the others mutate the best setting
_STEP_SIZES = (0.03, 0.07, 0.15)  # as fractions of a parameter's range
_SKIP_PROBABILITY = 0.4  # per parameter, in a mutation of more than two
_LOG_SCALE_PARAMETERS = {"cutoff", "steepness", "age", "prior", "restart"}
_SEARCHED_CHOICES = ("shape", TIME_KEY)  # other choices stay fixed
_TIME_SCALE_MUTATION_PROBABILITY = 0.25
FINALIST_COUNT = 4  # in addition to the best setting of each method
_BEST_SEARCH_WEIGHT = 4  # the best search gets this many times the budget of each other search
_PROGRESS_STEPS = 1000
_STUDY_LOGGER = logging.getLogger(optuna.storages.InMemoryStorage.__module__)
_STUDY_LOGGER_LOCK = threading.Lock()


def _create_study(seed: int) -> optuna.Study:
    """Create a study without optuna's "A new study created" log record. Its process-wide log level is unchanged."""
    thread_id = threading.get_ident()

    def is_from_other_thread(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread_id

    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    with _STUDY_LOGGER_LOCK:
        _STUDY_LOGGER.addFilter(is_from_other_thread)
        try:
            return optuna.create_study(direction="maximize", sampler=sampler)
        finally:
            _STUDY_LOGGER.removeFilter(is_from_other_thread)


class ParameterSearch:
    def __init__(
        self,
        spec: str,
        seed: int,
        is_temporal: bool = False,
        seed_specs: Sequence[str] = (),
        needs_coverage: bool = False,
    ) -> None:
        """Search the parameters that `spec` leaves unset, starting from the `seed_specs` of the same method."""
        method, fixed = parse_method(spec), split_settings(spec)[1]
        add_time = is_temporal and TIME_KEY not in fixed
        self.initial_method = method.with_settings(time=DEFAULT_TIME_SCALE) if add_time else method
        seed_methods = [seed_method for seed_method in map(parse_method, seed_specs) if seed_method.name == method.name]
        initial = [seed_method.with_settings(**fixed) for seed_method in seed_methods] or [self.initial_method]
        if is_temporal and not method.time_scale:  # the timestamps may be uninformative
            initial.append(method)
        if needs_coverage and "post" in method.values and "post" not in fixed:
            first = initial[0]
            initial += [
                first.with_settings(post=round(first.values["post"] - decrement, 2)) for decrement in _POST_DECREMENTS
            ]
        self._initial_groups = group_methods_by_basis(initial)
        definition = self.initial_method.definition
        ranges = {name: definition.get_search_range(name) for name in self.initial_method.values if name not in fixed}
        if "lambda" in ranges and not self._is_costly("lambda"):  # it has no effect on this walk
            del ranges["lambda"]
        self.ranges = {name: (low, high) for name, (low, high) in ranges.items() if low < high}
        self._space: dict[str, BaseDistribution] = {
            name: FloatDistribution(*bounds, log=name in _LOG_SCALE_PARAMETERS) for name, bounds in self.ranges.items()
        }
        for name in _SEARCHED_CHOICES:
            if name in self.initial_method.choices and name not in fixed:
                options = TIME_SCALES if name == TIME_KEY else definition.choices[name].get_options()
                self._space[name] = CategoricalDistribution(list(options))
        # These do not change `basis_key`, so one pass can score many of their values.
        self._cheap_parameters = [name for name in self.ranges if not self._is_costly(name)]
        self._rng = np.random.default_rng(seed)
        self._study = _create_study(seed)
        self.best_method, self.best_value, self.pass_count = self.initial_method, -math.inf, 0

    def _is_costly(self, name: str) -> bool:
        """Return whether parameter `name` changes the method's `basis_key`."""
        method = self.initial_method
        perturbed = replace(method, values={**method.values, name: method.values[name] + 0.01})
        return perturbed.basis_key != method.basis_key

    @property
    def is_finished(self) -> bool:
        """Whether the initial settings have been proposed and there is no parameter to search."""
        return self.pass_count >= len(self._initial_groups) and not self.ranges

    def compute_normalized_cost(self, seconds: float | None) -> float:
        """Return the budget used, per searched parameter: from `seconds`, or from the pass count if that is None.

        The weighting gives an expensive method more time but fewer passes.
        """
        weight = _ITEM_ITEM_COST if self.initial_method.is_item_item else math.sqrt(self.initial_method.round_count)
        spent = self.pass_count * weight if seconds is None else seconds / weight
        return spent / (1 + len(self.ranges))

    def propose_settings(self) -> list[Method]:
        """Return the next settings, which one pass over the users can score."""
        self.pass_count += 1
        if self.pass_count <= len(self._initial_groups):
            settings = self._initial_groups[self.pass_count - 1]
        elif self.pass_count % _TPE_INTERVAL == 0:
            settings = [self._sample_tpe()]
        elif (
            self.initial_method.is_item_item and self._cheap_parameters and self.pass_count % 2 == 0
        ):  # avoids an eigendecomposition
            settings = [self._mutate_parameters(self.best_method, self._cheap_parameters)]
        else:
            settings = [self._mutate_costly_parameters()]
        count = SETTINGS_PER_PASS * math.ceil(len(self._cheap_parameters) / 2)
        if self.initial_method.is_item_item:
            count = min(count, _MAX_MATRICES_PER_PASS)
        mutations = [self._mutate_parameters(settings[0], self._cheap_parameters) for _ in range(count - len(settings))]
        return list({str(method): method for method in [*settings, *mutations]}.values())

    def record_results(self, settings: Sequence[Method], values: Sequence[float]) -> None:
        value, best = max(zip(values, settings, strict=True), key=lambda pair: pair[0])
        if value > self.best_value:
            self.best_method, self.best_value = best, value
        settings_by_key = {**best.values, **best.choices}
        is_in_range = all(low <= best.values.get(name, math.nan) <= high for name, (low, high) in self.ranges.items())
        if math.isfinite(value) and is_in_range and settings_by_key.keys() >= self._space.keys():
            params = {name: settings_by_key[name] for name in self._space}
            self._study.add_trial(optuna.trial.create_trial(params=params, distributions=self._space, value=value))

    def _sample_tpe(self) -> Method:
        """Sample a setting from TPE. Unsearched parameters, such as `neighbors`, are copied from the best setting."""
        trial = self._study.ask(self._space)
        self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # `record_results` adds the pass's best instead
        origin = self.best_method if self.best_method.values.keys() >= self.ranges.keys() else self.initial_method
        choices = {name: trial.params.get(name, value) for name, value in origin.choices.items()}
        return self._replace_values(
            replace(origin, choices=choices), {name: trial.params[name] for name in self.ranges}
        )

    def _mutate_costly_parameters(self) -> Method:
        mutated = self._mutate_parameters(
            self.best_method, [name for name in self.ranges if name not in self._cheap_parameters]
        )
        if TIME_KEY in self._space and mutated.time_scale and self._rng.random() < _TIME_SCALE_MUTATION_PROBABILITY:
            return mutated.with_settings(time=str(self._rng.choice(list(TIME_SCALES))))
        return mutated

    def _mutate_parameters(self, origin: Method, names: Sequence[str]) -> Method:
        step_size, values = self._rng.choice(_STEP_SIZES), {}
        names = [name for name in names if name in origin.values]
        for name in names:
            (low, high), value, step = self.ranges[name], origin.values[name], step_size * self._rng.normal()
            if len(names) > 2 and self._rng.random() < _SKIP_PROBABILITY:
                continue
            values[name] = (
                value * (high / low) ** step if name in _LOG_SCALE_PARAMETERS else value + step * (high - low)
            )
        return self._replace_values(origin, values)

    def _replace_values(self, origin: Method, values: dict[str, float]) -> Method:
        """Return `origin` with `values` clipped and rounded, so that the printed spec is exactly what was scored."""
        rounded = {
            name: float(f"{value:.2g}") if name in _LOG_SCALE_PARAMETERS else round(float(value), 2)
            for name, value in values.items()
        }
        clipped = {
            name: min(max(value, self.ranges[name][0]), self.ranges[name][1]) + 0.0 for name, value in rounded.items()
        }
        return replace(origin, values={**origin.values, **clipped})


def run_searches(
    leaderboard: Leaderboard,
    validator: Validator,
    searches: Sequence[ParameterSearch],
    trials: float,
    deadline: float,
    reserved_passes: float,
) -> None:
    """Run `searches` for `trials` passes, or until `deadline` minus the time of `reserved_passes` slowest passes."""
    seconds_per_pass = dict.fromkeys(searches, 0.0)
    seconds_spent = dict.fromkeys(searches, 0.0)

    def get_cost(search: ParameterSearch) -> float:
        return search.compute_normalized_cost(None if deadline == math.inf else seconds_spent[search])

    start_time, pass_count, reported_steps = time.monotonic(), 0, 0
    with show_progress("Tuning", _PROGRESS_STEPS) as advance:
        while pass_count < trials:
            remaining_seconds = (
                deadline - time.monotonic() - reserved_passes * max(seconds_per_pass.values(), default=0)
            )
            affordable = [
                search for search in searches if seconds_per_pass[search] < remaining_seconds or not leaderboard.results
            ]
            unfinished = [search for search in affordable if not search.is_finished]
            if not unfinished:
                return
            leader = max(unfinished, key=lambda search: search.best_value)
            search = min(
                unfinished, key=lambda search: get_cost(search) / (_BEST_SEARCH_WEIGHT if search is leader else 1)
            )
            pass_start, settings = time.monotonic(), search.propose_settings()
            results = validator.score(settings)
            leaderboard.add_results(results)
            search.record_results(settings, [leaderboard.compute_objective(result) for result in results])
            seconds = time.monotonic() - pass_start
            seconds_spent[search] += seconds
            if search.pass_count > 1 or pass_count > 1:  # the first passes may include compiling the kernels
                seconds_per_pass[search] = seconds
            pass_count += 1
            completed_steps = int(
                _PROGRESS_STEPS * max((time.monotonic() - start_time) / (deadline - start_time), pass_count / trials)
            )
            advance(completed_steps - reported_steps)
            reported_steps = completed_steps


def score_finalists(leaderboard: Leaderboard, validator: Validator, deadline: float) -> list[TrialResult]:
    """Rescore the best setting of each method with `validator`, and then the next best until `deadline`."""
    best = leaderboard.get_best_per_method(leaderboard.results) + leaderboard.get_default_results(leaderboard.results)
    groups: dict[Hashable, dict[str, Method]] = {}
    for result in [*best, *leaderboard.sort_results(leaderboard.results)]:
        groups.setdefault(result.method.basis_key, {})[str(result.method)] = result.method
    group_limit = len(best) + FINALIST_COUNT if deadline == math.inf else len(groups)
    results: list[TrialResult] = []
    max_seconds = 0.0
    for index, group in enumerate(list(groups.values())[:group_limit]):
        start = time.monotonic()
        halfway = start if index < len(best) else start + max_seconds / 2
        if results and halfway > deadline:
            break
        results += validator.score(list(group.values())[:SETTINGS_PER_PASS])
        max_seconds = max(max_seconds, time.monotonic() - start)
    return results
