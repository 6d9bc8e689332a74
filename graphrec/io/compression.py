"""Decompress and decode an input file, within the size limits."""

import codecs
import csv
import gzip
import io
import re
import sys
import zipfile
import zlib
from datetime import date
from functools import partial
from pathlib import Path
from typing import IO, Any
lazy from xml.etree import ElementTree

lazy from python_calamine import CalamineError, CalamineWorkbook

from graphrec.common.arguments import MAX_COMPRESSION_RATIO, MAX_FILE_SIZE, MAX_LINE_LENGTH
from graphrec.errors import InputError, Message, build_unknown_name_error

# Magic bytes
GZIP = b"\x1f\x8b"
ZIP = b"PK\x03\x04"  # also .xlsx
PARQUET = b"PAR1"
MATRIX_MARKET = b"%%Ma"
XLS = b"\xd0\xcf\x11\xe0"

_CHUNK_BYTES = 1 << 20
_EXCEL_INTEGER_LIMIT = 1e15
_BLANK_LINE = re.compile(r"^[ \t]+$", re.MULTILINE)
_IGNORED_MEMBER = re.compile(r"(^|/)(__MACOSX|\.|readme|licen[cs]e)|/$", re.IGNORECASE)
# The column and row of a worksheet cell that has content. An element that only has a style is self-closing.
_CELL_REFERENCE = re.compile(rb"""<(?:\w+:)?c\s(?:[^>]*?\s)?r=["']([A-Za-z]+)(\d{1,10})["'][^>/]*>(?!</)""")
_MIN_LIMITED_CELLS = 5_000_000  # below this area, a sheet may be arbitrarily sparse
_MIN_LIMITED_BYTES = 200_000_000  # below this size, any compression ratio is harmless


def read_magic_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def decompress_file(source: Path, temp_directory: Path) -> Path:
    """Return a seekable file with the content of `source` (`-` for standard input), without gzip or zip."""
    if str(source) != "-" and (not source.exists() or source.is_dir()):
        raise InputError(f"{source} {'is a directory' if source.is_dir() else 'does not exist'}. Give a data file.")
    path = source
    if not source.is_file():
        with sys.stdin.buffer if str(source) == "-" else source.open("rb") as pipe:
            path = _copy_stream(source, pipe, temp_directory / "piped", MAX_FILE_SIZE)
    size = path.stat().st_size
    check_size(source, size, size)
    try:
        if read_magic_bytes(path).startswith(GZIP):
            with gzip.open(path) as stream:
                return _copy_stream(source, stream, temp_directory / "decompressed", size)
        if read_magic_bytes(path) == ZIP:
            with zipfile.ZipFile(path) as archive:
                check_size(source, sum(member.file_size for member in archive.infolist()), size)
                if "xl/workbook.xml" not in archive.namelist():
                    with archive.open(_get_single_member(source, archive)) as stream:
                        return _copy_stream(source, stream, temp_directory / "decompressed", size)
    except (gzip.BadGzipFile, zipfile.BadZipFile, EOFError, zlib.error, RuntimeError) as error:
        raise InputError(f"{source} cannot be decompressed ({error}). Copy or compress it again.") from error
    return path


def _get_single_member(source: Path, archive: zipfile.ZipFile) -> str:
    names = [name for name in archive.namelist() if not _IGNORED_MEMBER.search(name)]
    if len(names) != 1:
        raise InputError(f"{source} holds {len(names)} files: {names[:8]}. Extract it, and pass the file to read.")
    return names[0]


def check_size(source: Path | str, size: int, compressed_size: int) -> None:
    if size > min(MAX_FILE_SIZE, max(_MIN_LIMITED_BYTES, MAX_COMPRESSION_RATIO * compressed_size)):
        raise InputError(
            f"{source} exceeds the limit: a file may have {MAX_FILE_SIZE >> 30} GiB, and decompress to "
            f"{MAX_COMPRESSION_RATIO} times its size. Load it in parts, or as uncompressed CSV if you trust it."
        )


def _copy_stream(source: Path, stream: IO[bytes] | gzip.GzipFile, target: Path, compressed_size: int) -> Path:
    with target.open("wb") as output:
        while chunk := stream.read(_CHUNK_BYTES):
            output.write(chunk)
            check_size(source, output.tell(), compressed_size)
    return target


def copy_as_utf8(name: str, source: Path, target: Path, encoding: str) -> None:
    """Write `source` to `target` as UTF-8, with line feeds and without a byte-order mark."""
    try:
        b"\n\n\n\n".decode(encoding, errors="ignore")
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    except LookupError as error:
        raise InputError(t"Unknown --encoding {encoding!r}. Try utf-8, cp1252, latin-1 or utf-16.") from error
    line_number, partial_line = 1, ""
    with source.open("rb") as raw, target.open("w", encoding="utf-8", newline="") as output:
        while True:
            chunk = raw.read(MAX_LINE_LENGTH)
            try:
                text = partial_line + decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                prefix = chunk[: getattr(error, "start", 0)]
                line_number += max(prefix.count(b"\n"), prefix.count(b"\r"))
                raise _build_decode_error(name, line_number, encoding) from error
            if "\0" in text:
                raise _build_decode_error(name, line_number + text.partition("\0")[0].count("\n"), encoding)
            if len(text.partition("\n")[0]) > MAX_LINE_LENGTH:
                reason = f"longer than the limit of {MAX_LINE_LENGTH:,} characters"
                raise InputError(f"{name}, line {line_number}: {reason}. Put one row on each line.")
            end = text.rfind("\n") + 1 if chunk else len(text)
            text, partial_line = text[:end], text[end:]
            if line_number == 1:
                text = text.removeprefix("\ufeff")
            output.write(_BLANK_LINE.sub("", text) if " \n" in text or "\t\n" in text else text)
            line_number += text.count("\n")
            if not chunk:
                return


def find_cells_with_carriage_returns(source: Path, encoding: str) -> set[str]:
    """Return the quoted cells whose newlines `copy_as_utf8` translates, in their translated form."""
    quoted = re.findall(r'"((?:[^"]|"")*)"', source.read_bytes().decode(encoding))
    return {re.sub("\r\n?", "\n", cell).replace('""', '"').strip(" ") for cell in quoted if "\r" in cell}


def _build_decode_error(name: str, line_number: int, encoding: str) -> InputError:
    remedy = t"Set the file's encoding with --encoding, such as cp1252, latin-1 or utf-16."
    return InputError(t"{name}, line {line_number}: a byte is not {encoding} text. {remedy}")


def copy_sheet_as_csv(name: str, source: Path, target: Path, sheet: str | None, sheet_option: Message) -> None:
    """Write `sheet` to `target` as CSV, so that title rows and the header are detected as in a text file."""
    try:
        with source.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        read_sheet = partial(workbook.get_sheet_by_name, load_merged_cells=False)
        if sheet is not None and sheet not in workbook.sheet_names:
            raise build_unknown_name_error(sheet_option, sheet, workbook.sheet_names)
        if read_magic_bytes(source) == ZIP:
            _check_sheet_areas(name, source, sheet)
        sheets = [data for data in map(read_sheet, [sheet] if sheet else workbook.sheet_names) if data.height]
    except (CalamineError, ElementTree.ParseError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{name} cannot be read as a workbook ({error}). Save it again, or as CSV.") from error
    if len(sheets) > 1:
        names = [worksheet.name for worksheet in sheets]
        raise InputError(t"{name} has data on the sheets {names}. Choose one with {sheet_option}.")
    with target.open("w", encoding="utf-8", newline="") as output:
        writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerows(map(_format_sheet_cell, row) for worksheet in sheets for row in worksheet.iter_rows())


def _check_sheet_areas(name: str, source: Path, sheet: str | None) -> None:
    """Raise `InputError` if `sheet` (default: any) is huge and nearly empty. Calamine allocates its bounding box."""
    with zipfile.ZipFile(source) as archive:
        relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {element.get("Id"): element.get("Target", "") for element in relationships}
        members = {member.lower(): member for member in archive.namelist()}
        for element in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            target = next((targets[value] for key, value in element.items() if key.endswith("}id") and value), "")
            member = members.get("xl/" + target.lower().removeprefix("/").removeprefix("xl/"))
            if member is None or sheet not in (None, element.get("name")):
                continue
            with archive.open(member) as stream:
                cell_count, last_column, last_row = _measure_sheet(stream)
            width = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(last_column[::-1]))
            if width * last_row > max(_MIN_LIMITED_CELLS, MAX_COMPRESSION_RATIO * cell_count):
                raise InputError(
                    f"{name}: the sheet {element.get('name')!r} extends to column {last_column} and row {last_row:,}, "
                    f"but has only {cell_count:,} values. Delete the cells outside the table, or save it as CSV."
                )


def _measure_sheet(stream: IO[bytes]) -> tuple[int, str, int]:
    """Return the number of non-empty cells in the worksheet XML `stream`, its last column and its last row."""
    cell_count, columns, last_row, remainder = 0, {b"A"}, 0, b""
    while chunk := stream.read(_CHUNK_BYTES):
        text, bracket, tail = (remainder + chunk).rpartition(b"<")
        remainder = (bracket + tail)[:_CHUNK_BYTES]
        if references := _CELL_REFERENCE.findall(text):
            cell_count += len(references)
            columns.update(column for column, _ in references)
            last_row = max(last_row, *map(int, {row for _, row in references}))
    return cell_count, max(columns, key=lambda column: (len(column), column.upper())).decode().upper(), last_row


def _format_sheet_cell(cell: Any) -> str:
    if isinstance(cell, float) and cell.is_integer():
        # Excel stores 15 digits. Scientific notation marks a longer number as rounded, for the id check.
        return str(int(cell)) if abs(cell) < _EXCEL_INTEGER_LIMIT else f"{cell:.16E}"
    return cell.isoformat() if isinstance(cell, date) else str(cell)
