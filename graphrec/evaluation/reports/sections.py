"""The sections of an evaluation report: the summary, then the tables and plots that support it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from graphrec.common.rows import Rows, format_cell, group_rows
from graphrec.evaluation import significance
from graphrec.evaluation.metrics import METRICS
from graphrec.evaluation.reports import plots
from graphrec.evaluation.reports.families import MethodFamily, group_families
from graphrec.evaluation.reports.glossary import METRIC_DEFINITIONS, TERM_DEFINITIONS, format_column_label
from graphrec.evaluation.reports.page import ListItem, ReportData, Section
from graphrec.evaluation.reports.plots import Line
from graphrec.evaluation.reports.summary import (
    build_summary_sections,
    get_first_k_rows,
    get_primary_metric,
    get_split_noun,
    sort_by_metric,
)

DIVERSITY_METRICS = ("coverage", "hamming", "intra_similarity")


def build_evaluation_sections(result: ReportData) -> Iterator[Section]:
    metric = get_primary_metric(result)
    yield from build_summary_sections(result)
    yield _build_results_section(result, metric)
    if len(result.tables["splits"]) > 1:
        yield _build_per_split_section(result, metric)
    if "known_and_unknown" in result.tables:
        yield from _build_user_group_sections(result, metric)
    if "comparisons" in result.tables:
        yield _build_comparison_section(result)
    yield build_glossary_section(result.settings["metrics"])
    yield from build_trade_off_sections(result, metric)
    yield from build_sweep_sections(result)
    yield from build_analysis_sections(result, metric)
    text = "Unknown users and items have a test edge but no training edge. They count in every mean."
    yield Section(f"The size of each {get_split_noun(result)}", text, table=result.tables["splits"])
    yield build_settings_section(result.settings)


def label_columns(rows: Rows) -> Rows:
    return Rows({format_column_label(name): cell for name, cell in row.items()} for row in rows)


def _order_columns(result: ReportData, rows: Iterable[dict[str, Any]], metric: str) -> Rows:
    """Put `metric` right after the method, where it is visible on a phone. Keep the K column only if K varies."""
    first = ["method", "k", metric] if len(result.settings["k"]) > 1 else ["method", metric]
    return label_columns(
        Rows(
            {name: row[name] for name in (*first, *row) if name in row and (name in first or name != "k")}
            for row in rows
        )
    )


def _sort_within_k(rows: Rows, metric: str) -> Iterator[dict[str, Any]]:
    for k_rows in group_rows(rows, "k").values():
        yield from sort_by_metric(k_rows, metric) if metric in k_rows.columns else k_rows


def _build_results_section(result: ReportData, metric: str) -> Section:
    count, noun = len(result.tables["splits"]), get_split_noun(result)
    text = f"Sorted by {metric}, best first. Higher is better, except where a column says otherwise."
    if count > 1:
        text += f" Each value is the mean of the {count} {noun}s."
    if "sample_users" in result.settings["options"]:
        text += " Brackets are 95% intervals, and coverage is a lower bound."
    cells = {(row["method"], row["k"]): row for row in result.readable()}
    if any("±" in str(row[name]) for row in cells.values() for name in result.settings["metrics"]):
        text += f" After ± comes the standard deviation between {noun}s."
    rows = (cells[row["method"], row["k"]] for row in _sort_within_k(result.tables["summary"], metric))
    return Section("Results", f"{text} Wide tables scroll sideways.", table=_order_columns(result, rows, metric))


def _build_per_split_section(result: ReportData, metric: str) -> Section:
    noun, runs = get_split_noun(result), get_first_k_rows(result, "runs")
    by_method = group_rows(runs, "method")
    table = Rows(
        {"method": row["method"]} | {f"{noun} {run['split']}": run[metric] for run in by_method[row["method"],]}
        for row in sort_by_metric(get_first_k_rows(result), metric)
    )
    text = f"The {format_column_label(metric)} of each {noun}."
    if noun == "window":
        text += " A window is a time interval, predicted from all that came before it. The first is the oldest."
    chart = plots.plot_lines(build_best_lines(result, runs, metric), [("split", metric)], noun)
    return Section(f"{noun.capitalize()} by {noun}", text, chart, table)


def _build_user_group_sections(result: ReportData, metric: str) -> Iterator[Section]:
    fallback_note = "They get the fallback list of best sellers, unless a method has its own answer for them."
    texts = {
        "known": "These users have a training edge, so their lists can be personal.",
        "unknown": f"These users have no training edge. {fallback_note if result.settings['fallback'] else ''}",
    }
    means = f" The values are means over the {get_split_noun(result)}s." if len(result.tables["splits"]) > 1 else ""
    for (group,), rows in sorted(group_rows(result.tables["known_and_unknown"], "group").items()):
        ungrouped = (
            {name: cell for name, cell in row.items() if name != "group"} for row in _sort_within_k(rows, metric)
        )
        yield Section(
            f"{group.capitalize()} users", texts[group] + means, table=_order_columns(result, ungrouped, metric)
        )


def _build_comparison_section(result: ReportData) -> Section:
    baseline = result.settings["baseline"]
    table = Rows(
        {
            "method": test["method"],
            "metric": format_column_label(test["metric"]),
            "verdict": significance.get_verdict(test),
        }
        | {name: test[name] for name in ("difference", "low", "high", "p", "k", "users")}
        for test in result.tables["comparisons"]
    )
    text = (
        f"Each method minus {baseline}, user by user. The 95% interval runs from low to high, and is widened for the "
        "number of comparisons (Bonferroni). A method is better or worse only if its interval leaves out 0."
    )
    return Section(f"Against {baseline}", text, table=table)


def build_glossary_section(metrics: Iterable[str]) -> Section:
    points = [ListItem(f"{term}:", meaning) for term, meaning in TERM_DEFINITIONS.items()]
    for name in metrics:
        direction = "Lower" if METRICS[name].is_lower_better else "Higher"
        points.append(ListItem(f"{name}:", f"{METRIC_DEFINITIONS[name]} {direction} is better."))
    return Section("What the terms and metrics mean", points=points)


def build_settings_section(settings: dict[str, Any]) -> Section:
    user_count, item_count, edge_count = (settings[name] for name in ("users", "items", "edges"))
    values = settings | {"mean user degree": edge_count / user_count, "mean item degree": edge_count / item_count}
    values |= {"density": edge_count / user_count / item_count, "graphrec": version("graphrec")}
    sweeps = values.pop("sweeps")
    rows = Rows()
    for name, value in values.items():
        if isinstance(value, dict):
            rows += ({"setting": f"{name}: {key}", "value": entry} for key, entry in value.items() if key not in sweeps)
        else:
            rows.append({"setting": name, "value": str(value) if name == "seed" else format_cell(value)})
    return Section("Data and settings", "The checksum is SHA-256 over the distinct pairs of ids.", table=rows)


def build_best_lines(result: ReportData, table: Rows, accuracy: str) -> list[Line]:
    """Return a line of `table` for each family, at the family's best setting for the metric `accuracy`."""
    by_method, summary = group_rows(table, "method"), get_first_k_rows(result)
    best = [(family.find_best_label(summary, accuracy), family.style) for family in group_families(result.settings)]
    return [Line(method, style, by_method[method,]) for method, style in best]


def build_trade_off_sections(
    result: ReportData, accuracy: str, title: str = "Accuracy against variety"
) -> Iterator[Section]:
    diversity = [name for name in DIVERSITY_METRICS if name in result.settings["metrics"] and name != accuracy]
    if not diversity:
        return
    families = group_families(result.settings)

    def build_line(family: MethodFamily) -> Line:
        rows = family.select_rows(get_first_k_rows(result))
        if len(family.varied_parameters) > 1:
            return Line(
                family.name, family.style, plots.find_pareto_front(rows, accuracy, diversity[0]), is_connected=False
            )
        return Line(family.name, family.style, rows, label_column=next(iter(family.varied_parameters), None))

    text = f"More varied lists often cost accuracy. These are lists of {result.settings['k'][0]}."
    if any(len(family.varied_parameters) == 1 for family in families):
        text += " A line joins the settings of one method, and the numbers beside it are its parameter."
    if any(len(family.varied_parameters) > 1 for family in families):
        text += f" Of a grid, only the settings that none beats on both {accuracy} and {diversity[0]} are drawn."
    yield Section(
        title, text, plots.plot_lines(list(map(build_line, families)), [(name, accuracy) for name in diversity])
    )


def build_sweep_sections(result: ReportData, prefix: str = "") -> Iterator[Section]:
    metrics, ks = result.settings["metrics"], result.settings["k"]
    by_parameter: defaultdict[str, list[MethodFamily]] = defaultdict(list)
    for family in group_families(result.settings):
        if len(family.varied_parameters) == 1:
            by_parameter[family.varied_parameters[0]].append(family)
        elif len(family.varied_parameters) == 2:
            text = f"In lists of {ks[0]}. A star marks the best cell on this test, so that cell's value is optimistic."
            x, y = family.varied_parameters
            yield Section(
                prefix + family.name,
                text,
                plots.plot_heatmaps(family.select_rows(get_first_k_rows(result)), x, y, metrics),
            )
    for parameter, families in by_parameter.items():
        lines = [line for family in families for line in _build_lines_per_k(family, result.tables["summary"])]
        chart = plots.plot_lines(lines, [(parameter, name) for name in metrics])
        yield Section(f"{prefix}The effect of {parameter}", f"In lists of {format_cell(ks)}.", chart)


def _build_lines_per_k(family: MethodFamily, summary: Rows) -> Iterator[Line]:
    """Yield a line of `summary` for each K, in the family's color and with its own marker."""
    by_k = group_rows(family.select_rows(summary), "k")
    if len(by_k) == 1:
        yield Line(family.name, family.style, family.select_rows(summary))
        return
    for ((k,), rows), style in zip(by_k.items(), plots.generate_styles(len(by_k)), strict=True):
        yield Line(f"{family.name}, K = {k}", plots.LineStyle(family.style.color, style.marker), rows)


def build_analysis_sections(result: ReportData, accuracy: str, prefix: str = "") -> Iterator[Section]:
    if "by_k" not in result.tables:
        return
    is_swept = any(family.varied_parameters for family in group_families(result.settings))
    note = f" A method with several settings is drawn at its best {accuracy}." if is_swept else ""
    bucket_note = (
        f"In lists of {result.settings['k'][0]}. Each point is a degree bucket that starts at a power of two.{note}"
    )

    def build_section(
        title: str, text: str, name: str, axes: list[tuple[str, str]], x_label: str | None = None
    ) -> Section:
        table = result.tables[name]
        lines = build_best_lines(result, table, accuracy)
        if name == "recommended_degrees":
            test_rows = [{**row, "share": row["probe_share"]} for row in lines[0].rows]
            lines.append(Line("test edges", plots.NEUTRAL_STYLE, test_rows))
        return Section(prefix + title, text, plots.plot_lines(lines, axes, x_label), table, is_table_collapsed=True)

    curves = [("k", name) for name in result.settings["metrics"] if not METRICS[name].is_rank_based]
    if {("k", "precision"), ("k", "recall")} <= set(curves):
        curves.insert(0, ("recall", "precision"))
    if curves:
        yield build_section("Shorter and longer lists", f"Each point is one list length, K.{note}", "by_k", curves)
    user_label, item_label = "items that the user has", "users that the item has"
    for title, name, metrics, x_label in (
        ("Accuracy for light and heavy users", "by_user_activity", ["precision", "recall", "ndcg"], user_label),
        ("Accuracy for rare and popular items", "by_item_degree", ["recall_micro", "ranking_score"], item_label),
        ("The share of the lists that goes to rare and popular items", "recommended_degrees", ["share"], item_label),
    ):
        yield build_section(title, bucket_note, name, [("degree_from", metric) for metric in metrics], x_label)
    table = result.tables["expertise_by_activity"]
    chart = plots.plot_expertise({name: rows for (name,), rows in group_rows(table, "expertise").items()})
    text = (
        "The ExTrA methods give more weight to users with high expertise, which they measure in these ways. "
        "The line is the median, and the band holds the middle 80% of users, on the first split."
    )
    yield Section("Expertise of light and heavy users", text, chart, table, is_table_collapsed=True)
