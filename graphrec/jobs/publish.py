"""Publication: stage a new model version beside the serving one, check it, and switch to it."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from graphrec.data.interactions import Interactions
from graphrec.errors import GraphrecError, GraphStateError
from graphrec.jobs import health
from graphrec.jobs.version_writer import StagedVersion, write_version
from graphrec.methods.spec import Method
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.rules import Rules
from graphrec.serving import version_checks
from graphrec.storage import model_store, tombstones
from graphrec.storage.client import AccessMode, Client
from graphrec.storage.export import Snapshot
from graphrec.storage.locking import await_writers
from graphrec.storage.writer import iter_item_attributes, write_attributes
lazy from graphrec.tuning.model_selection import resolve_method

CHECKED_USER_COUNT = 8
RECOVERY_USER_COUNT = 100
log = logging.getLogger(__name__)


def merge_with_previous_rules(requested: Rules, names: Iterable[str], previous: Rules) -> Rules:
    """Return `previous`, with the rules in `names` taken from `requested`."""
    changes = {name: getattr(requested, name) for name in names}
    if "attributes" in changes and not (requested.attributes and previous.new_share):
        changes.setdefault("new_share", requested.new_share)  # it is set and cleared together with `attributes`
    rules = replace(previous, **changes)
    if kept := [name for name, value in vars(rules).items() if value != getattr(requested, name)]:
        log.info("The model keeps its rules: %s. To drop them, pass --clear-rules.", ", ".join(kept))
    return rules


def build_model_config(
    data: Interactions, method: Method | None, rules: Rules, sizes: dict[str, int], threads: int | None
) -> ModelConfig:
    """Return the config, with a method selected for `data` if `method` is None. `sizes` may set depth and neighbors."""
    if method is None:
        require_edges(data)
        method = resolve_method(None, data, rules, threads)
    if method.is_item_item:  # the rows of its matrix are the stored neighbors
        method = method.with_settings(neighbors=sizes.get("neighbors", method.values["neighbors"]))
        sizes = sizes | {"neighbors": int(method.values["neighbors"])}
    return ModelConfig(method, rules, **sizes)


def publish_models(
    db: Client,
    snapshot: Snapshot,
    configs: dict[str, ModelConfig],
    force: bool,
    threads: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Stage and check every model, then switch them atomically. The caller holds the job lock."""
    if db.has_node_quota:
        model_store.delete_previous_versions(db, configs)
    model_store.prune_versions(db)
    try:
        staged, attributes = {}, defaultdict[str, set[str]](set)
        for name, config in configs.items():
            require_edges(snapshot.data)
            recommender = Recommender.fit(snapshot.data, config.method, config.rules, threads)
            staged[name] = _stage_version(db, name, StagedVersion(snapshot, config, recommender, scheduler))
            for item, values in iter_item_attributes(recommender):
                attributes[item].update(values)
        serving, versions = model_store.read_models(db), model_store.read_versions(db)
        for name, number in staged.items():
            if not force and number in versions:
                current = serving[name].version if name in serving else None
                health.enforce_quality_gate(db, name, versions[number], current)
        _purge_erased_users(db, snapshot)
        model_store.switch_versions(db, staged)
    except GraphrecError:
        with suppress(GraphrecError):
            model_store.prune_versions(db)
        raise
    model_store.prune_versions(db)
    other_models = [model for name, model in model_store.read_models(db).items() if name not in configs]
    if db.access is AccessMode.OWNED and not any(model.version.config.rules.attributes for model in other_models):
        write_attributes(db, attributes)


def _purge_erased_users(db: Client, snapshot: Snapshot) -> None:
    """Repeat the erasures since the export, which could not see the new lists. Later erasures can."""
    await_writers(db)
    tombstones.purge_erased_users(db, snapshot.data.users)
    if db.access is AccessMode.ATTACHED:  # its owners delete users directly, which leaves no tombstone
        for number in model_store.read_versions(db):
            db.run_write(db.render_query("erasure/delete_orphan_lists"), version=number)


def _stage_version(db: Client, name: str, staged: StagedVersion) -> int:
    recommender, version = staged.recommender, write_version(db, staged)
    users = version_checks.sample_users(recommender.data, RECOVERY_USER_COUNT)
    if mismatches := version_checks.find_mismatches(
        db, version, staged.config, recommender, users[:CHECKED_USER_COUNT]
    ):
        raise GraphStateError(f"The new version failed its check, so the old one still serves. {mismatches[0]}")
    model_store.switch_versions(db, {model_store.get_staging_name(name): version})
    recovery = version_checks.measure_recovery(db, model_store.get_staging_name(name), version, users, recommender)
    db.run_write(db.render_query("models/finish_version"), version=version, facts={"recovery": recovery})
    return version


def require_edges(data: Interactions) -> None:
    if not len(data):
        raise GraphStateError("The graph has no edges, so there is nothing to publish. Load some first.")
