"""The explanation of a score, as tables, a NetworkX graph or a plot."""

from dataclasses import dataclass
from pathlib import Path
from textwrap import shorten
from typing import Any

lazy import networkx as nx
lazy from matplotlib.figure import Figure

from graphrec.common.rows import Rows
lazy from graphrec.common.plots import escape_label, save_figure
lazy from graphrec.data.networkx import add_node

MAX_DRAWN_NODES = 8  # per layer


@dataclass(frozen=True)
class Explanation:
    """Two decompositions of one score. The contributions of `items` sum to it.

    Those of `users` sum to the part that users relayed, which excludes the repeat and attribute terms. An item-item
    model keeps no users, so its `users` is empty.
    """

    user: str
    item: str
    title: str | None
    method: str
    score: float
    items: Rows
    users: Rows
    links: Rows  # the edges between the top users and the top items

    def _repr_html_(self) -> str:
        return Rows(self.items[:MAX_DRAWN_NODES])._repr_html_() + Rows(self.users[:MAX_DRAWN_NODES])._repr_html_()

    def to_networkx(self) -> nx.Graph[Any]:
        """Return the strongest paths. Nodes have a `layer` from 0 to 3, and the outer edges a `contribution`."""
        network: nx.Graph[Any] = nx.Graph()
        start, target = add_node(network, "user", self.user), add_node(network, "item", self.item, self.title)
        layers = {start: 0, target: 3}
        for kind, end, layer, rows in (("item", start, 1, self.items), ("user", target, 2, self.users)):
            for row in rows[:MAX_DRAWN_NODES]:
                node = add_node(network, kind, row[kind], row.get("title"))
                network.add_edge(end, node, contribution=row["contribution"])
                layers[node] = layer
        network.add_edges_from((("user", row["user"]), ("item", row["item"])) for row in self.links)
        nx.set_node_attributes(network, layers, "layer")
        return network

    def plot(self, path: str | Path) -> None:
        """Draw the strongest paths, to a .png, .svg or .pdf file."""
        network = self.to_networkx()
        columns = [[node for node in network if network.nodes[node]["layer"] == x] for x in range(4)]
        positions = {
            node: (x, (len(column) - 1) / 2 - y) for x, column in enumerate(columns) for y, node in enumerate(column)
        }
        figure = Figure(figsize=(12, 6.5), layout="constrained")
        axes = figure.add_subplot(xlim=(-0.3, 3.5), ylim=(-MAX_DRAWN_NODES / 2, MAX_DRAWN_NODES / 2))
        largest = max((abs(value) for *_, value in network.edges(data="contribution", default=0.0)), default=0) or 1
        for source, target, value in network.edges(data="contribution", default=0.0):
            color = "#2b6cb0" if value > 0 else "#c53030" if value < 0 else "#a0aec0"
            width = 0.7 + 10 * abs(value) / largest
            axes.plot(*zip(positions[source], positions[target], strict=True), color=color, linewidth=width, alpha=0.7)
        for node, attributes in network.nodes(data=True):
            name = shorten(attributes.get("title", ""), 34, placeholder="…") or attributes["id"][:34]
            values = [edge["contribution"] for edge in network[node].values() if "contribution" in edge]
            share = f"\n{values[0] / self.score:.0%}" if attributes["layer"] in (1, 2) and self.score else ""
            fill = "#feebc8" if attributes["bipartite"] else "#c6f6d5"
            box = {"boxstyle": "round", "facecolor": fill, "edgecolor": "#718096"}
            axes.text(*positions[node], escape_label(name) + share, ha="center", va="center", fontsize=9, bbox=box)
        title = f"Why {self.title or self.item} scores {self.score:.4g} for {self.user}, by {self.method}"
        axes.set_title(escape_label(title))
        axes.set_xticks(range(4), ["user", "the user's items", "relaying users", "recommended"])
        axes.set(yticks=[], frame_on=False, xlabel="Widths and percentages are shares of the score. Red is negative.")
        save_figure(figure, Path(path))
