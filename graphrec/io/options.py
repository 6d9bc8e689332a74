"""The options for reading a file or a DataFrame."""

from collections.abc import Iterable, Mapping
from string.templatelib import Template
from typing import Any, TypedDict

from graphrec.common.arguments import as_list
from graphrec.data.events import Role
from graphrec.errors import InputError, Message, build_unknown_name_error, format_option, refuse_options


class ReadOptions(TypedDict, total=False):
    """A column option is a name, a position from 1, or "none" to disable detection by name."""

    user_col: str | int | None
    item_col: str | int | None
    rating_col: str | int | None
    time_col: str | int | None
    count_col: str | int | None
    quantity_col: str | int | None
    title_col: str | int | None
    event_col: str | int | None
    label_col: str | int | None
    order_col: str | int | None
    status_col: str | int | None
    event: Mapping[str, str] | Iterable[str] | None  # roles by event name or status, or strings of the form NAME=ROLE
    items: Any  # a file or DataFrame of item ids, titles and other properties
    items_id_col: str | int | None
    items_title_col: str | int | None
    items_columns: Iterable[str] | None  # its column names, as a list or a comma-separated string
    items_header: bool | None
    items_sheet: str | None
    layout: str | None
    separator: str | None
    missing_id: Iterable[str | int] | int | None  # ids that denote a missing user or item
    float_ids: str | None  # "whole" or "text"
    rounded_ids: str | None  # "stop" or "skip"
    time_format: str | None
    min_rating: float | None
    encoding: str | None
    sheet: str | None
    header: bool | None


ITEM_FILE_OPTIONS = frozenset(name for name in ReadOptions.__annotations__ if name.startswith("items_"))
COLUMN_OPTIONS = frozenset(name for name in ReadOptions.__annotations__ if name.endswith("_col")) - ITEM_FILE_OPTIONS
_ITEM_FILE_KEYWORDS = {"item_col": "items_id_col", "no_header": "no_items_header"}
_CHOICES = {"float_ids": ("whole", "text"), "rounded_ids": ("stop", "skip")}
_ROLES_BY_NAME = {role.name.lower(): role for role in Role}
_APPLIES_TO: dict[str, Message] = {
    **dict.fromkeys(COLUMN_OPTIONS, "a file or DataFrame of edges whose layout has such a column"),
    **dict.fromkeys(ITEM_FILE_OPTIONS, t"an --items file"),
    **dict.fromkeys(("layout", "missing_id", "float_ids", "rounded_ids"), "a file or DataFrame of edges"),
    "items_header": t"an --items file that is delimited or a workbook",
    "items_sheet": t"an --items file that is a workbook",
    "separator": "a delimited file of edges",
    "time_format": "a file or DataFrame of edges that has a time column",
    "event": t"a file or DataFrame of edges that has an event or status column (see --event-col)",
    "min_rating": "edges",
    "encoding": "a text file",
    "sheet": "a workbook of edges",
    "header": "a delimited file or a workbook of edges",
}


def format_read_option(keyword: str, is_item_file: bool) -> Template:
    """Return the option `keyword` for a message, or its `--items-*` counterpart if `is_item_file`."""
    return format_option(_ITEM_FILE_KEYWORDS.get(keyword, f"items_{keyword}") if is_item_file else keyword)


def check_options(options: ReadOptions) -> None:
    for name in options:
        if name not in ReadOptions.__annotations__:
            raise build_unknown_name_error("option", name, ReadOptions.__annotations__)
    for name, choices in _CHOICES.items():
        if (value := options.get(name)) is not None and value not in choices:
            raise build_unknown_name_error(format_option(name), str(value), choices)


def parse_event_option(option: Mapping[str, str] | Iterable[str] | None) -> dict[str, Role]:
    """Return the role that the `event` option gives to each event name or order status."""
    assignments = [f"{name}={role}" for name, role in option.items()] if isinstance(option, Mapping) else option
    roles = {}
    for assignment in as_list(assignments or []):
        name, equals, role = str(assignment).rpartition("=")
        if not equals:
            raise InputError(t"--event must be NAME=ROLE, such as view=hint; got {assignment!r}.")
        if role.strip().lower() not in _ROLES_BY_NAME:
            raise build_unknown_name_error(t"role in --event", role, _ROLES_BY_NAME)
        roles[name.strip()] = _ROLES_BY_NAME[role.strip().lower()]
    return roles


def reject_unused_item_file(options: ReadOptions, uses_properties: bool = False) -> None:
    """Reject `items` for a job that shows no titles, unless it `uses_properties` of items."""
    if not uses_properties:
        refuse_options("Nothing here uses titles, and no rule uses item properties", items=options.get("items"))


def reject_unused_options(options: ReadOptions, used_options: set[str]) -> None:
    """Raise `InputError` for an option that is set but is not in `used_options`."""
    for name, value in options.items():
        if value is not None and name not in used_options:
            raise InputError(
                t"{format_option(name)} applies only to {_APPLIES_TO[name]}, and there is none here. "
                t"Pass such an input, or omit the option."
            )
