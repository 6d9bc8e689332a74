import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from naive import generate_pairs, to_frame

import graphrec
from graphrec.data.splits import generate_splits

PAIRS = generate_pairs(60, 50, 900)


def get_pair_set(data):
    return set(zip(data.users.get_ids(data.edge_user), data.items.get_ids(data.edge_item), strict=True))


@given(st.sampled_from(["random", "kfold", "time", "last"]), st.integers(0, 99))
def test_split_partitions_pairs(kind, seed):
    rows = to_frame(PAIRS).assign(time=np.random.default_rng(seed).integers(50, size=len(PAIRS)))
    first = rows.groupby(["user", "item"])["time"].min()
    splits = list(generate_splits(graphrec.read(rows), kind, folds=3, seed=seed))
    for split in splits:
        train, test_pairs = get_pair_set(split.train), get_pair_set(split.test)
        assert not train & test_pairs and train | test_pairs == set(PAIRS)
    if kind == "random":
        assert len(train) == round(0.8 * len(first))
    if kind == "kfold":
        assert sorted(pair for split in splits for pair in get_pair_set(split.test)) == sorted(first.index)
    if kind == "time":
        assert first[list(train)].max() < first[list(test_pairs)].min()
    if kind == "last":
        assert len(test_pairs) == 60 and all(first[user, item] == first[user].max() for user, item in test_pairs)


def test_time_split_tests_no_earlier_purchase(datasets):
    path = datasets / "online-retail" / "online_retail.csv.gz"
    (split,) = generate_splits(graphrec.read(path), "time")
    rows = pd.read_csv(path, dtype={"CustomerID": str, "StockCode": str}, parse_dates=["InvoiceDate"])
    early = rows[
        (rows["InvoiceDate"] < pd.Timestamp(split.test.values["time"].min(), unit="s")) & (rows["Quantity"] > 0)
    ]
    assert len(split.test) > 50_000
    assert not get_pair_set(split.test) & set(zip(early["CustomerID"], early["StockCode"], strict=True))


@given(st.integers(0, 999), st.sampled_from([None, 3]))
def test_training_equals_file_at_cut(seed, min_rating):
    rng = np.random.default_rng(seed)
    rows = to_frame(generate_pairs(12, 12, 200, seed))
    rows = rows.assign(
        time=rng.permutation(len(rows)),
        quantity=rng.choice([1, 1, -1], len(rows)),
        rating=rng.integers(1, 6, len(rows)),
    )
    data = graphrec.read(rows, min_rating=min_rating)
    (split,) = generate_splits(data, "time", 0.6)
    cut = np.sort(data.values["time"])[round(0.6 * len(data)) - 1]
    rows_at_cut = (
        rows[rows["time"] <= cut]
        .sort_values("time")
        .groupby(["user", "item"])
        .agg({"quantity": "sum", "rating": "last"})
    )
    assert get_pair_set(split.train) == set(
        rows_at_cut[(rows_at_cut["quantity"] > 0) & (rows_at_cut["rating"] >= (min_rating or 0))].index
    )
    assert not get_pair_set(split.train) & get_pair_set(split.test)
    assert split.train.values["last_time"].max() <= cut < split.test.values["time"].min()
