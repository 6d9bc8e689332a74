"""Read an edge file or DataFrame: assign column roles, drop the rows that are no interaction, and merge the rest."""

import logging
import re
from dataclasses import replace
from string.templatelib import Template
from typing import Any

import numpy as np

from graphrec.common.arguments import as_list
from graphrec.common.sql import Sql
from graphrec.data.events import Role
from graphrec.data.id_index import IdIndex, normalize_id
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError
from graphrec.io import columns, layouts, orders, parsers, validation
from graphrec.io.items import fetch_modes
from graphrec.io.options import COLUMN_OPTIONS, ReadOptions, parse_event_option
from graphrec.io.sniffer import MAX_EDGE_COLUMNS
from graphrec.io.table import Table, open_source

IGNORED_EVENT_REASON = "of an ignored event"
_EXPORT_OPTIONS: ReadOptions = {"layout": "edges", "float_ids": "text", "missing_id": [], "rating_col": "rating"}
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?", re.IGNORECASE)
_ID_ROLES = ("user", "item")
_GA4_NULL = "(not set)"
log = logging.getLogger(__name__)


def read_edges(path_or_frame: Any, read_options: ReadOptions) -> tuple[Interactions, set[str]]:
    """Return the interactions, and the names of the options that apply to `path_or_frame`."""
    options: dict[str, Any] = {name: value for name, value in read_options.items() if value is not None}
    column_options = {name.removesuffix("_col"): options.get(name) for name in sorted(COLUMN_OPTIONS, reverse=True)}
    with open_source(path_or_frame, read_options) as source:
        table = layouts.build_edge_table(source, read_options, column_options)
        roles = table.roles or _assign_edge_roles(table, column_options)
        if table.is_export:  # its ambiguities were resolved when the data was first read
            options = {**_EXPORT_OPTIONS, **options}
        layout = options.get("layout")
        if table.roles is None:
            _complete_order_lines(table, roles, column_options)
            if layout == "lists" or (layout is None and layouts.is_list_column(table, roles["item"])):
                table, roles = layouts.explode_item_lists(table, roles)
            may_infer = "label" not in roles and options.keys().isdisjoint({"rating_col", "label_col", "min_rating"})
            if may_infer and "rating" in roles and _has_binary_ratings(table, roles["rating"]):
                roles["label"] = roles["rating"]
            _log_roles(table, roles)
        used_options = {*table.used_options, "layout", "missing_id", "float_ids", "rounded_ids"}
        used_options |= {"event" for role in orders.STATUS_ROLES if role in roles}
        used_options |= {option for role, option in (("time", "time_format"), ("event", "event")) if role in roles}
        return _build_interactions(table, roles, options), used_options


def _assign_edge_roles(table: Table, column_options: columns.ColumnOptions) -> dict[str, int]:
    # The order column may also be the user or time column, so it is resolved separately.
    roles = columns.assign_roles(table, columns.EDGE_FILE_NAMES, {**column_options, "order": None})
    roles |= columns.assign_roles(table, {}, {"order": column_options["order"]})
    start = table.first_column
    if table.header is None and len(nonempty_columns := table.find_nonempty_columns()[start:]) <= MAX_EDGE_COLUMNS:
        unassigned = sorted({start, start + 1, *nonempty_columns} - {*roles.values()} & {*range(table.width)})
        positional_roles = {role: unassigned.pop(0) for role in _ID_ROLES if role not in roles and unassigned}
        validation.check_positional_roles(table, positional_roles)
        roles |= positional_roles
        strict = bool(positional_roles) and "none" not in column_options.values()
        _infer_value_roles(table, roles, unassigned, column_options, strict)
    if missing_roles := [role for role in _ID_ROLES if role not in roles]:
        raise columns.build_missing_roles_error(table, missing_roles)
    if "label" in roles and column_options["label"] is None and not parsers.is_label_column(table, roles["label"]):
        del roles["label"]  # for example, a record label
    if "time" not in roles:
        roles.pop("last_time", None)
    elif _TIME_OF_DAY.fullmatch(table.fetch_first_cell(roles["time"])):
        roles["date"] = _prepend_dates(table, roles["time"])
    if column_options["title"] is None and "title" in roles and _has_review_titles(table, roles):
        del roles["title"]
    roles |= columns.assign_order_roles(table, roles, column_options)
    if column_options["status"] is None and "status" in roles and not _is_order_status(table, roles):
        del roles["status"]
    validation.check_unused_columns(table, roles, column_options)
    return roles


def _has_review_titles(table: Table, roles: dict[str, int]) -> bool:
    """Return whether the title column is beside a review's text, and is not one repeated value for each item."""
    header = [columns.normalize_name(name) for name in table.header or ()]
    if header[roles["title"]] != "title" or columns.REVIEW_TEXT_NAMES.isdisjoint(header):
        return False
    title = t"c{roles['title']}"
    repeated_items = t"FROM cells GROUP BY c{roles['item']} HAVING count({title}) > 1"
    is_constant = t"SELECT min({title}) = max({title}) AS is_constant {repeated_items}"
    return not table.db.fetch_value(t"SELECT avg(is_constant::INT) > 0.5 FROM ({is_constant})")


def _is_order_status(table: Table, roles: dict[str, int]) -> bool:
    """Return whether the status column describes orders. One named only `status` may describe a reading list."""
    if columns.normalize_name(table.get_label(roles["status"])) != "status":
        return True
    if "order" in roles and roles.keys().isdisjoint({"event", "payment_status"}):
        return True
    values = table.db.fetch_column(t"SELECT DISTINCT c{roles['status']} FROM cells WHERE c{roles['status']} NOT NULL")
    value_roles = {orders.DEFAULT_STATUS_ROLES.get(orders.normalize_status(value)) for value in values}
    return not value_roles.isdisjoint({Role.REJECT, Role.IGNORE})


def _complete_order_lines(table: Table, roles: dict[str, int], column_options: columns.ColumnOptions) -> None:
    """Give each line the fields of its order. An order column that has another role only marks first lines."""
    if "order" not in roles:
        if column_options["order"] is None:
            validation.check_continuation_lines(table, roles)
        return
    orders.fill_continuation_lines(table, roles)
    if list(roles.values()).count(roles["order"]) > 1:
        del roles["order"]
        return
    orders.fill_order_fields(table, roles)
    if column_options["item"] is None:
        validation.check_line_numbers(table, roles)


def _infer_value_roles(
    table: Table, roles: dict[str, int], unassigned: list[int], column_options: columns.ColumnOptions, strict: bool
) -> None:
    """Add the time and rating to `roles`, from the `unassigned` columns. If `strict`, a leftover column is an error."""
    for column in unassigned:
        if column == 0 and validation.has_row_numbers(table):
            continue
        role = "time" if parsers.is_time_column(table, column) else "rating"
        if column_options.get(role) is None and (role == "time" or parsers.is_numeric_column(table, column)):
            roles.setdefault(role, column)
        if strict and column not in roles.values():
            raise InputError(
                t"Cannot infer the role of {table.get_label(column)} of {table.name}, which starts with "
                t"{table.fetch_first_cell(column)[:40]!r}. Pass its position to --rating-col, --time-col, "
                t"--quantity-col, --event-col or --title-col, or pass --title-col none to ignore it."
            )


def _prepend_dates(table: Table, time_column: int) -> int:
    """Prepend the date to each time of day in `time_column`, and return the index of the date column."""
    date_column = columns.assign_roles(table, {"date": [columns.DATE_NAMES]}, {}).get("date", time_column)
    if date_column == time_column:
        raise InputError(
            t"{table.get_label(time_column)} of {table.name} has times of day, such as "
            t"{table.fetch_first_cell(time_column)!r}, and no column is named date. "
            t"Set --time-col to the date column, or pass --time-col none."
        )
    date = t"regexp_replace(c{date_column}, '[T ]00:00:00$', '')"
    table.db.execute_sql(t"UPDATE cells SET c{time_column} = {date} || coalesce(' ' || c{time_column}, '')")
    return date_column


def _has_binary_ratings(table: Table, column: int) -> bool:
    """Return whether the ratings are labels: 1 (positive), and also 0 (negative) or −1 (dislike)."""
    rating = parsers.cast_number(column)
    if table.has_rows(t"{rating} NOT IN (-1, 0, 1)"):
        return False
    return bool(table.db.fetch_value(t"SELECT max({rating}) = 1 AND min({rating}) < 1 FROM cells"))


def _log_roles(table: Table, roles: dict[str, int]) -> None:
    log.info("%s: %s.", table.name, table.format_roles(roles))
    named = {column for column, name in enumerate(table.header or ()) if name}
    present = named if len(named) == table.width else named.union(table.find_nonempty_columns())
    if unused := sorted(present - {*roles.values()}):
        log.info("%s: not used: %s.", table.name, ", ".join(map(table.get_label, unused)))


def _build_interactions(table: Table, roles: dict[str, int], options: dict[str, Any]) -> Interactions:
    if options.get("missing_id") not in ("", [""], []):
        for cell in (t"c{roles[role]}" for role in (*_ID_ROLES, "title") if role in roles):
            table.db.execute_sql(t"UPDATE cells SET {cell} = NULL WHERE {cell} = {_GA4_NULL}")
    overrides = parse_event_option(options.get("event"))
    if "event" in roles and "order" in roles:
        table = orders.expand_order_refunds(table, roles, overrides)
    dropped_rows = _drop_rounded_ids(table, roles, options) | _drop_rows_without_ids(table, roles, options)
    row_role = parsers.parse_events(table, roles["event"], options.get("event")) if "event" in roles else None
    drop_conditions = {IGNORED_EVENT_REASON: t"{row_role} = {Role.IGNORE}"} if row_role else {}
    is_refund_event = orders.find_refund_events(table, roles, overrides) if row_role else None
    has_refunded_status = None
    if (status_role := orders.parse_statuses(table, roles, overrides)) and table.has_rows(
        t"{status_role} <> {Role.EDGE}"
    ):
        row_role = row_role or t"{Role.EDGE}"
        drop_conditions["of a cancelled or failed order"] = (
            t"{status_role} = {Role.IGNORE} AND {row_role} <> {Role.HINT}"
        )
        if table.has_rows(is_refunded := t"({status_role} = {Role.REJECT} AND {row_role} = {Role.EDGE})"):
            has_refunded_status = is_refunded
        row_role = t"if({row_role} = {Role.EDGE}, {status_role}, {row_role})"
    if "label" in roles:
        label = parsers.parse_labels(table, roles["label"])
        drop_conditions["with a label of 0"] = t"coalesce({label}, 0) = 0"
        row_role = t"CASE WHEN {label} < 0 THEN {Role.REJECT} ELSE {row_role or Role.EDGE} END"
    if "count" in roles:
        count = parsers.cast_number(roles["count"])
        drop_conditions["with a count of 0"] = t"{count} <= 0 AND {row_role or Role.EDGE} <> {Role.REJECT}"
    for reason, condition in drop_conditions.items():
        dropped_rows[reason] = table.db.fetch_value(t"DELETE FROM cells WHERE {condition}")
    data = Interactions.create_empty()
    if table.has_rows():
        ids = _index_ids(table, roles, options)
        values = _parse_values(table, roles, options) | ({"role": row_role} if row_role else {})
        if has_refunded_status or (is_refund_event and not roles.keys().isdisjoint({"quantity", "order"})):
            values |= orders.net_refunds(roles, values, is_refund_event, has_refunded_status)
        data = _merge_rows(table, roles, ids, values, options)
    for reason, row_count in dropped_rows.items():
        data = data.with_dropped_rows(reason, row_count)
    return data


def _drop_rounded_ids(table: Table, roles: dict[str, int], options: dict[str, Any]) -> dict[str, int]:
    """Delete the rows with a rounded id and return their count if `rounded_ids` is "skip"; otherwise reject them."""
    id_columns = [roles[role] for role in _ID_ROLES]
    if options.get("rounded_ids") != "skip":
        validation.check_rounded_ids(table, id_columns)
        return {}
    conditions = [validation.is_rounded_id(table, column) for column in id_columns]
    return {"with a rounded id": table.db.fetch_value(t"DELETE FROM cells WHERE greatest({conditions})")}


def _drop_rows_without_ids(table: Table, roles: dict[str, int], options: dict[str, Any]) -> dict[str, int]:
    """Delete the rows that lack a user or an item, and return their counts by reason."""
    user, item = (t"c{roles[role]}" for role in _ID_ROLES)
    if table.header and table.roles is None:  # concatenated files repeat the header
        is_header = t"{user} = {table.header[roles['user']]} AND {item} = {table.header[roles['item']]}"
        table.reject_rows(roles["user"], is_header, "repeats the header. Remove that row.")
    missing_ids: list[Sql | str] = [
        normalize_id(id_, "missing").strip() for id_ in as_list(options.get("missing_id", [])) if id_ != ""
    ]
    if options.get("float_ids") == "whole":
        assignments = [t"{cell} = {parsers.strip_zero_fraction(cell)}" for cell in (user, item)]
        table.db.execute_sql(t"UPDATE cells SET {assignments}")
        missing_ids = [parsers.strip_zero_fraction(id_) for id_ in missing_ids]
    lacks_user, lacks_item = (
        t"coalesce({cell} IN ({missing_ids}), true)" if missing_ids else t"{cell} IS NULL" for cell in (user, item)
    )
    (counts,) = table.db.fetch_rows(
        t"SELECT count(*) FILTER ({lacks_user} AND coalesce({table.columns}) IS NOT NULL), "
        t"count(*) FILTER (NOT {lacks_user} AND {lacks_item}) FROM cells"
    )
    table.db.execute_sql(t"DELETE FROM cells WHERE {lacks_user} OR {lacks_item}")
    return {"without a user": counts[0], "without an item": counts[1]}


def _index_ids(table: Table, roles: dict[str, int], options: dict[str, Any]) -> dict[str, list[str]]:
    """Return the sorted and validated ids of the users and of the items."""
    ids = {role: _create_id_enum(table, roles[role]) for role in _ID_ROLES}
    if "layout" not in options and table.roles is None:
        validation.check_scalar_items(table, roles["item"], ids["item"])
    if "float_ids" not in options:
        for role in _ID_ROLES:
            validation.check_float_ids(table, roles[role], ids[role])
    return ids


def _parse_values(table: Table, roles: dict[str, int], options: dict[str, Any]) -> dict[str, Sql]:
    """Return SQL for each time and number column, by role."""
    values = {}
    for role, column in roles.items():
        if role in ("time", "last_time"):
            values[role] = parsers.parse_times(table, column, options.get("time_format"))
        elif role in ("rating", "count", "quantity"):
            values[role] = parsers.parse_numbers(table, column, role)
    if "refunded_quantity" in roles:
        refunded = parsers.parse_numbers(table, roles["refunded_quantity"], "quantity")
        values["quantity"] = t"(coalesce({values['quantity']}, 1) - coalesce(abs({refunded}), 0))"
    return values


def _merge_rows(
    table: Table, roles: dict[str, int], ids: dict[str, list[str]], values: dict[str, Sql], options: dict[str, Any]
) -> Interactions:
    selection = [t"enum_code(c{roles[role]}::ids{roles[role]})::INT AS {Template(role)}" for role in _ID_ROLES]
    selection += [t"coalesce({value}::DOUBLE, 'NaN') AS {Template(name)}" for name, value in values.items()]
    ordering = t"ORDER BY rowid" if {"role", "quantity"} <= values.keys() else t""  # see `orders.net_refunds`
    arrays: dict[str, Any] = table.db.execute_sql(t"SELECT {selection} FROM cells {ordering}").fetchnumpy()
    data = Interactions.from_rows(IdIndex(ids["user"]), IdIndex(ids["item"]), **arrays)
    for role in _ID_ROLES if table.roles is None else ("item",):  # in the other layouts, each row is one user
        if "missing_id" not in options and (sentinel_indices := validation.find_sentinel_ids(role, ids[role])):
            parts = [data, *filter(None, (data.hints, data.rejects))]
            degree = np.sum([part.user_degree if role == "user" else part.item_degree for part in parts], axis=0)
            validation.check_sentinel_degrees(table, role, ids[role], sentinel_indices, degree)
    return replace(data, titles=fetch_modes(table, roles["item"], t"c{roles['title']}")) if "title" in roles else data


def _create_id_enum(table: Table, column: int) -> list[str]:
    """Create the DuckDB enum `ids<column>`, which encodes the ids of `column` as indices, and return those ids."""
    table.db.execute_sql(t"CREATE TYPE ids{column} AS ENUM (SELECT DISTINCT c{column} FROM cells ORDER BY 1)")
    ids: list[str] = table.db.fetch_value(t"SELECT enum_range(NULL::ids{column})")
    table.check_ids(column, ids)
    return ids
