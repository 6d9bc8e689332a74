"""The sparsity pattern of a CSR matrix, without the cost of importing scipy."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from scipy.sparse import csr_array

from graphrec.common.arrays import Floats, Ints, compute_offsets


@dataclass(frozen=True, eq=False)
class CsrIndex:
    """Row n has the column indices `indices[indptr[n] : indptr[n + 1]]`."""

    indptr: Ints
    indices: Ints

    @staticmethod
    def from_rows(rows: Sequence[Ints]) -> CsrIndex:
        lengths = np.array([len(row) for row in rows], dtype=np.int64)
        return CsrIndex(compute_offsets(lengths), np.concatenate([np.zeros(0, np.int32), *rows]))

    @staticmethod
    def from_singletons(indices: Ints) -> CsrIndex:
        return CsrIndex(np.arange(len(indices) + 1), indices)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    def __getitem__(self, row: int) -> Ints:
        return self.indices[self.indptr[row] : self.indptr[row + 1]]

    @property
    def row_lengths(self) -> Ints:
        return self.indptr[1:] - self.indptr[:-1]

    @property
    def row_indices(self) -> Ints:
        """The row of each entry."""
        return np.arange(len(self)).repeat(self.row_lengths)

    def get_positions(self, rows: Ints) -> Ints:
        """Return the positions in `indices` of the entries of `rows`."""
        if len(rows) == 1:  # fast path for a single-user query
            return np.arange(self.indptr[rows[0]], self.indptr[rows[0] + 1])
        lengths = self.indptr[rows + 1] - self.indptr[rows]
        indptr = compute_offsets(lengths)
        return np.arange(indptr[-1]) + np.repeat(self.indptr[rows] - indptr[:-1], lengths)

    def take_rows(self, rows: Ints) -> CsrIndex:
        if len(rows) == 1:
            indices = self[rows[0]]
            return CsrIndex(np.array([0, len(indices)]), indices)
        return CsrIndex(
            compute_offsets(self.indptr[rows + 1] - self.indptr[rows]), self.indices[self.get_positions(rows)]
        )

    def with_empty_row(self) -> CsrIndex:
        """Return a copy with an empty row appended."""
        return CsrIndex(np.append(self.indptr, self.indptr[-1]), self.indices)

    def concatenate_rowwise(self, other: CsrIndex) -> CsrIndex:
        """Append each row of `other` to the same row of this index."""
        order = np.argsort(np.concatenate([self.row_indices, other.row_indices]), kind="stable")
        return CsrIndex(self.indptr + other.indptr, np.concatenate([self.indices, other.indices])[order])

    def get_flat_indices(self, width: int) -> Ints:
        """Return `row * width + column` for each entry. Every column must be below `width`."""
        return self.row_indices * width + self.indices

    def to_matrix(self, width: int, weights: Floats | None = None) -> csr_array[np.float64]:
        """Return a matrix with `width` columns, whose entries are `weights`, or ones."""
        entries = np.ones(len(self.indices)) if weights is None else weights.astype(float, copy=False)
        return csr_array((entries, self.indices, self.indptr), shape=(len(self), width))
