"""Load time and live `md` latency, against baselines in conventional Cypher.

uv run python benchmarks/load_and_live.py FILE [--users 100]
"""

import argparse
from dataclasses import replace
from statistics import median

import numpy as np
from common import measure_seconds, open_temporary_graph

import graphrec
from graphrec.cli.output import print_rows
from graphrec.data.id_index import IdIndex
from graphrec.methods.spec import parse_method
from graphrec.storage import ownership, queries, writer

BASELINE_LOAD_QUERY = """
UNWIND $rows AS row
MERGE (u:User {id: row.user})
MERGE (i:Item {id: row.item})
MERGE (u)-[r:COLLECTED]->(i) ON CREATE SET r.count = 1
"""
BASELINE_MD_QUERY = """
MATCH (u:User {id: $user})-[:COLLECTED]->(j:Item)<-[:COLLECTED]-(v:User)-[:COLLECTED]->(i:Item)
WHERE NOT (u)-[:COLLECTED]->(i)
RETURN i.id AS item, sum(1.0 / (j.degree * v.degree)) AS score
ORDER BY score DESC, item LIMIT $k
"""


def load_with_merge(db, data):
    pairs = zip(data.users.get_ids(data.edge_user), data.items.get_ids(data.edge_item), strict=True)
    rows = [{"user": user, "item": item} for user, item in pairs]
    for start in range(0, len(rows), 10_000):
        db.run_write(BASELINE_LOAD_QUERY, rows=rows[start : start + 10_000])


def create_edges(db, data):
    writer.write_edges(db, data, writer.WriteMode.CREATE)


def time_load(write, data):
    """Return the seconds to write `data` on a new server, and then a copy with other ids after JVM warm-up."""
    users, items = (IdIndex([f"copy {id_}" for id_ in ids]) for ids in (data.users, data.items))
    with open_temporary_graph() as graph:
        ownership.claim_database(graph.db)
        return [measure_seconds(write, graph.db, edges) for edges in (data, replace(data, users=users, items=items))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--users", type=int, default=100, help="the number of users to time, for both queries")
    parser.add_argument("--only-usual-load", action="store_true", help="for scaling.py, which times the entire process")
    options = parser.parse_args()
    data = graphrec.read(options.file)
    if options.only_usual_load:
        with graphrec.connect() as graph:
            ownership.add_constraints(graph.db, ownership.GRAPH_CONSTRAINTS)
            load_with_merge(graph.db, data)
        return
    counts_only = replace(data, values={"count": data.values["count"]})  # so that both sides write the same graph
    jobs = ["load the edges, cold server, s", "load the edges, warm server, s"]
    rows = list(zip(jobs, time_load(load_with_merge, counts_only), time_load(create_edges, counts_only), strict=True))
    with open_temporary_graph() as graph:
        rows.append(("full `load` on a cold server, s", np.nan, measure_seconds(graph.load, options.file)))
        users = np.random.default_rng(0).choice(list(data.users), options.users + 30).tolist()
        live_query = queries.render_live_query(graph.db.schema, parse_method("md"))
        for user in users[-30:]:
            graph.db.run_read(live_query, user=user, k=20)
        graph.db.run_read(BASELINE_MD_QUERY, user=users[-1], k=20)
        times = [
            [measure_seconds(graph.db.run_read, query, user=user, k=20) for user in users[:-30]]
            for query in (BASELINE_MD_QUERY, live_query)
        ]
        rows.append(("live md, median ms", *(1000 * median(samples) for samples in times)))
    print_rows(
        {"job": job, "baseline": baseline_time, "graphrec": graphrec_time, "ratio": baseline_time / graphrec_time}
        for job, baseline_time, graphrec_time in rows
    )


if __name__ == "__main__":
    main()
