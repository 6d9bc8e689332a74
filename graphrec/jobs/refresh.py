"""Compute degree, expertise, expertise mass and trend, and store them as node properties."""

import time
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, to_nullable_list
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.methods.registry import load_plugins
from graphrec.methods.temporal import TIME_SCALES
from graphrec.scoring.fitter import Fitter
from graphrec.storage.client import Client
from graphrec.storage.export import export_with_times
from graphrec.storage.metadata import State, require_metadata, update_metadata
from graphrec.storage.trends import compute_trends, write_trends
from graphrec.storage.writer import write_node_batches

type NodeProperties = dict[str, dict[str, Floats]]  # by "user" or "item", then by property name

CHECKSUM_PROPERTY = "seal"
TREND_PROPERTIES = {scale: f"trend_{scale}" for scale in TIME_SCALES}
INTEGER_PROPERTIES = ("degree", CHECKSUM_PROPERTY)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # odd, so the multiplication is invertible modulo 2**64


def get_node_ids(data: Interactions, kind: str) -> IdIndex:
    return data.users if kind == "user" else data.items


def compute_node_properties(data: Interactions) -> NodeProperties:
    load_plugins()
    fitter, trends = Fitter(data), compute_trends(data)
    users, items = {"degree": data.user_degree.astype(float)}, {"degree": data.item_degree.astype(float)}
    for measure in EXPERTISE_MEASURES:
        expertise = fitter.get_expertise(measure)
        users[f"expertise_{measure}"] = expertise.user_expertise
        items[f"expertise_mass_{measure}"] = expertise.item_sums
    for scale, name in TREND_PROPERTIES.items():
        items[name] = trends[scale].item_trends if trends else np.full(len(data.items), np.nan)
    users[CHECKSUM_PROPERTY] = compute_node_checksums(data.users, users)
    items[CHECKSUM_PROPERTY] = compute_node_checksums(data.items, items)
    return {"user": users, "item": items}


def compute_node_checksums(ids: IdIndex, columns: dict[str, Floats]) -> Floats:
    """Hash each node's id and values, so that a modified value is detectable even after the node's edges change."""
    checksums = np.array([zlib.crc32(id_.encode()) for id_ in ids], dtype=np.uint64)
    for name in sorted(columns.keys() - {CHECKSUM_PROPERTY}):
        bits = np.ascontiguousarray(columns[name], dtype=np.float64).view(np.uint64)
        checksums = (checksums ^ bits) * _HASH_MULTIPLIER
        checksums ^= checksums >> np.uint64(32)
    return (checksums >> np.uint64(32)).astype(float)


def refresh_properties(db: Client, data: Interactions | None = None) -> None:
    """Recompute and write every node property. Pass the complete graph as `data` to skip the export."""
    data = export_with_times(db) if data is None else data
    properties = compute_node_properties(data)
    # The names are recorded before the values are written, so that `detach` finds them after a crash.
    names = {db.schema.get_property_name(name) for columns in properties.values() for name in columns}
    names |= set(require_metadata(db).properties)
    update_metadata(db, state=State.REFRESHING, input_checksum=None, properties=sorted(names))
    for kind, columns in properties.items():
        _write_properties(db, kind, list(get_node_ids(data, kind)), columns)
    write_trends(db, data)
    update_metadata(db, state=State.READY, **build_refresh_metadata(data))


def _write_properties(db: Client, kind: str, ids: list[str], columns: dict[str, Floats]) -> None:
    query = db.render_query("jobs/write_properties", kind=kind, names=tuple(columns))

    def write_batch(batch: slice) -> None:
        cells = [to_nullable_list(column[batch], name in INTEGER_PROPERTIES) for name, column in columns.items()]
        db.write_batch(query, ids=ids[batch], columns=cells)

    write_node_batches(db, f"Writing {kind} degree and expertise", len(ids), write_batch)


def build_refresh_metadata(data: Interactions) -> dict[str, Any]:
    """Return the `Metadata` fields that record a refresh from `data`."""
    return {
        "has_checksums": True,
        "checksum": data.checksum,
        "edge_count": len(data),
        "measures": list(EXPERTISE_MEASURES),
        "refreshed_at": int(time.time()),
    }


def read_node_properties(db: Client, data: Interactions, measures: Sequence[str]) -> NodeProperties:
    """Read the stored properties of the nodes of `data`, for `measures`. A missing or non-numeric value is NaN."""
    user_names = [f"expertise_{measure}" for measure in measures]
    item_names = [*(f"expertise_mass_{measure}" for measure in measures), *TREND_PROPERTIES.values()]
    properties = {}
    for kind, kind_names in (("user", user_names), ("item", item_names)):
        ids, names = get_node_ids(data, kind), ("degree", *kind_names, CHECKSUM_PROPERTY)
        values = np.full((len(ids) + 1, len(names)), np.nan)  # nodes newer than `data` have index -1, the extra row
        if records := list(db.stream_records(db.render_query("jobs/read_properties", kind=kind, names=names))):
            values[ids.get_indices(id_ for id_, _ in records)] = np.array([cells for _, cells in records], dtype=float)
        properties[kind] = dict(zip(names, values[:-1].T, strict=True))
    return properties
