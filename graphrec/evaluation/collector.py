"""Collect each ranking's metrics, and their breakdowns by user group and degree, into an `Evaluation`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphrec.common.arrays import Floats, Ints, compute_degree_buckets, sorted_contains
from graphrec.common.rows import Rows
from graphrec.evaluation.metrics import METRICS, RankingMetrics, Ratio
from graphrec.evaluation.prepared_split import PreparedSplit
from graphrec.evaluation.results import USER_GROUP_TABLE, Evaluation, average_rows
from graphrec.methods.expertise import EXPERTISE_MEASURES
from graphrec.scoring.fitter import Fitter
from graphrec.scoring.query import Ranking

_Z_SCORE_95 = 1.96
type Row = dict[str, Any]


class ResultCollector:
    def __init__(self, ks: Sequence[int], metrics: Sequence[str], has_analyses: bool, has_intervals: bool) -> None:
        self._ks, self._metrics = ks, metrics
        self._has_analyses, self._has_intervals = has_analyses, has_intervals
        self._rows: defaultdict[str, Rows] = defaultdict(Rows)
        self._user_sums: defaultdict[tuple[str, int], dict[str, Floats]] = defaultdict(dict)  # sum, then count
        self._users: list[str] = []

    def begin_split(self, prepared: PreparedSplit) -> None:
        """Record the sizes of `prepared`, to which the next `add_ranking` calls belong."""
        if not self._rows["splits"]:
            self._users = list(prepared.split.train.users)
            if self._has_analyses:
                self._rows["expertise_by_activity"] += compute_expertise_by_activity(prepared.ranker.fitter)
        self._rows["splits"].append({"split": len(self._rows["splits"]) + 1} | prepared.split.get_counts())

    def add_ranking(self, prepared: PreparedSplit, label: str, ranking: Ranking) -> None:
        metrics, split = prepared.build_scorecard(ranking), len(self._rows["splits"])
        for k in self._ks:
            row: dict[str, Any] = {"method": label, "k": k, "split": split}
            values = {name: metrics.compute_metric(name, k) for name in self._metrics}
            for name, value in values.items():
                row[name] = float(value) if isinstance(value, Ratio) else value
                if isinstance(value, Ratio) and self._has_intervals:
                    margin = _Z_SCORE_95 * value.standard_error
                    row |= {f"{name}_low": row[name] - margin, f"{name}_high": row[name] + margin}
                if isinstance(value, Ratio) and METRICS[name].is_per_user:
                    sums = self._user_sums[label, k].setdefault(name, np.zeros((2, len(self._users))))
                    sums[:, prepared.users] += np.stack([np.nan_to_num(value.user_values), value.denominators > 0])
            self._rows["runs"].append(row)
            self._rows[USER_GROUP_TABLE] += _compute_group_metrics(metrics, values, {"method": label, "k": k})
        if self._has_analyses:
            names = [name for name in self._metrics if not METRICS[name].is_rank_based]
            for k in prepared.ks:
                curve = {name: float(metrics.compute_metric(name, k)) for name in names}
                self._rows["by_k"].append({"method": label, "k": k} | curve)
            for name, breakdown in BREAKDOWNS.items():
                self._rows[name] += ({"method": label} | row for row in breakdown(metrics, self._ks[0]))

    def build_evaluation(self, settings: dict[str, Any]) -> Evaluation:
        order = {label: index for index, label in enumerate(settings["methods"])}
        rows = {
            name: Rows(sorted(table, key=lambda row: (order.get(row.get("method"), 0), row.get("degree_from", 0))))
            for name, table in self._rows.items()
        }
        tables = {"summary": average_rows(rows["runs"], "method", "k", sd_columns=self._metrics)} | rows
        if any(row["group"] == "unknown" for row in rows[USER_GROUP_TABLE]):
            tables[USER_GROUP_TABLE] = average_rows(rows[USER_GROUP_TABLE], "method", "k", "group")
        else:
            del tables[USER_GROUP_TABLE]
        if self._has_analyses:
            tables["by_k"] = average_rows(rows["by_k"], "method", "k")
            tables |= {name: average_rows(rows[name], "method", "degree_from") for name in BREAKDOWNS}
        means = {
            key: {name: Ratio(*sums).user_values for name, sums in self._user_sums[key].items()}
            for key in ((label, k) for label in order for k in self._ks)
        }
        return Evaluation(settings, tables, self._users, means)


def _compute_group_metrics(metrics: RankingMetrics, values: Mapping[str, Ratio | float], key: Row) -> Iterator[Row]:
    """Yield `key` with the ratio metrics in `values`, for the users with a training edge and for those without."""
    is_known = metrics.seen.row_lengths > 0
    ratios = {name: value for name, value in values.items() if isinstance(value, Ratio)}
    for group, users in (("known", is_known), ("unknown", ~is_known)):
        if users.any():
            means = {name: float(ratio.select_users(users)) for name, ratio in ratios.items()}
            yield key | {"group": group, "users": int(users.sum())} | means


def _group_by_degree_bucket(degree: Ints) -> Iterator[tuple[int, Ints]]:
    buckets = compute_degree_buckets(degree)
    for bucket in np.unique(buckets).tolist():
        yield bucket, np.flatnonzero(buckets == bucket)


def compute_metrics_by_user_degree(metrics: RankingMetrics, k: int) -> Iterator[Row]:
    values = {"precision": metrics.precision(k), "recall": metrics.recall(k), "ndcg": metrics.ndcg(k)}
    for bucket, users in _group_by_degree_bucket(metrics.seen.row_lengths):
        means = {name: float(ratio.numerators[users].mean()) for name, ratio in values.items()}
        yield {"degree_from": bucket, "users": len(users)} | means


def compute_metrics_by_item_degree(metrics: RankingMetrics, k: int) -> Iterator[Row]:
    test_items, item_count = metrics.test_items, len(metrics.train.items)
    items = metrics.ranking.items[:, :k]
    pair_keys = np.sort(np.where(items < 0, -1, np.arange(len(items))[:, None] * item_count + items), axis=None)
    is_hit = sorted_contains(pair_keys, test_items.row_indices * item_count + test_items.indices)
    scores = metrics.ranking.ranks / metrics.candidate_counts[test_items.row_indices]
    for bucket, edges in _group_by_degree_bucket(metrics.train.item_degree[test_items.indices]):
        means = {"recall_micro": float(is_hit[edges].mean()), "ranking_score": float(scores[edges].mean())}
        yield {"degree_from": bucket, "probe_edges": len(edges)} | means


def compute_degree_shares(metrics: RankingMetrics, k: int) -> Iterator[Row]:
    """Yield each item-degree bucket's share of the recommendations, and its share of the test edges."""
    list_counts = metrics.count_recommendations(k)
    test_counts = np.bincount(metrics.test_items.indices, minlength=len(metrics.train.items))
    for bucket, items in _group_by_degree_bucket(metrics.train.item_degree):
        share = float(list_counts[items].sum() / max(int(list_counts.sum()), 1))
        test_share = float(test_counts[items].sum() / test_counts.sum())
        yield {"degree_from": bucket, "items": len(items), "share": share, "probe_share": test_share}


def compute_expertise_by_activity(fitter: Fitter) -> Iterator[Row]:
    for name in EXPERTISE_MEASURES:
        expertise = fitter.get_expertise(name).user_expertise
        for bucket, users in _group_by_degree_bucket(fitter.data.user_degree):
            if bucket:
                values = np.quantile(expertise[users], [0.1, 0.5, 0.9]).tolist()
                quantiles = dict(zip(("p10", "median", "p90"), values, strict=True))
                yield {"expertise": name, "degree_from": bucket, "users": len(users)} | quantiles


BREAKDOWNS = {
    "by_user_activity": compute_metrics_by_user_degree,
    "by_item_degree": compute_metrics_by_item_degree,
    "recommended_degrees": compute_degree_shares,
}
