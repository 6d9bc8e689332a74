"""Data set statistics: sizes, degrees and connected components."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
from scipy.sparse import block_array
from scipy.sparse.csgraph import connected_components

from graphrec.common.arrays import compute_degree_buckets
from graphrec.common.rows import Rows
from graphrec.io.options import ReadOptions, reject_unused_item_file
from graphrec.io.readers import EdgeSource, read

_MAX_COMPONENT_ROWS = 5


@dataclass(frozen=True)
class Stats:
    sizes: dict[str, Any]
    degrees: Rows  # the mean and quantiles of the user degrees and of the item degrees
    distribution: Rows  # the number of users and of items in each degree bucket
    largest_components: Rows

    def _repr_html_(self) -> str:
        tables = Rows([self.sizes]), self.degrees, self.distribution, self.largest_components
        return "".join(table._repr_html_() for table in tables)


def stats(source: EdgeSource, **reading: Unpack[ReadOptions]) -> Stats:
    """Compute the sizes, degree statistics and connected components of a data set.

    Args:
        source: Anything that `read` takes.
        **reading: How to read the source, as for `read`.

    Returns:
        The `sizes`, the `degrees` and their `distribution`, and the `largest_components`. A node without an edge
        counts as a component of its own.

    Example:
        >>> [row["degree_of"] for row in graphrec.stats("orders.csv").degrees]
        ['users', 'items']
    """
    reject_unused_item_file(reading)
    data = read(source, **reading)
    user_count, degrees = len(data.users), {"users": data.user_degree, "items": data.item_degree}
    blocks: Any = [[None, data.matrix], [data.matrix.T, None]]
    component_count, component = connected_components(block_array(blocks), directed=False)
    members = {"users": component[:user_count], "items": component[user_count:], "edges": component[data.edge_user]}
    sizes = {name: np.bincount(labels, minlength=component_count) for name, labels in members.items()}
    buckets = {name: compute_degree_buckets(degree) for name, degree in degrees.items()}
    quantiles = {"min": 0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
    return Stats(
        data.get_counts() | {"density": len(data) / user_count / len(data.items), "components": int(component_count)},
        Rows(
            {"degree_of": name, "mean": float(degree.mean())}
            | {key: int(np.quantile(degree, quantile, method="lower")) for key, quantile in quantiles.items()}
            for name, degree in degrees.items()
        ),
        Rows(
            {"degree_from": bucket, "to": max(2 * bucket - 1, 0)}
            | {name: int((values == bucket).sum()) for name, values in buckets.items()}
            for bucket in np.union1d(buckets["users"], buckets["items"]).tolist()
        ),
        Rows(
            {name: int(counts[index]) for name, counts in sizes.items()}
            for index in np.argsort(-sizes["edges"], kind="stable")[:_MAX_COMPONENT_ROWS]
        ),
    )
