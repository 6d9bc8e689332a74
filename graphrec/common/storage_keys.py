"""Convert dataclasses to and from stored mappings, by explicit keys that do not follow a renamed field."""

from collections.abc import Mapping
from dataclasses import field, fields
from typing import Any


def stored_as(key: str, **field_options: Any) -> Any:
    """Declare a dataclass field that is stored under `key`. Changing `key` needs a migration."""
    return field(metadata={"key": key}, **field_options)


def get_storage_keys(dataclass: Any) -> dict[str, str]:
    """Return the storage key of each field of `dataclass` that has one, by field name."""
    return {member.name: member.metadata["key"] for member in fields(dataclass) if "key" in member.metadata}


def to_stored(instance: Any) -> dict[str, Any]:
    return {key: getattr(instance, name) for name, key in get_storage_keys(instance).items()}


def from_stored[T](dataclass: type[T], stored: Mapping[str, Any], **other_fields: Any) -> T:
    """Build `dataclass` from `stored`. A missing key leaves its field's default, and an unknown key is ignored."""
    values = {name: stored[key] for name, key in get_storage_keys(dataclass).items() if key in stored}
    return dataclass(**values | other_fields)
