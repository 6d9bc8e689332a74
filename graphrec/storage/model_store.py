"""Published models. A model name points to a version, so one write switches all readers atomically."""

import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypedDict

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.common.progress import show_progress
from graphrec.common.storage_keys import from_stored, stored_as
from graphrec.data.timestamps import DAY, HOUR
from graphrec.errors import GraphStateError, InputError
from graphrec.methods.spec import Method
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.rules import Rules
from graphrec.scoring.query import Ranking
from graphrec.storage.client import Client, Record
from graphrec.storage.export import TIME_COLUMNS, Snapshot, get_time_columns, read_snapshot
from graphrec.storage.queries import CHECKSUM_MODULUS, CHECKSUM_MULTIPLIER, ENTRY_RADIX

DEFAULT_NAME = "default"
PREVIOUS_CONFIG_RETENTION = 7 * DAY  # how long `update` keeps the previous config's last version for a rollback
LISTS_PER_DELETE = 2_500
SCORE_BITS = 36  # 2**36 * ENTRY_RADIX fits in a 64-bit integer


@dataclass(frozen=True)
class ModelVersion:
    """The metadata of a stored version. Fields with a default are missing in schema version 1."""

    number: int = stored_as("number")
    method: str = stored_as("method")
    config_json: str = stored_as("recipe")
    checksum: str = stored_as("checksum")  # of the edges, and of the result of applying the rules
    edge_count: int = stored_as("edges")
    eligible_item_count: int = stored_as("eligible_items")
    published_at: int = stored_as("published_at")
    recovery: float | None = stored_as("recovery", default=None)
    latest_time: int | None = stored_as("now", default=None)  # the latest plausible edge time
    user_count: int | None = stored_as("users", default=None)
    item_count: int | None = stored_as("items", default=None)
    has_checksums: bool = stored_as("sealed", default=False)

    @cached_property
    def config(self) -> ModelConfig:
        return ModelConfig.from_json(self.config_json)


class ModelSummary(TypedDict):
    model: str  # the name
    method: str
    version: int
    previous: int | None  # the version that a rollback would serve
    age_hours: float
    edges: int
    eligible_items: int
    recovery: float | None  # recall of users' exact top 20 from the stored neighbors alone
    earlier_method: str | None


@dataclass(frozen=True)
class PublishedModel:
    name: str
    version: ModelVersion  # the served version
    previous: int | None  # the version that a rollback would serve
    earlier_method: str | None  # the method before the last change of method

    def to_summary(self) -> ModelSummary:
        return {
            "model": self.name,
            "method": self.version.method,
            "version": self.version.number,
            "previous": self.previous,
            "age_hours": (time.time() - self.version.published_at) / HOUR,
            "edges": self.version.edge_count,
            "eligible_items": self.version.eligible_item_count,
            "recovery": self.version.recovery,
            "earlier_method": self.earlier_method,
        }


def encode_lists(ranking: Ranking) -> Record:
    """Return the query parameters that store each list of `ranking` as `entries`, a `unit` and a checksum, `seal`.

    Cypher sums one integer array much faster than separate id and score arrays, so an entry is
    `round(score / unit) * ENTRY_RADIX`, with the item index added to its magnitude.
    """
    lengths = (ranking.items >= 0).sum(axis=1)
    max_scores = np.abs(ranking.scores).max(axis=1, initial=0).astype(float)
    units = np.ldexp(1.0, np.frexp(max_scores)[1] - SCORE_BITS)
    quantized = np.round(ranking.scores / units[:, None]).astype(np.int64)
    entries = quantized * ENTRY_RADIX + np.where(quantized < 0, -1, 1) * ranking.items
    units[lengths == 0] = 0
    return {
        "units": units.tolist(),
        "entries": [row[:length].tolist() for row, length in zip(entries, lengths, strict=True)],
        "seals": compute_list_checksums(entries, lengths, units).tolist(),
    }


def compute_list_checksums(entries: Ints, lengths: Ints, units: Floats) -> Floats:
    """Return the checksums that `models/find_checksum_mismatches` recomputes. Scaling by a power of two is exact."""
    hashes = np.full(len(entries), CHECKSUM_MODULUS - 1)
    for position, column in enumerate(np.ascontiguousarray(entries.T)):
        hashes = np.where(position < lengths, np.fmod(hashes * CHECKSUM_MULTIPLIER + column, CHECKSUM_MODULUS), hashes)
    checksums: Floats = hashes * units
    return checksums


def read_snapshot_for_rules(db: Client, rule_sets: Iterable[Rules]) -> Snapshot:
    """Read the graph with its times, and with the edge values and item properties that `rule_sets` use."""
    rule_sets = list(rule_sets)
    needs_times = any(rules.active_within or rules.history_window for rules in rule_sets)
    values = TIME_COLUMNS if needs_times else get_time_columns(db)
    if any(rules.again for rules in rule_sets):
        values = ("count", *values)
    return read_snapshot(db, values, {name for rules in rule_sets for name in rules.properties})


def check_model_name(name: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]{1,64}", name):
        raise InputError(
            f"{name!r} is not a valid model name. Use up to 64 letters, digits, dots, dashes and underscores."
        )
    return name


def get_staging_name(name: str) -> str:
    """Return the name under which a staged version of model `name` is queried before it is served."""
    return f"{name}~"


def read_models(db: Client) -> dict[str, PublishedModel]:
    return {
        name: PublishedModel(name, from_stored(ModelVersion, row["version"]), row["previous"], row["earlier_method"])
        for row in db.run_read(db.render_query("models/list_models"))
        if row["version"] and not (name := row["name"]).endswith("~")
    }


def find_dangling_models(db: Client) -> list[str]:
    """Return the names of the models whose version node is missing."""
    return [row["name"] for row in db.run_read(db.render_query("models/list_models")) if not row["version"]]


def read_versions(db: Client) -> dict[int, ModelVersion]:
    versions = (from_stored(ModelVersion, row["facts"]) for row in db.run_read(db.render_query("models/list_versions")))
    return {version.number: version for version in versions}


def require_model(db: Client, name: str) -> PublishedModel:
    models = read_models(db)
    if name not in models:
        suggestion = f" Published: {', '.join(models)}." if models else ""
        raise GraphStateError(f"There is no published model {name!r}. Run `graphrec publish`.{suggestion}")
    return models[name]


def find_model_by_method(db: Client, method: Method) -> str:
    """Return the name of a model that serves `method`, preferring the default model."""
    names = [name for name, model in read_models(db).items() if model.version.method == str(method)]
    if not names:
        raise GraphStateError(f"No published model has the method {method}. Run `graphrec publish -m {method}`.")
    return DEFAULT_NAME if DEFAULT_NAME in names else names[0]


def switch_versions(db: Client, new_versions: dict[str, int]) -> None:
    """Point each model name in `new_versions` to its version number, in one transaction."""
    models, stored = read_models(db), read_versions(db)
    switches = [_build_pointer(name, number, models.get(name), stored) for name, number in new_versions.items()]
    if db.run_write(db.render_query("models/switch_versions"), switches=switches)[0]["switched"] < len(switches):
        raise GraphStateError("The version to serve has been deleted, so nothing switched. Run `graphrec publish`.")


def _build_pointer(name: str, number: int, old: PublishedModel | None, stored: dict[int, ModelVersion]) -> Record:
    """Return the properties of the node of model `name` when it serves version `number`."""
    pointer: Record = {"name": name, "serves": number, "version": number}
    if number in stored and stored[number].config.rules.cap:
        # Schema version 1 queries read `version` and ignore caps. A string makes them fail, not return a wrong list.
        pointer["version"] = str(number)
    if old is None or number not in stored:
        return pointer
    if stored[number].method != old.version.method:
        pointer["earlier_method"] = old.version.method
    previous = stored.get(old.previous or 0)
    if previous and stored[number].config_json == old.version.config_json and _is_retained(old, previous):
        return pointer
    return pointer | {"previous": old.version.number}


def _is_retained(model: PublishedModel, previous: ModelVersion) -> bool:
    """Return whether `previous` has another config than `model`, and is within the retention period."""
    is_recent = time.time() - previous.published_at < PREVIOUS_CONFIG_RETENTION
    return is_recent and previous.config_json != model.version.config_json


def delete_previous_versions(db: Client, names: Iterable[str]) -> None:
    """Free space early by deleting the versions that the next switch of the models `names` would delete."""
    stored = read_versions(db)
    switches = [
        {"name": name, "serves": model.version.number, "previous": None}
        for name, model in read_models(db).items()
        if name in names and model.previous in stored and not _is_retained(model, stored[model.previous or 0])
    ]
    db.run_write(db.render_query("models/switch_versions"), switches=switches)
    prune_versions(db)


def roll_back_model(db: Client, name: str) -> None:
    if (previous := require_model(db, name).previous) is None:
        raise GraphStateError(f"The model {name!r} has no earlier version. Publish another, or drop it.")
    switch_versions(db, {name: previous})


def drop_models(db: Client, names: list[str]) -> None:
    db.run_write(db.render_query("models/drop_models"), names=names)
    prune_versions(db)


def prune_versions(db: Client) -> None:
    """Delete the versions that no model serves or can roll back to, including those of interrupted jobs."""
    limit = db.limit_batch_size(LISTS_PER_DELETE)
    for row in db.run_write(db.render_query("models/retire_unused")):
        with show_progress("Deleting an old version"):
            for label in ("GraphrecList", "GraphrecNeighbors"):
                query = db.render_query("models/delete_version_nodes", label=label)
                while db.write_batch(query, version=row["number"], limit=limit)[0]["deleted"]:
                    pass
        db.run_write(db.render_query("models/delete_version"), version=row["number"])
