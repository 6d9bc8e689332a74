"""Graph inspection: links to Neo4j Browser, and a user's neighborhood in Python."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from urllib.parse import quote, urlencode, urlsplit

from graphrec.data.id_index import IdIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import GraphStateError, InputError, build_unknown_name_error
from graphrec.serving.attribution import explain_score
from graphrec.serving.request import filter_known_ids
from graphrec.storage import metadata, model_store, queries, trends
from graphrec.storage.client import Client, Record

STYLE = "style"  # not a query, but the command that sets the Browser's node sizes and captions
SHARE_DIGITS = 7
type ViewValues = dict[str, Hashable]


@dataclass(frozen=True)
class Link:
    url: str
    description: str


def build_link(db: Client, view: str | None, user: str | None, item: str | None, table: bool, http: str | None) -> Link:
    """Return a link that fills in the Browser's editor. It names nodes by element id, never by user-supplied text."""
    metadata.require_edges(db)
    if view is None:
        view = "history" if item is None else "paths"
    if view == STYLE:
        if user is not None or item is not None or table:
            raise InputError(t"The style is the same for every view. Omit the user, the item and --table.")
        command = ":style " + " ".join(queries.render_browser_style(db.schema).split())
        return Link(_build_url(db, command, http), "The style that shows full titles. The Browser remembers it.")
    ids = _resolve_view_ids(db, view, {"user": user, "item": item})
    nodes = tuple((kind, _read_element_id(db, kind, id_)) for kind, id_ in ids.items())
    query = queries.render_view_query(db.schema, view, table, nodes, **_compute_view_values(db, view, ids))
    heading, _, body = query.partition("\n")
    query = heading + "\n" + re.sub(r"(?m)^ *//.*\n", "", body)
    sentences = [heading.removeprefix("// ")]
    sentences += [f"The {kind} is {_read_node(db, kind, id_)['title'] or id_}." for kind, id_ in ids.items()]
    return Link(_build_url(db, query, http), " ".join(sentences))


def _resolve_view_ids(db: Client, view: str, arguments: dict[str, str | None]) -> dict[str, str]:
    """Validate and return the user id and item id that `view` needs."""
    if view not in queries.VIEWS:
        raise build_unknown_name_error(t"--view", view, [*queries.VIEWS, STYLE])
    ids = {kind: id_ for kind, id_ in arguments.items() if id_ is not None}
    required_kinds = queries.VIEWS[view]
    if required_kinds == ("user",) and not ids:
        if not (typical := db.run_read(db.render_query("graph/find_typical_user"))):
            raise GraphStateError("The graph has no edges to show. Run `graphrec load FILE` first.")
        ids = {"user": typical[0]["id"]}
    if tuple(ids) != required_kinds:
        expected = " and ".join(f"one {kind}" for kind in required_kinds) or "no user and no item"
        raise InputError(f"The view {view!r} takes {expected}.")
    for kind, id_ in ids.items():
        filter_known_ids(db, kind, [id_])
    return ids


def _compute_view_values(db: Client, view: str, ids: dict[str, str]) -> ViewValues:
    """Precompute the template values, so that the link is short and agrees with `recommend` and `explain`."""
    if view == "history":
        return {"total": db.run_read(db.render_query("inspect/history_length"), **ids)[0]["length"]}
    if view == "list":
        return _read_served_list(db, ids["user"])
    if view == "paths":
        return _compute_score_paths(db, ids["user"], ids["item"])
    if view == "trending" and not trends.read_trend_metadata(db):
        raise GraphStateError("The graph has no trends. Load edges that have times, or run `graphrec refresh`.")
    if view == "attributes" and db.schema.is_attached:
        raise InputError(
            "graphrec adds no attribute nodes to an attached graph. `graphrec similar` shows their effect."
        )
    if view == "attributes" and not db.run_read(queries.render_view_query(db.schema, view, table=True), **ids):
        raise GraphStateError(t"The item shares no attribute with another. Publish a model with --attributes.")
    return {}


def _read_served_list(db: Client, user: str) -> ViewValues:
    model_store.require_model(db, model_store.DEFAULT_NAME)
    query = db.render_query("serve/recommend", filtered=False, named=False)
    rows = db.run_read(query, user=user, k=queries.VIEW_LIST_LENGTH)
    return {"offers": tuple((_read_element_id(db, "item", row["item"]), row["source"]) for row in rows)}


def _compute_score_paths(db: Client, user: str, item: str) -> ViewValues:
    explanation = explain_score(db, user, item, method=None, via=None, model=None)
    contributions, score = explanation.items, explanation.score
    if not score:
        raise InputError(
            f"None of the items of the user {user!r} adds to the score of {item!r}, so there is no path to show. "
            "The view 'list' gives the source of each item on their list."
        )
    edges = {(row["user"], row["item"]) for row in explanation.links}
    parts = []
    for part in contributions[: queries.MAX_VIEW_ROWS]:
        relay = next((row["user"] for row in explanation.users if (row["user"], part["item"]) in edges), None)
        share = round(part["contribution"] / score, SHARE_DIGITS)
        parts.append(
            (_read_element_id(db, "item", part["item"]), share, _read_element_id(db, "user", relay) if relay else None)
        )
    return {"parts": tuple(parts), "total": len(contributions)}


def _read_node(db: Client, kind: str, id_: str) -> Record:
    return db.run_read(db.render_query("graph/read_element_id", kind=kind), id=id_)[0]


def _read_element_id(db: Client, kind: str, id_: str) -> str:
    return str(_read_node(db, kind, id_)["element"])


def _build_url(db: Client, command: str, http: str | None) -> str:
    # The Browser truncates the command at & or #, even if percent-encoded. Cypher decodes these escapes in names.
    command = command.replace("&", r"\u0026").replace("#", r"\u0023")
    uri = urlsplit(db.address.uri)
    host = uri.netloc.rpartition("@")[2]
    hostname = re.sub(r":\d+$", "", host)
    base_url = http or db.address.http or (f"https://{hostname}" if "+s" in uri.scheme else f"http://{hostname}:7474")
    fields = {"dbms": f"{uri.scheme}://{db.address.username}@{host}", "cmd": "edit", "arg": command}
    # The managed server has one database, and a slow Browser fails to find it by name.
    if db.address.database and not db.address.http:
        fields["db"] = db.address.database
    return f"{base_url.rstrip('/')}/browser/?{urlencode(fields, quote_via=quote)}"


def read_neighborhood(db: Client, user: str, items: int, users: int) -> Interactions:
    metadata.require_edges(db)
    filter_known_ids(db, "user", [user])
    rows = db.run_read(db.render_query("graph/read_neighborhood"), user=user, items=items, users=users)
    user_ids, user_indices = IdIndex.from_values(row["user"] for row in rows)
    item_ids, item_indices = IdIndex.from_values(row["item"] for row in rows)
    titles = {row["item"]: row["title"] for row in rows if row["title"] is not None}
    return replace(Interactions.from_rows(user_ids, item_ids, user_indices, item_indices), titles=titles)
