"""The accuracy of "buy again" and of cold-start recommendations, against tuned baselines.

uv run --group bench python benchmarks/widgets.py again|new DATA_DIRECTORY [--choose]

The directory holds online-retail/ and movietweetings/. `--choose` tunes graphrec's constants on the earlier data, and
never reads a test set. Without it, the current constants are evaluated once on the test sets.

again: NDCG@20 with repeats as hits, over the users active in each of Online Retail's last four weeks. Hyperparameters
are selected on the previous four weeks.
new: NDCG@10 among the items first seen in the newest 20% of edges, for known users who collected one.
Hyperparameters are selected on the same split of the older 80%.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import diags_array

import graphrec
from graphrec.cli.output import print_rows
from graphrec.common.arrays import safe_power
from graphrec.data.splits import find_usable_windows, generate_splits, generate_temporal_splits
from graphrec.data.timestamps import DAY
from graphrec.evaluation.metrics import RankingMetrics
from graphrec.methods.registry import TEMPORAL_CANDIDATES
from graphrec.methods.spec import parse_method
from graphrec.pipeline.recommender import Recommender
from graphrec.pipeline.rules import Rules
from graphrec.pipeline.stages import build_pipeline, run_pipeline
from graphrec.scoring.baselines import compute_fallback_scores
from graphrec.scoring.cold_start import Attributes, ColdStartModel
from graphrec.scoring.temporal import RepeatTerm
from graphrec.scoring.top_k import rank_dense_scores
from graphrec.tuning.model_selection import select_method

WEEK_COUNT = 4
REPEAT_GRID = list(product((0.05, 0.1, 0.2, 0.4, 0.8, 1.6), (0.7, 1.0, 1.4, 2.0), (25.0, 50.0, 100.0, 200.0)))
MOST_BOUGHT_GRID = list(product((0.5, 0.7, 1.0, 1.4, 2.0, 3.0), (12, 25, 50, 100, 200, 400)))
BEST_SELLERS = ["popular", "trending", *(f"trending:days={days}" for days in (3, 7, 14, 30))]
# Pairs of attribute_count_exponent and own_attribute_weight.
COLD_START_GRID = list(product((0, 0.25, 0.5, 0.75, 1), (0, 0.1, 0.25, 0.5, 1, 2)))
HISTORY_DAYS = (0, 7, 30, 90)  # half-lives for the TF-IDF profile; 0 for none


def read_retail(directory):
    return graphrec.read(directory / "online-retail" / "online_retail.csv.gz")


def read_movies(directory):
    lines = (directory / "movietweetings" / "movies.dat").read_text(encoding="utf-8").splitlines()
    rows = [(id_, name[-5:-1], genres.split("|")) for id_, name, genres in (line.split("::") for line in lines)]
    items = pd.DataFrame(rows, columns=["item", "year", "genres"]).drop_duplicates("item")
    return graphrec.read(directory / "movietweetings" / "ratings.dat", items=items)


def split_weeks(data):
    return list(generate_temporal_splits(data, find_usable_windows(data, 7 * DAY, WEEK_COUNT)))


def compute_ndcg(train, query, test_items, ranking):
    return float(RankingMetrics(train, query.seen, test_items, ranking, None).ndcg(query.k))


def build_most_bought(exponent, days):
    """Return a fit function that ranks history items by count^exponent · 2^(−age / days), and then trending items."""

    def fit(train):
        age = (train.now - train.get_last_times("Age")) / DAY
        weights = train.histories.to_matrix(len(train.items), train.values["count"] ** exponent * np.exp2(-age / days))
        fallback_scores = -1 / np.maximum(compute_fallback_scores(train), 1e-30)
        return lambda users: np.where((scores := weights[users].toarray()) > 0, scores, fallback_scores)

    return fit


def evaluate_with_repeats(methods, splits):
    rows = graphrec.evaluate(None, methods, split=splits, metrics="ndcg", again=True)
    return {row["method"]: row["ndcg"] for row in rows}


def tune_repeats(splits):
    ndcg_values = np.zeros(len(REPEAT_GRID))
    for split in (week.with_repeats() for week in splits):
        users = np.flatnonzero(split.test.user_degree)
        recommender = Recommender.fit(split.train, parse_method(TEMPORAL_CANDIDATES[0]), Rules(again=True))
        query = recommender.catalog.add_items_to_score(replace(recommender.all_users.take_rows(users), k=20))
        (scored,) = recommender.batch.with_query(query).rank_queries([recommender.scorer])
        test_items = split.test.histories.take_rows(users)
        for index, setting in enumerate(REPEAT_GRID):
            pipeline = build_pipeline(replace(recommender, repeats=RepeatTerm(*setting)), scored=scored)
            ndcg_values[index] += compute_ndcg(split.train, query, test_items, run_pipeline(pipeline, query))
    ndcg_values /= len(splits)
    best = np.argsort(-ndcg_values)[:10]
    print_rows(vars(RepeatTerm(*REPEAT_GRID[index])) | {"ndcg": float(ndcg_values[index])} for index in best)


def benchmark_repeats(directory, choose):
    splits = split_weeks(read_retail(directory))
    validation_splits = split_weeks(splits[0].train.compact())
    if choose:
        return tune_repeats(validation_splits)
    methods = {}
    for baseline, grid in {
        "personal most bought": {
            f"count^{exponent}, {days} days": build_most_bought(exponent, days) for exponent, days in MOST_BOUGHT_GRID
        },
        "best sellers": {name: name for name in BEST_SELLERS},
    }.items():
        results = evaluate_with_repeats(grid, validation_splits)
        best = max(results, key=results.get)
        methods[f"{baseline} ({best})"] = grid[best]
    method = select_method(splits[0].train.compact(), Rules(again=True)).method
    ndcg_values = evaluate_with_repeats(methods | {str(method): method}, splits)
    graphrec_ndcg = ndcg_values[str(method)]
    return print_rows(
        {"method": name, "ndcg": value, "graphrec_ratio": graphrec_ndcg / value} for name, value in ndcg_values.items()
    )


class ColdStartSplit:
    """A temporal split in which only test items without a training edge are eligible."""

    def __init__(self, data, attributes):
        split = next(generate_splits(data, "time"))
        self.train, self.attributes = split.train, attributes
        self.is_cold = (split.train.item_degree == 0) & (split.test.item_degree > 0)
        cold_test = split.test.where(self.is_cold[split.test.edge_item])
        users = np.flatnonzero((cold_test.user_degree > 0) & (split.train.user_degree > 0))
        self.test_items = cold_test.histories.take_rows(users)
        self.query = replace(Rules().build_query(self.train, users, 10), eligible=self.is_cold)

    def build_validation_split(self):
        return ColdStartSplit(self.train.compact(), self.attributes)

    def fit(self):
        return Recommender.fit(self.train, parse_method(TEMPORAL_CANDIDATES[0]), Rules(attributes=self.attributes))

    def evaluate_recommender(self, recommender):
        ranking = run_pipeline(build_pipeline(recommender, "arrivals"), self.query)
        return compute_ndcg(self.train, self.query, self.test_items, ranking)

    def evaluate_tf_idf(self, days):
        """Return the NDCG of ranking by TF-IDF cosine to the sum of the user's items, with a half-life of `days`."""
        attributes = Attributes.from_interactions(self.train, self.attributes)
        idf = np.log((1 + len(self.train.items)) / (1 + attributes.items.row_lengths)) + 1
        vectors = attributes.item_attributes.to_matrix(len(idf)) @ diags_array(idf)
        vectors = (diags_array(safe_power(vectors.power(2).sum(axis=1), -0.5)) @ vectors).tocsr()
        profiles = self.query.history_items.to_matrix(len(self.is_cold), self.query.compute_age_weights(days)) @ vectors
        scores = np.zeros((len(self.query), len(self.is_cold)), np.float32)
        scores[:, self.is_cold] = (profiles @ vectors[np.flatnonzero(self.is_cold)].T).toarray()
        return compute_ndcg(self.train, self.query, self.test_items, rank_dense_scores(scores, self.query))


def tune_cold_start(splits):
    """Print `COLD_START_GRID`, sorted by the lower of the two data sets' NDCG ratios to TF-IDF."""
    rows = [{"exponent": exponent, "own_weight": weight} for exponent, weight in COLD_START_GRID]
    for name, split in splits.items():
        baseline, recommender = max(map(split.evaluate_tf_idf, HISTORY_DAYS)), split.fit()
        for row in rows:
            vars(recommender.catalog)["cold_start"] = ColdStartModel(
                split.train, recommender.attributes, row["exponent"]
            )
            candidate = replace(recommender, own_attribute_weight=row["own_weight"])
            row[name] = split.evaluate_recommender(candidate) / baseline
    print_rows(sorted(rows, key=lambda row: -min(row[name] for name in splits)))


def benchmark_cold_start(directory, choose):
    splits = {
        "retail": ColdStartSplit(read_retail(directory), ["title"]),
        "movies": ColdStartSplit(read_movies(directory), ["genres", "year"]),
    }
    if choose:
        return tune_cold_start({name: split.build_validation_split() for name, split in splits.items()})
    rows = []
    for name, split in splits.items():
        days = max(HISTORY_DAYS, key=split.build_validation_split().evaluate_tf_idf)
        graphrec_ndcg, baseline = split.evaluate_recommender(split.fit()), split.evaluate_tf_idf(days)
        row = {"data": name, "new_items": int(split.is_cold.sum()), "users": len(split.test_items)}
        row |= {"graphrec": graphrec_ndcg, "tf_idf": baseline, "tf_idf_half_life": days}
        rows.append(row | {"ratio": graphrec_ndcg / baseline})
    return print_rows(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("widget", choices=["again", "new"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--choose", action="store_true")
    options = parser.parse_args()
    {"again": benchmark_repeats, "new": benchmark_cold_start}[options.widget](options.directory, options.choose)


if __name__ == "__main__":
    main()
