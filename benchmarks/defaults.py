"""NDCG of the exact methods, without time decay or fallback, on a validation split of each training set.

uv run python benchmarks/defaults.py DATA_DIRECTORY [METHOD ...]
"""

import sys
from pathlib import Path

import numpy as np

import graphrec
from graphrec.cli.output import print_rows
from graphrec.data.splits import generate_splits
from graphrec.tuning.validation import VALIDATION_TRAIN_SHARE

FILES = {
    "ml-100k": "u.data",
    "ml-1m": "ratings.tsv.gz",
    "gowalla": "train.csv.gz",
    "online-retail": "online_retail.csv.gz",
    "movietweetings": "ratings.dat",
    "book-crossing": "ratings.csv",
}
CANDIDATES = [
    *("popular", "md", "mdsim2", "hhp:lambda=0.3/0.5", "rp3beta:alpha=0.7/1,beta=0.2/0.4/0.6", "sed"),
    "filter:a=0.35,b=0.35,pre=0.35,post=0.25/0.35/0.45,cutoff=0.05/0.15,steepness=1/2",
]


def main(directory, *candidates):
    columns = {}
    for name, file in FILES.items():
        data = graphrec.read(Path(directory, name, file), encoding="latin-1")
        train = data if name == "gowalla" else next(generate_splits(data)).train
        result = graphrec.evaluate(
            train,
            candidates or CANDIDATES,
            train_share=VALIDATION_TRAIN_SHARE,
            metrics="ndcg",
            sample_users=6000,
            fallback=False,
        )
        columns[name] = np.array([row["ndcg"] for row in result])
    columns["relative_ndcg"] = np.mean([column / column.max() for column in columns.values()], axis=0)
    rows = [
        {"method": row["method"]} | {name: column[index] for name, column in columns.items()}
        for index, row in enumerate(result)
    ]
    print_rows(sorted(rows, key=lambda row: -row["relative_ndcg"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
