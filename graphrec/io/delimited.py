"""Parse delimited text: choose the delimiter, split rows, and load them into DuckDB."""

import csv
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb

from graphrec.common.rows import ESCAPED_FORMULA
from graphrec.common.sql import build_file_scan
from graphrec.errors import InputError
from graphrec.io import sniffer
from graphrec.io.options import ReadOptions
from graphrec.io.table import Table, TextSource, build_trimmed_column
from graphrec.io.writers import EDGE_COLUMNS

DELIMITERS = ("\t", "::", ";", ",", "|", " ")  # the earlier wins a tie
# Spaces also occur inside cells, so they lose to any delimiter that fits about half of the rows.
_DELIMITER_WEIGHTS = dict.fromkeys(DELIMITERS, 1.0) | {" ": 0.45}
_DELIMITER_ALIASES = {"tab": "\t", "\\t": "\t", "space": " "}
_MAX_DELIMITER_BYTES = 4  # DuckDB's limit
_CHUNK_BYTES = 1 << 20
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    skipped_lines: int  # before the first data row
    width: int
    header: list[str] | None
    is_quoted: bool  # whether the first rows have a quoted cell
    first_column: int = 0  # 1 if column 0 is a pandas index


def parse_delimiter(separator: str | None) -> str | None:
    """Return the delimiter that the `separator` option denotes."""
    if separator is None:
        return None
    delimiter = _DELIMITER_ALIASES.get(separator, separator)
    if not 0 < len(delimiter.encode()) <= _MAX_DELIMITER_BYTES or re.search(r'["\r\n\0]|\w', delimiter):
        raise InputError(t"--separator must be 'tab', 'space' or punctuation such as ';'; got {separator!r}.")
    return delimiter


def choose_ragged_delimiter(lines: list[str]) -> str:
    """Return the delimiter that splits the most `lines`, at any width. The one that occurs earliest wins a tie."""
    unquoted_lines = [re.sub(r'"[^"]*"', "q", line).strip(" \n") for line in lines]

    def score_delimiter(delimiter: str) -> tuple[float, int]:
        offsets = [line.find(delimiter) for line in unquoted_lines if delimiter in line]
        return len(offsets) * _DELIMITER_WEIGHTS[delimiter], -sum(offsets)

    return max(DELIMITERS, key=score_delimiter)


def iter_rows(name: str, lines: Iterable[str], delimiter: str, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    """Yield the line index and cells of each non-empty row. The delimiter " " matches any run of whitespace."""
    character = delimiter if len(delimiter) == 1 else "\x1f"
    texts = (_collapse_whitespace(line) if delimiter == " " else line.replace(delimiter, character) for line in lines)
    reader = csv.reader(texts, delimiter=character, skipinitialspace=True, strict=strict)
    line_index = 0
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line_index, cells
            line_index = reader.line_num
    except csv.Error as error:
        raise InputError(f"{name}, line {line_index + 1}: {error}. Fix that row's quotes, or remove it.") from error


def split_sample(lines: list[str], delimiter: str) -> dict[int, list[str]]:
    """Return the non-empty rows of `lines`, by line index."""
    rows: dict[int, list[str]] = {}
    with suppress(InputError):  # the rows before a malformed one suffice as a sample; the full read reports it
        rows.update(iter_rows("", lines, delimiter, strict=False))
    return rows


def parse_table(source: Table | TextSource, options: ReadOptions, known_names: set[str], strict: bool = True) -> Table:
    """Split `source` into rows of one length. An ambiguous first row is an error if `strict`, and otherwise data."""
    if isinstance(source, Table):
        return source
    dialect, path = _sniff_dialect(source, options, known_names, strict), source.path
    if dialect.delimiter == " " and any(re.search("\t|  |^ | $", line) for line in source.sample_lines):
        path = path.with_name("spaced.txt")
        with source.path.open(encoding="utf-8") as file, path.open("w", encoding="utf-8", newline="") as output:
            output.writelines(map(_collapse_whitespace, file))
    table = _load_csv(source, path, dialect)
    if "encoding" in source.used_options and not table.is_export and _may_have_merged_rows(table, path, dialect):
        escaped_path = path.with_name("escaped.txt")
        with path.open(encoding="utf-8") as file, escaped_path.open("w", encoding="utf-8", newline="") as output:
            output.writelines(_escape_stray_quotes(file, dialect))
        table.db.execute_sql(t"DROP TABLE cells")
        table = _load_csv(source, escaped_path, dialect)
    if table.is_export and "encoding" in source.used_options:  # undo `escape_formula` in the text columns
        cells = table.columns[:2] + table.columns[len(EDGE_COLUMNS) :]
        assignments = [rt"{cell} = regexp_replace({cell}, {ESCAPED_FORMULA}, '\1')" for cell in cells]
        table.db.execute_sql(t"UPDATE cells SET {assignments}")
    return table


def _may_have_merged_rows(table: Table, path: Path, dialect: Dialect) -> bool:
    """Return whether a multiline cell has enough delimiters to be the text between stray quotes in two rows."""
    with path.open("rb") as file:
        newline_count = sum(chunk.count(b"\n") for chunk in iter(partial(file.read, _CHUNK_BYTES), b""))
        file.seek(-1, os.SEEK_END)
        line_count = newline_count + (file.read() != b"\n") - dialect.skipped_lines
    if dialect.delimiter == " " or line_count == table.db.fetch_value(t"SELECT count(*) FROM cells"):
        return False
    conditions = [
        t"CASE WHEN contains({cell}, chr(10)) THEN len(string_split({cell}, {dialect.delimiter})) >= {table.width} END"
        for cell in table.columns
    ]
    return table.has_rows(t"true IN ({conditions})")


def _escape_stray_quotes(lines: Iterable[str], dialect: Dialect) -> Iterator[str]:
    """Yield `lines`, with the quotes escaped in each multiline record whose lines are all complete rows."""
    delimiter, quoted_text = re.escape(dialect.delimiter), r'"(?:[^"]|"")*+'
    ends_in_quotes = re.compile(
        rf'(?:(?:{quoted_text}"|(?!")(?:(?!{delimiter}).)*+){delimiter})*+{quoted_text}'
    ).fullmatch
    separator = re.compile(delimiter + ("(?! )" if dialect.delimiter in ",;" else ""))  # prose has a space after these

    def escape_cell(cell: str) -> str:
        return cell if re.fullmatch(f'{quoted_text}"|[^"]*', cell) else '"' + cell.replace('"', '""') + '"'

    record: list[str] = []
    for line in lines:
        is_open = bool(ends_in_quotes('"' + line if record else line)) if '"' in line else bool(record)
        record.append(line)
        if is_open:
            continue
        if len(record) > 1:
            rows = [separator.split(text.removesuffix("\n")) for text in record]
            if all(len(row) == dialect.width for row in rows if row != [""]):
                record = [dialect.delimiter.join(map(escape_cell, row)) + "\n" for row in rows]
        yield from record
        record = []
    yield from record


def _collapse_whitespace(line: str) -> str:
    return " ".join(line.split()) + "\n"


def _measure_width(rows: dict[int, list[str]]) -> tuple[float, int]:
    """Return the fraction of `rows` that have the most common width above 1, and that width."""
    widths = Counter(len(row) for row in rows.values() if len(row) > 1)
    width, count = widths.most_common(1)[0] if widths else (1, 0)
    return count / max(len(rows), 1), width


def _sniff_dialect(source: TextSource, options: ReadOptions, known_names: set[str], strict: bool) -> Dialect:
    lines = source.sample_lines
    if not any(line.strip() for line in lines):
        raise InputError(f"{source.name} is empty. It needs a row for each user and item.")
    delimiter = parse_delimiter(options.get("separator")) or max(
        DELIMITERS, key=lambda option: _measure_width(split_sample(lines, option))[0] * _DELIMITER_WEIGHTS[option]
    )
    rows = split_sample(lines, delimiter)
    if (width := _measure_width(rows)[1]) == 1:
        remedy = t"Use commas, semicolons or tabs" if source.is_item_file else t"Set the delimiter with --separator"
        raise InputError(t"{source.name} has only one column. {remedy}.")
    start, has_header = sniffer.sniff_edge_header(source, rows, width, known_names, options.get("header"))
    if has_header is None and strict:
        raise sniffer.build_ambiguous_header_error(source, [rows[start]])
    if start != min(rows):
        log.info("%s: the table starts on line %d; earlier lines are ignored.", source.name, start + 1)
    cells = (cell.strip() for line in lines[start : start + 2] for cell in line.split(delimiter))
    is_quoted = any(re.fullmatch('".*"', cell) for cell in cells)
    if not has_header:
        return Dialect(delimiter, start, width, None, is_quoted)
    has_index = sniffer.has_index_column(rows[start])
    header = None if has_index or sniffer.is_range_header(rows[start]) else rows[start]
    return Dialect(delimiter, start + 1, len(rows[start]), header, is_quoted, first_column=int(has_index))


def _load_csv(source: TextSource, path: Path, dialect: Dialect) -> Table:
    quote_styles = [('"', '"'), ('"', "\\")]
    if not dialect.is_quoted and dialect.delimiter not in ",;":
        quote_styles.append(("", ""))  # such files often leave the quotes in a title unescaped
    types = {f"t{column}": "VARCHAR" for column in range(dialect.width)}
    cells = [build_trimmed_column(t"t{column}", column) for column in range(dialect.width)]
    settings = t"auto_detect = false, header = false, skip = {dialect.skipped_lines}, delim = {dialect.delimiter}"
    errors = []
    for quote, escape in quote_styles:
        scan = build_file_scan("csv", path, settings, t"quote = {quote}, escape = {escape}, columns = {types}")
        try:
            source.db.execute_sql(t"CREATE TABLE cells AS SELECT {cells} FROM {scan}")
        except duckdb.InvalidInputException as error:
            errors.append(error)
        else:
            fields = {"width": dialect.width, "header": dialect.header, "first_column": dialect.first_column}
            locate_row = partial(_locate_row, path, dialect, quote)
            return source.to_table(**fields, delimiter=dialect.delimiter, locate_row=locate_row)
    cause = max(errors, key=_get_error_line)  # the quote style that parsed the most lines is the file's
    widths = re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", str(cause))
    reason = f"{widths[2]} cells where {widths[1]} are expected" if widths else "a quote is not closed"
    raise InputError(f"{source.name}, line {_get_error_line(cause)}: {reason}. Fix or remove that row.") from cause


def _get_error_line(error: Exception) -> int:
    return int(match[1]) if (match := re.search(r"Line: (\d+)", str(error))) else 0


def _locate_row(path: Path, dialect: Dialect, quote: str, row_index: int) -> str:
    """Return the line on which data row `row_index` starts, allowing for empty lines and quoted newlines."""
    is_in_quotes = False
    with path.open(encoding="utf-8", newline="\n") as file:
        for number, line in enumerate(file, 1):
            starts_row = number > dialect.skipped_lines and not is_in_quotes and line != "\n"
            if starts_row and (row_index := row_index - 1) < 0:
                return f"line {number}"
            if quote and (is_in_quotes or line.startswith(quote) or dialect.delimiter + quote in line):
                is_in_quotes ^= line.replace("\\" + quote, "").count(quote) % 2 == 1
    return "its last lines"
