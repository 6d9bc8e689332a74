"""Predict next week's purchases from all earlier data: graphrec against best sellers and tuned baselines.

uv run --group bench python benchmarks/next_week.py FILE [--budget 120 | --trials N] [--only publish tune ease als knn]
uv run python benchmarks/next_week.py FILE --served

The metric is NDCG@20 on pairs new to the user, over all users active in a week, averaged over the last four weeks.
`tune` and the baselines select hyperparameters on earlier weeks. `publish` selects a method at the start of each week,
from the data that a graph would hold by then. Every baseline uses graphrec's trending items as its fallback.

`--served` publishes the last week's model to Neo4j, and compares the NDCG of the app query's lists with `evaluate`.
"""

import argparse
from dataclasses import replace
from functools import lru_cache

import numpy as np
from common import open_temporary_graph
from scipy.sparse import csr_matrix, diags
from threadpoolctl import threadpool_limits
lazy from implicit.als import AlternatingLeastSquares

import graphrec
from graphrec.cli.options import Format
from graphrec.cli.output import print_record, print_rows
from graphrec.data.splits import find_usable_windows, generate_temporal_splits
from graphrec.data.timestamps import DAY
from graphrec.evaluation.results import average_rows
from graphrec.pipeline.rules import Rules
from graphrec.scoring.baselines import compute_fallback_scores
from graphrec.tuning.model_selection import select_method

BEST_SELLERS = "trending:days=7"
PERIODS = (7, 14, 30, 90)  # days of recent data that EASE and ALS may train on
MAX_EASE_ITEMS = 4000  # EASE inverts a dense matrix, so it uses only the most popular items


def split_weeks(data, count):
    return list(generate_temporal_splits(data, find_usable_windows(data, 7 * DAY, count)))


def build_decayed_matrix(train, days):
    """Return the users × items matrix, with edge weights that decay with a half-life of `days`."""
    age = (train.now - train.get_last_times("Decay")) / DAY
    return csr_matrix(train.histories.to_matrix(len(train.items), np.exp2(-age / days)), dtype=np.float32)


def build_recent_matrix(train, days):
    """Return the users × items matrix of the edges in the last `days` days."""
    return csr_matrix(train.where(train.get_last_times("A period") > train.now - days * DAY).matrix, dtype=np.float32)


def add_fallback(train, score_users):
    """Return a score function that ranks items without a positive score last, in fallback order."""
    fallback = compute_fallback_scores(train)
    fallback_scores = np.where(fallback > 0, -1 / fallback, -np.inf)

    def score_with_fallback(users):
        scores = score_users(users)
        return np.where(scores > 0, scores, fallback_scores)

    return score_with_fallback


@lru_cache(maxsize=2)
def fit_ease_weights(train, days, ridge):
    """Return the item indices and the item-item weight matrix of EASE (Steck 2019)."""
    matrix = build_recent_matrix(train, days)
    degree = np.asarray(matrix.sum(axis=0)).ravel()
    items = np.argsort(-degree, kind="stable")[: min(MAX_EASE_ITEMS, np.count_nonzero(degree))]
    inverse = np.linalg.inv(
        (matrix[:, items].T @ matrix[:, items]).toarray() + ridge * np.eye(len(items), dtype=np.float32)
    )
    weights = -inverse / np.diag(inverse)
    np.fill_diagonal(weights, 0)
    return items, weights


def build_ease(days, ridge, history_days):
    def fit(train):
        items, weights = fit_ease_weights(train, days, ridge)
        histories = build_decayed_matrix(train, history_days)[:, items]

        def score_users(users):
            scores = np.zeros((len(users), len(train.items)))
            scores[:, items] = histories[users] @ weights
            return scores

        return add_fallback(train, score_users)

    return fit


def build_als(days, factors, alpha, ridge):
    """Return a fit function for ALS. Users without an edge in the last `days` are folded in from their full history."""

    def fit(train):
        matrix, full_matrix = build_recent_matrix(train, days), build_recent_matrix(train, np.inf)
        model = AlternatingLeastSquares(factors, ridge, alpha, iterations=12, random_state=0)
        with threadpool_limits(1, "blas"):
            model.fit(matrix, show_progress=False)

        def score_users(users):
            vectors = model.user_factors[users]
            is_inactive = (matrix[users].getnnz(axis=1) == 0) & (train.user_degree[users] > 0)
            if is_inactive.any():
                vectors[is_inactive] = model.recalculate_user(users[is_inactive], full_matrix[users[is_inactive]])
            return vectors @ model.item_factors.T

        return add_fallback(train, score_users)

    return fit


def build_knn(edge_days, asymmetry, history_days, neighbor_count=300):
    """Return a fit function for item kNN on decayed edges. `asymmetry` 0.5 is cosine; less favors popular items."""

    def fit(train):
        matrix = build_decayed_matrix(train, edge_days).sqrt()
        squared_norms = np.asarray(matrix.power(2).sum(axis=0)).ravel() + 1  # the 1 shrinks items with little evidence
        similarity = (
            diags(squared_norms ** (asymmetry - 1)) @ (matrix.T @ matrix) @ diags(squared_norms**-asymmetry)
        ).tocsr()
        for row in np.split(similarity.data, similarity.indptr[1:-1]):
            if len(row) > neighbor_count:
                row[row < np.partition(row, -neighbor_count)[-neighbor_count]] = 0
        similarity.eliminate_zeros()
        histories = build_decayed_matrix(train, history_days)
        return add_fallback(train, lambda users: (histories[users] @ similarity).toarray())

    return fit


def build_ease_grid(periods):
    return {
        f"days={days} ridge={ridge} history={history}": build_ease(days, ridge, history)
        for days in periods
        for ridge in (100, 600, 4000)
        for history in (30, 365)
    }


def build_als_grid(periods):
    return {
        f"days={days} factors={factors} alpha={alpha} ridge={ridge}": build_als(days, factors, alpha, ridge)
        for days in periods
        for factors in (4, 48)
        for alpha, ridge in ((2, 10), (10, 50), (40, 100))
    }


BASELINE_GRIDS = {
    "ease": {"EASE": build_ease_grid([np.inf]), "EASE, recent data": build_ease_grid(PERIODS)},
    "als": {"ALS": build_als_grid([np.inf]), "ALS, recent data": build_als_grid(PERIODS)},
    "knn": {
        "item kNN, time decay": {
            f"edges={edges} asymmetry={asymmetry} history={history}": build_knn(edges, asymmetry, history)
            for edges in (1, 3, 7, 30)
            for asymmetry in (-0.25, 0, 0.25, 0.5)
            for history in (7, 30, 365)
        }
    },
}


def select_methods(past, names, budget, trials):
    """Return the method that `tune` and each baseline in `names` select on the data `past`."""
    methods = {}
    if "tune" in names:
        methods["tune"] = graphrec.tune(past, budget=budget, trials=trials).method
        print(f"tune: {methods['tune']}", flush=True)
    for label, grid in (entry for name in names for entry in BASELINE_GRIDS.get(name, {}).items()):
        results = graphrec.evaluate(None, grid, split=split_weeks(past, 2), metrics="ndcg")
        best_label = max(results, key=lambda row: row["ndcg"])["method"]
        print(f"{label}: {best_label}", flush=True)
        methods[label] = grid[best_label]
    return methods


def compare_served_ndcg(split, k=20):
    """Return the NDCG of the lists that Neo4j serves, computed independently, and the NDCG from `evaluate`."""
    test, gains = split.test, 1 / np.log2(np.arange(k) + 2)
    test_users = np.flatnonzero(test.user_degree)
    test_items = {
        user: set(test.items.get_ids(test.histories[row]))
        for user, row in zip(test.users.get_ids(test_users), test_users, strict=True)
    }
    with open_temporary_graph() as graph:
        graph.load(replace(split.train.compact(), event_history=None))
        method = graph.publish()["method"]
        rows = graph.recommend(list(test_items), k=k, via="app")
    hits = [row for row in rows if row["item"] in test_items[row["user"]]]
    served = sum(gains[row["rank"] - 1] / gains[: len(test_items[row["user"]])].sum() for row in hits) / len(test_items)
    (evaluated,) = graphrec.evaluate(None, method, split=split, metrics="ndcg", k=k)
    return {"method": method, "served": served, "evaluate": evaluated["ndcg"], "ratio": evaluated["ndcg"] / served}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file")
    parser.add_argument("--encoding")
    parser.add_argument("--budget", type=float, help="the time limit of tune, in seconds")
    parser.add_argument("--trials", type=int, help="instead of --budget, for a reproducible run")
    parser.add_argument(
        "--only", nargs="+", choices=["publish", "tune", *BASELINE_GRIDS], default=["publish", "tune", *BASELINE_GRIDS]
    )
    parser.add_argument("--served", action="store_true", help="check evaluate against the lists that Neo4j serves")
    options = parser.parse_args()
    splits = split_weeks(graphrec.read(options.file, encoding=options.encoding), 4)
    if options.served:
        print_record(compare_served_ndcg(splits[-1]), Format.table)
        return
    methods = {"best sellers": BEST_SELLERS, "popular": "popular", "trending": "trending"}
    methods |= select_methods(splits[0].train.compact(), options.only, options.budget, options.trials)
    rows = []
    for split in splits:
        if "publish" in options.only:
            choice = select_method(replace(split.train.compact(), event_history=None), Rules())
            print(choice.format_summary(), flush=True)
            methods["publish"] = choice.method
        rows += graphrec.evaluate(None, methods, split=split, metrics="ndcg,coverage")
    means = average_rows(rows, "method")
    baseline = means[0]
    print_rows(
        {"method": row["method"], "ndcg": row["ndcg"], "ndcg_ratio": row["ndcg"] / baseline["ndcg"]}
        | {"coverage": row["coverage"], "coverage_ratio": row["coverage"] / baseline["coverage"]}
        for row in means
    )


if __name__ == "__main__":
    main()
