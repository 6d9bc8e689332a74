"""Item filters: parse, validate and evaluate `where` conditions on item properties."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from graphrec.common.arguments import as_list
from graphrec.common.arrays import Mask
from graphrec.errors import InputError, suggest_closest_match

# Property name → a list of allowed values as strings, {"not": such a list}, or {"min": x, "max": y}.
type Where = dict[str, Any]
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def intersect_masks(first: Mask | None, second: Mask | None) -> Mask | None:
    """Return the intersection of two item masks, where None means all items."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def format_cypher_string(value: Any) -> str:
    """Format `value` as Cypher's toString does."""
    return str(value).lower() if isinstance(value, bool | np.bool_) else str(value)


def parse_finite_number(value: Any) -> float | None:
    """Return `value` as a number, or None if it is not one. Integers stay exact."""
    text = format_cypher_string(value)
    if not _NUMBER.fullmatch(text) or not math.isfinite(float(text)):
        return None
    return int(text) if text.lstrip("+-").isdecimal() else float(text)


def parse_where(where: Mapping[str, Any] | Iterable[str] | str | None) -> Where:
    """Parse a dict, or strings such as `category=Toys`, `brand!=Acme` and `stock>=1`. Listed values are ORed."""
    result: Where = {}
    conditions = where if isinstance(where, Mapping) else _parse_expressions([] if where is None else as_list(where))
    for name, condition in conditions.items():
        if isinstance(condition, Mapping) and list(condition) == ["not"]:
            if condition["not"] is not None:
                result[name] = {"not": _format_values(condition["not"])}
        elif isinstance(condition, Mapping):
            if bounds := _parse_bounds(name, condition):
                result[name] = bounds
        elif condition is not None:
            result[name] = _format_values(condition)
    return result


def _format_values(values: Any) -> list[str]:
    return [format_cypher_string(value) for value in as_list(values) if value is not None]


def _parse_expressions(expressions: list[str]) -> Where:
    result: Where = {}
    for expression in expressions:
        try:
            name, operator, value = (part.strip() for part in re.split("(>=|<=|!=|=)", expression, maxsplit=1))
            if not name or name.endswith("!") or value.startswith(("=", ">", "<")):
                raise ValueError(name)
            if operator == "=":
                result[name] = result.get(name, []) + [value]  # noqa: RUF005  (must raise if the entry is a range)
            elif operator == "!=":
                result[name] = {"not": [*result.get(name, {"not": []})["not"], value]}
            else:
                bounds, (key, stricter) = result.get(name, {}), ("min", max) if operator == ">=" else ("max", min)
                result[name] = bounds | {key: stricter(float(value), bounds.get(key, float(value)))}
        except (ValueError, TypeError, AttributeError, KeyError) as error:
            raise InputError(
                t"Cannot parse --where {expression!r}. Use NAME=VALUE, NAME!=VALUE, NAME>=NUMBER or NAME<=NUMBER. "
                t"A property takes one kind of condition: allowed values, excluded values, or a range."
            ) from error
    return result


def _parse_bounds(name: str, condition: Mapping[str, Any]) -> dict[str, float]:
    if not condition.keys() <= {"min", "max"}:
        raise InputError(
            t"The range for {name!r} in --where takes the keys 'min' and 'max'; got {list(condition)}. "
            t"To exclude values, use 'not' as the only key."
        )
    bounds = {}
    for key, bound in condition.items():
        if (number := parse_finite_number(bound)) is not None:
            bounds[key] = number
        elif bound not in (None, -math.inf if key == "min" else math.inf):
            raise InputError(t"The {key} of {name!r} in --where must be a number; got {bound!r}.")
    return bounds


def matches_condition(value: Any, condition: list[str] | dict[str, Any]) -> bool:
    """Return whether the property `value` satisfies `condition`. The templates apply the same test in Cypher."""
    if isinstance(condition, dict) and "not" in condition:
        return not matches_condition(value, condition["not"])
    if isinstance(value, list):
        return any(matches_condition(element, condition) for element in value)
    if value is None:
        return False
    if isinstance(condition, dict):
        number = parse_finite_number(value)
        return number is not None and condition.get("min", -math.inf) <= number <= condition.get("max", math.inf)
    if isinstance(value, bool):
        return format_cypher_string(value) in map(str.lower, condition)
    if isinstance(value, int | float):
        return value in map(parse_finite_number, condition)
    return str(value) in condition


def has_only_text(values: Iterable[Any]) -> bool:
    """Return whether `values` has a non-null element, and none that is numeric."""
    elements = _flatten_values(values)
    return bool(elements) and all(parse_finite_number(element) is None for element in elements)


def _flatten_values(values: Iterable[Any]) -> list[Any]:
    return [element for value in values for element in as_list(value) if element is not None]


def validate_where(where: Where, samples: Mapping[str, Sequence[Any]]) -> None:
    """Raise `InputError` for a condition that no item can satisfy, given `samples` of each property's values."""
    for name, condition in where.items():
        if not (values := _flatten_values(samples.get(name, ()))):
            hint = suggest_closest_match(name, samples.keys() - {name})
            raise InputError(t"No item has the property {name!r}.{hint} Properties are columns of the --items file.")
        if isinstance(condition, dict) and "not" not in condition and has_only_text(values):
            raise InputError(
                t"The property {name!r} holds values such as {values[0]!r}, and a range needs numbers. "
                t"List the allowed values in --where."
            )
