"""Compare `update` with a first load and publish, and an attached graph with a loaded one.

uv run python benchmarks/operations.py update FILE
uv run python benchmarks/operations.py attach FILE
"""

import sys

import numpy as np
from common import measure_seconds, open_temporary_graph

import graphrec
from graphrec.cli.options import Format
from graphrec.cli.output import print_record
from graphrec.methods.spec import iter_live_variants
from graphrec.storage.writer import iter_batches

CREATE_ORDERS_QUERY = """
UNWIND $rows AS row
MATCH (c:Customer {customerId: toInteger(row[0])})
CREATE (c)-[:PLACED]->(o:Order)
WITH c, o, row UNWIND row[1] AS sku
MATCH (p:Product {sku: sku})
CREATE (o)-[:CONTAINS]->(p), (c)-[:BOUGHT]->(p)
"""


def benchmark_update(data):
    is_new = np.random.default_rng(0).random(len(data)) < 0.01
    with open_temporary_graph() as graph:
        metrics = {
            "load, s": measure_seconds(graph.load, data.where(~is_new)),
            "publish, s": measure_seconds(graph.publish),
        }
        metrics["update with the full file, s"] = measure_seconds(graph.update, data)
    return metrics | {"ratio": metrics["update with the full file, s"] / (metrics["load, s"] + metrics["publish, s"])}


def build_shop(graph, data):
    """Write `data` as orders of up to 20 items that overlap by one item, and as parallel BOUGHT edges."""
    for label, key, value, ids in (
        ("Customer", "customerId", "toInteger(id)", data.users),
        ("Product", "sku", "id", data.items),
    ):
        graph.db.run_write(f"CREATE CONSTRAINT FOR (n:{label}) REQUIRE n.{key} IS UNIQUE")
        graph.db.run_write(f"UNWIND $ids AS id CREATE (:{label} {{{key}: {value}}})", ids=list(ids))
    rows = [
        [user, data.items.get_ids(data.histories[index][start : start + 20])]
        for index, user in enumerate(data.users)
        for start in range(0, data.user_degree[index], 19)
    ]
    for batch in iter_batches("Building the shop", len(rows), 1000):
        graph.db.run_write(CREATE_ORDERS_QUERY, rows=rows[batch])


def benchmark_attach(data):
    users = np.random.default_rng(0).choice(list(data.users), 300).tolist()
    node_mapping = {"user": "Customer.customerId", "item": "Product.sku"}
    with open_temporary_graph() as loaded_graph, open_temporary_graph() as attached_graph:
        loaded_graph.load(data)
        build_shop(attached_graph, data)
        attached_graph.attach(**node_mapping, edge="PLACED", through="Order", through_edge="CONTAINS")
        attached_graph.refresh()
        errors = []
        for method in iter_live_variants():
            expected, actual = (graph.recommend(users[0], method, 20) for graph in (loaded_graph, attached_graph))
            assert [row["item"] for row in expected] == [row["item"] for row in actual], method
            errors += [
                abs(a["score"] - b["score"]) / expected[0]["score"] for a, b in zip(expected, actual, strict=True)
            ]
        metrics = {
            "live methods": len(list(iter_live_variants())),
            "maximum relative error, through orders": max(errors),
        }
        attached_graph.detach()
        attached_graph.attach(**node_mapping, edge="BOUGHT")
        for graph in (loaded_graph, attached_graph):
            graph.publish("md")
        times = [
            [measure_seconds(graph.recommend, user, k=20, via="stored") for graph in (loaded_graph, attached_graph)]
            for user in users * 8
        ]
    loaded_ms, attached_ms = 1000 * np.median(times[-300:], axis=0)
    return metrics | {
        "stored, loaded graph, ms": loaded_ms,
        "stored, attached, ms": attached_ms,
        "ratio": attached_ms / loaded_ms,
    }


if __name__ == "__main__":
    run_benchmark = {"update": benchmark_update, "attach": benchmark_attach}[sys.argv[1]]
    print_record(run_benchmark(graphrec.read(sys.argv[2])), Format.table)
