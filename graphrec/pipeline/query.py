"""The first stage: build a `Query` from users' edges, hints and rejects, and from the items of a request."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.data.timestamps import DAY
from graphrec.scoring.query import HISTORY_COLUMNS, Query


def build_user_query(data: Interactions, window: int | None = None, now: float | None = None) -> Query:
    """Return the query with a row for every user.

    A history has the edges and hints within `window` seconds of the user's latest one. Times are clamped to `now`,
    which defaults to `data.now`.
    """
    parts, now = [data, data.hints] if data.hints else [data], data.now if now is None else now
    query, order = Query(data.histories, 1), None
    if data.hints:
        order = np.argsort(np.concatenate([part.edge_user for part in parts]), kind="stable")
        history_items = data.histories.concatenate_rowwise(data.hints.histories)
        query = replace(query, explicit_history=history_items, hinted=order >= len(data))

    def gather_column(get_column: Callable[[Interactions], Floats]) -> Floats:
        return get_column(data) if order is None else np.concatenate([get_column(part) for part in parts])[order]

    if "count" in data.values:
        counts = gather_column(lambda part: part.values.get("count", np.ones(len(part))))
        query = replace(query, counts=np.nan_to_num(counts, nan=1.0))
    if window is not None:
        data.get_first_times(t"--history-window")  # raises for undated data
    if now is not None:
        latest = compute_latest_user_times(data, now)
        seconds = gather_column(lambda part: np.nan_to_num(latest[part.edge_user] - np.minimum(part.latest_times, now)))
        query = replace(query, ages=seconds / DAY)
        if window is not None:
            query = _select_history_items(query, np.flatnonzero(seconds <= window))
    if data.rejects:
        rejected = data.rejects.histories
        seen = query.seen.concatenate_rowwise(rejected)
        query = replace(query, seen=seen, explicit_history=query.history_items, rejected=rejected)
    return query


def compute_latest_user_times(data: Interactions, now: float) -> Floats:
    """Return the time of each user's latest edge or hint, clamped to `now`; NaN if the user has none."""
    latest = np.full(len(data.users), np.nan)
    for part in filter(None, (data, data.hints)):
        is_active = part.user_degree > 0
        part_latest = np.fmax.reduceat(np.minimum(part.latest_times, now), part.histories.indptr[:-1][is_active])
        latest[is_active] = np.fmax(latest[is_active], part_latest)
    return latest


def iter_request_queries(all_users: Query, rows: Ints, k: int, added_items: Ints | None) -> Iterator[Query]:
    """Yield queries that together hold `rows` of `all_users`, in order, with `added_items` in each history.

    With `added_items`, each row is a query of its own, because a basket gets no trend term and a user does.
    """
    if added_items is None:
        yield replace(all_users.take_rows(rows), k=k)
    else:
        yield from (extend_history(all_users.take_rows(row), added_items, k) for row in rows[:, None])


def extend_history(query: Query, items: Ints, k: int) -> Query:
    """Return the one-row `query` with `items` as hidden edges of age 0, even those that it has already.

    The other items keep their ages. If the history is empty, `items` are a basket, which has no ages.
    """
    added, is_basket = CsrIndex.from_rows([items]), not len(query.history_items.indices)
    if is_basket and not len(query.seen.indices):
        return Query.from_baskets(added, k, query.eligible)
    kept = _select_history_items(query, np.flatnonzero(~np.isin(query.history_items.indices, items)))
    columns: dict[str, Any] = {
        name: np.concatenate([column, np.full(len(items), value)])
        for name, value in {"ages": 0.0, "counts": 1.0, "hinted": False}.items()
        if (column := getattr(kept, name)) is not None and not is_basket
    }
    rejected = _remove_items(query.with_repeats_allowed().seen, items).concatenate_rowwise(added)
    seen = _remove_items(query.interacted_items, items).concatenate_rowwise(rejected)
    history_items = kept.history_items.concatenate_rowwise(added)
    return Query(seen, k, eligible=query.eligible, explicit_history=history_items, rejected=rejected, **columns)


def _select_history_items(query: Query, positions: Ints) -> Query:
    columns = {name: column[positions] for name in HISTORY_COLUMNS if (column := getattr(query, name)) is not None}
    return replace(query, explicit_history=_select_entries(query.history_items, positions), **columns)


def _remove_items(rows: CsrIndex, items: Ints) -> CsrIndex:
    return _select_entries(rows, np.flatnonzero(~np.isin(rows.indices, items)))


def _select_entries(rows: CsrIndex, positions: Ints) -> CsrIndex:
    return CsrIndex(positions.searchsorted(rows.indptr), rows.indices[positions])
