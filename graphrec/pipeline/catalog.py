"""The item structures that depend on the rules and the data, but not on the method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.pipeline.reranking import Caps
from graphrec.pipeline.rules import Rules
from graphrec.scoring.cold_start import Attributes, ColdStartModel
from graphrec.scoring.query import Query


@dataclass(frozen=True, eq=False)
class Catalog:
    data: Interactions
    rules: Rules

    @cached_property
    def caps(self) -> Caps | None:
        return Caps(self.data, self.rules.cap) if self.rules.cap else None

    @cached_property
    def attributes(self) -> Attributes | None:
        return Attributes.from_interactions(self.data, self.rules.attributes) if self.rules.attributes else None

    @cached_property
    def cold_start(self) -> ColdStartModel | None:
        """None if the rules name no attributes, or every item has an edge."""
        if self.attributes is None or self.data.item_degree.all():
            return None
        return ColdStartModel(self.data, self.attributes)

    def sum_cold_start_rows(self, histories: CsrIndex, weights: Floats | None) -> Any:
        """Return, per history, the sparse sum of its cold-start items' similarity rows; None if there are none."""
        if self.cold_start is None or not (is_cold := self.data.item_degree[histories.indices] == 0).any():
            return None
        items = np.unique(histories.indices[is_cold])
        return histories.to_matrix(len(self.data.items), weights)[:, items] @ self.cold_start.find_similar_items(items)

    def add_items_to_score(self, query: Query) -> Query:
        """Return `query` with `items_to_score` set to the items that get a repeat term or a cold-start term."""
        pattern = self.sum_cold_start_rows(query.history_items, None)
        if pattern is None:
            return replace(query, items_to_score=query.interacted_items) if self.rules.again else query
        if self.rules.again:
            pattern = pattern + query.interacted_items.to_matrix(len(self.data.items))
        pattern = pattern.tocsr()
        return replace(
            query, items_to_score=CsrIndex(pattern.indptr.astype(np.int64), pattern.indices.astype(np.int32))
        )
