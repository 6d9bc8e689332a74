"""Assign roles (user, item, rating, …) to columns, from the column options or from conventional names."""

import re
from collections.abc import Mapping

from graphrec.errors import InputError, join_messages
from graphrec.io.options import format_read_option
from graphrec.io.table import Table

type NameTiers = list[set[str]]  # normalized column names, most preferred first
type ColumnOptions = Mapping[str, str | int | None]  # by role: a name, a position from 1, "none" or None


def _build_id_names(nouns: str) -> NameTiers:
    """Rank `noun + suffix` above the bare noun, whose column may hold a display name."""
    suffixes = ("id", "code", "no", "number", "key", "idx")
    return [{noun + suffix for noun in nouns.split() for suffix in suffixes}, set(nouns.split())]


_USERS = _build_id_names("user customer member visitor client reader account shopper buyer person")
_ITEMS = _build_id_names("item product movie book article song track artist game business venue place object video")
_USERS[0] |= {"uid", "reviewerid", "userpseudoid"}
_USERS[1] |= {"username"}
_USERS += [{"customeruserid"}, {"email", "customeremail", "useremail"}, {"billingemail", "emailbilling"}]
_ITEMS[0] |= {"iid", "stockcode", "isbn", "sku", "asin"}
_ITEMS += [{"itemproductid", "parentasin"}, {"itemsku", "productsku", "lineitemsku", "variantsku"}]
ITEM_LIST_NAMES = {"items", "itemids", "itemlist", "itemidlist", "lineitems", "products", "productids", "skus"}
NET_QUANTITY_NAME = "quantityrefund"  # WooCommerce's "Quantity (- Refund)"
DATE_NAMES = {"date", "invoicedate", "orderdate", "purchasedate", "transactiondate", "eventdate"}

EDGE_FILE_NAMES = {
    "user": _USERS,
    "item": [*_ITEMS, ITEM_LIST_NAMES],
    "rating": [
        {"rating", "bookrating", "stars"},
        {"overall", "starrating"},
        {"ratingvalue", "reviewrating", "reviewscore", "userrating", "ratingscore"},
    ],
    "time": [
        {"time", "timestamp", "datetime", "ts", "createdat", "eventtime", "unixtime"},
        {"eventtimestamp", "unixreviewtime"},
        DATE_NAMES,
        {"tdat", "datecreated", "reviewdate"},
    ],
    "last_time": [{"lasttime"}],
    "count": [{"count"}, {"plays", "playcount", "listencount", "purchasecount", "clickcount", "clicks"}],
    "quantity": [
        {NET_QUANTITY_NAME},
        {"quantity", "qty"},
        {"lineitemquantity", "itemquantity", "productqty"},
        {"qtyordered", "quantityordered", "quantitypurchased"},
    ],
    "event": [
        {"event", "eventtype", "eventname", "behaviortype", "interactiontype"},
        {"action", "actiontype", "behavior"},
        {"feedbacktype"},
    ],
    "label": [{"label"}, {"click", "clicked", "isclick", "liked", "purchased", "bought"}],
    "title": [
        {"title", "booktitle", "movietitle", "itemname", "productname"},
        {"lineitemname", "producttitle", "prodname"},
        {"description"},
    ],
}
# Each name is a tier of its own, since an export often has several of them, such as an order's id and its number.
ORDER_FILE_NAMES = {
    role: [{name} for name in names.split()]
    for role, names in {
        "order": "orderid ordernumber orderno ordername orderref orderreference invoiceno invoiceid "
        "invoicenumber invoice transactionid ecommercetransactionid receiptid order",
        "status": "orderstatus poststatus status",
        "payment_status": "financialstatus paymentstatus",
        "cancellation": "cancelledat canceledat",
        "refunded_quantity": "refundedquantity refundedqty quantityrefunded qtyrefunded itemrefundedqty "
        "returnedquantity returnedqty quantityreturned qtyreturned",
    }.items()
}
REVIEW_TEXT_NAMES = {
    "review",
    "reviewtext",
    "reviewbody",
    "reviewcontent",
    "body",
    "content",
    "text",
    "comment",
    "comments",
}
ITEM_FILE_NAMES = {
    "item": [_ITEMS[0], {"id"}, *_ITEMS[1:]],
    "title": [*EDGE_FILE_NAMES["title"][:2], {"name"}, {"description"}],
}
# Names that mean something else if certain other columns exist: a WooCommerce order line, an Amazon review title.
_EXCLUDED_NAMES = {"itemid": {"itemproductid", "billingemail"}, "title": {"helpfulvote", "verifiedpurchase"}}
RECBOLE_TYPE_SUFFIX = re.compile(r":(token|float)(_seq)?$")


def normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", RECBOLE_TYPE_SUFFIX.sub("", name).lower())


def has_role_name(name: str, role: str) -> bool:
    return any(normalize_name(name) in tier for tier in EDGE_FILE_NAMES[role])


def is_item_name(name: str) -> bool:
    """Return whether `name` denotes an item column, optionally numbered (`Item 2`). `Item(s)` denotes a count."""
    return "(s)" not in name and has_role_name(name.rstrip("0123456789"), "item")


def collect_known_names(conventional_names: Mapping[str, NameTiers], column_options: ColumnOptions) -> set[str]:
    """Return the normalized names that identify a row as a header."""
    names = {name for tiers in conventional_names.values() for tier in tiers for name in tier}
    return names | {normalize_name(name) for name in column_options.values() if isinstance(name, str)}


def assign_roles(
    table: Table, conventional_names: Mapping[str, NameTiers], column_options: ColumnOptions
) -> dict[str, int]:
    """Return the column index of each role that has an option or a conventional name. "none" disables a role."""
    options = {role: option for role, option in column_options.items() if option not in (None, "none")}
    roles = {role: _resolve_column(table, role, option) for role, option in options.items()}
    if len(set(roles.values())) < len(roles):
        names = join_messages(", ", (format_read_option(f"{role}_col", table.is_item_file) for role in roles))
        raise InputError(t"Two of {names} name the same column. Use a different column for each.")
    for role, tiers in conventional_names.items():
        if column_options.get(role) is None and (candidates := find_candidates(table, tiers, set(roles.values()))):
            if len(candidates) > 1:
                choices = " or ".join(repr(table.get_label(column)) for column in candidates)
                option = format_read_option(f"{role}_col", table.is_item_file)
                remedy = t"Choose with {option}" if role in column_options else t"Rename one"
                raise InputError(t"In {table.name} the {role} could be {choices}. {remedy}.")
            roles[role] = candidates[0]
    return roles


def find_candidates(table: Table, tiers: NameTiers, assigned: set[int]) -> list[int]:
    """Return the columns outside `assigned` in the best matching tier. If several match, prefer the non-empty ones."""
    header = [normalize_name(name) for name in table.header or ()]
    excluded = {name for name, companions in _EXCLUDED_NAMES.items() if companions.intersection(header)}
    for tier in tiers:
        if matches := [index for index, name in enumerate(header) if name in tier - excluded and index not in assigned]:
            return matches if len(matches) == 1 else sorted({*matches} & {*table.find_nonempty_columns()}) or matches
    return []


def assign_order_roles(table: Table, roles: dict[str, int], column_options: ColumnOptions) -> dict[str, int]:
    """Return the columns outside `roles` that describe orders, for the roles that no option sets or disables."""
    header, status_option = [normalize_name(name) for name in table.header or ()], column_options.get("status")
    names = dict(ORDER_FILE_NAMES)
    if any(name.startswith("lineitem") for name in header):  # Shopify
        names["order"] = [*names["order"], {"name"}]
    if status_option is not None:
        del names["payment_status"]
    if "quantity" not in roles or not header or header[roles["quantity"]] == NET_QUANTITY_NAME:
        del names["refunded_quantity"]
    order_roles = {}
    for role, tiers in names.items():
        if column_options.get(role) is None and (candidates := find_candidates(table, tiers, {*roles.values()})):
            order_roles[role] = candidates[0]
    if status_option == "none" or "order" not in roles | order_roles:
        order_roles.pop("cancellation", None)
    return order_roles


def build_missing_roles_error(table: Table, roles: list[str]) -> InputError:
    first_row = table.header or [cell for row in table.fetch_first_rows(1) for cell in row]
    options = join_messages(" and ", (format_read_option(f"{role}_col", table.is_item_file) for role in roles))
    return InputError(
        t"Cannot infer which column of {table.name} is the {' or the '.join(roles)}. Its first row is {first_row}. "
        t"Pass {options} a name, or a position from 1."
    )


def _resolve_column(table: Table, role: str, name_or_position: str | int | None) -> int:
    name, header = str(name_or_position), table.header or []
    option = format_read_option(f"{role}_col", table.is_item_file)
    is_position = name.isdecimal() and 1 <= int(name) <= table.width
    if isinstance(name_or_position, str) and name in header:
        if is_position and header.index(name) != int(name) - 1:
            raise InputError(
                t"In {table.name}, {name!r} is the name of column {header.index(name) + 1} and the position of "
                t"another. Pass {option} the position with a leading zero, such as 0{header.index(name) + 1}."
            )
        return header.index(name)
    if is_position:
        return int(name) - 1
    matches = [column for column, other in enumerate(header) if normalize_name(other) == normalize_name(name)]
    if len(matches) == 1:
        return matches[0]
    choices = f"one of {header}, or " if header else ""
    raise InputError(t"{table.name} has no column {name!r}. Pass {option} {choices}a position from 1 to {table.width}.")
