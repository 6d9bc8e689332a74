"""The top eigenpairs of the symmetric round P by subspace iteration, and the low-rank approximation of a filter."""

import threading
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from graphrec.common.arrays import Floats, safe_power
from graphrec.scoring.kernels.float32 import allocate_aligned, round_up_to_lanes
from graphrec.scoring.kernels.threads import RowRanges, run_parallel

type Product = Callable[[Floats, Floats], None]  # (columns, out) writes P · columns to out, which may be columns
OVERSAMPLING = 16  # extra columns, which converge slowest and are dropped
DEFAULT_ITERATION_COUNT = 4
EIGENVALUE_TOLERANCE = 1e-5  # relative to the largest; in float32, smaller eigenvalues are indistinguishable from 0
GRAM_TOLERANCE = 1e-12  # relative to the largest; smaller eigenvalues of a Gram matrix are rounding error
ROWS_PER_CHUNK = 4096  # bounds the float64 copy in a dense product
# The BLAS thread count can be process-wide. Of two overlapping limits, the second would save 1 and later restore it.
_BLAS_LIMIT_LOCK = threading.Lock()


class LowRank(NamedTuple):
    """f(P / ‖P‖) ≈ slope · P + vectors · diag(gains) · vectorsᵀ."""

    slope: np.float32
    gains: Floats
    vectors: Floats


class Eigenpairs(NamedTuple):
    values: Floats  # positive and descending; fewer than requested if the rank of P is lower
    vectors: Floats  # float32, with one row per item position

    def approximate_filter(self, response: Callable[[Floats], Floats]) -> LowRank:
        """Match `response` exactly on `values`, and interpolate linearly between the smallest of them and 0."""
        if not len(self.values):
            return LowRank(np.float32(0), np.zeros(0, np.float32), self.vectors)
        values = self.values / self.values[0]
        gains = response(values)
        slope = gains[-1] / values[-1]
        return LowRank(np.float32(slope / self.values[0]), (gains - slope * values).astype(np.float32), self.vectors)


def compute_top_eigenpairs(
    multiply: Product, item_count: int, rank: int, thread_count: int, iteration_count: int = DEFAULT_ITERATION_COUNT
) -> Eigenpairs:
    """Run `products` subspace iterations from a fixed seed, then a Rayleigh-Ritz step with one more product.

    The pairs are exact if `rank + OVERSAMPLING` reaches the rank of P. Otherwise the smaller values are underestimated.
    """
    column_count = round_up_to_lanes(min(rank, item_count) + OVERSAMPLING)
    basis = np.random.default_rng(0).random((item_count, column_count), np.float32)
    basis -= 0.5
    # Parallelize over fixed chunks instead of in BLAS, so that results do not depend on `thread_count`.
    with _BLAS_LIMIT_LOCK, threadpool_limits(1, "blas"):
        for _ in range(iteration_count):
            multiply(basis, basis)
            _transform_columns(basis, _compute_whitening(basis, thread_count), basis, thread_count)
        image = np.empty_like(basis)
        multiply(basis, image)
        whitening = _compute_whitening(basis, thread_count)  # corrects the float32 loss of orthonormality
        values, rotation = np.linalg.eigh(whitening.T @ _compute_inner_products(basis, image, thread_count) @ whitening)
        del image
        kept = np.flatnonzero(values > EIGENVALUE_TOLERANCE * max(values[-1], 0))[::-1][:rank]
        vectors = allocate_aligned(item_count, len(kept))
        _transform_columns(basis, whitening @ rotation[:, kept], vectors, thread_count)
    return Eigenpairs(values[kept], vectors)


def _compute_whitening(columns: Floats, thread_count: int) -> Floats:
    """Return the transform that makes `columns` orthonormal. Unlike Cholesky QR, it zeroes dependent columns."""
    values, vectors = np.linalg.eigh(_compute_inner_products(columns, columns, thread_count))
    whitening: Floats = vectors * safe_power(np.where(values > GRAM_TOLERANCE * max(values[-1], 0), values, 0), -0.5)
    return whitening


def _compute_inner_products(left: Floats, right: Floats, thread_count: int) -> Floats:
    """Return leftᵀ · right in float64, summed in an order that does not depend on `thread_count`."""
    parts = {}

    def process_ranges(ranges: RowRanges) -> None:
        for start, end in ranges:
            rows = left[start:end].astype(float)
            parts[start] = rows.T @ (rows if right is left else right[start:end].astype(float))

    run_parallel(process_ranges, len(left), thread_count, ROWS_PER_CHUNK)
    total: Floats = np.sum([parts[start] for start in sorted(parts)], axis=0)
    return total


def _transform_columns(columns: Floats, transform: Floats, out: Floats, thread_count: int) -> None:
    transform = transform.astype(np.float32)

    def process_ranges(ranges: RowRanges) -> None:
        for start, end in ranges:
            out[start:end] = columns[start:end] @ transform

    run_parallel(process_ranges, len(columns), thread_count, ROWS_PER_CHUNK)
