"""Write one model version: every user's list, every item's neighbors, and the shared lists."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, Ints, to_nullable_list
from graphrec.common.progress import show_progress
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.query import compute_latest_user_times
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.reranking import MAX_COLD_START_CANDIDATES
from graphrec.scoring.baselines import rank_by_scores
from graphrec.scoring.query import Query, Ranking, create_empty_rows
from graphrec.storage.client import Client
from graphrec.storage.export import Snapshot
from graphrec.storage.model_store import encode_lists
from graphrec.storage.queries import FALLBACK_PAGE_SIZE, MAX_NEIGHBOR_ENTRIES, MAX_SEEN_ITEMS

ENTRIES_PER_WRITE = 200_000
ENTRIES_PER_PASS = 4_000_000
type Columns = dict[str, Any]  # a query's parameters, each with a value for every list, or None


@dataclass(frozen=True)
class StagedVersion:
    """The inputs from which a model version is written."""

    snapshot: Snapshot
    config: ModelConfig
    recommender: Recommender
    scheduler: str | None

    @property
    def depth(self) -> int:
        return min(self.config.depth, len(self.recommender.data.items))

    @property
    def neighbors(self) -> int:
        return min(self.config.neighbors, len(self.recommender.data.items))

    @cached_property
    def latest_user_times(self) -> Floats | None:
        data = self.recommender.data
        return None if data.now is None else compute_latest_user_times(data, data.now)


def write_version(db: Client, staged: StagedVersion) -> int:
    """Write `staged`, and return its version number. No model serves it yet."""
    data = staged.recommender.data
    version: int = db.run_write(db.render_query("models/begin_version"), facts=_build_metadata(staged))[0]["number"]
    _write_lists(db, "lists", version, len(data.users), staged.depth, partial(_build_user_columns, staged))
    _write_lists(db, "neighbors", version, len(data.items), staged.neighbors, partial(_build_item_columns, staged))
    _write_shared_lists(db, version, staged)
    return version


def _build_metadata(staged: StagedVersion) -> dict[str, Any]:
    """Return the properties of the version's node, which `ModelVersion` and the apps' queries read."""
    recommender, config = staged.recommender, staged.config
    data, rules, trend_term = recommender.data, config.rules, recommender.scorer.trend_term
    max_history_length = MAX_NEIGHBOR_ENTRIES // staged.neighbors if config.method.is_item_item else 0
    return data.get_counts() | {
        "method": str(config.method),
        "recipe": config.to_json(),
        "checksum": recommender.checksum,
        "eligible_items": recommender.eligible_item_count,
        "read_at": staged.snapshot.read_at,
        "published_at": int(time.time()),
        "sealed": True,
        "now": None if data.now is None else int(data.now),
        "window": rules.history_window,
        "age": recommender.scorer.half_life,
        "restart_per_source": trend_term and trend_term.inverse_length_weight,
        "restart_constant": trend_term and trend_term.constant,
        # A stored list includes the repeat terms, so it cannot replace part of a history.
        "whole_history": 2 * MAX_SEEN_ITEMS if rules.again else max_history_length,
        "fallback_pages": math.ceil(recommender.eligible_item_count / FALLBACK_PAGE_SIZE),
        "again": recommender.repeats.strength if rules.again else None,
        "repeat_power": recommender.repeats.power,
        "repeat_age": recommender.repeats.half_life,
        "cap_properties": list(rules.cap) or None,
        "cap_limits": list(rules.cap.values()) or None,
        "new_share": rules.new_share if len(recommender.cold_start_items) else None,
    }


def _write_lists(
    db: Client, kind: str, version: int, row_count: int, length: int, build_columns: Callable[[Ints], Columns]
) -> None:
    """Write `row_count` lists in parallel. The nodes are new and unconnected, so writers never contend for locks."""
    query = db.render_query(f"models/write_{kind}")
    batch_size = db.limit_batch_size(max(1, ENTRIES_PER_WRITE // length))
    with show_progress(f"Publishing {kind}", row_count) as advance, ThreadPoolExecutor(db.writer_count) as pool:

        def write_batch(batch: Columns) -> None:
            db.write_batch(query, version=version, **batch)
            advance(len(batch["units"]))

        for rows in np.array_split(np.arange(row_count), 1 + row_count * length // ENTRIES_PER_PASS):
            columns = build_columns(rows)
            slices = [slice(start, start + batch_size) for start in range(0, len(rows), batch_size)]
            batches = [{name: cells and cells[part] for name, cells in columns.items()} for part in slices]
            list(pool.map(write_batch, batches))


def _build_user_columns(staged: StagedVersion, rows: Ints) -> Columns:
    snapshot, recommender, data = staged.snapshot, staged.recommender, staged.recommender.data
    ranking = _create_empty_lists(rows)
    if not recommender.method.is_popularity_based:  # otherwise the fallback alone serves it
        ranking = recommender.rank_for_users(rows, staged.depth, staged.scheduler)
    histories = data.histories.take_rows(rows)
    if data.hints:
        histories = histories.concatenate_rowwise(data.hints.histories.take_rows(rows))
    ids, starts = data.items.get_ids(histories.indices), histories.indptr.tolist()
    return {
        "users": data.users.get_ids(rows),
        "histories": [ids[start:end] if end - start < MAX_SEEN_ITEMS else None for start, end in pairwise(starts)],
        "edges": snapshot.edge_counts[rows].tolist(),
        "writes": snapshot.write_counts[rows].tolist(),
        **encode_lists(ranking),
        **_encode_cold_start(recommender.rank_cold_start_for_users(rows, MAX_COLD_START_CANDIDATES)),
        **_build_time_columns(staged, rows),
    }


def _build_time_columns(staged: StagedVersion, rows: Ints) -> Columns:
    """Return what a query needs to update a stored list with a user's newer items."""
    columns: Columns = dict.fromkeys(["newest", "starts", "masses", "restarted"])
    query, scorer = staged.recommender.all_users.take_rows(rows), staged.recommender.scorer
    if staged.latest_user_times is not None:
        columns["newest"] = to_nullable_list(staged.latest_user_times[rows], integers=True)
    if scorer.trend_term is not None and query.compute_weights(scorer.half_life) is not None:
        lengths, sums = query.history_items.row_lengths, query.sum_over_history(scorer.half_life, scorer.get_row_sums())
        trend_scales = scorer.trend_term.compute_strength(lengths) * sums
        columns |= {"starts": lengths.tolist(), "masses": sums.tolist(), "restarted": trend_scales.tolist()}
    return columns


def _build_item_columns(staged: StagedVersion, rows: Ints) -> Columns:
    recommender, k, ranking = staged.recommender, staged.neighbors, _create_empty_lists(rows)
    if not recommender.method.is_popularity_based:
        ranking = recommender.rank_neighbors(rows, k, staged.scheduler)
    fallback, eligible = recommender.fallback[rows], recommender.eligible
    needs_row_sums = recommender.scorer.trend_term is not None or recommender.rules.again
    return {
        "items": recommender.data.items.get_ids(rows),
        "indices": rows.tolist(),
        "masses": recommender.scorer.get_row_sums()[rows].tolist() if needs_row_sums else None,
        "fallbacks": to_nullable_list(np.where(np.isfinite(fallback), fallback, np.nan), integers=False),
        "barred": None if eligible is None else [None if is_eligible else True for is_eligible in eligible[rows]],
        **encode_lists(ranking),
        **_encode_cold_start(recommender.rank_cold_start_for_items(rows, k)),
    }


def _create_empty_lists(rows: Ints) -> Ranking:
    return Ranking(np.full((len(rows), 1), -1), np.zeros((len(rows), 1)), np.zeros(0))


def _encode_cold_start(ranking: Ranking | None) -> Columns:
    columns = dict.fromkeys(["units", "entries", "seals"]) if ranking is None else encode_lists(ranking)
    return {f"new_{name}": cells for name, cells in columns.items()}


def _write_shared_lists(db: Client, version: int, staged: StagedVersion) -> None:
    recommender, data = staged.recommender, staged.recommender.data

    def rank_items(scores: Floats) -> Ranking:
        return rank_by_scores(scores, Query(create_empty_rows(1), len(data.items), eligible=recommender.eligible))

    def write_list(name: str, ranking: Ranking, cold_start: Ranking | None = None) -> None:
        ids = [data.items.get_ids(items) for items, _ in ranking.iter_lists()]
        query = db.render_query("models/write_shared_lists")
        columns = {**encode_lists(ranking), **_encode_cold_start(cold_start)}
        db.run_write(query, version=version, names=[name], items=ids, **columns)

    fallback = rank_items(recommender.fallback)
    for number, start in enumerate(range(0, recommender.eligible_item_count, FALLBACK_PAGE_SIZE), 1):
        page = np.s_[:, start : start + FALLBACK_PAGE_SIZE]
        name = "popular" if number == 1 else f"popular{number}"
        write_list(name, Ranking(fallback.items[page], fallback.scores[page], fallback.ranks))
    if (trend_term := recommender.scorer.trend_term) is not None:
        shares = np.full(len(data.items), -np.inf)
        shares[trend_term.items] = trend_term.shares
        write_list("restart", rank_items(shares))
    if len(cold_items := recommender.cold_start_items):
        write_list(
            "arrivals",
            _create_empty_lists(cold_items[:1]),
            Ranking(cold_items[None], recommender.fallback[cold_items][None], np.zeros(0)),
        )
