"""Map between ids (strings from the input) and indices (positions in a matrix)."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from io import IOBase
from numbers import Integral
from typing import Any
from uuid import UUID

import numpy as np

from graphrec.common.arguments import MAX_ID_LENGTH, as_list
from graphrec.common.arrays import Ints
from graphrec.errors import InputError

type Id = str | int
_INVALID_CHARACTER = re.compile("[\0\ud800-\udfff]")


def normalize_id(value: Any, kind: str) -> str:
    """Return `value` as the id of a `kind` ("user" or "item"). 501, 501.0 and "501" are one id; text is unchanged."""
    if isinstance(value, str | UUID):
        text = str(value)
    elif isinstance(value, Integral) and not isinstance(value, bool):
        text = str(int(value))
    elif isinstance(value, float | np.floating) and np.isfinite(value):
        if abs(np.spacing(value)) > 1:
            raise InputError(f"The {kind} id {value!r} is a float too large to be exact. Pass a str or an int.")
        text = str(int(value)) if value.is_integer() else str(value)
    else:
        raise InputError(f"{value!r:.60} cannot be the id of the {kind}. Pass a string or a number.")
    if reason := get_id_error(text):
        raise InputError(f"The {kind} id {text[:40]!r} {reason}")
    return text


def normalize_ids(ids: Id | Iterable[Id] | None, kind: str) -> list[str]:
    """Apply `normalize_id` to one id or an iterable of ids."""
    return [] if ids is None else [normalize_id(id_, kind) for id_ in as_id_list(ids, kind)]


def as_id_list(ids: Any, kind: str) -> list[Any]:
    """Apply `as_list` to `ids`. A mapping or an open file is rejected, since its keys or lines need not be ids."""
    if isinstance(ids, Mapping | IOBase):
        raise InputError(f"Expected {kind} ids; got the {type(ids).__name__} {ids!r:.60}. Pass a list of ids.")
    return as_list(ids)


def get_id_error(text: str) -> str | None:
    """Return why `text` is not a valid id, as the predicate of a sentence; or None if it is valid."""
    if not text or text.isspace():
        return "is blank. Use an id with at least one visible character."
    if len(text) > MAX_ID_LENGTH:
        return f"is longer than the {MAX_ID_LENGTH:,} characters that an id may have. Shorten it."
    if _INVALID_CHARACTER.search(text):
        return "has a NUL or an unpaired surrogate, which an id may not contain. Remove it."
    return None


class IdIndex:
    """Distinct ids in code point order, so that index order is the tie-breaking order."""

    def __init__(self, sorted_ids: Sequence[str]) -> None:
        self._ids = np.asarray(sorted_ids, dtype=object)

    @staticmethod
    def from_values(ids: Iterable[object]) -> tuple[IdIndex, Ints]:
        """Return the `IdIndex` of `ids`, and the index of each element."""
        texts = [str(id_) for id_ in ids]
        id_index = IdIndex(sorted(set(texts)))
        return id_index, id_index.get_indices(texts)

    @cached_property
    def _index(self) -> dict[str, int]:
        return {id_: index for index, id_ in enumerate(self._ids)}

    def get_indices(self, ids: Iterable[str], default: int = -1) -> Ints:
        """Return the index of each of `ids`, or `default` for an unknown id."""
        get_index = self._index.get
        return np.fromiter((get_index(id_, default) for id_ in ids), dtype=np.int32)

    def get_ids(self, indices: Ints) -> list[str]:
        ids: list[str] = self._ids[indices].tolist()
        return ids

    def __contains__(self, id_: str) -> bool:
        return id_ in self._index

    def __iter__(self) -> Iterator[str]:
        return iter(self._ids)

    def __len__(self) -> int:
        return len(self._ids)
