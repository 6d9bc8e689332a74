"""Alignment and range checks for float32 arrays."""

import numpy as np

from graphrec.common.arrays import Floats

CACHE_LINE_BYTES = 64
LANES = 16  # float32 values per cache line, and the SIMD width of the kernels
MAX_DECIMAL_EXPONENT = 30  # float32 allows about 38; the rest is headroom for sums


def allocate_aligned(*shape: int) -> Floats:
    """Return float32 zeros that start on a cache line boundary, so that no SIMD vector straddles two lines."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + LANES, dtype=np.float32)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


def round_up_to_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def is_product_in_range(*factors: Floats) -> bool:
    """Return whether every product of one positive value from each of `factors` is safely representable in float32."""
    return sum(float(np.abs(np.log10(factor[factor > 0])).max(initial=0)) for factor in factors) < MAX_DECIMAL_EXPONENT
