"""Paired significance tests between methods, over users."""

from collections.abc import Mapping
from typing import Any

import numpy as np
lazy from scipy.special import stdtr, stdtrit

from graphrec.common.arrays import Floats
from graphrec.common.rows import Rows
from graphrec.evaluation.metrics import METRICS

SIGNIFICANCE_LEVEL = 0.05
BETTER, WORSE, UNCLEAR = "better", "worse", "no clear difference"


def run_paired_tests(differences: Mapping[tuple[str, int, str], Floats]) -> Rows:
    """Run a paired t-test for each (method, K, metric) in `differences`, which holds per-user differences.

    The 95% intervals and the p-values are Bonferroni-corrected, so an interval excludes 0 exactly when p < 0.05.
    """

    rows = Rows()
    for (method, k, metric), user_differences in differences.items():
        values = user_differences[~np.isnan(user_differences)]
        n = len(values)
        mean = float(values.mean()) if n else float("nan")
        margin = p = float("nan")
        if n > 1:
            error = float(values.std(ddof=1) / np.sqrt(n))
            margin = error * float(stdtrit(n - 1, 1 - SIGNIFICANCE_LEVEL / 2 / len(differences)))
            p = min(1.0, 2 * float(stdtr(n - 1, -abs(mean) / error)) * len(differences)) if error else float(mean == 0)
        statistics = {
            "difference": mean,
            "low": mean - margin,
            "high": mean + margin,
            "p": p,
            "significant": p < SIGNIFICANCE_LEVEL,
        }
        rows.append({"method": method, "k": k, "metric": metric, "users": n} | statistics)
    return rows


def get_verdict(test: Mapping[str, Any]) -> str:
    """Return BETTER, WORSE or UNCLEAR for `test`, a row from `run_paired_tests`."""
    if not test["significant"]:
        return UNCLEAR
    is_lower = test["difference"] < 0
    return BETTER if is_lower == METRICS[test["metric"]].is_lower_better else WORSE
