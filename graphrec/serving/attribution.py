"""Attribution of a score to history items and users, and the ranking of users by expertise."""

import numpy as np

from graphrec.common.arrays import Floats
from graphrec.common.rows import Rows
from graphrec.errors import InputError, build_unknown_name_error
from graphrec.methods.registry import DEFAULT_METHOD
from graphrec.methods.spec import Method, parse_method
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.recommender import Recommender
from graphrec.serving.exact import require_readable, require_runs_live
from graphrec.serving.explanation import MAX_DRAWN_NODES, Explanation
from graphrec.serving.paths import choose_exact_path, has_default_model
from graphrec.serving.request import filter_known_ids, require_method_or_model
from graphrec.storage import metadata, model_store, queries
from graphrec.storage.client import Client, Record
lazy from graphrec.scoring.explanation import explain_by_item, explain_by_user


def explain_score(
    db: Client, user: str, item: str, method: Method | None, via: str | None, model: str | None
) -> Explanation:
    require_method_or_model(method, model)
    if method is None and model is None and via != "live" and has_default_model(db):
        model = model_store.DEFAULT_NAME
    if model is None:
        config = ModelConfig(method or parse_method(DEFAULT_METHOD))
    else:
        config = model_store.require_model(db, model).version.config
    method, rules = config.method, config.rules
    if via not in (None, "live", "scipy"):
        raise build_unknown_name_error(t"--via", str(via), ("live", "scipy"))
    if method.is_popularity_based:
        raise InputError(t"{method} gives every user the same list, so no path explains it. Name a diffusion with -m.")
    if method.time_scale or rules.history_window is not None or rules.again or rules.attributes:
        if via == "live":
            raise InputError(
                t"A score with time, a history window, repeats or attributes has no live explanation. Use --via scipy."
            )
        via = "scipy"
    require_readable(db)
    if is_live := (via or choose_exact_path(db, method)) == "live":
        require_runs_live(db, method)
    filter_known_ids(db, "user", [user])
    filter_known_ids(db, "item", [item])
    (pair,) = db.run_read(db.render_query("graph/read_pair"), user=user, item=item)
    if pair["rejected"] or (pair["collected"] and not rules.again):
        state = "has rejected" if pair["rejected"] else "already has"
        raise InputError(f"The user {user!r} {state} the item {item!r}, so it is never recommended. Name another.")
    if is_live:
        items, users = (
            db.run_read(queries.render_live_query(db.schema, method, name), user=user, item=item, **method.values)
            for name in ("explain", "relays")
        )
    else:
        items, users = _explain_with_scipy(db, config, user, item)
    top_items = [row["item"] for row in items[:MAX_DRAWN_NODES]]
    top_users = [row["user"] for row in users[:MAX_DRAWN_NODES]]
    links = db.run_read(db.render_query("graph/find_edges_between"), items=top_items, users=top_users)
    score = float(sum(row["contribution"] for row in items))
    return Explanation(user, item, pair["title"], str(method), score, Rows(items), Rows(users), Rows(links))


def _explain_with_scipy(db: Client, config: ModelConfig, user: str, item: str) -> tuple[list[Record], list[Record]]:
    data = model_store.read_snapshot_for_rules(db, [config.rules]).data
    query = config.rules.build_query(data, data.users.get_indices([user]), 1)
    recommender = Recommender.fit(data, config.method, config.rules)
    item_index = recommender.get_item_index(item)
    history, scorer = query.history_items[0], recommender.scorer
    arguments = data, scorer, history, item_index, query.compute_weights(scorer.half_life)

    def rank_contributions(ids: list[str], values: Floats) -> list[tuple[str, float]]:
        return [(ids[index], float(values[index])) for index in np.argsort(-values, kind="stable") if values[index]]

    item_contributions = explain_by_item(*arguments) + recommender.compute_extra_contributions(query, item_index)
    items = rank_contributions(data.items.get_ids(history), item_contributions)
    users = rank_contributions(list(data.users), explain_by_user(*arguments))
    item_rows = [{"item": id_, "title": data.titles.get(id_), "contribution": value} for id_, value in items]
    return item_rows, [{"user": id_, "contribution": value} for id_, value in users]


def rank_experts(db: Client, expertise: str, item: str | None, k: int) -> Rows:
    state = metadata.require_graph(db)
    if state.measures and expertise not in state.measures:
        raise build_unknown_name_error("expertise", expertise, state.measures)
    state.require_expertise(expertise)
    filter_known_ids(db, "item", [] if item is None else [item])
    query = db.render_query("graph/find_experts", expertise=expertise, of_item=item is not None)
    return Rows(db.run_read(query, item=item, k=k))
