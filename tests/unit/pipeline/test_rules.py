"""One meaning for ids, times and filters, from Python, frames and files."""

from dataclasses import asdict, replace
from datetime import timedelta

import numpy as np
import pytest
from cases import FILTER_CASES

import graphrec
from graphrec.data.timestamps import DAY
from graphrec.errors import InputError
from graphrec.io.readers import read
from graphrec.pipeline.filters import matches_condition, parse_where, validate_where
from graphrec.pipeline.rules import Rules

START = 1_293_840_000  # of 2011


def test_rules_count_back_from_now(write):
    rows = "".join(f"u,i{day},2011-01-0{day}\n" for day in range(1, 6))
    data = read(write(f"user,item,time\n{rows}u,stray,2099-01-01\n"))
    assert data.now == START + 4 * DAY
    assert data.items.get_ids(np.flatnonzero(Rules.parse(active_within="1d").compute_eligible_mask(data))) == [
        "i4",
        "i5",
        "stray",
    ]
    assert data.items.get_ids(Rules.parse(history_window="1d").build_query(data, None, 1).explicit_history[0]) == [
        "i4",
        "i5",
        "stray",
    ]
    assert replace(data, values={}).now is None


@pytest.mark.parametrize(("stored", "condition", "matches"), FILTER_CASES)
def test_filters_follow_cases(stored, condition, matches):
    assert all(matches_condition(stored, parsed) for parsed in parse_where({"p": condition}).values()) is matches


def test_filters_apply_to_item_file(write):
    items = write("item,price,hidden\nx,2,False\ny,1.5,TRUE\n", "items.csv")
    data = read(write("user,item\na,x\na,y\n"), items=items)
    for where in ("price=2", "hidden=False", ["price>=1.8", "price>=1"]):
        assert Rules.parse(where=where).compute_eligible_mask(data).tolist() == [True, False]


def test_unsatisfiable_filter_is_refused():
    samples = {"stock": [None, 3], "color": ["red"]}
    validate_where(parse_where(["stock>=9", "color=blue"]), samples)
    with pytest.raises(InputError, match="Did you mean 'stock'"):
        validate_where(parse_where("stok>=1"), samples)
    with pytest.raises(InputError, match="'red', and a range needs numbers"):
        validate_where(parse_where("color>=1"), samples)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"exclude": "never.txt"}, r"Path\('never.txt'\)"),
        ({"active_within": 7}, "'90d'"),
        ({"exlude": []}, "Did you mean 'exclude'"),
        ({"where": {"stock": {"gte": 1}}}, "'min' and 'max'"),
        ({"where": {"stock": {"min": "one"}}}, "must be a number"),
        ({"where": 5}, "NAME=VALUE"),
        (["exclude"], "must be a dict"),
    ],
)
def test_invalid_rules_are_refused(write, rules, message):
    with pytest.raises(InputError, match=message):
        graphrec.recommend_all(write("user,item\na,x\n"), rules=rules)


def test_rules_parse_from_mapping():
    assert not Rules.from_mapping(dict.fromkeys(asdict(Rules())))
    rules = Rules.from_mapping({"exclude": [501.0], "active_within": timedelta(days=2)})
    assert rules == Rules(exclude=["501"], active_within=172_800) == Rules(**asdict(rules))
