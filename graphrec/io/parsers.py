"""SQL expressions that parse text cells. Each `parse_*` function first checks that every cell of its column parses."""

import re
import shlex
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime

import duckdb

from graphrec.common.sql import Sql, join_sql
from graphrec.data.events import Role
from graphrec.data.timestamps import DAY, EPOCH_UNITS, HOUR, MAX_TIME, MAX_YEAR, MIN_TIME, MIN_YEAR, ZONE_OFFSETS
from graphrec.errors import InputError, format_option, join_messages, suggest_closest_match
from graphrec.io.columns import normalize_name
from graphrec.io.options import parse_event_option
from graphrec.io.table import Table

type EventOption = Mapping[str, str] | Iterable[str] | None
NULL_TOKENS = ("NA", "N/A", "#N/A", "NULL", "NAN", "NAT", "NONE", "\\N", "-")
INTEGRAL_FLOAT = r"(-?\d+)\.0+"
# Spreadsheet serial dates from 1954 to 2119. Read as seconds, all of them would fall on 1 January 1970.
_MIN_SERIAL_DATE, _MAX_SERIAL_DATE = 20_000, 80_000
_EPOCH_SERIAL_DATE = 25_569
_MIN_TIMESTAMP = 10_000_000  # larger than any rating or count
_SAMPLE_ROWS = 100
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 15: "%Y%m%dT%H%M%S"}  # by length
_CLOCK_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_UNAMBIGUOUS_FORMATS = [
    *(date + year for date in ("%d-%b-", "%d %b ", "%d %B ", "%b %d, ", "%B %d, ") for year in ("%y", "%Y")),
    "%Y-%m-%d",
]
_AMBIGUOUS_FORMATS = [  # day first, month first, and a two-digit year first
    [sign.join(order) + clock for sign in "/.-" for order in orders for clock in _CLOCK_FORMATS]
    for orders in (
        [("%d", "%m", "%y"), ("%d", "%m", "%Y")],
        [("%m", "%d", "%y"), ("%m", "%d", "%Y")],
        [("%y", "%m", "%d")],
    )
]
_ZONE_NAME = "[A-Z]{2,4}T|[a-z]{2,4}t|UTC|MSK|WIB"
_ZONED_TIME = rf"(:\d\d(?:\.\d+)?(?: ?[AaPp][Mm])?) ?({_ZONE_NAME})( |$)"
# Go writes a zone name, and optionally a monotonic clock reading, after the UTC offset.
_OFFSET_SUFFIX = r"( ?[-+]\d\d:?\d\d) (?:[A-Za-z]{3,5}|[-+]\d{2,4})(?: m=[-+][\d.]+)?$"
_ZONE_DEFINITION = re.compile(r" ?\b([A-Z]{3,5})=([-+])(\d\d):?(\d\d)")
_NUMBER_PATTERNS = {  # by decimal separator
    ".": r"[-−]?(\d+|[1-9]\d{0,2}((,\d\d)*(,\d{3})+|([\p{Zs}'’]\d{3})+))(\.\d+)?",
    ",": r"[-−]?(\d+|[1-9]\d{0,2}((\.\d{3})+|([\p{Zs}'’]\d{3})+))(,\d+)?",
}
_AMBIGUOUS_NUMBER = r"[-−]?[1-9]\d{0,2}[.,]\d{3}"
_CURRENCY_SYMBOL = r"^[$€£¥₹]\p{Zs}?|\p{Zs}?[$€£¥₹]$"
_NUMBER_SAMPLE_ROWS = 2_000
_EVENT_NAMES = {
    Role.EDGE: "edge purchase purchased buy bought order ordered transaction sale conversion inapppurchase like liked "
    "orders rate rating review play listen watch read download install borrow rent subscribe",
    Role.HINT: "hint view viewed pv click clicked clicks detail detailview productview productviewed viewitem "
    "selectitem cart carts addtocart addedtocart productadded viewcart checkout begincheckout addshippinginfo "
    "addpaymentinfo wishlist addtowishlist fav favorite favourite bookmark save share pageview",
    Role.REJECT: "reject dislike disliked thumbsdown notinterested hide block refund refunded return returned",
    Role.IGNORE: "ignore impression impressions removefromcart productremoved removefromwishlist search skip scroll "
    "viewitemlist viewpromotion selectpromotion viewsearchresults sessionstart firstvisit userengagement",
}
DEFAULT_EVENT_ROLES = {name: role for role, names in _EVENT_NAMES.items() for name in names.split()}
_MAX_REPORTED_EVENTS = 8


def has_value(column: int) -> Sql:
    return t"upper(c{column}) NOT IN ({NULL_TOKENS})"


def cast_number(column: int) -> Sql:
    normalized = t"replace(replace(c{column}, ',', '.'), '−', '-')"  # evaluated only if the direct cast fails
    return t"coalesce(TRY_CAST(c{column} AS DOUBLE), TRY_CAST({normalized} AS DOUBLE))"


def cast_label(column: int) -> Sql:
    """Return SQL for `column` as a number, with 1 for a true word and 0 for a false word."""
    return (
        t"(CASE WHEN isfinite({cast_number(column)}) THEN {cast_number(column)} "
        t"WHEN lower(c{column}) IN ('true', 'yes', 'y', 'x') THEN 1 "
        t"WHEN lower(c{column}) IN ('false', 'no', 'n') THEN 0 END)"
    )


def cast_bracketed_list(cell: Sql) -> Sql:
    """Return SQL for the elements of a JSON or Python list in `cell`, or NULL for other text."""
    return (
        t"CASE WHEN {cell} LIKE '[%]' THEN CASE WHEN json_valid({cell}) THEN json_extract_string({cell}, '$[*]') "
        t"WHEN starts_with({cell}, {"['"}) OR starts_with({cell}, {'["'}) THEN TRY_CAST({cell} AS VARCHAR[]) END END"
    )


def cast_list(cell: Sql, delimiter: str) -> Sql:
    """Return SQL for the elements of the list in `cell`, which is bracketed or separated by `delimiter`."""
    parts = t"coalesce({cast_bracketed_list(cell)}, string_split({cell}, {delimiter}))"
    return t"list_filter(list_transform({parts}, lambda part: trim(part)), lambda part: part <> '')"


def strip_zero_fraction(value: Sql | str) -> Sql:
    """Return SQL that converts "501.0" to "501" and leaves other text unchanged."""
    return rt"regexp_replace({value}, {f'^{INTEGRAL_FLOAT}$'}, '\1')"


def is_label_column(table: Table, column: int) -> bool:
    return bool(table.fetch_first_cell(column)) and not table.has_rows(_is_unparsed(column, cast_label(column)))


def is_time_column(table: Table, column: int) -> bool:
    """Return whether `column` starts with dates, or with numbers so large that they must be timestamps."""
    is_date = rt"regexp_matches(c{column}, '^\d+[-/.]\w+[-/.]\d+')"
    return _is_true_of_sample(table, column, t"coalesce({cast_number(column)} > {_MIN_TIMESTAMP}, {is_date})")


def is_numeric_column(table: Table, column: int) -> bool:
    return _is_true_of_sample(table, column, t"{cast_number(column)} IS NOT NULL")


def parse_labels(table: Table, column: int) -> Sql:
    reason = t"is neither a number nor yes or no. Fix it, or set --label-col to another column or 'none'."
    table.reject_rows(column, _is_unparsed(column, cast_label(column)), reason)
    return cast_label(column)


def strip_currency(table: Table, column: int) -> Sql:
    """Return SQL for `column` without its currency symbol, if it has exactly one distinct symbol."""
    symbol = t"nullif(trim(regexp_extract(c{column}, {_CURRENCY_SYMBOL})), '')"
    has_one_symbol = table.db.fetch_value(t"SELECT count(DISTINCT {symbol}) FROM cells") == 1
    return t"regexp_replace(c{column}, {_CURRENCY_SYMBOL}, '')" if has_one_symbol else t"c{column}"


def is_formatted_number(text: Sql) -> Sql:
    """Return SQL for whether `text` is a number with either decimal separator, and optional thousands separators."""
    return t"regexp_full_match({text}, {'|'.join(_NUMBER_PATTERNS.values())})"


def normalize_numbers(table: Table, column: int, text: Sql) -> Sql:
    """Return SQL that rewrites each number in `text`, an expression of `column`, as in 1234.5. Other text is kept."""
    preferred = _infer_decimal_separator(table, column, text)
    cases = []
    for separator in sorted(_NUMBER_PATTERNS, key=lambda separator: separator != preferred):
        digits = t"regexp_replace({text}, {f'[^-−0-9{separator}]'}, '', 'g')"
        cases.append(
            t"WHEN regexp_full_match({text}, {_NUMBER_PATTERNS[separator]}) THEN translate({digits}, ',−', '.-')"
        )
    return t"CASE {join_sql(cases)} ELSE {text} END"


def parse_numbers(table: Table, column: int, role: str) -> Sql:
    number, cell = cast_number(column), t"c{column}"
    # A rating is never in the thousands, so its separator is always a decimal one.
    if role != "rating" and table.has_rows(t"regexp_matches({cell}, '[^-0-9]')"):
        number = t"coalesce(TRY_CAST({normalize_numbers(table, column, cell)} AS DOUBLE), {number})"
    reason = t"is not a number. Fix it, or set {format_option(role + '_col')} to another column or 'none'."
    table.reject_rows(column, t"NOT coalesce(isfinite({number}), false) AND {has_value(column)}", reason)
    return number


def parse_times(table: Table, column: int, time_format: str | None) -> Sql:
    """Return SQL for `column` as integer seconds since 1970. A time without a zone is UTC.

    `time_format` is a strptime format, definitions of zone abbreviations such as `IST=+05:30`, or both.
    """
    table.db.execute_sql(t"SET TimeZone = 'UTC'")
    text, offset = _split_zone(table, column, time_format or "")
    strptime_format = _ZONE_DEFINITION.sub("", time_format or "").strip()
    if strptime_format and not re.search("%[YyGcx]", strptime_format):
        raise InputError(t"--time-format {time_format!r} has no year. Pass a strptime format such as %d/%m/%Y.")
    if strptime_format:
        zoneless_format = re.sub(rf" ?(%Z|\b({_ZONE_NAME})$)", "", strptime_format)
        alternatives = [_cast_time(text, [format_]) for format_ in dict.fromkeys((zoneless_format, strptime_format))]
        casts, ambiguous_casts = [t"coalesce({alternatives})"], []
    else:
        casts = _build_unambiguous_time_casts(text, cast_number(column))
        ambiguous_casts = [_cast_time(text, formats) for formats in _AMBIGUOUS_FORMATS]

    def is_valid(cast: Sql) -> bool:
        return not table.has_rows(_is_invalid_time(column, cast))

    try:
        cast = next(filter(is_valid, casts), None)
    except duckdb.Error as error:
        raise InputError(t"--time-format {time_format!r} is not a strptime format such as %d/%m/%Y.") from error
    if cast is None:
        if not (valid_casts := list(filter(is_valid, ambiguous_casts))):
            _reject_invalid_times(table, column, casts + ambiguous_casts)
        candidates = [(valid, _AMBIGUOUS_FORMATS[ambiguous_casts.index(valid)]) for valid in valid_casts]
        cast = _choose_date_order(table, column, text, candidates)
    return t"floor({cast} - {offset})"


def parse_events(table: Table, column: int, event_option: EventOption) -> Sql:
    """Return SQL for the `Role` of each row, from `event_option` or the default for its event name."""
    overrides, cell = parse_event_option(event_option), t"coalesce(c{column}, '')"
    names = table.db.fetch_column(t"SELECT {cell} FROM cells GROUP BY 1 ORDER BY count(*) DESC, 1")
    known_roles = DEFAULT_EVENT_ROLES | {normalize_name(name) or name: role for name, role in overrides.items()}
    roles = {name: overrides.get(name, known_roles.get(normalize_name(name) or name)) for name in names}
    if unknown_names := [name for name, role in roles.items() if role is None]:
        examples = unknown_names[:_MAX_REPORTED_EVENTS]
        options = join_messages(" ", (t"--event {shlex.quote(f'{name}=ROLE')}" for name in examples))
        raise InputError(
            t"{table.name}: {table.get_label(column)} has {len(unknown_names):,} unknown event types: "
            t"{examples}.{suggest_closest_match(examples[0], overrides)} Pass {options} with edge, hint, reject or "
            t"ignore for ROLE, or pass --event-col none to make every row an edge."
        )
    # A daily file may lack an event type, but a misspelled override would silently leave the default role in effect.
    for name in overrides:
        is_known = normalize_name(name) in {*map(normalize_name, names), *DEFAULT_EVENT_ROLES}
        if not is_known and (suggestion := suggest_closest_match(name, {*names} - {*overrides})):
            raise InputError(t"--event names {name!r}, which {table.name} does not have.{suggestion}")
    cases = join_sql(t"WHEN {name} THEN {role}" for name, role in roles.items())
    return t"CASE {cell} {cases} END" if roles else t"{Role.EDGE}"


def _is_unparsed(column: int, cast: Sql) -> Sql:
    return t"({cast}) IS NULL AND {has_value(column)}"


def _is_true_of_sample(table: Table, column: int, condition: Sql) -> bool:
    sample = t"FROM cells WHERE {has_value(column)} LIMIT {_SAMPLE_ROWS}"
    return bool(table.db.fetch_value(t"SELECT bool_and({condition}) FROM ({sample})"))


def _infer_decimal_separator(table: Table, column: int, text: Sql) -> str:
    """Return the decimal separator for values of `text` such as 1,500 or 1.500, or raise `InputError` if ambiguous."""
    is_ambiguous = t"regexp_full_match({text}, {_AMBIGUOUS_NUMBER})"
    if (table.types and table.types[column] != "VARCHAR") or not table.has_rows(is_ambiguous):
        return "."
    if len(separators := _find_decimal_separators(table, text, t"cells")) == 1:
        return separators.pop()
    sample = t"(FROM cells LIMIT {_NUMBER_SAMPLE_ROWS})"
    for other in range(table.width):
        if not table.types or table.types[other] == "VARCHAR":
            other_text = t"regexp_replace(c{other}, {_CURRENCY_SYMBOL}, '')"
            if _is_true_of_sample(table, other, is_formatted_number(other_text)):
                separators |= _find_decimal_separators(table, other_text, sample)
    if len(separators) == 1:
        return separators.pop()
    signs = table.db.fetch_column(t"SELECT DISTINCT ({text})[-4] FROM cells WHERE {is_ambiguous}")
    has_integers = table.has_rows(t"regexp_full_match({text}, '-?[0-9]{{1,3}}')")
    # A decimal format that writes 2 without a fraction writes 1.5 without trailing zeros.
    if len(signs) == 1 and has_integers and table.has_rows(t"{is_ambiguous} AND ends_with({text}, '0')"):
        return "." if signs == [","] else ","
    if table.delimiter == "," or (signs == ["."] and not (table.delimiter == ";" and has_integers)):
        return "."
    reason = "could be thousands or a decimal. Remove the thousands separator, or append a 0 to the decimal."
    table.reject_rows(column, is_ambiguous, reason)
    return "."


def _find_decimal_separators(table: Table, text: Sql, rows: Sql) -> set[str]:
    """Return the decimal separators implied by those values of `text` that are a number in only one convention."""
    point, comma = (t"regexp_full_match({text}, {pattern})" for pattern in _NUMBER_PATTERNS.values())
    return {*table.db.fetch_column(t"SELECT DISTINCT if({point}, '.', ',') FROM {rows} WHERE {point} <> {comma}")}


def _split_zone(table: Table, column: int, time_format: str) -> tuple[Sql, Sql]:
    """Return SQL for `column` without a zone abbreviation, and for that zone's UTC offset in seconds.

    DuckDB resolves abbreviations as ICU's legacy ids, in which BST is Bangladesh and CEST does not exist.
    """
    if not table.has_rows(t"regexp_matches(c{column}, '[A-Za-z]{{3}}| [-+][0-9]+ ')"):
        return t"c{column}", t"0"
    text = rt"regexp_replace(c{column}, {_OFFSET_SUFFIX}, '\1')"
    zone = t"upper(regexp_extract({text}, {_ZONED_TIME}, 2))"
    names = table.db.fetch_column(t"SELECT DISTINCT {zone} FROM cells WHERE {zone} <> '' ORDER BY 1")
    offsets = ZONE_OFFSETS | ({"CST": ZONE_OFFSETS["CDT"] - HOUR} if "CDT" in names else {})
    for name, sign, hours, minutes in _ZONE_DEFINITION.findall(time_format):
        offsets[name] = int(sign + "1") * (int(hours) * HOUR + int(minutes) * 60)
    for name in names:
        if name not in offsets:
            example = f"{time_format} {name}={'-06:00' if name == 'CST' else '+05:30'}".strip()
            reason = t"has an ambiguous or unknown time zone. Pass its UTC offset, as in --time-format {example!r}."
            table.reject_rows(column, t"{zone} = {name}", reason)
    if not names:
        return text, t"0"
    cases = join_sql(t"WHEN {name} THEN {offsets[name]}" for name in names)
    return rt"regexp_replace({text}, {_ZONED_TIME}, '\1\3')", t"CASE {zone} {cases} ELSE 0 END"


def _choose_date_order(table: Table, column: int, text: Sql, candidates: list[tuple[Sql, list[str]]]) -> Sql:
    """Return the cast of `candidates`, which are valid casts and their formats. Raise `InputError` if they disagree."""
    first_cast, has_year_first = candidates[0][0], candidates[-1][1] is _AMBIGUOUS_FORMATS[-1]
    # A leading two-digit year is plausible only with hyphens, or if the other order gives a time in the future.
    suggests_year_first = t"contains(c{column}[:3], '-') OR {first_cast} > {int(time.time()) + DAY}"
    if len(candidates) > 1 and has_year_first and not table.has_rows(suggests_year_first):
        candidates, has_year_first = candidates[:-1], False
    if len(casts := [cast for cast, _ in candidates]) > 1:
        example = table.db.fetch_value(t"SELECT {text} FROM cells WHERE {has_value(column)} LIMIT 1")
        options = join_messages(" or ", (t"--time-format {_find_format(example, group)!r}" for _, group in candidates))
        fields = "day, the month or the year" if has_year_first else "day or the month"
        is_different = t"least({casts}) <> greatest({casts})"
        table.reject_rows(column, is_different, t"could have the {fields} first. Pass {options}.")
    return first_cast


def _is_invalid_time(column: int, cast: Sql) -> Sql:
    return t"NOT coalesce(({cast}) BETWEEN {MIN_TIME} AND {MAX_TIME}, false) AND {has_value(column)}"


def _reject_invalid_times(table: Table, column: int, casts: list[Sql]) -> None:
    """Raise `InputError` for the first cell that is invalid under the best of `casts`."""

    def count_errors(cast: Sql) -> tuple[int, ...]:
        conditions = _is_invalid_time(column, cast), _is_unparsed(column, cast)
        return table.db.fetch_rows(t"SELECT {[t'count_if({condition})' for condition in conditions]} FROM cells")[0]

    best = min(casts, key=count_errors)
    remedy = t"Fix it, pass --time-format (such as %d/%m/%Y), or pass --time-col none."
    table.reject_rows(column, _is_unparsed(column, best), t"is not a time. {remedy}")
    reason = t"is not a time in the years {MIN_YEAR} to {MAX_YEAR}. {remedy}"
    table.reject_rows(column, _is_invalid_time(column, best), reason)


def _build_unambiguous_time_casts(text: Sql, number: Sql) -> list[Sql]:
    """Return casts to seconds of a cell, given as `text` and as `number`, in order of preference."""
    units = join_sql(t"WHEN {number} > {threshold} THEN {divisor}" for threshold, divisor in EPOCH_UNITS)
    compact = join_sql(t"WHEN {size} THEN {_cast_time(text, [format_])}" for size, format_ in _COMPACT_FORMATS.items())
    is_year_first = t"regexp_matches({text}, {r'^\d{4}[-/]'})"
    iso_texts = text, rt"regexp_replace({text}, ' ([-+]\d\d:?\d\d)$', '\1')"  # without a space before the UTC offset
    return [
        t"CASE WHEN regexp_full_match({text}, {r'(19|20)\d{6}T?\d*'}) THEN CASE length({text}) {compact} END END",
        t"CASE WHEN {number} BETWEEN {_MIN_SERIAL_DATE} AND {_MAX_SERIAL_DATE} "
        t"THEN round(({number} - {_EPOCH_SERIAL_DATE}) * {DAY}) END",
        t"CASE WHEN isfinite({number}) THEN {number} / CASE {units} ELSE 1 END END",
        *(t"CASE WHEN {is_year_first} THEN epoch(TRY_CAST({iso} AS TIMESTAMPTZ)) END" for iso in iso_texts),
        _cast_time(text, [date + clock for date in _UNAMBIGUOUS_FORMATS for clock in _CLOCK_FORMATS]),
    ]


def _cast_time(text: Sql, formats: list[str]) -> Sql:
    return t"epoch(try_strptime({text}, [{formats}]))"


def _find_format(cell: str, formats: list[str]) -> str:
    for time_format in formats:
        with suppress(ValueError):
            datetime.strptime(cell, time_format)
            return time_format
    return formats[0]
