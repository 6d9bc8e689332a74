"""Convert to and from NetworkX, by its convention for bipartite graphs: the attribute `bipartite` is 0 or 1."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from graphrec.common.arrays import to_nullable_list
from graphrec.data.id_index import IdIndex, normalize_id
from graphrec.data.interactions import EDGE_VALUES, Interactions
from graphrec.errors import InputError

_NODE_KINDS = ("user", "item")


def add_node(network: nx.Graph[Any], kind: str, id_: str, title: str | None = None) -> Hashable:
    """Add and return the node `(kind, id_)`. The pair is needed because a user and an item may share an id."""
    attrs = {} if title is None else {"title": title}
    network.add_node((kind, id_), bipartite=_NODE_KINDS.index(kind), id=id_, **attrs)
    return kind, id_


def to_networkx(data: Interactions) -> nx.Graph[Any]:
    """Convert interactions to a bipartite NetworkX graph.

    Args:
        data: The result of `read` or `Graph.interactions`.

    Returns:
        A graph whose nodes are the pairs `("user", id)` and `("item", id)`, with the attributes `bipartite`, `id` and
        any `title`. An edge has those of `count`, `rating`, `time` and `last_time` that are known.

    Example:
        >>> network = graphrec.to_networkx(graphrec.read("orders.csv"))
        >>> network.nodes["user", "u004"]
        {'bipartite': 0, 'id': 'u004'}
    """
    network: nx.Graph[Any] = nx.Graph()
    users = [add_node(network, "user", id_) for id_ in data.users]
    items = [add_node(network, "item", id_, data.titles.get(id_)) for id_ in data.items]
    names = [name for name in EDGE_VALUES if name in data.values]
    columns = [to_nullable_list(data.values[name], integers=name != "rating") for name in names]
    for user, item, *values in zip(data.edge_user.tolist(), data.edge_item.tolist(), *columns, strict=True):
        attrs = {name: value for name, value in zip(names, values, strict=True) if value is not None}
        network.add_edge(users[user], items[item], **attrs)
    return network


def from_networkx(network: nx.Graph[Any]) -> Interactions:
    """Convert a bipartite NetworkX graph to interactions.

    Args:
        network: Each node has the attribute `bipartite`: 0 for a user, 1 for an item. Its id is its attribute `id`, or
            else the node itself. An item's `title` is kept, and an edge's `count`, `rating`, `time` and `last_time`.

    Returns:
        The users, items and edges.

    Example:
        >>> import networkx as nx
        >>> data = graphrec.from_networkx(nx.complete_bipartite_graph(2, 3))
        >>> len(data.users), len(data.items), len(data)
        (2, 3, 6)
    """
    partitions, ids, titles = dict(network.nodes(data="bipartite")), {}, {}
    for node, attrs in network.nodes(data=True):
        if partitions[node] not in (0, 1):
            raise InputError(f"The node {node!r} needs the attribute `bipartite`: 0 for a user, 1 for an item.")
        id_ = attrs.get("id", str(node) if isinstance(node, tuple) else node)
        ids[node] = normalize_id(id_, _NODE_KINDS[int(attrs["bipartite"])])
        if partitions[node] and "title" in attrs:
            titles[ids[node]] = str(attrs["title"])
    edges = [(u, v, attrs) if partitions[u] == 0 else (v, u, attrs) for u, v, attrs in network.edges(data=True)]
    for u, v, _ in edges:
        if partitions[u] == partitions[v]:
            raise InputError(f"The edge from {u!r} to {v!r} stays on one side. Each edge must join a user and an item.")
    users, items = (IdIndex(sorted({ids[node] for node in ids if partitions[node] == side})) for side in (0, 1))
    try:
        values = {name: np.array([attrs.get(name) for *_, attrs in edges], dtype=float) for name in EDGE_VALUES}
    except (TypeError, ValueError) as error:
        raise InputError(f"The edge attributes {', '.join(EDGE_VALUES)} must be numbers: {error}.") from error
    user, item = users.get_indices(ids[u] for u, _, _ in edges), items.get_indices(ids[v] for _, v, _ in edges)
    values = {name: column for name, column in values.items() if not np.isnan(column).all()}
    return replace(Interactions.from_rows(users, items, user, item, **values), titles=titles)
