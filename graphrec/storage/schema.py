"""A graph's labels, relationship types and property names. Queries are rendered per schema: dynamic labels scan."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphrec.common.arguments import as_list
from graphrec.common.storage_keys import from_stored, stored_as, to_stored
from graphrec.errors import InputError, build_unknown_name_error

_TYPE_KEYS = ("edge", "hint", "reject", "through_edge")
_NAME_KEYS = ("through", "title", "rating", "time")
_NUMBER_RANGES = {"min_rating": (-1e9, 1e9), "batch_size": (1, 1e9), "pause": (0, 1e9)}
MAPPING_KEYS = ("user", "item", *_TYPE_KEYS, *_NAME_KEYS, *_NUMBER_RANGES)


@dataclass(frozen=True)
class Schema:
    """The defaults describe a graph that graphrec loaded."""

    user: str = stored_as("user", default="User")
    user_id: str = stored_as("user_id", default="id")
    item: str = stored_as("item", default="Item")
    item_id: str = stored_as("item_id", default="id")
    edges: tuple[str, ...] = stored_as("edges", default=("COLLECTED",))
    hints: tuple[str, ...] = stored_as("hints", default=("HINTED",))  # directly from a user to an item
    rejects: tuple[str, ...] = stored_as("rejects", default=("REJECTED",))
    through: str | None = stored_as("through", default=None)  # the label of a node between user and item
    through_edges: tuple[str, ...] = stored_as("through_edges", default=())  # from that node to the item
    reversed_hops: tuple[bool, bool] = stored_as("backwards", default=(False, False))  # True: points to the user
    has_integer_user_ids: bool = stored_as("integer_users", default=False)
    has_integer_item_ids: bool = stored_as("integer_items", default=False)
    title: str = stored_as("title", default="title")
    rating: str = stored_as("rating", default="rating")
    time: str = stored_as("time", default="time")
    min_rating: float | None = stored_as("min_rating", default=None)
    # In an attached graph, pairs may repeat, ids may be missing, and graphrec's properties have a prefix.
    is_attached: bool = stored_as("attached", default=False)
    batch_size: int = stored_as("batch_size", default=1000)  # nodes per transaction, on an attached graph
    pause: float = stored_as("pause", default=0)  # seconds between those transactions

    @property
    def prefix(self) -> str:
        return "graphrec_" if self.is_attached else ""

    def get_property_name(self, name: str) -> str:
        """Return the user or item property that stores graphrec's value `name`."""
        is_legacy_name = name in ("degree", "writes") or name.startswith("expertise_")
        # Names added after schema version 1 always have the prefix, since an item file may already use them.
        return name if is_legacy_name and not self.is_attached else f"graphrec_{name}"

    def is_same_graph(self, other: Schema) -> bool:
        """Return whether `other` is equal apart from the write throttling settings."""
        return replace(self, batch_size=other.batch_size, pause=other.pause) == other

    def to_json(self) -> str:
        return json.dumps(to_stored(self))

    @staticmethod
    def from_json(text: str) -> Schema:
        stored = {key: tuple(value) if isinstance(value, list) else value for key, value in json.loads(text).items()}
        return from_stored(Schema, {"hints": (), "rejects": ()} | stored)  # schema version 1 lacks both keys

    @staticmethod
    def from_mapping(config: str | Path | Mapping[str, Any] | None = None, **options: Any) -> Schema:
        """Parse `config`, a TOML file or a dict with `MAPPING_KEYS`. `options` override it."""
        entries = {**_read_config(config), **options}
        mapping = {key.replace("-", "_"): value for key, value in entries.items() if value is not None}
        for key in mapping:
            if key not in MAPPING_KEYS:
                raise build_unknown_name_error("mapping key", key, MAPPING_KEYS)
        has_required_keys = all(mapping.get(key) for key in ("user", "item", "edge"))
        if not has_required_keys or ("through" in mapping) != ("through_edge" in mapping):
            raise InputError(
                t"A mapping needs --user LABEL.PROPERTY, --item LABEL.PROPERTY and --edge TYPE. "
                t"For an intermediate node, add both --through LABEL and --through-edge TYPE."
            )
        user, item = (_parse_node_key(mapping.pop(key)) for key in ("user", "item"))
        edges, hints, rejects, through_edges = (
            tuple(name for value in as_list(mapping.pop(key, ())) for name in str(value).split("|"))
            for key in _TYPE_KEYS
        )
        for key, (low, high) in _NUMBER_RANGES.items():
            if type(value := mapping.get(key, low)) not in (int, float) or not low <= value < high:
                raise InputError(f"{key} must be a number in [{low:g}, {high:g}); got {value!r}.")
        names = [*edges, *through_edges, *hints, *rejects, *(mapping[key] for key in _NAME_KEYS if key in mapping)]
        if not all(isinstance(name, str) and name for name in names):
            raise InputError(f"Labels, types and properties must be non-empty strings; got {names}.")
        return Schema(*user, *item, edges, hints, rejects, through_edges=through_edges, is_attached=True, **mapping)


def _read_config(config: str | Path | Mapping[str, Any] | None) -> Mapping[str, Any]:
    if not isinstance(config, str | Path):
        return config or {}
    try:
        return tomllib.loads(Path(config).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(
            f'Cannot read the mapping {config}: {error}. It is TOML, with lines like user = "Customer.id".'
        ) from error


def _parse_node_key(text: Any) -> tuple[str, str]:
    label, _, property_name = str(text).partition(".")
    if not label or not property_name:
        raise InputError(f"{text!r} should be a label and its id property, such as Customer.customerId.")
    return label, property_name
