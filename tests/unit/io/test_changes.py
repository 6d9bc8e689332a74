import pytest

from graphrec.errors import InputError
from graphrec.io.readers import read, read_changes


@pytest.mark.parametrize(
    ("rows", "left_out"),
    [
        ("", {}),
        ("a,x,-1,2\n", {"returned in full": 1}),
        (",x,1,2\n", {"without a user": 1}),
        ("a,x,1,1\n", {"rated below 2": 1}),
    ],
)
def test_changes_may_have_no_edges(write, rows, left_out):
    file = write("user,item,quantity,rating\n" + rows)
    changes = read_changes(file, min_rating=2)
    assert (len(changes.compact()), changes.dropped_rows) == (0, left_out)
    with pytest.raises(InputError, match="no edges"):
        read(file, min_rating=2)


def test_changes_may_be_only_items(write):
    items = write("item,title,stock,color\nx,Ex,3,\ny,,,\n")
    changes = read_changes(None, items=items, encoding="latin-1")
    assert changes.titles == {"x": "Ex"}
    assert changes.item_properties == {"stock": {"x": 3, "y": None}, "color": {"x": None, "y": None}}
    assert not len(read_changes(None, sheet=None))
    for options in ({"min_rating": 3}, {"encoding": "utf-8"}, {"items": items, "user_col": 1}):
        with pytest.raises(InputError, match="applies only to"):
            read_changes(None, **options)
