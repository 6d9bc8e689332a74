"""The summary of an evaluation report: the best method, its lead over the others, and the caveats."""

import math
from collections.abc import Iterator
from typing import Any

from graphrec.common.rows import Rows, format_cell, group_rows
from graphrec.evaluation import significance
from graphrec.evaluation.metrics import METRICS, get_signed_value
from graphrec.evaluation.reports.families import group_families, parse_evaluated_methods
from graphrec.evaluation.reports.glossary import METRIC_DEFINITIONS, format_column_label
from graphrec.evaluation.reports.page import ListItem, ReportData, Section

# The first evaluated one is the primary metric. Per-user metrics come first, because they give an interval.
_PER_USER_ACCURACY_METRICS = ("ndcg", "recall", "precision", "map", "mrr", "hit_rate", "auc", "ranking_score")
ACCURACY_METRICS = (*_PER_USER_ACCURACY_METRICS, "f1", "recall_micro")
BEST_SELLERS = {"trending": "the recent best sellers", "popular": "the all-time best sellers"}
_MIN_UNKNOWN_SHARE = 0.05  # a smaller share of unknown users or items barely changes a mean
_LOW_COVERAGE_SHARE = 0.1  # of the catalog


def get_primary_metric(result: ReportData) -> str:
    metrics: list[str] = result.settings["metrics"]
    return next((name for name in ACCURACY_METRICS if name in metrics), metrics[0])


def get_first_k_rows(result: ReportData, table: str = "summary") -> Rows:
    return Rows(row for row in result.tables[table] if row["k"] == result.settings["k"][0])


def sort_by_metric(rows: Rows, metric: str) -> Rows:
    """Return `rows` sorted by `metric`, best first."""
    return Rows(sorted(rows, key=lambda row: -get_signed_value(row, metric)))


def get_split_noun(result: ReportData) -> str:
    return "window" if result.settings["split"].startswith("next") else "split"


def build_summary_sections(result: ReportData) -> Iterator[Section]:
    metric = get_primary_metric(result)
    rows = sort_by_metric(get_first_k_rows(result), metric)
    yield _build_conclusion(result, rows, metric)
    if caveats := [*_iter_data_caveats(result), *_iter_winner_caveats(result, rows[0], metric)]:
        yield Section("Caveats", points=caveats)


def _build_conclusion(result: ReportData, rows: Rows, metric: str) -> Section:
    winner, k = rows[0], result.settings["k"][0]
    name = winner["method"]
    score = f"{format_cell(winner[metric])} on {format_column_label(metric)}, in lists of {k}"
    if metric not in ACCURACY_METRICS:
        return Section("No accuracy was measured", "Add ndcg to --metrics to learn which method to choose.")
    if len(rows) == 1:
        return Section(f"Only {name} was evaluated", f"It scores {score}. Name more methods to compare them.")
    if winner[metric] == rows[-1][metric]:
        return Section("No method is ahead", f"All of them score {score}.")
    tests = _run_winner_tests(result, name, metric)
    points = [
        _describe_lead(winner, other, role, metric, tests.get(other["method"]))
        for other, role in _select_comparison_rows(result, rows)
    ]
    text = f"It has the best score of the {len(rows)} evaluated: {score}."
    if tie_count := sum(significance.get_verdict(test) != significance.BETTER for test in tests.values()):
        text += f" It is not clearly ahead of {tie_count} of the others, so speed or diversity may decide instead."
    weighting = ""
    if tests and len(result.tables["splits"]) > 1:
        noun = get_split_noun(result)
        weighting = f"A score counts each {noun} once and a lead each user once, so a lead can differ from the gap."
    points.append(ListItem(f"What is {metric}?", METRIC_DEFINITIONS[metric], weighting))
    return Section(f"Choose {name}", text, points=points)


def _run_winner_tests(result: ReportData, winner: str, metric: str) -> dict[str, dict[str, Any]]:
    """Test `winner` against each other method. It was selected from all of them, so the correction counts all."""
    if not METRICS[metric].is_per_user:
        return {}
    k, means = result.settings["k"][0], result.user_means
    others = (label for label in result.settings["methods"] if label != winner)
    differences = {(label, k, metric): means[winner, k][metric] - means[label, k][metric] for label in others}
    return {test["method"]: test for test in significance.run_paired_tests(differences)}


def _find_popularity_baseline(result: ReportData) -> tuple[list[str], str]:
    """Return the labels and the description of the popularity baseline; both are empty if none was evaluated."""
    methods = parse_evaluated_methods(result.settings)
    for name, description in BEST_SELLERS.items():
        if labels := [label for label, method in methods.items() if method.name == name]:
            return labels, description
    return [], ""


def _select_comparison_rows(result: ReportData, rows: Rows) -> list[tuple[dict[str, Any], str]]:
    """Return the `rows` to compare with the first, each with a description of its role."""
    winner, *others = rows
    family = next(family for family in group_families(result.settings) if winner["method"] in family.members)
    roles = {others[0]["method"]: ["the next best"]}
    if other_family_row := next((row for row in others if row["method"] not in family.members), None):
        roles.setdefault(other_family_row["method"], ["the best other method"])
    labels, description = _find_popularity_baseline(result)
    if baseline := next((row for row in others if row["method"] in labels), None):
        roles.setdefault(baseline["method"], []).append(description)
    return [(row, " and ".join(roles[row["method"]])) for row in others if row["method"] in roles]


def _describe_lead(
    winner: dict[str, Any], other: dict[str, Any], role: str, metric: str, test: dict[str, Any] | None
) -> ListItem:
    opponent = f"{other['method']} ({role}, at {format_cell(other[metric])})"
    if test is None or math.isnan(test["low"]):
        gap = format_cell(abs(winner[metric] - other[metric]))
        return ListItem(
            "Untested lead", f"of {gap} over {opponent}.", "An interval needs a per-user metric and many users."
        )
    sign = -1 if METRICS[metric].is_lower_better else 1
    low, high = sorted(sign * test[end] for end in ("low", "high"))
    label, interpretation = {
        significance.BETTER: ("Clear lead", "It is above 0, so the lead is unlikely to be chance."),
        significance.UNCLEAR: ("Uncertain lead", "It includes 0, so the lead may be chance."),
        significance.WORSE: ("No lead", "It is below 0, so the other is ahead when each user counts once."),
    }[significance.get_verdict(test)]
    return ListItem(
        label,
        f"over {opponent}: {sign * test['difference']:+.4f} for the average user.",
        f"95% interval {low:+.4f} to {high:+.4f}, from {test['users']:,} users. {interpretation}",
    )


def _iter_data_caveats(result: ReportData) -> Iterator[ListItem]:
    splits, settings = result.tables["splits"], result.settings
    scope = f", summed over the {len(splits)} {get_split_noun(result)}s" if len(splits) > 1 else ""
    effects = {
        "users": "A method has no history to go on for them. They count in every mean, and are shown apart below.",
        "items": "No method can score them from other users' edges, which lowers the scores.",
    }
    for side, effect in effects.items():
        unknown_count, total = (sum(row[f"{part}_{side}"] for row in splits) for part in ("unknown", "probe"))
        if unknown_count >= _MIN_UNKNOWN_SHARE * total:
            count_text = (
                f"{unknown_count:,} of the {total:,} {side} in the test have no edge in the training data{scope}."
            )
            yield ListItem(f"{unknown_count / total:.0%} of the {side} are unknown.", f"{count_text} {effect}")
    if sample := settings["options"].get("sample_users"):
        text = "Brackets are 95% intervals. Coverage counts the sampled lists only, so it is a lower bound."
        yield ListItem(f"The metrics are estimates from at most {sample} users.", text)
    if settings["split"].startswith("random") or "-fold" in settings["split"]:
        text = "Methods learn from events later than those they predict. If your data has dates, trust --split next."
        yield ListItem("The split is random.", text)
    if not _find_popularity_baseline(result)[0]:
        text = "Add -m trending, or -m popular if the data has no dates, to see whether a method beats them."
        yield ListItem("The best sellers were not evaluated.", text)


def _iter_winner_caveats(result: ReportData, winner: dict[str, Any], metric: str) -> Iterator[ListItem]:
    name, noun = winner["method"], get_split_noun(result)
    family = next(family for family in group_families(result.settings) if name in family.members)
    if family.varied_parameters:
        text = "Its score is therefore optimistic. `graphrec tune` selects on separate validation edges."
        yield ListItem(f"The winner is the best of {len(family.members)} settings tried on this same test.", text)
    splits = group_rows(get_first_k_rows(result, "runs"), "split").values()
    win_count = sum(_is_best(name, rows, metric) for rows in splits)
    if win_count < len(splits):
        yield ListItem(f"It is first in {win_count} of the {len(splits)} {noun}s.", f"Each {noun} is shown below.")
    if "known_and_unknown" in result.tables:
        known = Rows(row for row in get_first_k_rows(result, "known_and_unknown") if row["group"] == "known")
        if metric in known.columns and not _is_best(name, known, metric):
            yield ListItem(
                "Another method is first among known users:", f"{sort_by_metric(known, metric)[0]['method']}."
            )
    items = result.settings["items"]
    is_counted = "coverage" in winner and "sample_users" not in result.settings["options"]
    if is_counted and winner["coverage"] < _LOW_COVERAGE_SHARE * items:
        yield ListItem(
            "The winner's coverage is low.", f"Its lists hold {winner['coverage']:,.0f} of the {items:,} items."
        )


def _is_best(method: str, rows: Rows, metric: str) -> bool:
    values = {row["method"]: get_signed_value(row, metric) for row in rows}
    return values[method] >= max(values.values())
