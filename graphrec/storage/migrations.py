"""Migrate a stored graph to `SCHEMA_VERSION`. Every step is idempotent, so an interrupted migration can be rerun."""

from graphrec.storage.client import Client
from graphrec.storage.metadata import SCHEMA_VERSION, Metadata, update_metadata
from graphrec.storage.ownership import ALL_CONSTRAINTS, add_constraints
from graphrec.storage.queries import list_app_properties
from graphrec.storage.writer import NODES_PER_BATCH


def _write_captions(db: Client, metadata: Metadata) -> None:
    """Use item titles as captions. Version 2 otherwise only adds data; `purge_erased_users` hashes old tombstones."""
    query = db.render_query("graph/write_captions")
    while metadata.is_owned and db.run_write(query, limit=NODES_PER_BATCH)[0]["written"] == NODES_PER_BATCH:
        pass


_MIGRATIONS = {2: _write_captions}  # by target schema version


def migrate_schema(db: Client, metadata: Metadata) -> None:
    """Create the missing constraints and name tokens, then apply the migrations after `metadata.schema_version`."""
    if metadata.is_owned:  # a bulk-imported store has no constraints yet, and needs them before it accepts writes
        add_constraints(db, ALL_CONSTRAINTS)
        relationship_types = [*db.schema.hints, *db.schema.rejects, "HAS_ATTRIBUTE"]
        db.run_write(db.render_query("graph/register_types"), names=relationship_types)
    db.run_write(db.render_query("graph/register_properties"), names=list_app_properties(db.schema))
    for version in range(metadata.schema_version + 1, SCHEMA_VERSION + 1):
        _MIGRATIONS[version](db, metadata)
        update_metadata(db, schema_version=version)
