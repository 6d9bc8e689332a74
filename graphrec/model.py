"""The in-memory model, which returns the lists that `publish` would serve, without a database."""

import io
import json
import logging
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import IO, Any, Unpack

import numpy as np

from graphrec.common.arguments import check_k
from graphrec.common.arrays import Ints, Mask
from graphrec.common.rows import Rows
from graphrec.data.id_index import Id, normalize_id, normalize_ids
from graphrec.errors import InputError
from graphrec.io.options import ReadOptions
from graphrec.io.writers import InputPaths, check_no_overwrite, collect_input_paths
from graphrec.methods.spec import Method, parse_method
from graphrec.options import (
    NO_FILTERS,
    IdsOption,
    ListOptions,
    WhereOption,
    merge_rule_keywords,
    parse_list_options,
    parse_rules,
)
from graphrec.pipeline.filters import intersect_masks
from graphrec.pipeline.query import iter_request_queries
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.rules import Rules
from graphrec.pipeline.serialization import load_recommender, read_recommender, save_recommender, write_recommender
from graphrec.pipeline.stages import Offer, build_pipeline, rerank_candidates, run_pipeline
from graphrec.scoring.query import Query, Ranking
lazy from graphrec.io.readers import read
lazy from graphrec.tuning.model_selection import resolve_method

_WHERE_CACHE_SIZE = 32  # evaluating `where` on every item costs far more than computing a list
log = logging.getLogger(__name__)


class Model:
    """A method with its rules and its fallback, fitted to a data set. `fit` creates one. Thread-safe and picklable.

    Example:
        >>> graphrec.fit("orders.csv", "md").method
        'md'
    """

    def __init__(self, recommender: Recommender, inputs: InputPaths = ()) -> None:
        self._recommender, self._data, self._inputs = recommender, recommender.data, inputs
        self._all_users = recommender.all_users.with_empty_row()  # the last row stands for an unknown user
        self._get_pipeline = cache(partial(build_pipeline, recommender))
        self._get_where_mask = lru_cache(_WHERE_CACHE_SIZE)(self._compute_where_mask)

    @property
    def method(self) -> str:
        """The method with all its settings, as `publish` and `evaluate` take it."""
        return str(self._recommender.method)

    def __repr__(self) -> str:
        return f"<Model {self.method}: {len(self._data.users):,} users, {len(self._data.items):,} items>"

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model file, which has no caches or compiled kernels, and which later versions can load."""
        stream = io.BytesIO()
        self.save(stream)
        return {"file": stream.getvalue(), "threads": self._recommender.batch.threads, "inputs": self._inputs}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Model.__init__(self, read_recommender(io.BytesIO(state["file"]), state["threads"]), state["inputs"])

    def recommend(
        self,
        users: Id | Iterable[Id] | None = None,
        k: int = 10,
        *,
        history: Id | Iterable[Id] | None = None,
        skip: int = 0,
        exclude: IdsOption = None,
        allow: IdsOption = None,
        where: WhereOption = None,
        offer: Offer | None = None,
    ) -> Rows:
        """Get the top k items for each user, or for a basket. The fallback fills short lists.

        Args:
            users: One user's id, or many. Unknown users get the fallback, as does a call with neither `users` nor
                `history`. An empty list of users gives no rows.
            k: The length of each list.
            history: Items to add to each user's history as the latest ones, even if the user has them already.
                Without a user they are a visitor's basket, which may be empty.
            skip: The number of top items to skip, for pagination.
            exclude: Items to exclude.
            allow: The only items to offer.
            where: Item properties to require, such as `{"stock": {"min": 1}}` or "category=Toys".
            offer: "new" for unseen items, "again" for only repeats, by frequency and recency, "both", which needs a
                model with `again`, or "arrivals" for cold-start items. By default the model's rules decide.

        Returns:
            Rows of user, rank, item, title, score, source, model and version. The source is "stored" for a user,
            "neighbors" with a `history`, "new" for a cold-start item, "again" for that offer, and "popular" for
            a row from the fallback. Only a published model has a name and a version, so here they are None.

        Example:
            >>> model = graphrec.fit("orders.csv", "spectral")
            >>> [(row["rank"], row["source"]) for row in model.recommend(["u004", "unknown"], k=2)]
            [(1, 'stored'), (2, 'stored'), (1, 'popular'), (2, 'popular')]
        """
        options = parse_list_options(k, skip, history, offer, exclude, allow, where)
        if offer == "both" and not self._recommender.rules.again:
            raise InputError(t"--offer 'both' needs a model that offers repeats. Fit it with --again.")
        pipeline, item_filter = self._get_pipeline(offer), self._compute_item_filter(options.filters)
        user_ids: list[str | None] = [*normalize_ids(users, "user")]
        if not user_ids and (users is None or history is not None):  # a basket, which gets no cold-start slots
            user_ids, pipeline = [None], replace(pipeline, cold_start_slots=None)
        added_items = self._find_history_items(options.history) if options.history else None
        depth, rows, start = min(options.skip + options.k, len(self._data.items)), Rows(), 0
        for query in iter_request_queries(self._all_users, self._get_user_rows(user_ids), depth, added_items):
            lists = run_pipeline(pipeline, query, item_filter)
            rows += self._format_lists(user_ids[start : start + len(query)], lists, options)
            start += len(query)
        return rows

    def arrivals(self, users: Id | Iterable[Id], k: int = 10, **options: Any) -> Rows:
        """Get cold-start items, which have no edge yet, ranked by how well their attributes match each user's history.

        Args:
            users: One user's id, or many. Unknown users share one order, as do all if the model has no `attributes`.
            k: The length of each list.
            **options: `skip`, `exclude`, `allow` and `where`, as for `recommend`.

        Returns:
            Rows as from `recommend`, with the source "new".

        Example:
            >>> import pandas
            >>> launched = pandas.DataFrame({"sku": ["i004", "i999"], "name": ["Red mug", "Blue mug"]})
            >>> model = graphrec.fit("orders.csv", "md", items=launched, attributes="title")
            >>> [(row["item"], row["source"]) for row in model.arrivals("u004")]
            [('i999', 'new')]
        """
        return self.recommend(users, k, offer="arrivals", **options)

    def similar(self, item: Id, k: int = 10, **options: Any) -> Rows:
        """Get similar items: the list for a basket that holds only `item`, which may be a cold-start item.

        Args:
            item: The item's id.
            k: The length of the list.
            **options: `skip`, `exclude`, `allow` and `where`, as for `recommend`.

        Returns:
            Rows of rank, item, title, score, source, model and version.

        Example:
            >>> len(graphrec.fit("orders.csv", "spectral").similar("i004", k=3))
            3
        """
        self._recommender.get_item_index(normalize_id(item, "item"))  # raises for an unknown item
        rows = self.recommend((), k, history=[item], **options)
        for row in rows:
            del row["user"]
        return rows

    def score(self, user: Id, items: Id | Iterable[Id]) -> Rows:
        """Score `items`, such as search results, for a user. Seen and ineligible items are scored too.

        Args:
            user: The user's id. An unknown user gets the fallback's scores.
            items: One item's id, or many.

        Returns:
            Rows of user, item, title and score, in the order given. The score is None for an item that the model
            does not know, or does not reach from this user.

        Example:
            >>> model = graphrec.fit("orders.csv", "spectral")
            >>> (best,) = model.recommend("u004", k=1)
            >>> known, unknown = model.score("u004", [best["item"], "no such item"])
            >>> round(known["score"] / best["score"], 4), unknown["score"]
            (1.0, None)
        """
        user_id, item_ids = normalize_id(user, "user"), normalize_ids(items, "item")
        query, scores = self._get_user_query(user_id), self._recommender.fallback
        if len(query.history_items.indices):
            (scores,) = self._recommender.iter_unfiltered_scores(query)
        indices = self._data.items.get_indices(item_ids)
        values = [float(scores[index]) if index >= 0 and scores[index] > -np.inf else None for index in indices]
        return Rows(
            {"user": user_id, "item": item, "title": self._data.titles.get(item), "score": score}
            for item, score in zip(item_ids, values, strict=True)
        )

    def rerank(self, user: Id, items: Id | Iterable[Id]) -> Rows:
        """Rerank your own candidates for a user. Each is returned once, regardless of the model's rules.

        Args:
            user: The user's id.
            items: The candidates' ids.

        Returns:
            Rows as from `recommend`. First come the items of the user's own list, and then the others by the fallback.
            Last, in the order given, are those that the model does not know or the user has rejected. They have no
            score, and the source "given".

        Example:
            >>> model = graphrec.fit("orders.csv", "spectral")
            >>> (best,) = model.recommend("u004", k=1)
            >>> [row["source"] for row in model.rerank("u004", ["no such item", best["item"]])]
            ['stored', 'given']
        """
        user_id, item_ids = normalize_id(user, "user"), list(dict.fromkeys(normalize_ids(items, "item")))
        query, indices = self._get_user_query(user_id), self._data.items.get_indices(item_ids)
        ranking = rerank_candidates(self._recommender, query, indices)
        ((positions, scores),), (personalized_count,) = ranking.iter_lists(), _count_personalized(ranking)
        entries: dict[str, tuple[float | None, str]] = {
            item_ids[position]: (score, "stored" if index < personalized_count else "popular")
            for index, (position, score) in enumerate(zip(positions.tolist(), scores.tolist(), strict=True))
        }
        entries |= {item: (None, "given") for item in item_ids if item not in entries}
        return Rows(self._format_row(user_id, rank, item, *entries[item]) for rank, item in enumerate(entries, 1))

    def audience(self, item: Id, k: int = 100) -> Rows:
        """Get the users with the highest score for an item, among those who neither have nor have rejected it.

        Args:
            item: The item's id. A cold-start item needs a model with `attributes`.
            k: The maximum number of users.

        Returns:
            Rows of user, rank and score.

        Example:
            >>> graphrec.fit("orders.csv", "md").audience("i004", k=3).columns
            ['user', 'rank', 'score']
        """
        return self._recommender.rank_audience(normalize_id(item, "item"), check_k(k))

    def save(self, path: str | PathLike[str] | IO[bytes]) -> None:
        """Write the model to one file, which also holds every user's history.

        Args:
            path: The file, with any extension, which only its owner can read. Or a binary stream, which stays open.

        Example:
            >>> graphrec.fit("orders.csv", "md").save("shop.model")
        """
        if isinstance(path, str | PathLike):
            check_no_overwrite(self._inputs, [Path(path)])
            save_recommender(self._recommender, Path(path).expanduser())
        else:
            write_recommender(self._recommender, path)

    @staticmethod
    def load(path: str | PathLike[str] | IO[bytes], *, threads: int | None = None) -> Model:
        """Read a model that `save` wrote. The file holds no code, and none is run.

        Args:
            path: The file, or a binary stream, which is read to its end and stays open.
            threads: The number of threads for a call with many users; one per core by default.

        Returns:
            A model that gives the same lists as the one that was saved.

        Example:
            >>> model = graphrec.fit("orders.csv", "spectral")
            >>> model.save("shop.model")
            >>> graphrec.Model.load("shop.model").recommend("u004") == model.recommend("u004")
            True
        """
        if isinstance(path, str | PathLike):
            return Model(load_recommender(Path(path).expanduser(), threads))
        return Model(read_recommender(path, threads))

    def _get_user_rows(self, users: Iterable[str | None]) -> Ints:
        return self._data.users.get_indices([user or "" for user in users], default=len(self._data.users))

    def _get_user_query(self, user: str) -> Query:
        return self._all_users.take_rows(self._get_user_rows([user]))

    def _find_history_items(self, item_ids: Iterable[str]) -> Ints:
        indices = self._data.items.get_indices(item_ids)
        if (indices < 0).any():
            log.info("Ignoring %d items of `history` that the model does not know.", (indices < 0).sum())
        return np.unique(indices[indices >= 0])

    def _compute_item_filter(self, filters: Rules) -> Mask | None:
        if filters is NO_FILTERS:
            return None
        id_mask = replace(filters, where={}).compute_eligible_mask(self._data)
        return intersect_masks(id_mask, self._get_where_mask(json.dumps(filters.where)))

    def _compute_where_mask(self, where_json: str) -> Mask | None:
        return Rules(where=json.loads(where_json)).compute_eligible_mask(self._data)

    def _format_lists(self, users: list[str | None], lists: Ranking, options: ListOptions) -> Rows:
        source = "neighbors" if options.history or users == [None] else "stored"
        if options.offer == "again" or self._recommender.method.is_popularity_based:
            source = "again" if options.offer == "again" else "popular"
        fallback_source, skip, rows = "new" if options.offer == "arrivals" else "popular", options.skip, Rows()
        for user, (items, scores), count in zip(users, lists.iter_lists(), _count_personalized(lists), strict=True):
            sources = [source if degree else "new" for degree in self._data.item_degree[items[:count]].tolist()]
            sources += [fallback_source] * (len(items) - count)
            page = zip(self._data.items.get_ids(items[skip:]), scores[skip:].tolist(), sources[skip:], strict=True)
            rows += [self._format_row(user, rank, *entry) for rank, entry in enumerate(page, skip + 1)]
        return rows

    def _format_row(self, user: str | None, rank: int, item: str, score: float | None, source: str) -> dict[str, Any]:
        row = {"user": user, "rank": rank, "item": item, "title": self._data.titles.get(item), "score": score}
        row["source"], row["model"], row["version"] = source, None, None
        return row


def _count_personalized(lists: Ranking) -> list[int]:
    """Return the number of items in each list that precede the fallback."""
    counts = (lists.items >= 0).sum(axis=1) if lists.personalized_counts is None else lists.personalized_counts
    return list(counts.tolist())


def fit(
    data: Any,
    method: str | Method | None = None,
    rules: Mapping[str, Any] | None = None,
    *,
    again: bool | None = None,
    cap: Mapping[str, int] | Iterable[str] | str | None = None,
    attributes: Iterable[str] | str | None = None,
    new_share: float | None = None,
    threads: int | None = None,
    **reading: Unpack[ReadOptions],
) -> Model:
    """Fit an in-memory model, which needs no database.

    Args:
        data: A file, DataFrame, matrix, `Interactions` or `Graph`.
        method: A method and its parameters. By default it is chosen for the data, as `publish` chooses it.
        rules: Any of `exclude`, `allow`, `where`, `active_within` and `history_window`. Every list obeys them.
        again: Also recommend items that the user already has. This and the next three may be in `rules` instead.
        cap: The maximum number of items per list with the same value of a property, such as `{"category": 2}`.
        attributes: The item properties that score cold-start items; "title" for the title's words.
        new_share: The share of each list for cold-start items; 0.1 by default.
        threads: The number of threads; one per core by default.
        **reading: The options of `read`, such as `user_col`, or `items` for titles and properties.

    Returns:
        The `Model`.

    Example:
        >>> model = graphrec.fit("orders.csv", items="products.csv", rules={"where": "stock>=1"})
        >>> model.recommend("u004", k=3).columns
        ['user', 'rank', 'item', 'title', 'score', 'source', 'model', 'version']
    """
    rules = merge_rule_keywords(rules, again=again, cap=cap, attributes=attributes, new_share=new_share)
    parsed_rules, method = parse_rules(rules), None if method is None else parse_method(method)
    interactions = read(data, parsed_rules.properties, **reading)
    method = method or resolve_method(None, interactions, parsed_rules, threads)
    inputs = collect_input_paths(data, read_options=reading, rules=rules)
    return Model(Recommender.fit(interactions, method, parsed_rules, threads), inputs)
