"""A method and its rules, fitted to one graph: the scoring stages of the pipeline."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import diags_array, vstack

from graphrec.common.arrays import Floats, Ints, Mask
from graphrec.common.rows import Rows
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError, UnknownIdError
from graphrec.methods.spec import Method
from graphrec.pipeline.catalog import Catalog
from graphrec.pipeline.fallback import Fallback
from graphrec.pipeline.rules import Rules
from graphrec.scoring.baselines import compute_fallback_scores
from graphrec.scoring.batch import Batch, run_batches
from graphrec.scoring.cold_start import Attributes, to_sparse_matrix
from graphrec.scoring.fitter import Expertise, Fitter
from graphrec.scoring.query import Query, Ranking, create_empty_rows, iter_row_blocks
from graphrec.scoring.scorers import Scorer
from graphrec.scoring.temporal import RepeatTerm, Trend
from graphrec.scoring.top_k import rank_entries, rank_sparse_rows, select_top_k
lazy from graphrec.scoring.reference import iter_exact_scores

ATTRIBUTE_NEIGHBOR_COUNT = 100  # the neighbors of an item whose attributes score cold-start items
OWN_ATTRIBUTE_WEIGHT = 0.25  # of the item's attributes, relative to all its neighbors'; tuned by benchmarks/widgets.py


@dataclass(frozen=True, eq=False)
class Recommender:
    """What `Model` answers from and `publish` stores. It keeps the trend, so a saved model needs no timestamps."""

    catalog: Catalog
    method: Method
    scorer: Scorer
    batch: Batch  # its query has every user's history, under the rules
    popularity: Floats  # fallback scores, with −∞ for cold-start items
    trend: Trend | None
    expertise: Expertise | None
    repeats: RepeatTerm = field(default_factory=RepeatTerm)  # added to scores only under the rule `again`
    own_attribute_weight: float = OWN_ATTRIBUTE_WEIGHT

    @staticmethod
    def fit(data: Interactions, method: Method, rules: Rules, threads: int | None = None) -> Recommender:
        all_users = rules.build_query(data, None, 1)
        if all_users.eligible is not None and not all_users.eligible.any():
            raise InputError("No item passes the model's rules. Relax `exclude`, `allow`, `where` or `active_within`.")
        fitter, batch = Fitter(data, threads=threads), Batch(data, all_users, method.round_count, threads)
        popularity = compute_fallback_scores(data, method)
        return Recommender.from_parts(Catalog(data, rules), method, fitter, fitter.fit(method), batch, popularity)

    @staticmethod
    def from_parts(
        catalog: Catalog, method: Method, fitter: Fitter, scorer: Scorer, batch: Batch, popularity: Floats
    ) -> Recommender:
        """Combine parts that were fitted, loaded or shared between methods. `fitter` has the trend and expertise."""
        trend = fitter.get_trend(method.time_scale) if method.time_scale else None
        expertise = fitter.get_expertise(method.walk.expertise) if method.walk.expertise else None
        return Recommender(catalog, method, scorer, batch, popularity, trend, expertise)

    @property
    def data(self) -> Interactions:
        return self.catalog.data

    @property
    def rules(self) -> Rules:
        return self.catalog.rules

    @property
    def attributes(self) -> Attributes | None:
        return self.catalog.attributes

    @property
    def all_users(self) -> Query:
        return self.batch.query

    @property
    def eligible(self) -> Mask | None:
        return self.all_users.eligible

    @property
    def eligible_item_count(self) -> int:
        return len(self.data.items) if self.eligible is None else int(self.eligible.sum())

    @property
    def checksum(self) -> str:
        """A hash of the edges, of the rules' effect on them, and of the times if the lists depend on those."""
        all_users = self.all_users
        parts = [self.eligible, all_users.history_items.indices.astype("<i4"), all_users.hinted]
        if self.method.is_time_aware:
            parts += [self.data.get_first_times("Time"), self.data.get_last_times("Time")]
        if all_users.rejected is not None:
            parts.append(all_users.rejected.get_flat_indices(len(self.data.items)))
        if self.rules.again:
            parts += [all_users.counts, all_users.ages]
        if self.attributes is not None:
            parts.append(self.attributes.item_attributes.get_flat_indices(len(self.attributes.labels)))
        arrays = b"".join(part.tobytes() for part in parts if part is not None)
        return hashlib.sha256(self.data.checksum.encode() + arrays).hexdigest()

    @cached_property
    def fallback(self) -> Floats:
        """A positive score for every item. Cold-start items come last, ordered by similarity to popular items."""
        scores, cold_items = self.popularity.copy(), np.flatnonzero(self.popularity == -np.inf)
        if (cold_start := self.catalog.cold_start) is not None:
            similarity = cold_start.score_cold_items(np.maximum(scores, 0)).astype(np.float32)
            cold_items = cold_start.cold_items[np.argsort(-similarity, kind="stable")]
        scores[cold_items] = scores[scores > 0].min(initial=1) * np.linspace(0.5, 0.25, len(cold_items))
        return scores

    @cached_property
    def default_fallback(self) -> Fallback:
        return Fallback(self.fallback)

    @cached_property
    def cold_start_fallback(self) -> Fallback:
        """The fallback, restricted to eligible cold-start items."""
        is_cold = self.data.item_degree == 0
        return Fallback(np.where(is_cold if self.eligible is None else is_cold & self.eligible, self.fallback, -np.inf))

    @property
    def cold_start_items(self) -> Ints:
        """The eligible items without an edge, in fallback order."""
        return self.cold_start_fallback.scored_items[0]

    def rank_personalized(self, query: Query, scored: Ranking | None = None, include_repeats: bool = True) -> Ranking:
        """Return the top `query.k` by score. `scored` is the engine's ranking, if the caller has it already."""
        unseen, repeats = self._rank_unseen_and_repeats(query, scored, None)
        return _merge_rankings(unseen, repeats, query.k) if include_repeats and repeats is not None else unseen

    def rank_for_users(self, users: Ints, depth: int, scheduler: str | None = None) -> Ranking:
        """Return the lists to store: the top `depth` unseen items, plus the top `depth` repeats under `again`."""
        query = replace(self.all_users.take_rows(users), k=min(depth, len(self.data.items)))
        unseen, repeats = self._rank_unseen_and_repeats(query, None, scheduler)
        return unseen if repeats is None else _merge_rankings(unseen, repeats, min(2 * query.k, len(self.data.items)))

    def rank_neighbors(self, items: Ints, k: int, scheduler: str | None = None) -> Ranking:
        """Return the top `k` neighbors of `items`. Those of a cold-start item come from its attributes."""
        return self._rank_unseen_and_repeats(self._build_item_query(items, k), None, scheduler)[0]

    def rank_repeats(self, query: Query) -> Ranking:
        """Return the top `query.k` of each history's items, by frequency and recency."""
        history, weights, item_count = query.history_items, self.repeats.compute_weights(query), len(self.data.items)
        rejected = query.with_repeats_allowed().seen.get_flat_indices(item_count)
        is_listed = (weights > 0) & ~np.isin(history.get_flat_indices(item_count), rejected)
        if query.eligible is not None:
            is_listed &= query.eligible[history.indices]
        rows, items = history.row_indices[is_listed], history.indices[is_listed]
        return rank_entries(rows, items, weights[is_listed], len(query), query.k)

    def rank_cold_start(self, query: Query) -> Ranking | None:
        """Return the top cold-start items that each history reaches, or None without a cold-start model."""
        if (cold_start := self.catalog.cold_start) is None:
            return None
        item_count, cold_items, parts = len(self.data.items), cold_start.cold_items, []
        for rows in iter_row_blocks(len(query), max(len(cold_items), cold_start.to_cold_items.shape[0])):
            block = query.take_rows(rows)
            histories = block.history_items.to_matrix(item_count, block.compute_weights(self.scorer.half_life))
            scores = histories @ self._item_to_attributes @ cold_start.to_cold_items
            scores = scores - scores.multiply(block.seen.to_matrix(item_count)[:, cold_items])
            if block.eligible is not None:
                scores = scores.multiply(block.eligible[cold_items][None, :])
            parts.append(rank_sparse_rows(scores, min(query.k, len(cold_items))))
        ranking = Ranking.from_parts(parts)
        return replace(ranking, items=np.where(ranking.items < 0, -1, cold_items[ranking.items]).astype(np.int32))

    def rank_cold_start_for_users(self, users: Ints, k: int) -> Ranking | None:
        return self.rank_cold_start(replace(self.all_users.take_rows(users), k=k))

    def rank_cold_start_for_items(self, items: Ints, k: int) -> Ranking | None:
        return self.rank_cold_start(self._build_item_query(items, k))

    def rank_audience(self, item: str, k: int) -> Rows:
        """Return rows of user, rank and score for the top `k` users who neither have nor have rejected `item`."""
        index, seen = self.get_item_index(item), self.all_users.seen
        scores = self._score_users(index)
        scores[seen.row_indices[seen.indices == index]] = 0
        users = select_top_k(scores.astype(np.float32), k)
        users = users[scores[users] > 0]
        entries = zip(self.data.users.get_ids(users), scores[users].tolist(), strict=True)
        return Rows({"user": user, "rank": rank, "score": score} for rank, (user, score) in enumerate(entries, 1))

    def get_item_index(self, item: str) -> int:
        if (index := int(self.data.items.get_indices([item])[0])) < 0:
            raise UnknownIdError(f"The model has no item {item!r}. Ids are strings: 7 and 007 differ.")
        return index

    def iter_exact_user_scores(self, users: Ints) -> Iterator[Floats]:
        return self.iter_exact_scores(self.all_users.take_rows(users))

    def iter_exact_neighbor_scores(self, items: Ints) -> Iterator[Floats]:
        return self.iter_exact_scores(self._build_item_query(items, 1))

    def iter_exact_scores(self, query: Query) -> Iterator[Floats]:
        """Yield each history's float64 score for every item, with −∞ for an item that cannot be listed."""
        hidden = query.with_repeats_allowed().seen if self.rules.again else query.seen
        for row, scores in enumerate(self.iter_unfiltered_scores(query)):
            scores[hidden[row]] = -np.inf
            yield scores if query.eligible is None else np.where(query.eligible, scores, -np.inf)

    def iter_unfiltered_scores(self, query: Query) -> Iterator[Floats]:
        """Yield the scores of `iter_exact_scores`, including those of seen and ineligible items."""
        terms = self._compute_extra_terms(query)
        query = replace(query, seen=create_empty_rows(len(query)), explicit_history=query.history_items, eligible=None)
        for row, scores in enumerate(iter_exact_scores(self.data, self.scorer, query)):
            yield scores if terms is None else _add_terms(scores, terms[[row]].toarray()[0])

    def compute_extra_contributions(self, query: Query, item: int) -> Floats:
        """Return what each history item of the one-row `query` adds to `item` by cold-start and repeat terms."""
        history, weights = query.history_items.indices, query.compute_weights(self.scorer.half_life)
        contributions: Floats = np.zeros(len(history))
        if self.catalog.cold_start is not None and not self.data.item_degree[item]:
            contributions = self._score_cold_item(item)[history] * (1 if weights is None else weights)
        elif (rows := self.catalog.sum_cold_start_rows(CsrIndex.from_singletons(history), weights)) is not None:
            contributions = rows[:, [item]].toarray()[:, 0] * self._median_row_sum
        if self.rules.again:
            contributions += np.where(history == item, self.repeats.compute_gains(query, self.scorer), 0)
        return contributions

    def _score_users(self, item: int) -> Floats:
        """Return every user's score for `item`. Scores are linear in the history, so one column gives them all."""
        all_users, scorer, items = self.all_users, self.scorer, np.arange(len(self.data.items))
        if not self.data.item_degree[item]:
            return all_users.sum_over_history(scorer.half_life, self._score_cold_item(item))
        if self.method.is_popularity_based:
            return np.full(len(all_users), self.popularity[item])
        column = scorer.multiply_rows((items == item).astype(float), items)
        scores = all_users.sum_over_history(scorer.half_life, column)
        if (term := scorer.trend_term) is not None:
            scores += term.compute_scales(all_users, scorer.half_life, scorer.get_row_sums()) * term.get_share(item)
        if (cold_start_term := self._compute_cold_start_term(all_users)) is not None:
            scores += cold_start_term[:, [item]].toarray()[:, 0]
        return scores

    def _score_cold_item(self, item: int) -> Floats:
        """Return the attribute-based score from each item to the cold-start `item`."""
        if (cold_start := self.catalog.cold_start) is None:
            raise InputError(t"The item has no edge yet, so only its attributes can score it. Use --attributes.")
        attributes = cold_start.to_cold_items @ (cold_start.cold_items == item).astype(float)
        scores: Floats = self._item_to_attributes @ attributes
        return scores

    def _build_item_query(self, items: Ints, k: int) -> Query:
        return Query.from_baskets(CsrIndex.from_singletons(items), min(k, len(self.data.items)), self.eligible)

    def _rank_unseen_and_repeats(
        self, query: Query, scored: Ranking | None, scheduler: str | None
    ) -> tuple[Ranking, Ranking | None]:
        """Extra terms are non-negative, so the top K is among the engine's top K and the items that get a term."""
        if scored is None:
            query = self.catalog.add_items_to_score(query)
            ((_, (scored,)),) = run_batches([(None, self.batch.with_query(query), [self.scorer], None)], scheduler)
        if (entries := query.items_to_score) is None or scored.requested_scores is None:
            return scored, None
        rows, items, scores = entries.row_indices, entries.indices, scored.requested_scores.astype(float)
        if len(rows) and (terms := self._compute_extra_terms(query)) is not None:
            scores = _add_terms(scores, terms[rows, items])
        is_listable = scores > -np.inf
        if query.eligible is not None:
            is_listable &= query.eligible[items]
        item_count = len(self.data.items)
        flat_indices = entries.get_flat_indices(item_count)

        def rank_subset(subset: CsrIndex, invert: bool = False) -> Ranking:
            is_kept = is_listable & np.isin(flat_indices, subset.get_flat_indices(item_count), invert=invert)
            return rank_entries(rows[is_kept], items[is_kept], scores[is_kept], len(query), query.k)

        unseen = _merge_rankings(rank_subset(query.seen, invert=True), scored, query.k)
        return replace(unseen, ranks=scored.ranks), rank_subset(query.interacted_items) if self.rules.again else None

    def _compute_extra_terms(self, query: Query) -> Any:
        """Return the sum of the repeat and cold-start terms as a sparse matrix, or None if neither applies."""
        cold_start_term = self._compute_cold_start_term(query)
        if not self.rules.again:
            return cold_start_term
        repeats = query.history_items.to_matrix(len(self.data.items), self.repeats.compute_gains(query, self.scorer))
        return repeats if cold_start_term is None else repeats + cold_start_term

    def _compute_cold_start_term(self, query: Query) -> Any:
        """Return what the cold-start items in each history add to the scores, or None if there are none."""
        if self.catalog.cold_start is None:
            return None
        rows = self.catalog.sum_cold_start_rows(query.history_items, query.compute_weights(self.scorer.half_life))
        return None if rows is None else rows * self._median_row_sum

    @cached_property
    def _median_row_sum(self) -> float:
        """The sum to which the similarity row of a cold-start item is scaled."""
        sums = np.abs(self.scorer.get_row_sums())
        return float(np.median(sums[sums > 0])) if sums.any() else float(not self.method.is_popularity_based)

    @cached_property
    def _item_to_attributes(self) -> Any:
        """Sparse items × attributes weights, from each item's attributes and those of its neighbors."""
        assert self.catalog.cold_start is not None
        to_attributes, item_count, parts = self.catalog.cold_start.to_attributes, len(self.data.items), []
        if self.method.is_popularity_based:
            return to_attributes
        for items in iter_row_blocks(item_count, ATTRIBUTE_NEIGHBOR_COUNT):
            query = replace(self._build_item_query(items, ATTRIBUTE_NEIGHBOR_COUNT), eligible=None)
            neighbors = to_sparse_matrix(self.rank_personalized(query), item_count).maximum(0)
            row_sums = neighbors.sum(axis=1)
            self_weights = self.own_attribute_weight * np.where(row_sums > 0, row_sums, self._median_row_sum)
            parts.append(neighbors @ to_attributes + diags_array(self_weights) @ to_attributes[items])
        return vstack(parts, format="csr")


def _add_terms(scores: Floats, terms: Floats) -> Floats:
    """Add `terms` to `scores`. Where a term is positive, a score of −∞ counts as 0."""
    return np.where(terms > 0, np.where(scores > -np.inf, scores, 0) + terms, scores)


def _merge_rankings(first: Ranking, second: Ranking, k: int) -> Ranking:
    """Return the top `k` of each row of both. An item that is in both takes its score from `first`."""
    columns: list[Any] = [np.concatenate(pair) for pair in zip(first.get_entries(), second.get_entries(), strict=True)]
    rows, items, scores = columns
    _, unique = np.unique(rows * (int(items.max(initial=0)) + 1) + items, return_index=True)
    return rank_entries(rows[unique], items[unique], scores[unique], len(first.items), k)
