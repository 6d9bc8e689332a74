"""Output formatting. Results go to stdout and notices to stderr. Control characters in user data are escaped."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import typer
lazy from rich.cells import cell_len

from graphrec.cli.options import Format
from graphrec.common.rows import Rows, format_cell
lazy from graphrec.jobs.verify import Verification

MAX_PRINTED_MISMATCHES = 20
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str) -> str:
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_notice(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_notice(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


def print_rows(rows: Iterable[dict[str, Any]], format_: Format = Format.table, title: str | None = None) -> None:
    table = Rows(rows)
    if format_ is Format.json:
        print(table.to_json())
    elif format_ is Format.csv:
        # A file or a pipe receives the exact values, so that ids can be joined on.
        print((Rows(map(_escape_row, table)) if sys.stdout.isatty() else table).to_csv(), end="")
    else:
        if title:
            print(f"\n{escape_control_characters(title)}")
        _print_table(table)


def _escape_row(row: Mapping[str, Any]) -> dict[str, Any]:
    return {
        escape_control_characters(key): escape_control_characters(cell) if isinstance(cell, str) else cell
        for key, cell in row.items()
    }


def print_record(record: Mapping[str, Any], format_: Format) -> None:
    if format_ is Format.json:
        print(json.dumps(record, indent=2))
    elif format_ is Format.csv:
        print_rows([dict(record)], format_)
    else:
        record = _escape_row(record)
        width = max(map(len, record))
        for key, cell in record.items():
            print(f"{key:{width}}  {escape_control_characters(format_cell(cell))}".rstrip())


def print_status(result: Mapping[str, Any], format_: Format) -> None:
    """Print the scalar values of `result`, and then its models as a table."""
    if format_ is Format.json:
        print_record(result, format_)
        return
    print_record({key: value for key, value in result.items() if not isinstance(value, list | dict)}, format_)
    if result.get("models"):
        print()
        print_rows(result["models"], format_)


def print_verification(result: Verification, format_: Format = Format.table) -> None:
    print_rows(result.checks, format_)
    if result.stale:
        print_notice("Stale: the edges have changed since expertise was written. Run `graphrec refresh`.")
    for name in result.stale_models:
        print_notice(
            f"Stale: the graph has changed since model {name!r} was published, so only its checksums were verified."
        )
    if result.drift:
        print_notice(f"Drift: {len(result.drift):,} results differ, within the tolerance for concurrent writes.")
    for mismatch in result.mismatches[:MAX_PRINTED_MISMATCHES]:
        print_notice(f"Mismatch: {mismatch}")
    if not result.ok:
        raise typer.Exit(1)


def _print_table(rows: Rows) -> None:
    """Print `rows` in aligned columns, without truncation or wrapping, so that ids can be copied."""
    padded_columns = []
    for column in rows.columns:
        cells = [row.get(column) for row in rows]
        texts = [escape_control_characters(text) for text in (column, *map(format_cell, cells))]
        if any(texts[1:]):
            width = max(map(cell_len, texts))
            texts.insert(1, "-" * width)
            is_numeric = any(isinstance(cell, int | float) and not isinstance(cell, bool) for cell in cells)
            paddings = [" " * (width - cell_len(text)) for text in texts]
            padded_columns.append(
                [
                    padding + text if is_numeric else text + padding
                    for padding, text in zip(paddings, texts, strict=True)
                ]
            )
    for line in zip(*padded_columns, strict=True):
        print("  ".join(line).rstrip())
