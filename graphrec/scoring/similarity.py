"""Build the item-item matrix of `spectral`, or of a method with `neighbors`. See docs/reference/methods.md."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np

from graphrec.common.arrays import Floats, Ints, safe_power
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions
from graphrec.errors import InputError
from graphrec.methods.spec import Method
from graphrec.methods.spectral import FrequencyResponse
from graphrec.scoring.diffusion import RoundOperator
from graphrec.scoring.kernels.float32 import is_product_in_range
from graphrec.scoring.neighbors import MAX_FAN_OUT, NeighborMatrix
from graphrec.scoring.spectral import Eigenpairs, LowRank, Product, compute_top_eigenpairs
from graphrec.scoring.top_k import select_top_k
lazy from graphrec.scoring.kernels.knn import CompiledBackend

SHRINKAGE = 0.6  # see `DenseBackend.truncate_rows`
MAX_DENSE_EDGES = 200_000  # up to this, and `MAX_FAN_OUT` items, dense arrays take less time than importing numba


class SimilarityBuilder:
    """Builds matrices for `data`. Set `always_compile` when there are enough of them to amortize importing numba."""

    def __init__(self, data: Interactions, thread_count: int, always_compile: bool = False) -> None:
        self._data, self._thread_count, self._always_compile = data, thread_count, always_compile
        self._eigenpair_cache: dict[Hashable, Eigenpairs] = {}  # one entry, shared by settings that differ in time

    @cached_property
    def _backend(self) -> DenseBackend | CompiledBackend:
        if not self._always_compile and len(self._data.items) <= MAX_FAN_OUT and len(self._data) <= MAX_DENSE_EDGES:
            return DenseBackend(self._data)
        return CompiledBackend(self._data, self._thread_count)

    def build_matrices(
        self, methods: Sequence[Method], operator: RoundOperator, momentum: Floats
    ) -> list[Callable[[], NeighborMatrix]]:
        """Return a function that gives the matrix of each of `methods`, which must have the same `basis_key`.

        Several `spectral` settings are finished on demand, and only the most recently used matrix stays in memory.
        """
        first, ones = methods[0], np.ones(len(momentum))
        source, relay, target = operator.source, operator.relay, operator.target
        for method in methods:
            if not is_product_in_range(source, relay, target, momentum, *self._compute_degree_scales(method)):
                raise InputError(
                    f"The weights of {method} span too wide a range for a float32 item-item matrix. "
                    "Use smaller exponents."
                )
        if first.walk.shape:
            build_matrix = self._prepare_spectral(first, operator, momentum, overwrite=len(methods) == 1)
            if len(methods) > 1:
                get_matrix = lru_cache(maxsize=1)(lambda index: build_matrix(methods[index]))
                return [partial(get_matrix, index) for index in range(len(methods))]
            matrix = build_matrix(first)
        else:
            pruned = self._backend.prune_round(source, relay, target * momentum, first.candidate_count, ones)
            matrix = self._backend.truncate_rows(pruned, first.candidate_count, 0, ones, overwrite=True)
        return [lambda: matrix] * len(methods)

    def _compute_degree_scales(self, method: Method) -> list[Floats]:
        """Return the row and column scales that `spectral` applies to f(P). A one-round method has none."""
        exponents = [-method.values["pre"], method.values["post"]] if method.walk.shape else []
        return [safe_power(self._data.item_degree, exponent) for exponent in exponents]

    def _prepare_spectral(
        self, first: Method, operator: RoundOperator, momentum: Floats, overwrite: bool
    ) -> Callable[[Method], NeighborMatrix]:
        backend, pairs = self._backend, self._get_eigenpairs(first, operator)
        pruned = backend.prune_round(operator.source, operator.relay, operator.target, first.candidate_count, momentum)

        @lru_cache(maxsize=1)  # shared by settings that differ only in `post` or `neighbors`
        def apply_filter(response: FrequencyResponse, pre: float) -> NeighborMatrix:
            row_scale = safe_power(self._data.item_degree, -pre)
            return backend.add_low_rank(pruned, pairs.approximate_filter(response), row_scale, momentum, overwrite)

        def build_matrix(method: Method) -> NeighborMatrix:
            filtered = apply_filter(method.frequency_response, method.values["pre"])
            _, column_scale = self._compute_degree_scales(method)
            return backend.truncate_rows(filtered, int(method.values["neighbors"]), SHRINKAGE, column_scale, overwrite)

        return build_matrix

    def _get_eigenpairs(self, method: Method, operator: RoundOperator) -> Eigenpairs:
        key = method.weights_key, (rank := int(method.values["rank"]))
        if key not in self._eigenpair_cache:
            self._eigenpair_cache.clear()
            product = self._backend.create_product(operator.source, operator.relay)
            self._eigenpair_cache[key] = compute_top_eigenpairs(
                product, len(self._data.items), rank, self._thread_count
            )
        return self._eigenpair_cache[key]


class DenseBackend:
    """The build steps on dense arrays, for at most `MAX_FAN_OUT` items. It is the reference for `CompiledBackend`.

    Weight arrays are in index order. With `overwrite`, a step may reuse the memory of `matrix`, which invalidates it.
    """

    def __init__(self, data: Interactions) -> None:
        self._data = data

    def create_product(self, item_weights: Floats, relay: Floats) -> Product:
        """Return the product with P, the symmetric round whose source and target are both `item_weights`."""
        operator = RoundOperator(item_weights, relay, item_weights)
        return lambda columns, out: np.copyto(out, operator.multiply_columns(self._data, columns))

    def prune_round(self, source: Floats, relay: Floats, target: Floats, k: int, preference: Floats) -> NeighborMatrix:
        """Return W[j, i] for the top `k` items i ≠ j of each row j by W[j, i] · preference(i). Rows are unsorted."""
        edges, rows = self._data.matrix, []
        dense = source[:, None] * (edges.T @ (edges * relay[:, None]).tocsr()).toarray() * target
        np.fill_diagonal(dense, 0)
        for scores in dense:
            keys = (scores * preference).astype(np.float32)
            best = select_top_k(keys, min(k, max(1, int(np.count_nonzero(keys)))))
            best = best[keys[best] > 0]
            rows.append((best, scores[best]))
        return _stack_rows(rows)

    def add_low_rank(
        self, matrix: NeighborMatrix, low_rank: LowRank, row_scale: Floats, column_scale: Floats, overwrite: bool
    ) -> NeighborMatrix:
        """Return row_scale(j) · f(P)[j, i] · column_scale(i) on the sparsity pattern of `matrix`, a pruned P."""
        rows, columns = matrix.pattern.row_indices, matrix.indices
        correction = ((low_rank.vectors * low_rank.gains) @ low_rank.vectors.T)[rows, columns]
        scores = row_scale[rows] * (low_rank.slope * matrix.scores + correction) * column_scale[columns]
        return matrix._replace(scores=scores.astype(np.float32))

    def truncate_rows(
        self, matrix: NeighborMatrix, k: int, shrinkage: float, column_scale: Floats, overwrite: bool
    ) -> NeighborMatrix:
        """Keep the `k` entries of largest magnitude in each row, and sort them by descending score.

        Kept entries are soft-thresholded by `shrinkage` times the row's largest dropped magnitude, which smooths the
        cutoff. `column_scale` is applied afterward, so it does not affect which entries are kept.
        """
        rows = []
        for item in range(len(column_scale)):
            items, scores = matrix.get_row(item)
            by_magnitude = np.lexsort([items, -np.abs(scores)])
            kept, threshold = by_magnitude[:k], shrinkage * np.abs(scores[by_magnitude[k:]]).max(initial=0)
            items, scores = items[kept], scores[kept] - np.sign(scores[kept]) * threshold
            scores = scores * column_scale[items].astype(np.float32)
            order = np.lexsort([items, -scores])
            rows.append((items[order], scores[order]))
        return _stack_rows(rows)


def _stack_rows(rows: list[tuple[Ints, Floats]]) -> NeighborMatrix:
    items, scores = zip(*rows, strict=True)
    return NeighborMatrix.from_rows(CsrIndex.from_rows(items), np.concatenate(scores))
