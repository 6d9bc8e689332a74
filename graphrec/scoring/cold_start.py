"""Content-based scores for cold-start items, which have no edge, by the two hops item → attribute → item."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, diags_array, vstack

from graphrec.common.arguments import as_list
from graphrec.common.arrays import Floats, Ints, compute_offsets, safe_power
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.scoring.query import Ranking, iter_row_blocks
from graphrec.scoring.top_k import rank_sparse_rows

type Sparse = Any
TITLE_ATTRIBUTE = "title"  # the property name that selects the words of the title
# A cold-start item's score is divided by its attribute count to this power. Tuned by benchmarks/widgets.py.
ATTRIBUTE_COUNT_EXPONENT = 0.25
MAX_SIMILAR_ITEMS = 100  # per cold-start item
DEGREE_EXPONENT = 0.1  # ranks the more popular item first among items with the same attributes
_WORD = re.compile(r"[^\W_]+")


def format_property_value(value: Any) -> str:
    """Format `value` as Cypher's toString does."""
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


@dataclass(frozen=True, eq=False)
class Attributes:
    """The (property, value) pairs that at least two items share."""

    item_attributes: CsrIndex  # a row per item, with indices into `labels`
    labels: list[tuple[str, str]]

    @staticmethod
    def from_interactions(data: Interactions, properties: Sequence[str]) -> Attributes:
        items_by_label: dict[tuple[str, str], list[int]] = {}
        for name in properties:
            for index, item in enumerate(data.items):
                for value in set(_get_attribute_values(data, name, item)):
                    items_by_label.setdefault((name, value), []).append(index)
        labels = sorted(label for label, items in items_by_label.items() if len(items) > 1)
        items = CsrIndex.from_rows([np.array(items_by_label[label], np.int32) for label in labels])
        return Attributes(_transpose_index(items, len(data.items)), labels)

    @property
    def names(self) -> list[str]:
        """Display names, such as "genre: Comedy"."""
        return [f"{name}: {value}" for name, value in self.labels]

    @cached_property
    def items(self) -> CsrIndex:
        """A row of item indices per attribute."""
        return _transpose_index(self.item_attributes, len(self.labels))


def _get_attribute_values(data: Interactions, name: str, item: str) -> Iterable[str]:
    """Return the values of the property `name` of `item` as strings. An integral float such as 1995.0 gives "1995"."""
    if name == TITLE_ATTRIBUTE:
        return _WORD.findall((data.titles.get(item) or "").casefold())
    return (
        format_property_value(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in as_list(data.item_properties[name].get(item))
        if value is not None
    )


def _transpose_index(index: CsrIndex, column_count: int) -> CsrIndex:
    rows: Ints = index.row_indices[np.argsort(index.indices, kind="stable")].astype(np.int32)
    return CsrIndex(compute_offsets(np.bincount(index.indices, minlength=column_count)), rows)


class ColdStartModel:
    def __init__(
        self, data: Interactions, attributes: Attributes, attribute_count_exponent: float = ATTRIBUTE_COUNT_EXPONENT
    ) -> None:
        self.cold_items: Ints = np.flatnonzero(data.item_degree == 0)
        self._incidence = attributes.item_attributes.to_matrix(len(attributes.labels))
        counts = attributes.item_attributes.row_lengths
        attribute_weights = diags_array(safe_power(attributes.items.row_lengths, -1))
        cold_weights = diags_array(safe_power(counts[self.cold_items], -attribute_count_exponent))
        self.to_attributes: Sparse = (
            diags_array(safe_power(counts, -0.5)) @ self._incidence @ attribute_weights
        ).tocsr()
        self.to_cold_items: Sparse = (cold_weights @ self._incidence[self.cold_items]).T.tocsr()
        self._to_warm_items = (
            diags_array(safe_power(data.item_degree, DEGREE_EXPONENT)) @ self.to_attributes
        ).T.tocsr()

    def score_cold_items(self, scores: Floats) -> Floats:
        """Propagate `scores`, one per item, through the attributes to `cold_items`."""
        cold_scores: Floats = scores @ self.to_attributes @ self.to_cold_items
        return cold_scores

    def find_similar_items(self, items: Ints) -> Sparse:
        """Return a row for each of `items` with the most similar items that have an edge. Nonempty rows sum to 1."""
        item_count, parts = self._incidence.shape[0], []
        for rows in iter_row_blocks(len(items), item_count):
            best = rank_sparse_rows(self._incidence[items[rows]] @ self._to_warm_items, MAX_SIMILAR_ITEMS)
            parts.append(diags_array(safe_power(best.scores.sum(axis=1), -1)) @ to_sparse_matrix(best, item_count))
        return vstack(parts, format="csr")


def to_sparse_matrix(ranking: Ranking, item_count: int) -> Sparse:
    rows, items, scores = ranking.get_entries()
    return csr_array((scores.astype(float), (rows, items)), shape=(len(ranking.items), item_count))
