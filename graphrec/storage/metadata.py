"""The metadata node: the graph's owner, its schema version, and the state of the last job."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from graphrec.common.storage_keys import from_stored, get_storage_keys, stored_as
from graphrec.errors import GraphStateError
from graphrec.storage.client import AccessMode, Client, Record
from graphrec.storage.schema import Schema

SCHEMA_VERSION = 2


class State(StrEnum):
    CLEARING = "clearing"  # the old edges are being deleted
    BUILDING = "building"  # the new edges are being written into an empty graph
    LOADING = "loading"  # edges are being added to a complete graph
    REFRESHING = "refreshing"  # degree and expertise are being written
    READY = "ready"
    DETACHING = "detaching"


@dataclass(frozen=True)
class Metadata:
    schema_version: int = stored_as("schema_version")
    is_owned: bool = stored_as("owned")  # graphrec loaded the graph; False if it is attached
    state: State = stored_as("state")
    # While a replacement is prepared, writes are paused: `state` is CLEARING, which every write query rejects, and
    # `paused_from` is the state to restore. The graph is still complete, and reads are unaffected.
    paused_from: State | None = stored_as("paused_from", default=None)
    schema_json: str | None = stored_as("schema", default=None)  # the mapping of an attached graph
    input_checksum: str | None = stored_as("input", default=None)  # of the input of an unfinished load
    checksum: str | None = stored_as("checksum", default=None)  # of the edges at the last refresh
    edge_count: int = stored_as("edges", default=0)  # at the last refresh
    refreshed_at: int | None = stored_as("refreshed_at", default=None)
    has_checksums: bool = stored_as("sealed", default=False)  # the last refresh wrote a checksum on each node
    measures: tuple[str, ...] = stored_as("measures", default=())  # the stored expertise measures
    text_properties: tuple[str, ...] = stored_as("text_properties", default=())  # non-numeric, so no range filter
    min_rating: float | None = stored_as("min_rating", default=None)  # also applies to later inputs and events
    failed_at: int | None = stored_as("failed_at", default=None)  # of a publish or update; a success clears it
    # The names that graphrec added to the database, for `detach` to remove.
    properties: tuple[str, ...] = stored_as("properties", default=())
    indexes: tuple[str, ...] = stored_as("indexes", default=())
    constraints: tuple[str, ...] = stored_as("constraints", default=())

    @property
    def access(self) -> AccessMode:
        return AccessMode.OWNED if self.is_owned else AccessMode.ATTACHED

    @property
    def mapping(self) -> Schema:
        return Schema() if self.schema_json is None else Schema.from_json(self.schema_json)

    @property
    def is_partial(self) -> bool:
        """Whether the graph is being rebuilt, so that nothing can be served."""
        return self.state in (State.CLEARING, State.BUILDING) and self.paused_from is None

    @property
    def is_ready(self) -> bool:
        return (self.paused_from or self.state) is State.READY

    def require_expertise(self, name: str | None) -> None:
        if name and name not in self.measures:
            raise GraphStateError(f"The graph has no {name} expertise yet. Run `graphrec refresh`.")


def encode_metadata(**fields: Any) -> Record:
    """Convert `Metadata` fields to properties of the metadata node."""
    keys = get_storage_keys(Metadata)
    return {keys[name]: value.value if isinstance(value, State) else value for name, value in fields.items()}


def create_metadata(db: Client, **fields: Any) -> None:
    """Create the metadata node with `fields`, and the lock node, unless they exist."""
    properties = encode_metadata(schema_version=SCHEMA_VERSION, state=State.READY, **fields)
    db.run_write(db.render_query("graph/create_metadata"), facts=properties)


def update_metadata(db: Client, **fields: Any) -> None:
    db.run_write(db.render_query("graph/update_metadata"), changes=encode_metadata(**fields))


def read_metadata(db: Client) -> Metadata | None:
    if not (rows := db.run_read(db.render_query("graph/read_metadata"))):
        return None
    stored = rows[0]["meta"]
    if stored["schema_version"] > SCHEMA_VERSION:
        raise GraphStateError(
            f"The graph has schema version {stored['schema_version']}, and this graphrec supports only up to "
            f"{SCHEMA_VERSION}. Upgrade graphrec."
        )
    states = {key: State(stored[key]) for key in ("state", "paused_from") if key in stored}
    tuples = {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
    return from_stored(Metadata, stored | states | tuples)


def require_metadata(db: Client) -> Metadata:
    """Return the metadata of an owned or attached graph in any state, or raise `GraphStateError`."""
    if db.access is AccessMode.MAPPED:
        raise GraphStateError(
            t"With --schema, graphrec only reads the edges: evaluate, tune, export, stats and --via scipy. "
            t"For the rest, run `graphrec attach`, and then leave --schema out."
        )
    if (metadata := read_metadata(db)) is None:
        raise GraphStateError("This database has no graph that graphrec created. Run `graphrec load FILE` or `attach`.")
    if not metadata.mapping.is_same_graph(db.schema):
        raise GraphStateError("graphrec was attached or detached since this connection was made. Connect again.")
    return metadata


def require_graph(db: Client) -> Metadata:
    """Return the metadata of a complete, readable graph, or raise `GraphStateError`."""
    metadata = require_metadata(db)
    if metadata.state is State.DETACHING:
        raise GraphStateError("A detach is running, or was interrupted. Run `graphrec detach` to finish it.")
    if metadata.is_partial:
        raise GraphStateError(
            "The graph is unfinished: a load is running, or was interrupted. Wait for it, or run it again."
        )
    return metadata


def require_edges(db: Client) -> None:
    """Raise unless the edges are readable. A mapped graph needs no metadata node for that."""
    if db.access is not AccessMode.MAPPED:
        require_graph(db)


def read_counts(db: Client) -> dict[str, int]:
    return db.run_read(db.render_query("graph/read_counts"))[0]
