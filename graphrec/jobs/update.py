"""The scheduled update: load, refresh, verify and republish. No model switches until every step has succeeded."""

import logging
from typing import Any, NotRequired, cast

from graphrec.common.rows import Rows
from graphrec.data.interactions import Interactions
from graphrec.errors import GraphStateError, InputError
from graphrec.io.options import ReadOptions
from graphrec.jobs import merge, publish, verify
from graphrec.jobs.job import Counts, Job, require_disk_space
from graphrec.jobs.refresh import refresh_properties
from graphrec.storage import model_store, tombstones
from graphrec.storage.metadata import read_counts
lazy from graphrec.io.readers import read_changes

log = logging.getLogger(__name__)


class UpdateResult(Counts):
    """The graph's totals, a row for each model, and the keys of `LoadResult` if there was an input."""

    skipped: NotRequired[int]
    merged: NotRequired[int]
    left_out: NotRequired[dict[str, int]]
    models: Rows


def read_update_input(source: Any, replace: bool, allow_shrink: bool, options: ReadOptions) -> Interactions | None:
    """Read `source`, which may have no edges, and any item file in `options`. Return None if there is neither."""
    if replace and source is None:
        raise InputError(t"--replace needs the file that replaces the edges. Pass one, or omit --replace.")
    if allow_shrink and not replace:
        raise InputError(t"--allow-shrink requires --replace. To skip only the quality gate, pass --force.")
    if source is None and all(value is None for value in options.values()):
        return None
    data = read_changes(source, **options).compact()
    if source is not None and not len(data):
        log.info("The file has no new edges. The models are republished anyway.")
    return data


def update_graph(job: Job, data: Interactions | None, replace: bool, allow_shrink: bool, force: bool) -> UpdateResult:
    db = job.db
    configs = {name: model.version.config for name, model in model_store.read_models(db).items()}
    if dangling := model_store.find_dangling_models(db):
        raise GraphStateError(f"The model {dangling[0]!r} has lost its version and its config. Run `graphrec publish`.")
    require_disk_space(db, job.server, 0 if data is None else len(data), configs.values())
    if data is not None:
        data = merge.apply_stored_min_rating(db, tombstones.drop_erased_interactions(db, data))
        if replace:
            merge.sync_interactions(db, data, allow_shrink)
        else:
            merge.merge_interactions(db, data)
    snapshot = model_store.read_snapshot_for_rules(db, [config.rules for config in configs.values()])
    refresh_properties(db, snapshot.data)
    if mismatches := verify.verify_refresh(db, snapshot.data):
        raise GraphStateError(f"Verification failed, so the old models are still served. {mismatches[0]}")
    publish.publish_models(db, snapshot, configs, force=force or allow_shrink)
    summaries = Rows(dict(model.to_summary()) for model in model_store.read_models(db).values())
    return cast(UpdateResult, read_counts(db) | ({} if data is None else data.get_row_counts()) | {"models": summaries})
