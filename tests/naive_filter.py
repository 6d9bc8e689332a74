"""A dense reference for the method `filter`, at one set of hyperparameters."""

import numpy as np
from naive import safe_power

EXPONENTS = "a=0.3,b=0.45,pre=0.2,post=-0.1"
FILTER = f"filter:{EXPONENTS},cutoff=0.2,steepness=2,order=48"


def compute_dense_transfer(naive, f, expertise="none"):
    """The transfer matrix D^post f(P) D^-pre."""
    x = (
        (safe_power(naive.ku, -0.45) * safe_power(naive.compute_expertise(expertise), 0.25))[:, None]
        * naive.a
        * safe_power(naive.ki, -0.3)
    )
    w, vectors = np.linalg.eigh(x.T @ x)
    w = np.clip(w / (w.max() or 1), 0, 1)
    return safe_power(naive.ki, -0.1)[:, None] * (vectors * f(w) @ vectors.T) * safe_power(naive.ki, -0.2)


def compute_hill_response(w):
    return w**2 / (w**2 + 0.04)
