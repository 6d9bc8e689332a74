"""Checks of a stored model version against the float64 reference."""

from typing import Any

import numpy as np

from graphrec.data.interactions import Interactions
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.recommender import Recommender
from graphrec.storage.client import Client, Record

FLOAT32_TOLERANCE = 1e-4  # relative to a list's largest score, after many rounds
RECOVERY_DEPTH = 20


def sample_users(data: Interactions, size: int) -> list[str]:
    return data.users.get_ids(np.random.default_rng(0).permutation(np.flatnonzero(data.user_degree))[:size])


def measure_recovery(db: Client, name: str, version: int, users: list[str], recommender: Recommender) -> float | None:
    """Return the share of the stored top 20 of `users` that the neighbors alone reproduce, as for a basket."""
    data, query = recommender.data, db.render_query("serve/basket", filtered=False, named=True)
    hit_count = stored_count = 0
    for row in _read_entries(db, "lists", version, users, RECOVERY_DEPTH):
        (user,) = data.users.get_indices([row["id"]])
        seen = set(data.items.get_ids(data.histories[user]))
        history = data.items.get_ids(recommender.all_users.history_items[user])
        if stored := set(row["items"]) - seen:
            rows = db.run_read(query, model=name, history=history, k=RECOVERY_DEPTH + max(0, len(seen) - len(history)))
            unseen = [record["item"] for record in rows if record["item"] not in seen]
            hit_count += len(stored & set(unseen[:RECOVERY_DEPTH]))
            stored_count += len(stored)
    return hit_count / stored_count if stored_count else None


def _read_entries(db: Client, kind: str, version: int, ids: list[str], depth: int) -> list[Record]:
    query = db.render_query("models/read_entries", users=kind == "lists")
    return db.run_read(query, version=version, ids=ids, depth=depth)


def find_mismatches(
    db: Client, version: int, config: ModelConfig, recommender: Recommender, users: list[str]
) -> list[str]:
    """Compare the stored lists of `users`, and the neighbors of one item of each, with the float64 reference."""
    if recommender.method.is_popularity_based:  # only the fallback is stored
        return []
    data = recommender.data
    rows = data.users.get_indices(users)
    items = np.unique(data.edge_item[data.histories.indptr[rows]])
    mismatches = []
    for kind, ids, references, length in (
        ("lists", users, recommender.iter_exact_user_scores(rows), config.depth),
        ("neighbors", data.items.get_ids(items), recommender.iter_exact_neighbor_scores(items), config.neighbors),
    ):
        stored = {row["id"]: row for row in _read_entries(db, kind, version, ids, length)}
        for id_, exact in zip(ids, references, strict=True):
            # A user who was erased since the export has no row.
            if id_ in stored and (mismatch := _describe_mismatch(data, stored[id_], exact, length)):
                mismatches.append(f"Stored {kind} of {id_!r}, {mismatch}.")
    return mismatches


def _describe_mismatch(data: Interactions, stored: Record, exact: Any, k: int) -> str | None:
    """Describe the first rank at which the item has a wrong score, or the score is too low for the rank."""
    ranked = np.sort(exact[exact > -np.inf])[::-1]
    tolerance = FLOAT32_TOLERANCE * np.abs(ranked).max(initial=0) + 1e-6 * (ranked.min(initial=1) <= 1e-12)
    items, scores = stored["items"], stored["scores"]
    if (
        len(set(items)) != len(scores)
        or len(scores) > len(ranked[:k])
        or len(scores) < (np.abs(ranked[:k]) > tolerance).sum()
    ):
        return f"has {len(set(items))} distinct items, and scipy {len(ranked[:k])}"
    for rank, (item, index, score) in enumerate(zip(items, data.items.get_indices(items), scores, strict=False)):
        expected = exact[index] if index >= 0 else -np.inf
        if not (abs(score - expected) <= tolerance and score >= ranked[rank] - tolerance):
            return f"item {item!r} at rank {rank + 1}: stored {score}, scipy {expected}; that rank has {ranked[rank]}"
    return None
