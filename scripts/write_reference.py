"""Regenerate docs/reference/python.md and cli.md, after a change to a public docstring, signature or CLI option.

uv run python scripts/write_reference.py
"""

import inspect
import re
import textwrap
from annotationlib import Format
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import typer

import graphrec
from graphrec.cli import app
from graphrec.common.rows import Rows

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "docs" / "reference"
PYTHON_INTRODUCTION = """\
<!-- Generated from the docstrings by scripts/write_reference.py. Edit those, not this page. -->
# Python reference

Every example runs as a test, after `import graphrec`, in a directory with `orders.csv` (`customer_id`, `sku`,
`order_date`) and `products.csv` (`sku`, `name`, `stock`). `graph` is the result of `graphrec.connect()`, with both
files loaded and `md` published. `Rows` is the table that many calls return.
"""
CLI_INTRODUCTION = """\
<!-- Generated from the help texts by scripts/write_reference.py. Edit those, not this page. -->
# CLI reference

`graphrec COMMAND --help` prints the same text. Options that several commands have in common are listed once, under
[Shared options](#shared-options).
"""
# Only the fields and properties of these classes are public. Their methods are internal, and may change.
CLASSES_WITH_INTERNAL_METHODS = ("Interactions", "Weight")
DOCSTRING_SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises|Example):\n((?: .*\n|\n)*)", re.MULTILINE)
SECTION_ENTRY = re.compile(r"^([*\w][*\w, ]*): ", re.MULTILINE)
# A smaller group of options is repeated under each command, which is easier to read than a link.
MIN_SHARED_OPTION_COUNT = 5


def iter_public_api() -> Iterator[tuple[str, Any]]:
    """Yield each public function and class with its name, and after each class its public methods and properties."""
    exports = {name: getattr(graphrec, name) for name in graphrec.__all__} | {"Rows": Rows}
    for name in sorted(exports, key=lambda name: (inspect.isclass(exports[name]), name)):
        yield name, exports[name]
        if inspect.isclass(exports[name]):
            for member_name, member in vars(exports[name]).items():
                is_property = isinstance(member, property | cached_property)
                is_method = isinstance(member, FunctionType | staticmethod | classmethod)
                if member_name.startswith("_") or (is_method and name in CLASSES_WITH_INTERNAL_METHODS):
                    continue
                if is_property or is_method:
                    yield f"{name}.{member_name}", getattr(exports[name], member_name)


def format_signature(name: str, function: Any) -> str:
    """Return the signature of `function` without annotations, since its docstring describes the types."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function, annotation_format=Format.STRING).parameters.values()
        if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(parameters)}"


def format_docstring_section(match: re.Match[str]) -> str:
    heading, body = match[1], textwrap.dedent(match[2]).strip()
    if heading == "Example":
        return f"```pycon\n{body}\n```\n\n"
    if heading in ("Returns", "Yields"):
        return f"**{heading}:** {body}\n\n"
    entries = SECTION_ENTRY.sub(r"- `\1`: ", body)
    return f"**{heading}:**\n\n{entries}\n\n"


def render_python_reference() -> str:
    parts = [PYTHON_INTRODUCTION]
    for name, member in iter_public_api():
        if docstring := inspect.getdoc(member):
            parts.append(f"### {name}\n" if "." in name else f"## {name}\n")
            if inspect.isfunction(member):
                parts.append(f"`{format_signature(name, member)}`\n")
            parts.append(DOCSTRING_SECTION.sub(format_docstring_section, docstring + "\n").strip() + "\n")
    return "\n".join(parts)


def iter_command_contexts(command: Any, name: str, parent: Any = None) -> Iterator[Any]:
    """Yield a context for `command`, and then one for each visible subcommand, depth first in alphabetical order."""
    context = command.context_class(command, info_name=name, parent=parent)
    yield context
    for subcommand_name, subcommand in sorted(getattr(command, "commands", {}).items()):
        if not subcommand.hidden:
            yield from iter_command_contexts(subcommand, subcommand_name, context)


def get_command_name(context: Any) -> str:
    return f"{get_command_name(context.parent)} {context.info_name}" if context.parent else context.info_name


def format_parameter_rows(context: Any) -> list[str]:
    """Return a Markdown table row for each visible argument and option of the command of `context`."""
    records = filter(None, (parameter.get_help_record(context) for parameter in context.command.params))
    cells = ((f"`{syntax}`", " ".join(description.split())) for syntax, description in records)
    return [f"| {' | '.join(cell.replace('|', r'\|') for cell in row)} |" for row in cells]


def format_parameter_table(rows: Iterable[str]) -> str:
    return "\n".join(["| Parameter | Description |", "|---|---|", *rows, ""])


def find_shared_options(rows_by_command: dict[str, list[str]]) -> dict[str, list[str]]:
    """Return each large group of rows that the same commands share, keyed by a heading that names those commands."""
    commands_by_row = defaultdict(list)
    for command_name, rows in rows_by_command.items():
        for row in rows:
            commands_by_row[row].append(command_name.removeprefix("graphrec "))
    rows_by_heading = defaultdict(list)
    for row, command_names in commands_by_row.items():
        if len(command_names) > 1:
            rows_by_heading[f"Options of {', '.join(command_names)}"].append(row)
    return {heading: rows for heading, rows in rows_by_heading.items() if len(rows) >= MIN_SHARED_OPTION_COUNT}


def format_heading_link(heading: str) -> str:
    return f"[{heading}](#{heading.lower().replace(',', '').replace(' ', '-')})"


def render_cli_reference() -> str:
    contexts = {
        get_command_name(context): context for context in iter_command_contexts(typer.main.get_command(app), "graphrec")
    }
    rows_by_command = {name: format_parameter_rows(context) for name, context in contexts.items()}
    shared_options = find_shared_options(rows_by_command)
    shared_rows = {row for rows in shared_options.values() for row in rows}
    parts = [CLI_INTRODUCTION]
    for name, context in contexts.items():
        rows = rows_by_command[name]
        parts.append(f"{'###' if context.parent and context.parent.parent else '##'} {name}\n")
        parts.append(f"`{' '.join([name, *context.command.collect_usage_pieces(context)])}`\n")
        parts.append(inspect.cleandoc(context.command.help) + "\n")
        if specific_rows := [row for row in rows if row not in shared_rows]:
            parts.append(format_parameter_table(specific_rows))
        if links := [format_heading_link(heading) for heading, group in shared_options.items() if group[0] in rows]:
            parts.append(f"Also: {'; '.join(links)}.\n")
    parts.append("## Shared options\n")
    for heading, rows in shared_options.items():
        parts += [f"### {heading}\n", format_parameter_table(rows)]
    return "\n".join(parts)


RENDERERS = {"python.md": render_python_reference, "cli.md": render_cli_reference}

if __name__ == "__main__":
    for file_name, render_page in RENDERERS.items():
        (REFERENCE_DIRECTORY / file_name).write_text(render_page(), encoding="utf-8")
