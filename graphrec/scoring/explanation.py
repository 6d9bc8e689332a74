"""Attribute the score of `item` to the history items, or to the users who relayed it.

`weights` aligns with `history`; see `Query.compute_weights`. None denotes a basket, which gets no trend term.
Each contribution includes its share of the trend term, so the contributions sum to the score.
"""

import numpy as np

from graphrec.common.arrays import Floats, Ints
from graphrec.data.interactions import Interactions
from graphrec.scoring.scorers import Scorer


def explain_by_item(
    data: Interactions, scorer: Scorer, history: Ints, item: int, weights: Floats | None = None
) -> Floats:
    """Return the contribution of each item in `history`. Scores are linear in it, so one product gives them all."""
    vector = np.full(len(data.items), _compute_trend_fraction(scorer, history, item, weights))
    vector[item] += 1
    contributions = scorer.multiply_rows(vector, history)
    return contributions if weights is None else contributions * weights


def explain_by_user(
    data: Interactions, scorer: Scorer, history: Ints, item: int, weights: Floats | None = None
) -> Floats:
    """Return each user's contribution on the last hop to `item`; all zeros unless `scorer` is an exact diffusion.

    The trend term is divided among the users in proportion to their total contribution to all items.
    """
    if (last_hop := scorer.compute_last_hop(history, weights)) is None:
        return np.zeros(len(data.users))
    user_factors, item_factors = last_hop
    has_item = np.bincount(data.edge_user[data.edge_item == item], minlength=len(data.users))
    contributions: Floats = user_factors * has_item * item_factors[item]
    if weights is not None and (fraction := _compute_trend_fraction(scorer, history, item, weights)):
        totals = user_factors * data.sum_by_user(item_factors)
        contributions += fraction * (weights @ scorer.get_row_sums()[history]) * totals / (totals.sum() or 1)
    return contributions


def _compute_trend_fraction(scorer: Scorer, history: Ints, item: int, weights: Floats | None) -> float:
    """Return the trend term of `item` as a fraction of the total score of `history`."""
    if weights is None or scorer.trend_term is None:
        return 0.0
    return float(scorer.trend_term.compute_strength(np.array([len(history)]))[0]) * scorer.trend_term.get_share(item)
