"""Infer the header and the layout of an input from a sample of its rows."""

import logging
import re
from collections import Counter
from itertools import dropwhile, pairwise
from string.templatelib import Template

from graphrec.errors import InputError
from graphrec.io import columns
from graphrec.io.options import format_read_option
from graphrec.io.table import Source

type Sample = list[list[str]]
MAX_EDGE_COLUMNS = 4  # without a header: user, item, rating, time
_MAX_HEADER_ROWS = 20  # rows searched for conventional column names
_MAX_TITLE_ROWS = 5
_MIN_NUMBERED_LISTS = 20  # this many ascending first cells are unlikely by chance
_PREVIEW_ROWS, _PREVIEW_CELLS, _PREVIEW_CHARACTERS = 3, 6, 30
_is_number = re.compile(r"[-+]?\d+([.,]\d+)?").fullmatch
_is_falsy = re.compile(r"|0([.,]0+)?|false|no|na|nan", re.IGNORECASE).fullmatch
is_boolean = re.compile(r"|-?[01]([.,]0+)?|true|false|yes|no|x|na|nan", re.IGNORECASE).fullmatch
_LAYOUT_DESCRIPTIONS = {
    "lists": "each row has a user and then that user's items",
    "baskets": "each row is a basket of items, without a user",
    "matrix": "it has a row for each user and a column for each item",
}
log = logging.getLogger(__name__)


def format_preview(rows: Sample) -> str:
    """Return the first `rows`, truncated for a message."""
    return ", ".join(
        str([cell[:_PREVIEW_CHARACTERS] for cell in row[:_PREVIEW_CELLS]] + (["…"] if row[_PREVIEW_CELLS:] else []))
        for row in rows[:_PREVIEW_ROWS]
    )


def is_range_header(row: list[str]) -> bool:
    """Return whether `row` is 0, 1, 2, …, the header that pandas writes for unnamed columns."""
    return len(row) > 1 and row == [str(column) for column in range(len(row))]


def has_index_column(header: list[str]) -> bool:
    """Return whether `header` is that of a pandas frame with unnamed columns, written with its index."""
    return not header[0] and is_range_header(header[1:])


def find_user_item_header(rows: Sample) -> list[str] | None:
    """Return the first early row that has conventional names for both the user and the item."""
    for row in rows[:_MAX_HEADER_ROWS]:
        if all(any(columns.has_role_name(cell, role) for cell in row) for role in ("user", "item")):
            return row
    return None


def sniff_edge_header(
    source: Source, rows_by_line: dict[int, list[str]], width: int, known_names: set[str], has_header: bool | None
) -> tuple[int, bool | None]:
    """Return the line index at which an edge list starts, and whether that row is a header (None if ambiguous).

    `width` is the most common row length, and `has_header` is the header option.
    """
    lines, rows = list(rows_by_line), list(rows_by_line.values())
    if has_header is not False and (start := _find_named_header(rows, width, known_names)) is not None:
        later_ids = {cell for row in rows[start + 1 :] for cell in row[:2]}
        if any(all(map(_is_number, row[:2])) or row[0] in later_ids for row in _filter_full_rows(rows[:start], width)):
            raise InputError(f"{source.name}, line {lines[start] + 1}: a header follows data rows. Move it to the top.")
        return lines[start], True
    is_preamble = [_is_title(row, width) or (_is_comment(row) and not has_header) for row in rows]
    start = 0 if all(is_preamble) else is_preamble.index(False)
    if has_header is None:
        body = [row for row in rows[start + 1 :] if len(row) == len(rows[start])]
        has_header = has_index_column(rows[start]) or _is_unnamed_header(rows[start], body)
    return lines[start], has_header


def count_header_rows(source: Source, rows: Sample, layout: str, has_header: bool | None) -> int:
    """Return the number of rows before the data, for a `layout` other than edges. The last of them is the header."""
    if has_header is False or not rows:
        return 0
    if layout == "matrix":
        count = next((index for index, row in enumerate(rows) if any(row[1:])), 0) + 1
        is_certain = _is_matrix_header(rows[count - 1])
    else:
        count = _count_list_header_rows(rows)
        body_patterns = {_mask_digits(cell) for row in rows[count:] for cell in row if cell}
        is_certain = body_patterns.isdisjoint(_mask_digits(cell) for row in rows[:count] for cell in row)
        if not count and layout == "baskets" and len(rows[0]) == max(map(len, rows)) and is_range_header(rows[0]):
            count, is_certain = 1, not any(cell.isdecimal() for row in rows[1:] for cell in row)
    if has_header is None and not is_certain:
        raise build_ambiguous_header_error(source, rows)
    if count and layout != "matrix":
        log.info("%s: the data starts after %s.", source.name, format_preview(rows[:count]))
    return max(count, 1) if has_header else count


def build_ambiguous_header_error(source: Source, rows: Sample) -> InputError:
    header, no_header = (format_read_option(keyword, source.is_item_file) for keyword in ("header", "no_header"))
    return InputError(
        t"Cannot infer whether {source.name} starts with a header or with data: {format_preview(rows)}. "
        t"Pass {header} or {no_header}."
    )


def sniff_layout(source: Source, rows: Sample) -> str | None:
    """Return the layout of `rows` without conventional names, or None for edges. Raise if it is ambiguous."""
    if (layout := _guess_layout(list(dropwhile(_is_comment, rows)))) is None:
        return None
    if layout == "lists" and _is_numbered_lists(rows):
        log.info("%s: %s.", source.name, _LAYOUT_DESCRIPTIONS[layout])
        return layout
    raise InputError(
        t"{source.name} does not appear to have one user and one item per row. It starts {format_preview(rows)}. "
        t"Pass --layout {Template(layout)} if {_LAYOUT_DESCRIPTIONS[layout]}, or else --layout edges."
    )


def _mask_digits(cell: str) -> str:
    """Replace each run of digits with 0, so that ids of one format compare equal."""
    return re.sub(r"\d+", "0", cell)


def _is_comment(row: list[str]) -> bool:
    """Return whether `row` is a comment such as `% bip` or `# Nodes: 4`, as in network data sets."""
    return row[0] in ("%", "#")


def _is_title(row: list[str], width: int) -> bool:
    """Return whether `row` is a title, which fills one cell even if a spreadsheet pads it to `width`."""
    if len(row) < width:  # a short data row is an error, not a title
        return not _is_number(row[0]) and (len(row) == 1 or " " in "".join(row))
    return not any(row[1:]) and not _is_number(row[0])


def _filter_full_rows(rows: Sample, width: int) -> Sample:
    return [row for row in rows if len(row) == width and all(row)]


def _find_named_header(rows: Sample, width: int, known_names: set[str]) -> int | None:
    """Return the index of the early row with the most `known_names`. After data rows, one name could be an id."""
    name_counts = {
        index: count
        for index, row in enumerate(rows[:_MAX_HEADER_ROWS])
        if sum(map(bool, row)) > 1 and not any(map(_is_number, row))
        if (count := sum(columns.normalize_name(cell) in known_names for cell in row))
    }
    best = max(name_counts, key=lambda index: (len(rows[index]) == width, name_counts[index]), default=None)
    return None if best is None or (name_counts[best] < 2 and _filter_full_rows(rows[:best], width)) else best


def _is_unnamed_header(first_row: list[str], body: Sample) -> bool | None:
    """Return whether `first_row`, which has no known name, differs from `body`; None if that is ambiguous."""
    if len(body) > 1 and is_range_header(first_row):
        is_distinct = len(first_row) > 2 or all(len(cell) > 1 for row in body for cell in row)
        return None if is_distinct and first_row[0] not in (row[0] for row in body) else False
    if not body or any(map(_is_number, first_row)):
        return False
    named_columns = [(name, values) for name, *values in zip(first_row, *body, strict=True) if name]
    if any(name in values for name, values in named_columns):
        return False
    if any(all(map(_is_number, values)) for _, values in named_columns):
        return True
    if any(
        re.search(r"\d", name) and _mask_digits(name) in map(_mask_digits, values) for name, values in named_columns
    ):
        return False
    return None


def _is_matrix_header(row: list[str]) -> bool:
    return not row[0] or not all(map(_is_number, filter(None, row)))


def _count_list_header_rows(rows: Sample) -> int:
    """Return the number of leading title and header rows of the lists or baskets layout."""
    known_names = columns.collect_known_names(columns.EDGE_FILE_NAMES, {})
    for index, row in reversed(list(enumerate(rows[:_MAX_TITLE_ROWS]))):
        names = [cell for cell in row if columns.is_item_name(cell) or columns.normalize_name(cell) in known_names]
        other_patterns = {_mask_digits(cell) for other in rows[:index] + rows[index + 1 :] for cell in other}
        if (len(names) > 1 or (names and not index)) and other_patterns.isdisjoint(map(_mask_digits, names)):
            return index + 1
    patterns = [_mask_digits(row[0]) for row in rows]
    if len(rows) > 2 and "0" in patterns[-1] and patterns[-1] == patterns[-2]:
        count = patterns.index(patterns[-1])
        if count <= _MAX_TITLE_ROWS and len(set(patterns[count:])) == 1:
            return count
    return 0


def _guess_layout(rows: Sample) -> str | None:
    if len(rows) < 3:
        return None
    if _is_matrix(rows):
        return "matrix"
    values = [[cell for cell in row if cell] for row in rows]
    if not all(values):
        return None
    first_cells, second_cells = [row[0] for row in values], {cell for row in values for cell in row[1:2]}
    later_cells = {cell for row in values for cell in row[2:]}
    is_numeric = all(_is_number(cell) for row in values[1:] for cell in row[:2])
    if not _is_ragged(rows):
        # An edge list can also have numbers that recur in other columns, and empty trailing cells.
        has_edge_width = max(map(len, values)) <= (MAX_EDGE_COLUMNS if is_numeric else 2)
        is_uniform = len({_mask_digits(cell) for row in values[1:] for cell in row[1:]}) == 1
        if has_edge_width or later_cells.isdisjoint({*first_cells, *second_cells}) or (is_numeric and not is_uniform):
            return None
    has_recurring_first_cell = not (second_cells | later_cells).isdisjoint(first_cells)
    if has_recurring_first_cell and not is_numeric:
        return "baskets"
    if len(set(first_cells)) == len(first_cells):
        return "lists"
    return "baskets" if has_recurring_first_cell and _is_ragged(values) else None


def _is_ragged(rows: Sample) -> bool:
    """Return whether row lengths vary by more than a title or a malformed row would explain."""
    lengths = Counter(len(row) for row in rows if len(row) > 1)
    outlier_count = lengths.total() - max(lengths.values(), default=0)
    return len(lengths) > 3 or (outlier_count > 1 and 3 * outlier_count >= lengths.total())


def _is_matrix(rows: Sample) -> bool:
    """Return whether `rows` have one length and, after the first column, small numbers of which many are zero."""
    body = [row[1:] for row in rows[1:]]
    if len({len(row) for row in rows}) > 1 or len(body[0]) < 3:
        return False
    entries = {cell for row in body for cell in row}
    if not all(is_boolean(cell) or re.fullmatch(r"-?\d{1,2}([.,]\d+)?", cell) for cell in entries):
        return False
    has_gaps = [any(map(_is_falsy, column)) for column in zip(*body, strict=True)]
    if not any(has_gaps[:2]) or 3 * sum(has_gaps) <= 2 * len(has_gaps):
        return False
    # Without a header, the rows must be too wide for edges and, unlike padded lists, have gaps before their ends.
    has_inner_gaps = any(is_boolean(cell) and next_cell for row in body for cell, next_cell in pairwise(row))
    return _is_matrix_header(rows[0]) or (len(body[0]) >= MAX_EDGE_COLUMNS and has_inner_gaps)


def _is_numbered_lists(rows: Sample) -> bool:
    """Return whether `rows` are in LightGCN's format: ragged rows of integers whose first cells ascend."""
    if len(rows) < _MIN_NUMBERED_LISTS or not all(cell.isdecimal() for row in rows for cell in row if cell):
        return False
    return all(int(row[0] or 0) < int(next_row[0] or 0) for row, next_row in pairwise(rows)) and _is_ragged(rows)
