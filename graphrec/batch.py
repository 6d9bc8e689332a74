"""Batch recommendation: every user's list, computed in memory."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
lazy import pandas

from graphrec.common.arguments import check_k
from graphrec.data.interactions import Interactions
from graphrec.io.options import ReadOptions, reject_unused_item_file
from graphrec.io.writers import LIST_COLUMNS, InputPaths, Row, check_no_overwrite, collect_input_paths, write_rows
from graphrec.methods.registry import DEFAULT_METHOD
from graphrec.methods.spec import Method, parse_method
from graphrec.options import merge_rule_keywords, parse_rules
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.rules import Rules
from graphrec.pipeline.stages import build_pipeline, run_pipeline
from graphrec.scoring.batch import Batch, run_batches
from graphrec.scoring.query import Ranking
lazy from graphrec.io.readers import read

ENTRIES_PER_CHUNK = 2_000_000


@dataclass(frozen=True)
class Lists:
    """What `recommend_all` returns: tuples of user, rank, item and score, by user and then rank.

    They are scored lazily, so memory stays bounded, and each iteration scores them again.

    Example:
        >>> user, rank, item, score = next(iter(graphrec.recommend_all("orders.csv")))
        >>> rank
        1
    """

    data: Interactions
    method: Method
    k: int
    rules: Rules
    threads: int | None = None
    scheduler: str | None = None
    inputs: InputPaths = ()

    def iter_rankings(self) -> Iterator[tuple[list[str], Ranking]]:
        """Yield chunks of user ids, each with its lists as arrays of item indices and scores."""
        recommender = Recommender.fit(self.data, self.method, self.rules, self.threads)
        query = replace(recommender.all_users, k=min(self.k, len(self.data.items)))
        query = recommender.catalog.add_items_to_score(query)
        batch = Batch(self.data, query, self.method.round_count, self.threads)
        recommender = replace(recommender, batch=batch)
        chunks = np.array_split(np.arange(len(query)), 1 + len(query) * query.k // ENTRIES_PER_CHUNK)
        jobs = ((rows, batch, [recommender.scorer], rows) for rows in chunks)
        for rows, (scored,) in run_batches(jobs, self.scheduler):
            pipeline = replace(build_pipeline(recommender, scored=scored), fallback=None)
            yield self.data.users.get_ids(rows), run_pipeline(pipeline, query.take_rows(rows))

    def __iter__(self) -> Iterator[Row]:
        for users, ranking in self.iter_rankings():
            rows, columns = np.nonzero(ranking.items >= 0)
            items, scores = self.data.items.get_ids(ranking.items[rows, columns]), ranking.scores[rows, columns]
            user_ids = map(users.__getitem__, rows.tolist())
            yield from zip(user_ids, (columns + 1).tolist(), items, scores.tolist(), strict=True)

    def to_pandas(self) -> Any:
        """Score every list into one DataFrame. Requires pandas.

        Returns:
            A DataFrame with a row for each recommendation.

        Example:
            >>> list(graphrec.recommend_all("orders.csv", k=3).to_pandas().columns)
            ['user', 'rank', 'item', 'score']
        """
        return pandas.DataFrame(iter(self), columns=list(LIST_COLUMNS))

    def save(self, path: str | Path) -> int:
        """Write every list to a file.

        Args:
            path: The file. Its extension, such as .csv or .parquet, selects the format.

        Returns:
            The number of rows written.

        Example:
            >>> graphrec.recommend_all("orders.csv", k=3).save("lists.csv") > 0
            True
        """
        check_no_overwrite(self.inputs, [path])
        return write_rows(path, LIST_COLUMNS, self)


def recommend_all(
    data: Any,
    method: str | Method = DEFAULT_METHOD,
    k: int = 10,
    *,
    rules: Mapping[str, Any] | None = None,
    again: bool | None = None,
    cap: Mapping[str, int] | Iterable[str] | str | None = None,
    attributes: Iterable[str] | str | None = None,
    new_share: float | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadOptions],
) -> Lists:
    """Compute the top k for every user, in memory. There is no fallback, so a list can be shorter than k.

    Args:
        data: A file, DataFrame, matrix, `Interactions` or `Graph`.
        method: A method and its parameters, such as "sed:alpha=-0.7".
        k: The length of each list.
        rules: The rules of `Graph.publish`, such as `exclude`, `where`, `again` and `cap`.
        again: As for `fit`. This and the next three may be in `rules` instead.
        cap: As for `fit`.
        attributes: As for `fit`.
        new_share: As for `fit`.
        threads: The number of threads; one per core by default.
        scheduler: The address of a Dask scheduler, whose workers then do the scoring.
        **reading: The options of `read`, such as `user_col`.

    Returns:
        `Lists`, to iterate over, save, or turn into a DataFrame.

    Example:
        >>> lists = graphrec.recommend_all("orders.csv", "md", k=3, rules={"exclude": ["i004"]})
        >>> [rank for user, rank, item, score in lists if user == "u004"]
        [1, 2, 3]
    """
    method, k = parse_method(method), check_k(k)
    rules = merge_rule_keywords(rules, again=again, cap=cap, attributes=attributes, new_share=new_share)
    parsed_rules = parse_rules(rules)
    reject_unused_item_file(reading, uses_properties=parsed_rules.uses_item_data)
    inputs = collect_input_paths(data, read_options=reading, rules=rules)
    return Lists(read(data, parsed_rules.properties, **reading), method, k, parsed_rules, threads, scheduler, inputs)
