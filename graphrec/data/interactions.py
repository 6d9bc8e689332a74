"""User-item interactions, with one edge for each distinct pair."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from graphrec.common.arrays import Floats, Ints, Mask, compute_offsets
from graphrec.data.csr import CsrIndex
from graphrec.data.events import MIN_QUANTITY, EventGroups, Role
from graphrec.data.id_index import IdIndex
from graphrec.data.timestamps import find_latest_inlier, normalize_timestamps
from graphrec.errors import InputError, Message

EDGE_VALUES = ("count", "rating", "time", "last_time")


@dataclass(frozen=True, eq=False)
class EventHistory:
    """The timestamped input rows of the pairs that have several, from which an earlier state can be rebuilt."""

    users: IdIndex
    items: IdIndex
    user_indices: Ints
    item_indices: Ints
    columns: dict[str, Floats]

    def get_indices(self, data: Interactions) -> tuple[Ints, Ints]:
        """Return the user and item index of each row in the id indexes of `data`."""
        user_indices = data.users.get_indices(self.users)[self.user_indices]
        return user_indices, data.items.get_indices(self.items)[self.item_indices]

    def merge_rows(self, data: Interactions, mask: Mask) -> Interactions:
        """Merge the rows in `mask` into interactions with the id indexes of `data`."""
        user_indices, item_indices = self.get_indices(data)
        columns = {name: column[mask] for name, column in self.columns.items()}
        return Interactions.from_rows(data.users, data.items, user_indices[mask], item_indices[mask], **columns)


@dataclass(frozen=True, eq=False, repr=False)
class Interactions:
    """Edges in memory, sorted by user and then item. `read` returns them, and any `data` argument accepts them.

    Attributes:
        users: The users' ids, sorted. A user's index is the position among them.
        items: The items' ids, sorted.
        edge_user: The index of each edge's user.
        edge_item: The index of each edge's item.
        values: The attributes of the edges: `count`, `rating`, `time` and `last_time` (seconds since 1970), with
            NaN for a missing value, and the net `quantity` if the input has quantities.
        titles: The title of each item that has one, by id.
        hints: The pairs that only show interest, such as views, among the same users and items; or None.
        rejects: Likewise, the pairs never to recommend: dislikes, low ratings and full returns. A pair is an edge, a
            hint or a reject, never two of them.
        catalogue: The ids of the item file. They are among `items`, with or without an edge.

    Example:
        >>> data = graphrec.read("orders.csv")
        >>> "u004" in data.users
        True
        >>> int(data.item_degree.sum()) == len(data)
        True
    """

    users: IdIndex
    items: IdIndex
    edge_user: Ints
    edge_item: Ints
    values: dict[str, Floats] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    item_properties: dict[str, dict[str, Any]] = field(default_factory=dict)  # by name, then item; None deletes
    merged_row_count: int = 0  # input rows that repeated a pair
    dropped_rows: dict[str, int] = field(default_factory=dict)  # input rows that produced no edge, by reason
    event_history: EventHistory | None = None
    hints: Interactions | None = None
    rejects: Interactions | None = None
    catalogue: frozenset[str] = frozenset()
    min_rating: float | None = None  # pairs that are rated lower are rejects

    @staticmethod
    def from_rows(users: IdIndex, items: IdIndex, user: Ints, item: Ints, **columns: Floats) -> Interactions:
        """Merge rows of `user` and `item` indices into edges.

        `columns` may have `rating`, `time`, `last_time`, `count`, `quantity` and `role`. A repeated pair keeps its
        first time, last time, count and latest rating. Between an edge and a reject the later row takes precedence,
        and either overrides a hint. A pair whose quantities sum to 0 or less is a reject.
        """
        columns |= {name: normalize_timestamps(columns[name]) for name in ("time", "last_time") if name in columns}
        groups = EventGroups.from_pairs(user.astype(np.int64) * len(items) + item, columns)
        merged_count, history = len(groups.row_indices) - len(groups.starts), None
        if "time" in columns and merged_count:
            sizes = groups.sizes
            rows = groups.row_indices[np.repeat(sizes > 1, sizes)]
            history_columns = {name: column[rows] for name, column in columns.items()}
            history = EventHistory(users, items, user[rows], item[rows], history_columns)

        def merge_groups(part: EventGroups) -> Interactions:
            first_rows = part.row_indices[part.starts]
            edge_user, edge_item = user[first_rows].astype(np.int32), item[first_rows].astype(np.int32)
            return Interactions(users, items, edge_user, edge_item, part.aggregate_values())

        parts = groups.split_by_role()
        data, hints, rejects = merge_groups(parts[Role.EDGE]), None, None
        if "role" in columns:
            hints = merge_groups(parts[Role.HINT].drop_columns("rating", "quantity")) or None
            rejects = merge_groups(parts[Role.REJECT].drop_columns("quantity"))
        if "quantity" in columns and (is_returned := data.values["quantity"] <= MIN_QUANTITY).any():
            events = parts[Role.EDGE].filter_rows(is_returned.repeat(parts[Role.EDGE].sizes))
            returns = merge_groups(events.drop_columns("quantity")).with_values(  # so a return also sets the times
                count=data.values["count"][is_returned], quantity=np.minimum(data.values["quantity"][is_returned], 0)
            )
            data = data.where(~is_returned).with_dropped_rows("returned in full", len(events.row_indices))
            rejects, merged_count = (
                _union_pairs(rejects, returns),
                merged_count - len(events.row_indices) + len(returns),
            )
        return replace(data, hints=hints, rejects=rejects or None, merged_row_count=merged_count, event_history=history)

    @staticmethod
    def create_empty() -> Interactions:
        no_indices = np.zeros(0, np.int32)
        return Interactions.from_rows(IdIndex([]), IdIndex([]), no_indices, no_indices)

    def get_counts(self) -> dict[str, int]:
        return {"users": len(self.users), "items": len(self.items), "edges": len(self)}

    def __len__(self) -> int:
        return len(self.edge_user)

    def __repr__(self) -> str:
        return f"<Interactions: {len(self.users):,} users, {len(self.items):,} items, {len(self):,} edges>"

    @cached_property
    def user_degree(self) -> Ints:
        return np.bincount(self.edge_user, minlength=len(self.users))

    @cached_property
    def item_degree(self) -> Ints:
        return np.bincount(self.edge_item, minlength=len(self.items))

    @cached_property
    def histories(self) -> CsrIndex:
        """Each user's items."""
        return CsrIndex(compute_offsets(self.user_degree), self.edge_item)

    @cached_property
    def matrix(self) -> csr_array[np.float64]:
        """The users × items matrix of ones."""
        return self.histories.to_matrix(len(self.items))

    @property
    def pairs(self) -> Ints:
        """The key `user index * len(items) + item index` of each edge, in ascending order."""
        return self.edge_user.astype(np.int64) * len(self.items) + self.edge_item

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the pairs of ids. It does not depend on the order or format of the input."""
        edges = Interactions(self.users, self.items, self.edge_user, self.edge_item).compact()
        digest = hashlib.sha256(json.dumps([list(edges.users), list(edges.items)]).encode())
        digest.update(edges.edge_user.astype("<i4").tobytes())
        digest.update(edges.edge_item.astype("<i4").tobytes())
        return digest.hexdigest()

    def sum_by_user(self, item_values: Floats | Ints) -> Floats:
        """Return the sum of `item_values` over each user's items."""
        return np.bincount(self.edge_user, item_values[self.edge_item], len(self.users)).astype(float, copy=False)

    def sum_by_item(self, user_values: Floats | Ints) -> Floats:
        """Return the sum of `user_values` over each item's users."""
        return np.bincount(self.edge_item, user_values[self.edge_user], len(self.items)).astype(float, copy=False)

    def where(self, mask: Mask) -> Interactions:
        """Return the edges in `mask`, with the same users, items, hints and rejects."""
        values = {name: column[mask] for name, column in self.values.items()}
        edge_user, edge_item = self.edge_user[mask], self.edge_item[mask]
        return replace(self, edge_user=edge_user, edge_item=edge_item, values=values, event_history=None)

    def with_values(self, **values: Floats) -> Interactions:
        return replace(self, values=self.values | values)

    def with_roles(self, hints: Interactions | None = None, rejects: Interactions | None = None) -> Interactions:
        """Set `hints` or `rejects`, whose ids may differ. An edge overrides both, and a reject overrides a hint."""
        hints, rejects = self.hints if hints is None else hints, self.rejects if rejects is None else rejects
        parts = [self, *filter(None, (hints, rejects))]
        users, items = _union_ids([part.users for part in parts]), _union_ids([part.items for part in parts])
        data = self.without_roles().with_id_indexes(users, items)
        rejects = _subtract_pairs(rejects.with_id_indexes(users, items), data) if rejects else None
        hints = _subtract_pairs(hints.with_id_indexes(users, items), data, rejects) if hints else None
        return replace(data, hints=hints or None, rejects=rejects or None, event_history=self.event_history)

    def without_roles(self) -> Interactions:
        """Return only the edges, with the same users and items."""
        return replace(self, hints=None, rejects=None, event_history=None)

    def map_roles(self, transform: Callable[[Interactions], Interactions]) -> Interactions:
        """Apply `transform` to the hints and to the rejects."""
        hints, rejects = ((transform(part) or None) if part else None for part in (self.hints, self.rejects))
        return replace(self, hints=hints, rejects=rejects)

    def with_catalog(self, ids: frozenset[str]) -> Interactions:
        """Add `ids` to the catalog and the items, whether or not they have an edge."""
        data = replace(self, catalogue=self.catalogue | ids)
        return data.with_id_indexes(self.users, IdIndex(sorted({*self.items, *ids})))

    def merge_with(self, other: Interactions) -> Interactions:
        """Return these pairs, and those of `other` that are not among them.

        Between an edge and a reject the later takes precedence, and `self` wins a tie. Either overrides a hint.
        """
        left, right = self.align_ids(other)
        edges = _subtract_pairs(left, _select_later_pairs(right.rejects, left))
        rejects = _subtract_pairs(left.rejects, _select_later_pairs(right, left.rejects)) if left.rejects else None
        edges = _union_pairs(edges, _subtract_pairs(right, rejects))
        merged = replace(edges.without_roles(), catalogue=left.catalogue | right.catalogue)
        return merged.with_roles(
            _union_pairs(left.hints, right.hints) if right.hints else left.hints,
            _union_pairs(rejects, right.rejects) if right.rejects else rejects,
        )

    def compact(self) -> Interactions:
        """Drop the users and items that have no edge, hint or reject and are not in the catalog."""
        parts = [self, *filter(None, (self.hints, self.rejects))]
        has_user = np.any([part.user_degree for part in parts], axis=0)
        has_item = np.any([part.item_degree for part in parts], axis=0)
        if self.catalogue:
            has_item |= np.fromiter((id_ in self.catalogue for id_ in self.items), bool, len(self.items))
        if has_user.all() and has_item.all():
            return self
        user_ids, item_ids = self.users.get_ids(np.flatnonzero(has_user)), self.items.get_ids(np.flatnonzero(has_item))
        return self.with_id_indexes(IdIndex(user_ids), IdIndex(item_ids))

    def with_id_indexes(self, users: IdIndex, items: IdIndex) -> Interactions:
        """Reindex the edges, hints and rejects by `users` and `items`, which must include their ids."""
        user = self.edge_user if users is self.users else users.get_indices(self.users)[self.edge_user]
        item = self.edge_item if items is self.items else items.get_indices(self.items)[self.edge_item]
        data = replace(self, users=users, items=items, edge_user=user, edge_item=item)
        return data.map_roles(lambda part: part.with_id_indexes(users, items))

    def align_ids(self, other: Interactions) -> tuple[Interactions, Interactions]:
        """Return `self` and `other`, reindexed by the union of their ids."""
        users, items = _union_ids([self.users, other.users]), _union_ids([self.items, other.items])
        return self.with_id_indexes(users, items), other.with_id_indexes(users, items)

    def apply_min_rating(self, min_rating: float | None) -> Interactions:
        """Convert the edges rated below `min_rating` to rejects. Unrated edges, users and items are kept."""
        if min_rating is None:
            return self
        if len(self) and "rating" not in self.values:
            raise InputError(t"--min-rating requires ratings, but the data has none. Select them with --rating-col.")
        if not isinstance(min_rating, int | float | np.number) or not np.isfinite(min_rating):
            raise InputError(t"--min-rating must be a number; got {min_rating!r}.")
        is_low = self.values.get("rating", np.zeros(0)) < min_rating
        # A reject with a quantity is a return, which would offset a later purchase.
        values = {name: column[is_low] for name, column in self.values.items() if name != "quantity"}
        low_rated = Interactions(self.users, self.items, self.edge_user[is_low], self.edge_item[is_low], values)
        kept = replace(
            self.where(~is_low),
            rejects=_union_pairs(self.rejects, low_rated) or None,
            event_history=self.event_history,
            min_rating=float(min_rating if self.min_rating is None else max(min_rating, self.min_rating)),
        )
        return kept.with_dropped_rows(f"rated below {min_rating:g}", int(values.get("count", is_low[is_low]).sum()))

    def get_snapshot(self, cutoff: float, is_created: Mask) -> Interactions:
        """Return the state after only the rows up to `cutoff`. `is_created` masks the edges that exist by then."""
        hints = self.hints and self.hints.where(
            ~(self.hints.values.get("time", _create_nan_column(self.hints)) > cutoff)
        )
        rejects = self.rejects and self.rejects.where(~(self.rejects.latest_times > cutoff))
        snapshot = replace(self.where(is_created), hints=hints or None, rejects=rejects or None)
        if history := self.event_history:
            replayed = history.merge_rows(self, ~(history.columns["time"] > cutoff)).apply_min_rating(self.min_rating)
            repeated = Interactions(self.users, self.items, *history.get_indices(self))
            unrepeated = _subtract_pairs(snapshot, repeated).map_roles(lambda part: _subtract_pairs(part, repeated))
            snapshot = replace(unrepeated.merge_with(replayed), event_history=replayed.event_history)
        return _revert_to_first_event(snapshot, cutoff).map_roles(lambda part: _revert_to_first_event(part, cutoff))

    @property
    def latest_times(self) -> Floats:
        """The time of each pair's last event, unclamped; NaN if it has no time."""
        return np.fmax(self.values.get("time", _create_nan_column(self)), self.values.get("last_time", np.nan))

    def get_first_times(self, purpose: Message) -> Floats:
        """Return the time of each edge's first event. If there are no times, the error names `purpose`."""
        if "time" not in self.values or np.isnan(self.values["time"]).all():
            raise InputError(t"{purpose} needs a time column, but the data has none. Select it with --time-col.")
        return self.values["time"]

    @cached_property
    def now(self) -> float | None:
        """The latest time that is not an outlier, or None if the data has no times."""
        return None if np.isnan(self.values.get("time", np.nan)).all() else find_latest_inlier(self.latest_times)

    def get_last_times(self, purpose: Message) -> Floats:
        """Return the time of each edge's last event, clamped to `now`."""
        last_times = np.fmax(self.get_first_times(purpose), self.values.get("last_time", np.nan))
        clamped: Floats = np.clip(last_times, None, self.now)
        return clamped

    @property
    def is_dated(self) -> bool:
        """Whether most edges have a time. Apps add a few timestamped edges to any graph."""
        return "time" in self.values and bool(2 * np.isnan(self.values["time"]).sum() <= len(self) > 0)

    def get_row_counts(self) -> dict[str, Any]:
        """Return counts of input rows: `skipped` rows lack an id, and `merged` rows repeat a pair."""
        return {
            "skipped": sum(count for reason, count in self.dropped_rows.items() if reason.startswith("without")),
            "merged": self.merged_row_count,
            "left_out": self.dropped_rows,
        } | {name: len(part) for name, part in (("hints", self.hints), ("rejects", self.rejects)) if part}

    def with_dropped_rows(self, reason: str, row_count: int) -> Interactions:
        """Record that `row_count` input rows produced no edge, for `reason`."""
        return replace(self, dropped_rows=self.dropped_rows | {reason: row_count}) if row_count else self


def _create_nan_column(data: Interactions) -> Floats:
    return np.full(len(data), np.nan)


def _union_ids(indexes: list[IdIndex]) -> IdIndex:
    is_shared = all(index is indexes[0] for index in indexes)
    return indexes[0] if is_shared else IdIndex(sorted({id_ for index in indexes for id_ in index}))


def _subtract_pairs(data: Interactions, *others: Interactions | None) -> Interactions:
    """Return `data` without the pairs of `others`, which have the same id indexes."""
    for other in filter(None, others):
        data = data.where(~np.isin(data.pairs, other.pairs))
    return data


def _select_later_pairs(data: Interactions | None, other: Interactions) -> Interactions | None:
    """Return the shared pairs whose last event is later in `data` than in `other`. A missing time is the oldest."""
    if not data or not other:
        return None
    positions = np.minimum(other.pairs.searchsorted(data.pairs), len(other) - 1)
    is_later = data.latest_times > np.nan_to_num(other.latest_times[positions], nan=-np.inf)
    return data.where((other.pairs[positions] == data.pairs) & is_later)


def _union_pairs(left: Interactions | None, right: Interactions) -> Interactions:
    """Return the pairs of `left`, and those of `right` that it lacks. Both have the same id indexes."""
    if left is None:
        return right
    parts = [left, _subtract_pairs(right, left)]
    order = np.argsort(np.concatenate([part.pairs for part in parts]), kind="stable")
    values = {
        name: np.concatenate([part.values.get(name, _create_nan_column(part)) for part in parts])[order]
        for name in left.values | right.values
    }
    edge_user = np.concatenate([part.edge_user for part in parts])[order]
    edge_item = np.concatenate([part.edge_item for part in parts])[order]
    return replace(left, edge_user=edge_user, edge_item=edge_item, values=values)


def _revert_to_first_event(data: Interactions, cutoff: float) -> Interactions:
    """Reduce each pair with an event after `cutoff` to its first event. Pairs from a graph have no rows to replay."""
    if not (has_later_event := data.latest_times > cutoff).any():
        return data
    first_values: dict[str, Any] = {"last_time": data.values["time"], "count": 1, "rating": np.nan, "quantity": np.nan}
    values = {
        name: np.where(has_later_event, first_values.get(name, column), column) for name, column in data.values.items()
    }
    return replace(data, values=values)
