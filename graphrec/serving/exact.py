"""The exact serving paths, which score the current edges: `live` in Cypher, and `scipy` on an export."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphrec.errors import GraphStateError, InputError
from graphrec.methods.registry import DEFAULT_METHOD
from graphrec.methods.spec import Method, parse_method
from graphrec.options import ListOptions
from graphrec.pipeline.query import build_user_query, iter_request_queries
from graphrec.pipeline.stages import Pipeline, run_pipeline
from graphrec.scoring.fitter import Fitter
from graphrec.serving.request import ServingRequest, UserLists, filter_known_ids, require_filterable
from graphrec.storage import metadata, queries
from graphrec.storage.client import AccessMode, Client, Record
from graphrec.storage.export import TIME_COLUMNS, export_interactions
from graphrec.storage.trends import read_trend_metadata
lazy from graphrec.scoring.reference import ReferenceEngine

type Users = Sequence[str | None]  # None is a visitor
log = logging.getLogger(__name__)


def serve_live(db: Client, request: ServingRequest) -> UserLists:
    method, users = _resolve_request(db, request, "live")
    require_runs_live(db, method)
    return zip(users, iter_live_lists(db, method, users, request.options), strict=True)


def serve_scipy(db: Client, request: ServingRequest) -> UserLists:
    method, users = _resolve_request(db, request, "scipy")
    data = export_interactions(db, TIME_COLUMNS if method.is_time_aware else (), request.options.filters.where)
    return zip(users, iter_scipy_lists(Fitter(data), method, users, request.options), strict=True)


def iter_live_lists(db: Client, method: Method, users: Users, options: ListOptions) -> Iterator[list[Record]]:
    is_filtered = options.is_filtered or bool(options.history)
    query = queries.render_live_query(db.schema, method, "recommend", filtered=is_filtered)
    for user in users:
        yield db.run_read(query, user=user, time=method.time_scale, **options.to_parameters(), **method.values)


def iter_scipy_lists(fitter: Fitter, method: Method, users: Users, options: ListOptions) -> Iterator[list[Record]]:
    data, scorer, engine = fitter.data, fitter.fit(method), ReferenceEngine(fitter.data)
    pipeline = Pipeline(lambda query, _: engine.rank_queries([scorer], query)[0])
    # As in Cypher, an event that is newer than the stored trend is clamped to the trend's time.
    now = fitter.get_trend(method.time_scale).now if method.time_scale else None
    all_users = replace(build_user_query(data, now=now), eligible=options.filters.compute_eligible_mask(data))
    rows = data.users.get_indices([user or "" for user in users], default=len(data.users))
    indices, depth = data.items.get_indices(options.history), min(options.skip + options.k, len(data.items))
    added_items = np.unique(indices[indices >= 0]) if options.history else None
    for query in iter_request_queries(all_users.with_empty_row(), rows, depth, added_items):
        for items, scores in run_pipeline(pipeline, query).iter_lists():
            page = zip(data.items.get_ids(items[options.skip :]), scores[options.skip :].tolist(), strict=True)
            yield [{"item": item, "title": data.titles.get(item), "score": score} for item, score in page]


def require_runs_live(db: Client, method: Method) -> None:
    method.require_live()
    metadata.require_graph(db).require_expertise(method.walk.expertise)
    if method.time_scale and not read_trend_metadata(db):
        raise GraphStateError(
            f"{method.name} with time needs a graph whose edges have times. If they have, run `graphrec refresh`."
        )


def require_readable(db: Client) -> None:
    """Raise if there is no graph, and warn if an unfinished job makes exact scores unreliable."""
    if db.access is not AccessMode.MAPPED and not metadata.require_graph(db).is_ready:
        log.warning("A load or refresh is running, or was interrupted, so scores may be inexact until it finishes.")


def _resolve_request(db: Client, request: ServingRequest, via: str) -> tuple[Method, Users]:
    """Validate `request` for the exact path `via`, and return its method and the users to serve."""
    method, options = request.method or parse_method(DEFAULT_METHOD), request.options
    if options.offer is not None:
        raise InputError(t"--offer is for a published model, and not for --via {via}. Omit -m and --via.")
    if request.model is not None:
        raise InputError(t"--model is for a published path. With --via {via}, name a method with -m.")
    if not request.users and not options.history:
        raise InputError(t"Name a user, or pass --history. Only a published model has a list for an empty basket.")
    require_readable(db)
    filter_known_ids(db, "item", options.history)
    require_filterable(db, options.filters.where)
    # With a history, an unknown user is treated as a visitor.
    users: Users = (request.users or [None]) if options.history else filter_known_ids(db, "user", request.users)
    log.info("%s, via %s.", method, via)
    return method, users
