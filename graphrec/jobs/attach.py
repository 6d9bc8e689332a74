"""Attach to an external graph: validate the mapping, add the minimum, and record every addition for `detach`."""

from dataclasses import dataclass, field, replace
from itertools import batched
from typing import Any

from graphrec.common.progress import show_progress
from graphrec.errors import GraphStateError, Message, format_option, join_messages, render_message
from graphrec.jobs.job import prepare_graph, run_job
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.server.managed import ManagedServer
from graphrec.storage import metadata, model_store, ownership
from graphrec.storage.client import AccessMode, Client
from graphrec.storage.queries import render_template
from graphrec.storage.schema import Schema
from graphrec.storage.writer import NODES_PER_BATCH

_CONSTRAINTS = ownership.METADATA_CONSTRAINTS | ownership.MODEL_CONSTRAINTS


@dataclass
class Inspection:
    schema: Schema  # with the detected id types and relationship directions
    counts: dict[str, int] = field(default_factory=dict)
    errors: list[Message] = field(default_factory=list)  # any error prevents `attach`
    warnings: list[str] = field(default_factory=list)
    missing_indexes: dict[str, tuple[str, str]] = field(default_factory=dict)

    @property
    def problems(self) -> list[str]:
        return [render_message(error) for error in self.errors]

    @property
    def writes(self) -> list[str]:
        prefix, measure_count = self.schema.prefix, len(EXPERTISE_MEASURES)
        return [
            f"attach: a Graphrec and a GraphrecLock node, the constraints {', '.join(_CONSTRAINTS)}",
            *(f"attach: the index {name} on {label}.{key}" for name, (label, key) in self.missing_indexes.items()),
            f"refresh: {prefix}degree, {prefix}seal and {measure_count} {prefix}expertise_* on each user and item",
            "refresh, if edges have times: graphrec_trend_* on each item, and a Graphrec node for the trends",
            "publish: a GraphrecList node for each user and a GraphrecNeighbors node for each item",
            "publish: a Graphrec node for each model and version, and a few GraphrecList nodes that all users share",
        ]

    def require_valid(self) -> Schema:
        if self.errors:
            raise GraphStateError(join_messages(" ", self.errors))
        return self.schema

    def to_dict(self) -> dict[str, Any]:
        return self.counts | {"problems": self.problems, "warnings": self.warnings, "would_write": self.writes}


def inspect_graph(db: Client, schema: Schema) -> Inspection:
    """Validate `schema` against the graph, and detect its id types and directions. Read-only."""
    report = Inspection(schema)
    (tokens,) = db.run_read(db.render_query("graph/list_labels_and_types"))
    for kind, names in (
        ("labels", [schema.user, schema.item, schema.through]),
        ("types", [*schema.edges, *schema.through_edges, *schema.hints, *schema.rejects]),
    ):
        for name in names:
            if name and name not in tokens[kind]:
                report.errors.append(f"The graph has no {name!r} among its {kind}: {', '.join(tokens[kind][:20])}.")
    if schema.user == schema.item:
        report.errors.append("Users and items need different labels.")
    if report.errors:
        return report
    indexes = db.run_read(db.render_query("graph/list_indexes"))
    indexed_keys = {(*row["labelsOrTypes"], *row["properties"]) for row in indexes if row["type"] == "RANGE"}
    schema = report.schema = replace(
        schema,
        has_integer_user_ids=_inspect_ids(db, report, "user", indexed_keys),
        has_integer_item_ids=_inspect_ids(db, report, "item", indexed_keys),
        reversed_hops=(
            _inspect_direction(db, report, schema.user, schema.edges, schema.through or schema.item),
            _inspect_direction(db, report, schema.through, schema.through_edges, schema.item),
        ),
    )
    (report.counts,) = db.run_read(render_template(schema, "graph/read_counts"))
    for key, has_values in db.run_read(render_template(schema, "attach/has_mapped_values"))[0].items():
        name = getattr(schema, key)
        if not has_values and (name != key or (key == "rating" and schema.min_rating is not None)):
            report.errors.append(t"No usable {key} was found in the property {name!r}. Check {format_option(key)}.")
    if metadata.read_metadata(db) is None:
        conflicts = ownership.INTERNAL_LABELS & set(tokens["labels"])
        conflicts |= {row["name"] for row in indexes} & report.missing_indexes.keys()
        conflicts |= {row["key"] for row in db.run_read(render_template(schema, "attach/find_conflicting_properties"))}
        if conflict_list := ", ".join(sorted(conflicts)):
            report.errors.append(f"graphrec needs the names {conflict_list}, which are in use. Rename them.")
    return report


def _inspect_ids(db: Client, report: Inspection, kind: str, indexed_keys: set[tuple[str, ...]]) -> bool:
    """Add the problems of the user or item ids to `report`, and return whether the ids are integers."""
    label, key = getattr(report.schema, kind), getattr(report.schema, f"{kind}_id")
    (ids,) = db.run_read(render_template(report.schema, "attach/describe_ids", kind=kind))
    if ids["absent"] == ids["nodes"]:
        report.errors.append(t"No {label} has the property {key!r}. Check {format_option(kind)}.")
    elif ids["absent"]:
        report.warnings.append(f"{ids['absent']:,} {label} nodes have a null {key}. They are ignored.")
    if ids["repeated"]:
        report.errors.append(
            f"{ids['repeated']:,} {label}.{key} values are repeated, such as {ids['example']!r}. Merge those nodes."
        )
    if ids["nodes"] - ids["absent"] not in (ids["integers"], ids["texts"]):
        report.errors.append(f"{label}.{key} must be all integers or all text. Convert the others.")
    if (label, key) not in indexed_keys:
        report.missing_indexes[f"graphrec_{kind}_id"] = label, key
        report.warnings.append(f"{label}.{key} has no index, which every lookup needs. `attach` adds one.")
    return bool(ids["integers"])


def _inspect_direction(db: Client, report: Inspection, start: str | None, types: tuple[str, ...], end: str) -> bool:
    """Add the problems of the hop from label `start` to `end` to `report`, and return whether it is reversed."""
    is_forward = is_reversed = False
    for type_ in types if start else ():
        (row,) = db.run_read(db.render_query("attach/detect_direction", start=start, type=type_, end=end))
        if not any(row.values()):
            report.errors.append(t"No {type_} relationship joins {start} and {end}. Check the types, and --through.")
        is_forward, is_reversed = is_forward or row["forwards"], is_reversed or row["backwards"]
    if is_forward and is_reversed:
        report.errors.append(f"{'|'.join(types)} run both ways between {start} and {end}. Map one direction only.")
    return is_reversed


def check_attachment(db: Client, schema: Schema) -> Inspection:
    """Run `inspect_graph`, and add the errors that prevent attaching but not reading."""
    report, existing = inspect_graph(db, schema), metadata.read_metadata(db)
    if existing and existing.is_owned:
        report.errors.append("This database holds a graph that graphrec loaded. Attach in another database.")
    elif existing and not existing.mapping.is_same_graph(report.schema):
        report.errors.append("graphrec is attached with another mapping. Run `graphrec detach` first.")
    return report


def attach_graph(db: Client, report: Inspection) -> None:
    schema, existing = report.require_valid(), metadata.read_metadata(db)
    if existing or db.access is AccessMode.MAPPED:
        metadata.require_graph(db)
    # The metadata is written first and lists the other additions, so that `detach` can remove them after a crash.
    metadata.create_metadata(db, is_owned=False, schema_json=schema.to_json())
    db.use_schema(AccessMode.ATTACHED, schema)
    indexes = sorted({*(existing.indexes if existing else ()), *report.missing_indexes})
    metadata.update_metadata(db, schema_json=schema.to_json(), indexes=indexes, constraints=list(_CONSTRAINTS))
    ownership.add_constraints(db, _CONSTRAINTS)
    for name, (label, key) in report.missing_indexes.items():
        db.run_write(db.render_query("attach/create_index", index=name, label=label, key=key))
        db.run_read(db.render_query("attach/await_index"), name=name)
    prepare_graph(db)


def detach_graph(db: Client, server: ManagedServer | None) -> None:
    existing = metadata.read_metadata(db)
    if not existing or existing.is_owned or db.access is AccessMode.MAPPED:
        raise GraphStateError("graphrec is not attached to this graph, so there is nothing to detach.")
    with run_job(db, server, needs_complete_graph=False) as job, show_progress("Detaching"):
        additions = metadata.require_metadata(db)
        metadata.update_metadata(job.db, state=metadata.State.DETACHING)
        model_store.drop_models(job.db, [*model_store.read_models(db), *model_store.find_dangling_models(db)])
        names = list(additions.properties)
        for kind in ("user", "item"):
            records = db.stream_records(db.render_query("attach/find_nodes_with_properties", kind=kind), names=names)
            for nodes in batched([node for (node,) in records], db.limit_batch_size(NODES_PER_BATCH), strict=False):
                job.db.write_batch(db.render_query("attach/remove_properties"), nodes=list(nodes), names=names)
    for kind, index_names in (("INDEX", additions.indexes), ("CONSTRAINT", additions.constraints)):
        for name in index_names:
            db.run_write(db.render_query("attach/drop_index", kind=kind, index=name))
    db.run_write(db.render_query("attach/delete_internal_nodes"))
    db.use_schema(AccessMode.OWNED, Schema())
