"""Each pair is an edge, a hint or a reject, from the file to the splits."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import get_pairs

import graphrec
from graphrec.data.splits import generate_splits, generate_temporal_splits
from graphrec.errors import InputError
from graphrec.evaluation.splits import load_splits, save_split
from graphrec.io.readers import read_changes

COLUMNS = ["user", "item", "event", "time", "rating", "quantity"]
ROWS = st.lists(
    st.tuples(
        st.sampled_from("ab"),
        st.sampled_from("xyz"),
        st.sampled_from(["purchase", "purchase", "view", "dislike", "impression"]),
        st.integers(1, 6),
        st.integers(1, 5),
        st.sampled_from([1, 2, -1]),
    ),
    min_size=1,
)


def get_roles(data):
    parts = {"edge": data, "hint": data.hints, "reject": data.rejects}
    pair_roles = [(pair, role) for role, part in parts.items() if part for pair in get_pairs(part)]
    assert len(pair_roles) == len(dict(pair_roles))
    assert all(part.users is data.users and part.items is data.items for part in parts.values() if part)
    return dict(pair_roles)


def compute_naive_roles(rows, min_rating):
    pair_roles = {}
    for pair in {row[:2] for row in rows if row[2] != "impression"}:
        pair_rows = sorted(
            (row for row in rows if row[:2] == pair and row[2] in ("purchase", "dislike")), key=lambda r: r[3]
        )
        ratings = [row[4] for row in pair_rows if row[2] == "purchase"]
        net = sum(row[5] for row in pair_rows if row[2] == "purchase")
        pair_rows = [row for row in pair_rows if row[2] == "dislike" or row[5] > 0] or pair_rows
        if not pair_rows:
            pair_roles[pair] = "hint"
        else:
            is_edge = pair_rows[-1][2] == "purchase" and net > 0 and ratings[-1] >= min_rating
            pair_roles[pair] = "edge" if is_edge else "reject"
    return pair_roles


@given(ROWS)
def test_roles_equal_naive_reference_now_and_at_cut(rows):
    data = read_changes(pd.DataFrame(rows, columns=COLUMNS), min_rating=2)
    assert get_roles(data) == get_roles(data.compact()) == compute_naive_roles(rows, 2)
    if len(data):
        past = data.get_snapshot(3, data.values["time"] <= 3)
        assert get_roles(past) == compute_naive_roles([row for row in rows if row[3] <= 3], 2)


def test_returns_and_low_ratings_are_rejects(write):
    text = "user,item,qty,time,rating\na,x,2,1,\na,x,-2,5,\nb,y,-1,3,\na,y,3,2,5\na,y,-1,4,\nc,z,1,9,1\n"
    data = graphrec.read(write(text), min_rating=3)
    assert get_pairs(data.rejects) == [("a", "x"), ("b", "y"), ("c", "z")] and data.values["quantity"].tolist() == [2]
    expected = {"count": [1, 0, 1], "quantity": [0, -1, np.nan], "time": [1, 3, 9], "last_time": [5, 3, 9]}
    np.testing.assert_equal(data.rejects.values, expected | {"rating": [np.nan, np.nan, 1]})
    left_out = {"returned in full": 3, "rated below 3": 1}
    assert data.get_row_counts() == {"skipped": 0, "merged": 1, "left_out": left_out, "rejects": 3}
    assert data.checksum == graphrec.read(write("user,item\na,y\n")).checksum and data.min_rating == 3
    assert data.compact().get_counts() == {"users": 3, "items": 3, "edges": 1}
    assert data.without_roles().compact().get_counts() == {"users": 1, "items": 1, "edges": 1}


def test_unknown_event_kinds_need_role(write):
    file = write("user,item,event\na,x,Purchase\na,y,poke\na,z,view\n")
    with pytest.raises(InputError, match="poke=ROLE"):
        graphrec.read(file)
    for event in ({"poke": "reject", "view": "edge"}, ["poke=reject", "VIEW=edge"]):
        assert list(get_roles(graphrec.read(file, event=event)).values()) == ["edge", "edge", "reject"]
    assert len(graphrec.read(file, event_col="none")) == 3
    for event, message in [("poke", "NAME=ROLE"), ("poke=hit", "'hint'"), (["poke=hint", "veiw=edge"], "'view'")]:
        with pytest.raises(InputError, match=message):
            graphrec.read(file, event=event)


def test_merge_keeps_one_role_per_pair(write):
    first = graphrec.read(write("user,item,event,time\na,w,buy,5\na,x,buy,1\na,y,refund,1\na,z,view,9\nb,w,hide,9\n"))
    second = graphrec.read(write("user,item,event,time\na,w,hide,2\na,x,hide,2\na,y,buy,2\na,z,hide,2\nb,w,buy,2\n"))
    expected = {"aw": "edge", "ax": "reject", "ay": "edge", "az": "reject", "bw": "reject"}
    for joined in (first.merge_with(second), second.merge_with(first)):
        assert {"".join(pair): role for pair, role in get_roles(joined).items()} == expected
    other = graphrec.read(write("user,item\na,w\n0,0\n"))
    assert get_pairs(first.with_roles(hints=other).hints) == [("0", "0")]


def test_splits_keep_only_past_roles_and_round_trip(write, tmp_path):
    text = "user,item,event,time\na,x,buy,1\na,y,view,2\na,v,hide,2\na,y,buy,5\na,z,view,6\na,w,hide,7\n"
    data = graphrec.read(write(text))
    (part,), (last,) = generate_temporal_splits(data, [(3, 9)]), generate_splits(data, "last")
    assert get_roles(part.train) == {("a", "x"): "edge", ("a", "y"): "hint", ("a", "v"): "reject"}
    assert get_roles(last.train) == {("a", "x"): "edge", ("a", "v"): "reject"}
    save_split(part, tmp_path, 1)
    (again,) = load_splits(tmp_path)
    assert get_roles(again.train) == get_roles(part.train) and get_roles(again.test) == {("a", "y"): "edge"}
    assert "event" not in (tmp_path / "split-1" / "test.csv").read_text()


def test_catalog_keeps_list_properties(write):
    texts = write("item,genres,sizes\nx,Comedy|Drôle,1|2\nnew,Comedy,\n", "items.csv")
    frame = pd.DataFrame({"item": ["x", "new"], "genres": [["Comedy", "Drôle"], ["Comedy"]], "sizes": [[1, 2], []]})
    for items in (texts, frame, write(frame.to_json(orient="records", lines=True), "items.json")):
        data = graphrec.read(write("user,item\na,x\n"), items=items).compact()
        assert list(data.items) == list(read_changes(None, items=items).items) == ["new", "x"]
        assert get_pairs(data) == [("a", "x")] and data.item_properties == {
            "genres": {"x": ["Comedy", "Drôle"], "new": ["Comedy"]},
            "sizes": {"x": [1, 2], "new": None},
        }
