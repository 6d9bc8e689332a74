"""ExTrA's measures of user expertise, e(u). Each costs one pass over the edges, or one sort."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, safe_power
from graphrec.data.interactions import Interactions


def compute_activity(data: Interactions) -> Floats:
    """e(u) = k_u"""
    return data.user_degree.astype(float)


def compute_popularity(data: Interactions) -> Floats:
    """e(u) = the mean of k_i over u's items"""
    return data.sum_by_user(data.item_degree) * safe_power(data.user_degree, -1)


def compute_niche(data: Interactions) -> Floats:
    """e(u) = Σ 1/k_i over u's items"""
    return data.sum_by_user(safe_power(data.item_degree, -1))


def compute_gini(data: Interactions) -> Floats:
    """e(u) = 2 Σ_r (n+1−r)/(n+1) · c_r/n, over u's n items by ascending degree; c_r have the r-th's degree.

    This is the ExTrA paper's definition, not the textbook Gini coefficient.
    """
    stride = len(data.users) + 1
    dtype: Any = np.int32 if stride**2 < 2**31 else np.int64  # sorting dominates the cost
    keys = np.sort(data.edge_user.astype(dtype) * stride + data.item_degree.astype(dtype)[data.edge_item])
    run_starts = np.flatnonzero(np.diff(keys, prepend=-1))  # a run is one user's items of equal degree
    c = np.diff(run_starts, append=len(keys))
    user = data.edge_user[run_starts]
    n = data.user_degree[user]
    mean_rank = run_starts - data.histories.indptr[user] + (c + 1) / 2
    return np.bincount(user, 2 * c * (n + 1 - mean_rank) / (n + 1) * c / n, len(data.users)).astype(float)


def compute_sim(data: Interactions) -> Floats:
    """e(u) = Σ_{v≠u} overlap(u, v) / sqrt(k_u k_v)"""
    return _compute_weighted_overlap(data, 0.5)


def compute_sim2(data: Interactions) -> Floats:
    """e(u) = Σ_{v≠u} overlap(u, v) / (k_u k_v)²"""
    return _compute_weighted_overlap(data, 2)


def _compute_weighted_overlap(data: Interactions, exponent: float) -> Floats:
    weight = safe_power(data.user_degree, -exponent)
    self_terms = weight[data.edge_user]
    # Subtracting u's term per edge gives exactly 0 for an item that no other user has.
    other_terms = np.bincount(data.edge_item, self_terms, len(data.items))[data.edge_item] - self_terms
    return weight * np.bincount(data.edge_user, other_terms, len(data.users))


type ExpertiseMeasure = Callable[[Interactions], Floats]
EXPERTISE_MEASURES: dict[str, ExpertiseMeasure] = {
    measure.__name__.removeprefix("compute_"): measure
    for measure in (compute_activity, compute_popularity, compute_niche, compute_gini, compute_sim, compute_sim2)
}
