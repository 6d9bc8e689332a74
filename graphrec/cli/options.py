"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


DataArgument = Annotated[Path | None, typer.Argument(help="A data file. By default, the graph.")]
FormatOption = Annotated[Format, typer.Option("--format", help="The output format.")]
MethodOption = Annotated[
    str | None, typer.Option("--method", "-m", help="NAME or NAME:KEY=VALUE,... See `graphrec methods`.")
]
MethodsOption = Annotated[
    list[str] | None, typer.Option("--method", "-m", help="NAME or NAME:KEY=VALUE,... Repeatable.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Activate a version that fails the quality gate.")]
KOption = Annotated[int, typer.Option("-k", help="The list length.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The random seed.")]
ThreadsOption = Annotated[int | None, typer.Option(min=1, help="Threads for scoring.  [default: one per core]")]
SchedulerOption = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Score on this Dask cluster.")]


def _create_column_option(description: str) -> Any:
    return Annotated[
        str | None, typer.Option(metavar="COLUMN", help=f"{description}: a column name or 1-based position.")
    ]


def create_option_group(name: str, options: dict[str, Any]) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds `options` to a command, and passes those that are set as the dict `name`."""

    def add_options(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            group = {key: value for key in options if (value := arguments.pop(key)) is not None}
            command(**arguments, **{name: group})

        keyword_only = inspect.Parameter.KEYWORD_ONLY
        command_parameters = [
            parameter.replace(kind=keyword_only)
            for parameter in inspect.signature(command).parameters.values()
            if parameter.name != name
        ]
        group_parameters = [
            inspect.Parameter(key, keyword_only, default=None, annotation=annotation)
            for key, annotation in options.items()
        ]
        run_command.__signature__ = inspect.Signature(command_parameters + group_parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in command_parameters + group_parameters
        }
        return run_command

    return add_options


add_read_options = create_option_group(
    "read_options",
    {
        "user_col": _create_column_option("The user"),
        "item_col": _create_column_option("The item"),
        "rating_col": _create_column_option("The rating"),
        "time_col": _create_column_option("The time"),
        "count_col": _create_column_option("The row's interaction count"),
        "quantity_col": _create_column_option("The quantity, summed per user-item pair"),
        "title_col": _create_column_option("The item's title"),
        "event_col": _create_column_option("The event type"),
        "label_col": _create_column_option("The label (1 positive, 0 negative, -1 dislike)"),
        "order_col": _create_column_option("The order id"),
        "status_col": _create_column_option("The order status, such as paid, refunded or cancelled"),
        "event": Annotated[
            list[str] | None,
            typer.Option(
                metavar="NAME=ROLE", help="The role of an event or status: edge, hint, reject or ignore. Repeatable."
            ),
        ],
        "items": Annotated[Path | None, typer.Option(help="A file of item ids, titles and other properties.")],
        "items_id_col": _create_column_option("The id in the --items file"),
        "items_title_col": _create_column_option("The title in the --items file"),
        "items_columns": Annotated[
            str | None, typer.Option(metavar="NAMES", help="Names for the --items file's columns: item,title,genres.")
        ],
        "items_header": Annotated[
            bool | None, typer.Option("--items-header/--no-items-header", help="As --header, for the --items file.")
        ],
        "items_sheet": Annotated[str | None, typer.Option(help="As --sheet, for the --items file.")],
        "layout": Annotated[str | None, typer.Option(help="The file layout: edges, lists, baskets or matrix.")],
        "separator": Annotated[str | None, typer.Option(help="The delimiter: tab, space or a character.")],
        "missing_id": Annotated[
            list[str] | None, typer.Option(metavar="TEXT", help="An id to treat as a missing value. Repeatable.")
        ],
        "float_ids": Annotated[str | None, typer.Option(help="Read the id 501.0 as 501 (whole) or unchanged (text).")],
        "rounded_ids": Annotated[
            str | None,
            typer.Option(help="If a spreadsheet rounded an id, as in 9.78E+12: stop (default) or skip the row."),
        ],
        "time_format": Annotated[str | None, typer.Option(help="The strptime format, such as %d/%m/%Y.")],
        "min_rating": Annotated[float | None, typer.Option(help="A pair rated below this is a reject, not an edge.")],
        "encoding": Annotated[str | None, typer.Option(help="The text encoding.  [default: utf-8]")],
        "sheet": Annotated[str | None, typer.Option(help="The sheet of a workbook.")],
        "header": Annotated[
            bool | None, typer.Option("--header/--no-header", help="Whether the first row is a header.")
        ],
    },
)

_FILTER_OPTIONS = {
    "exclude": Annotated[list[str] | None, typer.Option(metavar="ITEM", help="Exclude this item. Repeatable.")],
    "allow": Annotated[list[str] | None, typer.Option(metavar="ITEM", help="Allow only these items. Repeatable.")],
    "where": Annotated[
        list[str] | None, typer.Option(help="Filter items by property, such as 'size=S', 'brand!=X' or 'stock>=1'.")
    ],
}
add_filter_options = create_option_group("filters", _FILTER_OPTIONS)
add_rule_options = create_option_group(
    "rules",
    {
        "exclude": Annotated[Path | None, typer.Option(metavar="FILE", help="Items to exclude, one per line.")],
        "allow": Annotated[Path | None, typer.Option(metavar="FILE", help="The only items to recommend.")],
        "where": _FILTER_OPTIONS["where"],
        "active_within": Annotated[
            str | None, typer.Option(metavar="90d", help="Only items with an edge within this time of the newest edge.")
        ],
        "history_window": Annotated[
            str | None, typer.Option(metavar="180d", help="Use only this most recent period of each user's history.")
        ],
        "again": Annotated[
            bool | None, typer.Option("--again/--no-again", help="Also recommend items in the user's history.")
        ],
        "cap": Annotated[
            list[str] | None, typer.Option(metavar="PROPERTY=N", help="At most N items of a list share a value.")
        ],
        "attributes": Annotated[
            list[str] | None,
            typer.Option(metavar="PROPERTY", help="Score cold-start items by this property, or by the words of title."),
        ],
        "new_share": Annotated[
            float | None, typer.Option(help="The list fraction for cold-start items.  [default: 0.1 with --attributes]")
        ],
    },
)
