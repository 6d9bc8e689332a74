"""Order exports: statuses, refunds, continuation lines, and columns that could be misread."""

import json

import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from support import get_pairs

import graphrec
from graphrec.errors import InputError
from graphrec.io.readers import read_changes


def format_pairs(data):
    return " ".join(f"{user}-{item}" for user, item in get_pairs(data)) if data else ""


def get_quantities(data):
    return dict(zip(format_pairs(data).split(), data.values["quantity"].tolist(), strict=True))


SHOPIFY = """Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem sku,Cancelled at
#1,ann,paid,2025-01-01,2,fig,
#1,ann,,2025-01-01,1,nut,
#2,bob,refunded,2025-01-02,1,fig,
#2,bob,NULL,2025-01-02,1,oat,
#3,cy,voided,2025-01-03,1,nut,
#4,ann,refunded,2025-01-04,5,fig,
#5,di,paid,2025-01-05,1,fig,2025-01-06
#5,di,,2025-01-05,1,oat,
#6,ed,pending,2025-01-07,1,oat,
"""


def test_status_applies_to_every_line_of_order(write):
    data = graphrec.read(write(SHOPIFY))
    assert get_quantities(data) == {"ann-fig": 2, "ann-nut": 1, "ed-oat": 1}
    assert data.values["count"].tolist() == [1, 1, 1]
    assert format_pairs(data.rejects) == "bob-fig bob-oat"
    assert data.dropped_rows == {"returned in full": 2, "of a cancelled or failed order": 3}
    assert len(graphrec.read(write(SHOPIFY), status_col="none")) == 8


def test_unknown_status_needs_role(write):
    file = write("order_id,user,item,status\n1,ann,fig,wc-completed\n2,bob,fig,storniert\n3,cy,fig,wc-pending\n")
    with pytest.raises(InputError, match=r"storniert=ROLE.*`status_col='none'`"):
        graphrec.read(file)
    data = graphrec.read(file, event={"storniert": "ignore"})
    assert (format_pairs(data), format_pairs(data.hints)) == ("ann-fig", "cy-fig")


def test_status_of_reading_list_is_not_order_status(write):
    assert len(graphrec.read(write("user,book,status\nann,emma,completed\nann,kim,reading\n"))) == 2


def test_order_and_payment_status_both_apply(write):
    text = "order_id,user,item,order_status,payment_status\n1,a,x,shipped,paid\n"
    text += "2,b,x,shipped,refunded\n3,c,x,canceled,paid\n"
    assert format_pairs(graphrec.read(write(text))) == "a-x"


def test_order_and_status_columns_by_option(write):
    file = write("ref,user,item,stage\n1,ann,fig,paid\n,,nut,\n2,bob,fig,failed\n2,,oat,\n")
    assert format_pairs(graphrec.read(file, order_col="ref", status_col=4)) == "ann-fig ann-nut"


@pytest.mark.parametrize("order_id", ["", "7"])
def test_continuation_lines_take_fields_of_order(write, order_id):
    data = graphrec.read(
        write(
            f"Order Number,Order Status,Order Date,Email,SKU\n7,Completed,1970-01-02,ann,fig\n{order_id},,,,nut\n"
            "8,Failed,1970-01-03,bob,fig\n,,,,oat\n9,Completed,1970-01-04,,fig\n,,,,rye\n"
            "10,Completed,1970-01-05,cy,oat\n,,,,Total\n"
        )
    )
    assert format_pairs(data) == "ann-fig ann-nut cy-oat"
    assert data.values["time"].tolist() == [86_400, 86_400, 345_600]


def test_merged_cells_apply_to_every_line(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "orders.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["Order ID", "Status", "Email"])
        sheet.write_column(0, 3, ["SKU", "fig", "nut", "fig", "oat"])
        for row, fields in ((1, [1, "Paid", "ann"]), (3, [2, "Failed", "bob"])):
            for column, value in enumerate(fields):
                sheet.merge_range(row, column, row + 1, column, value)
    assert format_pairs(graphrec.read(tmp_path / "orders.xlsx")) == "ann-fig ann-nut"


def test_guest_rows_take_no_user_from_other_orders(write):
    text = "order_id,user,item,time\n1,ann,fig,5\n,,nut,6\n,,oat,\nNULL,bob,fig,7\nNULL,,rye,8\n"
    assert format_pairs(graphrec.read(write(text))) == "ann-fig bob-fig"


def test_continuation_lines_without_order_id_need_option(write):
    file = write("date,user,item,qty\n2025-01-01,ann,fig,1\n,,nut,2\n2025-01-01,,oat,1\n")
    with pytest.raises(InputError, match=r"line 3: 'nut'.*`order_col='1'`"):
        graphrec.read(file)
    assert format_pairs(graphrec.read(file, order_col="1")) == "ann-fig ann-nut"
    assert format_pairs(graphrec.read(file, order_col="none")) == "ann-fig"


@pytest.mark.parametrize(
    ("rows", "expected_quantities", "expected_rejects"),
    [
        ("buy,1,2 refund,2,1", [1], ""),
        ("buy,1,2 return,2,-1", [1], ""),
        ("buy,1,2 refund,2,2", [], "ann-fig"),
        ("buy,1,2 refund,2,", [], "ann-fig"),
        ("buy,1,2 dislike,2, refund,3,1", [], "ann-fig"),
        ("refund,1,1 buy,2,1", [1], ""),
    ],
)
def test_refund_events_are_netted(write, rows, expected_quantities, expected_rejects):
    data = read_changes(write("user,item,event,time,qty\n" + "".join(f"ann,fig,{row}\n" for row in rows.split())))
    assert (data.values["quantity"].tolist(), format_pairs(data.rejects)) == (expected_quantities, expected_rejects)


def test_refunded_quantity_column_is_subtracted(write):
    data = graphrec.read(write("user,sku,qty_ordered,qty_refunded\nann,fig,3,1\nann,nut,1,-1\nbob,fig,2,\n"))
    assert (get_quantities(data), format_pairs(data.rejects)) == ({"ann-fig": 2, "bob-fig": 2}, "ann-nut")


def test_refund_line_with_status_is_netted(write):
    text = "order_id,user,item,qty,status\n1,ann,fig,3,paid\n1,ann,fig,1,refunded\n"
    text += "2,ann,fig,1,refunded\n2,ann,fig,-1,refunded\n"
    assert get_quantities(graphrec.read(write(text))) == {"ann-fig": 2}


@pytest.mark.parametrize("is_frame", [False, True])
def test_ga4_refunds(write, is_frame):
    events = [
        {"event_timestamp": time, "event_name": name, "user_pseudo_id": user, "ecommerce": {"transaction_id": order}}
        | {"items": [{"item_id": item, "quantity": quantity} for item, quantity in items.items()]}
        for time, (name, user, order, items) in enumerate(
            [
                ("purchase", "ann", "A", {"fig": 3, "nut": 1, "(not set)": 1}),
                ("purchase", "ann", "B", {"fig": 4}),
                ("purchase", "bob", "C", {"oat": 2}),
                ("refund", "ann", "A", {"fig": 1}),
                ("refund", "ann", "A", {}),
                ("refund", "bob", "C", {"oat": 1}),
                ("refund", "bob", "Z", {}),
            ]
        )
    ]
    data = graphrec.read(pl.DataFrame(events) if is_frame else write("\n".join(map(json.dumps, events))))
    assert (get_quantities(data), format_pairs(data.rejects)) == ({"ann-fig": 4, "bob-oat": 1}, "ann-nut")
    assert data.dropped_rows["without an item"] == 2


ORDERS = st.lists(
    st.tuples(
        st.sampled_from(["ann", "bob"]),
        st.sampled_from(["paid", "refunded", "cancelled"]),
        st.dictionaries(st.sampled_from(["fig", "nut", "oat"]), st.integers(1, 3), min_size=1),
    ),
    min_size=1,
    max_size=5,
)


@seed(1)
@settings(max_examples=15, deadline=None)
@given(ORDERS, st.sets(st.sampled_from(["order_id", "user", "status"])))
def test_result_does_not_depend_on_first_line_fields(orders, first_line_fields):
    rows, quantities = [], {}
    for order_id, (user, status, lines) in enumerate(orders):
        for index, (item, quantity) in enumerate(lines.items()):
            row = {"order_id": order_id, "user": user, "status": status, "item": item, "qty": quantity}
            rows.append(row | dict.fromkeys(first_line_fields if index else ()))
            if status != "cancelled":
                pair = f"{user}-{item}"
                quantities[pair] = quantities.get(pair, 0) + quantity * (status == "paid")
    data = read_changes(pd.DataFrame(rows))
    assert (get_quantities(data) if data else {}) == {pair: net for pair, net in quantities.items() if net}
    assert format_pairs(data.rejects).split() == sorted(pair for pair, net in quantities.items() if not net)


def test_line_number_is_not_item(write):
    file = write("Order ID,Email,Item #,Item Name\n1,ann,1,Fig\n1,ann,2,Nut\n2,bob,1,Oat\n")
    with pytest.raises(InputError, match=r"Item # counts from 1.*`item_col` 'Item Name'"):
        graphrec.read(file)
    assert format_pairs(graphrec.read(file, item_col="Item Name")) == "ann-Fig ann-Nut bob-Oat"
    assert len(graphrec.read(file, item_col=3)) == len(graphrec.read(write("order,user,item\n1,a,1\n1,a,2\n2,b,2\n")))


@pytest.mark.parametrize("cells", [("2× Salt, fine, 1× Fig", "3× Fig"), ("Salt, fine x 2; Fig x 1", "Fig x 3")])
def test_listed_quantities_are_read(write, cells):
    file = write('Order #,Customer,Product(s)\n1,ann,"{}"\n2,bob,"{}"\n'.format(*cells))
    data = graphrec.read(file, layout="lists")
    assert get_pairs(data) == [("ann", "Fig"), ("ann", "Salt, fine"), ("bob", "Fig")]
    assert data.values["quantity"].tolist() == [1, 2, 3]


def test_quantity_prefix_needs_layout(write):
    file = write("Customer,Product\nann,2× Fig\nbob,1× Nut\n")
    with pytest.raises(InputError, match="`layout='lists'`"):
        graphrec.read(file)
    assert get_quantities(graphrec.read(file, layout="lists")) == {"ann-Fig": 2, "bob-Nut": 1}


def test_feedback_type_is_event(write):
    data = graphrec.read(write("feedback_type,user,item\nlike,ann,fig\ndislike,bob,fig\n"))
    assert (format_pairs(data), format_pairs(data.rejects)) == ("ann-fig", "bob-fig")


@pytest.mark.parametrize(
    ("values", "option"), [("like dislike", "event_col"), ("buy view", "event_col"), ("paid failed", "status_col")]
)
def test_unused_column_that_changes_result_needs_option(write, values, option):
    file = write("user,item,kind\nann,fig,{}\nbob,fig,{}\n".format(*values.split()))
    with pytest.raises(InputError, match=f"`{option}='3'`"):
        graphrec.read(file)
    assert format_pairs(graphrec.read(file, **{option: "3"})) == "ann-fig"
    assert len(graphrec.read(file, **{option: "none"})) == 2


def test_review_headline_is_not_item_title(write):
    text = "sku,rating_value,title,review,email\nfig,1,{},Dry.,ann\nfig,5,{},Sweet.,bob\n"
    data = graphrec.read(write(text.format("Awful", "Great")))
    assert (data.titles, data.values["rating"].tolist()) == ({}, [1, 5])
    assert graphrec.read(write(text.format("Fig", "Fig"))).titles == {"fig": "Fig"}


def test_user_column_of_nulls_needs_option(write):
    file = write("cookie,user_id,item\nv1,NULL,fig\nv2,NULL,nut\n")
    with pytest.raises(InputError, match=r"every user is 'NULL'.*`user_col`"):
        graphrec.read(file)
    assert format_pairs(graphrec.read(file, user_col="cookie")) == "v1-fig v2-nut"
    assert format_pairs(graphrec.read(file, missing_id="")) == "NULL-fig NULL-nut"


@pytest.mark.parametrize("is_frame", [False, True])
def test_rounded_ids_are_counted_or_skipped(write, is_frame):
    frame = pd.DataFrame({"user": ["ann", "bob", "cy"], "item": [7.0, 2.0**60, 2.0**61]})
    source = frame if is_frame else write("user,item\nann,7\nbob,9.78014E+12\n1.2E+15,9.78014E+12\n")
    with pytest.raises(InputError, match=r"2 of 3.*`rounded_ids"):
        graphrec.read(source)
    data = graphrec.read(source, rounded_ids="skip")
    assert (format_pairs(data), data.dropped_rows) == ("ann-7", {"with a rounded id": 2})
