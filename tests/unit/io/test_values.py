"""Times, numbers, quotes and item properties are parsed correctly or rejected."""

from datetime import UTC, datetime

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphrec
from graphrec.data.timestamps import parse_timestamp
from graphrec.errors import InputError

JULY_1_11_UTC = 1_782_903_600  # 2026-07-01 11:00:00 UTC


@pytest.fixture
def read_times(write):
    def read_column(*cells, **options):
        rows = "".join(f'u{index},tea,"{cell}"\n' for index, cell in enumerate(cells))
        return graphrec.read(write("user,item,date\n" + rows), **options).values["time"].tolist()

    return read_column


@pytest.fixture
def read_catalog(write):
    return lambda text: graphrec.read(write("user,item\nann,a\n"), items=write(text, "items.csv"))


@pytest.mark.parametrize(
    "cell",
    [
        "2026-07-01 12:00:00 BST",
        "2026-07-01 13:00 CEST",
        "2026-07-01 04:00:00 PDT",
        "2026-07-01 11:00:00 UTC",
        "2026-07-01 12:00:00 Europe/London",
        "2026-07-01 13:00:00 GMT+2",
        "Jul 1, 2026 7:00 AM EDT",
        "1 Jul 26 11:00",
        "2026-07-01 11:00:00.25 +0000 UTC",
        "2026-07-01 19:00:00.123456789 +0800 CST m=+0.001",
        "2026-07-01 08:00:00 -0300 -03",
    ],
)
def test_zone_is_applied(read_times, cell):
    assert read_times(cell) == [JULY_1_11_UTC]


def test_zone_is_applied_with_time_format(read_times):
    assert read_times("01/07/2026 12:00 BST", time_format="%d/%m/%Y %H:%M %Z") == [JULY_1_11_UTC]
    assert read_times("01/07/2026 12:00 Europe/London", time_format="%d/%m/%Y %H:%M %Z") == [JULY_1_11_UTC]
    assert read_times("Wed Jul 1 12:00:00 BST 2026", time_format="%a %b %d %H:%M:%S %Z %Y") == [JULY_1_11_UTC]
    assert read_times("2026-07-01 12:00 +0100 BST", time_format="%Y-%m-%d %H:%M %z %Z") == [JULY_1_11_UTC]


def test_ambiguous_zone_requires_offset(read_times):
    with pytest.raises(InputError, match=r"16:30:00 IST.*`time_format` 'IST=\+05:30'"):
        read_times("2026-07-01 16:30:00 IST")
    assert read_times("2026-07-01 16:30:00 IST", time_format="IST=+05:30") == [JULY_1_11_UTC]
    assert read_times("01/07/26 05:00 CST", time_format="%d/%m/%y %H:%M CST=-06:00") == [JULY_1_11_UTC]


def test_two_digit_year_requires_format_if_ambiguous(read_times):
    expected = [datetime(2024, 11, 23, tzinfo=UTC).timestamp()]
    with pytest.raises(InputError, match=r"'23-11-24'.*'%d-%m-%y'.*'%y-%m-%d'"):
        read_times("23-11-24")
    assert read_times("23-11-24", time_format="%d-%m-%y") == read_times("24-11-23", time_format="%y-%m-%d") == expected
    assert read_times("23/11/24") == read_times("11-23-24") == expected


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [("0001-01-01", None), ("9999-12-31", None), ("50000000000", None), ("23/11/24", "%d/%m/%Y")],
)
def test_implausible_time_is_rejected(read_times, cell, time_format):
    with pytest.raises(InputError, match=f"{cell}.*1900 to 2119"):
        read_times(cell, time_format=time_format)


def test_parse_timestamp_rejects_implausible_time():
    with pytest.raises(InputError, match="1900 to 2119"):
        parse_timestamp("0028-12-25")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('sku,name,value\na,A,"1,500"\nb,B,2\n', [1500, 2]),
        ('sku,name,value\na,A,"$1,249,000.50"\nb,B,$4.50\n', [1_249_000.5, 4.5]),
        ("sku;name;value\na;A;1.249,00 €\nb;B;4,50 €\n", [1249, 4.5]),
        ("sku;name;value\na;A;1.500\nb;B;2\n", [1500, 2]),
        ("sku;name;value;price\na;A;1.234;4,50\nb;B;2;3\n", [1234, 2]),
        ("sku;name;value;price\na;A;1,234;4,50\nb;B;2;3\n", [1.234, 2]),
        ("sku;name;value\na;A;1\u202f500,5\nb;B;1'200.25\n", [1500.5, 1200.25]),
        ("sku,name,value\na,A,1.125\nb,B,2\n", [1.125, 2]),
        ("sku,name,value\na,A,1.500\nb,B,0.250\n", [1.5, 0.25]),
        ('sku,name,value\na,A,"1,500"\nb,B,sold out\n', ["1500", "sold out"]),
        ('sku,name,value\na,A,"Tea,Sale"\nb,B,Sale\n', [["Tea", "Sale"], ["Sale"]]),
        ('sku,name,Tags\na,A,"hot\\, strong, sale"\nb,B,new\n', [["hot, strong", "sale"], ["new"]]),
        ('sku,name,category_ids\na,A,"101,102"\nb,B,7\n', [[101, 102], [7]]),
        ('sku,name,value\na,A,"Acme, Inc."\nb,B,"Bolt, Inc."\n', ["Acme, Inc.", "Bolt, Inc."]),
    ],
)
def test_item_property_is_parsed(read_catalog, text, expected):
    values = next(iter(read_catalog(text).item_properties.values()))
    assert [values["a"], values["b"]] == expected


def test_ambiguous_item_number_is_rejected(read_catalog):
    with pytest.raises(InputError, match=r"line 2: '1\.234' in stock could be thousands"):
        read_catalog("sku;name;stock\na;A;1.234\nb;B;2\n")


@pytest.mark.parametrize("quantity", ["1,500", "1.500", "1 500", "1,500.00", "1.500,00"])
def test_quantity_with_thousands_separator_is_netted(write, quantity):
    data = graphrec.read(write(f"user;item;qty\nann;a;{quantity}\nann;a;-2\n"))
    assert data.values["quantity"].tolist() == [1498]


@settings(max_examples=15, deadline=None)
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=5), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_prices_round_trip(cents, separators):
    prices = [f"{value / 100:,.2f}".translate(str.maketrans(",.", separators)) for value in cents]
    items = pd.DataFrame({"sku": [f"i{index}" for index in range(len(cents))], "price": prices})
    data = graphrec.read(pd.DataFrame({"user": ["ann"], "item": ["i0"]}), items=items)
    assert list(data.item_properties["price"].values()) == [value / 100 for value in cents]


def test_variants_inherit_product_fields_only(read_catalog):
    data = read_catalog(
        "Handle,Title,Vendor,Variant SKU,Variant Price,Variant Barcode\n"
        "cap,Cap,Acme,a,3,X1\ncap,,,b,5,\ncap,,,,,\nhat,Hat,,c,9,\nhat,,,d,8,\n"
    )
    assert data.titles == {"a": "Cap", "b": "Cap", "c": "Hat", "d": "Hat"}
    assert data.item_properties["Vendor"] == {"a": "Acme", "b": "Acme", "c": None, "d": None}
    assert data.item_properties["Variant Price"] == {"a": 3, "b": 5, "c": 9, "d": 8}
    assert data.item_properties["Variant Barcode"]["b"] is None


@pytest.mark.parametrize("delimiter", ["\t", ",", ";", "::"])
def test_stray_quotes_do_not_merge_rows(write, delimiter):
    text = 'user~item~title\nu1~a~"Big\nu2~b~Cup\nu3~c~Pan 9"\nu4~d~"Two, or\nthree, lines"\n'
    data = graphrec.read(write(text.replace("~", delimiter)))
    assert data.titles == {"a": '"Big', "b": "Cup", "c": 'Pan 9"', "d": "Two, or\nthree, lines"}


def test_pandas_extension_types_are_read():
    frame = pd.DataFrame(
        {
            "user": pd.arrays.SparseArray([0, 7]),
            "item": ["a", "b"],
            "date": pd.period_range("1970-01-02", periods=2, freq="D"),
            "price_band": pd.cut([1, 9], 2),
        }
    )
    dtypes = frame.dtypes.tolist()
    data = graphrec.read(frame)
    assert list(data.users) == ["0", "7"] and data.values["time"].tolist() == [86_400, 172_800]
    assert frame.dtypes.tolist() == dtypes
