# mypy: disable-error-code="untyped-decorator, no-any-return"
"""The diffusion kernel. It scores a block of `LANES` users, one per SIMD lane, and computes their top k and ranks.

Every sum runs in ascending node order, and the nodes that only other lanes reach add zeros. A user's scores therefore
do not depend on the block, the thread, or whether a hop pushes or pulls. All nodes are positions; see layout.py.
"""

from typing import Any, NamedTuple

import numpy as np

from graphrec.scoring.kernels.float32 import LANES
from graphrec.scoring.kernels.jit import Adjacency, Array, jit_inline, jit_kernel
from graphrec.scoring.kernels.simd import (
    add_vectors,
    broadcast,
    find_first_lane,
    get_lane,
    load_vector,
    mask_at_least,
    mask_not_equal,
    mask_to_vector,
    prefetch_vector,
    scale_vector,
    store_vector,
)
from graphrec.scoring.kernels.top_k import compute_mid_rank, is_worse, replace_heap_root

ALL_LANES = (1 << LANES) - 1
PUSH_COST = 2.0  # per edge, relative to a pull, which writes once per node instead of once per edge
CACHE_BYTES = 1 << 20  # the assumed size of the per-core caches
PREFETCH_EDGES = 64  # the prefetch distance for arrays larger than `CACHE_BYTES`
TILE_SIZE = 512  # items whose terms stay in cache while every scorer reads them


class Frontier(NamedTuple):
    """The users or items that a block has reached, as one flag per node and as an ascending list."""

    flags: Array
    nodes: Array


class Workspace(NamedTuple):
    """The buffers of one thread. `terms`, `user_values`, the flags and `seen_masks` are zero between blocks."""

    terms: Array  # (slot_count, item_count, LANES)
    user_values: Array  # (user_count, LANES)
    users: Frontier
    items: Frontier
    seen_masks: Array  # (item_count,)
    candidate_scores: Array  # (LANES, item_count): the scores that may outrank a test item


class Parameters(NamedTuple):
    """A `Basis`, and the parameters of the scorers that share it."""

    slots: Array  # the index in `Workspace.terms` of each term
    trending_items: Array  # the union over all scorers
    start: Array
    relay: Array
    target: Array
    steps: Array
    fold_coefficients: Array  # if nonempty, each expired term is scaled by these and added to slot 0, freeing its slot
    coefficients: Array  # (scorer_count, slot_count)
    item_scales: Array  # (scorer_count, item_count); 0 for an ineligible item
    trend_shares: Array  # (scorer_count, item_count)


class Histories(NamedTuple):
    items: Adjacency
    weights: Array  # aligns with `items.indices`
    trend_scales: Array  # (scorer_count, row_count)


class Readout(NamedTuple):
    """The parameters with which one scorer turns the terms of a block into scores."""

    coefficients: Array
    item_scale: Array
    trend_shares: Array
    trend_scales: Array  # one per lane


@jit_kernel
def _collect_flagged(frontier: Frontier) -> int:
    """Fill `frontier.nodes` from its flags, and return the count. Most flags are 0, so read eight at a time."""
    count, words = 0, frontier.flags.view(np.uint64)
    for word in range(len(words)):
        if words[word]:
            for node in range(8 * word, 8 * word + 8):
                frontier.nodes[count] = node
                count += frontier.flags[node]
    return count


@jit_kernel
def _run_hop(
    forward: Adjacency, values: Array, nodes: Array, reverse: Adjacency, sums: Array, reached: Frontier
) -> int:
    """Sum the `values` of `nodes` into their neighbors' `sums`, which must be zero. Return the size of `reached`."""
    indptr, indices, flags = forward.indptr, forward.indices, reached.flags
    edge_count = np.int64(0)
    for node in nodes:
        edge_count += np.int64(indptr[node + 1] - indptr[node])
    if edge_count * PUSH_COST < len(indices):
        for node in nodes:
            value = load_vector(values, node)
            for edge in range(indptr[node], indptr[node + 1]):
                neighbor = indices[edge]
                store_vector(sums, neighbor, add_vectors(load_vector(sums, neighbor), value))
                flags[neighbor] = 1
    else:
        indptr, indices = reverse.indptr, reverse.indices
        exceeds_cache, last_edge = values.nbytes > CACHE_BYTES, np.uint64(len(indices) - 1)
        for neighbor in range(len(indptr) - 1):
            total = broadcast(0)
            for edge in range(indptr[neighbor], indptr[neighbor + 1]):
                if exceeds_cache:
                    prefetch_vector(values, indices[min(np.uint64(edge) + np.uint64(PREFETCH_EDGES), last_edge)])
                total = add_vectors(total, load_vector(values, indices[edge]))
            store_vector(sums, neighbor, total)
        flags[: len(indptr) - 1] = 1
    return _collect_flagged(reached)


@jit_kernel
def _compute_terms(users: Adjacency, items: Adjacency, parameters: Parameters, workspace: Workspace) -> int:
    """Compute T_1, T_2, … from T_0, and return the number of items reached."""
    terms, user_values, relay, target = workspace.terms, workspace.user_values, parameters.relay, parameters.target
    reached_count = _collect_flagged(workspace.items)
    slots, running_sum = parameters.slots, terms[0]
    for n in range(1, len(slots)):
        term, previous, oldest = terms[slots[n]], terms[slots[n - 1]], terms[slots[max(n - 2, 0)]]
        a, b, c = parameters.steps[n - 1]
        is_folded = 0 <= n - 2 < len(parameters.fold_coefficients)
        fold_coefficient = parameters.fold_coefficients[n - 2] if is_folded else np.float32(0)
        user_count = _run_hop(
            items, previous, workspace.items.nodes[:reached_count], users, user_values, workspace.users
        )
        reached_users = workspace.users.nodes[:user_count]
        for user in reached_users:
            store_vector(user_values, user, scale_vector(load_vector(user_values, user), relay[user]))
        reached_count = _run_hop(users, user_values, reached_users, items, term, workspace.items)
        for user in reached_users:
            store_vector(user_values, user, broadcast(0))
        for item in workspace.items.nodes[:reached_count]:
            value = scale_vector(load_vector(term, item), a * target[item])
            if b or c:
                tail = add_vectors(
                    scale_vector(load_vector(previous, item), b), scale_vector(load_vector(oldest, item), c)
                )
                value = add_vectors(value, tail)
            store_vector(term, item, value)
            if is_folded:
                expired = scale_vector(load_vector(oldest, item), fold_coefficient)
                store_vector(running_sum, item, add_vectors(load_vector(running_sum, item), expired))
                store_vector(oldest, item, broadcast(0))
    return reached_count


@jit_inline
def _get_readout(parameters: Parameters, trend_scales: Array, scorer: int) -> Readout:
    coefficients, item_scale = parameters.coefficients[scorer], parameters.item_scales[scorer]
    return Readout(coefficients, item_scale, parameters.trend_shares[scorer], trend_scales[scorer])


@jit_inline
def _compute_scores(terms: Array, readout: Readout, item: int) -> Any:
    coefficients, item_scale, trend_shares, trend_scales = readout
    total = broadcast(0)
    for n in range(len(coefficients)):
        if coefficients[n]:
            total = add_vectors(total, scale_vector(load_vector(terms, n * len(item_scale) + item), coefficients[n]))
    trend = scale_vector(load_vector(trend_scales, 0), trend_shares[item])
    return add_vectors(scale_vector(total, item_scale[item]), trend)


@jit_inline
def _mask_reachable(terms: Array, readout: Readout, item: int) -> int:
    """Return the lanes in which `item` is eligible and reachable. Its score may still be 0 if terms cancel."""
    coefficients, item_scale, trend_shares, trend_scales = readout
    mask = mask_not_equal(load_vector(trend_scales, 0), broadcast(0)) if trend_shares[item] else 0
    if item_scale[item]:
        for n in range(len(coefficients)):
            if coefficients[n]:
                mask |= mask_not_equal(load_vector(terms, n * len(item_scale) + item), broadcast(0))
    return mask


@jit_kernel
def _update_heaps(
    workspace: Workspace, nodes: Array, readout: Readout, item_order: Array, scores: Array, items: Array
) -> None:
    """Insert the item indices of `nodes` into each lane's top-k heap. `scores` and `items` have shape `(LANES, k)`."""
    terms, seen_masks, thresholds = workspace.terms, workspace.seen_masks, scores[:, 0].copy()
    for item in nodes:
        values = _compute_scores(terms, readout, item)
        mask = mask_at_least(values, load_vector(thresholds, 0)) & ~seen_masks[item]
        if mask:
            mask &= _mask_reachable(terms, readout, item)
        while mask:
            lane = find_first_lane(mask)
            mask &= mask - 1
            if is_worse(scores[lane, 0], items[lane, 0], get_lane(values, lane), item_order[item]):
                replace_heap_root(scores, items, lane, scores.shape[1], get_lane(values, lane), item_order[item])
                thresholds[lane] = scores[lane, 0]


@jit_kernel
def _write_top_k(
    workspace: Workspace,
    reached_count: int,
    parameters: Parameters,
    trend_scales: Array,
    item_order: Array,
    rows: Array,
    out_items: Array,
    out_scores: Array,
) -> None:
    """Write each scorer's top k for lane l to row `rows[l]` of its output."""
    scorer_count, _, k = out_items.shape
    heap_scores = np.full((scorer_count, LANES, k), -np.inf, np.float32)
    heap_items = np.full((scorer_count, LANES, k), -1, np.int32)
    for start in range(0, reached_count, TILE_SIZE):
        nodes = workspace.items.nodes[start : min(start + TILE_SIZE, reached_count)]
        for scorer in range(scorer_count):
            readout = _get_readout(parameters, trend_scales, scorer)
            _update_heaps(workspace, nodes, readout, item_order, heap_scores[scorer], heap_items[scorer])
    for scorer in range(scorer_count):
        scores, items = heap_scores[scorer], heap_items[scorer]
        for lane, row in enumerate(rows):
            for last in range(k - 1, -1, -1):
                if items[lane, 0] >= 0:
                    out_items[scorer, row, last], out_scores[scorer, row, last] = items[lane, 0], scores[lane, 0]
                replace_heap_root(scores, items, lane, last, scores[lane, last], items[lane, last])


@jit_kernel
def _write_scores(terms: Array, readout: Readout, rows: Array, items: Adjacency, out: Array) -> None:
    """Write the scores of `items` for `rows`, with −∞ for an unreachable item."""
    for lane, row in enumerate(rows):
        for entry in range(items.indptr[row], items.indptr[row + 1]):
            item = items.indices[entry]
            out[entry] = -np.inf
            if _mask_reachable(terms, readout, item) >> lane & 1:
                out[entry] = get_lane(_compute_scores(terms, readout, item), lane)


@jit_kernel
def _write_ranks(
    workspace: Workspace,
    reached_count: int,
    readout: Readout,
    rows: Array,
    seen: Adjacency,
    test: Adjacency,
    out: Array,
) -> None:
    """Write the mid-ranks of the `test` items by counting. Scores below a row's lowest test score are skipped."""
    terms, candidate_scores, seen_masks = workspace.terms, workspace.candidate_scores, workspace.seen_masks
    thresholds, counts = np.full(LANES, np.inf, dtype=np.float32), np.zeros(LANES, dtype=np.int64)
    _write_scores(terms, readout, rows, test, out)
    for lane, row in enumerate(rows):
        for entry in range(test.indptr[row], test.indptr[row + 1]):
            if out[entry] > -np.inf:
                thresholds[lane] = min(thresholds[lane], out[entry])
    reachable_counts, can_cancel = broadcast(0), np.count_nonzero(readout.coefficients) > 1
    for item in workspace.items.nodes[:reached_count]:
        values = _compute_scores(terms, readout, item)
        mask = mask_not_equal(values, broadcast(0))
        if can_cancel and mask != ALL_LANES:
            mask = _mask_reachable(terms, readout, item)
        mask &= ~seen_masks[item]
        reachable_counts = add_vectors(reachable_counts, mask_to_vector(mask))
        mask &= mask_at_least(values, load_vector(thresholds, 0))
        while mask:
            lane = find_first_lane(mask)
            mask &= mask - 1
            candidate_scores[lane, counts[lane]] = get_lane(values, lane)
            counts[lane] += 1
    for lane, row in enumerate(rows):
        unseen_count = len(readout.item_scale) - np.int64(seen.indptr[row + 1] - seen.indptr[row])
        lane_scores = candidate_scores[lane, : counts[lane]]
        for entry in range(test.indptr[row], test.indptr[row + 1]):
            if out[entry] > -np.inf:
                out[entry] = compute_mid_rank(lane_scores, np.float32(out[entry]))
            else:
                out[entry] = (np.float64(get_lane(reachable_counts, lane)) + 1 + unseen_count) / 2


@jit_kernel
def rank_rows(
    users: Adjacency,
    items: Adjacency,
    item_order: Array,
    parameters: Parameters,
    workspace: Workspace,
    row_order: Array,
    histories: Histories,
    seen: Adjacency,
    test_items: Adjacency,
    items_to_score: Adjacency,
    out_items: Array,
    out_scores: Array,
    out_ranks: Array,
    out_requested: Array,
) -> None:
    """Rank the rows in `row_order` for every scorer, in blocks of `LANES`."""
    history, trend_scales = histories.items, np.zeros((len(histories.trend_scales), LANES), np.float32)
    for start in range(0, len(row_order), LANES):
        rows = row_order[start : start + LANES]
        for lane, row in enumerate(rows):
            for entry in range(history.indptr[row], history.indptr[row + 1]):
                item = history.indices[entry]
                workspace.terms[parameters.slots[0], item, lane] = parameters.start[item] * histories.weights[entry]
                workspace.items.flags[item] = 1
            for scorer in range(len(trend_scales)):
                trend_scales[scorer, lane] = histories.trend_scales[scorer, row]
            for item in seen.indices[seen.indptr[row] : seen.indptr[row + 1]]:
                workspace.seen_masks[item] |= 1 << lane
                workspace.items.flags[item] = 1
        initial_items = workspace.items.nodes[: _collect_flagged(workspace.items)].copy()
        reached_count = _compute_terms(users, items, parameters, workspace)
        if len(parameters.trending_items):
            for item in parameters.trending_items:
                workspace.items.flags[item] = 1
            reached_count = _collect_flagged(workspace.items)
        _write_top_k(workspace, reached_count, parameters, trend_scales, item_order, rows, out_items, out_scores)
        for scorer in range(len(trend_scales)):
            readout = _get_readout(parameters, trend_scales, scorer)
            if out_ranks.size:
                _write_ranks(workspace, reached_count, readout, rows, seen, test_items, out_ranks[scorer])
            if out_requested.size:
                _write_scores(workspace.terms, readout, rows, items_to_score, out_requested[scorer])
        for n in range(len(workspace.terms)):
            term, is_initial = workspace.terms[n], n == 0 and not len(parameters.fold_coefficients)
            for item in initial_items if is_initial else workspace.items.nodes[:reached_count]:
                store_vector(term, item, broadcast(0))
        for item in initial_items:
            workspace.seen_masks[item] = 0
        workspace.users.flags[:] = 0
        workspace.items.flags[:] = 0


@jit_kernel
def sum_cosines(items: Adjacency, user_count: int, lists: Array, out: Array) -> None:
    """Set `out[row, r]` to the sum of the cosine similarities between `lists[row, r]` and the items before it."""
    (indptr, indices), sums = items, np.zeros(user_count)
    for row in range(len(lists)):
        list_items = lists[row][lists[row] >= 0]
        for index, item in enumerate(list_items):
            weight, total = 1 / np.sqrt(max(np.float64(indptr[item + 1] - indptr[item]), 1.0)), 0.0
            for edge in range(indptr[item], indptr[item + 1]):
                total += sums[indices[edge]]
                sums[indices[edge]] += weight
            out[row, index] = total * weight
        for item in list_items:
            for edge in range(indptr[item], indptr[item + 1]):
                sums[indices[edge]] = 0
