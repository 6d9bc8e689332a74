"""Limits on input, and argument validation."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

from graphrec.errors import InputError, Message

MAX_ID_LENGTH = 1_000  # characters; Neo4j's index keys are limited to about 8 kB
MAX_LINE_LENGTH = 1_000_000
MAX_FILE_SIZE = 16 << 30  # bytes, decompressed
MAX_COMPRESSION_RATIO = 200  # real data reaches about 20
MAX_K = 100_000
MAX_LIST_ENTRIES = 250_000_000  # entries in all the lists of one evaluation
MAX_ORDER = 64
MAX_PARAMETER = 5.0  # parameters are exponents, and larger ones overflow on large graphs


def as_list(one_or_many: Any) -> list[Any]:
    """Return the elements of an iterable, or a list of one scalar. Bytes and tables do not iterate over values."""
    if isinstance(one_or_many, bytes | bytearray | memoryview):
        raise InputError(f"Expected a string or a list; got the bytes {bytes(one_or_many)!r:.60}. Decode them first.")
    if hasattr(one_or_many, "columns") and hasattr(one_or_many, "shape"):  # pandas, Polars, Arrow or DuckDB
        columns = list(getattr(one_or_many, "column_names", one_or_many.columns))
        raise InputError(
            f"Expected a value or a list; got a {type(one_or_many).__name__} with the columns {columns!r:.200}. "
            "Pass one column, as in `frame[column]`."
        )
    if getattr(one_or_many, "ndim", None) == 0:  # a NumPy scalar, or a 0-d array, whose `__iter__` raises TypeError
        return [one_or_many if isinstance(one_or_many, str) else one_or_many[()]]
    is_many = isinstance(one_or_many, Iterable) and not isinstance(one_or_many, str)
    return list(one_or_many) if is_many else [one_or_many]


def check_k(k: int, name: Message = t"-k") -> int:
    """Return the list length `k` as an int. `name` is the parameter that an error names."""
    return _check_integer(name, k, 1, MAX_K)


def check_seed(seed: int | None) -> int:
    return 0 if seed is None else _check_integer(t"--seed", seed, 0, 2**32 - 1)


def check_skip(skip: int) -> int:
    return _check_integer(t"--skip", skip, 0, MAX_K)


def _check_integer(name: Message, value: int, minimum: int, maximum: int) -> int:
    if not isinstance(value, Integral) or not minimum <= value <= maximum:
        raise InputError(t"{name} must be an integer in [{minimum}, {maximum}]; got {value!r}.")
    return int(value)
