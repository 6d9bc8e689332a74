"""The numba decorators and types that all kernels use.

numba invalidates its cache only when a kernel's own file changes. After editing an imported kernel, touch its callers.
"""

from contextlib import suppress
from typing import Any, NamedTuple

from numba import njit

Array = Any
jit_inline: Any = njit(forceinline=True, error_model="numpy")


class Adjacency(NamedTuple):
    """The CSR adjacency lists of the users or the items. Unsigned types skip numba's check for negative indices."""

    indptr: Array
    indices: Array


def jit_kernel(function: Any, **options: Any) -> Any:
    """Compile `function` on first use, and cache the machine code if numba finds a writable directory."""
    kernel = njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # a read-only installation without a writable home compiles in each process
        kernel.enable_caching()
    return kernel


def jit_reassociated(function: Any) -> Any:
    """Apply `jit_kernel`, and allow sums to be reordered so that dot products vectorize."""
    return jit_kernel(function, fastmath={"reassoc", "contract"})
