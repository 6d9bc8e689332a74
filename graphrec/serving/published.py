"""The paths `stored`, `neighbors` and `app`: the queries in cypher/serve, which read a published model."""

from collections.abc import Sequence

from graphrec.common.rows import Rows
from graphrec.errors import InputError
from graphrec.options import ListOptions
from graphrec.serving.request import (
    ServingRequest,
    UserLists,
    filter_known_ids,
    require_filterable,
    require_method_or_model,
)
from graphrec.storage import metadata, model_store
from graphrec.storage.client import Client, Record

COLUMNS = ("item", "title", "score", "source", "model", "version")
OFFER_QUERIES = {"new": "unseen", "again": "again", "both": "recommend", "arrivals": "arrivals"}


def serve_published(db: Client, request: ServingRequest, query_name: str) -> UserLists:
    """Serve `request` from a published model. `query_name` is the query in cypher/serve for a user."""
    users, options = request.users, request.options
    if options.history and (users or query_name != "neighbors"):
        raise InputError(t"Of the published paths, --history goes with --via neighbors and no user. Or use --via live.")
    require_method_or_model(request.method, request.model)
    model = request.model or model_store.DEFAULT_NAME
    if request.method is not None:
        model = model_store.find_model_by_method(db, request.method)
    if options.offer is not None:
        if query_name != "recommend" or not users:
            raise InputError(t"--offer is for a user's list as the app gets it. Name a user, and omit --via.")
        if options.offer == "both" and not model_store.require_model(db, model).version.config.rules.again:
            raise InputError(t"The model {model!r} offers no repeats. Publish it with --again.")
        query_name = OFFER_QUERIES[options.offer]
    if not users:
        query_name = "similar" if len(options.history) == 1 else "basket"
    user_ids: Sequence[str | None] = users or [None]
    lists = [(user, read_published_list(db, query_name, model, user, options)) for user in user_ids]
    # A full, personalized list costs one query. Only a short or fallback list is checked for a cause.
    if any(len(rows) < options.k for _, rows in lists):
        metadata.require_graph(db)
        model_store.require_model(db, model)
        require_filterable(db, options.filters.where)
    if not all(rows and rows[0]["source"] != "popular" for _, rows in lists):
        filter_known_ids(db, "item", options.history)
        filter_known_ids(db, "user", users if query_name in ("stored", "neighbors") else [])
    return lists


def rerank_items(db: Client, user: str, items: list[str], model: str) -> Rows:
    rows = db.run_read(db.render_query("serve/rerank"), model=model, user=user, items=items)
    if not rows:
        model_store.require_model(db, model)
    return Rows({"user": user, "rank": rank} | row for rank, row in enumerate(rows, 1))


def read_published_list(
    db: Client, query_name: str, model: str, user: str | None, options: ListOptions
) -> list[Record]:
    cypher = db.render_query(f"serve/{query_name}", filtered=options.is_filtered, named=True)
    return db.run_read(
        cypher, model=model, user=user, item=next(iter(options.history), None), **options.to_parameters()
    )
