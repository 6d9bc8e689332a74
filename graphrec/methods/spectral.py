"""Frequency responses of the spectral filters: the gain at each eigenvalue w in [0, 1]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats

# Functions of (w / cutoff) ^ steepness. Each is increasing and concave, and is 0 at 0.
FILTER_SHAPES: dict[str, Callable[[Any], Any]] = {
    "hill": lambda t: t / (1 + t),  # with steepness 1, the shape of ridge regression and EASE
    "heat": lambda t: -np.expm1(-t),
    "log": np.log1p,
}


@dataclass(frozen=True)
class FrequencyResponse:
    """f(w) = shape((w / cutoff) ^ steepness) · (1 − fade · w)."""

    shape: str
    cutoff: float
    steepness: float
    fade: float

    def __call__(self, w: Floats) -> Floats:
        gain: Floats = FILTER_SHAPES[self.shape]((w / self.cutoff) ** self.steepness) * (1 - self.fade * w)
        return gain

    def compute_chebyshev_coefficients(self, order: int) -> Floats:
        """Return the coefficients of T_0 … T_order in 2w − 1 that interpolate f at the Chebyshev points."""

        def compute_gain(x: Any) -> Any:
            return self((x + 1) / 2)

        return np.asarray(np.polynomial.chebyshev.chebinterpolate(compute_gain, order))
