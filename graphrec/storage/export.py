"""Export the graph to `Interactions`, or stream it to a file."""

import math
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.common.progress import show_progress
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import EDGE_VALUES, Interactions
from graphrec.io.writers import EDGE_COLUMNS, write_rows
from graphrec.storage.client import Client
from graphrec.storage.trends import is_dated

TIME_COLUMNS = ("time", "last_time")


class Snapshot(NamedTuple):
    """The graph, with each user's edge count and write counter as read just before that user's edges."""

    data: Interactions
    edge_counts: Ints
    write_counts: Ints
    read_at: int  # the start time of the export


def export_interactions(db: Client, values: Sequence[str] = (), properties: Iterable[str] = ()) -> Interactions:
    return read_snapshot(db, values, properties).data


def export_with_times(db: Client) -> Interactions:
    return export_interactions(db, get_time_columns(db))


def get_time_columns(db: Client) -> tuple[str, ...]:
    """Return the time columns to export: none for an undated graph, which is faster to read without them."""
    return TIME_COLUMNS if is_dated(db) else ()


def read_snapshot(db: Client, values: Sequence[str] = (), properties: Iterable[str] = ()) -> Snapshot:
    """Read every user, item, edge, hint and reject, with the edge `values` and the item `properties`."""
    read_at, property_names = int(time.time()), list(properties)
    item_codes: defaultdict[str, int] = defaultdict(count().__next__)  # an app may add an item during the export
    item_columns: list[dict[str, Any]] = [{} for _ in range(len(property_names) + 1)]  # the titles come first
    for item_id, *cells in _stream_items(db, property_names):
        item_codes[item_id]
        for column, cell in zip(item_columns, cells, strict=True):
            if cell is not None:
                column[item_id] = cell
    user_ids, counters, edge_item_codes = [], array("q"), array("i")
    edge_columns = {name: array("d") for name in values}
    with show_progress("Reading the graph"):
        for user_id, edge_count, write_count, item_ids, *cells in _stream_users(db, values):
            user_ids.append(user_id)
            counters.extend((len(item_ids), edge_count, write_count))
            edge_item_codes.extend(map(item_codes.__getitem__, item_ids))
            for edge_column, user_values in zip(edge_columns.values(), cells, strict=True):
                edge_column.extend(user_values)
    (users, user_indices), (items, item_indices) = IdIndex.from_values(user_ids), IdIndex.from_values(item_codes)
    user_counters = np.asarray(counters).reshape(-1, 3)
    edge_user, edge_item = np.repeat(user_indices, user_counters[:, 0]), item_indices[np.asarray(edge_item_codes)]
    data = Interactions.from_rows(users, items, edge_user, edge_item, **_drop_empty_columns(edge_columns))
    titles, *property_columns = item_columns
    data = replace(data, titles=titles, item_properties=dict(zip(property_names, property_columns, strict=True)))
    data = data.with_roles(_read_role(db, data, "hint"), _read_role(db, data, "reject"))
    edge_counts, write_counts = user_counters[np.argsort(user_indices), 1:].T
    return Snapshot(data, edge_counts, write_counts, read_at)


def _drop_empty_columns(columns: Mapping[str, Any]) -> dict[str, Floats]:
    arrays = {name: np.asarray(column, dtype=float) for name, column in columns.items()}
    return {name: column for name, column in arrays.items() if not np.isnan(column).all()}


def _read_role(db: Client, data: Interactions, role: str) -> Interactions | None:
    """Read the pairs with `role` among the users and items of `data`. Other nodes are newer than the export."""
    if not (rows := [row for row in _stream_role(db, role) if row[0] in data.users and row[1] in data.items]):
        return None
    user_ids, item_ids, times, ratings = zip(*rows, strict=True)
    user_indices, item_indices = data.users.get_indices(user_ids), data.items.get_indices(item_ids)
    values = _drop_empty_columns({"time": times, "rating": ratings})
    return Interactions.from_rows(data.users, data.items, user_indices, item_indices, **values)


def _stream_role(db: Client, role: str) -> Iterator[Any]:
    """Yield the user, item, time and rating of each pair with `role`, which is "hint" or "reject"."""
    if db.schema.hints if role == "hint" else db.schema.rejects or db.schema.min_rating is not None:
        yield from db.stream_records(db.render_query(f"jobs/export_{role}s"))


def _stream_items(db: Client, properties: list[str]) -> Iterator[Any]:
    return db.stream_records(db.render_query("jobs/export_items", count=len(properties)), properties=properties)


def _stream_users(db: Client, values: Sequence[str]) -> Iterator[Any]:
    return db.stream_records(db.render_query("jobs/export_edges", values=tuple(values)))


def _iter_edge_rows(db: Client) -> Iterator[tuple[Any, ...]]:
    """Yield the user, item, edge values and item title of each edge, with one user's edges in memory at a time."""
    titles = {item: title for item, title in _stream_items(db, []) if title is not None}
    for user, _, _, items, *values in _stream_users(db, EDGE_VALUES):
        columns = (
            [None if math.isnan(cell) else EDGE_COLUMNS[name](cell) for cell in cells]
            for name, cells in zip(EDGE_VALUES, values, strict=True)
        )
        yield from zip(repeat(user), items, *columns, map(titles.get, items), strict=False)


def export_to_file(db: Client, path: str | Path) -> int:
    """Stream the graph to `path`, and return the row count. With hints or rejects, a last column holds the role."""
    role_rows = [
        (user, item, None, rating, timestamp, timestamp, None, role)
        for role in ("hint", "reject")
        for user, item, timestamp, rating in _stream_role(db, role)
    ]
    columns, edge_rows = EDGE_COLUMNS | {"title": str}, _iter_edge_rows(db)
    if not role_rows:
        return write_rows(path, columns, edge_rows)
    return write_rows(path, columns | {"event": str}, chain(((*row, "edge") for row in edge_rows), role_rows))
