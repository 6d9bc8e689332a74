"""Build a complete store with Neo4j's offline importer, while the current store keeps serving."""

import csv
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from graphrec.common.arrays import to_nullable_list
from graphrec.common.progress import show_progress
from graphrec.data.interactions import Interactions
from graphrec.jobs.refresh import INTEGER_PROPERTIES, build_refresh_metadata, compute_node_properties, get_node_ids
from graphrec.server.java import run_admin_tool
from graphrec.server.managed import ManagedServer
from graphrec.storage.metadata import SCHEMA_VERSION, State, encode_metadata
from graphrec.storage.schema import Schema
from graphrec.storage.writer import FLOAT_VALUES, STORED_VALUES, iter_batches

_CSV_TYPES = {int: "long", bool: "boolean", str: "string", list: "string[]"}


def build_store(server: ManagedServer, directory: Path, data: Interactions, tombstones: dict[str, int]) -> None:
    """Build a store of `data` and `tombstones` in `directory`. Its writes are paused, as it has no constraints yet."""
    metadata = encode_metadata(schema_version=SCHEMA_VERSION, is_owned=True, **build_refresh_metadata(data))
    metadata |= encode_metadata(state=State.CLEARING, paused_from=State.LOADING)
    header = ["key", "at:long", *(f"{name}:{_CSV_TYPES[type(value)]}" for name, value in metadata.items())]
    cells = [";".join(value) if isinstance(value, list) else str(value).lower() for value in metadata.values()]
    _write_csv(directory / "meta.csv", header, [["meta", None, *cells], *tombstones.items()])
    _write_csv(directory / "lock.csv", ["key"], [["lock"]])
    _write_nodes(directory, data)
    names = [name for name in STORED_VALUES if name in data.values]
    header = [f"{name}:{'double' if name in FLOAT_VALUES else 'long'}" for name in names]
    _write_csv(directory / "edges.csv", [":START_ID(user)", ":END_ID(item)", *header], _iter_edge_rows(data, names))
    is_multiline = not all(map(str.isprintable, (*data.users, *data.items, *data.titles.values(), *tombstones)))
    with show_progress("Building the new store"):
        run_admin_tool(
            directory,
            server.version,
            *("database", "import", "full", "neo4j", "--id-type=integer", "--max-off-heap-memory=512m"),
            f"--multiline-fields={str(is_multiline).lower()}",
            # Neo4j 2026 requires a directory component in each path.
            *("--nodes=User=./user.csv", "--nodes=Item=./item.csv", "--nodes=Graphrec=./meta.csv"),
            *("--nodes=GraphrecLock=./lock.csv", "--relationships=COLLECTED=./edges.csv"),
        )


def _write_nodes(directory: Path, data: Interactions) -> None:
    for kind, properties in compute_node_properties(data).items():
        ids = list(get_node_ids(data, kind))
        columns: dict[str, Iterable[Any]] = {f":ID({kind})": range(len(ids)), "id": ids, "display_name": ids}
        if kind == "item":
            columns["title"] = map(data.titles.get, ids)
            columns["display_name"] = (data.titles.get(id_, id_) for id_ in ids)
        for name, values in properties.items():
            csv_type = "long" if name in INTEGER_PROPERTIES else "double"
            columns[f"{Schema().get_property_name(name)}:{csv_type}"] = to_nullable_list(values, csv_type == "long")
        _write_csv(directory / f"{kind}.csv", list(columns), zip(*columns.values(), strict=True))


def _iter_edge_rows(data: Interactions, names: list[str]) -> Iterator[tuple[Any, ...]]:
    for batch in iter_batches("Writing edges", len(data), 200_000):
        values = (to_nullable_list(data.values[name][batch], integers=name not in FLOAT_VALUES) for name in names)
        yield from zip(data.edge_user[batch].tolist(), data.edge_item[batch].tolist(), *values, strict=True)


def _write_csv(path: Path, header: list[str], rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        writer.writerows(rows)
