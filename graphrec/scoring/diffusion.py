"""The linear algebra of diffusion, in float64 scipy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import diags_array
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from graphrec.common.arrays import Floats
from graphrec.data.csr import CsrIndex
from graphrec.data.interactions import Interactions


@dataclass(frozen=True, eq=False)
class RoundOperator:
    """One round, item → user → item: W[j, i] = source(j) · Σ_v a_vj · relay(v) · a_vi · target(i)."""

    source: Floats
    relay: Floats
    target: Floats

    def multiply_columns(self, data: Interactions, columns: Floats) -> Floats:
        """Return W · `columns` on the graph `data`. `columns` is a vector or a matrix, with one row per item."""
        shape = (-1, 1) if columns.ndim == 2 else (-1,)
        user_values = self.relay.reshape(shape) * (data.matrix @ (self.target.reshape(shape) * columns))
        product: Floats = self.source.reshape(shape) * (data.matrix.T @ user_values)
        return product

    def compute_norm(self, data: Interactions) -> float:
        """Return the largest eigenvalue of a symmetric W, or 1 if W is zero. A fixed start makes it deterministic."""

        def multiply_vector(vector: Any) -> Any:
            return self.multiply_columns(data, vector)

        ones = np.ones(len(data.items))
        if len(ones) == 1 or not multiply_vector(ones).any():
            return float(multiply_vector(ones)[0]) or 1.0
        operator = LinearOperator((len(ones), len(ones)), matvec=multiply_vector, dtype=np.float64)
        return float(eigsh(operator, 1, v0=ones, tol=1e-8, ncv=min(10, len(ones)), return_eigenvectors=False)[0])


@dataclass(frozen=True, eq=False)
class Basis(RoundOperator):
    """A three-term recurrence in W, for a history row vector x.

    T_0 = start ∘ x, and T_n = a·T_{n−1} W + b·T_{n−1} + c·T_{n−2} for each row (a, b, c) of `steps`.
    """

    start: Floats
    steps: Floats


class SparseDiffusion:
    """Evaluates a `Basis` for blocks of histories, with W factored into two sparse matrices."""

    def __init__(self, data: Interactions, basis: Basis) -> None:
        self._basis = basis
        self._to_users = (diags_array(basis.source) @ data.matrix.T).tocsr()
        self._to_items = (diags_array(basis.relay) @ data.matrix @ diags_array(basis.target)).tocsr()

    def apply_round(self, rows: Any) -> Floats:
        """Return `rows` · W as a dense array. `rows` may be sparse or dense."""
        product = rows @ self._to_users @ self._to_items
        dense: Floats = product if isinstance(product, np.ndarray) else product.toarray()
        return dense

    def compute_terms(self, histories: CsrIndex, weights: Floats | None = None) -> list[Floats]:
        """Return T_0, T_1, …, each with one row per history. `weights` aligns with `histories.indices`."""
        start = histories.to_matrix(len(self._basis.start), weights) @ diags_array(self._basis.start)
        terms: list[Floats] = [start.toarray()]
        for n, (a, b, c) in enumerate(self._basis.steps):
            term = self.apply_round(terms[-1] if n else start)
            terms.append(term if (a, b, c) == (1, 0, 0) else a * term + b * terms[-1] + (c * terms[-2] if c else 0))
        return terms
