"""The `demo` command: an end-to-end run on synthetic data."""

import logging
import os

import numpy as np

from graphrec.cli.app import get_demo_home
from graphrec.cli.output import print_rows, print_verification
from graphrec.data.synthetic import generate_bookshop
from graphrec.graph import connect

METHODS = {"Plain diffusion": "md", "ExTrA": "mdsim2:lambda=0.5", "SED": "sed"}


def run_demo() -> None:
    logging.getLogger("graphrec.serving").setLevel(logging.WARNING)
    data = generate_bookshop()
    user_index = int(np.abs(data.user_degree - 8).argmin())  # a history short enough to read
    (user,) = data.users.get_ids(np.array([user_index]))
    reader_counts = dict(zip(data.items, data.item_degree.tolist(), strict=True))
    with connect(home=get_demo_home()) as graph:
        graph.load(data, replace=True)
        print(f"Loaded a generated bookshop: {len(data.users)} users, {len(data.items)} books, {len(data):,} edges.")
        history = data.items.get_ids(data.histories[user_index])
        print_rows(
            ({"item": item, "title": data.titles[item], "readers": reader_counts[item]} for item in history),
            title=f"User {user} has read:",
        )
        lists = {name: graph.recommend(user, method, k=8) for name, method in METHODS.items()}
        columns = {
            name: [f"{row['title']} {reader_counts[row['item']]}" for row in rows] for name, rows in lists.items()
        }
        print_rows(
            (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)),
            title="Cypher recommends, with each book's number of readers:",
        )
        print("\nCypher against scipy:")
        print_verification(graph.verify(METHODS.values(), users=10))
    command = "uv run graphrec" if "UV" in os.environ else "graphrec"
    print("\nTry next (--demo selects this graph):")
    top_item = next(iter(lists.values()))[0]["item"]
    for arguments in (
        f"recommend {user} -m mdsim2:lambda=0.9",
        f"explain {user} {top_item}",
        "evaluate -m popular -m md -m mdsim2 -m filter --metrics recall,ndcg,coverage",
        "publish",
        f"recommend {user} --via stored",
        f"browse {user}",
    ):
        print(f"  {command} --demo {arguments}")
    print(f"\nThe demo's server is still running. Stop it with:\n  {command} --demo db stop")
