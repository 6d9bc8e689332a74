"""The in-memory model, compared with the naive reference."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from naive import DAY, FIGURE_1, Naive, add_times, assert_lists, generate_pairs, to_frame

import graphrec
from graphrec.data.synthetic import generate_long_tail
from graphrec.errors import InputError, UnknownIdError

ROWS = add_times(generate_pairs(30, 60, 300))
NAIVE = Naive(ROWS)
ITEMS = pd.DataFrame({"item": NAIVE.items, "title": [item.upper() for item in NAIVE.items]})
ITEMS["stock"] = ITEMS.index % 3
TIMED = "rp3beta:alpha=0.8,beta=0.4,time=usual,age=30"


def get_item_sources(rows):
    return [(row["item"], row["source"]) for row in rows]


def test_figure_1_matches_hand_calculation():
    model = graphrec.fit(to_frame(FIGURE_1), "md")
    assert [row["score"] for row in model.recommend("u3")] == pytest.approx([5 / 18, 5 / 18, 1 / 6])
    assert get_item_sources(model.recommend("u5")) == [
        ("i1", "stored"),
        ("i3", "stored"),
        ("i4", "popular"),
        ("i5", "popular"),
    ]
    assert get_item_sources(model.recommend("unknown", 2, skip=1)) == [("i2", "popular"), ("i3", "popular")]
    assert get_item_sources(model.recommend(history=["i5", "new"], k=3)) == [
        ("i3", "neighbors"),
        ("i4", "neighbors"),
        ("i1", "popular"),
    ]
    best = {"rank": 1, "item": "i3", "title": None, "score": pytest.approx(1 / 3), "source": "neighbors"}
    assert model.similar("i5", 1) == [best | {"model": None, "version": None}]
    # i2 has three users: u1 hands it 1/9, u2 1/6 and u5 1/3.
    scores = [row["score"] for row in model.score("u5", ["i5", "i2", "new", "i3"])]
    assert scores == [None, pytest.approx(11 / 18), None, pytest.approx(1 / 9)]
    assert [row["score"] for row in model.score("unknown", ["i5", "i1"])] == [1, 3]
    assert model.recommend([]) == []
    with pytest.raises(UnknownIdError, match="no item 'new'"):
        model.similar("new")


def test_dated_lists_equal_naive_reference():
    model = graphrec.fit(to_frame(ROWS), TIMED)
    assert_lists(model.recommend(NAIVE.users, 5), NAIVE.compute_lists(TIMED, 5))
    assert_lists(model.recommend("unknown", 5), {"unknown": NAIVE.rank_items(NAIVE.compute_trend(), 5)})
    basket = np.isin(NAIVE.items, ["i1", "i7"])
    expected = NAIVE.rank_items(np.where(basket, -np.inf, NAIVE.compute_transfer(TIMED)[0] @ basket), 5)
    assert_lists(model.recommend(history=["i7", "i1", "i7"], k=5), {None: expected})


def test_history_items_count_as_latest():
    rows = [("a", "old", 1_600_000_000), ("a", "own", 1_600_000_000 + 10 * DAY)]
    rows += [
        (f"fan of {item}", history_item, 1_600_000_000)
        for item in ("old", "added")
        for history_item in (item, f"like {item}")
    ]
    model = graphrec.fit(to_frame(rows), "cf:age=10,momentum=0,restart=0,sparse=0")
    assert_lists(model.recommend("a", history="added"), {"a": [("like added", 2**-0.5), ("like old", 2**-1.5)]})


def test_filters_apply_with_rules_before_top_k():
    model = graphrec.fit(to_frame(ROWS), TIMED, {"exclude": NAIVE.items[:20]}, items=ITEMS)
    allowed = NAIVE.items[10:50]
    rows = model.recommend("u3", 4, skip=2, where="stock>=1", allow=allowed, exclude=allowed[-5:])
    passes = (ITEMS.index >= 20) & (ITEMS.index < 45) & (ITEMS["stock"] >= 1)
    scores = np.where(passes, NAIVE.compute_scores(TIMED)[NAIVE.users.index("u3")], -np.inf)
    assert_lists(rows, {"u3": NAIVE.rank_items(scores, 6)[2:]})
    assert [(row["rank"], row["title"]) for row in rows] == [(3 + n, row["item"].upper()) for n, row in enumerate(rows)]
    with pytest.raises(InputError, match="Did you mean 'stock'"):
        model.recommend("u3", where="stok=1")
    with pytest.raises(InputError, match="No item passes"):
        graphrec.fit(to_frame(ROWS), "md", {"allow": []})


@pytest.mark.parametrize("method", ["spectral:time=fast,neighbors=9", "mdsim2:time=slow", "filter", "trending:days=30"])
def test_saved_model_gives_same_results(method, tmp_path):
    model = graphrec.fit(to_frame(ROWS), method, {"history_window": "200d", "active_within": "100d"}, items=ITEMS)
    model.save(tmp_path / "shop")
    loaded = graphrec.Model.load(tmp_path / "shop")
    for call in (
        lambda subject: subject.recommend([*NAIVE.users, "unknown"], 30, where="stock>=1"),
        lambda subject: subject.recommend("u3", history="i1"),
        lambda subject: subject.score("u3", NAIVE.items),
        lambda subject: subject.method,
    ):
        assert call(loaded) == call(model)


def test_single_user_lists_equal_batch_after_save(tmp_path):
    data = generate_long_tail(3000, 6000, 30_000)
    model, users = graphrec.fit(data, "spectral:rank=8,neighbors=30"), list(data.users)
    all_rows = model.recommend(users, 5)
    assert [(row["user"], row["item"]) for row in all_rows if row["source"] == "stored"] == [
        (user, item) for user, _, item, _ in graphrec.recommend_all(data, model.method, 5)
    ]
    model.save(tmp_path / "shop")
    loaded = graphrec.Model.load(tmp_path / "shop")
    assert [row for user in users[:50] for row in loaded.recommend(user, 5)] == all_rows[:250]


def test_invalid_model_files_and_paths_are_refused(tmp_path):
    source, path = tmp_path / "edges.csv", tmp_path / "shop.npz"
    to_frame(FIGURE_1).to_csv(source, index=False)
    model = graphrec.fit(source, "spectral")
    for target, message in ((source, "overwrite an input"), (tmp_path, "Cannot write")):
        with pytest.raises(InputError, match=message):
            model.save(target)
    with pytest.raises(InputError, match="Cannot read"):
        graphrec.Model.load(path)
    model.save(path)
    file_bytes, arrays = path.read_bytes(), dict(np.load(path))
    flipped = file_bytes.replace(arrays["table_scores"].tobytes(), (-arrays["table_scores"]).tobytes())
    for content in (b"", source.read_bytes(), file_bytes[: len(file_bytes) // 2], flipped):
        path.write_bytes(content)
        with pytest.raises(InputError, match="corrupt, or is not a graphrec model"):
            graphrec.Model.load(path)
    newer = json.dumps(json.loads(arrays["header"].tobytes()) | {"version": 3}).encode()
    for change, message in (
        ({"header": np.frombuffer(newer, np.uint8)}, "Upgrade graphrec"),
        ({"table_members": arrays["table_members"] + 1}, "corrupt"),
        ({"seen_starts": arrays["seen_starts"][::-1]}, "corrupt"),
        ({"fallback": arrays["fallback"].astype(object)}, "corrupt"),
    ):
        np.savez(path, **arrays | change)
        with pytest.raises(InputError, match=message):
            graphrec.Model.load(path)


def test_small_model_imports_neither_numba_nor_driver(tmp_path):
    to_frame(ROWS).to_csv(tmp_path / "edges.csv", index=False)
    code = "import sys, graphrec; rows = graphrec.fit(sys.argv[1]).recommend('u3'); "
    code += "print(len(rows), {'numba', 'neo4j'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path / "edges.csv"], text=True) == "10 set()\n"
