"""The stages that reorder a list: slots for cold-start items, and diversity caps."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.data.interactions import Interactions
from graphrec.scoring.cold_start import Attributes
from graphrec.scoring.query import Query, Ranking, iter_row_blocks

type ScoredItems = tuple[Ints, Floats]
MAX_COLD_START_CANDIDATES = 100  # per history
DEPTH_GROWTH_FACTOR = 8  # for the retry of a list whose candidates were exhausted by filters or caps
SHARE_TOLERANCE = 1e-9  # so that 10 positions at a share of 0.1 give one slot
INITIAL_CHUNK_SIZE = 256  # candidates tested in one vector operation; it doubles with each chunk


@dataclass(frozen=True)
class ColdStartSlots:
    share: float  # of a list's positions
    rank_candidates: Callable[[Query], Ranking | None]
    default: ScoredItems  # for a history that reaches no cold-start item
    item_count: int

    def get_candidates(self, query: Query) -> list[ScoredItems]:
        ranking = self.rank_candidates(replace(query, k=MAX_COLD_START_CANDIDATES)) or Ranking.create_empty(query)
        return [(items, scores) if len(items) else self.default for items, scores in ranking.iter_lists()]

    def interleave_items(self, personalized: ScoredItems, cold_start: ScoredItems) -> ScoredItems:
        """Insert a `cold_start` item wherever ⌊position · share⌋ increases, until `personalized` ends."""
        personalized_count, cold_start_count = len(personalized[0]), len(cold_start[0])
        if not personalized_count:
            return personalized
        positions = np.arange(personalized_count + cold_start_count)
        slot_counts = ((positions + 1) * self.share + SHARE_TOLERANCE).astype(np.int64)
        is_slot = (slot_counts <= cold_start_count) & (np.diff(slot_counts, prepend=0) > 0)
        personalized_indices = positions - np.minimum(slot_counts, cold_start_count)
        is_kept = np.logical_and.accumulate(is_slot | (personalized_indices < personalized_count))
        order = np.where(is_slot, personalized_count + slot_counts - 1, personalized_indices)[is_kept]
        items = np.concatenate([personalized[0], cold_start[0]])
        return items[order], np.concatenate([personalized[1], cold_start[1]])[order]


class Caps:
    """The capped property values of every item, and the maximum number of items per list for each value."""

    def __init__(self, data: Interactions, limits: Mapping[str, int]) -> None:
        self.values = Attributes.from_interactions(data, list(limits))
        self.limits = [limits[name] for name, _ in self.values.labels]
        self.item_count = len(data.items)


class ListBuilder:
    """Builds the list for one `row` of `query` greedily, skipping hidden, duplicate and capped items."""

    def __init__(self, query: Query, row: int, item_count: int, caps: Caps | None) -> None:
        self._k, self._row, self._caps = query.k, row, caps
        self._is_available = np.ones(item_count, bool) if query.eligible is None else query.eligible.copy()
        self._is_available[query.seen[row]] = False
        self._items: list[int] = []
        self._scores: list[float] = []
        self._value_counts: Counter[int] = Counter()

    @property
    def can_grow(self) -> bool:
        return len(self._items) < self._k and bool(self._is_available.any())

    def add_candidates(self, items: Ints, scores: Floats) -> None:
        start, chunk_size = 0, INITIAL_CHUNK_SIZE
        while start < len(items):
            for index in (start + np.flatnonzero(self._is_available[items[start : start + chunk_size]])).tolist():
                if len(self._items) == self._k:
                    return
                if self._is_available[items[index]]:
                    self._append_item(int(items[index]), float(scores[index]))
            start, chunk_size = start + chunk_size, 2 * chunk_size

    def write_to(self, ranking: Ranking) -> None:
        cells = self._row, slice(len(self._items))
        ranking.items[cells], ranking.scores[cells] = self._items, self._scores

    def _append_item(self, item: int, score: float) -> None:
        self._items.append(item)
        self._scores.append(score)
        self._is_available[item] = False
        if (caps := self._caps) is not None:
            for value in caps.values.item_attributes[item].tolist():
                self._value_counts[value] += 1
                if self._value_counts[value] == caps.limits[value]:
                    self._is_available[caps.values.items[value]] = False


def apply_slots_and_caps(
    candidates: Ranking,
    rank_candidates: Callable[[Query, Ints], Ranking],
    query: Query,
    output_query: Query,
    slots: ColdStartSlots | None,
    caps: Caps | None,
) -> Ranking:
    """Rerank the `candidates` for `query` into lists that `output_query` allows.

    A row that exhausts its candidates is retried with deeper ones from `rank_candidates`.
    """
    lists, item_count = Ranking.create_empty(query), slots.item_count if slots else caps.item_count if caps else 0
    cold_start = slots.get_candidates(query) if slots else []

    def rerank_rows(rows: Ints, candidates: Ranking, depth: int) -> None:
        exhausted_rows = []
        for row, scored_items in zip(rows.tolist(), candidates.iter_lists(), strict=True):
            builder = ListBuilder(output_query, row, item_count, caps)
            builder.add_candidates(*(slots.interleave_items(scored_items, cold_start[row]) if slots else scored_items))
            if len(scored_items[0]) == depth < item_count and builder.can_grow:
                exhausted_rows.append(row)
            else:
                builder.write_to(lists)
        depth = min(DEPTH_GROWTH_FACTOR * depth, item_count)
        for block in iter_row_blocks(len(exhausted_rows), depth) if exhausted_rows else ():
            retried_rows = np.array(exhausted_rows)[block]
            deeper_query = replace(query.take_rows(retried_rows), k=depth, test_items=None)
            rerank_rows(retried_rows, rank_candidates(deeper_query, retried_rows), depth)

    rerank_rows(np.arange(len(query)), candidates, query.k)
    return lists
