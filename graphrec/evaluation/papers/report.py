"""The report of a reproduction: each claim with its verdict, then the supporting tables and plots."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from graphrec.common.rows import Rows, group_rows
from graphrec.evaluation.metrics import METRICS
from graphrec.evaluation.papers import claims
from graphrec.evaluation.reports import sections
from graphrec.evaluation.reports.page import ListItem, Section
from graphrec.evaluation.reports.sections import build_glossary_section, build_settings_section, label_columns

PAPERS = {
    "ExTrA": 'An, Dong, Yuan and Wang, "Improving Recommendation Diversity by Highlighting the ExTrA Fabricated '
    'Experts". It changes mass diffusion (md), which passes scores from items to users to items, so that "expert" '
    "users pass on more. Its five methods differ in who counts as an expert, and lambda sets the strength.",
    "SED": '"Personalized Recommendation via Suppressing Excessive Diffusion", Mathematical Problems in Engineering, '
    "2017, article 2587069. It holds back popular items, and subtracts similarity that md counts twice.",
}
INFERRED_PARAMETERS_NOTE = ListItem(
    "SED's parameters are inferred.",
    "Our copy of that paper has lost its formulas and tables, so its parameters, its list length and most of its "
    "metrics' names are our reading. The authors' own settings could give other verdicts.",
)


def build_reproduction_sections(
    runs: claims.ReproductionData, titles: Mapping[str, str], is_movielens: bool
) -> Iterator[Section]:
    by_paper = {paper: rows for (paper,), rows in group_rows(runs.tables["claims"], "paper").items()}
    if is_movielens:
        summaries = [_summarize_paper(paper, rows) for paper, rows in by_paper.items()]
        text = "We ran both papers' experiments on MovieLens-100K, a public set of film ratings."
        yield Section("Which of the papers' claims hold", text, points=[*summaries, INFERRED_PARAMETERS_NOTE])
    else:
        text = f"{claims.OTHER_DATA_NOTICE} The tables below show what their experiments give on it."
        yield Section("No claim of the papers can be tested on this file", text, points=[INFERRED_PARAMETERS_NOTE])
    for paper, rows in by_paper.items():
        yield Section(
            f"The claims of {paper}", PAPERS[paper], points=[_describe_claim(row, is_movielens) for row in rows]
        )

    evaluations = runs.evaluations
    measured = {name for evaluation in evaluations.values() for name in evaluation.settings["metrics"]}
    yield build_glossary_section(name for name in METRICS if name in measured)
    for name, rows in runs.tables.items():
        if name != "claims":
            yield Section(titles[name], table=label_columns(Rows(map(_order_columns, rows))))
    for share in ("80%", "20%"):
        yield from sections.build_trade_off_sections(
            evaluations[share], "f1", f"ExTrA: accuracy against variety at {share} training"
        )
    yield from sections.build_sweep_sections(evaluations["80%"], "ExTrA. ")
    yield from sections.build_sweep_sections(evaluations["lengths"], "mdsim2 at five list lengths. ")
    yield from sections.build_analysis_sections(evaluations["sed"], "precision", "SED's protocol. ")
    yield build_settings_section(evaluations["80%"].settings)


def _summarize_paper(paper: str, rows: Rows) -> ListItem:
    main_claim = rows[0]
    return ListItem(
        f"{paper}'s main claim {main_claim['verdict']}.",
        f"The claim is this: {main_claim['claim']}",
        _format_verdict_counts(rows),
    )


def _format_verdict_counts(rows: Rows) -> str:
    counts = Counter(row["verdict"] for row in rows)
    hold_count, fail_count = counts[claims.HOLDS], counts[claims.FAILS]
    return (
        f"Of its {len(rows)} claims, {hold_count} {'holds' if hold_count == 1 else 'hold'}, {fail_count} "
        f"{'does' if fail_count == 1 else 'do'} not, and {counts[claims.UNTESTED]} cannot be tested."
    )


def _describe_claim(row: Mapping[str, Any], with_evidence: bool) -> ListItem:
    evidence = row["evidence"] if with_evidence else ""
    return ListItem(f"{row['verdict'].capitalize()}.", f"{row['claim']} ({row['where']})", evidence)


def _order_columns(row: Mapping[str, Any]) -> dict[str, Any]:
    """Put the method first, where it stays visible on a phone, and its long setting last."""
    cells = dict(_add_differences(row))
    if "mostly" in cells:
        cells["setting chosen most often"] = cells.pop("mostly")
    return {"method": cells["method"]} | cells if "method" in cells else cells


def _add_differences(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the cells of `row`, with graphrec's difference after each value from the paper or the reference."""
    for column, cell in row.items():
        yield column, cell
        source, _, name = column.partition("_")
        if column == "paper_gain":
            yield "difference in points", f"{row[name] - cell:+.1f}"
        elif source in ("paper", "reference"):
            yield f"difference in {name}", f"{row[name] / cell - 1:+.1%}"
