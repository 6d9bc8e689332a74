"""Plan train/test splits from the caller's options and the data's timestamps, and save and load them."""

import json
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from graphrec.common.arguments import as_list
from graphrec.common.arrays import Floats
from graphrec.data import splits
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.data.splits import Split
from graphrec.data.timestamps import DAY, parse_duration, parse_timestamp
from graphrec.errors import InputError, build_unknown_name_error, refuse_options
from graphrec.io.options import ReadOptions
from graphrec.io.readers import EdgeSource, read_sources
from graphrec.io.writers import write_interactions
from graphrec.pipeline.rules import Rules

type ExplicitSplit = Split | tuple[EdgeSource, EdgeSource]  # (train, test)
SUPPORTED_SPLITS = ("next", *splits.SPLIT_KINDS)
WEEK = 7 * DAY
MAX_WINDOWS = 1000
_MIN_TRAIN_SHARE = 0.1  # weekly windows are the default only if this share of the edges precedes them
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SplitOptions:
    """The caller's split options. None means that an option was omitted."""

    split: str | None = None
    train_share: float | None = None
    repeats: int | None = None
    folds: int | None = None
    at: str | date | float | None = None
    window: str | timedelta | None = None
    windows: int | None = None

    def infer_kind(self, is_seeded: bool) -> str | None:
        """Return the kind of split that the options imply, or None if it depends on the data."""
        if self.split is not None:
            if self.split not in SUPPORTED_SPLITS:
                raise build_unknown_name_error(t"--split", self.split, SUPPORTED_SPLITS)
            return self.split
        if self.folds is not None:
            return "kfold"
        if self.at is not None:
            return "time"
        if self.window is not None or self.windows is not None:
            return "next"
        if self.train_share is not None or self.repeats is not None or is_seeded:
            return "random"
        return None

    def reject_unused(self, kind: str) -> None:
        if kind not in ("random", "time"):
            refuse_options(f"A {kind} split has no training share", train_share=self.train_share)
        if kind not in ("random", "kfold"):
            refuse_options("Only a random or kfold split can be repeated", repeats=self.repeats)
        if kind != "kfold":
            refuse_options(t"Only --split kfold has folds", folds=self.folds)
        if kind != "next":
            refuse_options(t"Only --split next has windows", window=self.window, windows=self.windows)
        if kind != "time":
            refuse_options(t"Only --split time cuts at a date", at=self.at)
        if self.at is not None:
            refuse_options(t"--at already sets the cutoff", train_share=self.train_share)


@dataclass(frozen=True)
class SplitDefaults:
    train_share: float = 0.8
    repeats: int = 1
    folds: int = 10
    windows: int = 4


@dataclass(frozen=True)
class SplitPlan:
    kind: str  # one of SUPPORTED_SPLITS, or "given"
    description: str
    split_count: int | None  # None if it is not known in advance
    splits: Iterable[Split]  # generated lazily, and iterable only once
    data: Interactions | None = None  # the data that is split
    is_temporal_by_default: bool = False

    @property
    def is_random(self) -> bool:
        return self.kind in ("random", "kfold", "last")


def plan_splits(
    data: Interactions, options: SplitOptions, defaults: SplitDefaults, seed: int, is_seeded: bool
) -> SplitPlan:
    """Return the plan for `options`. By default, timestamped data gets a temporal split and other data a random one."""
    kind = options.infer_kind(is_seeded)
    if kind is None and is_temporal_split_possible(data):
        log.info("The data has timestamps, so the split is temporal. For a random split, pass --split random.")
        return replace(_plan_windows(data, options, defaults), is_temporal_by_default=True)
    if kind is None and data.now is not None:
        log.info("Nearly all edges have the same timestamp, so the split is random.")
    kind = kind or "random"
    options.reject_unused(kind)
    if kind == "next":
        return _plan_windows(data, options, defaults)
    if options.at is not None:
        return _plan_cutoff(data, parse_timestamp(options.at))
    share = defaults.train_share if options.train_share is None else options.train_share
    folds = defaults.folds if options.folds is None else options.folds
    repeats = options.repeats
    if repeats is None:
        repeats = defaults.repeats if kind == "random" else 1
    description = {"kfold": f"{folds}-fold", "last": "leave last out"}.get(kind, f"{kind}, {share:.0%} training")
    if repeats > 1:
        description += f", {repeats} repeats"
    count = repeats * folds if kind == "kfold" else repeats
    return SplitPlan(kind, description, count, splits.generate_splits(data, kind, share, repeats, folds, seed), data)


def plan_explicit_split(train: Interactions, test: Interactions, role: str, allow_repeats: bool = False) -> SplitPlan:
    """Return the plan for one `train`/`test` pair. `role` names the option for `test`: "test" or "validation"."""
    split = Split.from_parts(train, test, role)
    if not allow_repeats and (overlap_count := split.test.dropped_rows.get("also in training")):
        log.warning(
            "%s %s pairs are also in training, and are dropped from the holdout set.", f"{overlap_count:,}", role
        )
    return SplitPlan("given", f"{role} file", 1, [split])


def parse_explicit_splits(argument: Any) -> list[ExplicitSplit]:
    """Return the splits in `argument`: a `Split`, a (train, test) pair, or an iterable of either."""
    elements = [argument] if _is_source_pair(argument) else as_list(argument)
    if not elements:
        raise InputError("`split` is empty. Pass at least one (train, test) pair.")
    for element in elements:
        if not isinstance(element, Split) and not _is_source_pair(element):
            raise InputError(
                f"`split` takes (train, test) pairs of files, DataFrames or sparse matrices; got {element!r:.80}. "
                "For row indices, pass `(frame.iloc[train], frame.iloc[test])`."
            )
    return [element if isinstance(element, Split) else (element[0], element[1]) for element in elements]


def _is_source_pair(value: Any) -> bool:
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    return is_pair and not any(isinstance(part, Split | tuple | list | range | np.ndarray | None) for part in value)


def plan_explicit_splits(explicit_splits: Sequence[ExplicitSplit], rules: Rules, reading: ReadOptions) -> SplitPlan:
    """Read each (train, test) pair. All splits get the same user indices, by which per-user metrics are averaged."""
    read_splits: list[Split] = []
    for split in explicit_splits:
        if isinstance(split, Split):
            read_splits.append(split)
        else:
            train, test = read_sources(split, rules.properties, reading)
            read_splits += plan_explicit_split(train, test, "split", rules.again).splits
    users = IdIndex(sorted({user for split in read_splits for user in split.train.users}))
    return SplitPlan("given", "given", None, (_reindex_users(split, users) for split in read_splits))


def _reindex_users(split: Split, users: IdIndex) -> Split:
    """Return `split` indexed by `users`, a superset of its own."""
    if len(users) == len(split.train.users):
        return split
    train, test = (part.with_id_indexes(users, part.items) for part in (split.train, split.test))
    return Split(train, test, split.repeats and split.repeats.with_id_indexes(users, split.repeats.items))


def is_temporal_split_possible(data: Interactions) -> bool:
    """Return whether `data` has timestamps, and enough training edges before the latest one."""
    if data.now is None:
        return False
    timestamps = _get_known_timestamps(data)
    return bool(np.mean(timestamps < timestamps.max()) >= _MIN_TRAIN_SHARE)


def get_default_window(data: Interactions, window_count: int) -> int:
    """Return the window length in seconds: a week if that fits, or else one that covers the newer half of `data`."""
    timestamps, now = _get_known_timestamps(data), _get_latest_timestamp(data)
    train_share = float(np.mean(timestamps <= now - window_count * WEEK))
    if _MIN_TRAIN_SHARE <= train_share < 1:
        return WEEK
    older = timestamps[timestamps < timestamps.max()]
    median = float(np.median(older)) if len(older) else now - 1
    return max(1, math.ceil((now - median) / window_count))


def _plan_windows(data: Interactions, options: SplitOptions, defaults: SplitDefaults) -> SplitPlan:
    window_count = defaults.windows if options.windows is None else options.windows
    if not isinstance(window_count, Integral) or not 1 <= window_count <= MAX_WINDOWS:
        raise InputError(t"--windows must be an integer in [1, {MAX_WINDOWS}]; got {window_count!r}.")
    now = _get_latest_timestamp(data)
    if options.window is not None:
        length = parse_duration(options.window, t"--window")
    elif (length := get_default_window(data, window_count)) != WEEK:
        log.info("The timestamps do not fit %d weekly windows, so each is %s.", window_count, _format_duration(length))
    if options.window is not None and not (_get_known_timestamps(data) <= now - window_count * length).any():
        raise InputError(
            t"No edge comes before {_format_date(now - window_count * length)}, where the first window begins. "
            t"Lower --window or --windows."
        )
    windows = splits.find_usable_windows(data, length, window_count)
    if not windows:
        raise InputError(
            t"No window has both new edges and older ones to train on. Raise --window, or use another split."
        )
    if len(windows) < window_count:
        log.info("Of the %d windows, only %d can be scored: the others have no new edge.", window_count, len(windows))
    noun = "window" if len(windows) == 1 else "windows"
    description = f"next, {len(windows)} {noun} of {_format_duration(length)} up to {_format_date(now)}"
    return SplitPlan("next", description, len(windows), splits.generate_temporal_splits(data, windows), data)


def _plan_cutoff(data: Interactions, cutoff: int) -> SplitPlan:
    """Return the plan that tests on edges at or after `cutoff`, so that a date means the start of its day."""
    data.get_first_times(t"--at")
    times = _get_known_timestamps(data)
    if not times.min() < cutoff <= times.max():
        first, last = (_format_date(float(time)) for time in (times.min(), times.max()))
        raise InputError(
            t"--at must leave edges on both sides of the cutoff. Pass a time after {first}, and up to {last}."
        )
    window = (math.nextafter(cutoff, -math.inf), math.inf)
    return SplitPlan(
        "time", f"time, at {_format_date(cutoff)}", 1, splits.generate_temporal_splits(data, [window]), data
    )


def _get_known_timestamps(data: Interactions) -> Floats:
    times = splits.get_split_times(data)
    return times[np.isfinite(times)]


def _get_latest_timestamp(data: Interactions) -> float:
    data.get_first_times(t"--split next")
    return data.now or 0.0


def _format_date(seconds: float) -> str:
    try:
        moment = datetime.fromtimestamp(seconds, UTC)
    except OverflowError, ValueError, OSError:  # outside the range of `datetime`
        return f"{seconds:.0f}"
    return moment.strftime("%Y-%m-%d %H:%M:%S").removesuffix(" 00:00:00")


def _format_duration(seconds: int) -> str:
    units = {"d": DAY, "h": 3600, "m": 60, "s": 1}
    unit = next(name for name, size in units.items() if seconds >= size)
    return f"{round(seconds / units[unit], 1):g}{unit}"


def save_split(split: Split, directory: Path, number: int) -> None:
    """Write `split` as train.csv and test.csv in `split-<number>`, where `number` starts at 1.

    splits.json has the catalog, on which ranks depend, and the split count, so that stale splits are ignored.
    """
    for name, part in (("train", split.train), ("test", split.test)):
        write_interactions(directory / f"split-{number}" / f"{name}.csv", part)
    manifest = {"splits": number, "users": list(split.train.users), "items": list(split.train.items)}
    (directory / "splits.json").write_text(json.dumps(manifest), encoding="utf-8")


def load_splits(directory: Path, items: Any = None) -> Iterator[Split]:
    if not (directory / "splits.json").is_file():
        raise InputError(t"{directory} has no saved splits. Pass the directory that --save-splits wrote.")
    manifest = json.loads((directory / "splits.json").read_bytes())
    users = IdIndex(manifest["users"])
    for number in range(1, manifest["splits"] + 1):
        files = [directory / f"split-{number}" / f"{name}.csv" for name in ("train", "test")]
        parts = read_sources(files, (), {"items": items})
        catalog = IdIndex(sorted({*manifest["items"], *parts[0].catalogue}))
        if not all({*part.users} <= {*users} and {*part.items} <= {*catalog} for part in parts):
            raise InputError(t"Split {number} in {directory} has been edited. Evaluate its files with --test.")
        train, test = (part.with_id_indexes(users, catalog) for part in parts)
        yield Split.from_parts(train, test)
