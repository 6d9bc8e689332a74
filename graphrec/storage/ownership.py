"""Determine which data in a database graphrec owns. graphrec changes no other data."""

from graphrec.errors import GraphStateError
from graphrec.storage.client import AccessMode, Client
from graphrec.storage.metadata import create_metadata, read_counts, read_metadata, require_metadata

# The label and the unique property of each constraint, by name.
METADATA_CONSTRAINTS = {"graphrec_meta": ("Graphrec", "key")}
GRAPH_CONSTRAINTS = {
    "graphrec_user": ("User", "id"),
    "graphrec_item": ("Item", "id"),
    "graphrec_attribute": ("GraphrecAttribute", "name"),
}
MODEL_CONSTRAINTS = {
    "graphrec_list": ("GraphrecList", "key"),
    "graphrec_neighbors": ("GraphrecNeighbors", "key"),
    "graphrec_slot": ("GraphrecNeighbors", "slot"),
}
ALL_CONSTRAINTS = METADATA_CONSTRAINTS | GRAPH_CONSTRAINTS | MODEL_CONSTRAINTS
INTERNAL_LABELS = {"Graphrec", "GraphrecLock", "GraphrecList", "GraphrecNeighbors"}


def claim_database(db: Client) -> None:
    """Create graphrec's constraints and metadata, unless the database holds external users or items."""
    if db.access is not AccessMode.MAPPED and read_metadata(db) is None:
        # A concurrent load may claim the database between the two reads.
        if db.run_read(db.render_query("graph/has_users_or_items"))[0]["used"] and read_metadata(db) is None:
            raise GraphStateError(
                "This database has User or Item nodes that graphrec did not create, so graphrec will not write to "
                "it. Use `graphrec attach` to work on it as it is, or load into an empty database."
            )
        add_constraints(db, ALL_CONSTRAINTS)
        create_metadata(db, is_owned=True)
    require_owned(db)


def require_owned(db: Client) -> None:
    if not require_metadata(db).is_owned:
        raise GraphStateError(
            "graphrec is attached to this graph, and does not add to or replace a graph that it did not create. "
            "Write with your own Cypher, then run `graphrec update`."
        )


def add_constraints(db: Client, constraints: dict[str, tuple[str, str]]) -> None:
    existing_names = {row["name"] for row in db.run_read(db.render_query("graph/list_indexes"))}
    for name, (label, key) in constraints.items():
        if name not in existing_names:
            db.run_write(db.render_query("graph/create_constraint", constraint=name, label=label, key=key))


def has_only_graphrec_data(db: Client) -> bool:
    """Return whether all data and indexes are graphrec's. A store swap discards everything, so it requires this."""
    (tokens,) = db.run_read(db.render_query("graph/list_labels_and_types"))
    indexes = {row["name"] for row in db.run_read(db.render_query("graph/list_indexes")) if row["type"] != "LOOKUP"}
    (counts,) = db.run_read(db.render_query("graph/count_owned_elements"))
    return (
        set(tokens["labels"]) <= {"User", "Item", "GraphrecAttribute", *INTERNAL_LABELS}
        and indexes <= ALL_CONSTRAINTS.keys()
        and counts["nodes"] == counts["our_nodes"]
        and counts["relationships"] == counts["from_users"] == counts["to_items"]
    )


def require_no_foreign_edges(db: Client) -> None:
    """Raise if graphrec's nodes have external relationships, which deleting the nodes would also delete."""
    if has_only_graphrec_data(db) or not any(read_counts(db).values()):
        return
    if foreign_types := [row["type"] for row in db.run_read(db.render_query("load/find_foreign_relationships"))]:
        raise GraphStateError(
            t"--replace would delete {', '.join(foreign_types)} relationships that graphrec did not write. "
            t"Remove them first, or load without --replace."
        )
