"""Files in the shapes that people have are read correctly, or refused with an option that reads them."""

import json
import logging
import shlex
from datetime import UTC, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.io import mmread
from scipy.sparse import csr_array
from support import get_pairs

import graphrec
from graphrec.errors import InputError
from graphrec.io.readers import read_changes


def format_edges(data):
    return " ".join(f"{user}-{item}" for user, item in get_pairs(data))


def parse_keywords(remedy):
    """A command line's options as Python's."""
    options = {}
    for words in (shlex.split(segment) for segment in f" {remedy}".split(" --")[1:]):
        name = words[0].replace("-", "_")
        options |= {name: words[1]} if words[1:] else {name.removeprefix("no_"): not name.startswith("no_")}
    return options


def read_with_remedy(remedy, source, **options):
    """Read with the options that the refusal names."""
    with pytest.raises(InputError) as caught:
        graphrec.read(source, **options)
    assert remedy in caught.value.message
    return graphrec.read(source, **options, **parse_keywords(remedy))


def to_epoch_seconds(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


GUESTS = "user,item\n" + "".join(f"GUEST,{item}\n" for item in "abcdef") + "7,a\n8,b\n8,c\n"
COUNTED = "0,7,20,4.5\n1,7,21,3\n2,8,20,1\n3,9,22,2\n"
REFUSALS = [
    (GUESTS.replace("GUEST", "NA"), "--missing-id NA", "7-a 8-b 8-c"),
    (GUESTS.replace("GUEST", "0"), "--missing-id 0", "7-a 8-b 8-c"),
    (GUESTS.replace("GUEST", "-1"), "--missing-id ''", "-1-a -1-b -1-c -1-d -1-e -1-f 7-a 8-b 8-c"),
    (GUESTS.replace("GUEST", "(none)").replace("user,item", "item,user"), "--missing-id '(none)'", "a-7 b-8 c-8"),
    (
        "7,2023-01-05T08:00:00Z,20,0\n8,2023-01-06T08:00:00Z,21,0\n",
        "--user-col 1 --item-col 3 --rating-col none",
        "7-20 8-21",
    ),
    ("7\t1700000000\t20\n8\t1700000500\t21\n", "--user-col 1 --item-col 3", "7-20 8-21"),
    ("7\t1700000000\t20\n8\t1700000500\t21\n", "--user-col 1 --item-col 2", "7-1700000000 8-1700000500"),
    ("13/01/2023;7;20\n14/01/2023;8;21\n", "--user-col 2 --item-col 3", "7-20 8-21"),
    ("7,4.5,20\n8,3.5,21\n8,3,20\n", "--user-col 1 --item-col 3", "7-20 8-20 8-21"),
    (COUNTED, "--user-col 2 --item-col 3", "7-20 7-21 8-20 9-22"),
    (COUNTED, "--user-col 1 --item-col 2", "0-7 1-7 2-8 3-9"),
    ("0 7 8\n1 9 6\n2 5 4\n3 2 1\n", "--layout lists", "0-7 0-8 1-6 1-9 2-4 2-5 3-1 3-2"),
    ("0,1,2\n7,20,5\n8,21,4\n", "--header", "7-20 8-21"),
    ("0,1,2\n7,20,5\n8,21,4\n", "--no-header", "0-1 7-20 8-21"),
    (
        "B00AAAAAA1,R1,5.0,1500000000\nB00AAAAAA2,R1,4.0,1500000001\n",
        "--user-col 2 --item-col 1",
        "R1-B00AAAAAA1 R1-B00AAAAAA2",
    ),
    ("7 20 5\t61\n7 21 2.5\t62\n8 20 1\t63\n", "--separator space --user-col 1 --item-col 2", "7-20 7-21 8-20"),
    ("7\t20 5\n7\t21 2.5\n8\t20 1\n", "--separator space", "7-20 7-21 8-20"),
    ("user,item\n7.0,a\n8.0,b\n,c\n", "--float-ids whole", "7-a 8-b"),
    ("user,item\n7.0,a\n8.0,b\n,c\n", "--float-ids text", "7.0-a 8.0-b"),
    ("5 20 21 22\n6 20 23\n7\n8 21 22 23 24 \n", "--layout lists", "5-20 5-21 5-22 6-20 6-23 8-21 8-22 8-23 8-24"),
    (
        "user,item1,item2,item3\nann,fig,nut,\nbo,nut,,\ncy,oat,fig,nut\n",
        "--layout lists",
        "ann-fig ann-nut bo-nut cy-fig cy-nut cy-oat",
    ),
    ("user_id item_ids\n5 20 21 22\n6 20\n7 21 23\n", "--layout lists", "5-20 5-21 5-22 6-20 7-21 7-23"),
    ("a7\tp1; p2\na8\tp2; p3\n", "--layout lists", "a7-p1 a7-p2 a8-p2 a8-p3"),
    (
        "user,item,date\na,fig|nut,2023-01-05\nb,nut|fig|oat,2023-01-06\n",
        "--layout lists",
        "a-fig a-nut b-fig b-nut b-oat",
    ),
    ("user_id,items\na,fig nut\nb,oat\n", "--layout lists", "a-fig a-nut b-oat"),
    ("user,item\na,S1|R2\nb,S1|R3\n", "--layout edges", "a-S1|R2 b-S1|R3"),
    ("user;p;q;r\n7;0;1;1\n8;1;0;0\n9;0;0;1\n", "--layout matrix", "7-q 7-r 8-p 9-r"),
    (",20,21,22\n7,,4.5,1\n8,3,,\n9,,,2\n", "--layout matrix", "7-21 7-22 8-20 9-22"),
    (
        "p,q,r,s\nTrue,False,False,True\nFalse,True,False,False\nFalse,False,True,False\n",
        "--layout matrix",
        "0-p 0-s 1-q 2-r",
    ),
    ("7,20,x\n8,21,y\n", "--title-col none", "7-20 8-21"),
    ("user,item,time\n7,20,09:15\n", "--time-col none", "7-20"),
    ("user,item,action\n7,20,poke\n", "--event-col none", "7-20"),
    ("user,item,event\n7,20,view\n", "--event-col none", "7-20"),
]


@pytest.mark.parametrize(("content", "remedy", "expected"), REFUSALS)
def test_refusal_names_option_that_fixes_it(write, content, remedy, expected):
    assert format_edges(read_with_remedy(remedy, write(content))) == expected


@pytest.mark.parametrize(
    ("content", "first", "expected_remedy", "expected"),
    [
        ("user^item\n7^20\n", {}, ("--separator", {"separator": "^"}), "7-20"),
        ("user,item,event\n7,20,view\n", {}, ("view=edge", {"event": "view=edge"}), "7-20"),
        ("user,item,event\n7,20,poke\n", {}, ("--event poke=ROLE", {"event": "poke=edge"}), "7-20"),
        ("7,20,view\n7,21,buy\n", {}, ("--event-col", {"event_col": 3}), "7-21"),
        ("user,3,1\n7,20,21\n", {"header": True, "item_col": "3"}, ("such as 02", {"item_col": "02"}), "7-20"),
        ("id,p,q\n7,1,0\n8,0,1\n", {"layout": "matrix"}, ("--user-col 1", {"user_col": 1}), "7-p 8-q"),
        ("o,p,q\n5,1,0\n0,0,1\n", {"layout": "matrix"}, ("--user-col none", {"user_col": "none"}), "0-o 0-p 1-q"),
        ("0,1,0\n1,0,1\n", {"layout": "matrix"}, ("--no-header", {"header": False}), "0-1 1-0 1-2"),
        ("Week 12\n7 20\n8 21 22\n", {"layout": "lists"}, ("--header", {"header": True}), "7-20 8-21 8-22"),
        ("user,item,seen\n7,20,eh\n", {"label_col": 3}, ("--label-col", {"label_col": "none"}), "7-20"),
    ],
)
def test_other_refusals_name_working_options(write, content, first, expected_remedy, expected):
    with pytest.raises(InputError) as caught:
        graphrec.read(write(content), **first)
    assert expected_remedy[0] in caught.value.message
    assert format_edges(graphrec.read(write(content), **first | expected_remedy[1])) == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("user,item\nNA,a\nNA,b\n7,a\n", "7-a NA-a NA-b"),
        (",0,1,2\n4,7,20,1.5\n9,8,21,2.0\n", "7-20 8-21"),
        ("user,item,label\n7,a,1\n7,b,0\n8,a,\n8,b,-1\n9,a,true\n", "7-a 9-a"),
        ("user,item,label\n7,a,Decca\n", "7-a"),
        ("user,item,plays\n7,a,3\n7,b,0\n", "7-a"),
        ("7,20,1\n7,21,0\n8,21,-1\n", "7-20"),
        ("user,item,rating\n7,a,0\n7,b,1\n7,c,9\n", "7-a 7-b 7-c"),
        ("user,item,event_type\n7,a,view\n7,a,purchase\n7,b,impression\n8,b,remove_from_cart\n", "7-a"),
        ("% bip unweighted\n% 3 2 2\n1 1 5\n1 2 4\n2 1 3\n", "1-1 1-2 2-1"),
        ("% 2 2\n1 1 5\n2 2 4\n", "1-1 2-2"),
        ("7   20  5\n 8  21  4 \n", "7-20 8-21"),
        ('user,item\n7,"Matrix, The"\n8,"Fly, The"\n8,Up\n', "7-Matrix, The 8-Fly, The 8-Up"),
        ('user,item\n7,"[\'a\', \'b\']"\n8,[]\n9,"[""a""]"\n', "7-a 7-b 9-a"),
        ('{"user": 7, "items": [20, 21]}\n{"user": 8, "items": []}\n', "7-20 7-21"),
    ],
)
def test_unambiguous_files_need_no_option(write, content, expected):
    assert format_edges(graphrec.read(write(content))) == expected


def test_float_and_integer_ids_match(write):
    days = [write("user,item\n7.0,a\n8.0,b\n", "monday.csv"), write("user,item\n7,b\n", "tuesday.csv")]
    first, second = (graphrec.read(day, float_ids="whole") for day in days)
    assert format_edges(first.merge_with(second)) == "7-a 7-b 8-b"
    items = write("item,title\n20.0,Fig\n", "items.csv")
    assert read_with_remedy("--float-ids whole", write("7,20\n"), items=items).titles == {"20": "Fig"}


@pytest.mark.parametrize(
    ("columns", "cells"),
    [
        ("timestamp", "20221231233000"),
        ("timestamp", "202212312330"),
        ("timestamp", "20221231T233000"),
        ("Date,Time", "2022-12-31,23:30:00"),
        ("time,order_date", "11:30 PM,2022-12-31"),
        ("Date,Time", "31/12/2022,23:30"),
        ("created_at", "2022-12-31 18:30:00 -0500"),
    ],
)
def test_time_formats_are_parsed(write, columns, cells):
    data = graphrec.read(write(f"user,item,{columns}\n7,a,{cells}\n"))
    assert data.values["time"].tolist() == [to_epoch_seconds(2022, 12, 31, 23, 30)]


def test_suggested_time_formats_fit_file(write):
    file = write("user,item,date,time\n7,a,01.02.23,08:30\n")
    for form, month, day in (("%d.%m.%y", 2, 1), ("%m.%d.%y", 1, 2)):
        assert read_with_remedy(f"--time-format '{form} %H:%M'", file).values["time"][0] == to_epoch_seconds(
            2023, month, day, 8, 30
        )
    with pytest.raises(InputError, match="has no year"):
        graphrec.read(file, time_format="%H:%M")


NOON = to_epoch_seconds(2023, 3, 14, 12)
GA4 = [
    {"event_date": "20230314", "event_timestamp": str(int(NOON * 1e6)), "event_name": name, "user_id": None}
    | {"user_pseudo_id": "7", "device": {"category": "mobile"}, "items": items}
    for name, items in [
        ("page_view", []),
        ("view_item", [{"item_id": "b", "item_name": "Bowl", "quantity": None}]),
        ("purchase", [{"item_id": "a", "item_name": "Fig", "quantity": 2}]),
    ]
]
EXPORTS = {
    "Shopify": (
        "Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,Id\n"
        "#1001,7,paid,2023-03-14 08:00:00 -0400,2,Fig,3.00,a,55\n",
        {"quantity": 2},
    ),
    "WooCommerce, a row for each item": (
        "order_id,order_date,status,customer_id,billing_email,item_id,item_name,item_sku,item_quantity\n"
        "1,2023-03-14 12:00:00,completed,7,x@example.com,991,Fig,a,2\n",
        {"quantity": 2},
    ),
    "WooCommerce, with display names": (
        "Order Number,Order Status,Order Date,Email (Billing),SKU,Item #,Item Name,Quantity (- Refund)\n"
        "1,Completed,2023-03-14 12:00,7,a,1,Fig,2\n",
        {"quantity": 2},
    ),
    "GA4": ("".join(json.dumps(event) + "\n" for event in GA4), {"quantity": 2}),
    "Amazon 2018": (
        json.dumps(
            {"overall": 4.0, "reviewTime": "03 14, 2023", "reviewerID": "7", "asin": "a", "unixReviewTime": NOON}
        ),
        {"rating": 4},
    ),
    "Amazon 2023": (
        json.dumps(
            {"rating": 4.0, "title": "Nice", "images": [], "asin": "a", "parent_asin": "p", "user_id": "7"}
            | {"timestamp": int(NOON * 1000), "helpful_vote": 0, "verified_purchase": True}
        ),
        {"rating": 4},
    ),
    "H&M": ("t_dat,customer_id,article_id,price,sales_channel_id\n2023-03-14,7,a,0.05,2\n", {"time": NOON - 43_200}),
    "RecBole": (f"user_id:token\titem_id:token\trating:float\ttimestamp:float\n7\ta\t4\t{NOON}\n", {"rating": 4}),
}


@pytest.mark.parametrize("platform", EXPORTS)
def test_shop_exports_load_without_options(write, platform):
    content, values = EXPORTS[platform]
    data, values = graphrec.read(write(content)), {"time": NOON} | values
    assert format_edges(data) == "7-a" and {name: data.values[name][0] for name in values} == values
    assert data.titles.get("a") == ("Fig" if "Fig" in content else None)


def test_ga4_reads_as_frame_and_with_two_user_columns(write):
    assert format_edges(graphrec.read(pl.DataFrame(GA4)).hints) == "7-b"
    file = write("".join(json.dumps(event | {"user_id": "ann"}) + "\n" for event in GA4))
    with pytest.raises(InputError, match=r"'user_id' or 'user_pseudo_id'. Choose with `user_col`"):
        graphrec.read(file)
    assert format_edges(graphrec.read(file, user_col="user_id")) == "ann-a"


def test_unused_columns_are_listed(write, caplog):
    caplog.set_level(logging.INFO, "graphrec")
    graphrec.read(write(EXPORTS["H&M"][0]))
    assert "not used: price, sales_channel_id." in caplog.text


@settings(max_examples=15)
@given(
    st.lists(st.sets(st.integers(10, 15), min_size=1), min_size=2, max_size=6),
    st.sampled_from([",", "\t", " "]),
)
def test_every_layout_gives_same_baskets(tmp_path_factory, baskets, separator):
    rows = {
        "lists": [[f"u{n}", *basket] for n, basket in enumerate(baskets)],
        "baskets": [list(basket) for basket in baskets],
        "matrix": [["user", *range(10, 16)]]
        + [[f"u{n}", *(int(item in basket) for item in range(10, 16))] for n, basket in enumerate(baskets)],
    }
    for layout, lines in rows.items():
        file = tmp_path_factory.mktemp(layout) / "file.txt"
        file.write_text("".join(separator.join(map(str, line)) + "\n" for line in lines))
        data = graphrec.read(file, layout=layout)
        assert [set(map(int, data.items.get_ids(data.histories[n]))) for n in range(len(data.users))] == baskets


@pytest.mark.parametrize(
    "content",
    [
        'fig,nut,"oat, rolled"\nnut,,\n"oat, rolled",fig,\n',
        'Item(s),Item 1,Item 2,Item 3\n3,fig,nut,"oat, rolled"\n1,nut,,\n2,"oat, rolled",fig,\n',
        '0,1,2\nfig,nut,"oat, rolled"\nnut,,\n"oat, rolled",fig,\n',
        'order_id,items\n1,"fig|nut|oat, rolled"\n2,nut\n3,"oat, rolled|fig"\n',
    ],
)
def test_basket_files_are_read(write, content):
    file = write(content)
    data = read_with_remedy("--layout baskets", file) if content[0] == "f" else graphrec.read(file, layout="baskets")
    assert list(data.items) == ["fig", "nut", "oat, rolled"] and data.user_degree.tolist() == [3, 1, 2]
    assert not {*data.users} & {*graphrec.read(write("rye,fig\n", "next.csv"), layout="baskets").users}


def test_lightgcn_files_evaluate_without_conversion(write):
    rng = np.random.default_rng(0)
    drawn = [rng.permutation(40)[: rng.integers(4, 12)].tolist() for _ in range(30)]
    parts = [[items[: len(items) // 2 + 1] for items in drawn], [items[len(items) // 2 + 1 :] for items in drawn]]
    train, test = (
        write("".join(" ".join(map(str, [user, *items])) + " \n" for user, items in enumerate(part)), name)
        for part, name in zip(parts, ("train.txt", "test.txt"), strict=True)
    )
    long = [
        pd.DataFrame([(u, i) for u, items in enumerate(part) for i in items], columns=["user", "item"])
        for part in parts
    ]
    expected = list(graphrec.evaluate(long[0], "md", test=long[1], metrics="recall"))
    for layout in (None, "lists"):
        assert list(graphrec.evaluate(train, "md", test=test, metrics="recall", layout=layout)) == expected


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("user,p,q\n7,1,0\n8,1\n", {"layout": "matrix"}, "line 3: 2 cells where 3"),
        ("user,p,q\n7,1,0\n\n8,1,many\n", {"layout": "matrix"}, "line 4: 'many'"),
        ('7,20\n8,"21\n9,22\n', {"layout": "lists"}, "line 2: unexpected end"),
        ("7 [20, 21]\n8 [20]\n", {"layout": "lists", "separator": "space"}, "line 1.*starts a list"),
        ("fig,nut\n", {"layout": "baskets", "time_col": 1}, "applies only to"),
        ("7,20\n", {"separator": "comma"}, "must be 'tab', 'space' or punctuation"),
        ('user,item\r\n7,a\r\n"two\r\nlines",b\r\n', {}, "line 3.*carriage return"),
    ],
)
def test_malformed_layout_names_line(write, content, options, message):
    with pytest.raises(InputError, match=message):
        graphrec.read(write(content), **options)


def test_matrices_and_frames_are_read(tmp_path):
    rated = pd.DataFrame({"user": [7, 7, 8], "item": ["a", "b", "b"], "rating": [4, -1, 2]})
    pivot = rated.pivot(index="user", columns="item", values="rating")
    sparse, wide = graphrec.read(csr_array(pivot.to_numpy())), graphrec.read(pivot, layout="matrix")
    assert (format_edges(sparse), format_edges(sparse.rejects)) == ("0-0 1-1", "0-1")
    assert (format_edges(wide), format_edges(wide.rejects), wide.values["rating"].tolist()) == (
        "7-a 8-b",
        "7-b",
        [4, 2],
    )
    assert format_edges(graphrec.read(rated.groupby("user")[["item"]].agg(list))) == "7-a 7-b 8-b"
    with pytest.raises(InputError, match="rounded"):
        graphrec.read(pd.DataFrame({"user": [1.2345678901234567e18, 1.2345678901234568e18], "item": ["a", "b"]}))
    typed = "SELECT 120::DECIMAL(38, 9) AS user, encode('zoë') AS item, 4.50::DECIMAL(4, 2) AS rating"
    duckdb.sql(typed).write_parquet(str(tmp_path / "typed.parquet"))
    assert format_edges(graphrec.read(tmp_path / "typed.parquet")) == "120-zoë"
    assert format_edges(graphrec.read(pd.DataFrame({"user": [Decimal("1.50")], "item": [b"\xff\x01"]}))) == "1.5-ff01"


SALES = pd.DataFrame({"user": ["u1", "u2", "u2", "u2"], "item": ["m1", "m1", "m2", "m3"]})


@pytest.mark.parametrize(
    ("content", "options", "name"),
    [
        ("movieId,title,genres\nm1,One,Drama\nm2,Two,Comedy|Drama\nm3,Three,War\n", {}, "genres"),
        ("m1::One::Drama\nm2::Two::Comedy|Drama\nm3::Three::War\n", {}, "column_3"),
        ("m1::One::Drama\nm2::Two::Comedy|Drama\nm3::Three::War\n", {"items_columns": "item,title,kind"}, "kind"),
        ("item_id:token\tmovie_title:token_seq\tclass:token_seq\nm1\tOne\tDrama\nm2\tTwo\tComedy Drama\n", {}, "class"),
        ("isbn,book_id,title,tags\n01,m1,One,[]\n02,m2,Two,\"['Drama', 'Comedy']\"\n", {}, "tags"),
        ("tags,called,ref\nWar,One,m1\nComedy|War,Two,m2\n", {"items_id_col": "ref", "items_title_col": 2}, "tags"),
    ],
)
def test_item_files_keep_every_column_and_its_lists(write, content, options, name):
    lists = graphrec.fit(SALES, "md", items=write(content), **options).recommend("u1", where={name: "Comedy"})
    assert [(row["item"], row["title"]) for row in lists] == [("m2", "Two")]


def test_item_file_errors_name_item_options(write, tmp_path):
    with pytest.raises(InputError, match="Choose with `items_id_col`"):
        read_changes(None, items=write("isbn,book_id\n01,m1\n"))
    assert read_changes(None, items=write("isbn,book_id\n01,m1\n"), items_id_col="book_id").catalogue == {"m1"}
    assert read_with_remedy("--items-header", SALES, items=write("ref,called\nm1,One\n")).catalogue == {"m1"}
    assert read_with_remedy("--no-items-header", SALES, items=write("pen,Pen\nm1,One\n")).catalogue == {"m1", "pen"}
    with xlsxwriter.Workbook(tmp_path / "items.xlsx") as book:
        for name in ("Old", "New"):
            book.add_worksheet(name).write_row(0, 0, ["m1", name])
    with pytest.raises(InputError, match="`items_sheet`"):
        graphrec.read(SALES, items=tmp_path / "items.xlsx")
    assert graphrec.read(SALES, items=tmp_path / "items.xlsx", items_sheet="New").titles == {"m1": "New"}
    twice = write("item,size,size\nm1,1,2\n")
    with pytest.raises(InputError, match=r"would overwrite another.*`items_columns`"):
        graphrec.read(SALES, items=twice)
    assert graphrec.read(SALES, items=twice, items_columns="item,width").item_properties.keys() == {"width", "size"}


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$12.50", "$1,200.00"], [12.5, 1200]),
        (["12,50 €", "3 €"], [12.5, 3]),
        (["12,5", "N/A"], [12.5, None]),
        (["$3", "€3"], ["$3", "€3"]),
        (["NA", "EU"], ["NA", "EU"]),
    ],
)
def test_prices_are_numbers(write, cells, expected):
    data = graphrec.read(SALES, items=write("item;price\nm1;{}\nm2;{}\n".format(*cells)))
    assert list(data.item_properties["price"].values()) == expected


def test_matrix_market_file_is_refused_with_reader(write):
    path = write("%%MatrixMarket matrix coordinate real general\n3 4 2\n1 1 1.0\n2 3 2.0\n", "edges.mtx")
    with pytest.raises(InputError, match="mmread"):
        graphrec.read(path)
    assert format_edges(graphrec.read(mmread(path, spmatrix=False))) == "0-0 1-2"
