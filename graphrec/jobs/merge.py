"""Merge an input into a graph that keeps serving, or synchronize the graph's loaded edges with the input."""

import re

import numpy as np

from graphrec.common.arrays import Mask
from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError
from graphrec.storage import writer
from graphrec.storage.client import Client
from graphrec.storage.export import export_interactions
from graphrec.storage.metadata import State, read_counts, require_metadata, update_metadata
from graphrec.storage.tombstones import purge_erased_users
from graphrec.storage.writer import WriteMode, write_edges

MIN_RETAINED_SHARE = 0.7  # of the loaded edges, in `update --replace`
MIN_DIFF_SHARE = 0.2  # of the graph's edges; for a larger input, diffing against an export is faster than writing all
MAX_REFORMATTED_SHARE = 0.3  # of an input's ids; few new ids resemble stored ones by chance


def merge_interactions(db: Client, data: Interactions) -> None:
    """Merge `data` into the graph. For a large input, only the changed edges are sent."""
    _check_id_format(db, data)
    has_edges = bool(len(data))
    if len(data) > MIN_DIFF_SHARE * read_counts(db)["edges"]:
        old, new = export_interactions(db, tuple(data.values)).align_ids(data)
        data = _drop_unchanged_edges(old, new, WriteMode.MERGE)
    if has_edges:
        update_metadata(db, state=State.LOADING)
    write_edges(db, data, WriteMode.MERGE)
    purge_erased_users(db)


def apply_stored_min_rating(db: Client, data: Interactions) -> Interactions:
    """Apply the graph's stored `min_rating` to `data`, if `data` has ratings and no `min_rating`."""
    if data.min_rating is None and "rating" in data.values:
        return data.apply_min_rating(require_metadata(db).min_rating)
    return data


def sync_interactions(db: Client, data: Interactions, allow_shrink: bool) -> None:
    """Make the edges and their values equal to `data`, but keep the interactions that apps recorded."""
    old, new = export_interactions(db, (*data.values, "recorded")).align_ids(data)
    is_loaded = np.isnan(old.values.get("recorded", np.full(len(old), np.nan)))
    removed = old.where(is_loaded & ~np.isin(old.pairs, new.pairs))
    rejected_count = int(np.isin(removed.pairs, new.rejects.pairs).sum()) if new.rejects else 0
    retained_count = int(is_loaded.sum()) - len(removed) + rejected_count
    if retained_count < MIN_RETAINED_SHARE * is_loaded.sum() and not allow_shrink:
        raise InputError(
            t"The input has only {retained_count:,} of the graph's {is_loaded.sum():,} loaded edges, so it may be "
            t"truncated, or format its ids differently. Nothing was changed. If this is intended, pass --allow-shrink."
        )
    update_metadata(db, state=State.LOADING)
    for type_, old_pairs, new_pairs in (("HINTED", old.hints, new.hints), ("REJECTED", old.rejects, new.rejects)):
        if old_pairs:
            obsolete = old_pairs.where(~np.isin(old_pairs.pairs, new_pairs.pairs)) if new_pairs else old_pairs
            _delete_pairs(db, "load/delete_loaded_roles", obsolete, type=type_)
    write_edges(db, _drop_unchanged_edges(old, new, WriteMode.OVERWRITE), WriteMode.OVERWRITE)
    _delete_pairs(db, "load/delete_pairs", removed)
    for kind in ("user", "item"):
        writer.delete_all(db, db.render_query("load/delete_isolated_nodes", kind=kind))
    purge_erased_users(db)


def _delete_pairs(db: Client, template: str, pairs: Interactions, **parameters: str) -> None:
    for batch in writer.iter_batches("Deleting", len(pairs), writer.EDGES_PER_BATCH):
        db.run_write(db.render_query(template), **writer.encode_pairs(pairs, batch), **parameters)


def _check_id_format(db: Client, data: Interactions) -> None:
    """Raise if `data` reformats the stored ids, such as 501 as 501.0 or 007 as 7, which would duplicate their nodes."""
    for kind, ids in (("user", data.users), ("item", data.items)):
        stored_ids = set(db.run_read(db.render_query("graph/list_ids", kind=kind))[0]["ids"])
        if matches := _find_reformatted_ids(ids, stored_ids):
            new_id, stored_id = next(iter(matches.items()))
            raise InputError(
                f"{len(matches):,} of the input's {len(ids):,} {kind} ids look like the graph's in another format: it "
                f"has {new_id!r} where the graph has {stored_id!r}. Nothing was changed. Export them as before."
            )


def _find_reformatted_ids(ids: IdIndex, stored_ids: set[str]) -> dict[str, str]:
    """Map new `ids` to the stored ids with the same normalized form, if they exceed `MAX_REFORMATTED_SHARE`."""
    new_ids = [id_ for id_ in ids if id_ not in stored_ids]
    if len(new_ids) <= MAX_REFORMATTED_SHARE * len(ids):
        return {}
    candidates = {_normalize_id(id_): id_ for id_ in stored_ids if id_ not in ids}
    matches = {id_: candidates[key] for id_ in new_ids if (key := _normalize_id(id_)) in candidates}
    return matches if len(matches) > max(1, MAX_REFORMATTED_SHARE * len(ids)) else {}


def _normalize_id(id_: str) -> str:
    return re.sub(r"^0+|[.,]0+$", "", id_.strip()).casefold()


def _drop_unchanged_edges(old: Interactions, new: Interactions, mode: WriteMode) -> Interactions:
    """Return `new` without the edges that need no write. In a merge, a missing value keeps the stored one."""
    is_unchanged: Mask = np.zeros(len(new), dtype=bool)
    if len(old):
        positions = np.minimum(old.pairs.searchsorted(new.pairs), len(old) - 1)
        is_unchanged = old.pairs[positions] == new.pairs
        for name in set(writer.STORED_VALUES) & new.values.keys():
            values, stored = new.values[name], old.values[name][positions] if name in old.values else np.nan
            is_unchanged &= (values == stored) | (np.isnan(values) & (np.isnan(stored) | (mode is WriteMode.MERGE)))
    return new.where(~is_unchanged).compact()
