"""The storage format of an item-item similarity matrix."""

from typing import Any, NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array

from graphrec.common.arrays import Floats, Ints, compute_offsets
from graphrec.data.csr import CsrIndex

# A user relays from all of their items, but only to this many of the most popular, which avoids a quadratic cost.
MAX_FAN_OUT = 2048
_ENTRIES_PER_CHUNK = 4_000_000  # bounds the float64 copy in `compute_row_sums`


class NeighborMatrix(NamedTuple):
    """A CSR matrix of 8 bytes per entry. The arrays use positions (see kernels/layout.py); the methods use indices."""

    indptr: Any  # uint64
    indices: Any  # uint32
    scores: Any  # float32
    item_order: Any  # int32: position → item index
    item_positions: Any  # int32: item index → position

    @staticmethod
    def from_rows(rows: CsrIndex, scores: Floats) -> NeighborMatrix:
        """Use the identity layout. The kernels do no bounds checks, so validate `rows` first if a file supplied it."""
        identity = np.arange(len(rows), dtype=np.int32)
        indptr, indices = rows.indptr.astype(np.uint64), rows.indices.astype(np.uint32)
        return NeighborMatrix(indptr, indices, scores.astype(np.float32), identity, identity)

    @property
    def pattern(self) -> CsrIndex:
        """The sparsity pattern, in positions."""
        return CsrIndex(self.indptr.view(np.int64), self.indices.view(np.int32))

    def get_row(self, item: int) -> tuple[Ints, Floats]:
        """Return the neighbors of `item` and their scores."""
        position = self.item_positions[item]
        span = slice(self.indptr[position], self.indptr[position + 1])
        return self.item_order[self.indices[span]], self.scores[span]

    def get_rows(self, items: Ints) -> tuple[CsrIndex, Floats]:
        positions = self.item_positions[items]
        entries, indptr = self.pattern.get_positions(positions), compute_offsets(self.pattern.row_lengths[positions])
        return CsrIndex(indptr, self.item_order[self.indices[entries]]), self.scores[entries]

    def to_sparse(self, items: Ints) -> csr_array[np.float64]:
        """Return the rows of `items` as a scipy matrix."""
        rows, scores = self.get_rows(items)
        return rows.to_matrix(len(self.item_order), scores)

    def compute_row_sums(self) -> Floats:
        sums, nonempty_rows = np.zeros(len(self.item_order)), np.flatnonzero(self.pattern.row_lengths)
        for positions in np.array_split(nonempty_rows, 1 + len(self.scores) // _ENTRIES_PER_CHUNK):
            if len(positions):
                starts, end = self.pattern.indptr[positions], self.indptr[positions[-1] + 1]
                sums[positions] = np.add.reduceat(self.scores[starts[0] : end].astype(float), starts - starts[0])
        sums_by_index: Floats = sums[self.item_positions]
        return sums_by_index
