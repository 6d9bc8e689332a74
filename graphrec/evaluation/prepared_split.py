"""One train/test split, prepared for ranking with any number of algorithms."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial

import numpy as np

from graphrec.common.arguments import MAX_LIST_ENTRIES
from graphrec.common.arrays import Floats, Ints, Mask
from graphrec.data.interactions import Interactions
from graphrec.data.splits import Split
from graphrec.errors import InputError
from graphrec.evaluation.metrics import METRICS, RankingMetrics
from graphrec.evaluation.model_specs import Algorithm
from graphrec.methods.spec import Method
from graphrec.pipeline.catalog import Catalog
from graphrec.pipeline.fallback import Fallback
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.rules import Rules
from graphrec.pipeline.stages import Pipeline, build_pipeline, run_pipeline
from graphrec.scoring import baselines
from graphrec.scoring.baselines import compute_fallback_scores
from graphrec.scoring.batch import Batch
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.query import Query, Ranking, iter_row_blocks
from graphrec.scoring.scorers import FixedScorer, Scorer

LARGE_JOB_ROUNDS = 1000  # the nominal `rounds` of a job such as tuning, which always warrants the compiled engine


class Ranker:
    """Ranks items for `users` of `data`. `rounds` is the number of diffusion rounds in the whole job."""

    def __init__(
        self,
        data: Interactions,
        users: Ints,
        query: Query,
        rules: Rules,
        seed: int,
        rounds: int,
        threads: int | None,
        fallback: bool = True,
    ) -> None:
        self._catalog = Catalog(data, rules)
        self.data, self.users, self.query = data, users, self._catalog.add_items_to_score(query)
        self._seed, self._uses_fallback = seed, fallback
        self.fitter = Fitter(data, threads=threads, always_compile=rounds >= LARGE_JOB_ROUNDS)
        self.batch = Batch(data, self.query, rounds, threads)
        self._popularity: dict[str | None, Floats] = {}  # by time scale

    def rank(self, group: Sequence[Algorithm]) -> list[Ranking]:
        """Return the lists of `group`: methods with the same `basis_key`, or one baseline or custom scorer."""
        scorers = self.fit_scorers(group)
        return self.build_lists(group, scorers, self.batch.rank_queries(scorers))

    def fit_scorers(self, group: Sequence[Algorithm]) -> list[Scorer]:
        """Return the scorers for the engine to run. `random` and custom scorers have none."""
        methods = [algorithm for algorithm in group if isinstance(algorithm, Method)]
        return self.fitter.fit_all(methods) if methods else []

    def build_lists(self, group: Sequence[Algorithm], scorers: list[Scorer], scored: list[Ranking]) -> list[Ranking]:
        """Run the pipeline for each algorithm of `group`. `scored` has the engine's ranking for each of `scorers`."""
        if methods := [algorithm for algorithm in group if isinstance(algorithm, Method)]:
            return [self._run_method(*parts) for parts in zip(methods, scorers, scored, strict=True)]
        return [self._run_baseline(algorithm) for algorithm in group]

    def _run_method(self, method: Method, scorer: Scorer, scored: Ranking) -> Ranking:
        if not isinstance(scorer, FixedScorer) and method.time_scale not in self._popularity:
            self._popularity[method.time_scale] = compute_fallback_scores(self.data, method)
        popularity = scorer.scores if isinstance(scorer, FixedScorer) else self._popularity[method.time_scale]
        recommender = Recommender.from_parts(self._catalog, method, self.fitter, scorer, self.batch, popularity)
        fallback = Fallback(np.where(self._is_known, recommender.fallback, -np.inf)) if self._uses_fallback else None
        return run_pipeline(replace(build_pipeline(recommender, scored=scored), fallback=fallback), self.query)

    @cached_property
    def _is_known(self) -> Mask:
        """The items known at training time. The fallback must not leak items that occur only in the test set."""
        is_known = np.zeros(len(self.data.items), bool)
        is_known[self.data.items.get_indices(self.data.catalogue)] = True
        for part in filter(None, (self.data, self.data.hints, self.data.rejects)):
            is_known |= part.item_degree > 0
        return is_known

    def _run_baseline(self, algorithm: Algorithm) -> Ranking:
        """Return the lists of `random` or of a custom scorer, which get no cold-start slots and no fallback."""
        rank: Callable[[Ints, Query], Ranking] = self._rank_randomly
        if callable(algorithm):
            rank = partial(baselines.rank_with_function, self.data, scores=algorithm(self.data))

        def rank_candidates(query: Query, rows: Ints | None) -> Ranking:
            return rank(self.users if rows is None else self.users[rows], query)

        query = self.query.with_repeats_allowed() if self._catalog.rules.again else self.query
        return run_pipeline(Pipeline(rank_candidates, caps=self._catalog.caps), replace(query, items_to_score=None))

    def _rank_randomly(self, users: Ints, query: Query) -> Ranking:
        if self._catalog.caps is None:
            return baselines.rank_randomly(self.data, users, query, self._seed)
        # Caps may retry at a greater depth, so each list must be a prefix of one full permutation.
        item_count, lists = len(self.data.items), Ranking.create_empty(query)
        for rows in iter_row_blocks(len(query), item_count):
            block = replace(query.take_rows(rows), k=item_count)
            lists.items[rows] = baselines.rank_randomly(self.data, users[rows], block, self._seed).items[:, : query.k]
        return lists


class PreparedSplit:
    def __init__(
        self,
        split: Split,
        rules: Rules,
        ks: Sequence[int],
        *,
        ranks: bool,
        sample: int | None,
        seed: int,
        rounds: int,
        threads: int | None,
        fallback: bool = True,
    ) -> None:
        """With `ranks`, the ranks of test items are computed too. Algorithms see only the training set."""
        split = split.with_repeats() if rules.again else split
        self.split, self.rules, self.ks = split, rules, list(ks)
        self.users: Ints = np.flatnonzero(split.test.user_degree)
        if sample is not None:
            if sample < 2:
                raise InputError(t"--sample-users must be at least 2; got {sample}.")
            self.users = np.sort(np.random.default_rng(seed).permutation(self.users)[:sample])
        train = split.train
        if len(self.users) * min(max(ks), len(train.items)) > MAX_LIST_ENTRIES:
            raise InputError(t"Users × K exceeds the limit of {MAX_LIST_ENTRIES:,}. Lower -k, or pass --sample-users.")
        self.test_items = split.test.histories.take_rows(self.users)
        query = rules.build_query(train, self.users, max(ks))
        if ranks and not rules.has_reranking:
            query = replace(query, test_items=self.test_items)
        self.ranker = Ranker(train, self.users, query, rules, seed, rounds, threads, fallback)

    def build_scorecard(self, ranking: Ranking) -> RankingMetrics:
        query = self.ranker.query
        compute_sums = cache(lambda: self.ranker.batch.engine.sum_list_similarities(ranking.items, self.ks))

        def sum_similarities(k: int) -> Floats:
            return compute_sums()[:, self.ks.index(k)]

        if self.rules.has_reranking:
            ranking = replace(ranking, ranks=np.full(len(self.test_items.indices), np.nan))
        return RankingMetrics(
            self.split.train, query.interacted_items, self.test_items, ranking, sum_similarities, query.rejected
        )


def filter_supported_metrics(metrics: list[str], rules: Rules, were_named: bool) -> list[str]:
    """Return the `metrics` that are defined under `rules`. With `were_named`, raise for any other."""
    unsupported = [name for name in metrics if METRICS[name].is_rank_based and rules.has_reranking]
    if unsupported and were_named:
        raise InputError(
            t"{unsupported[0]} needs a rank for every item, and a list under --again, --cap or --attributes has only "
            t"its first K. Use another metric."
        )
    return [name for name in metrics if name not in unsupported]


def require_repeats_in_split(rules: Rules, is_random: bool) -> None:
    if rules.again and is_random:
        raise InputError(
            t"--again counts repeats as hits, and this split holds none out. Use a split by time, or a test file."
        )
