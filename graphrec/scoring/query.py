"""The input and the output of a scoring engine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, Ints, Mask
from graphrec.data.csr import CsrIndex

HINT_WEIGHT = 0.3  # relative to the weight of an edge in a history
MAX_HALF_LIVES = 30  # caps the age decay, so that the oldest items keep a nonzero weight in float32
MAX_BLOCK_CELLS = 2_000_000  # dense scores in memory at once
HISTORY_COLUMNS = ("ages", "counts", "hinted")  # the fields of `Query` that align with `history_items.indices`
_CSR_FIELDS = ("seen", "test_items", "explicit_history", "rejected", "items_to_score")


@dataclass(frozen=True, eq=False)
class Query:
    """A batch of user histories to score, one per row, and the list length `k`."""

    seen: CsrIndex  # items to exclude: the user's interacted items, followed by `rejected`
    k: int
    test_items: CsrIndex | None = None  # items to compute ranks for
    eligible: Mask | None = None  # items that may be recommended
    explicit_history: CsrIndex | None = None  # the history items, if they differ from `seen`
    ages: Floats | None = None  # days before the user's newest item. None for baskets, which get no trend term
    counts: Floats | None = None  # the number of interactions with the history item
    hinted: Mask | None = None  # whether the history item is only a hint
    rejected: CsrIndex | None = None  # excluded even when repeats are allowed
    items_to_score: CsrIndex | None = None  # items to return scores for, whether excluded or not

    @staticmethod
    def from_baskets(baskets: CsrIndex, k: int, eligible: Mask | None = None) -> Query:
        return Query(baskets, k, eligible=eligible, rejected=baskets)

    def __len__(self) -> int:
        return len(self.seen)

    @property
    def history_items(self) -> CsrIndex:
        return self.seen if self.explicit_history is None else self.explicit_history

    @property
    def interacted_items(self) -> CsrIndex:
        """`seen` without `rejected`: the candidates for repeat recommendations."""
        seen = self.seen
        if self.rejected is None:
            return seen
        ends = seen.indptr[1:] - self.rejected.row_lengths
        is_interacted = np.arange(len(seen.indices)) < ends[seen.row_indices]
        return CsrIndex(seen.indptr - self.rejected.indptr, seen.indices[is_interacted])

    def with_repeats_allowed(self) -> Query:
        """Return a copy that excludes only the rejected items."""
        excluded = create_empty_rows(len(self)) if self.rejected is None else self.rejected
        return replace(self, seen=excluded, explicit_history=self.history_items)

    def compute_age_weights(self, half_life: float) -> Floats:
        """Return the exponential age decay of each history item. `half_life` is in days, and 0 disables decay."""
        if self.ages is None or not half_life:
            return np.ones(len(self.history_items.indices))
        weights: Floats = np.exp2(-np.minimum(self.ages / half_life, MAX_HALF_LIVES))
        return weights

    def compute_weights(self, half_life: float) -> Floats | None:
        """Return each history item's age decay times its hint weight, or None without `ages` and `hinted`."""
        if self.hinted is not None:
            return self.compute_age_weights(half_life) * np.where(self.hinted, HINT_WEIGHT, 1.0)
        return None if self.ages is None else self.compute_age_weights(half_life)

    def sum_over_history(self, half_life: float, item_values: Floats) -> Floats:
        """Return, for each row, the weighted sum of `item_values` over its history items."""
        history, weights = self.history_items, self.compute_weights(half_life)
        values = item_values[history.indices] if weights is None else weights * item_values[history.indices]
        return np.bincount(history.row_indices, values, len(self)).astype(float, copy=False)

    def compute_candidate_mask(self, scores: Floats) -> Mask:
        """Return which cells of the dense block `scores` are above −∞, eligible and unseen."""
        mask = scores > -np.inf if self.eligible is None else (scores > -np.inf) & self.eligible
        mask[self.seen.row_indices, self.seen.indices] = False
        return mask

    def take_rows(self, rows: Ints) -> Query:
        changes = {name: index.take_rows(rows) for name, index in self._get_present_fields(_CSR_FIELDS)}
        if columns := self._get_present_fields(HISTORY_COLUMNS):
            positions = self.history_items.get_positions(rows)
            changes |= {name: column[positions] for name, column in columns}
        return replace(self, **changes)

    def with_empty_row(self) -> Query:
        """Return a copy with an empty history appended."""
        return replace(self, **{name: index.with_empty_row() for name, index in self._get_present_fields(_CSR_FIELDS)})

    def _get_present_fields(self, names: Sequence[str]) -> list[tuple[str, Any]]:
        return [(name, value) for name in names if (value := getattr(self, name)) is not None]


@dataclass(frozen=True, eq=False)
class Ranking:
    """The top-k list of each row of a query."""

    items: Ints  # shape (row_count, k); a short list is padded with -1
    scores: Floats
    ranks: Floats  # the 1-based rank of each test item among the unseen items; top_k.py has the tie rules
    personalized_counts: Ints | None = None  # set by the fallback stage: each list's length before it was filled
    requested_scores: Floats | None = None  # of the eligible `items_to_score`; −∞ for an unreachable item

    @staticmethod
    def from_shape(row_count: int, k: int, test_item_count: int = 0) -> Ranking:
        return Ranking(np.full((row_count, k), -1, np.int32), np.zeros((row_count, k)), np.zeros(test_item_count))

    @staticmethod
    def create_empty(query: Query) -> Ranking:
        return Ranking.from_shape(len(query), query.k, 0 if query.test_items is None else len(query.test_items.indices))

    @staticmethod
    def from_parts(parts: Sequence[Ranking]) -> Ranking:
        """Concatenate the rows of `parts`."""
        if len(parts) == 1:
            return parts[0]
        names = [name for name, array in vars(parts[0]).items() if array is not None]
        return Ranking(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})

    def get_entries(self) -> tuple[Ints, Ints, Floats]:
        """Return the row indices, item indices and scores of all list entries, without padding."""
        rows, columns = np.nonzero(self.items >= 0)
        return rows, self.items[rows, columns], self.scores[rows, columns]

    def iter_lists(self) -> Iterator[tuple[Ints, Floats]]:
        for items, scores, length in zip(self.items, self.scores, (self.items >= 0).sum(axis=1), strict=True):
            yield items[:length], scores[:length]


def create_empty_rows(row_count: int) -> CsrIndex:
    return CsrIndex(np.zeros(row_count + 1, np.int64), np.zeros(0, np.int32))


def iter_row_blocks(row_count: int, column_count: int) -> Iterator[Ints]:
    """Yield row indices in blocks of at most `MAX_BLOCK_CELLS` cells, or of one row if a row is larger."""
    block_size = max(1, MAX_BLOCK_CELLS // max(column_count, 1))
    for start in range(0, max(row_count, 1), block_size):
        yield np.arange(start, min(start + block_size, row_count))
