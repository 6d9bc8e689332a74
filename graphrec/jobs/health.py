"""Health checks of stored versions: the quality gate of `publish`, and the report of `status`."""

import time
from datetime import UTC, datetime
from itertools import product
from typing import NamedTuple

from graphrec.common.rows import Rows
from graphrec.data.timestamps import HOUR
from graphrec.errors import GraphStateError
from graphrec.jobs.job import Counts
from graphrec.storage.client import Client, Record
from graphrec.storage.locking import is_job_running
from graphrec.storage.metadata import Metadata, read_counts, read_metadata
from graphrec.storage.model_store import ModelVersion, PublishedModel, find_dangling_models, read_models

LIST_SAMPLE_SIZE = 2000
PAGE_LENGTH = 20  # the prefix of a list that users typically see
MIN_METRIC_RATIO = 0.5  # of each metric to its previous value
MIN_LIST_COUNT = 100  # in a smaller graph, mostly empty lists are normal


class Status(Counts):
    state: str
    attached: bool
    job_running: bool
    refresh_age_hours: float | None
    edges_since_refresh: int | None
    failed_job_age_hours: float | None  # of a publish or an update, if none has succeeded since
    healthy: bool
    problems: list[str]  # the reasons why `healthy` is false
    models: Rows


class VersionMetrics(NamedTuple):
    """Metrics of a stored version. `list_length` and `coverage` are measured on the first page of sampled lists."""

    list_count: int
    item_count: int
    list_length: float
    coverage: int
    has_fallback: bool


def measure_version(db: Client, version: ModelVersion) -> VersionMetrics:
    query = db.render_query("models/measure_version")
    (row,) = db.run_read(query, version=version.number, sample=LIST_SAMPLE_SIZE, depth=PAGE_LENGTH)
    return VersionMetrics(row["lists"], row["items"], row["list_length"], row["coverage"], row["has_fallback"])


def find_corruption(db: Client, version: ModelVersion, metrics: VersionMetrics, node_limit: int = 2**62) -> list[str]:
    """Describe missing nodes and checksum mismatches in `version`. No valid write to the graph causes either."""
    errors = []
    if not metrics.has_fallback:
        errors.append("Its fallback list is missing.")
    if metrics.item_count < (version.item_count or 1):
        errors.append(f"It has the neighbors of only {metrics.item_count:,} items.")
    # Erasing a user deletes that user's list, so only a large loss is an error.
    if metrics.list_count < MIN_METRIC_RATIO * (version.user_count or 0) - 1:
        errors.append(f"It has only {metrics.list_count:,} of its {version.user_count:,} lists.")
    node_types = [("list", "GraphrecList", ":"), ("neighbors", "GraphrecNeighbors", ":"), ("list", "GraphrecList", "#")]
    prefixes = ["", "new_"] if version.config.rules.attributes else [""]
    for (noun, label, separator), prefix in product(node_types if version.has_checksums else [], prefixes):
        query = db.render_query("models/find_checksum_mismatches", label=label, prefix=prefix)
        (row,) = db.run_read(query, prefix=f"{version.number}{separator}", sample=node_limit)
        if count := row["broken"]:
            errors.append(f"The stored {noun} of {row['example']!r} changed after publishing ({count:,} in total).")
    return errors


def check_list_length(version: ModelVersion, metrics: VersionMetrics) -> list[str]:
    is_personalized = not version.config.method.is_popularity_based
    if is_personalized and metrics.list_count >= MIN_LIST_COUNT and metrics.list_length < 1:
        return [f"Its lists are nearly all empty: they have {metrics.list_length:.2f} items on average."]
    return []


def enforce_quality_gate(db: Client, name: str, staged: ModelVersion, served: ModelVersion | None) -> None:
    """Raise if the `staged` version of model `name` has nearly empty lists, or much lower metrics than `served`."""
    metrics = measure_version(db, staged)
    errors = check_list_length(staged, metrics)
    if served is not None:
        baseline = measure_version(db, served)
        # A smaller depth or another method is expected to change the list length or the coverage.
        depth_ratio = min(staged.config.depth, PAGE_LENGTH) / min(served.config.depth, PAGE_LENGTH)
        comparisons: dict[str, tuple[float, float]] = {
            "eligible items": (staged.eligible_item_count, served.eligible_item_count),
            "users with a list": (metrics.list_count, baseline.list_count),
        }
        if not staged.config.method.is_popularity_based:  # such a method stores only the fallback
            comparisons["items in a list"] = metrics.list_length, min(depth_ratio, 1) * baseline.list_length
        if staged.method == served.method and depth_ratio >= 1:
            comparisons["distinct items in the lists"] = metrics.coverage, baseline.coverage
        errors += [
            f"It has {round(new_value, 1):,} {metric}, where the served version has {round(old_value, 1):,}."
            for metric, (new_value, old_value) in comparisons.items()
            if new_value < MIN_METRIC_RATIO * old_value
        ]
    if errors:
        raise GraphStateError(
            t"The new version of the model {name!r} was refused by the quality gate, and nothing switched. "
            t"{' '.join(errors)} Check the input and the rules. If the change is intended, pass --force."
        )


def get_status(db: Client) -> Status:
    metadata, counts = read_metadata(db), read_counts(db)
    rows, problems = Rows(), []
    if metadata and metadata.is_partial:
        problems.append("The graph is unfinished, so nothing is served. Wait for the load, or run it again.")
    for name in find_dangling_models(db):
        problems.append(f"The model {name!r} has lost its version, and serves nothing. Run `graphrec publish`.")
    for name, model in read_models(db).items():
        row, errors = _check_model(db, model, counts["edges"])
        rows.append(row)
        problems += [f"The model {name!r} is not healthy. {error} Run `graphrec update`." for error in errors]
    return {
        "users": counts["users"],
        "items": counts["items"],
        "edges": counts["edges"],
        "state": _format_state(metadata, counts),
        "attached": db.schema.is_attached,
        "job_running": is_job_running(db),
        "refresh_age_hours": _compute_age_hours(metadata.refreshed_at if metadata else None),
        "edges_since_refresh": counts["edges"] - metadata.edge_count if metadata and metadata.refreshed_at else None,
        "failed_job_age_hours": _compute_age_hours(metadata.failed_at if metadata else None),
        "healthy": not problems,
        "problems": problems,
        "models": rows,
    }


def _format_state(metadata: Metadata | None, counts: dict[str, int]) -> str:
    if metadata is None:
        return "not graphrec's" if any(counts.values()) else "empty"
    return "replacing" if metadata.paused_from else metadata.state.value


def _compute_age_hours(timestamp: int | None) -> float | None:
    return (time.time() - timestamp) / HOUR if timestamp else None


def _check_model(db: Client, model: PublishedModel, edge_count: int) -> tuple[Record, list[str]]:
    """Return the status row of `model`, and its errors. `edge_count` is the graph's current one."""
    version, metrics = model.version, measure_version(db, model.version)
    errors = find_corruption(db, version, metrics, LIST_SAMPLE_SIZE) + check_list_length(version, metrics)
    (changes,) = db.run_read(db.render_query("models/count_changed_users"), version=version.number)
    row = dict(model.to_summary()) | {
        "healthy": not errors,
        "lists": metrics.list_count,
        "list_length": metrics.list_length,
        "coverage": metrics.coverage,
        "newest_edge": version.latest_time and f"{datetime.fromtimestamp(version.latest_time, UTC):%Y-%m-%d %H:%M}",
        "edges_since": edge_count - version.edge_count,
        "changed_users": changes["users"],
    }
    return row, errors
