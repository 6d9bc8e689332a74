"""Read an item file: ids, titles, and the other columns as item properties."""

import logging
import re
from dataclasses import dataclass, replace
from string.templatelib import Template
from typing import Any

from graphrec.common.sql import Sql
from graphrec.data.id_index import IdIndex
from graphrec.errors import InputError
from graphrec.io import columns, parsers
from graphrec.io.delimited import parse_table
from graphrec.io.options import ReadOptions
from graphrec.io.table import Table, open_source

_TYPE_PATTERNS = {  # the first that matches every cell is used; a code with a leading zero stays text
    "BIGINT": r"0|-?[1-9]\d{0,17}",
    "DOUBLE": r"-?(0|[1-9]\d{0,14})(\.\d+([Ee][-+]\d\d)?)?",
    "BOOLEAN": "(?i)true|false",
}
# Normalized column names
_LIST_NAME = re.compile(
    r".*(categories|tags|genres|collections|keywords|labels|colou?rs|sizes|(category|tag|genre)ids)"
)
_PRODUCT_KEY_NAMES = [{"handle", "urlhandle", "producthandle"}, {"productid", "parentid", "parentsku", "itemgroupid"}]
_VARIANT_NAME = re.compile(r"variant|option\d*value|sku|barcode|price|cost|stock|inventory|qty|quantity|weight|image")
_MIN_NUMBER_FRACTION = 0.5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ItemFile:
    name: str
    ids: list[str]
    titles: dict[str, str]
    properties: dict[str, dict[str, Any]]  # by name, then by item; None for an empty cell
    used_options: frozenset[str]


def read_items(options: ReadOptions, edge_items: list[IdIndex]) -> ItemFile:
    """Read `options["items"]`. If several columns could be the id, choose the one that overlaps `edge_items`."""
    column_options = {"item": options.get("items_id_col"), "title": options.get("items_title_col")}
    file_options = ReadOptions(
        encoding=options.get("encoding"), header=options.get("items_header"), sheet=options.get("items_sheet")
    )
    names = options.get("items_columns")
    with open_source(options["items"], file_options, is_item_file=True) as source:
        known_names = columns.collect_known_names(columns.ITEM_FILE_NAMES, column_options)
        table = parse_table(source, file_options, known_names, strict=names is None)
        if names is not None:
            table = _rename_columns(table, names.split(",") if isinstance(names, str) else list(names))
        roles = _assign_item_roles(table, column_options, edge_items)
        return _build_item_file(table, roles, options.get("float_ids") == "whole")


def fetch_modes(table: Table, item_column: int, value: Sql) -> dict[str, Any]:
    """Return the most frequent `value` of each item."""
    counts = t"SELECT c{item_column} AS item, {value} AS value, count(*) AS frequency FROM cells GROUP BY ALL"
    modes = t"SELECT item, first(value ORDER BY frequency DESC, value) FROM ({counts})"
    return dict(table.db.fetch_rows(t"{modes} WHERE item IS NOT NULL AND value IS NOT NULL GROUP BY item"))


def _rename_columns(table: Table, names: list[str]) -> Table:
    if len(names) > table.width:
        raise InputError(t"--items-columns has {len(names)} names, but {table.name} has {table.width} columns.")
    return replace(table, header=[name.strip() for name in names] + (table.header or [""] * table.width)[len(names) :])


def _assign_item_roles(table: Table, options: columns.ColumnOptions, edge_items: list[IdIndex]) -> dict[str, int]:
    """Assign roles by name if there is a header. Otherwise the id is the first column and the title the second."""
    names = columns.ITEM_FILE_NAMES
    if options["item"] is None and len(candidates := columns.find_candidates(table, names["item"], set())) > 1:
        matches = [
            column
            for column in candidates
            if any(id_ in items for id_ in _fetch_distinct(table, column) for items in edge_items)
        ]
        if len(matches) == 1:
            options = {**options, "item": matches[0] + 1}
    roles = columns.assign_roles(table, names, options)
    if table.header is None:
        unassigned = [column for column in range(table.first_column, table.width) if column not in roles.values()]
        roles = {role: unassigned.pop(0) for role in ("item", "title") if options[role] is None and unassigned} | roles
    elif "item" in roles or (table.header[0] and 0 not in roles.values()):
        roles = {"item": 0} | roles
    if "item" not in roles:
        raise columns.build_missing_roles_error(table, ["item"])
    return roles


def _build_item_file(table: Table, roles: dict[str, int], has_integer_ids: bool) -> ItemFile:
    id_column, id_cell = roles["item"], t"c{roles['item']}"
    if has_integer_ids:
        table.db.execute_sql(t"UPDATE cells SET {id_cell} = {parsers.strip_zero_fraction(id_cell)}")
    _fill_variant_rows(table, roles)
    lacks_id = t"{id_cell} IS NULL AND coalesce({table.columns}) NOT NULL"
    if dropped_count := table.db.fetch_value(t"DELETE FROM cells WHERE {lacks_id}"):
        log.info("%s: left out %d rows without an item.", table.name, dropped_count)
    lacks_title = t"c{roles['title']} IS NULL" if "title" in roles else t"false"
    is_total = t"lower({id_cell}) IN ('total', 'grand total') AND {lacks_title}"
    table.reject_rows(id_column, is_total, "is a total, not an item. Remove that row.")
    ids, property_columns = _fetch_distinct(table, id_column), _find_property_columns(table, roles)
    table.check_ids(id_column, ids)
    if table.header:
        table.reject_rows(id_column, t"{id_cell} = {table.header[id_column]}", "repeats the header. Remove that row.")
    log.info("%s: %s; properties: %s.", table.name, table.format_roles(roles), ", ".join(property_columns) or "none")
    if any(not table.header or not table.header[column] for column in property_columns.values()):
        log.info("%s: name its columns with --items-columns, as in item,title,genres.", table.name)
    titles = fetch_modes(table, id_column, t"c{roles['title']}") if "title" in roles else {}
    properties = {
        name: dict.fromkeys(ids) | fetch_modes(table, id_column, _cast_property(table, column))
        for name, column in property_columns.items()
    }
    used_options = {"items_id_col", "items_title_col", "items_columns", "float_ids"} | table.used_options & {"encoding"}
    used_options |= {f"items_{name}" for name in table.used_options & {"header", "sheet"}}
    return ItemFile(table.name, ids, titles, properties, frozenset(used_options))


def _fill_variant_rows(table: Table, roles: dict[str, int]) -> None:
    """Copy the fields that only a product's first row has to its later rows, which share its key and have no title."""
    if not (key_columns := columns.find_candidates(table, _PRODUCT_KEY_NAMES, {roles["item"]})):
        return
    lacks_title = t"c{roles['title']} IS NULL" if "title" in roles else t"true"
    rows = t"SELECT rowid AS row_index, min(rowid) OVER (PARTITION BY c{key_columns[0]}) AS first_index, * FROM cells"
    variants = t"FROM ({rows} WHERE c{key_columns[0]} NOT NULL) WHERE row_index > first_index AND {lacks_title}"
    (value_counts,) = table.db.fetch_rows(t"SELECT {[t'count({cell})' for cell in table.columns]} {variants}")
    assignments = [
        t"c{column} = products.c{column}"
        for column, value_count in enumerate(value_counts)
        if not value_count and column != roles["item"]
        if not _VARIANT_NAME.search(columns.normalize_name(table.get_label(column)))
    ]
    if assignments:
        products = t"SELECT row_index, cells.* FROM ({variants}) JOIN cells ON cells.rowid = first_index"
        table.db.execute_sql(t"UPDATE cells SET {assignments} FROM ({products}) products WHERE cells.rowid = row_index")


def _find_property_columns(table: Table, roles: dict[str, int]) -> dict[str, int]:
    """Return the columns without a role, by name. An unnamed column is named by its position, or skipped if empty."""
    properties: dict[str, int] = {}
    nonempty_columns = table.find_nonempty_columns()
    for column, name in enumerate(table.header or [""] * table.width):
        if column in roles.values() or not (name or column in nonempty_columns):
            continue
        name = columns.RECBOLE_TYPE_SUFFIX.sub("", name) or f"column_{column + 1}"
        if name in (*properties, "id", "title", "degree", "display_name") or name.startswith("expertise_mass_"):
            conflict = "another of that name" if name in properties else "a property reserved by graphrec"
            raise InputError(
                t"The column {name!r} of {table.name} would overwrite {conflict}. Rename it, or use --items-columns."
            )
        properties[name] = column
    return properties


def _fetch_distinct(table: Table, column: int) -> list[str]:
    return table.db.fetch_column(t"SELECT DISTINCT c{column} FROM cells WHERE c{column} NOT NULL ORDER BY 1")


def _cast_property(table: Table, column: int) -> Sql:
    """Return SQL for the typed values of `column`. If any cell is a list, every cell becomes one."""
    cell, label = t"c{column}", table.get_label(column)
    if table.has_rows(t"contains({cell}, '|') OR {parsers.cast_bracketed_list(cell)} NOT NULL"):
        return _cast_list_property(table, cell, "|")
    if label.endswith(("token_seq", "float_seq")):
        return _cast_list_property(table, cell, " ")
    text = parsers.strip_currency(table, column)
    is_number = parsers.is_formatted_number(text)
    number_fraction = table.db.fetch_value(t"SELECT avg({is_number}::INT) FROM cells WHERE {parsers.has_value(column)}")
    has_list_name = bool(_LIST_NAME.fullmatch(columns.normalize_name(label)))
    for delimiter in ";,":
        if not table.has_rows(t"contains({cell}, {delimiter})"):
            continue
        if has_list_name or (number_fraction != 1 and _has_standalone_elements(table, cell, delimiter)):
            return _cast_list_property(table, cell, delimiter)
    if (number_fraction or 0) >= _MIN_NUMBER_FRACTION:  # a range filter also applies to the numbers in a text column
        cell = t"CASE WHEN {is_number} THEN {parsers.normalize_numbers(table, column, text)} ELSE {cell} END"
    value = t"CASE WHEN {parsers.has_value(column)} THEN {cell} END"
    return t"({value})::{sql_type}" if (sql_type := _infer_type(table, value)) else cell


def _cast_list_property(table: Table, cell: Sql, delimiter: str) -> Sql:
    elements = parsers.cast_list(cell, delimiter)
    if delimiter == ",":  # WooCommerce escapes a comma inside an element with a backslash
        escaped = parsers.cast_list(rt"replace({cell}, '\,', chr(31))", delimiter)
        elements = t"list_transform({escaped}, lambda element: replace(element, chr(31), ','))"
    return t"nullif({elements}, [])::{_infer_type(table, t'unnest({elements})') or t'VARCHAR'}[]"


def _has_standalone_elements(table: Table, cell: Sql, delimiter: str) -> bool:
    """Return whether at least half of the cells with `delimiter` have an element that is the whole of another cell."""
    rows = t"SELECT {cell} AS cell, unnest({parsers.cast_list(cell, delimiter)}) AS element FROM cells"
    elements = t"{rows} WHERE contains({cell}, {delimiter})"
    is_standalone = t"element IN (SELECT {cell} FROM cells) AND NOT regexp_full_match(element, '[0-9.]+')"
    has_majority = t"2 * count(DISTINCT cell) FILTER ({is_standalone}) >= count(DISTINCT cell)"
    return bool(table.db.fetch_value(t"SELECT {has_majority} FROM ({elements})"))


def _infer_type(table: Table, value: Sql) -> Sql | None:
    """Return the SQL type that fits `value` in every row, or None for text."""
    values = t"SELECT {value} AS value FROM cells"
    for sql_type, pattern in _TYPE_PATTERNS.items():
        if table.db.fetch_value(t"SELECT bool_and(regexp_full_match(value, {pattern})) FROM ({values})"):
            return Template(sql_type)
    return None
