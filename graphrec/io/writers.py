"""Write output files atomically, and check that they do not overwrite an input."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any
lazy import csv
lazy import gzip
lazy import tempfile

lazy from xlsxwriter import Workbook

from graphrec.errors import InputError, build_unknown_name_error
lazy from graphrec.common.arrays import to_nullable_list
lazy from graphrec.common.rows import escape_formula
lazy from graphrec.common.sql import build_file_scan, open_temporary_database
lazy from graphrec.data.interactions import EDGE_VALUES, Interactions

type InputPaths = tuple[Path, ...]
type Row = Sequence[Any]
EDGE_COLUMNS = {"user": str, "item": str, "count": int, "rating": float, "time": int, "last_time": int}
LIST_COLUMNS = {"user": str, "rank": int, "item": str, "score": float}
_BATCH_SIZE = 100_000  # edges converted at once to Python objects, which take far more memory than arrays
_SQL_TYPES = {str: "VARCHAR", int: "BIGINT", float: "DOUBLE"}


def collect_input_paths(
    *sources: Any, read_options: Mapping[str, Any], rules: Mapping[str, Any] | None = None
) -> InputPaths:
    """Return the files among `sources`, `read_options` and `rules`. A directory expands to its saved splits."""
    paths: list[Path] = []
    for source in (*sources, read_options.get("items"), *map((rules or {}).get, ("exclude", "allow"))):
        if isinstance(source, str | PathLike):
            path = Path("/dev/stdin" if str(source) == "-" else source).expanduser().absolute()
            paths += list_split_files(path) if path.is_dir() else [path]
    return tuple(paths)


def list_split_files(directory: Path) -> list[Path]:
    return [directory / "splits.json", *directory.glob("split-*/train.csv"), *directory.glob("split-*/test.csv")]


def check_no_overwrite(inputs: InputPaths, outputs: Iterable[str | Path | None]) -> None:
    """Raise `InputError` if one of `outputs` is the same file as one of `inputs`, including through a link."""
    for output in (Path(path).expanduser().resolve() for path in outputs if path is not None):
        if output.is_file() and any(path.exists() and output.samefile(path) for path in inputs):
            raise InputError(f"Writing {output} would overwrite an input. Choose another output path.")


def write_rows(path: str | Path, columns: Mapping[str, type], rows: Iterable[Row]) -> int:
    """Stream `rows` to `path`, in the format of its extension, and return the row count."""
    path = Path(path).expanduser()
    writers = {".csv": _write_csv, ".gz": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_xlsx}
    if path.suffix.lower() not in writers:
        raise build_unknown_name_error("file type", path.suffix, writers)
    row_count = 0

    def count_rows() -> Iterator[Row]:
        nonlocal row_count
        for row in rows:
            row_count += 1
            yield row

    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".graphrec-") as temp_directory:
        temp_path = Path(temp_directory, path.name)
        writers[path.suffix.lower()](temp_path, columns, count_rows())
        temp_path.replace(path)
    return row_count


def write_interactions(path: str | Path, data: Interactions) -> int:
    """Write the edges of `data`, and any hints and rejects with an `event` column. Return the row count."""
    if not data.hints and not data.rejects:
        return write_rows(path, EDGE_COLUMNS, iter_edge_rows(data))
    parts = {"edge": data, "hint": data.hints, "reject": data.rejects}
    rows = ((*row, role) for role, part in parts.items() if part for row in iter_edge_rows(part))
    return write_rows(path, EDGE_COLUMNS | {"event": str}, rows)


def iter_edge_rows(data: Interactions) -> Iterator[Row]:
    names = data.values.keys() & EDGE_VALUES
    for start in range(0, len(data), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        users, items = data.users.get_ids(data.edge_user[batch]), data.items.get_ids(data.edge_item[batch])
        values = {name: to_nullable_list(data.values[name][batch], integers=name != "rating") for name in names}
        yield from zip(users, items, *(values.get(name, [None] * len(users)) for name in EDGE_VALUES), strict=True)


def _write_csv(path: Path, columns: Mapping[str, type], rows: Iterable[Row]) -> None:
    text_columns = [index for index, column_type in enumerate(columns.values()) if column_type is str]

    def escape_row(row: Row) -> Row:
        cells = list(row)
        for index in text_columns:
            cells[index] = cells[index] and escape_formula(cells[index])
        return cells

    _write_unescaped_csv(path, columns, map(escape_row, rows))


def _write_unescaped_csv(path: Path, columns: Mapping[str, type], rows: Iterable[Row]) -> None:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "wt", encoding="utf-8", newline="") as output:
        writer = csv.writer(output)
        writer.writerow(columns)
        writer.writerows(rows)


def _write_parquet(path: Path, columns: Mapping[str, type], rows: Iterable[Row]) -> None:
    csv_path = path.with_suffix(".csv")
    _write_unescaped_csv(csv_path, columns, rows)
    types = {name: _SQL_TYPES[column_type] for name, column_type in columns.items()}
    scan = build_file_scan("csv", csv_path, t"auto_detect = false, header = true, escape = {'"'}, columns = {types}")
    with open_temporary_database() as db:
        db.execute_sql(t"COPY (FROM {scan}) TO {path} (FORMAT parquet)")


def _write_xlsx(path: Path, columns: Mapping[str, type], rows: Iterable[Row]) -> None:
    options = {"constant_memory": True, "strings_to_formulas": False, "strings_to_urls": False, "tmpdir": path.parent}
    with Workbook(path, options) as workbook:
        sheet, text_format = workbook.add_worksheet(), workbook.add_format({"num_format": "@"})
        for row_index, row in enumerate(chain([list(columns)], rows)):
            if row_index >= sheet.xls_rowmax:
                raise InputError(f"A sheet holds at most {sheet.xls_rowmax - 1:,} rows. Write CSV or Parquet instead.")
            for column, cell in enumerate(row):
                if isinstance(cell, str):
                    sheet.write_string(row_index, column, cell, text_format)
                elif cell is not None:
                    sheet.write_number(row_index, column, cell)
