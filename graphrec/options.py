"""Parsing of the keyword options that `Model`, `Graph`, `recommend_all`, `evaluate` and `tune` share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from graphrec.common.arguments import check_k, check_skip
from graphrec.data.id_index import Id, as_id_list, normalize_ids
from graphrec.errors import InputError, build_unknown_name_error
from graphrec.pipeline.rules import Rules, require_rule_mapping
from graphrec.pipeline.stages import OFFERS, Offer

type IdsOption = Id | Iterable[Id] | Path | None
type WhereOption = Mapping[str, Any] | Iterable[str] | str | None
NO_FILTERS = Rules()


@dataclass(frozen=True)
class ListOptions:
    """The validated options of one request for lists. `filters` apply before `skip` and `k`."""

    k: int
    skip: int = 0
    filters: Rules = NO_FILTERS
    history: Sequence[str] = ()  # item ids to add to each user's history; without a user, a basket
    offer: Offer | None = None  # None leaves the choice to the model's rules

    @property
    def is_filtered(self) -> bool:
        return bool(self.skip or self.filters)

    def to_parameters(self) -> dict[str, Any]:
        """Return the options as parameters of a Cypher query."""
        filters = {"exclude": self.filters.exclude, "allow": self.filters.allow, "where": self.filters.where}
        return {"k": self.k, "skip": self.skip, "history": list(self.history), **filters}


def parse_list_options(
    k: int, skip: int, history: Any, offer: str | None, exclude: IdsOption, allow: IdsOption, where: WhereOption
) -> ListOptions:
    if offer is not None and offer not in OFFERS:
        raise build_unknown_name_error(t"--offer", offer, OFFERS)
    filters = NO_FILTERS
    if exclude is not None or allow is not None or where is not None:
        filters = Rules.parse(_resolve_item_ids(exclude), _resolve_item_ids(allow), where)
    return ListOptions(check_k(k), check_skip(skip), filters, normalize_ids(history, "item"), offer)


def merge_rule_keywords(rules: Mapping[str, Any] | None, **keywords: Any) -> Mapping[str, Any] | None:
    """Return `rules` plus the `keywords` that are not None."""
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if not keywords:
        return rules
    rules = require_rule_mapping(rules)
    for name in keywords:
        if rules.get(name) is not None:
            raise InputError(f"The rule {name!r} is set both as a keyword and in `rules`. Remove one of them.")
    return {**rules, **keywords}


def parse_rules(rules: Mapping[str, Any] | None) -> Rules:
    """Parse a caller's `rules`, in which `exclude` and `allow` may be paths of id files."""
    rules = require_rule_mapping(rules)
    return Rules.from_mapping({**rules, **{name: _resolve_item_ids(rules.get(name)) for name in ("exclude", "allow")}})


def _resolve_item_ids(ids: Any) -> Any:
    """Return the ids in the file or the collection `ids`. None and a string are unchanged."""
    if not isinstance(ids, PathLike):
        return ids if isinstance(ids, str | None) else as_id_list(ids, "item")
    try:
        lines = Path(ids).expanduser().read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read {ids}: {error}. Pass a UTF-8 file with one item id per line.") from error
    return [item_id for line in lines if (item_id := line.strip().strip('"'))]
