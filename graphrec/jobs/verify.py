"""Verify the node properties, the live queries and the published models against the scipy reference.

The graph may accept writes during a check. Stored values and lists are then compared with their checksums, which no
valid write changes. A live list may differ from scipy's only in proportion to how much the writes change scipy's.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import numpy as np

from graphrec.common.arrays import Floats, Mask
from graphrec.common.progress import show_progress
from graphrec.common.rows import Rows
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError
from graphrec.jobs import health, refresh
from graphrec.jobs.refresh import CHECKSUM_PROPERTY, NodeProperties, get_node_ids
from graphrec.methods.registry import DEFAULT_METHOD
from graphrec.methods.spec import Method, parse_method
from graphrec.options import ListOptions
from graphrec.pipeline.recommender import Recommender
from graphrec.scoring.fitter import Expertise, Fitter
from graphrec.server.managed import ManagedServer
from graphrec.serving import version_checks
from graphrec.serving.exact import iter_live_lists, iter_scipy_lists, require_runs_live
from graphrec.storage import model_store
from graphrec.storage.client import Client, Record
from graphrec.storage.export import export_with_times
from graphrec.storage.locking import hold_job_lock, is_job_running
from graphrec.storage.metadata import require_graph
from graphrec.storage.model_store import ModelVersion
from graphrec.storage.trends import read_trends

UPDATE_SAMPLE_SIZE, UPDATE_K = 3, 20
TOLERANCE = 1e-9  # relative to the largest score of a list
MIN_SIGNED_SCALE = 1e-3  # two rounds can cancel to rounding noise around 0, which cannot scale a relative error
# A live query sees a subset of the writes between two exports, whose effect can exceed that of all of them.
MAX_DRIFT_FACTOR = 3
MAX_ATTEMPTS = 4  # a reverted write appears in neither export, so a difference must repeat to count as a mismatch
# Repeating a pair changes a trend but not the checksum of the edges, so trends are verified by node checksum only.
_CHECKSUM_ONLY_PROPERTIES = {CHECKSUM_PROPERTY, *refresh.TREND_PROPERTIES.values()}


@dataclass
class Verification:
    checks: Rows = field(default_factory=Rows)  # one row per method and per model
    mismatches: list[str] = field(default_factory=list)
    stale: bool = False  # the edges have changed since the last completed refresh
    stale_models: list[str] = field(default_factory=list)  # verified by checksum only, not against scipy
    drift: list[str] = field(default_factory=list)  # differences that concurrent writes explain

    @property
    def ok(self) -> bool:
        return not self.mismatches


@dataclass(eq=False)
class _Comparison:
    """The result of comparing the live lists of `method` with scipy's."""

    method: Method
    pending_users: list[str]  # to compare in the next attempt
    largest_gap: float = 0.0
    mismatches: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)


def sample_users(data: Interactions, size: int, seed: int) -> list[str]:
    """Return `size` users: those with the highest and the lowest nonzero degree, then random ones."""
    if size < 1:
        raise InputError(t"--users must be at least 1; got {size}.")
    active = np.flatnonzero(data.user_degree)
    by_degree = active[np.argsort(data.user_degree[active], kind="stable")]
    shuffled = np.random.default_rng(seed).permutation(active)[: size + 2]
    return list(dict.fromkeys(data.users.get_ids(np.concatenate([by_degree[-1:], by_degree[:1], shuffled]))))[:size]


def verify_graph(
    db: Client, server: ManagedServer | None, methods: Sequence[Method], size: int, k: int, seed: int
) -> Verification:
    """Run all checks on `size` users, read-only. If they fail during a concurrent job, retry under the job lock."""
    initial_state = require_graph(db), model_store.read_models(db)
    result = _run_checks(db, methods, size, k, seed)
    if not result.ok and (is_job_running(db) or (require_graph(db), model_store.read_models(db)) != initial_state):
        with hold_job_lock(db, server):
            return _run_checks(db, methods, size, k, seed)
    return result


def verify_refresh(db: Client, data: Interactions) -> list[str]:
    """Return the mismatches of the short check that `update` runs after a refresh from `data`."""
    users = sample_users(data, UPDATE_SAMPLE_SIZE, seed=0)
    return _check_graph(db, data, [parse_method(DEFAULT_METHOD)], users, UPDATE_K).mismatches


def _run_checks(db: Client, methods: Sequence[Method], size: int, k: int, seed: int) -> Verification:
    models = model_store.read_models(db)
    for method in methods:
        require_runs_live(db, method)
    data = model_store.read_snapshot_for_rules(db, [model.version.config.rules for model in models.values()]).data
    users = sample_users(data, size, seed)
    result = _check_graph(db, data, methods, users, k)
    result.mismatches += [f"model {name!r}: Its version is missing." for name in model_store.find_dangling_models(db)]
    for name, model in models.items():
        _check_model(db, result, data, name, model.version, users)
    return result


def _check_graph(db: Client, data: Interactions, methods: Sequence[Method], users: list[str], k: int) -> Verification:
    metadata = require_graph(db)
    measures = metadata.measures
    result = Verification(stale=not metadata.is_ready or metadata.checksum != data.checksum)
    stored = refresh.read_node_properties(db, data, measures)
    expected = None if result.stale else refresh.compute_node_properties(data)
    errors = dict(_find_property_mismatches(data, stored, expected)) if expected else {}
    result.mismatches += errors.values() or (_find_checksum_mismatches(data, stored) if metadata.has_checksums else ())
    # To show the effect of a wrong expertise value on scores, add a method that uses that measure.
    wrong_measures = [name for name in measures if {f"expertise_{name}", f"expertise_mass_{name}"} & errors.keys()]
    unused_measures = [name for name in wrong_measures if all(method.walk.expertise != name for method in methods)]
    methods = [*methods, *(parse_method(f"diffusion:expertise={name}") for name in unused_measures)]
    # Live queries use the expertise of the last refresh, so scipy gets the stored values unless they are wrong.
    for comparison in _compare_live(db, data, expected if errors and expected else stored, methods, users, k):
        result.mismatches += comparison.mismatches
        result.drift += comparison.drift
        row = {"method": str(comparison.method), "users": len(users), "largest_gap": comparison.largest_gap}
        result.checks.append(row | {"agrees": not comparison.mismatches})
    return result


def _check_model(
    db: Client, result: Verification, data: Interactions, name: str, version: ModelVersion, users: list[str]
) -> None:
    errors = health.find_corruption(db, version, health.measure_version(db, version))
    try:
        recommender = Recommender.fit(data, version.config.method, version.config.rules)
    except InputError:  # the rules are no longer valid for the changed graph
        recommender = None
    if recommender is None or recommender.checksum != version.checksum:
        result.stale_models.append(name)
    elif not errors:
        errors = version_checks.find_mismatches(db, version.number, version.config, recommender, users)
    result.mismatches += [f"model {name!r}: {error}" for error in errors]
    result.checks.append({"method": version.method, "model": name, "users": len(users), "agrees": not errors})


def _find_refreshed_nodes(columns: dict[str, Floats]) -> Mask:
    """Mask the nodes that have any property. The others were created or erased after the refresh."""
    return np.asarray(~np.isnan(list(columns.values())).all(axis=0))


def _find_property_mismatches(
    data: Interactions, stored: NodeProperties, expected: NodeProperties
) -> Iterator[tuple[str, str]]:
    """Yield the name of each property whose `stored` and `expected` values differ, with a message."""
    for kind, columns in stored.items():
        is_refreshed = _find_refreshed_nodes(columns)
        for name in (columns.keys() & expected[kind].keys()) - _CHECKSUM_ONLY_PROPERTIES:
            actual, computed = columns[name], expected[kind][name]
            is_close = np.isclose(actual, computed, rtol=TOLERANCE, atol=0, equal_nan=True)
            if len(indices := np.flatnonzero(is_refreshed & ~is_close)):
                index, (id_,) = indices[0], get_node_ids(data, kind).get_ids(indices[:1])
                message = f"{kind} {id_!r} stores {name} = {actual[index]}, but its edges give {computed[index]}"
                yield name, f"{message} (wrong on {len(indices):,} in total). Run `graphrec refresh`."


def _find_checksum_mismatches(data: Interactions, stored: NodeProperties) -> Iterator[str]:
    for kind, columns in stored.items():
        ids = get_node_ids(data, kind)
        is_modified = columns[CHECKSUM_PROPERTY] != refresh.compute_node_checksums(ids, columns)
        if len(indices := np.flatnonzero(_find_refreshed_nodes(columns) & is_modified)):
            (id_,) = ids.get_ids(indices[:1])
            message = f"{kind} {id_!r} stores a degree or an expertise that the last refresh did not write"
            yield f"{message} ({len(indices):,} in total). Run `graphrec refresh`."


def _compare_live(
    db: Client, data: Interactions, properties: NodeProperties, methods: Sequence[Method], users: list[str], k: int
) -> list[_Comparison]:
    """Compare the live lists of `users` with scipy's, and classify each difference as a mismatch or as drift."""
    comparisons = [_Comparison(method, users) for method in methods]
    measures = [name.removeprefix("expertise_") for name in properties["user"] if name.startswith("expertise_")]
    before = _build_fitter(db, data, properties, measures)
    for attempt in range(1, MAX_ATTEMPTS + 1):
        if not (differences := list(_find_differences(db, before, comparisons, k))):
            break
        data, after = export_with_times(db), before
        if has_changed := not _has_same_edges(data, before.data):
            after = _build_fitter(db, data, refresh.read_node_properties(db, data, measures), measures)
        for comparison, user, live_rows, message in differences:
            if has_changed and _is_drift(live_rows, user, comparison.method, k, before, after):
                comparison.drift.append(message)
            elif attempt == MAX_ATTEMPTS or (attempt > 1 and not has_changed):
                comparison.mismatches.append(message)
            else:
                comparison.pending_users.append(user)
        before = after
    return comparisons


def _find_differences(
    db: Client, fitter: Fitter, comparisons: list[_Comparison], k: int
) -> Iterator[tuple[_Comparison, str, list[Record], str]]:
    """Consume the pending users of `comparisons`, and yield each one whose lists differ, with rows and a message."""
    pending = [comparison for comparison in comparisons if comparison.pending_users]
    with show_progress("Verifying", sum(len(comparison.pending_users) for comparison in pending)) as advance:
        for comparison in pending:
            method, users, comparison.pending_users = comparison.method, comparison.pending_users, []
            live_lists = iter_live_lists(db, method, users, ListOptions(k))
            scipy_lists = iter_scipy_lists(fitter, method, users, ListOptions(k))
            for user, live_rows, scipy_rows in zip(users, live_lists, scipy_lists, strict=True):
                gap, message = compare_lists(live_rows, scipy_rows, MIN_SIGNED_SCALE if method.walk.second_round else 0)
                comparison.largest_gap = max(comparison.largest_gap, gap)
                if message:
                    yield comparison, user, live_rows, f"{method}, user {user!r}, {message}"
                advance(1)


def compare_lists(live_rows: list[Record], scipy_rows: list[Record], min_scale: float) -> tuple[float, str | None]:
    """Return the largest relative score difference between two lists, and a description of their first mismatch."""
    scale = max([min_scale, *(abs(row["score"]) for row in scipy_rows)]) or 1.0
    live, scipy = ({row["item"]: row["score"] for row in rows} for rows in (live_rows, scipy_rows))
    gaps = {item: abs(live[item] - scipy[item]) / scale for item in live.keys() & scipy.keys()}
    largest_gap = max(gaps.values(), default=0.0)
    for rank, (live_item, scipy_item) in enumerate(zip_longest(live, scipy), 1):
        if live_item != scipy_item or not gaps[live_item] <= TOLERANCE:
            item = live_item if scipy_item is None else scipy_item
            message = f"item {item!r}: Cypher {live.get(item, 'not listed')}, scipy {scipy.get(item, 'not listed')}"
            if live_item != scipy_item:
                message += f"; at rank {rank} Cypher has {live_item!r} and scipy {scipy_item!r}"
            return largest_gap, message
    return largest_gap, None


def _has_same_edges(new: Interactions, old: Interactions) -> bool:
    times = new.values.get("last_time")
    has_same_times = times is None or np.array_equal(times, old.values.get("last_time", ()), equal_nan=True)
    return new.checksum == old.checksum and has_same_times


def _is_drift(live_rows: list[Record], user: str, method: Method, k: int, before: Fitter, after: Fitter) -> bool:
    """Return whether the writes between the exports `before` and `after` can explain the error of `live_rows`."""
    old, new = (_score_all_items(fitter, method, user) for fitter in (before, after))
    live = {row["item"]: row["score"] for row in live_rows}
    max_change = max((abs(old.get(item, 0) - new.get(item, 0)) for item in old | new), default=0)
    tolerance = MAX_DRIFT_FACTOR * max_change + TOLERANCE * max(map(abs, old.values()), default=0)
    if not all(abs(score - old.get(item, 0)) <= tolerance for item, score in live.items()):
        return False
    cutoff = min(live.values()) if len(live_rows) == k else 0
    return max_change > 0 and all(old[item] <= cutoff + tolerance for item in (old.keys() & new.keys()) - live.keys())


def _score_all_items(fitter: Fitter, method: Method, user: str) -> dict[str, float]:
    (rows,) = iter_scipy_lists(fitter, method, [user], ListOptions(max(1, len(fitter.data.items))))
    return {row["item"]: row["score"] for row in rows}


def _build_fitter(db: Client, data: Interactions, properties: NodeProperties, measures: list[str]) -> Fitter:
    """Return a fitter that takes `measures` and the trends from `properties`. A missing value counts as 0."""
    users, items = properties["user"], properties["item"]
    expertise = {
        name: Expertise(np.nan_to_num(users[f"expertise_{name}"]), np.nan_to_num(items[f"expertise_mass_{name}"]))
        for name in measures
    }
    return Fitter(data, expertise, read_trends(db, data, items))
