"""Record and remove interactions, and erase users, with the same queries that apps send."""

import math
from datetime import datetime
from typing import Any

from graphrec.data.timestamps import parse_timestamp
from graphrec.errors import GraphStateError, InputError, build_unknown_name_error, refuse_options
from graphrec.jobs.job import run_job
from graphrec.server.managed import ManagedServer
from graphrec.storage import tombstones
from graphrec.storage.client import AccessMode, Client
from graphrec.storage.metadata import require_graph, require_metadata

ROLES = ("edge", "hint", "reject")


def record_interaction(
    db: Client, user: str, item: str, role: str, rating: float | None, time: datetime | float | str | None
) -> bool:
    if role not in ROLES:
        raise build_unknown_name_error(t"--role", role, ROLES)
    if rating is not None and not (isinstance(rating, int | float) and math.isfinite(rating)):
        raise InputError(f"rating must be a finite number; got {rating!r}. Omit it if it is unknown.")
    seconds = None if time is None else parse_timestamp(time)
    if role != "edge":
        refuse_options("Only an edge has a rating", rating=rating)
        return _change_edge(db, role, user=user, item=item, time=seconds)
    if rating is None and time is None:
        return _change_edge(db, "record", user=user, item=item)
    return _change_edge(db, "record_event", user=user, item=item, rating=rating, time=seconds)


def remove_interaction(db: Client, user: str, item: str) -> bool:
    return _change_edge(db, "remove", user=user, item=item)


def erase_user(db: Client, server: ManagedServer | None, user: str) -> bool:
    """Erase `user`, and return whether the user existed. If a replacement has paused writes, wait for it."""
    require_metadata(db)
    rows = db.run_write(db.render_query("write/erase"), user=user)
    if not rows:
        with run_job(db, server, needs_complete_graph=False):
            rows = db.run_write(db.render_query("write/erase"), user=user)
    tombstones.hash_tombstones(db, tombstones.read_tombstones(db))
    return bool(rows[0]["changed"])


def _change_edge(db: Client, template: str, **parameters: Any) -> bool:
    if db.access is AccessMode.MAPPED:
        require_metadata(db)
    if db.access is AccessMode.ATTACHED:
        raise GraphStateError(
            "graphrec does not change the edges of an attached graph. Write them with your own Cypher."
        )
    rows = db.run_write(db.render_query(f"write/{template}"), **parameters)
    if not rows:
        require_graph(db)
        raise GraphStateError("The graph is being replaced, so nothing was changed. Try again.")
    return bool(rows[0]["changed"])
