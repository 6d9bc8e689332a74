"""Interpret an order export: fields that only an order's first line has, order statuses, and refunds."""

import re
import shlex
from collections.abc import Mapping
from dataclasses import replace

from graphrec.common.sql import Sql
from graphrec.data.events import Role
from graphrec.errors import InputError, join_messages, suggest_closest_match
from graphrec.io import parsers
from graphrec.io.columns import normalize_name
from graphrec.io.table import Table

STATUS_ROLES = ("status", "payment_status")
_ORDER_FIELDS = ("user", "time", "event", *STATUS_ROLES, "cancellation")
_STATUS_NAMES = {  # for a status, the reject role means that the order line was refunded
    Role.EDGE: "paid partiallypaid authorized authorised captured settled approved accepted confirmed placed ordered "
    "purchased new open created processing processed inprogress onhold holded invoiced packed readyforpickup pickedup "
    "awaitingfulfillment awaitingshipment awaitingpickup unshipped unfulfilled shipped partiallyshipped dispatched "
    "intransit delivered received fulfilled partiallyfulfilled complete completed done success successful succeeded "
    "partiallyrefunded partialrefund partiallyreturned",
    Role.HINT: "pending pendingpayment paymentpending awaitingpayment unpaid",
    Role.REJECT: "refunded refund fullyrefunded returned return chargeback",
    Role.IGNORE: "cancelled canceled voided void failed paymentfailed declined denied rejected expired fraud "
    "unavailable abandoned incomplete draft autodraft checkoutdraft trash deleted",
}
DEFAULT_STATUS_ROLES = {name: role for role, names in _STATUS_NAMES.items() for name in names.split()}
_REFUND_EVENTS = {"refund", "refunded", "return", "returned"}
_NULL_ORDER_IDS = (*parsers.NULL_TOKENS, "(NOT SET)")
_TOTAL_LABEL = r"(?i)(grand |sub ?)?totals?:?"
_MAX_REPORTED_STATUSES = 8


def normalize_status(status: str) -> str:
    """Return `status` without case, punctuation or the prefix that WooCommerce's database has."""
    return normalize_name(re.sub(r"^wc-", "", status)) or status


def is_total_label(cell: Sql) -> Sql:
    """Return SQL for whether `cell` labels a row of totals, which belongs to no order."""
    return t"coalesce(regexp_full_match({cell}, {_TOTAL_LABEL}), false)"


def fill_continuation_lines(table: Table, roles: dict[str, int]) -> None:
    """Copy an order's fields to the following lines that have no order id and no conflicting field.

    Merged cells in a worksheet have this form: only the first row of the range has the value.
    """
    order = t"c{roles['order']}"
    if not table.has_rows(t"{order} IS NULL"):
        return
    fields = sorted({roles[role] for role in ("order", *_ORDER_FIELDS) if role in roles})
    first_line = t"max(rowid) FILTER ({order} NOT NULL) OVER (ORDER BY rowid)"
    matches = [t"(line.c{field} IS NULL OR line.c{field} IS NOT DISTINCT FROM head.c{field})" for field in fields]
    is_total = is_total_label(t"line.c{roles['item']}")
    is_continuation = t"bool_and(least({matches}, NOT {is_total})) OVER (PARTITION BY head_index ORDER BY row_index)"
    table.db.execute_sql(
        t"UPDATE cells SET {[t'c{field} = source.c{field}' for field in fields]} FROM ("
        t"SELECT row_index, {[t'head.c{field}' for field in fields]} "
        t"FROM (SELECT rowid AS row_index, {first_line} AS head_index, * FROM cells) line "
        t"JOIN cells head ON head.rowid = head_index "
        t"WHERE line.{order} IS NULL AND coalesce({[t'line.{cell}' for cell in table.columns]}) NOT NULL "
        t"AND upper(head.{order}) NOT IN ({_NULL_ORDER_IDS}) QUALIFY {is_continuation}"
        t") source WHERE cells.rowid = row_index"
    )


def fill_order_fields(table: Table, roles: dict[str, int]) -> None:
    """Fill each empty user, time and status from another line with the same order id."""
    order, user = _get_order_id(roles), t"c{roles['user']}"
    table.db.execute_sql(  # an order id that several users share identifies none of them
        t"UPDATE cells SET {user} = order_user FROM (SELECT {order} AS order_id, min({user}) AS order_user FROM cells "
        t"WHERE c{roles['order']} IN (SELECT c{roles['order']} FROM cells WHERE {user} IS NULL) AND {user} NOT NULL "
        t"GROUP BY ALL HAVING min({user}) = max({user})) WHERE {user} IS NULL AND c{roles['order']} = order_id"
    )
    for column in (roles[role] for role in (*STATUS_ROLES, "cancellation") if role in roles):
        table.db.execute_sql(t"UPDATE cells SET c{column} = NULL WHERE NOT {parsers.has_value(column)}")
    for cell in (t"c{roles[role]}" for role in _ORDER_FIELDS[1:] if role in roles):
        if table.has_rows(t"{cell} IS NULL"):
            lines = t"PARTITION BY {order}, {user} ORDER BY rowid"
            previous = t"last_value({cell} IGNORE NULLS) OVER ({lines})"
            following = (
                t"first_value({cell} IGNORE NULLS) OVER ({lines} ROWS BETWEEN 0 FOLLOWING AND UNBOUNDED FOLLOWING)"
            )
            table.db.execute_sql(
                t"UPDATE cells SET {cell} = value FROM (SELECT rowid AS row_index, coalesce({previous}, {following}) "
                t"AS value FROM cells WHERE {order} NOT NULL) WHERE cells.rowid = row_index AND {cell} IS NULL"
            )


def parse_statuses(table: Table, roles: dict[str, int], overrides: Mapping[str, Role]) -> Sql | None:
    """Return SQL for the `Role` that each row's statuses give it, or None if there is no status column."""
    status_roles = [_parse_status_column(table, roles, role, overrides) for role in STATUS_ROLES if role in roles]
    if "cancellation" in roles:
        is_zero_date = t"starts_with(c{roles['cancellation']}, '0000-')"  # MySQL's missing date
        is_cancelled = t"{parsers.has_value(roles['cancellation'])} AND NOT {is_zero_date}"
        status_roles.append(t"if({is_cancelled}, {Role.IGNORE}, {Role.EDGE})")
    return t"greatest({status_roles})" if status_roles else None


def find_refund_events(table: Table, roles: dict[str, int], overrides: Mapping[str, Role]) -> Sql | None:
    """Return SQL for whether a row is a refund event, or None if no row is one."""
    names = [
        name for name in _find_events(table, roles, overrides, Role.REJECT) if normalize_name(name) in _REFUND_EVENTS
    ]
    return t"coalesce(c{roles['event']} IN ({names}), false)" if names else None


def expand_order_refunds(table: Table, roles: dict[str, int], overrides: Mapping[str, Role]) -> Table:
    """Replace each refund that has an order id and no item with a refund, without a quantity, of each order line."""
    is_refund, purchase_names = (
        find_refund_events(table, roles, overrides),
        _find_events(table, roles, overrides, Role.EDGE),
    )
    if not is_refund or not purchase_names:
        return table
    order, user, item = _get_order_id(roles), t"c{roles['user']}", t"c{roles['item']}"
    is_order_refund = t"{is_refund} AND {item} IS NULL AND {order} NOT NULL"
    if not table.has_rows(is_order_refund):
        return table
    replacements = [t"coalesce(line_item, {item}) AS {item}"]
    replacements += [
        t"if(line_item IS NULL, c{roles[role]}, NULL) AS c{roles[role]}"
        for role in ("quantity", "title")
        if role in roles
    ]
    rows = t"SELECT {table.columns}, {table.origin_column} AS origin, rowid AS row_index FROM cells"
    table.db.execute_sql(
        t"CREATE OR REPLACE TABLE cells AS SELECT line.* EXCLUDE (row_index) REPLACE ({replacements}) "
        t"FROM ({rows}) line "
        t"LEFT JOIN (SELECT DISTINCT {order} AS order_id, {user} AS line_user, {item} AS line_item FROM cells "
        t"WHERE c{roles['event']} IN ({purchase_names}) AND {item} NOT NULL) "
        t"ON if({is_order_refund}, {order}, NULL) = order_id AND {user} = line_user ORDER BY row_index, line_item"
    )
    return replace(table, origin_column=t"origin")


def net_refunds(
    roles: dict[str, int], values: dict[str, Sql], is_refund_event: Sql | None, has_refunded_status: Sql | None
) -> dict[str, Sql]:
    """Return the `role` and `quantity` of each row, with each refund as an edge row of quantity 0 or less.

    `values` has SQL for the parsed columns, in which a refund has the reject role. It keeps that role if its quantity
    is unknown. The results have window functions, so the query must restore the row order.
    """
    order, role, quantity = _get_order_id(roles), values["role"], values.get("quantity", t"NULL::DOUBLE")
    is_event, has_status = is_refund_event or t"false", has_refunded_status or t"false"
    is_refund, units = t"({is_event} OR {has_status})", t"coalesce({quantity}, 1)"
    pair = t"PARTITION BY c{roles['user']}, c{roles['item']}"
    line = t"OVER ({pair}, {order})"
    purchased = t"if({order} IS NULL, NULL, sum({units}) FILTER ({role} = {Role.EDGE}) {line})"
    refunded = t"coalesce(sum(abs({quantity})) FILTER ({is_refund}) {line}, 0)"
    unquantified_count = t"count(*) FILTER ({is_refund} AND coalesce({quantity}, 0) = 0) {line}"
    # A line of a refunded order is both the purchase and its refund, so it leaves the user's other orders unchanged.
    own_quantity = t"if({order} NOT NULL AND max({units}) {line} > 0, 0, least({units}, 0))"
    precedes_purchases = t"false"
    if "time" in values:  # such a refund is of an order outside the input, and must not cancel a later purchase
        first_purchase = t"min({values['time']}) FILTER ({role} = {Role.EDGE}) OVER ({pair})"
        precedes_purchases = t"{purchased} IS NULL AND {values['time']} < {first_purchase}"
    refund_quantity = (
        t"CASE WHEN NOT {is_refund} THEN NULL WHEN {has_status} AND {purchased} IS NULL THEN {own_quantity} "
        t"WHEN {precedes_purchases} THEN NULL WHEN {quantity} <> 0 THEN -abs({quantity}) "
        t"WHEN {purchased} NOT NULL THEN least({refunded} - {purchased}, 0) / {unquantified_count} END"
    )
    return {
        "role": t"if({refund_quantity} IS NULL, {role}, {Role.EDGE})",
        "quantity": t"coalesce({refund_quantity}, {quantity})",
    }


def _find_events(table: Table, roles: dict[str, int], overrides: Mapping[str, Role], role: Role) -> list[str]:
    """Return the names in the event column that have `role`."""
    known_roles = parsers.DEFAULT_EVENT_ROLES | {normalize_name(name): value for name, value in overrides.items()}
    names = table.db.fetch_column(t"SELECT DISTINCT c{roles['event']} FROM cells WHERE c{roles['event']} NOT NULL")
    return [name for name in names if known_roles.get(normalize_name(name)) == role]


def _get_order_id(roles: dict[str, int]) -> Sql:
    if "order" not in roles:
        return t"NULL::VARCHAR"
    return t"if(upper(c{roles['order']}) IN ({_NULL_ORDER_IDS}), NULL, c{roles['order']})"


def _parse_status_column(table: Table, roles: dict[str, int], role: str, overrides: Mapping[str, Role]) -> Sql:
    column = roles[role]
    names = table.db.fetch_column(
        t"SELECT c{column} FROM cells WHERE {parsers.has_value(column)} GROUP BY 1 ORDER BY count(*) DESC, 1"
    )
    # In a payment column, "pending" is a placed order that is paid on delivery or by bank transfer.
    known_roles = DEFAULT_STATUS_ROLES | ({"pending": Role.EDGE} if role == "payment_status" else {})
    known_roles |= {normalize_status(name): override for name, override in overrides.items()}
    if unknown_names := [name for name in names if normalize_status(name) not in known_roles]:
        examples = unknown_names[:_MAX_REPORTED_STATUSES]
        options = join_messages(" ", (t"--event {shlex.quote(f'{name}=ROLE')}" for name in examples))
        raise InputError(
            t"{table.name}: {table.get_label(column)} has unknown order statuses: {examples}. Pass {options} with edge "
            t"(purchased), hint (unpaid), reject (refunded) or ignore (cancelled) for ROLE, or pass --status-col none "
            t"to count every order."
        )
    for name in overrides if "event" not in roles else ():
        is_known = normalize_status(name) in {*map(normalize_status, names), *DEFAULT_STATUS_ROLES}
        if not is_known and (suggestion := suggest_closest_match(name, {*names} - {*overrides})):
            raise InputError(t"--event names {name!r}, which {table.name} does not have.{suggestion}")
    status_role = t"{Role.EDGE}"
    for other_role in (Role.HINT, Role.REJECT, Role.IGNORE):
        if matches := [name for name in names if known_roles[normalize_status(name)] == other_role]:
            status_role = t"if(c{column} IN ({matches}), {other_role}, {status_role})"
    return status_role
