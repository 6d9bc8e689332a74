"""Split edges into a training set and a test set. Repeated pairs are merged first, so none is in both."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from graphrec.common.arrays import Floats, Mask, sorted_contains
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError, build_unknown_name_error, format_option

SPLIT_KINDS = ("random", "kfold", "time", "last")
_MIN_CHRONOLOGICAL_SHARE = 0.9
type TimeWindow = tuple[float, float]  # the half-open interval (start, end]


@dataclass(frozen=True)
class Split:
    """A training set and a test set with the same user and item indices."""

    train: Interactions
    test: Interactions
    repeats: Interactions | None = None  # training pairs that recur in the test period; see `with_repeats`

    def __post_init__(self) -> None:
        for part, name in ((self.test, "test"), (self.train, "training")):
            if not len(part):
                raise InputError(t"The {name} set is empty. Use more data, another --train-share or another split.")

    @staticmethod
    def from_mask(data: Interactions, is_test: Mask) -> Split:
        return Split(data.where(~is_test), data.where(is_test).without_roles())

    @staticmethod
    def from_parts(train: Interactions, test: Interactions, role: str = "test") -> Split:
        """Combine `train` and `test`; a pair in both counts as training only. `role` is the option that set `test`."""
        train, test = train.align_ids(test.without_roles())
        is_repeat = sorted_contains(train.pairs, test.pairs)
        if is_repeat.all():
            option = format_option(role)
            raise InputError(t"The test set is empty: each {role} pair is also in training. Check {option}.")
        new_pairs = test.where(~is_repeat).with_dropped_rows("also in training", int(is_repeat.sum()))
        return Split(train, new_pairs, test.where(is_repeat))

    def with_repeats(self) -> Split:
        """Return the split whose test set also includes `repeats`."""
        return Split(self.train, self.test.merge_with(self.repeats)) if self.repeats else self

    @property
    def is_chronological(self) -> bool:
        """Whether both sets have times, and nearly every test edge is later than all training edges."""
        if self.train.now is None or self.test.now is None:
            return False
        return bool(np.mean(get_split_times(self.test) >= self.train.now) >= _MIN_CHRONOLOGICAL_SHARE)

    def compute_checksum(self) -> str:
        """Return the checksum of the union of both sets."""
        pairs = np.sort(np.concatenate([self.train.pairs, self.test.pairs]), kind="stable")
        user, item = np.divmod(pairs, len(self.train.items))
        return Interactions(self.train.users, self.train.items, user, item).checksum

    def get_counts(self) -> dict[str, int]:
        users, items = self.test.user_degree > 0, self.test.item_degree > 0
        return {
            "train_edges": len(self.train),
            "probe_edges": len(self.test),
            "probe_users": int(users.sum()),
            "unknown_users": int((users & (self.train.user_degree == 0)).sum()),
            "probe_items": int(items.sum()),
            "unknown_items": int((items & (self.train.item_degree == 0)).sum()),
        }


def generate_splits(
    data: Interactions, kind: str = "random", train_share: float = 0.8, repeats: int = 1, folds: int = 10, seed: int = 0
) -> Iterator[Split]:
    if kind not in SPLIT_KINDS:
        raise build_unknown_name_error(t"--split", kind, SPLIT_KINDS)
    if not 0 < train_share < 1:
        raise InputError(t"--train-share must be in (0, 1), such as 0.8; got {train_share:g}.")
    if repeats < 1 or (repeats > 1 and kind in ("time", "last")):
        raise InputError(t"--repeats must be 1, or more for a random or kfold split; got {repeats}.")
    if kind == "kfold" and not 2 <= folds <= len(data):
        raise InputError(t"--folds must be from 2 to the number of edges ({len(data):,}); got {folds}.")
    for repeat in range(repeats):
        rng = np.random.default_rng([seed, repeat])
        if kind == "time":
            yield _split_by_time(data, train_share)
        elif kind == "last":
            yield _split_leave_last_out(data, rng)
        elif kind == "random":
            yield Split.from_mask(data, rng.permutation(len(data)) >= round(train_share * len(data)))
        else:
            fold = rng.permutation(len(data)) % folds
            yield from (Split.from_mask(data, fold == index) for index in range(folds))


def get_split_times(data: Interactions) -> Floats:
    """Return the time of each edge's first event, clamped to `data.now`, with -inf for a missing time."""
    return np.nan_to_num(np.clip(data.get_first_times(t"--split time"), None, data.now), nan=-np.inf, neginf=-np.inf)


def find_usable_windows(data: Interactions, length: float, count: int) -> list[TimeWindow]:
    """Return those of the last `count` windows of `length` seconds that have new and earlier edges, oldest first."""
    times = get_split_times(data)
    oldest = times[np.isfinite(times)].min()
    windows = pairwise(((data.now or 0) - length * np.arange(count, -1, -1)).tolist())
    return [(start, end) for start, end in windows if oldest <= start and _is_in_window(times, start, end).any()]


def generate_temporal_splits(
    data: Interactions, windows: Iterable[TimeWindow], skip_empty: bool = False
) -> Iterator[Split]:
    """Yield a split per window: the snapshot at its start, and the pairs created in it. All share `data`'s ids."""
    times = get_split_times(data)
    for start, end in windows:
        train = data.get_snapshot(start, times <= start)
        test = data.where(_is_in_window(times, start, end)).without_roles()
        test = test.where(~sorted_contains(train.pairs, test.pairs))
        if not skip_empty or (train.now is not None and len(test)):
            recurring = data.where(_has_event_in_window(data, start, end)).without_roles()
            yield Split(train, test, recurring.where(sorted_contains(train.pairs, recurring.pairs)))


def _is_in_window(times: Floats, start: float, end: float) -> Mask:
    return (start < times) & (times <= end)


def _has_event_in_window(data: Interactions, start: float, end: float) -> Mask:
    """Return which edges have an event in (start, end]. A pre-merged pair has only its first and last time."""
    has_event = _is_in_window(get_split_times(data), start, end)
    has_event |= _is_in_window(data.get_last_times("A split by time"), start, end)
    if (history := data.event_history) and (mask := _is_in_window(history.columns["time"], start, end)).any():
        has_event |= np.isin(data.pairs, history.merge_rows(data, mask).pairs)
    return has_event


def _split_by_time(data: Interactions, train_share: float) -> Split:
    """Split at the `train_share` quantile of the times. Edges with equal times stay in one set."""
    cutoff = np.sort(get_split_times(data))[max(round(train_share * len(data)) - 1, 0)]
    return next(generate_temporal_splits(data, [(cutoff, np.inf)]))


def _split_leave_last_out(data: Interactions, rng: np.random.Generator) -> Split:
    """Hold out the last edge of each user with at least two, and drop that user's later hints and rejects."""
    times = np.nan_to_num(data.get_first_times(t"--split last"), nan=-np.inf)
    order = np.lexsort([rng.random(len(data)), times, data.edge_user])  # breaking ties by id would favor some items
    is_test = np.zeros(len(data), dtype=bool)
    is_test[order[data.histories.indptr[1:][data.user_degree > 1] - 1]] = True
    cutoff = np.full(len(data.users), np.inf)
    cutoff[data.edge_user[is_test]] = data.values["time"][is_test]
    visible = data.map_roles(lambda part: part.where(~(part.latest_times > cutoff[part.edge_user])))
    return Split.from_mask(visible, is_test)
