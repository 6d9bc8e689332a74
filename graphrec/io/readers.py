"""Read interactions and item metadata from any supported source."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Protocol, Unpack, runtime_checkable

import numpy as np
lazy import networkx as nx
lazy import pandas
lazy from scipy.sparse import sparray, spmatrix

from graphrec.data.events import Role
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError
from graphrec.io.edges import IGNORED_EVENT_REASON, read_edges
from graphrec.io.items import ItemFile, read_items
from graphrec.io.options import ReadOptions, check_options, reject_unused_options
lazy from graphrec.data.networkx import from_networkx


@runtime_checkable
class InteractionStore(Protocol):
    """A database that holds interactions, such as `Graph`."""

    def interactions(self, properties: Iterable[str] = ()) -> Interactions: ...


type InMemoryEdges = pandas.DataFrame | sparray[Any] | spmatrix[Any] | nx.Graph[Any] | Interactions
type EdgeSource = str | os.PathLike[str] | InMemoryEdges | InteractionStore


def read(source: EdgeSource, properties: Iterable[str] = (), **options: Unpack[ReadOptions]) -> Interactions:
    """Read interactions into memory, with no server.

    Args:
        source: A file, "-" for standard input, a DataFrame, a sparse users × items matrix, a NetworkX graph, or a
            `Graph`.
        properties: The item properties to read from a `Graph`.
        **options: The command line's reading options, as keywords. `user_col`, `item_col`, `rating_col`, `time_col`,
            `count_col`, `quantity_col`, `title_col`, `event_col`, `label_col`, `order_col` and `status_col` each take
            a name, a position from 1, or "none". `event` gives events and order statuses their roles, as in
            `{"view": "hint"}`. `items` is a file or DataFrame of titles and properties, which `items_id_col`,
            `items_title_col`, `items_columns`, `items_header` and `items_sheet` describe. The others are `layout`,
            `separator`, `missing_id`, `float_ids`, `rounded_ids`, `time_format`, `min_rating`, `encoding`, `sheet` and
            `header`.

    Returns:
        The users, items and edges. Rows that repeat a user and an item become one edge.

    Example:
        >>> data = graphrec.read("orders.csv", items="products.csv")
        >>> "u004" in data.users, "i004" in data.titles
        (True, True)
    """
    return read_sources([source], properties, options)[0]


def read_sources(sources: Sequence[Any], properties: Iterable[str], options: ReadOptions) -> list[Interactions]:
    """Read `sources`, the parts of one data set. Each of `options` must apply to at least one of them."""
    parts, item_file = _read_parts(sources, list(properties), options)
    for part in parts:
        if not len(part):
            raise _build_no_edges_error(part)
    if item_file and not any(id_ in part.items for part in parts for id_ in item_file.ids):
        raise InputError(
            t"No id in {item_file.name} is an item of the edges: it has {item_file.ids[:3]}, and they have "
            t"{list(parts[0].items)[:3]}. Use the same ids in both, select the id column with "
            t"--items-id-col, or pass --float-ids whole if they differ only by '.0'."
        )
    return [_apply_item_file(part, item_file) for part in parts]


def read_changes(source: EdgeSource | None, **options: Unpack[ReadOptions]) -> Interactions:
    """Read data to add to a graph. Unlike `read`, it may return no edges; `dropped_rows` then gives the reasons.

    If `source` is None, the result has only the ids, titles and properties of the `items` option.
    """
    (part,), item_file = _read_parts([source], [], options)
    return _apply_item_file(part, item_file)


def read_for_load(source: EdgeSource | None, replace: bool, **options: Unpack[ReadOptions]) -> Interactions:
    """Read the edges of `source`, or only the item file if `source` is None and `replace` is false."""
    if source is not None:
        return read(source, **options).compact()
    if replace or options.get("items") is None:
        raise InputError(t"There are no edges to load. Pass an edge file, or pass --items without --replace.")
    return read_changes(None, **options)


def _read_parts(
    sources: Sequence[Any], properties: list[str], options: ReadOptions
) -> tuple[list[Interactions], ItemFile | None]:
    check_options(options)
    results = [_read_source(source, properties, options) for source in sources]
    parts, used_options = [part for part, _ in results], {"items"}.union(*(names for _, names in results))
    item_file = None
    if options.get("items") is not None:
        item_file = read_items(options, [part.items for part in parts])
        used_options |= item_file.used_options
    reject_unused_options(options, used_options)
    return [part.apply_min_rating(options.get("min_rating")) for part in parts], item_file


def _apply_item_file(data: Interactions, item_file: ItemFile | None) -> Interactions:
    if item_file is None:
        return data
    titles, properties = data.titles | item_file.titles, data.item_properties | item_file.properties
    return replace(data, titles=titles, item_properties=properties).with_catalog(frozenset(item_file.ids))


def _read_source(source: Any, properties: list[str], options: ReadOptions) -> tuple[Interactions, set[str]]:
    """Return the edges of `source`, and the names of the options that apply to it."""
    if source is None:
        return Interactions.create_empty(), set()
    used_options = {"min_rating"}
    if isinstance(source, Interactions):
        return source, used_options
    if isinstance(source, InteractionStore):
        return source.interactions(properties), used_options
    if hasattr(source, "is_multigraph"):
        return from_networkx(source), used_options
    if hasattr(source, "tocoo"):
        return _convert_matrix(source), used_options
    data, table_options = read_edges(source, options)
    return data, used_options | table_options


def _build_no_edges_error(data: Interactions) -> InputError:
    if data.hints or IGNORED_EVENT_REASON in data.dropped_rows or (data.rejects and not data.dropped_rows):
        return InputError(
            t"The data has no edges, since no event type or status has the edge role. Set one with --event, "
            t"as in view=edge, or pass --event-col none and --status-col none to make every row an edge."
        )
    if not data.dropped_rows:
        return InputError("The data has no edges. It needs rows with both a user and an item.")
    reasons = " and ".join(f"{count:,} {reason}" for reason, count in data.dropped_rows.items())
    remedy = t"Lower --min-rating." if "rated" in reasons else t"Check the columns that were read, and their options."
    return InputError(t"The data has no edges, since every row was dropped: {reasons}. {remedy}")


def _convert_matrix(matrix: Any) -> Interactions:
    """Use row and column numbers as ids. A positive entry is a rated edge, a negative one a reject; NaN is skipped."""
    entries = matrix.tocoo()
    is_nonzero = np.abs(values := entries.data.astype(np.float64)) > 0
    ratings, rows, columns = values[is_nonzero], entries.row[is_nonzero], entries.col[is_nonzero]
    (users, user_indices), (items, item_indices) = (IdIndex.from_values(range(size)) for size in entries.shape)
    roles = {"role": np.where(ratings < 0, float(Role.REJECT), float(Role.EDGE))} if (ratings < 0).any() else {}
    return Interactions.from_rows(users, items, user_indices[rows], item_indices[columns], rating=ratings, **roles)
