"""Render sections as a self-contained HTML page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from jinja2 import Environment, PackageLoader

from graphrec.common.arrays import Floats
from graphrec.common.rows import Rows
from graphrec.evaluation.reports.plots import Chart


class ReportData(Protocol):
    """The part of `Evaluation` that a report reads."""

    settings: dict[str, Any]
    tables: dict[str, Rows]
    user_means: dict[tuple[str, int], dict[str, Floats]]

    def readable(self) -> Rows: ...


@dataclass(frozen=True)
class ListItem:
    """A list entry, with `label` in bold and `detail` on a second line."""

    label: str
    text: str
    detail: str = ""


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    picture: Chart | None = None
    table: Rows | None = None
    points: Sequence[ListItem] = ()
    is_table_collapsed: bool = False


def write_page(path: Path, title: str, sections: Iterable[Section]) -> None:
    """Write `sections` to `path`. The first section is highlighted as the conclusion."""
    environment = Environment(loader=PackageLoader("graphrec.evaluation", "reports"), autoescape=True)
    page = environment.get_template("page.html.j2").render(title=title, sections=sections)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page, encoding="utf-8")
