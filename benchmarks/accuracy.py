"""Tune on the training set and evaluate on the test set, against baselines that are tuned the same way.

uv run --group bench python benchmarks/accuracy.py FILE [--test FILE] [--budget 120] [--rivals rp3beta ease als]

With --test, --choose-on-fifth tunes on the test edges of a seeded fifth of the users, and reports on the other users.
Use it for a standard split, such as Gowalla's, whose test set differs in distribution from every split of its
training set.
next_week.py is the benchmark for timestamped data.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits
lazy from implicit.als import AlternatingLeastSquares

import graphrec
from graphrec.cli.output import print_rows
from graphrec.data.splits import Split, generate_splits
from graphrec.evaluation.results import average_rows
from graphrec.methods.registry import DEFAULT_METHOD
from graphrec.pipeline.rules import Rules
from graphrec.tuning.model_selection import select_method
from graphrec.tuning.validation import VALIDATION_TRAIN_SHARE

METRICS = ["recall", "ndcg", "f1", "coverage"]


def build_ease(ridge):
    """Return a fit function for EASE (Steck 2019), which inverts the smaller of the two Gram matrices."""

    def fit(train):
        matrix = train.matrix.astype(np.float32)
        if matrix.shape[1] <= matrix.shape[0]:
            inverse = np.linalg.inv(
                (matrix.T @ matrix).toarray() + np.diag(np.full(matrix.shape[1], ridge, np.float32))
            )
            return lambda users: -(matrix[users] @ inverse) / np.diag(inverse)
        solved = (
            np.linalg.inv((matrix @ matrix.T).toarray() + np.diag(np.full(matrix.shape[0], ridge, np.float32))) @ matrix
        )
        diagonal = 1 - matrix.multiply(solved).sum(axis=0)
        return lambda users: -solved[users] / diagonal

    return fit


def build_als(factors, alpha, ridge):
    def fit(train):
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(factors, ridge, alpha, iterations=12, random_state=0)
            model.fit(csr_matrix(train.matrix, dtype=np.float32), show_progress=False)
        return lambda users: model.user_factors[users] @ model.item_factors.T

    return fit


GRIDS = {
    "ease": {f"EASE ridge={ridge}": build_ease(ridge) for ridge in (30, 150, 600, 3000)},
    "als": {
        f"ALS factors={factors} alpha={alpha} ridge={ridge}": build_als(factors, alpha, ridge)
        for factors in (32, 128)
        for alpha, ridge in ((2, 10), (10, 50), (40, 100))
    },
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--test")
    parser.add_argument("--choose-on-fifth", action="store_true")
    parser.add_argument("--trials", type=int, help="instead of --budget, for a reproducible run")
    parser.add_argument("--undated", action="store_true", help="ignore the file's timestamps")
    parser.add_argument("--encoding")
    parser.add_argument("--split", default="random")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--metric", default="ndcg")
    parser.add_argument("--min-coverage", type=int)
    parser.add_argument("--budget", type=float, default=120, help="in seconds; 0 skips graphrec's tuning")
    parser.add_argument("-m", "--method", nargs="+", help="the methods that tune searches")
    parser.add_argument("--rivals", nargs="*", default=[], choices=["rp3beta", *GRIDS])
    options = parser.parse_args()
    data = graphrec.read(options.file, encoding=options.encoding)
    if options.undated:
        data = replace(data, values={}, event_history=None)
    splits = (
        [Split.from_parts(data, graphrec.read(options.test))]
        if options.test
        else generate_splits(data, options.split, repeats=options.repeats)
    )
    shared_options, rows = {"split": options.split, "metric": options.metric}, []
    for split in splits:
        methods = {"popular": "popular", "default live": DEFAULT_METHOD, "spectral": "spectral"}
        methods["publish"] = select_method(split.train.compact(), Rules()).method
        print(f"publish: {methods['publish']}", flush=True)
        tuning_options = shared_options
        if options.choose_on_fifth:
            is_validation = (np.random.default_rng(0).permutation(len(split.test.users)) % 5 == 0)[split.test.edge_user]
            tuning_options = {"validation": split.test.where(is_validation), "metric": options.metric}
            split = Split(split.train, split.test.where(~is_validation))
        if options.budget:
            start = time.perf_counter()
            tuned = graphrec.tune(
                split.train,
                options.method,
                budget=None if options.trials else options.budget,
                trials=options.trials,
                min_coverage=options.min_coverage,
                **tuning_options,
            )
            print(
                f"{tuned.method}: {tuned.value:.4f} on validation, after {time.perf_counter() - start:.0f} s",
                flush=True,
            )
            methods["tune"] = tuned.method
        for baseline in options.rivals:
            if baseline == "rp3beta":
                methods["tuned rp3beta"] = graphrec.tune(split.train, baseline, trials=40, **shared_options).method
                continue
            validation_options = {"split": options.split, "train_share": VALIDATION_TRAIN_SHARE, "sample_users": 3000}
            results = graphrec.evaluate(split.train, GRIDS[baseline], metrics=options.metric, **validation_options)
            best_label = max(results, key=lambda row: row[options.metric])["method"]
            print(best_label, flush=True)
            methods[f"tuned {baseline}"] = GRIDS[baseline][best_label]
        for label, method in methods.items():
            start = time.perf_counter()
            (row,) = graphrec.evaluate(None, {label: method}, split=split, metrics=METRICS)
            rows.append(row | {"seconds": time.perf_counter() - start})
    print_rows(average_rows(rows, "method", "k"))


if __name__ == "__main__":
    main()
