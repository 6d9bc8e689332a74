"""Time to fit and compute every user's top 20: graphrec and other libraries, each in a separate process.

uv run --group bench python benchmarks/peers.py FILE [--test FILE] [--beta 0.3] [--only NAME ...]
uv run --group bench python benchmarks/peers.py --edges 10000000 [--only NAME ...]
uv run --group bench python benchmarks/peers.py FILE --one-user

--edges is the training size; another 25% is generated as the test set. `time_ratio` is relative to the first row.
"""

import argparse
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from common import measure_seconds
from scipy.sparse import csr_matrix
lazy import similaripy
lazy from implicit.als import AlternatingLeastSquares
lazy from implicit.nearest_neighbours import CosineRecommender

import graphrec
from graphrec.cli.output import print_rows
from graphrec.common.arrays import sorted_contains
from graphrec.data.id_index import IdIndex
from graphrec.data.splits import Split, generate_splits
from graphrec.data.synthetic import generate_long_tail
from graphrec.methods.spec import parse_method
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.query import Query
from graphrec.scoring.reference import ReferenceEngine

K = 20
THREADS = os.cpu_count()
EDGES_PER_USER, EDGES_PER_ITEM = 100 / 3, 100  # so 10 million edges have 300,000 users and 100,000 items
EDGES_PER_CHUNK = 5_000_000  # generated at once
WARM_UP_EDGES = 300_000  # enough to load, or compile, every kernel
TIMED_USER_COUNT = 2000


def run_graphrec(method, data, beta):
    recommendations = graphrec.recommend_all(data, method.format(beta=beta), K, threads=THREADS)
    return np.concatenate([ranking.items for _, ranking in recommendations.iter_rankings()])


def run_scipy_reference(data, beta):
    diffusion = Fitter(data).fit(parse_method(f"rp3beta:alpha=1,beta={beta}"))
    return ReferenceEngine(data).rank_queries([diffusion], Query(data.histories, K))[0].items


def run_similaripy(neighbor_count, matrix, beta):
    options = {"verbose": False, "num_threads": THREADS}
    model = similaripy.rp3beta(matrix.T, alpha=1, beta=beta, k=neighbor_count, **options)
    return similaripy.dot_product(matrix, model, k=K, filter_cols=matrix, **options)


def fit_als(matrix):
    model = AlternatingLeastSquares(factors=64, iterations=15, alpha=5, num_threads=THREADS, random_state=0)
    model.fit(matrix, show_progress=False)
    return model


def run_als(matrix, beta):
    return fit_als(matrix).recommend(np.arange(matrix.shape[0]), matrix, N=K)[0]


def run_knn(matrix, beta):
    model, matrix = CosineRecommender(K=100, num_threads=THREADS), matrix.astype(float)
    model.fit(matrix, show_progress=False)
    return model.recommend(np.arange(matrix.shape[0]), matrix, N=K)[0]


# These take `Interactions`, and the peers take a matrix. Building either input is not timed.
ITEM_ITEM_RUNNERS = {
    "graphrec spectral": partial(run_graphrec, "spectral"),
    "graphrec spectral 100": partial(run_graphrec, "spectral:neighbors=100"),
    "graphrec rp3beta 100": partial(run_graphrec, "rp3beta:alpha=1,beta={beta},neighbors=100"),
}
EXACT_RUNNERS = {
    "graphrec rp3beta": partial(run_graphrec, "rp3beta:alpha=1,beta={beta}"),
    "plain scipy": run_scipy_reference,
} | {
    f"graphrec {name}": partial(run_graphrec, name)
    for name in ("md", "mdactivity", "mdel", "mdniche", "mdgini", "mdsim", "mdsim2", "sed")
}
PEER_RUNNERS = {f"similaripy {count}": partial(run_similaripy, count) for count in (100, 300, 1000)}
PEER_RUNNERS |= {"implicit kNN": run_knn, "implicit ALS": run_als}
RUNNERS = ITEM_ITEM_RUNNERS | PEER_RUNNERS | EXACT_RUNNERS
DEFAULT_SYNTHETIC_RUNNERS = [*ITEM_ITEM_RUNNERS, "similaripy 100", "similaripy 300", "implicit ALS"]


def to_csr_matrix(data):
    ones = np.ones(len(data), np.float32)
    return csr_matrix((ones, data.edge_item, data.histories.indptr), shape=(len(data.users), len(data.items)))


def save_synthetic_split(edges, path):
    """Save a synthetic split to `path`. To bound memory, it is built in chunks with disjoint users and shared items."""
    chunk_count, items = math.ceil(edges / EDGES_PER_CHUNK), edges // EDGES_PER_ITEM
    size, columns, users = edges // chunk_count, [], 0
    for seed in range(chunk_count):
        chunk = generate_long_tail(round(size / EDGES_PER_USER), items, size * 5 // 4, seed=seed)
        item = np.array([int(id_[1:]) for id_ in chunk.items], np.int32)[chunk.edge_item]
        columns.append((chunk.edge_user + users, item, np.random.default_rng(seed).permutation(len(chunk)) < size))
        users += len(chunk.users)
    user, item, is_train = map(np.concatenate, zip(*columns, strict=True))
    arrays = {"train": np.stack([user[is_train], item[is_train]]), "test": np.stack([user[~is_train], item[~is_train]])}
    np.savez(path, shape=[users, items], **arrays)


def load_split(options):
    if options.edges:
        with np.load(options.generated) as saved:
            users, items = (IdIndex([f"{number:09}" for number in range(count)]) for count in saved["shape"])
            return Split(*(graphrec.Interactions(users, items, *saved[name]) for name in ("train", "test")))
    data = graphrec.read(options.file)
    return Split.from_parts(data, graphrec.read(options.test)) if options.test else next(generate_splits(data))


def time_all_users(options):
    split, runner = load_split(options), RUNNERS[options.run]
    if options.run.startswith("graphrec"):
        runner(generate_long_tail(10_000, 20_000, WARM_UP_EDGES), options.beta)
    train = to_csr_matrix(split.train) if options.run in PEER_RUNNERS else split.train
    times = []
    while len(times) < 8 and sum(times) < 8:
        start = time.perf_counter()
        top_items = runner(train, options.beta)
        times.append(time.perf_counter() - start)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    seconds, recall = median(times[1:] or times), compute_recall(split, top_items)
    return {"edges": len(split.train), "seconds": seconds, "peak_mb": peak_mb, "recall": recall}


def compute_recall(split, top_items):
    if isinstance(top_items, np.ndarray):
        user, rank = np.nonzero(top_items >= 0)
        item = top_items[user, rank]
    else:
        user, item = top_items.nonzero()
    hits = sorted_contains(split.test.pairs, user.astype(np.int64) * len(split.train.items) + item)
    has_test_items = split.test.user_degree > 0
    return np.mean(
        np.bincount(user, hits, len(has_test_items))[has_test_items] / split.test.user_degree[has_test_items]
    )


def time_one_user(options):
    """Return the median latency of one user's top 20. ALS receives the user's index and row, and returns indices."""
    data = load_split(options).train
    users = np.random.default_rng(0).permutation(np.flatnonzero(data.user_degree))[:TIMED_USER_COUNT]
    if options.run == "implicit ALS":
        matrix = to_csr_matrix(data)
        recommend = partial(fit_als(matrix).recommend, N=K)
        calls = [partial(recommend, user, matrix[user]) for user in users]
    else:
        recommend = graphrec.fit(data, "spectral").recommend
        calls = [partial(recommend, user, K) for user in data.users.get_ids(users)]
    return {"seconds": median(map(measure_seconds, calls))}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("file", nargs="?")
    source.add_argument("--edges", type=int, help="generate this many edges")
    parser.add_argument("--test", help="the test edges of a file; by default a random 20%%")
    parser.add_argument("--beta", type=float, default=0.3)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--only", nargs="+", choices=RUNNERS)
    mode.add_argument("--one-user", action="store_true", help="time one user's list, from a fitted model")
    parser.add_argument("--run", help=argparse.SUPPRESS)
    parser.add_argument("--generated", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.edges and options.test:
        parser.error("--test requires a file")
    if options.run == "generate":
        return save_synthetic_split(options.edges, options.generated)
    if options.run:
        return print(json.dumps(time_one_user(options) if options.one_user else time_all_users(options)))
    if options.one_user:
        names = ["graphrec spectral", "implicit ALS"]
    else:
        names = options.only or (DEFAULT_SYNTHETIC_RUNNERS if options.edges else RUNNERS)
    # implicit requires one BLAS thread, since it has its own thread pool.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("OPENBLAS")}
    environment["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, *sys.argv, "--generated", Path(directory, "edges.npz"), "--run"]
        if options.edges:  # in a subprocess, since a child's peak memory starts at its parent's
            subprocess.check_call([*command, "generate"])
        rows = [
            {"method": name} | json.loads(subprocess.check_output([*command, name], env=environment)) for name in names
        ]
    return print_rows(row | {"time_ratio": row["seconds"] / rows[0]["seconds"]} for row in rows)


if __name__ == "__main__":
    main()
