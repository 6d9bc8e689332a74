"""Aggregate the events of each user-item pair into one edge, hint or reject."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from graphrec.common.arrays import Floats, Ints, Mask

MIN_QUANTITY = 1e-9  # a smaller net quantity is rounding error from a full return


class Role(IntEnum):
    """The effect of an event on its user-item pair."""

    EDGE = 0
    HINT = 1
    REJECT = 2
    IGNORE = 3


@dataclass(frozen=True)
class EventGroups:
    """Input rows grouped by user-item pair, each group in chronological order."""

    row_indices: Ints  # positions in the input
    starts: Ints
    columns: dict[str, Floats]

    @staticmethod
    def from_pairs(pairs: Ints, columns: dict[str, Floats]) -> EventGroups:
        # An undated row sorts first; rows with equal times keep their input order.
        keys = [np.nan_to_num(columns["time"], nan=-np.inf), pairs] if "time" in columns else [pairs]
        order = np.lexsort(keys)
        starts = np.flatnonzero(np.diff(pairs[order], prepend=-1))
        return EventGroups(order, starts, {name: column[order] for name, column in columns.items()})

    @property
    def sizes(self) -> Ints:
        return np.diff(self.starts, append=len(self.row_indices))

    def filter_rows(self, mask: Mask) -> EventGroups:
        groups = np.arange(len(self.starts)).repeat(self.sizes)[mask]
        columns = {name: column[mask] for name, column in self.columns.items()}
        return EventGroups(self.row_indices[mask], np.flatnonzero(np.diff(groups, prepend=-1)), columns)

    def split_by_role(self) -> dict[Role, EventGroups]:
        """Partition the pairs by role (that of the latest edge or reject, or else hint), keeping that role's rows."""
        if "role" not in self.columns:
            return {Role.EDGE: self}
        roles = self.columns["role"]
        is_return = (roles == Role.EDGE) & (self.columns.get("quantity", np.nan) <= 0)
        latest = self._find_latest((roles != Role.HINT) & ~is_return)  # a return does not override a reject
        if is_return.any():
            latest = np.where(latest < 0, self._find_latest(is_return), latest)
        pair_roles = np.where(latest < 0, Role.HINT, roles[latest]).repeat(self.sizes)
        stored_roles = (Role.EDGE, Role.HINT, Role.REJECT)
        return {role: self.filter_rows((roles == role) & (pair_roles == role)) for role in stored_roles}

    def aggregate_values(self) -> dict[str, Floats]:
        """Return each group's count, latest rating, first and last time, and net quantity."""
        columns, starts = self.columns, self.starts
        # A return is not an interaction: it affects neither the count nor the times of the edge.
        is_purchase = (
            ~(columns["quantity"] <= 0) if "quantity" in columns else np.ones(len(self.row_indices), dtype=bool)
        )
        counts = np.nan_to_num(columns["count"], nan=1.0) * is_purchase if "count" in columns else is_purchase
        values: dict[str, Floats] = {"count": np.add.reduceat(counts, starts, dtype=float)}
        if "rating" in columns:
            latest = self._find_latest(~np.isnan(columns["rating"]))
            values["rating"] = np.where(latest < 0, np.nan, columns["rating"][latest])
        if "time" in columns:
            last_times = np.fmax(columns["time"], columns.get("last_time", np.nan))
            values["time"] = np.fmin.reduceat(np.where(is_purchase, columns["time"], np.nan), starts)
            values["last_time"] = np.fmax.reduceat(np.where(is_purchase, last_times, np.nan), starts)
        if "quantity" in columns:
            values["quantity"] = np.add.reduceat(np.nan_to_num(columns["quantity"], nan=1.0), starts)
        return values

    def drop_columns(self, *names: str) -> EventGroups:
        return EventGroups(
            self.row_indices, self.starts, {name: column for name, column in self.columns.items() if name not in names}
        )

    def _find_latest(self, mask: Mask) -> Ints:
        """Return the index of the last row in `mask` for each group, or -1."""
        return np.maximum.reduceat(np.where(mask, np.arange(len(self.row_indices)), -1), self.starts)
