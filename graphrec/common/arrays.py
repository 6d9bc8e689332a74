"""Array type aliases and utilities."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.signedinteger[Any]]
Mask = NDArray[np.bool_]


def compute_offsets(lengths: Ints) -> Ints:
    """Return the start offset of each of `lengths` when concatenated, followed by the total length."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def safe_power(base: Floats | Ints, exponent: float) -> Floats:
    """Return `base ** exponent`, or 0 where `base` is 0, so that a zero degree or sum has no weight."""
    result: Floats = np.power(base, float(exponent), out=np.zeros(len(base)), where=base > 0)
    return result


def sorted_contains(sorted_values: Ints, queries: Ints) -> Mask:
    """Return whether each of `queries` is in `sorted_values`, which must not be empty."""
    is_present: Mask = sorted_values.take(sorted_values.searchsorted(queries), mode="clip") == queries
    return is_present


def to_nullable_list(column: Floats, integers: bool) -> list[Any]:
    """Return `column` as Python numbers (ints if `integers`), with None for NaN."""
    is_nan = np.isnan(column)
    values: list[Any] = (np.where(is_nan, 0, column).astype(np.int64) if integers else column).tolist()
    for index in np.flatnonzero(is_nan):
        values[index] = None
    return values


def compute_degree_buckets(degree: Ints) -> Ints:
    """Return the lower bound of the bucket of each `degree`. The buckets are 0, 1, 2–3, 4–7, and so on."""
    return np.where(degree > 0, 2 ** np.log2(np.maximum(degree, 1)).astype(np.int64), 0)
