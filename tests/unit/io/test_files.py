"""Files as people really save them read like clean ones."""

import gzip
import io
import subprocess
import sys
import zipfile
from datetime import datetime

import duckdb
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from support import Cli, get_pairs

import graphrec
from graphrec.errors import InputError
from graphrec.io.writers import EDGE_COLUMNS, iter_edge_rows, write_rows

CLEAN = "user,item,rating,time\n007,NA,4.5,1707868800\n7,1e5,3,1707955200\nO'Brien,😀,1,1707955200\n"
IDS = [("007", "NA"), ("7", "1e5"), ("O'Brien", "😀")]
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def assert_clean(data):
    assert get_pairs(data) == IDS
    assert data.values["rating"].tolist() == [4.5, 3, 1]
    assert data.values["time"].tolist() == [1707868800, 1707955200, 1707955200]


def replace_times(first, second):
    return CLEAN.replace("1707868800", first).replace("1707955200", second)


def create_zip(**members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Sales, February\nExported by the shop\n\n" + CLEAN,
    "title of full width": "Sales,February,in,2024\n" + CLEAN,
    "title and no header": "Sales of February\n" + CLEAN.partition("\n")[2],
    "padded title": "Sales,,,\n,,,\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quoted": "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in ROWS),
    "decimal commas": CLEAN.replace(",", ";").replace("4.5", "4,5"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other order": "".join(",".join(row[::-1]) + "\n" for row in ROWS).replace("user", "Customer ID"),
    "milliseconds": replace_times("1707868800000", "1707955200123"),
    "ISO": replace_times("2024-02-14", "2024-02-15T01:00:00+01:00"),
    "day first": replace_times("14.02.2024", "15/02/24 00:00"),
    "month first": replace_times("2/14/2024 12:00 AM", "02/15/2024"),
    "spelled": replace_times("14-Feb-24", "15 February 2024"),
    "compact": replace_times("20240214", "20240215"),
    "a spreadsheet's day numbers": replace_times("45336", "45337.0"),
    "trailing separators and no header": CLEAN.partition("\n")[2].replace("\n", ",\n"),
    "gzip": gzip.compress(CLEAN.encode()),
    "zip": create_zip(**{"README.txt": "About", "data/edges.csv": CLEAN, "__MACOSX/._edges.csv": "x"}),
    "JSON Lines": pd.DataFrame(ROWS[1:], columns=ROWS[0])
    .astype({"rating": float})
    .to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_file_variant_reads_like_clean_file(write, name):
    assert_clean(graphrec.read(write(VARIANTS[name])))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1\t2\t3\t881,250,949\n4\t5\t1\t881,250,950\n", "the role of column 4 of"),
        ("user,isbn\n1,9.78014E+12\n", "rounded"),
    ],
)
def test_lossy_input_is_refused(write, content, message):
    with pytest.raises(graphrec.GraphrecError, match=message):
        graphrec.read(write(content))


def test_parquet_frames_and_utf16_read_like_csv(write, tmp_path):
    rows = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"rating": float, "time": int})
    rows["time"] = pd.to_datetime(rows["time"], unit="s")
    duckdb.from_df(rows).write_parquet(str(tmp_path / "it's [1].parquet"))
    polars = pl.DataFrame({name: rows[name].tolist() for name in rows})
    for source in (tmp_path / "it's [1].parquet", rows, polars, polars.lazy()):
        assert_clean(graphrec.read(source))
    assert_clean(graphrec.read(write(CLEAN.encode("utf-16")), encoding="utf-16"))


def test_workbook_reads_like_csv(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "shop.xlsx", {"default_date_format": "dd/mm/yy"}) as book:
        sheet = book.add_worksheet("Sales")
        sheet.write(0, 0, "February")
        cells = [ROWS[0], ["007", "NA", 4.5, datetime(2024, 2, 14)], [7, "1e5", 3, datetime(2024, 2, 15)]]
        for number, row in enumerate([*cells, ["O'Brien", "😀", 1, datetime(2024, 2, 15)]]):
            sheet.write_row(number + 2, 1, row)
        book.add_worksheet("Notes").write(0, 0, "Draft")
    with pytest.raises(InputError, match="`sheet`"):
        graphrec.read(tmp_path / "shop.xlsx")
    assert_clean(graphrec.read(tmp_path / "shop.xlsx", sheet="Sales"))


def test_dry_run_from_stdin_needs_no_server(tmp_path):
    command = [sys.executable, "-m", "graphrec", "load", "-", "--dry-run", "--format", "csv"]
    done = subprocess.run(
        command, input=gzip.compress(f"{CLEAN},x,1,\n7,1e5,2,\n".encode()), capture_output=True, check=True
    )
    assert done.stdout.splitlines()[1] == b"3,3,3,1,1"
    assert b"user = user" in done.stderr and b"1 rows without a user" in done.stderr
    assert Cli().run_json("db", "status")["uri"] is None


def test_quantities_are_netted_and_most_common_title_wins(write):
    text = (
        "CustomerID,StockCode,Quantity,Description\n1,a,2,Mug\n1,a,-2,lost\n1,b,3,Cup\n1,b,-1,Cup\n2,a,1,Mug\n2,b,1,?\n"
    )
    data = graphrec.read(write(text))
    assert get_pairs(data) == [("1", "b"), ("2", "a"), ("2", "b")] and data.values["count"].tolist() == [1, 1, 1]
    assert data.dropped_rows == {"returned in full": 2} and data.titles == {"a": "Mug", "b": "Cup"}


def test_row_counts_ignore_count_values(write):
    counts = graphrec.read(write(",7,1\n1,7,30\n1,7,20\n"), rating_col=3).get_row_counts()
    assert (counts["skipped"], counts["merged"]) == (1, 1)
    assert graphrec.read(write("user,item,count\n1,7,30\n")).get_row_counts()["merged"] == 0


def test_item_columns_become_typed_properties(write):
    items = write("name,SKU,stock,price,zip,sale\nMug,NA,3,1.5,007,TRUE\nCup,1e5,,2,100,false\n", "items.csv")
    data = graphrec.read(write(CLEAN), items=items)
    assert data.titles == {"NA": "Mug", "1e5": "Cup"}
    assert {name: values["NA"] for name, values in data.item_properties.items()} == {
        "stock": 3,
        "price": 1.5,
        "zip": "007",
        "sale": True,
    }


BAD = {
    r"line 6: 'x' in rating": 'user,item,rating\n\n1,"two\nlines",3\n\n2,b,x\n',
    r"line 3: 3 cells where 2": "1,2\n3,4\n5,6,7\n8,9\n",
    r"line 2: 2 cells where 3": "1,2,5\n3,4\n5,6,1\n8,9,2\n",
    r"line 1: 2 cells where 3": "3,4\n1,2,5\n5,6,1\n8,9,2\n",
    r"line 3.*repeats the header": "user,item\n1,2\nuser,item\n",
    r"line 2: a header follows": "5,6\nuser,item\n1,2\n",
    r"line 1: 2 cells where 3 are": "u3,i4\nu1,i2,5\nu5,i6,1\nu8,i9,2\n",
    r"line 2.*thousands": "user;item;qty\n1;2;1,200\n",
    r"line 3.*not a time": "user,item,date\n1,2,2024-01-01\n1,3,soon\n",
    r"line 1: longer than the limit": "1," + "x" * 1_100_000,
    r"line 1.*`encoding`": CLEAN.replace("😀", "x").encode("utf-16-le"),
    r"cannot be decompressed": gzip.compress(CLEAN.encode())[:-12],
    r"holds 2 files": create_zip(a=CLEAN, b=CLEAN),
    r"Cannot read.*edges.csv": b"PAR1 and nothing more",
    r"line 2: not JSON": '{"user": 1, "item": 2}\n{"user": 1, "item"\n{"user": 2, "item": 2}\n',
}


@pytest.mark.parametrize("message", BAD)
def test_parse_error_names_line(write, message):
    with pytest.raises(InputError, match=message):
        graphrec.read(write(BAD[message]))


def test_decompression_bomb_is_refused(write):
    with pytest.raises(InputError, match="exceeds the limit"):
        graphrec.read(write(gzip.compress(b"1,2\n" * 2_500_000) * 300))


@pytest.mark.parametrize(
    ("file", "options", "expected"),
    [
        ("ml-1m/ratings.tsv.gz", {}, {"users": 6040, "items": 3706, "edges": 1_000_203}),
        ("movietweetings/ratings.dat", {}, {"users": 16_554, "items": 10_506, "edges": 100_000}),
        ("book-crossing/ratings.csv", {"encoding": "latin-1"}, {"users": 4287, "items": 29_248, "edges": 39_268}),
    ],
)
def test_public_data_sets_load(datasets, file, options, expected):
    data = graphrec.read(datasets / file, **options)
    assert data.get_counts() == expected and ("0104257" in data.items) == ("tweet" in file)
    assert graphrec.evaluate(data, "md", sample_users=300)[0]["coverage"] > 20


def test_online_retail_needs_no_options(datasets):
    path = datasets / "online-retail" / "online_retail.csv.gz"
    detected, named = graphrec.read(path), graphrec.read(path, user_col="CustomerID", item_col="StockCode")
    assert detected.checksum == named.checksum and detected.dropped_rows["without a user"] == 135_080
    net = pd.read_csv(path, dtype=str).astype({"Quantity": int}).groupby(["CustomerID", "StockCode"])["Quantity"].sum()
    assert get_pairs(detected) == sorted(net[net > 0].index)


def test_directory_name_does_not_become_column(tmp_path, monkeypatch):
    directory = tmp_path / "user=bob" / "[1]"
    directory.mkdir(parents=True)
    monkeypatch.setattr("tempfile.tempdir", str(directory))
    data = graphrec.read(pd.DataFrame({"user": ["ann", "eve"], "item": ["x", "y"]}))
    (directory / "e.json").write_text('{"user": "ann", "item": "x"}\n{"user": "eve", "item": "y"}\n')
    for name in ("e.parquet", "e.csv"):
        write_rows(directory / name, EDGE_COLUMNS, iter_edge_rows(data))
    for name in ("e.parquet", "e.csv", "e.json"):
        assert list(graphrec.read(directory / name).users) == ["ann", "eve"]


def test_unrated_edges_pass_min_rating(write):
    data = graphrec.read(write("user,item,rating\na,low,1\na,high,5\na,unrated,\n"), min_rating=3)
    assert data.items.get_ids(data.edge_item) == ["high", "unrated"]


def test_unmatched_item_file_is_refused(write):
    with pytest.raises(InputError, match=r"it has \['7.0'\], and they have \['7'\]"):
        graphrec.read(write("user,item\na,7\n"), items=write("item,title\n7.0,Seven\n", "items.csv"))


def test_workbook_number_of_16_digits_is_refused(tmp_path):
    write_rows(tmp_path / "e.xlsx", {"user": int, "item": int}, [(1, 999_999_999_999_999), (1, 1_234_567_890_123_450)])
    with pytest.raises(InputError, match=r"line 3.*rounded"):
        graphrec.read(tmp_path / "e.xlsx")


def test_count_column_can_be_disabled(write):
    assert len(graphrec.read(write("user,item,count\na,x,many\n"), count_col="none")) == 1
