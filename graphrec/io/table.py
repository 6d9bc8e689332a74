"""Open a file or a DataFrame as a DuckDB table of text cells, or as delimited text that is still to be parsed."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import duckdb

from graphrec.common.sql import Sql, TemporaryDatabase, build_file_scan, open_temporary_database
from graphrec.data.id_index import get_id_error
from graphrec.errors import InputError, Message
from graphrec.io import compression
from graphrec.io.options import ReadOptions, format_read_option
from graphrec.io.writers import EDGE_COLUMNS

SAMPLE_SIZE = 500  # lines or rows from which the delimiter, header and layout are inferred
_MAX_LINES_BEFORE_JSON_KEY = 9  # indented JSON puts each opening bracket on a separate line
_MAX_CELL_PREVIEW_LENGTH = 40
_MIN_CELL_BYTES = 8
_EXACT_INTEGER_LIMITS = {"FLOAT": 2**24, "DOUBLE": 2**53}
ROUNDED_NUMBER = re.compile(r"\d[.,]\d+[Ee]\+\d+|\d{17,}\.0")
_ROUNDED_ID_ERROR = "is a long number that was rounded, so distinct ids may collide. Export that column as text."
_NEWLINE_ERROR = "has a carriage return, which a text file does not preserve. Remove it, or use Parquet or JSON Lines."


@dataclass(frozen=True, kw_only=True)
class Source:
    db: TemporaryDatabase
    name: str
    is_item_file: bool = False  # selects the option names in messages
    used_options: frozenset[str] = frozenset()  # the reading options that apply to this source
    find_altered_cells: Callable[[], set[str]] = set  # returns the cells whose newlines were translated

    def to_table(self, **fields: Any) -> Table:
        return Table(**{name: getattr(self, name) for name in Source.__annotations__} | fields)


@dataclass(frozen=True, kw_only=True)
class TextSource(Source):
    """A delimited file or a worksheet, as UTF-8 text that is not yet split into cells."""

    path: Path
    sample_lines: list[str]


@dataclass(frozen=True, kw_only=True)
class Table(Source):
    """The DuckDB table `cells`, with columns c0, c1, …: trimmed text, and NULL for an empty cell."""

    width: int
    header: list[str] | None
    locate_row: Callable[[int], str]  # describes the position of a row in the input
    types: tuple[str, ...] = ()  # column types, if the format has them
    delimiter: str | None = None  # if the input was delimited text
    origin_column: Sql = t"rowid"  # holds the argument of `locate_row`
    first_column: int = 0  # earlier columns are a DataFrame's index
    roles: dict[str, int] | None = None  # column index by role, if the layout determines it

    @property
    def columns(self) -> list[Sql]:
        return [t"c{column}" for column in range(self.width)]

    @property
    def is_export(self) -> bool:
        """Whether graphrec wrote the input."""
        return (self.header or [])[: len(EDGE_COLUMNS)] == list(EDGE_COLUMNS)

    def fetch_first_rows(self, row_count: int) -> list[list[str]]:
        rows = self.db.fetch_rows(t"SELECT {self.columns} FROM cells LIMIT {row_count}")
        return [[cell or "" for cell in row] for row in rows]

    def fetch_first_cell(self, column: int) -> str:
        """Return the first non-empty cell of `column`, or ""."""
        return "".join(self.db.fetch_column(t"SELECT c{column} FROM cells WHERE c{column} NOT NULL LIMIT 1"))

    def has_rows(self, condition: Sql = t"true") -> bool:
        return bool(self.db.fetch_rows(t"SELECT 1 FROM cells WHERE {condition} LIMIT 1"))

    def find_nonempty_columns(self) -> list[int]:
        """Return the columns with any value. A trailing delimiter on each line creates a column without one."""
        (counts,) = self.db.fetch_rows(t"SELECT count(COLUMNS(*)) FROM (SELECT {self.columns} FROM cells)")
        return [column for column, count in enumerate(counts) if count]

    def get_label(self, column: int) -> str:
        return self.header[column] if self.header and self.header[column] else f"column {column + 1}"

    def format_roles(self, roles: dict[str, int]) -> str:
        return ", ".join(f"{role} = {self.get_label(column)}" for role, column in roles.items())

    def reject_rows(self, column: int, condition: Sql, reason: Message) -> None:
        """Raise `InputError` for the first row that meets `condition`, quoting its cell in `column`."""
        query = t"SELECT {self.origin_column}, c{column} FROM cells WHERE {condition} ORDER BY rowid LIMIT 1"
        for origin, cell in self.db.fetch_rows(query):
            preview = cell if len(cell) <= _MAX_CELL_PREVIEW_LENGTH else cell[:_MAX_CELL_PREVIEW_LENGTH] + "…"
            location = f"{self.name}, {self.locate_row(origin)}"
            raise InputError(t"{location}: {preview!r} in {self.get_label(column)} {reason}")

    def check_ids(self, column: int, ids: list[str]) -> None:
        """Raise `InputError` if one of `ids`, the distinct values of `column`, is not a valid id."""
        if self.types and (self.types[column] == "BOOLEAN" or self.types[column].endswith("]")):
            self.reject_rows(column, t"c{column} NOT NULL", "is neither text nor a number, so it cannot be an id.")
        self.check_float_precision(column)
        altered_cells = self.find_altered_cells() if "\n" in "".join(ids) else set()
        for id_ in ids:
            reason = _NEWLINE_ERROR if id_ in altered_cells else get_id_error(id_)
            if reason := _ROUNDED_ID_ERROR if ROUNDED_NUMBER.fullmatch(id_) else reason:
                self.reject_rows(column, t"hex(c{column}) = {id_.encode().hex().upper()}", reason)

    def check_float_precision(self, column: int) -> None:
        """Raise `InputError` if `column` has a float that is too large to represent an integer id exactly."""
        if self.types and (limit := _EXACT_INTEGER_LIMITS.get(self.types[column])):
            self.reject_rows(column, t"abs(c{column}::DOUBLE) >= {limit}", _ROUNDED_ID_ERROR)


@contextmanager
def open_source(path_or_frame: Any, options: ReadOptions, is_item_file: bool = False) -> Iterator[Table | TextSource]:
    is_path = isinstance(path_or_frame, str | os.PathLike)
    name = os.fspath(path_or_frame) if is_path else "the DataFrame"
    with open_temporary_database() as db:
        source, text_path = Source(db=db, name=name, is_item_file=is_item_file), db.directory / "plain.txt"
        try:
            if is_path:
                yield _open_file(source, text_path, options)
            else:
                yield _load_frame(source, path_or_frame, options.get("layout") == "matrix")
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(text_path), name)
            raise InputError(f"Cannot read {name}: {cause} Fix or export it again, or free disk space.") from error


def build_trimmed_column(expression: Sql, column: int) -> Sql:
    return t"nullif(trim({expression}), '') AS c{column}"


def _open_file(source: Source, text_path: Path, options: ReadOptions) -> Table | TextSource:
    path = compression.decompress_file(Path(source.name).expanduser(), source.db.directory)
    magic = compression.read_magic_bytes(path)
    if magic == compression.PARQUET:
        scan = build_file_scan("parquet", path)
        _check_decoded_size(source, scan, path.stat().st_size)
        return _load_relation(source, scan)
    if magic == compression.MATRIX_MARKET:
        raise InputError(f"{source.name} is a MatrixMarket file. In Python, pass the matrix from `scipy.io.mmread`.")
    if magic in (compression.ZIP, compression.XLS):
        sheet_option = format_read_option("sheet", source.is_item_file)
        compression.copy_sheet_as_csv(source.name, path, text_path, options.get("sheet"), sheet_option)
        source = replace(source, used_options=frozenset({"sheet", "header"}))
    else:
        encoding = options.get("encoding") or "utf-8"
        compression.copy_as_utf8(source.name, path, text_path, encoding)
        source = replace(
            source,
            used_options=frozenset({"encoding", "header", "separator"}),
            find_altered_cells=partial(compression.find_cells_with_carriage_returns, path, encoding),
        )
    with text_path.open(encoding="utf-8", newline="\n") as file:
        lines = list(islice(file, SAMPLE_SIZE))
    if re.match(r'\s*\[?\s*\{\s*"', "".join(lines[:_MAX_LINES_BEFORE_JSON_KEY])):
        used_options = source.used_options - {"header", "separator"}
        return _load_json(replace(source, used_options=used_options, find_altered_cells=set), text_path)
    return TextSource(**vars(source), path=text_path, sample_lines=lines)


def _check_decoded_size(source: Source, scan: Sql, file_size: int) -> None:
    """Apply the size limit to the Parquet `scan` before it is loaded. Its metadata counts a repeated value once."""
    types = source.db.get_relation(scan).types
    size = source.db.fetch_value(t"SELECT count(*) FROM {scan}") * len(types) * _MIN_CELL_BYTES
    compression.check_size(source.name, size, file_size)
    sizes = [t"sum({_build_size_expression(t'#{index + 1}', type_)})" for index, type_ in enumerate(types)]
    size += sum(filter(None, source.db.fetch_rows(t"SELECT {sizes} FROM {scan}")[0]))
    compression.check_size(source.name, size, file_size)


def _build_size_expression(value: Sql, sql_type: Any) -> Sql:
    """Return SQL for the number of bytes in the variable-length parts of `value`."""
    match sql_type.id:
        case "varchar":
            return t"coalesce(strlen({value}), 0)"
        case "blob":
            return t"coalesce(octet_length({value}), 0)"
        case "list":
            element_size = _build_size_expression(t"element", sql_type.children[0][1])
            return t"coalesce(list_sum(list_transform({value}, lambda element: {_MIN_CELL_BYTES} + {element_size})), 0)"
        case "struct":
            sizes = [_build_size_expression(t"({value})[{name}]", child) for name, child in sql_type.children]
            return t"list_sum([{sizes}])"
        case "map":
            return t"coalesce(strlen({value}::VARCHAR), 0)"
    return t"0"


def _load_json(source: Source, path: Path) -> Table:
    """Load every field as text, so that no id is converted to a date or a number."""
    try:
        scan = build_file_scan("json", path, t"sample_size = -1, field_appearance_threshold = 0")
        types = dict.fromkeys(source.db.get_relation(scan).columns, "VARCHAR")
    except duckdb.InvalidInputException as error:
        with path.open(encoding="utf-8") as file:
            line_number = next((number for number, line in enumerate(file, 1) if not _is_json(line)), 1)
        raise InputError(f"{source.name}, line {line_number}: not JSON. Put one complete object per line.") from error
    return _load_relation(source, build_file_scan("json", path, t"columns = {types}"))


def _is_json(line: str) -> bool:
    try:
        json.loads(line.strip() or "{}")
    except ValueError:
        return False
    return True


def _load_frame(source: Source, frame: Any, is_matrix: bool) -> Table:
    connection = source.db.connection
    if type(frame).__module__.startswith("polars"):  # DuckDB needs pyarrow to read a Polars frame directly
        frame = frame.collect() if hasattr(frame, "collect") else frame
        casts = {name: str for name, dtype in frame.schema.items() if str(dtype) == "Null"}  # unsupported in DuckDB
        connection.register("arrow", frame.cast(casts).__arrow_c_stream__())
        connection.execute("CREATE TABLE frame AS FROM arrow")
    elif hasattr(frame, "columns") and hasattr(frame, "reset_index"):
        frame = _reset_id_index(frame, is_matrix)
        try:
            connection.register("frame", frame)
        except duckdb.NotImplementedException:
            connection.register("frame", _convert_unsupported_columns(frame, connection))
    elif hasattr(frame, "columns"):
        connection.register("frame", frame)
    else:
        raise InputError(f"Cannot read a {type(frame).__name__}. Pass a path, a DataFrame or a scipy sparse matrix.")
    return _load_relation(source, t"frame")


def _convert_unsupported_columns(frame: Any, connection: duckdb.DuckDBPyConnection) -> Any:
    """Return a pandas `frame` with sparse columns as dense, periods as start times, and other unknown types as text."""
    frame = frame.copy(deep=False)
    for index in range(frame.shape[1]):
        values = frame.iloc[:, index]
        if hasattr(values, "sparse"):
            values = values.sparse.to_dense()
        elif str(values.dtype).startswith("period"):
            values = values.dt.start_time
        try:
            connection.from_df(values.head(1).to_frame("value"))
        except duckdb.NotImplementedException:
            values = values.astype("string")
        frame.isetitem(index, values)
    return frame


def _reset_id_index(frame: Any, is_matrix: bool) -> Any:
    """Convert the index of a pandas `frame` to columns if it holds ids, as after `pivot` or `groupby`."""
    if all(name is not None and name not in frame.columns for name in frame.index.names):
        return frame.reset_index()
    if is_matrix and type(frame.index).__name__ != "RangeIndex" and "user" not in frame.columns:
        return frame.reset_index(names="user")
    return frame


def _load_relation(source: Source, scan: Sql) -> Table:
    relation = source.db.get_relation(scan)
    names, types = relation.columns, tuple(map(str, relation.types))
    cells = [build_trimmed_column(_cast_to_text(t"#{index + 1}", type_), index) for index, type_ in enumerate(types)]
    source.db.execute_sql(t"CREATE TABLE cells AS SELECT {cells} FROM {scan}")
    header = None if names == [str(column) for column in range(len(names))] else names
    return source.to_table(width=len(names), header=header, locate_row=lambda row: f"row {row + 1}", types=types)


def _cast_to_text(cell: Sql, sql_type: str) -> Sql:
    if sql_type in ("DOUBLE", "FLOAT"):  # pandas converts an integer column to floats if a value is missing
        return rt"CASE WHEN NOT isnan({cell}) THEN regexp_replace({cell}::VARCHAR, '\.0$', '') END"
    if sql_type.endswith("]"):
        return t"to_json({cell})::VARCHAR"
    if sql_type.startswith("DECIMAL"):
        return rt"regexp_replace({cell}::VARCHAR, '\.0*$|(\.\d*[1-9])0+$', '\1')"
    return t"coalesce(try(decode({cell})), lower(hex({cell})))" if sql_type == "BLOB" else t"{cell}::VARCHAR"
