"""The pipeline from histories to lists. The `serve` templates run the same stages in Cypher.

    history → scorer → trend and repeat terms → filters → cold-start slots and caps → fallback → K rows

`publish` stores the output of the first three stages, and the apps' queries run the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from graphrec.common.arrays import Ints, Mask
from graphrec.pipeline.fallback import Fallback, fill_with_fallback, fill_within_caps
from graphrec.pipeline.filters import intersect_masks
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.reranking import Caps, ColdStartSlots, apply_slots_and_caps
from graphrec.scoring.query import Query, Ranking, create_empty_rows
from graphrec.scoring.top_k import rank_entries

Offer = Literal["new", "again", "both", "arrivals"]  # no `type` statement, which would hide the values from get_args
OFFERS: tuple[Offer, ...] = get_args(Offer)


@dataclass(frozen=True)
class Pipeline:
    """A candidate source and the optional stages after it."""

    # Returns the top `query.k` candidates. The second argument is None for the original query. For a deeper retry, it
    # holds the indices of the retried rows in the original query.
    rank_candidates: Callable[[Query, Ints | None], Ranking]
    allows_repeats: bool = False
    cold_start_slots: ColdStartSlots | None = None
    caps: Caps | None = None
    fallback: Fallback | None = None


def run_pipeline(pipeline: Pipeline, query: Query, item_filter: Mask | None = None) -> Ranking:
    """Return a list of up to `query.k` items for each history of `query`, from the items that pass `item_filter`.

    The ranks of test items are defined only without repeats, cold-start slots and caps.
    """
    slots, caps, fallback = pipeline.cold_start_slots, pipeline.caps, pipeline.fallback
    # History: `query` holds it. `output_query` defines which items each list may contain.
    output_query = query.with_repeats_allowed() if pipeline.allows_repeats else query
    # Filters: the scorer applies them during top-K selection, except that slots are assigned before filtering.
    if item_filter is not None:
        output_query = replace(output_query, eligible=intersect_masks(query.eligible, item_filter))
        query = query if slots else replace(query, eligible=output_query.eligible)
    # Scorer, with the trend and repeat terms.
    ranking = pipeline.rank_candidates(query, None)
    # Cold-start slots and caps. Without them, no stage loops over the rows.
    if slots or caps:
        ranking = apply_slots_and_caps(ranking, pipeline.rank_candidates, query, output_query, slots, caps)
    # Fallback: fill short lists to K rows.
    if fallback is None:
        return ranking
    if caps:
        return fill_within_caps(ranking, output_query, fallback, caps)
    return fill_with_fallback(ranking, output_query, fallback.scores)


def build_pipeline(recommender: Recommender, offer: Offer | None = None, scored: Ranking | None = None) -> Pipeline:
    """Return the pipeline of `recommender` for `offer`.

    `scored` is the engine's ranking for `catalog.add_items_to_score(query)`, if the caller has computed it already.
    It cannot be combined with an `item_filter`.
    """
    rules, caps = recommender.rules, recommender.catalog.caps
    if offer == "again":
        return Pipeline(lambda query, _: recommender.rank_repeats(query), allows_repeats=True, caps=caps)
    if offer == "arrivals":
        return Pipeline(partial(_rank_arrivals, recommender), caps=caps, fallback=recommender.cold_start_fallback)
    allows_repeats, slots = rules.again and offer != "new", None
    if rules.new_share and len(recommender.cold_start_items):
        default = recommender.cold_start_fallback.scored_items
        slots = ColdStartSlots(rules.new_share, recommender.rank_cold_start, default, len(recommender.data.items))

    def rank_candidates(query: Query, rows: Ints | None) -> Ranking:
        # Repeats count toward slot positions even if they are then hidden, as they do in a stored list.
        return recommender.rank_personalized(query, scored if rows is None else None, allows_repeats or bool(slots))

    return Pipeline(rank_candidates, allows_repeats, slots, caps, recommender.default_fallback)


def rerank_candidates(recommender: Recommender, query: Query, items: Ints) -> Ranking:
    """Rank `items` for the one history of `query`, and return positions in `items`, so that ties keep their order.

    Unknown items (-1) and rejected items are omitted.
    """
    (scores,) = recommender.iter_exact_scores(query)
    is_listable = (items >= 0) & ~np.isin(items, query.with_repeats_allowed().seen.indices)
    positions = np.flatnonzero(is_listable & (scores[items] > -np.inf) & (not recommender.method.is_popularity_based))
    ranking = rank_entries(np.zeros_like(positions), positions, scores[items[positions]], 1, len(items))
    fallback = Fallback(np.where(is_listable, recommender.fallback[items], -np.inf))
    return run_pipeline(Pipeline(lambda *_: ranking, fallback=fallback), Query(create_empty_rows(1), len(items)))


def _rank_arrivals(recommender: Recommender, query: Query, _rows: Ints | None) -> Ranking:
    """Return the cold-start items that each history reaches, padded to `query.k` columns."""
    ranking = recommender.rank_cold_start(query)
    return Ranking.create_empty(query) if ranking is None else rank_entries(*ranking.get_entries(), len(query), query.k)
