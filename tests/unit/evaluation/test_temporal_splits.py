"""Evaluation, tuning and publish's choice, forward in time."""

import logging

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from naive import generate_pairs, graphs, read_interactions, to_frame

import graphrec
from graphrec.data.splits import generate_temporal_splits
from graphrec.data.synthetic import generate_long_tail
from graphrec.errors import InputError
from graphrec.methods.spec import parse_method
from graphrec.pipeline.rules import Rules
from graphrec.tuning.model_selection import select_method

DAY = 86_400
START = 1_600_041_600  # 2020-09-14
TIMED = "md:time=usual"


def generate_orders(days=100, rows=3000, seed=0):
    """Orders with repeats, returns and changed ratings, of items that come into fashion in turn."""
    rng = np.random.default_rng(seed)
    day = np.sort(rng.integers(days, size=rows))
    user = rng.integers(40 + day)
    item = (day * 60 // days + rng.geometric(0.15, rows)) * 2 + user % 2
    return pd.DataFrame(
        {
            "user": [f"u{user_index}" for user_index in user],
            "item": [f"i{history_item}" for history_item in item],
            "time": START + day * DAY,
            "quantity": rng.choice([1, 1, 1, 2, -1], rows),
            "rating": rng.integers(1, 6, rows),
        }
    )


SHOP = generate_orders()


def get_edge_frame(data):
    columns = {"user": data.users.get_ids(data.edge_user), "item": data.items.get_ids(data.edge_item)}
    return pd.DataFrame(columns | data.values)


@given(st.integers(0, 999), st.sampled_from([None, 3]))
def test_training_equals_earlier_rows_after_repeated_cuts(seed, min_rating):
    rows = generate_orders(days=20, rows=600, seed=seed)
    data = graphrec.read(rows, min_rating=min_rating)
    for cut in (START + 14 * DAY, START + 7 * DAY):
        (split,) = generate_temporal_splits(data, [(cut, np.inf)])
        data = split.train
        expected = graphrec.read(rows[rows["time"] <= cut], min_rating=min_rating)
        pd.testing.assert_frame_equal(get_edge_frame(data), get_edge_frame(expected))


def test_each_window_equals_evaluation_of_its_past():
    methods, metrics = [TIMED, "sed", "trending:days=7"], "ndcg,recall,coverage"
    result = graphrec.evaluate(SHOP, methods, window="10d", windows=3, metrics=metrics)
    all_edges = get_edge_frame(graphrec.read(SHOP))
    for number, last_day in enumerate((69, 79, 89), 1):
        cut = START + last_day * DAY
        new = all_edges[all_edges["time"].between(cut + 1, cut + 10 * DAY)]
        expected = graphrec.evaluate(SHOP[SHOP["time"] <= cut], methods, test=new, metrics=metrics)
        actual = [row for row in result.tables["runs"] if row["split"] == number]
        assert actual == [pytest.approx(row | {"split": number}) for row in expected]


def test_cut_date_belongs_to_test_set():
    result = graphrec.evaluate(SHOP, "md", at="2020-11-13", metrics="ndcg")
    first = graphrec.read(SHOP).values["time"]
    assert result.settings["split"] == "time, at 2020-11-13"
    assert result.tables["splits"][0]["probe_edges"] == (first >= START + 60 * DAY).sum()


@pytest.mark.parametrize(
    ("rows", "options", "split", "methods"),
    [
        (SHOP, {}, "next, 4 windows of 7d up to 2020-12-22", ["md", "trending"]),
        (SHOP, {"split": "next"}, "next, 4 windows of 7d", ["md"]),
        (SHOP, {"seed": 0}, "random", ["md"]),
        (SHOP, {"repeats": 2}, "random", ["md"]),
        (SHOP, {"train_share": 0.5}, "random", ["md"]),
        (SHOP.drop(columns="time"), {}, "random", ["md"]),
        (SHOP.assign(time=START), {}, "random", ["md"]),
        (generate_orders(days=10), {}, "next, 4 windows of 1.", ["md", "trending"]),
        (SHOP.assign(time=START + SHOP.index // 1000 * 100 * DAY), {}, "next, 1 window of 7d", ["md", "trending"]),
    ],
)
def test_split_follows_options_and_dates(rows, options, split, methods, caplog):
    caplog.set_level(logging.INFO, "graphrec")
    result = graphrec.evaluate(rows, "md", metrics="ndcg", **options)
    assert result.settings["split"].startswith(split) and [row["method"] for row in result] == methods
    assert ("the split is temporal" in caplog.text) == ("trending" in methods)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": "50d"}, "No edge comes before"),
        ({"window": "7"}, "must be a duration"),
        ({"windows": 0}, "must be an integer in"),
        ({"at": "2030-01-01"}, "both sides"),
        ({"at": "soon"}, "is not a time"),
        ({"at": "2020-11-13", "train_share": 0.5}, "leave out `train_share`"),
        ({"split": "next", "seed": 1}, "leave out `seed`"),
        ({"split": "next", "time_col": "none"}, "needs a time column"),
    ],
)
def test_invalid_options_name_cause(options, message):
    with pytest.raises(InputError, match=message):
        graphrec.evaluate(SHOP, "md", **options)


def test_known_and_unknown_users_sum_to_total(tmp_path):
    result = graphrec.evaluate(SHOP, TIMED, windows=1, metrics="ndcg")
    known, unknown = result.tables["known_and_unknown"]
    mean = np.average([known["ndcg"], unknown["ndcg"]], weights=[known["users"], unknown["users"]])
    assert result[0]["ndcg"] == pytest.approx(mean) and unknown["ndcg"] > 0
    result.report(tmp_path / "report.html")
    assert "<h2>Unknown users</h2>" in (tmp_path / "report.html").read_text("utf-8")


def test_tune_searches_time_and_agrees_with_evaluate():
    result = graphrec.tune(SHOP, "md", trials=2)
    tuned, plain, trending = graphrec.evaluate(SHOP, [result.method, "md"], metrics="ndcg")
    assert parse_method(result.method).time_scale and result.value == pytest.approx(tuned["ndcg"], rel=1e-3)
    assert tuned["ndcg"] > 1.2 * plain["ndcg"]
    assert {row["method"]: row["ndcg"] for row in result.best}["trending"] == pytest.approx(trending["ndcg"])
    assert graphrec.tune(SHOP, "md:time=off").method == graphrec.tune(SHOP, "md", seed=1).method == "md"


def test_tune_starts_from_selected_method():
    data = generate_long_tail(200, 150, 3000, groups=4)
    assert graphrec.tune(data, "spectral", trials=1).trials[0]["method"] == str(select_method(data, Rules()).method)
    assert parse_method(graphrec.tune(SHOP, ["popular", "trending"]).method).name == "trending"


def test_selection_omits_time_for_uninformative_dates():
    data = generate_long_tail(800, 300, 16_000, groups=6)
    data = data.with_values(time=START + np.random.default_rng(0).integers(70, size=len(data)) * float(DAY))
    assert select_method(data, Rules()).method.time_scale is None


def test_tune_accepts_validation_file():
    train, validation = to_frame(generate_pairs(60, 50, 900)), to_frame(generate_pairs(60, 50, 200, seed=1))
    result = graphrec.tune(train, "rp3beta", validation=validation, trials=3)
    assert result.value == pytest.approx(graphrec.evaluate(train, result.method, test=validation)[0]["ndcg"], rel=1e-3)


def test_selection_agrees_with_evaluate():
    rules = {"exclude": ["i120"]}
    choice = select_method(graphrec.read(SHOP), Rules.from_mapping(rules))
    actual, trending = graphrec.evaluate(SHOP, [choice.method, "trending"], windows=2, metrics="ndcg", rules=rules)
    assert (choice.ndcg, choice.baseline_ndcg) == pytest.approx((actual["ndcg"], trending["ndcg"]), rel=1e-3)
    assert choice.method.time_scale and f"{actual['ndcg'] / trending['ndcg']:.2f} times" in choice.format_summary()


def test_undated_baseline_is_popular():
    choice = select_method(generate_long_tail(400, 300, 6000, groups=6), Rules())
    assert choice.baseline == "popular" and choice.ndcg > 1.5 * choice.baseline_ndcg and not choice.method.is_time_aware


@settings(max_examples=15)
@given(graphs, st.lists(st.sampled_from([np.nan, 0, START, START + 1, START + 400 * DAY, 9e10]), min_size=1))
def test_selection_succeeds_on_any_data(pairs, times):
    data = read_interactions(pairs)
    data = data.with_values(time=np.resize(np.array(times, dtype=float), len(data)))
    choice = select_method(data, Rules())
    assert str(choice.method) in choice.format_summary() and (choice.ndcg is None) == (choice.baseline is None)
    assert graphrec.recommend_all(data, choice.method).to_pandas()["score"].notna().all()
