# mypy: disable-error-code="untyped-decorator, no-any-return"
"""Relabel the nodes of a graph for cache locality.

A node's *index* is its number in `Interactions`, and its *position* is its number in a `Layout`. Ties between scores
always break on the index.
"""

import numpy as np

from graphrec.common.arrays import Ints, compute_offsets
from graphrec.data.interactions import Interactions
from graphrec.scoring.kernels.jit import Adjacency, Array, jit_kernel

LABEL_PROPAGATION_ROUNDS = 3  # more rounds gave no speedup
MAX_UNCLUSTERED_ITEMS = 16_384  # the accumulators of this many items fit in cache in any order


class Layout:
    """The adjacency lists of the users and items of `data`, in positions; 8 bytes per edge.

    Nodes are ordered by descending degree, so that frequently used rows stay in cache and high scores come early. With
    `cluster`, they are grouped by community first. `items` has sorted rows, and `users` keeps the edge order of `data`.
    """

    def __init__(self, data: Interactions, cluster: bool) -> None:
        edges = Adjacency(
            data.histories.indptr.astype(np.uint64), data.edge_item.astype(np.int32, copy=False).view("u4")
        )
        user_order, item_order = (np.argsort(-degree, kind="stable") for degree in (data.user_degree, data.item_degree))
        if cluster and len(item_order) > MAX_UNCLUSTERED_ITEMS:
            user_labels, item_labels = _propagate_labels(edges, _invert_permutation(item_order).view(np.uint32))
            user_order = user_order[np.argsort(user_labels[user_order], kind="stable")]
            item_order = item_order[np.argsort(item_labels[item_order], kind="stable")]
        self.user_order: Ints = user_order.astype(np.int32)  # position → index
        self.item_order: Ints = item_order.astype(np.int32)
        self.item_positions = _invert_permutation(item_order)  # index → position
        user_indptr = compute_offsets(data.user_degree[user_order]).view(np.uint64)
        self.users = Adjacency(user_indptr, _relabel_edges(edges, user_order, self.item_positions.view(np.uint32)))
        self.items: Adjacency = transpose_csr(self.users, compute_offsets(data.item_degree[item_order]).view(np.uint64))


def _invert_permutation(order: Ints) -> Ints:
    inverse = np.empty(len(order), np.int32)
    inverse[order] = np.arange(len(order))
    return inverse


@jit_kernel
def _propagate_labels(edges: Adjacency, initial_labels: Array) -> tuple[Array, Array]:
    """Return a community label for each user and each item. A node takes the most frequent label of its neighbors.

    Items use the Boyer-Moore majority vote, which needs only a candidate and a counter, so `edges` is not transposed.
    """
    indptr, indices = edges
    user_labels, item_labels = np.zeros(len(indptr) - 1, np.uint32), initial_labels.copy()
    counts = np.zeros(len(item_labels), np.int32)
    for _ in range(LABEL_PROPAGATION_ROUNDS):
        votes = np.zeros((len(item_labels), 2), np.int32)
        for user in range(len(user_labels)):
            best = np.int64(0)  # the count is in the high 32 bits; the lowest label wins a tie
            for edge in range(indptr[user], indptr[user + 1]):
                label = item_labels[indices[edge]]
                counts[label] += 1
                best = max(best, (np.int64(counts[label]) << 32) - np.int64(label))
            user_label = -best & 0xFFFFFFFF
            user_labels[user] = user_label
            for edge in range(indptr[user], indptr[user + 1]):
                item = indices[edge]
                counts[item_labels[item]] = 0
                candidate, margin = np.int64(votes[item, 0]), np.int64(votes[item, 1])
                candidate += (user_label - candidate) * (margin == 0)
                votes[item, 0], votes[item, 1] = candidate, margin + 2 * (candidate == user_label) - 1
        item_labels = votes[:, 0].astype(np.uint32)
    return user_labels, item_labels


@jit_kernel
def _relabel_edges(edges: Adjacency, user_order: Array, item_positions: Array) -> Array:
    """Return `edges.indices` with the rows in `user_order`, and each item replaced by its position."""
    (indptr, indices), cursor = edges, 0
    relabeled = np.empty(len(indices), np.uint32)
    for user in user_order:
        for edge in range(indptr[user], indptr[user + 1]):
            relabeled[cursor] = item_positions[indices[edge]]
            cursor += 1
    return relabeled


@jit_kernel
def transpose_csr(rows: Adjacency, transposed_indptr: Array) -> Adjacency:
    """Return the transpose of `rows`, in which each row is sorted."""
    indptr, indices = rows
    transposed, cursors = np.empty(len(indices), np.uint32), transposed_indptr[:-1].copy()
    for row in range(len(indptr) - 1):
        for edge in range(indptr[row], indptr[row + 1]):
            column = indices[edge]
            transposed[cursors[column]] = row
            cursors[column] += np.uint64(1)
    return Adjacency(transposed_indptr, transposed)
