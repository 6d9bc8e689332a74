"""A result table: a list of dicts that renders as HTML, and converts to CSV, JSON and pandas."""

import csv
import io
import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from html import escape
from typing import Any

lazy import pandas

# The prefix, after any apostrophes, of a cell that a spreadsheet evaluates. Both Python and DuckDB use this pattern.
_FORMULA = r"'*[=+\-@\t\r]"
_FORMULA_PATTERN = re.compile(_FORMULA)
ESCAPED_FORMULA = f"^'({_FORMULA})"  # the group is the original prefix, before `escape_formula`
_MIN_ONE_DECIMAL = 10
_MIN_FIXED_POINT = 1e-3


class Rows(list[dict[str, Any]]):
    """A result table: a list with one dict for each row. A notebook shows it as a table."""

    @property
    def columns(self) -> list[str]:
        """The keys of all the rows, in order of first appearance."""
        return list(dict.fromkeys(column for row in self for column in row))

    def to_pandas(self) -> pandas.DataFrame:
        """Convert the table for pandas, which must be installed.

        Returns:
            A DataFrame with the same rows and columns.

        Example:
            >>> from graphrec.common.rows import Rows
            >>> Rows([{"item": "i004", "score": 0.5}]).to_pandas().shape
            (1, 2)
        """
        return pandas.DataFrame(list(self))

    def to_json(self) -> str:
        """Write the table as JSON.

        Returns:
            An array with one object for each row. JSON has no NaN, so an undefined value is null.

        Example:
            >>> from graphrec.common.rows import Rows
            >>> print(Rows([{"score": float("nan")}]).to_json())
            [
              {
                "score": null
              }
            ]
        """
        rows = [{key: None if _is_non_finite(cell) else cell for key, cell in row.items()} for row in self]
        return json.dumps(rows, indent=2)

    def to_csv(self) -> str:
        """Write the table as CSV.

        Returns:
            The text, with a header. Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.

        Example:
            >>> from graphrec.common.rows import Rows
            >>> print(Rows([{"item": "=1+1", "score": 0.5}]).to_csv(), end="")
            item,score
            '=1+1,0.5
        """
        output = io.StringIO()
        writer = csv.DictWriter(output, self.columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows({key: _to_csv_cell(cell) for key, cell in row.items()} for row in self)
        return output.getvalue()

    def _repr_html_(self) -> str:
        columns = self.columns
        head = "".join(f"<th>{escape(column)}</th>" for column in columns)
        cells = ("".join(f"<td>{escape(format_cell(row.get(column)))}</td>" for column in columns) for row in self)
        body = "".join(f"<tr>{row}</tr>" for row in cells)
        return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def format_cell(cell: Any) -> str:
    """Format `cell` for display."""
    if cell is None or _is_non_finite(cell):
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, int):
        return f"{cell:,}"
    if isinstance(cell, float):
        return _format_float(cell)
    return ", ".join(map(format_cell, cell)) if isinstance(cell, list) else str(cell)


def _is_non_finite(cell: Any) -> bool:
    return isinstance(cell, float) and not math.isfinite(cell)


def _format_float(number: float) -> str:
    if abs(number) >= _MIN_ONE_DECIMAL:
        return f"{number:,.1f}"
    if 0 < abs(number) < _MIN_FIXED_POINT:
        return f"{number:.2e}"
    return f"{number:.4f}"


def _to_csv_cell(cell: Any) -> Any:
    if isinstance(cell, str):
        return escape_formula(cell)
    return None if _is_non_finite(cell) else cell


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it, or if it already looks escaped."""
    return "'" + text if _FORMULA_PATTERN.match(text) else text


def unescape_formula(text: str) -> str:
    return re.sub(ESCAPED_FORMULA, r"\1", text)


def group_rows(rows: Iterable[dict[str, Any]], *keys: str) -> dict[tuple[Any, ...], Rows]:
    groups: defaultdict[tuple[Any, ...], Rows] = defaultdict(Rows)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return dict(groups)
