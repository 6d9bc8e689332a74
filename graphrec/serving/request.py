"""A request for lists from the graph, and the validation that the serving paths share."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphrec.errors import InputError, UnknownIdError
from graphrec.methods.spec import Method
from graphrec.options import ListOptions
from graphrec.pipeline.filters import Where, validate_where
from graphrec.storage.client import Client, Record

type UserLists = Iterable[tuple[str | None, list[Record]]]  # each user with their rows; None is a visitor
MAX_IDS_IN_MESSAGE = 5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServingRequest:
    users: list[str]
    method: Method | None
    model: str | None
    options: ListOptions


def filter_known_ids(db: Client, kind: str, ids: Sequence[str]) -> list[str]:
    """Return the `ids` that exist as nodes of `kind` ("user" or "item"). Log the others; raise if none exists."""
    rows = db.run_read(db.render_query("graph/find_known_ids", kind=kind), ids=list(ids)) if ids else []
    known_ids = {row["id"] for row in rows}
    if missing := [repr(id_) for id_ in dict.fromkeys(ids) if id_ not in known_ids]:
        names = ", ".join(missing[:MAX_IDS_IN_MESSAGE])
        suffix = f" and {len(missing) - MAX_IDS_IN_MESSAGE:,} more" if len(missing) > MAX_IDS_IN_MESSAGE else ""
        message = f"The graph has no {kind} {names}{suffix}. Ids are strings: 7 and 007 differ."
        if not known_ids:
            raise UnknownIdError(message)
        log.warning("%s", message)
    return [id_ for id_ in ids if id_ in known_ids]


def require_filterable(db: Client, where: Where) -> None:
    """Raise for a condition of `where` that no item can satisfy, such as one on a misspelled property."""
    if where:
        samples = db.run_read(db.render_query("graph/sample_properties"), names=list(where))
        validate_where(where, {row["name"]: row["values"] for row in samples})


def require_method_or_model(method: Method | None, model: str | None) -> None:
    if method is not None and model is not None:
        raise InputError(t"A published model has its own method. Pass either -m or --model.")
