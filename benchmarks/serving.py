"""Latency of the published queries through the driver, relative to `RETURN 1`, and the accuracy of their lists.

uv run python benchmarks/serving.py FILE [-m METHOD]

The graph holds 80% of the file, minus one edge of each of 300 users. That edge is recorded after publishing,
so "changed" users are served from neighbors. Recovery and recall are against exact lists on the full 80%.
Items are assigned at random to categories of 60, and a category page requests 10 items of one category.
"""

import argparse
import multiprocessing
import time
from pathlib import Path

import neo4j
import numpy as np
import pandas as pd
from common import measure_seconds, open_temporary_graph

import graphrec
from graphrec.cli.options import Format
from graphrec.cli.output import print_record, print_rows
from graphrec.data.splits import generate_splits

K, USER_COUNT = 20, 300
CATEGORY_SIZE, CATEGORY_K = 60, 10
QUERY_DIRECTORY = Path(__file__).parents[1] / "cypher" / "serve"


def open_driver(address):
    return neo4j.GraphDatabase.driver(address.uri, auth=(address.username, address.password))


def run_query(driver, query, parameters):
    return driver.execute_query(query, parameters, database_="neo4j", routing_="r").records


def run_client(address, query, requests, start):
    with open_driver(address) as driver:
        time.sleep(max(0, start - time.time()))
        count = 0
        while time.time() < start + 2:
            run_query(driver, query, requests[count % len(requests)])
            count += 1
    return count / 2


def measure_throughput(client_count, *job):
    with multiprocessing.Pool(client_count) as pool:
        return sum(pool.starmap(run_client, [(*job, time.time() + 0.5)] * client_count, chunksize=1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("-m", "--method", help="default: the method that publish selects")
    options = parser.parse_args()
    (split,) = generate_splits(graphrec.read(options.file))
    train, rng = split.train, np.random.default_rng(0)
    order = rng.permutation(np.flatnonzero((train.user_degree > 1) & (split.test.user_degree > 0)))
    changed, unchanged = order[:USER_COUNT], order[USER_COUNT : 2 * USER_COUNT]
    late_edges = train.histories.indptr[changed] + rng.integers(train.user_degree[changed])

    def build_requests(rows):
        return [{"user": user, "k": K} for user in train.users.get_ids(rows)]

    def measure_accuracy(lists, rows):
        exact_lists, test_items = (
            [set(train.items.get_ids(items_by_user[row][items_by_user[row] >= 0])) for row in rows]
            for items_by_user in (exact, split.test.histories)
        )
        recalls = [
            np.mean([len(a & b) / len(b) for a, b in zip(item_sets, test_items, strict=True)])
            for item_sets in (lists, exact_lists)
        ]
        recovery = sum(len(a & b) for a, b in zip(lists, exact_lists, strict=True)) / sum(map(len, exact_lists))
        return {"recovery": recovery, "relative_recall": recalls[0] / recalls[1]}

    baskets = [train.items.get_ids(rng.permutation(train.histories[row])) for row in unchanged]
    max_degree_users = np.repeat(train.user_degree.argmax(), 30)
    categories = rng.permutation(len(train.items)) // CATEGORY_SIZE
    catalog = pd.DataFrame({"item": list(train.items), "category": [f"c{number}" for number in categories]})

    def add_category_filters(requests):
        page = {"k": CATEGORY_K, "model": "default", "skip": 0, "exclude": [], "allow": None}
        return [request | page | {"where": {"category": f"c{rng.integers(categories.max())}"}} for request in requests]

    unknown_users = [{"user": f"unknown {number}", "k": K} for number in range(USER_COUNT)]
    cases = [
        ("stored", "stored", build_requests(unchanged), unchanged),
        ("app, unchanged user", "recommend", build_requests(unchanged), unchanged),
        ("app, changed user", "recommend", build_requests(changed), changed),
        ("app, unknown user", "recommend", unknown_users, None),
        ("category page", "filtered/recommend", add_category_filters(build_requests(unchanged)), None),
        ("category page, unknown user", "filtered/recommend", add_category_filters(unknown_users), None),
        ("neighbors, changed user", "neighbors", build_requests(changed), changed),
        ("similar", "similar", [{"item": items[0], "k": K} for items in baskets], None),
        ("basket of 5", "basket", [{"history": items[:5], "k": K} for items in baskets], None),
        ("basket of a full history", "basket", [{"history": items, "k": K} for items in baskets], unchanged),
        ("app, highest-degree user", "recommend", build_requests(max_degree_users), None),
    ]
    with open_temporary_graph() as graph, open_driver(graph.db.address) as driver:
        load_seconds = measure_seconds(
            graph.load, train.where(~np.isin(np.arange(len(train)), late_edges)), items=catalog
        )
        publish_seconds = measure_seconds(graph.publish, options.method)
        method = graph.models()[0]["method"]
        rankings = graphrec.recommend_all(train, method, K).iter_rankings()
        exact = np.concatenate([ranking.items for _, ranking in rankings])
        late_items = train.items.get_ids(train.edge_item[late_edges])
        for user, item in zip(train.users.get_ids(changed), late_items, strict=True):
            graph.record(user, item)
        graph.record(build_requests(max_degree_users)[0]["user"], "a new item")
        rows = []
        for name, file, requests, evaluated_users in cases:
            query = (QUERY_DIRECTORY / f"{file}.cypher").read_text("utf-8")
            for _ in range(3):
                lists = [{record["item"] for record in run_query(driver, query, request)} for request in requests]
            pairs = [
                (measure_seconds(run_query, driver, "RETURN 1", {}), measure_seconds(run_query, driver, query, request))
                for request in requests
            ]
            round_trip, times = np.median([pair[0] for pair in pairs]), [pair[1] for pair in pairs]
            row = {"query": name, "median_ms": 1000 * np.median(times), "ratio": np.median(times) / round_trip}
            row |= {"min_rows": min(map(len, lists)), "p99_ratio": np.quantile(times, 0.99) / round_trip}
            if evaluated_users is not None:
                row |= measure_accuracy(lists, evaluated_users)
            if file == "recommend" and evaluated_users is not None:
                for client_count in (1, 8):
                    row[f"per_s_{client_count}"] = measure_throughput(client_count, graph.db.address, query, requests)
            rows.append(row)
    print_rows(rows)
    summary = {"method": method, "RETURN 1, ms": 1000 * round_trip}
    print_record(summary | {"load, s": load_seconds, "publish, s": publish_seconds}, Format.table)


if __name__ == "__main__":
    main()
