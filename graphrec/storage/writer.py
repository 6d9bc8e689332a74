"""Write interactions and item data over Bolt, in transactions small enough for any server's heap."""

import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from enum import StrEnum
from itertools import batched

import numpy as np

from graphrec.common.arrays import Ints, to_nullable_list
from graphrec.common.progress import show_progress
from graphrec.data.interactions import EDGE_VALUES, Interactions
from graphrec.pipeline.filters import has_only_text
from graphrec.storage.client import MAX_WRITERS, Client, Record
from graphrec.storage.metadata import require_metadata, update_metadata
lazy from graphrec.pipeline.recommender import Recommender

NODES_PER_BATCH = 10_000
EDGES_PER_BATCH = 20_000
STORED_VALUES = (*EDGE_VALUES, "quantity")
FLOAT_VALUES = ("rating", "quantity")


class WriteMode(StrEnum):
    CREATE = "create"  # for a graph without edges; much cheaper than a merge
    MERGE = "merge"  # combine the values of an existing pair with the stored ones
    OVERWRITE = "overwrite"  # replace the stored values


def iter_batches(description: str, total: int, size: int) -> Iterator[slice]:
    """Yield slices of `size` that cover `total` elements, and show progress under `description`."""
    with show_progress(description, total) as advance:
        for start in range(0, total, size):
            stop = min(start + size, total)
            yield slice(start, stop)
            advance(stop - start)


def write_node_batches(db: Client, description: str, total: int, write: Callable[[slice], object]) -> None:
    """Call `write` for each batch of `total` nodes. Batches are disjoint, so they are written concurrently."""
    size = db.limit_batch_size(NODES_PER_BATCH)
    batches = (slice(start, min(start + size, total)) for start in range(0, total, size))
    with show_progress(description, total) as advance, ThreadPoolExecutor(db.writer_count) as pool:
        # Submit one batch per writer at a time, so that no batch starts after a failure.
        for group in batched(batches, db.writer_count, strict=False):
            list(pool.map(write, group))
            advance(group[-1].stop - group[0].start)


def _write_ids(db: Client, description: str, query: str, ids: list[str]) -> None:
    write_node_batches(db, description, len(ids), lambda batch: db.run_write(query, ids=ids[batch]))


def write_edges(db: Client, data: Interactions, mode: WriteMode) -> None:
    """Write the nodes, item properties, edges, rejects and hints of `data`."""
    for kind, ids in (("user", data.users), ("item", data.items)):
        _write_ids(db, f"Writing {kind}s", db.render_query("load/merge_nodes", kind=kind), list(ids))
    write_item_properties(db, data)
    query = db.render_query(f"load/{mode}_edges")
    with show_progress("Writing edges", len(data)) as advance, ThreadPoolExecutor(db.writer_count) as pool:

        def write_tile(edges: Ints) -> None:
            for start in range(0, len(edges), EDGES_PER_BATCH):
                batch = edges[start : start + EDGES_PER_BATCH]
                db.run_write(query, **_encode_edges(data, batch))
                advance(len(batch))

        for tiles in iter_disjoint_tiles(data):
            list(pool.map(write_tile, tiles))
    if mode is not WriteMode.CREATE:
        db.run_write(db.render_query("load/resolve_role_conflicts"))
    write_roles(db, data)


def iter_disjoint_tiles(data: Interactions) -> Iterator[list[Ints]]:
    """Yield groups of tiles, as edge indices. A group's tiles share no node, so their writers rarely block.

    Commit time grows with the number of nodes changed, and a square tile of the user-item matrix changes the fewest.
    """
    grid_size = MAX_WRITERS * math.ceil(math.sqrt(len(data) / EDGES_PER_BATCH) / MAX_WRITERS)
    if not grid_size:
        return
    row, column = (
        ((np.cumsum(degree) - degree) * grid_size // len(data)).astype(np.int32)[node]
        for degree, node in ((data.user_degree, data.edge_user), (data.item_degree, data.edge_item))
    )
    edge_diagonals = (column - row) % grid_size
    for diagonal in range(grid_size):
        edges = np.flatnonzero(edge_diagonals == diagonal)
        yield np.split(edges, np.flatnonzero(np.diff(row[edges])) + 1)


def _encode_edges(data: Interactions, edges: Ints) -> Record:
    """Return the query parameters for `edges` in CSR form, so that the server looks up each node once."""
    user_indices, starts = np.unique(data.edge_user[edges], return_index=True)
    item_indices, positions = np.unique(data.edge_item[edges], return_inverse=True)
    return {
        "users": data.users.get_ids(user_indices),
        "items": data.items.get_ids(item_indices),
        "starts": [*starts.tolist(), len(edges)],
        "item": positions.tolist(),
        "names": [name for name in STORED_VALUES if name in data.values],
    } | _encode_values(data, edges)


def _encode_values(data: Interactions, edges: Ints | slice) -> Record:
    """Return a list for each of `STORED_VALUES` that `data` has, and None for the others."""
    return dict.fromkeys(STORED_VALUES) | {
        name: to_nullable_list(column[edges], integers=name not in FLOAT_VALUES)
        for name, column in data.values.items()
        if name in STORED_VALUES
    }


def encode_pairs(data: Interactions, edges: slice) -> Record:
    return {"users": data.users.get_ids(data.edge_user[edges]), "items": data.items.get_ids(data.edge_item[edges])}


def write_roles(db: Client, data: Interactions) -> None:
    """Write the rejects and hints of `data`, and store its `min_rating` for later inputs and events."""
    for role, pairs in (("rejects", data.rejects), ("hints", data.hints)):
        if pairs:
            query = db.render_query(f"load/merge_{role}")
            for batch in iter_batches(f"Writing {role}", len(pairs), NODES_PER_BATCH):
                db.run_write(query, **encode_pairs(pairs, batch), **_encode_values(pairs, batch))
    if data.min_rating is not None:
        update_metadata(db, min_rating=data.min_rating)


def write_item_properties(db: Client, data: Interactions) -> None:
    """Write the catalog, titles and item properties. An empty cell removes the property, so none goes stale."""
    _write_ids(db, "Writing the catalog", db.render_query("load/merge_catalog_items"), sorted(data.catalogue))
    columns = data.item_properties
    items = list(dict.fromkeys(item for values in (data.titles, *columns.values()) for item in values))
    for batch in iter_batches("Writing titles", len(items), NODES_PER_BATCH):
        rows = [
            [item, data.titles.get(item), {name: values[item] for name, values in columns.items() if item in values}]
            for item in items[batch]
        ]
        db.run_write(db.render_query("load/write_item_properties"), items=rows)
    if columns:
        text_properties = set(require_metadata(db).text_properties) - columns.keys()
        text_properties |= {name for name, values in columns.items() if has_only_text(values.values())}
        update_metadata(db, text_properties=sorted(text_properties))


def iter_item_attributes(recommender: Recommender) -> Iterator[tuple[str, list[str]]]:
    """Yield each item id with its attribute names, if `recommender` has attributes."""
    if (attributes := recommender.attributes) is not None:
        for index, item in enumerate(recommender.data.items):
            yield item, [attributes.names[attribute] for attribute in attributes.item_attributes[index]]


def write_attributes(db: Client, attributes: Mapping[str, set[str]]) -> None:
    """Make the attribute nodes match `attributes`, by item id. They are for Neo4j Browser; no list depends on them."""
    stored = {item: set(names) for item, names in db.stream_records(db.render_query("attributes/read_attributes"))}
    changes = [
        [item, sorted(attributes.get(item, ()))]
        for item in sorted(attributes.keys() | stored.keys())
        if attributes.get(item, set()) != stored.get(item, set())
    ]
    for batch in iter_batches("Writing attributes", len(changes), NODES_PER_BATCH // 5):
        db.run_write(db.render_query("attributes/write_attributes"), items=changes[batch])
    if changes:
        db.run_write(db.render_query("attributes/delete_unused"))


def delete_all(db: Client, query: str) -> None:
    """Repeat `query`, which deletes up to $limit elements, until it deletes none."""
    with show_progress("Deleting"):
        while db.run_write(query, limit=EDGES_PER_BATCH)[0]["deleted"]:
            pass
