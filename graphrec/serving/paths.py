"""The registry of serving paths, and the default choice among them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from graphrec.common.rows import Rows
from graphrec.errors import build_unknown_name_error
from graphrec.methods.spec import Method
from graphrec.serving import exact, published
from graphrec.serving.request import ServingRequest, UserLists
from graphrec.storage import model_store
from graphrec.storage.client import AccessMode, Client


@dataclass(frozen=True)
class ServingPath:
    serve: Callable[[Client, ServingRequest], UserLists]
    columns: tuple[str, ...] = ("item", "title", "score")


PATHS = {
    "live": ServingPath(exact.serve_live),
    "scipy": ServingPath(exact.serve_scipy),
    "stored": ServingPath(partial(published.serve_published, query_name="stored"), published.COLUMNS),
    "neighbors": ServingPath(partial(published.serve_published, query_name="neighbors"), published.COLUMNS),
    "app": ServingPath(partial(published.serve_published, query_name="recommend"), published.COLUMNS),
}


def serve_request(db: Client, request: ServingRequest, via: str | None) -> Rows:
    via = via or _choose_default_path(db, request)
    if via not in PATHS:
        raise build_unknown_name_error(t"--via", via, PATHS)
    path = PATHS[via]
    return Rows(
        {"user": user, "rank": rank} | {column: row[column] for column in path.columns}
        for user, rows in path.serve(db, request)
        for rank, row in enumerate(rows, request.options.skip + 1)
    )


def choose_exact_path(db: Client, method: Method | None) -> str:
    """Return "live" if `method` and the graph support it, and otherwise "scipy"."""
    if db.access is AccessMode.MAPPED or (method is not None and not method.has_live_query):
        return "scipy"
    return "live"


def has_default_model(db: Client) -> bool:
    return db.access is not AccessMode.MAPPED and model_store.DEFAULT_NAME in model_store.read_models(db)


def _choose_default_path(db: Client, request: ServingRequest) -> str:
    """Return a published path, unless `request` names a method or no model is published."""
    has_user_and_history = bool(request.users and request.options.history)  # which only an exact path supports
    if request.options.offer is not None:
        return "app"
    if request.model is None and (request.method is not None or has_user_and_history or not has_default_model(db)):
        return choose_exact_path(db, request.method)
    return "neighbors" if request.options.history else "app"
