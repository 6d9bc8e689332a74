"""A model's business rules: item eligibility, the history window, repeats, caps and cold-start slots."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from datetime import timedelta
from typing import Any

import numpy as np

from graphrec.common.arguments import MAX_LIST_ENTRIES, as_list
from graphrec.common.arrays import Ints, Mask
from graphrec.common.storage_keys import stored_as
from graphrec.data.id_index import normalize_id
from graphrec.data.interactions import Interactions
from graphrec.data.timestamps import parse_duration
from graphrec.errors import InputError, build_unknown_name_error
from graphrec.pipeline.filters import (
    Where,
    format_cypher_string,
    matches_condition,
    parse_finite_number,
    parse_where,
    validate_where,
)
from graphrec.pipeline.query import build_user_query
from graphrec.scoring.cold_start import TITLE_ATTRIBUTE
from graphrec.scoring.query import Query

DEFAULT_NEW_SHARE = 0.1


@dataclass(frozen=True)
class Rules:
    exclude: list[str] = stored_as("exclude", default_factory=list)
    allow: list[str] | None = stored_as("allow", default=None)
    where: Where = stored_as("where", default_factory=dict)
    active_within: int | None = stored_as("active_within", default=None)  # seconds before `data.now`
    history_window: int | None = stored_as("history_window", default=None)  # seconds before a user's latest event
    again: bool = stored_as("again", default=False)  # whether to recommend repeats
    cap: dict[str, int] = stored_as("cap", default_factory=dict)  # property → maximum items per value in a list
    attributes: list[str] = stored_as("attributes", default_factory=list)  # properties that score cold-start items
    new_share: float | None = stored_as("new_share", default=None)  # of a list's positions, for cold-start items

    def __post_init__(self) -> None:
        if self.attributes and self.new_share is None:
            object.__setattr__(self, "new_share", DEFAULT_NEW_SHARE)

    @staticmethod
    def parse(
        exclude: Any = None,
        allow: Any = None,
        where: Any = None,
        active_within: str | timedelta | None = None,
        history_window: str | timedelta | None = None,
        again: bool | None = None,
        cap: Mapping[str, int] | Iterable[str] | str | None = None,
        attributes: Iterable[str] | str | None = None,
        new_share: float | None = None,
    ) -> Rules:
        if not isinstance(again, bool | np.bool_ | None):
            raise InputError(f"The rule 'again' must be True or False; got {again!r}.")
        return Rules(
            _parse_item_ids(exclude),
            None if allow is None else _parse_item_ids(allow),
            parse_where(where),
            None if active_within is None else parse_duration(active_within, t"--active-within"),
            None if history_window is None else parse_duration(history_window, t"--history-window"),
            bool(again),
            {} if cap is None else _parse_caps(cap),
            [] if attributes is None else _parse_attributes(attributes),
            None if new_share is None else _parse_share(new_share),
        )

    @staticmethod
    def from_mapping(mapping: Mapping[str, Any] | None) -> Rules:
        """Parse `mapping`, and reject unknown keys. `options.parse_rules` also accepts paths of id files."""
        mapping, names = require_rule_mapping(mapping), [field.name for field in fields(Rules)]
        for name, value in mapping.items():
            if name not in names:
                raise build_unknown_name_error("rule", name, names)
            if name in ("exclude", "allow") and isinstance(value, str):
                raise InputError(
                    f"The rule {name!r} takes a list of ids or the Path of a file. "
                    f"Write [{value!r}] for an item, or Path({value!r}) for a file."
                )
        return Rules.parse(**mapping)

    def __bool__(self) -> bool:
        return self != Rules()

    @property
    def properties(self) -> list[str]:
        """The item properties that the rules read, excluding the title."""
        attributes = [name for name in self.attributes if name != TITLE_ATTRIBUTE]
        return list(dict.fromkeys([*self.where, *self.cap, *attributes]))

    @property
    def uses_item_data(self) -> bool:
        return bool(self.properties or self.attributes)

    @property
    def has_reranking(self) -> bool:
        """Whether a list can differ from the top K unseen items by score."""
        return bool(self.again or self.cap or self.new_share)

    def validate(self, data: Interactions) -> None:
        """Raise `InputError` for a rule that cannot take effect on `data`."""
        if self.new_share is not None and not self.attributes:
            raise InputError(t"--new-share needs --attributes, which score the cold-start items. Name at least one.")
        if TITLE_ATTRIBUTE in self.attributes and not data.titles:
            raise InputError(t"--attributes title needs titles, and no item has one. Supply them with --items.")
        if self.properties:
            samples = {name: list(values.values()) for name, values in data.item_properties.items()}
            validate_where({name: self.where.get(name, []) for name in self.properties}, samples)

    def compute_eligible_mask(self, data: Interactions) -> Mask | None:
        """Return the mask of the items of `data` that may be recommended, or None if no rule restricts them."""
        self.validate(data)
        if not (self.exclude or self.where) and self.allow is None and self.active_within is None:
            return None
        is_eligible = np.full(len(data.items) + 1, self.allow is None)  # the extra element absorbs unknown ids (-1)
        is_eligible[data.items.get_indices(self.allow or [])] = True
        is_eligible[data.items.get_indices(self.exclude)] = False
        is_eligible = is_eligible[:-1]
        for name, condition in self.where.items():
            values = data.item_properties[name]
            is_eligible &= [matches_condition(values.get(item), condition) for item in data.items]
        if self.active_within is not None:
            times = data.get_last_times(t"--active-within")
            is_active = np.zeros(len(is_eligible), bool)
            is_active[data.edge_item[times >= np.nanmax(times) - self.active_within]] = True
            if self.attributes:  # cold-start items are exempt, since they have no edges
                is_active |= data.item_degree == 0
            is_eligible &= is_active
        return is_eligible

    def build_query(self, data: Interactions, users: Ints | None, k: int) -> Query:
        """Return the query for the top `k` items of `users`, or of all users if it is None."""
        query = build_user_query(data, self.history_window)
        query = replace(query, k=min(k, len(data.items)), eligible=self.compute_eligible_mask(data))
        return query if users is None else query.take_rows(users)


def require_rule_mapping(rules: Any) -> Mapping[str, Any]:
    if not isinstance(rules, Mapping | None):
        raise InputError(f"`rules` must be a dict, such as {{'active_within': '90d'}}; got {rules!r:.60}.")
    return rules or {}


def _parse_item_ids(ids: Any) -> list[str]:
    return [normalize_id(item, "item") for item in as_list(ids) if item is not None]


def _parse_caps(cap: Mapping[str, Any] | Iterable[str] | str) -> dict[str, int]:
    """Parse a dict, or strings such as `category=2`. The lowest limit of a repeated property applies."""
    pairs = cap.items() if isinstance(cap, Mapping) else (str(text).partition("=")[::2] for text in as_list(cap))
    limits: dict[str, int] = {}
    for name, limit in pairs:
        name, text = str(name).strip(), format_cypher_string(limit).strip()
        if not name or not text.isdecimal() or int(text) < 1:
            raise InputError(t"Cannot cap {name!r} at {text!r}. Use --cap PROPERTY=N, with an integer N of at least 1.")
        limits[name] = min(int(text), limits.get(name, MAX_LIST_ENTRIES))
    return limits


def _parse_attributes(attributes: Iterable[str] | str) -> list[str]:
    names = [name.strip() for text in as_list(attributes) for name in str(text).split(",")]
    if not all(names):
        raise InputError(t"--attributes takes the names of item properties, or title; got {attributes!r}.")
    return list(dict.fromkeys(names))


def _parse_share(new_share: Any) -> float:
    share = parse_finite_number(new_share)
    if share is None or not 0 <= share <= 1:
        raise InputError(t"--new-share must be in [0, 1], such as {DEFAULT_NEW_SHARE}; got {new_share!r}.")
    return float(share)
