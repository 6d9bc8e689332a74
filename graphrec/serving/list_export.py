"""Bulk reads of a published model: every user's list as the app gets it, and an item's audience."""

from collections.abc import Iterator
from typing import Any

from graphrec.common.rows import Rows
from graphrec.errors import GraphStateError
from graphrec.pipeline.config import ModelConfig
from graphrec.pipeline.recommender import Recommender
from graphrec.serving.request import filter_known_ids
from graphrec.storage import model_store
from graphrec.storage.client import Client
from graphrec.storage.writer import iter_batches

COLUMNS = {"user": str, "rank": int, "item": str, "title": str, "score": float, "source": str, "reason": str}
USERS_PER_QUERY = 200


def iter_served_rows(db: Client, name: str, k: int) -> Iterator[tuple[Any, ...]]:
    """Yield rows of `COLUMNS` for the model `name`, from the same query that apps send."""
    version = model_store.require_model(db, name).version.number
    users = sorted(db.run_read(db.render_query("graph/list_ids", kind="user"))[0]["ids"])
    for batch in iter_batches("Reading the lists", len(users), USERS_PER_QUERY):
        records = db.run_read(db.render_query("models/read_served_lists"), model=name, users=users[batch], k=k)
        if any(row["version"] != version for row in records):
            raise GraphStateError(f"The model {name!r} switched to another version during the export. Run it again.")
        lists = {row["user"]: row["rows"] for row in records}
        listed_items = [[user, [row[0] for row in rows]] for user, rows in lists.items()]
        reasons = db.run_read(db.render_query("models/attribute_scores"), version=version, lists=listed_items)
        causes = {(row["user"], row["item"]): row for row in sorted(reasons, key=lambda row: row["is_own"])}
        for user in sorted(lists):
            for rank, (item, title, score, source) in enumerate(lists[user], 1):
                yield user, rank, item, title, score, source, _format_reason(source, causes.get((user, item), {}))


def _format_reason(source: str, cause: dict[str, Any]) -> str:
    if cause.get("is_own"):
        return "You have had this before"
    if source == "new":
        return f"New, because of {cause['because']}" if cause.get("because") else "New"
    if source != "popular" and cause.get("because"):
        return f"Because of {cause['because']}"
    return "Popular now"


def compute_audience(db: Client, item: str, config: ModelConfig, k: int) -> Rows:
    """Fit `config` to the current edges, so that an item that is newer than the model has an audience too."""
    filter_known_ids(db, "item", [item])
    data = model_store.read_snapshot_for_rules(db, [config.rules]).data
    return Recommender.fit(data, config.method, config.rules).rank_audience(item, k)
