"""Graph-wide trend statistics for time-aware live queries. Each item's trend is a property of the item."""

import numpy as np

from graphrec.common.arrays import Floats
from graphrec.data.interactions import Interactions
from graphrec.methods.temporal import TIME_SCALES
from graphrec.scoring.temporal import Trend
from graphrec.storage.client import Client, Record

MIN_DATED_SHARE = 0.5  # of the edges, as in `Interactions.is_dated`


def is_dated(db: Client) -> bool:
    return bool(db.run_read(db.render_query("graph/sample_dated_share"))[0]["share"] >= MIN_DATED_SHARE)


def compute_trends(data: Interactions) -> dict[str, Trend]:
    return {scale: Trend.from_interactions(data, scale) for scale in TIME_SCALES} if data.is_dated else {}


def write_trends(db: Client, data: Interactions) -> None:
    rows = [
        {
            "pace": scale,
            "now": trend.now,
            "edges_per_trend": trend.edges_per_trend,
            "density": trend.density,
            "rising": data.items.get_ids(trend.trending_items),
            "rising_total": float(trend.item_trends[trend.trending_items].sum()),
        }
        for scale, trend in compute_trends(data).items()
    ]
    db.run_write(db.render_query("jobs/write_trends"), trends=rows)


def read_trend_metadata(db: Client) -> dict[str, Record]:
    return {row["facts"]["pace"]: row["facts"] for row in db.run_read(db.render_query("jobs/read_trends"))}


def read_trends(db: Client, data: Interactions, item_properties: dict[str, Floats]) -> dict[str, Trend]:
    """Return the trends of the last refresh for the items of `data`, by time scale."""
    trends = {}
    for scale, stored in read_trend_metadata(db).items():
        item_trends = np.nan_to_num(item_properties[f"trend_{scale}"])
        indices = data.items.get_indices(stored["rising"])
        statistics = stored["edges_per_trend"], stored["density"], stored["now"]
        trends[scale] = Trend(item_trends, indices[indices >= 0], *statistics)
    return trends
