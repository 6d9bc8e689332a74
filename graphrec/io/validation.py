"""Reject columns and ids that do not look like users and items, and name the option that resolves the ambiguity."""

import re
import shlex
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from string.templatelib import Template

import numpy as np

from graphrec.common.arrays import Ints
from graphrec.common.sql import Sql
from graphrec.data.events import Role
from graphrec.errors import InputError, Message, format_option, join_messages
from graphrec.io import columns, layouts, orders, parsers
from graphrec.io.delimited import DELIMITERS
from graphrec.io.sniffer import format_preview
from graphrec.io.table import ROUNDED_NUMBER, Table

_SAMPLE_ROWS, _SAMPLE_IDS = 200, 5_000
_MIN_ROW_NUMBERS = 4  # fewer rows may be 1, 2, 3 by chance
_MIN_TIMESTAMP = 10**9  # September 2001; smaller numbers are more often ids
_is_date = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\w{1,3}[-/.]\d\d(\d\d)?)($|[ T])").match
_NULL_WORDS = (
    *parsers.NULL_TOKENS,
    *("<NA>", "?", "-1", "GUEST", "ANONYMOUS", "UNKNOWN", "UNDEFINED", "MISSING", "(NOT SET)", "(NONE)"),
)
_SENTINEL_IDS = {variant for word in _NULL_WORDS for variant in (word, word.lower(), word.title())} | {"NaN"}
_USER_SENTINEL_IDS = _SENTINEL_IDS | {"0", "0.0"}  # not for items: if they are numbered by popularity, 0 is an outlier
_MIN_SENTINEL_DEGREE, _MIN_SENTINEL_DEGREE_RATIO = 5, 3  # the ratio is to the largest degree of a regular id
_MAX_CATEGORY_COUNT = 30  # a column with more distinct values holds neither event types nor statuses

_FLOAT_MANTISSA_BITS = {"FLOAT": 24, "DOUBLE": 53}


def has_row_numbers(table: Table) -> bool:
    """Return whether the first column is 0, 1, 2, … or 1, 2, 3, …"""
    values = [row[0] for row in table.fetch_first_rows(_SAMPLE_ROWS)]
    sequences = ([str(number) for number in range(start, start + len(values))] for start in (0, 1))
    return len(values) >= _MIN_ROW_NUMBERS and values in sequences


def check_positional_roles(table: Table, roles: dict[str, int]) -> None:
    """Check the user and item columns of a file without a header, whose `roles` were inferred from position alone."""
    rows, nonempty_columns = table.fetch_first_rows(_SAMPLE_ROWS), table.find_nonempty_columns()[table.first_column :]
    samples = [[row[column] for row in rows if row[column]] for column in range(table.width)]
    for role, column in roles.items():
        values, others = samples[column], [other for other in nonempty_columns if other != column]
        has_alternatives = len(others) > 1
        remedy = t"Select the columns with --user-col and --item-col."
        if has_alternatives:
            has_constant = any(len(set(samples[other])) == 1 for other in others[2:])
            remedy = t"If the ids are in the other columns, pass {_format_options(user=others[0], item=others[1])}"
            remedy += t" --rating-col none." if has_constant else t"."
        lacks_time_column = has_alternatives and not any(_is_all(samples[other], _is_time) for other in others[1:])
        if _is_all(values, _is_date) or (lacks_time_column and _is_all(values, _is_time)):
            reason = f"has times, so it is unlikely to be the {role}"
        elif role == "user" and (delimiter := _find_inner_delimiter(sorted(set(values)))):
            separator = Template({"\t": "tab", " ": "space"}.get(delimiter) or shlex.quote(delimiter))
            reason = "has another delimiter inside its cells"
            remedy = t"To split the rows there, pass --separator {separator} --user-col 1 --item-col 2."
        elif has_alternatives and len(values) > 1 and _is_majority(values, r"-?\d+\.\d*[1-9]\d*"):
            reason = f"has fractions, so it is unlikely to be the {role}"
        elif role == "user" and column == 0 and has_alternatives and has_row_numbers(table):
            reason, remedy = "has row numbers", t"{remedy} If each row lists a user's items, pass --layout lists."
        elif role == "user" and others and _is_majority(values, r"B0[0-9A-Z]{8}"):
            reason = "has Amazon product ids"
            remedy = t"If the items come first, pass {_format_options(user=others[0], item=column)}."
        else:
            continue
        remedy += t" If the columns were read correctly, pass {_format_options(**roles)}."
        raise _build_error(table, f"{table.get_label(column)} {reason}", remedy)


def check_scalar_items(table: Table, column: int, ids: list[str]) -> None:
    """Raise `InputError` if `ids`, the distinct values of the item `column`, look like lists."""
    if all(re.match(layouts.QUANTITY_PREFIX, id_) for id_ in ids):
        remedy = t"Pass --layout lists if each is a list of items with quantities, or --layout edges if each is one id."
        raise _build_error(
            table, f"the cells of {table.get_label(column)} start with a number, as in {ids[0]!r}", remedy
        )
    is_list_name = columns.normalize_name(table.get_label(column)) in columns.ITEM_LIST_NAMES
    if delimiter := _find_inner_delimiter(ids[:: len(ids) // _SAMPLE_IDS + 1], is_list_name):
        remedy = t"Pass --layout lists if each is a list of items, or --layout edges if each is one id."
        if delimiter.isspace() and not table.header and len({len(id_.split()) for id_ in ids[:_SAMPLE_IDS]}) == 1:
            remedy += t" If they are additional columns, pass --separator space."
        raise _build_error(table, f"the cells of {table.get_label(column)} contain {delimiter!r}", remedy)


def check_line_numbers(table: Table, roles: dict[str, int]) -> None:
    """Raise `InputError` if the item column numbers the lines of each order: 1, 2, 3, …"""
    item, label = t"c{roles['item']}", table.get_label(roles["item"])
    if not re.fullmatch(r"\d{1,2}", table.fetch_first_cell(roles["item"])):
        return
    number = t"TRY_CAST({item} AS INT)"
    is_numbered = t"coalesce(min({number}) = 1 AND max({number}) = count(DISTINCT {item}), false)"
    order_rows = t"SELECT {is_numbered} AS is_numbered FROM cells WHERE {item} NOT NULL GROUP BY c{roles['order']}"
    if table.db.fetch_value(
        t"SELECT avg(is_numbered::INT) > 0.8 AND (count(*) > 1 OR {int('#' in label)}) FROM ({order_rows})"
    ):
        example = t", such as --item-col {shlex.quote(table.get_label(roles['title']))}" if "title" in roles else t""
        raise _build_error(
            table,
            f"{label} counts from 1 in each order, so it is a line number and unlikely to be the item",
            t"Select the item column with --item-col{example}. If these are item ids, pass "
            t"{_format_options(item=roles['item'])}.",
        )


def check_continuation_lines(table: Table, roles: dict[str, int]) -> None:
    """Raise `InputError` if an export without order ids has a user and a time only on some lines, always together."""
    if "time" not in roles or roles.keys().isdisjoint({"quantity", *orders.STATUS_ROLES}):
        return
    user, item, time_cell = (t"c{roles[role]}" for role in ("user", "item", "time"))
    if not table.has_rows(t"{user} NOT NULL AND {time_cell} IS NULL"):
        table.reject_rows(
            roles["item"],
            t"{user} IS NULL AND {time_cell} IS NULL AND {item} NOT NULL AND NOT {orders.is_total_label(item)}",
            t"has no user and no time. If such a line continues the order above it, pass "
            t"{_format_options(order=roles['time'])}. To skip such lines, pass --order-col none.",
        )


def find_category_roles(
    table: Table, column: int, known_roles: Mapping[str, Role], normalize: Callable[[str], str]
) -> dict[str, Role | None]:
    """Return the role of each distinct value of `column`, or nothing if its first rows have no known value."""
    sample = table.db.fetch_column(
        t"SELECT DISTINCT * FROM (SELECT c{column} FROM cells WHERE c{column} NOT NULL LIMIT {_SAMPLE_ROWS})"
    )
    if not any(normalize(value) in known_roles for value in sample):
        return {}
    values = table.db.fetch_column(
        t"SELECT DISTINCT c{column} FROM cells WHERE {parsers.has_value(column)} "
        t"ORDER BY 1 LIMIT {_MAX_CATEGORY_COUNT + 1}"
    )
    return {value: known_roles.get(normalize(value)) for value in values} if len(values) <= _MAX_CATEGORY_COUNT else {}


def check_unused_columns(table: Table, roles: dict[str, int], column_options: columns.ColumnOptions) -> None:
    """Raise `InputError` if a column without a role has event types or order statuses that would change the result."""
    vocabularies: dict[str, tuple[Mapping[str, Role], Callable[[str], str]]] = {}
    if column_options["status"] is None and roles.keys().isdisjoint(orders.STATUS_ROLES):
        vocabularies["status"] = orders.DEFAULT_STATUS_ROLES, orders.normalize_status
    if column_options["event"] is None and "event" not in roles:
        vocabularies["event"] = parsers.DEFAULT_EVENT_ROLES, columns.normalize_name
    if "none" in (column_options["status"], column_options["event"]):  # a column can match both vocabularies
        return
    for column in sorted({*range(table.first_column, table.width)} - {*roles.values()}):
        matches = {}
        for role, (known_roles, normalize) in vocabularies.items():
            values = find_category_roles(table, column, known_roles, normalize)
            known = [value_role for value_role in values.values() if value_role is not None]
            if 2 * len(known) > len(values) and (Role.REJECT in known or (Role.EDGE in known and any(known))):
                matches[role] = len(known), list(values)
        if matches:
            role = max(matches, key=lambda name: matches[name][0])
            option, kind = format_option(f"{role}_col"), "event types" if role == "event" else "order statuses"
            raise InputError(
                t"In {table.name} {table.get_label(column)} appears to hold {kind}: {matches[role][1]}. Pass "
                t"{_format_options(**{role: column})} to use it, or {option} none to make every row an edge."
            )


def is_rounded_id(table: Table, column: int) -> Sql:
    """Return SQL for whether the id in `column` is a long number that lost digits, such as 9.78014E+12."""
    cell = t"c{column}"
    is_rounded = (
        t"if(contains({cell}, '+') OR suffix({cell}, '.0'), regexp_full_match({cell}, {ROUNDED_NUMBER.pattern}), false)"
    )
    if table.types and (bit_count := _FLOAT_MANTISSA_BITS.get(table.types[column])):
        return t"({is_rounded} OR coalesce(abs(TRY_CAST({cell} AS DOUBLE)) >= {2**bit_count}, false))"
    return is_rounded


def check_rounded_ids(table: Table, id_columns: list[int]) -> None:
    """Raise `InputError`, with the number of affected rows, if one of `id_columns` has a rounded id."""
    conditions = {column: is_rounded_id(table, column) for column in id_columns}
    query = t"SELECT count(*) FILTER (greatest({list(conditions.values())})), count(*) FROM cells"
    ((rounded_count, row_count),) = table.db.fetch_rows(query)
    for column, condition in conditions.items() if rounded_count else ():
        table.reject_rows(
            column,
            condition,
            t"is a long number that was rounded, so distinct ids may collide. Rows with a rounded id: "
            t"{rounded_count:,} of {row_count:,}. Export that column as text, or pass --rounded-ids skip to skip them.",
        )


def check_float_ids(table: Table, column: int, ids: list[str]) -> None:
    """Raise `InputError` if all `ids` are like "501.0", as pandas writes 501 only if the column has a missing value."""
    regular_ids = (id_ for id_ in ids if id_ not in _SENTINEL_IDS)
    if all(re.fullmatch(parsers.INTEGRAL_FLOAT, id_) for id_ in regular_ids) and len({*ids} - _SENTINEL_IDS) > 1:
        example = min({*ids} - _SENTINEL_IDS)
        raise _build_error(
            table,
            f"every id in {table.get_label(column)} is written as a float, such as {example!r}, so it would not "
            f"match {example.partition('.')[0]!r} in another file",
            t"Pass --float-ids whole to read them as integers, or --float-ids text to keep them unchanged.",
        )


def find_sentinel_ids(role: str, sorted_ids: list[str]) -> list[int]:
    """Return the indices of the `sorted_ids` that conventionally denote a missing value."""
    sentinels = _USER_SENTINEL_IDS if role == "user" else _SENTINEL_IDS
    indices = {bisect_left(sorted_ids, id_) for id_ in sentinels}
    return sorted(index for index in indices if index < len(sorted_ids) and sorted_ids[index] in sentinels)


def check_sentinel_degrees(table: Table, role: str, ids: list[str], sentinel_indices: list[int], degree: Ints) -> None:
    """Raise `InputError` if a sentinel id has a far higher `degree` than any regular id, or there is no regular id."""
    is_short_number = re.fullmatch(r"[-\d.]+", ids[0]) and degree.max() < _MIN_SENTINEL_DEGREE
    if len(sentinel_indices) == len(ids) and not is_short_number:
        raise _build_error(
            table,
            f"every {role} is {' or '.join(map(repr, ids))}, which usually denotes a missing value",
            t"Select another column with {format_option(f'{role}_col')}. If the id is real, pass --missing-id ''.",
        )
    max_degree = np.delete(degree, sentinel_indices).max(initial=0)
    threshold = max(_MIN_SENTINEL_DEGREE_RATIO * max_degree, _MIN_SENTINEL_DEGREE)
    if max_degree and (outliers := [index for index in sentinel_indices if degree[index] >= threshold]):
        options = join_messages(" ", (t"--missing-id {shlex.quote(ids[index])}" for index in outliers))
        neighbors = f"{degree[outliers[0]]:,} {'items' if role == 'user' else 'users'}"
        raise _build_error(
            table,
            f"the {role} {ids[outliers[0]]!r} has {neighbors}, and no regular {role} has over {max_degree:,}",
            t"If it denotes a missing {role}, pass {options} to skip those rows. If it is real, pass --missing-id ''.",
        )


def _find_inner_delimiter(ids: Sequence[str], is_expected: bool = False) -> str | None:
    """Return a delimiter that splits distinct `ids` into id-like tokens: codes with digits, or recurring words."""
    for delimiter in DELIMITERS:
        split_ids = [[token.strip() for token in id_.split(delimiter)] for id_ in ids if delimiter in id_]
        if split_ids and is_expected:
            return delimiter
        if len(split_ids) < max(2, len(ids) / 10):
            continue
        code_count = sum(all(re.fullmatch(r"\S*\d\S*", token) for token in row if token) for row in split_ids)
        frequencies = Counter(token.strip() for id_ in ids for token in id_.split(delimiter))
        tokens = {token for row in split_ids for token in row}
        is_recurring = 2 * sum(frequencies[token] > 1 for token in tokens) > len(tokens)
        if 2 * code_count > len(ids) or (is_recurring and (delimiter != " " or code_count == len(split_ids))):
            return delimiter
    return None


def _format_options(**roles: int) -> Template:
    return Template(" ".join(f"--{role}-col {column + 1}" for role, column in roles.items()))


def _build_error(table: Table, reason: str, remedy: Message) -> InputError:
    preview = format_preview(table.fetch_first_rows(3))
    return InputError(t"In {table.name} {reason}. The first rows read as {preview}. {remedy}")


def _is_all(values: list[str], predicate: Callable[[str], object]) -> bool:
    return bool(values) and all(map(predicate, values))


def _is_majority(values: list[str], pattern: str) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values)


def _is_time(cell: str) -> bool:
    """Return whether `cell` is a date, or a timestamp in seconds or milliseconds between 2001 and now."""
    if re.fullmatch(r"\d{10}(\d{3}|\.\d+)?", cell):
        return _MIN_TIMESTAMP <= int(cell[:10]) <= time.time()
    return bool(_is_date(cell) or re.fullmatch(r"20\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?", cell))
