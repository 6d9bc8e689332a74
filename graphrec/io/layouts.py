"""Convert the lists, baskets and matrix layouts, and list-valued columns, to one row per user-item pair."""

import json
import logging
import re
from dataclasses import replace

from graphrec.common.sql import Sql, build_file_scan
from graphrec.errors import InputError, build_unknown_name_error
from graphrec.io import columns, delimited, parsers, sniffer
from graphrec.io.options import COLUMN_OPTIONS, ReadOptions
from graphrec.io.table import SAMPLE_SIZE, Table, TextSource

LAYOUTS = ("edges", "lists", "baskets", "matrix")
_LIST_DELIMITERS = ("|", ";", ",", "\t", " ")  # within a cell; the first that occurs in the column is used
# A basket's id includes a hash of its items, so that it does not collide with a basket of another file.
_BASKET_ID = t"(row_index + 1) || '-' || md5(array_to_string(list_filter(cells, lambda c: c <> ''), ','))[:8]"
# "2× Green tea" or "Green tea × 2": a quantity and an item in one element of a list.
QUANTITY_PREFIX, _QUANTITY_SUFFIX = r"(\d+) ?[×x] ", r" [×x] ?(\d+)"
_ELEMENT_SEPARATOR = "\x1f"
log = logging.getLogger(__name__)


def build_edge_table(source: Table | TextSource, options: ReadOptions, column_options: columns.ColumnOptions) -> Table:
    """Return `source` as a table with one item per row."""
    layout = options.get("layout")
    if layout is not None and layout not in LAYOUTS:
        raise build_unknown_name_error(t"--layout", layout, LAYOUTS)
    if isinstance(source, TextSource):
        lines = source.sample_lines
        delimiter = delimited.parse_delimiter(options.get("separator")) or delimited.choose_ragged_delimiter(lines)
        sample = list(delimited.split_sample(lines, delimiter).values())
    else:
        delimiter, sample = "", [*filter(None, [source.header]), *source.fetch_first_rows(SAMPLE_SIZE)]
    header = sniffer.find_user_item_header(sample)
    has_id_options = column_options["user"] is not None or column_options["item"] is not None
    is_list_header = header and len(header) == 2 and columns.normalize_name(header[1]) in columns.ITEM_LIST_NAMES
    if layout is None and (header is None or is_list_header) and not has_id_options:
        layout = sniffer.sniff_layout(source, sample)
    has_columns = any(option is not None for option in column_options.values()) or sum(map(bool, header or ())) > 2
    if layout is None or layout == "edges" or (layout == "lists" and has_columns):
        known_names = columns.collect_known_names(columns.EDGE_FILE_NAMES, column_options)
        table = delimited.parse_table(source, options, known_names)
        table = _unnest_item_records(replace(table, used_options=table.used_options | COLUMN_OPTIONS))
        return _extract_transaction_ids(table)
    # Both branches create the DuckDB table `lines`: `row_index`, `origin`, and `cells` as a list of any length.
    if isinstance(source, TextSource):
        header_row_count = sniffer.count_header_rows(source, sample, layout, options.get("header"))
        _load_ragged_lines(source, delimiter, header_row_count)
        header = sample[header_row_count - 1] if header_row_count else None
        table = source.to_table(width=0, header=header, locate_row="line {}".format, origin_column=t"origin")
    else:
        cells = [t"coalesce({cell}, '')" for cell in source.columns]
        selection = t"rowid AS row_index, rowid AS origin, [{cells}] AS cells"
        source.db.execute_sql(t"CREATE TABLE lines AS SELECT {selection} FROM cells")
        source.check_float_precision(0)
        table = replace(source, origin_column=t"origin", types=())
    if not table.db.fetch_rows(t"FROM lines LIMIT 1"):
        raise InputError(f"{source.name} is empty. It needs a row for each user.")
    if layout == "matrix":
        return _unnest_matrix(table, column_options["user"])
    return _unnest_lists(table, t"cells[1]", 2) if layout == "lists" else _unnest_lists(table, _BASKET_ID, 1)


def is_list_column(table: Table, column: int) -> bool:
    """Return whether the first value of `column` is a bracketed list."""
    first_value = t"SELECT c{column} AS cell FROM cells WHERE c{column} NOT NULL LIMIT 1"
    return bool(table.db.fetch_rows(t"FROM ({first_value}) WHERE {parsers.cast_bracketed_list(t'cell')} NOT NULL"))


def explode_item_lists(table: Table, roles: dict[str, int]) -> tuple[Table, dict[str, int]]:
    """Create a row for each listed item. If all have a quantity, as in "2× Green tea", move it to a new column."""
    cell, delimiter = t"c{roles['item']}", r"\s*[,;|\n]\s*"
    # An item's name may contain the delimiter, so only one that is adjacent to a quantity separates elements.
    for pattern, boundary, replacement in (
        (f"^{QUANTITY_PREFIX}", f"{delimiter}({QUANTITY_PREFIX})", _ELEMENT_SEPARATOR + r"\1"),
        (f"{_QUANTITY_SUFFIX}$", f"({_QUANTITY_SUFFIX}){delimiter}", r"\1" + _ELEMENT_SEPARATOR),
    ):
        if table.has_rows(t"{cell} NOT NULL") and not table.has_rows(t"NOT regexp_matches({cell}, {pattern})"):
            table.db.execute_sql(t"UPDATE cells SET {cell} = regexp_replace({cell}, {boundary}, {replacement}, 'g')")
            table = explode_column(table, roles["item"], _ELEMENT_SEPARATOR)
            table = _append_column(table, "the listed quantity", t"regexp_extract({cell}, {pattern}, 1)")
            table.db.execute_sql(t"UPDATE cells SET {cell} = trim(regexp_replace({cell}, {pattern}, ''))")
            return table, roles | {"quantity": table.width - 1}
    return explode_column(table, roles["item"]), roles


def explode_column(table: Table, column: int, delimiter: str | None = None) -> Table:
    """Create a row for each element of the lists in `column`. An empty list leaves one row with an empty cell."""
    cell = t"c{column}"
    delimiters = (candidate for candidate in _LIST_DELIMITERS if table.has_rows(t"contains({cell}, {candidate})"))
    elements = parsers.cast_list(cell, delimiter or next(delimiters, _LIST_DELIMITERS[0]))
    other_cells = [t"c{other}" for other in range(table.width) if other != column]
    exploded = [*other_cells, t"unnest(if(len(elements) > 0, elements, [NULL])) AS {cell}", t"origin"]
    with_lists = [*other_cells, t"{elements} AS elements", t"{table.origin_column} AS origin"]
    table.db.execute_sql(t"CREATE OR REPLACE TABLE cells AS SELECT {exploded} FROM (SELECT {with_lists} FROM cells)")
    types = tuple("VARCHAR" if index == column else sql_type for index, sql_type in enumerate(table.types))
    return replace(table, origin_column=t"origin", types=types)


def _append_column(table: Table, name: str, value: Sql) -> Table:
    cell = t"c{table.width}"
    table.db.execute_sql(t"ALTER TABLE cells ADD COLUMN {cell} VARCHAR; UPDATE cells SET {cell} = nullif({value}, '')")
    header, types = table.header and [*table.header, name], table.types and (*table.types, "VARCHAR")
    return replace(table, width=table.width + 1, header=header, types=types)


def _extract_transaction_ids(table: Table) -> Table:
    """If the table has GA4's `ecommerce` record, as JSON or as a struct, convert its order id to a column."""
    if table.header is None or "ecommerce" not in table.header:
        return table
    pattern = r"""["']transaction_id["']:\s*["']?([^"',}]*)"""
    order_id = t"regexp_extract(c{table.header.index('ecommerce')}, {pattern}, 1)"
    return _append_column(table, "ecommerce.transaction_id", order_id)


def _unnest_item_records(table: Table) -> Table:
    """If the item column holds lists of records, as in GA4 exports, convert the records' fields to columns."""
    for column, name in enumerate(header := table.header or []):
        cell, pattern = t"c{column}", r"\[\s*\{(?s).*"
        if columns.normalize_name(name) in columns.ITEM_LIST_NAMES and table.has_rows(t"{cell} ~ {pattern}"):
            table = explode_column(table, column)
            keys = table.db.fetch_column(t"SELECT DISTINCT unnest(json_keys({cell})) FROM cells ORDER BY 1")
            pointers = enumerate(("/" + key.replace("~", "~0").replace("/", "~1") for key in keys), table.width)
            fields = [t"nullif(trim({cell} ->> {pointer}), '') AS c{index}" for index, pointer in pointers]
            selection = [t"* REPLACE (NULL::VARCHAR AS {cell})", *fields]
            table.db.execute_sql(t"CREATE OR REPLACE TABLE cells AS SELECT {selection} FROM cells")
            types = table.types and table.types + ("VARCHAR",) * len(keys)
            header = [*header[:column], "", *header[column + 1 :], *keys]
            return replace(table, width=len(header), header=header, types=types)
    return table


def _load_ragged_lines(source: TextSource, delimiter: str, header_row_count: int) -> None:
    """Split the rows in Python, because DuckDB's CSV reader would pad every row to the longest."""
    json_path = source.path.with_suffix(".json")
    with source.path.open(encoding="utf-8", newline="\n") as file, json_path.open("w", encoding="utf-8") as output:
        for row_index, (line, row) in enumerate(delimited.iter_rows(source.name, file, delimiter), -header_row_count):
            if row_index >= 0:
                output.write(json.dumps({"row_index": row_index, "origin": line + 1, "cells": row}) + "\n")
    types = {"row_index": "BIGINT", "origin": "BIGINT", "cells": "VARCHAR[]"}
    scan = build_file_scan("json", json_path, t"columns = {types}, format = newline_delimited")
    source.db.execute_sql(t"CREATE TABLE lines AS FROM {scan}")


def _unnest_lists(table: Table, user: Sql, first_position: int) -> Table:
    """Read the cells from `first_position` (1-based) as items; if the header names item columns, only those."""
    names = dict(enumerate((table.header or [])[first_position - 1 :], first_position))
    other_names = {position: name for position, name in names.items() if name and not columns.is_item_name(name)}
    is_item = t"cell <> '' AND cell_position >= {first_position}"
    if other_names and any(map(columns.is_item_name, names.values())):
        log.info("%s: not used: %s.", table.name, ", ".join(other_names.values()))
        is_item += t" AND cell_position NOT IN [{list(other_names)}]"
    table.db.execute_sql(  # with a single statement, DuckDB would evaluate `user` once per item
        t"CREATE TABLE user_items AS SELECT nullif({user}, '') AS c0, "
        t"list_filter(cells, lambda cell, cell_position: {is_item}) AS items, origin FROM lines; "
        t"CREATE OR REPLACE TABLE cells AS SELECT c0, unnest(items) AS c1, origin FROM user_items"
    )
    table = replace(table, width=2, header=["user", "item"], roles={"user": 0, "item": 1})
    if table.db.fetch_value(t"SELECT count(*) = count(DISTINCT origin) FROM cells"):  # each list is in one cell
        table, roles = explode_item_lists(table, {"user": 0, "item": 1})
        table = replace(table, roles=roles)
    table.reject_rows(1, t"c1 LIKE '[%' AND NOT contains(c1, ']')", "starts a list. Enclose the list in double quotes.")
    return table


def _unnest_matrix(table: Table, user_option: str | int | None) -> Table:
    """Read a row per user and a column per item. Each entry is both a rating and a label."""
    header, label = table.header, parsers.cast_label(2)
    width = len(header) if header else table.db.fetch_value(t"SELECT len(cells) FROM lines LIMIT 1")
    is_ragged = t"len(cells) < {width} OR array_to_string(cells[{width + 1}:], '') <> ''"
    ragged_rows = t"SELECT origin, len(cells) FROM lines WHERE {is_ragged} ORDER BY row_index LIMIT 1"
    for origin, length in table.db.fetch_rows(ragged_rows):
        location = f"{table.name}, {table.locate_row(origin)}"
        raise InputError(f"{location}: {length} cells where {width} are expected. Fix that row.")
    if (user_column := _find_user_column(replace(table, width=width), user_option)) is None:
        user, user_position, item = t"row_index::VARCHAR", 0, t"(cell_position - 1)::VARCHAR"
        log.info("%s: the users are the row numbers.", table.name)
    else:
        user, user_position = t"cells[{user_column + 1}]", user_column + 1
        item = t"(cell_position - 1 - (cell_position > {user_position})::INT)::VARCHAR"
        log.info("%s: the users are in column %d.", table.name, user_position)
    if header:
        item = t"({json.dumps(header)}::JSON::VARCHAR[])[cell_position]"
    table.db.execute_sql(
        t"CREATE OR REPLACE TABLE cells AS SELECT nullif(c0, '') AS c0, nullif({item}, '') AS c1, "
        t"coalesce({label}::VARCHAR, c2) AS c2, origin FROM ("
        t"SELECT {user} AS c0, unnest(cells) AS c2, generate_subscripts(cells, 1) AS cell_position, origin FROM lines) "
        t"WHERE cell_position <> {user_position} AND c2 NOT IN ('', '0') AND {parsers.has_value(2)} "
        t"AND {label} IS DISTINCT FROM 0"
    )
    used_options = table.used_options | {"user_col"}
    table = replace(table, width=3, header=["user", "item", "the matrix"], used_options=used_options)
    table.reject_rows(2, t"{label} IS NULL", "is not a number. Only the user column may hold text.")
    return replace(table, roles={"user": 0, "item": 1, "rating": 2, "label": 2})


def _find_user_column(table: Table, user_option: str | int | None) -> int | None:
    """Return the user column of a matrix, or None if its first column looks like matrix entries."""
    if user_option is not None:
        return columns.assign_roles(table, {}, {"user": user_option}).get("user")
    if table.header and (not table.header[0] or columns.has_role_name(table.header[0], "user")):
        return 0
    values = table.db.fetch_column(t"SELECT cells[1] FROM lines")
    if all(map(sniffer.is_boolean, values)):
        return None
    if len(set(values)) == len(values) and not all(re.fullmatch(r"-?\d?([.,]\d+)?", cell) for cell in values):
        return 0
    raise InputError(
        t"Cannot infer whether the first column of {table.name}, which starts {values[:3]}, holds user ids. "
        t"Pass --user-col 1 if so, or --user-col none to number the rows."
    )
