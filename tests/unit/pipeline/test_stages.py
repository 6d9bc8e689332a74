"""Roles, repeats, caps and new items, against plain loops over dense matrices."""

from collections import Counter
from dataclasses import asdict, replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.data.splits import generate_temporal_splits
from graphrec.data.timestamps import DAY
from graphrec.errors import InputError
from graphrec.methods.spec import parse_method
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.filters import parse_where
from graphrec.pipeline.recommender import OWN_ATTRIBUTE_WEIGHT, Recommender
from graphrec.pipeline.rules import Rules
from graphrec.scoring.cold_start import ATTRIBUTE_COUNT_EXPONENT
from graphrec.scoring.temporal import DEFAULT_REPEAT_HALF_LIFE, DEFAULT_REPEAT_POWER, DEFAULT_REPEAT_STRENGTH

USERS, ITEMS, NEW = 40, 60, 15
START = 1_700_000_000
EVENTS = {"buy": "edge", "view": "hint", "dislike": "reject"}
ALL_RULES = {"again": True, "cap": {"colors": 3, "brand": 4}, "attributes": ["title", "brand"], "new_share": 0.25}


@cache
def generate_frames():
    rng = np.random.default_rng(0)
    event = rng.choice(list(EVENTS), 600, p=[0.7, 0.2, 0.1])
    item = np.where(event == "buy", ITEMS - NEW, ITEMS) * rng.random(600) ** 1.5
    events = {
        "user": [f"u{n:02}" for n in rng.integers(USERS, size=600)],
        "item": [f"i{int(n):02}" for n in item],
        "event": event,
        "time": START + rng.integers(200 * DAY, size=600),
    }
    items = {
        "item": [f"i{n:02}" for n in range(ITEMS)],
        "title": [" ".join(rng.choice(list("abcdefghijkl"), rng.integers(1, 5))) for _ in range(ITEMS)],
        "brand": rng.choice(list("ABCDE"), ITEMS),
        "colors": [rng.choice(list("rgbycmk"), rng.integers(1, 3), replace=False).tolist() for _ in range(ITEMS)],
    }
    return pd.DataFrame(events), pd.DataFrame(items)


@cache
def read_shop(dated=True):
    events, items = generate_frames()
    return graphrec.read(events if dated else events.drop(columns="time"), items=items, event_col="event", event=EVENTS)


def to_dense(part, values=None):
    return np.zeros((USERS, ITEMS)) if part is None else part.histories.to_matrix(ITEMS, values).toarray()


def compute_mass_diffusion(data):
    """Row j is the scores of the history {j}."""
    a = to_dense(data)
    return (a / np.maximum(a.sum(axis=0), 1)).T @ (a / np.maximum(a.sum(axis=1), 1)[:, None])


def compute_naive_scores(data, again):
    scores = (to_dense(data) + 0.3 * to_dense(data.hints)) @ compute_mass_diffusion(data)
    if again:
        r = to_dense(data, data.values.get("count")) ** DEFAULT_REPEAT_POWER
        if data.now is not None:
            times = to_dense(data, data.latest_times) + to_dense(
                data.hints, np.minimum(data.hints.latest_times, data.now)
            )
            r *= 2 ** -np.minimum(30, (times.max(axis=1, keepdims=True) - times) / DAY / DEFAULT_REPEAT_HALF_LIFE)
        scores += DEFAULT_REPEAT_STRENGTH * scores.sum(axis=1, keepdims=True) * r / r.sum(axis=1, keepdims=True)
    scores[to_dense(data.rejects) + (0 if again else to_dense(data)) > 0] = 0
    return scores


def get_items(rows):
    return [row["item"] for row in rows]


@pytest.fixture(params=["scipy", "compiled"])
def engine(request, monkeypatch):
    if request.param == "compiled":
        monkeypatch.setattr("graphrec.scoring.batch.MIN_COMPILED_SCORE_COUNT", 0)


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize("dated", [False, True])
def test_hints_rejects_and_repeats_equal_naive_reference(engine, dated, again):
    data = read_shop(dated)
    expected = compute_naive_scores(data, again)
    actual = np.zeros_like(expected)
    for user, _, item, score in graphrec.recommend_all(data, "md", ITEMS, rules={"again": again}):
        actual[int(user[1:]), int(item[1:])] = score
    assert actual == pytest.approx(expected, rel=1e-5)
    best = [row["score"] for row in graphrec.fit(data, "md", again=again).recommend(data.users, 3)]
    assert best == pytest.approx(-np.sort(-expected)[:, :3].ravel(), rel=1e-5)


@pytest.mark.parametrize("method", ["md", "filter", "spectral", "spectral:time=usual", "md:time=usual", "trending"])
def test_stored_lists_and_neighbors_are_top_exact_scores(engine, method):
    rules = Rules.parse(exclude=["i01"], history_window="120d", **ALL_RULES)
    recommender, users, items = (
        Recommender.fit(read_shop(), parse_method(method), rules),
        np.arange(USERS),
        np.arange(ITEMS),
    )
    for user, (listed, scores), exact in zip(
        users, recommender.rank_for_users(users, 4).iter_lists(), recommender.iter_exact_user_scores(users), strict=True
    ):
        is_own = to_dense(read_shop())[user] > 0
        best = np.concatenate([np.sort(exact[part])[-4:] for part in (is_own, ~is_own)])
        assert scores == pytest.approx(-np.sort(-best[best > -np.inf]), rel=1e-3)
        assert scores == pytest.approx(exact[listed], rel=1e-3)
    for (listed, scores), exact in zip(
        recommender.rank_neighbors(items, 4).iter_lists(), recommender.iter_exact_neighbor_scores(items), strict=True
    ):
        assert scores == pytest.approx(-np.sort(-exact[exact > -np.inf])[:4], rel=1e-3)
        assert scores == pytest.approx(exact[listed], rel=1e-3)


def test_cold_start_scores_equal_naive_reference():
    data, brands = read_shop(False), generate_frames()[1]["brand"].to_numpy()
    data = replace(data, hints=data.hints.where(data.item_degree[data.hints.edge_item] > 0))
    words = [set(title.split()) for title in generate_frames()[1]["title"]]
    has = np.array([[word in word_set for word in "abcdefghijkl"] for word_set in words], float)
    has = np.hstack([has, brands[:, None] == np.unique(brands)])
    rows = compute_mass_diffusion(data) * (1 - np.eye(ITEMS))
    reached = (to_dense(data) + 0.3 * to_dense(data.hints)) @ (rows + OWN_ATTRIBUTE_WEIGHT * np.diag(rows.sum(axis=1)))
    expected = (
        (reached / has.sum(axis=1) ** 0.5)
        @ (has / has.sum(axis=0))
        @ has.T
        / has.sum(axis=1) ** ATTRIBUTE_COUNT_EXPONENT
    )
    expected[(to_dense(data.rejects) > 0) | (data.item_degree > 0)] = 0
    model, actual = graphrec.fit(data, "md", attributes="title,brand"), np.zeros_like(expected)
    for row in model.arrivals(data.users, ITEMS):
        actual[int(row["user"][1:]), int(row["item"][1:])] = row["score"]
    assert actual == pytest.approx(expected)
    assert [row["score"] for row in model.audience("i59", 5)] == pytest.approx(-np.sort(-expected[:, 59])[:5])


def build_naive_list(recommender, user, k, passes, hidden):
    """The steps of macros/choosing.j2, on a personal list of full depth."""
    (exact,), share = recommender.iter_exact_user_scores(np.array([user])), recommender.rules.new_share or 0
    personal = [item for item in np.argsort(-exact.astype(np.float32), kind="stable") if exact[item] > -np.inf]
    arrivals = (
        next(recommender.rank_cold_start_for_users(np.array([user]), ITEMS).iter_lists())[0].tolist() if share else []
    )
    offers = []
    for position in range(len(personal) + len(arrivals)):
        due = int((position + 1) * share + 1e-9)
        if due <= len(arrivals) and due > int(position * share + 1e-9):
            offers.append(arrivals[due - 1])
        elif (nth := position - min(due, len(arrivals))) < len(personal):
            offers.append(personal[nth])
        else:
            break
    kept, counts, table = [], Counter(), generate_frames()[1]
    for item in [*offers, *np.argsort(-recommender.fallback, kind="stable")]:
        values = [(name, value) for name in recommender.rules.cap for value in table[name][item]]
        is_open = item not in kept and item not in hidden and passes(item)
        if is_open and all(counts[value] < recommender.rules.cap[value[0]] for value in values):
            kept.append(item)
            counts.update(values)
    return [f"i{item:02}" for item in kept[:k]]


@pytest.mark.parametrize(
    "omitted_rules", [(), ("again",), ("cap",), ("attributes", "new_share"), ("cap", "new_share", "attributes")]
)
@pytest.mark.parametrize("k", [3, 12, ITEMS])
def test_stages_apply_in_documented_order(omitted_rules, k):
    data, rules = read_shop(), {name: value for name, value in ALL_RULES.items() if name not in omitted_rules}
    recommender = Recommender.fit(data, parse_method("md:time=usual"), Rules.parse(**rules))
    model, brands = graphrec.Model(recommender), generate_frames()[1]["brand"]
    for user in range(0, USERS, 4):
        rejected, word_set = set(data.rejects.histories[user]), set(data.histories[user])
        hidden = rejected if "again" in rules else rejected | word_set
        assert get_items(model.recommend(f"u{user:02}", k)) == build_naive_list(
            recommender, user, k, lambda _: True, hidden
        )
        filtered = model.recommend(f"u{user:02}", k, where=["brand!=A", "brand!=B"], offer="new")
        assert get_items(filtered) == build_naive_list(
            recommender, user, k, lambda item: brands[item] > "B", rejected | word_set
        )


def test_every_eligible_item_is_listable_and_cold_items_get_share():
    plain, model = graphrec.fit(read_shop(), "md"), graphrec.fit(read_shop(), "md", attributes="brand")
    for rows in (plain.recommend("unknown", 99), plain.recommend(history=[], k=99)):
        assert {row["source"] for row in rows} == {"popular"}
        assert sorted(get_items(rows)[-NEW:]) == list(read_shop().items)[-NEW:]
    assert [row["rank"] for row in model.recommend("u00", 20) if row["source"] == "new"] == [10, 20]
    assert get_items(plain.arrivals("unknown", 3, skip=1)) == ["i46", "i47", "i48"]
    brands = generate_frames()[1].set_index("item")["brand"]
    assert {(brands[row["item"]], row["source"]) for row in model.similar("i59", 4)} == {(brands["i59"], "neighbors")}
    with pytest.raises(InputError, match="attributes"):
        plain.audience("i59")


def test_repeat_scores_match_hand_calculation():
    rows = [
        ("a", "milk", 0),
        ("a", "milk", 1),
        ("a", "salt", 1 + DEFAULT_REPEAT_HALF_LIFE),
        ("b", "salt", 0),
        ("b", "tea", 0),
    ]
    events = pd.DataFrame(
        [(user, item, START + day * DAY) for user, item, day in rows], columns=["user", "item", "time"]
    )
    model = graphrec.fit(events, "md")
    actual = {row["item"]: (row["score"], row["source"]) for row in model.recommend(["a", "nobody"], offer="again")}
    assert actual == {"milk": (pytest.approx(2**DEFAULT_REPEAT_POWER / 2), "again"), "salt": (1, "again")}
    for offer, message in (("both", "again=True"), ("old", "offer")):
        with pytest.raises(InputError, match=message):
            model.recommend("a", offer=offer)
    assert get_items(graphrec.fit(events, "md", again=True).recommend("a", history="salt")) == ["milk", "tea"]


@pytest.mark.parametrize("method", ["md", "spectral:time=usual"])
def test_audience_is_ordered_by_user_scores(method):
    data, model = read_shop(), graphrec.fit(read_shop(), method, attributes="title")
    hidden = to_dense(data)[:, 7] + to_dense(data.rejects)[:, 7]
    scores = {user: model.score(user, "i07")[0]["score"] or 0 for user in data.users if not hidden[int(user[1:])]}
    expected = sorted((user for user in scores if scores[user] > 0), key=scores.get, reverse=True)
    rows = model.audience("i07", USERS)
    assert [row["user"] for row in rows] == expected
    assert [row["score"] for row in rows] == pytest.approx([scores[user] for user in expected])


def test_reranking_returns_every_candidate_once():
    data, model = read_shop(), graphrec.fit(read_shop(), "md", rules={"exclude": ["i00"]})
    user = data.rejects.edge_user[0]
    rejected, name = data.items.get_ids(data.rejects.histories[user]), f"u{user:02}"
    rows = model.rerank(name, ["unknown", *data.items, "i01"])
    personal = [row["item"] for row in model.recommend(name, ITEMS) if row["source"] == "stored"]
    others = [
        item
        for item in get_items(graphrec.fit(data, "md").recommend("nobody", ITEMS))
        if item not in personal + rejected
    ]
    assert get_items(rows) == [*personal, *others, "unknown", *rejected]
    assert {(row["score"], row["source"]) for row in rows[-1 - len(rejected) :]} == {(None, "given")}


@pytest.mark.parametrize("method", ["md", "spectral:time=usual", "trending"])
def test_saved_model_keeps_every_widget(tmp_path, method):
    model, users = graphrec.fit(read_shop(), method, **ALL_RULES), [*read_shop().users, "unknown"]
    model.save(tmp_path / "model")

    def compute_widgets(model):
        lists = [model.recommend(users, offer=offer) for offer in (None, "new", "again")]
        return [*lists, model.arrivals(users), model.similar("i59"), model.audience("i59"), model.audience("i03")]

    assert all(compute_widgets(model))
    assert compute_widgets(graphrec.Model.load(tmp_path / "model")) == compute_widgets(model)


def test_rules_round_trip():
    rules = Rules.parse(where="size!=S", cap=["brand=2", "colors = 1"], attributes=["title,brand", "year"])
    assert (rules.cap, rules.new_share) == ({"brand": 2, "colors": 1}, 0.1)
    assert rules.properties == ["size", "brand", "colors", "year"]
    assert (
        ModelConfig.from_json(ModelConfig(parse_method("md"), rules).to_json()).rules
        == rules
        == Rules.from_mapping(asdict(rules))
    )
    assert ModelConfig.from_json('{"method": "md", "rules": {"exclude": ["i1"]}}').rules == Rules(["i1"])
    assert parse_where(["size!=S", "size != M"]) == {"size": {"not": ["S", "M"]}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"new_share": 0.2}, "needs `attributes`"),
        ({"attributes": "brand", "new_share": 2}, r"in \[0, 1\]"),
        ({"attributes": "brnd"}, "Did you mean 'brand'"),
        ({"cap": "brand"}, "PROPERTY=N"),
        ({"cap": {"brand": 0}}, "at least 1"),
        ({"cap": {"size": 1}}, "No item has the property 'size'"),
        ({"again": "no"}, "True or False"),
        ({"again": True, "rules": {"again": False}}, "is set both"),
        ({"rules": {"where": ["brand=A", "brand!=B"]}}, "one kind of condition"),
        ({"rules": {"where": ["brand!=A", "brand>=1"]}}, "as the only key"),
    ],
)
def test_ineffective_rules_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        graphrec.fit(read_shop(), "md", **settings)


def test_evaluate_counts_repeats_as_hits():
    days = {"milk": (0, 1, 11, 25), "salt": (0, 25), "tea": (12,), "rice": (1, 13)}
    rows = [("a", item, START + day * DAY, 1) for item in days for day in days[item]]
    rows[-1] = (*rows[-1][:3], -0.5)  # a return is no repeat
    rows += [("b", item, START, 1) for item in ("milk", "tea")]
    data = graphrec.read(pd.DataFrame(rows, columns=["user", "item", "time", "quantity"]))
    (split,) = generate_temporal_splits(data, [(START + 10 * DAY, START + 20 * DAY)])
    assert data.items.get_ids(split.test.edge_item) == ["tea"]
    assert data.items.get_ids(split.with_repeats().test.edge_item) == ["milk", "tea"]
    (row,) = graphrec.evaluate(None, "md", split=split, k=1, again=True)
    assert (row["precision"], row["recall"], "auc" in row) == (1, 0.5, False)


@pytest.mark.parametrize("method", ["md", "spectral:time=usual", "trending"])
def test_evaluate_scores_model_lists(engine, method):
    (split,) = generate_temporal_splits(read_shop(), [(START + 150 * DAY, np.inf)])
    (row,) = graphrec.evaluate(None, method, split=split, k=8, metrics="precision", **ALL_RULES)
    model, test_matrix = graphrec.fit(split.train, method, **ALL_RULES), to_dense(split.with_repeats().test)
    users = read_shop().users.get_ids(np.flatnonzero(test_matrix.any(axis=1)))
    hits = [test_matrix[int(entry["user"][1:]), int(entry["item"][1:])] for entry in model.recommend(users, 8)]
    assert row["precision"] == pytest.approx(sum(hits) / 8 / len(users))


def test_caps_apply_to_every_model_spec(tmp_path):
    model_specs = {"md": "md", "random": "random", "own": lambda train: lambda users: np.ones((len(users), ITEMS))}
    result = graphrec.evaluate(
        read_shop(), model_specs, split="time", k=ITEMS, analyses=True, cap={"brand": 1}, again=True
    )
    assert all(0 < row["precision"] <= 5 / ITEMS for row in result)  # there are five brands
    assert max(row["coverage"] for row in result if row["method"] == "own") < ITEMS / 3
    result.report(tmp_path / "report.html")


def test_tune_accepts_rules_and_refuses_undefined_metrics():
    split = {"split": "next", "window": "30d", "windows": 1}
    tuned = graphrec.tune(read_shop(), "md:time=off", trials=1, **split, **ALL_RULES)
    (row,) = graphrec.evaluate(read_shop(), tuned.method, **split, **ALL_RULES)
    assert tuned.value == pytest.approx(row["ndcg"])
    with pytest.raises(InputError, match="needs a rank for every item"):
        graphrec.tune(read_shop(), "md", metric="auc", cap="brand=1")
    with pytest.raises(InputError, match="holds none out"):
        graphrec.evaluate(read_shop(), "md", split="random", again=True)


@pytest.mark.parametrize("method", ["md:time=usual", "spectral:time=usual"])
def test_list_is_independent_of_batch(engine, method):
    model, users = graphrec.fit(read_shop(), method, **ALL_RULES), ["u00", "unknown", "u07"]
    for options in ({}, {"history": ["i03", "i59"]}, {"offer": "again"}, {"allow": []}):
        assert model.recommend(users, **options) == [row for user in users for row in model.recommend(user, **options)]
        assert model.recommend([], **options | {"history": None}) == []
    assert model.arrivals([]) == []
