"""Read and restore the fixtures in `tests/fixtures/<commit>/`, which `scripts/write_fixtures.py` wrote.

That script imports this module in the environment of a released commit, so it imports only the standard library
and the Neo4j driver.
"""

import json
import lzma
import random
import socket
import tarfile
from collections import defaultdict
from pathlib import Path

from neo4j.time import DateTime

FIXTURES_DIRECTORY = Path(__file__).parent / "fixtures"
COMMITS = sorted(path.name for path in FIXTURES_DIRECTORY.glob("*") if path.is_dir())
NON_EPHEMERAL_PORTS = range(20_000, 30_000)


def extract_home(commit, output_directory) -> Path:
    """Extract the stopped managed home of `commit`, and return `output_directory / "home"`.

    The stored ports are replaced with free ones, so that several copies can run concurrently.
    """
    extract_archive(commit, "home", output_directory)
    home = Path(output_directory) / "home"
    state_path = home / "neo4j" / "state.json"
    free_ports = filter(is_port_free, random.SystemRandom().sample(NON_EPHEMERAL_PORTS, 100))
    ports = {"bolt": next(free_ports), "http": next(free_ports)}
    state_path.write_text(json.dumps(json.loads(state_path.read_text()) | ports))
    return home


def is_port_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def extract_archive(commit, name, output_directory):
    with tarfile.open(FIXTURES_DIRECTORY / commit / f"{name}.tar.xz") as archive:
        archive.extractall(output_directory, filter="tar")  # "data" would reset the directory modes


def read_fixture(commit, name):
    return json.loads(lzma.decompress((FIXTURES_DIRECTORY / commit / f"{name}.json.xz").read_bytes()))


def run_query(driver, query, **parameters):
    return [dict(record) for record in driver.execute_query(query, parameters, database_="neo4j").records]


def run_query_file(driver, query_directory, name, **parameters):
    return run_query(driver, (Path(query_directory) / f"{name}.cypher").read_text(encoding="utf-8"), **parameters)


def call_method(target, request):
    """Call the method of a `Graph` or `Model` that `request` names, and return its rows."""
    return [dict(row) for row in getattr(target, request["name"])(**request["arguments"])]


def encode_value(value):
    """Encode a property value as JSON. JSON keeps integers and floats distinct; other types get a tag."""
    match value:
        case list():
            return [encode_value(element) for element in value]
        case DateTime():
            return {"datetime": value.iso_format()}
        case bool() | int() | float() | str():
            return value
    raise TypeError(f"No JSON encoding is defined for a property of type {type(value).__name__}.")


def decode_value(value):
    match value:
        case list():
            return [decode_value(element) for element in value]
        case {"datetime": text}:
            return DateTime.from_iso_format(text)
    return value


def convert_properties(properties, convert_value):
    return {key: convert_value(value) for key, value in sorted(properties.items())}


def read_indexes(driver):
    """Return the indexes; `unique` marks one that backs a uniqueness constraint of the same name."""
    return run_query(
        driver,
        """SHOW INDEXES YIELD name, type, labelsOrTypes, properties, owningConstraint WHERE type <> 'LOOKUP'
        RETURN name, type, labelsOrTypes[0] AS label, properties, owningConstraint IS NOT NULL AS unique
        ORDER BY name""",
    )


def read_snapshot(driver):
    """Return all nodes, relationships and indexes. A relationship's `start` and `end` are indices into `nodes`."""
    nodes = [row["n"] for row in run_query(driver, "MATCH (n) RETURN n")]
    node_indices = {node.element_id: index for index, node in enumerate(nodes)}
    return {
        "nodes": [
            {"labels": sorted(node.labels), "properties": convert_properties(node, encode_value)} for node in nodes
        ],
        "relationships": [
            {
                "type": relationship.type,
                "start": node_indices[relationship.start_node.element_id],
                "end": node_indices[relationship.end_node.element_id],
                "properties": convert_properties(relationship, encode_value),
            }
            for relationship in (row["r"] for row in run_query(driver, "MATCH ()-[r]->() RETURN r"))
        ],
        "indexes": read_indexes(driver),
    }


def set_indexes(driver, indexes):
    """Make the database's indexes equal `indexes`. Matching ones are kept, since any change flushes the plan cache."""
    existing_indexes = read_indexes(driver)
    for index in existing_indexes:
        if index not in indexes:
            run_query(driver, f"DROP {'CONSTRAINT' if index['unique'] else 'INDEX'} `{index['name']}`")
    for index in indexes:
        if index not in existing_indexes:
            target = f"`{index['name']}` FOR (n:`{index['label']}`)"
            keys = ", ".join(f"n.`{key}`" for key in index["properties"])
            if index["unique"]:
                run_query(driver, f"CREATE CONSTRAINT {target} REQUIRE ({keys}) IS UNIQUE")
            else:
                run_query(driver, f"CREATE {index['type']} INDEX {target} ON ({keys})")
    run_query(driver, "CALL db.awaitIndexes()")


def restore_snapshot(driver, snapshot):
    """Write the result of `read_snapshot` into a database that has no nodes."""
    set_indexes(driver, snapshot["indexes"])
    rows_by_labels, rows_by_type, element_ids = defaultdict(list), defaultdict(list), {}
    for index, node in enumerate(snapshot["nodes"]):
        row = {"index": index, "properties": convert_properties(node["properties"], decode_value)}
        rows_by_labels["".join(f":`{label}`" for label in node["labels"])].append(row)
    for labels, rows in rows_by_labels.items():
        query = f"""UNWIND $rows AS row CREATE (n{labels}) SET n = row.properties
        RETURN row.index AS index, elementId(n) AS id"""
        element_ids |= {row["index"]: row["id"] for row in run_query(driver, query, rows=rows)}
    for relationship in snapshot["relationships"]:
        row = {end: element_ids[relationship[end]] for end in ("start", "end")}
        row["properties"] = convert_properties(relationship["properties"], decode_value)
        rows_by_type[relationship["type"]].append(row)
    for relationship_type, rows in rows_by_type.items():
        query = f"""UNWIND $rows AS row
        MATCH (a) WHERE elementId(a) = row.start
        MATCH (b) WHERE elementId(b) = row.end
        CREATE (a)-[r:`{relationship_type}`]->(b) SET r = row.properties"""
        run_query(driver, query, rows=rows)
