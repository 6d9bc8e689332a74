import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from support import get_pairs

import graphrec
from graphrec.errors import InputError


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "::", " "])
@pytest.mark.parametrize("header", [[], [["UserID", "movie_id", "Rating", "timestamp"]]])
@pytest.mark.parametrize("is_compressed", [False, True])
def test_delimited_files_are_read(write, separator, header, is_compressed):
    rows = [*header, ["007", "NA", "4.5", "881250949"], ["7", "1e5", "3", "881250950"]]
    content = "".join(separator.join(row) + "\n" for row in rows).encode()
    data = graphrec.read(write(gzip.compress(content), "edges.gz") if is_compressed else write(content))
    assert get_pairs(data) == [("007", "NA"), ("7", "1e5")]
    assert data.values["rating"].tolist() == [4.5, 3] and data.values["time"].tolist() == [881250949, 881250950]


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(1, 5), st.integers(0, 9)), min_size=1))
def test_repeated_pairs_merge(rows):
    data = graphrec.read(pd.DataFrame(rows, columns=["user", "item", "rating", "time"]))
    assert get_pairs(data) == sorted({(str(user), str(item)) for user, item, *_ in rows})
    for edge, pair in enumerate(get_pairs(data)):
        pair_rows = sorted((row for row in rows if (str(row[0]), str(row[1])) == pair), key=lambda row: row[3])
        expected = {
            "count": len(pair_rows),
            "rating": pair_rows[-1][2],
            "time": pair_rows[0][3],
            "last_time": pair_rows[-1][3],
        }
        assert {name: column[edge] for name, column in data.values.items()} == expected


def test_columns_are_selected_by_name_or_position(write):
    path = write("what,who\nx,1\ny,2\n")
    assert get_pairs(graphrec.read(path, user_col="who", item_col=1)) == [("1", "x"), ("2", "y")]
    with pytest.raises(InputError, match="`user_col` and `item_col`"):
        graphrec.read(path)


def test_frames_and_matrices_are_read():
    data = graphrec.read(pd.DataFrame({"item": ["a", "b", "c"], "user": [17850, None, 7]}))
    assert get_pairs(data) == [("17850", "a"), ("7", "c")] and data.get_row_counts()["skipped"] == 1
    matrix = np.zeros((11, 3))
    matrix[2, 0] = matrix[10, 1] = 1
    data = graphrec.read(csr_array(matrix))
    assert get_pairs(data) == [("10", "1"), ("2", "0")] and len(data.items) == 3


def test_titles_are_read_from_item_file(write):
    text = '1|"Crocodile" Dundee, Part 1|x\n2|Les Misérables|y\n'
    assert graphrec.read(write("1,1\n"), items=write(text.encode("latin-1"), "items"), encoding="latin-1").titles == {
        "1": '"Crocodile" Dundee, Part 1',
        "2": "Les Misérables",
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"user,item\n", "has no edges"),
        (b"1\n2\n", "only one column"),
        (b"user,item\n1,2\n3\n4,5\n", "line 3: 1 cells where 2"),
        (b'user,item\n1,2\n3,"4\n5,6\n', "line 3: a quote"),
        (b"user,item\n1,2\n3,caf\xe9\n", "line 3.*`encoding`"),
        (b"user,item,rating\n1,2,5\n3,4,good\n", "line 3: 'good' in rating"),
        (b"user,item,date\n1,2,01/02/2024\n", "`time_format`"),
        (b"user_id,customer_id,item\n1,2,3\n", "Choose with `user_col`"),
        (b"who,what\nann,pear\n", "`header=True` or `header=False`"),
        (b"user,item\n1," + b"x" * 1001, "1,000 characters"),
    ],
)
def test_invalid_files_name_cause(write, content, message):
    with pytest.raises(InputError, match=message):
        graphrec.read(write(content))
