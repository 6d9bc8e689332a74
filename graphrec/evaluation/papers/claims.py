"""The claims of the ExTrA and SED papers, and their checks against a reproduction on MovieLens-100K."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, Protocol

from graphrec.common.rows import Rows, format_cell, group_rows
from graphrec.evaluation.metrics import METRICS, get_signed_value
from graphrec.evaluation.papers import reference_values
from graphrec.evaluation.results import Evaluation

HOLDS, FAILS, UNTESTED = "holds", "does not hold", "cannot be tested"
OTHER_DATA_NOTICE = "This file is not MovieLens-100K, and the papers claim nothing about it."
EXPERT_METHODS = tuple(reference_values.TABLE_III)
LAMBDAS = tuple(reference_values.TABLE_III["mdel"])
BEST_LAMBDA = 0.7  # the lambda at which each method of Table III has its best F1
F1_TOLERANCE, COVERAGE_TOLERANCE = 0.01, 0.08  # absolute and relative; the paper used other splits


class ReproductionData(Protocol):
    tables: dict[str, Rows]
    evaluations: dict[str, Evaluation]


type CheckResult = tuple[bool | None, str]  # whether the claim holds (None if untestable), and the evidence


@dataclass(frozen=True)
class Claim:
    paper: str
    location: str
    text: str
    check: Callable[[ReproductionData], CheckResult]


def check_claims(runs: ReproductionData, is_movielens: bool) -> Rows:
    """Return a row for each claim, with its verdict and evidence."""
    rows = Rows()
    for claim in CLAIMS:
        holds, evidence = claim.check(runs) if is_movielens else (None, OTHER_DATA_NOTICE)
        verdict = {True: HOLDS, False: FAILS, None: UNTESTED}[holds]
        rows.append(
            {
                "paper": claim.paper,
                "verdict": verdict,
                "claim": claim.text,
                "where": claim.location,
                "evidence": evidence,
            }
        )
    return rows


def _get_row(runs: ReproductionData, name: str, value: float | None = None, training: str = "80%") -> dict[str, Any]:
    label = name if value is None else f"{name}:lambda={value:g}"
    return next(row for row in runs.evaluations[training] if row["method"] == label)


def _format_range(rows: Sequence[Mapping[str, Any]], metric: str, format_spec: str) -> str:
    values = [row[metric] for row in rows]
    return f"{min(values):{format_spec}} to {max(values):{format_spec}}"


def _is_increasing(values: Iterable[float]) -> bool:
    return all(earlier < later for earlier, later in pairwise(values))


def _get_lambda_curve(runs: ReproductionData, name: str, metric: str) -> list[float]:
    return [get_signed_value(_get_row(runs, name, value), metric) for value in LAMBDAS]


def _compare_with_paper(rows: Sequence[Mapping[str, Any]]) -> CheckResult:
    f1 = max(abs(row["f1"] - row["paper_f1"]) for row in rows)
    coverage = max(abs(row["coverage"] / row["paper_coverage"] - 1) for row in rows)
    return f1 <= F1_TOLERANCE and coverage <= COVERAGE_TOLERANCE, (
        f"Over {len(rows)} settings, we differ from the paper by up to {f1:.3f} in F1 and {coverage:.0%} in coverage. "
        f"We allow {F1_TOLERANCE} and {COVERAGE_TOLERANCE:.0%}."
    )


def _check_table_iii(runs: ReproductionData) -> CheckResult:
    return _compare_with_paper(runs.tables["extra_table"])


def _check_printed_equations(runs: ReproductionData) -> CheckResult:
    holds, evidence = _compare_with_paper(
        [row for row in runs.tables["extra_forms"] if "form=printed" in row["method"]]
    )
    return holds, f"{evidence} The other verdicts use the weights that we inferred from the table (form=results)."


def _compare_with_md(runs: ReproductionData, training: str) -> tuple[list[dict[str, Any]], dict[str, Any], str]:
    experts, md = (
        [_get_row(runs, name, BEST_LAMBDA, training) for name in EXPERT_METHODS],
        _get_row(runs, "md", None, training),
    )
    evidence = (
        f"At lambda {BEST_LAMBDA}, the five methods list {_format_range(experts, 'coverage', '.0f')} items, against "
        f"{md['coverage']:.0f} for md. Their F1 is {_format_range(experts, 'f1', '.3f')}, against {md['f1']:.3f}."
    )
    return experts, md, evidence


def _check_diversity_gain(runs: ReproductionData) -> CheckResult:
    experts, md, evidence = _compare_with_md(runs, "80%")
    holds = all(row["coverage"] > md["coverage"] and row["f1"] >= md["f1"] - F1_TOLERANCE for row in experts)
    bhc = _get_row(runs, "bhc", BEST_LAMBDA)
    return holds, f"{evidence} With no experts at all, bhc lists {bhc['coverage']:.0f} at an F1 of {bhc['f1']:.3f}."


def _check_sparse_diversity_gain(runs: ReproductionData) -> CheckResult:
    experts, md, evidence = _compare_with_md(runs, "20%")
    return all(row["coverage"] > md["coverage"] for row in experts), evidence


def _check_method_order(runs: ReproductionData) -> CheckResult:
    names = ("mdsim2", "mdel", "mdsim", "mdgini", "mdactivity")
    rows = [*(_get_row(runs, name, BEST_LAMBDA) for name in names), _get_row(runs, "md")]
    f1, coverage = ([row[metric] for row in rows] for metric in ("f1", "coverage"))
    return _is_increasing(reversed(f1)) and _is_increasing(reversed(coverage)), (
        f"In that order, at lambda {BEST_LAMBDA}, F1 is {', '.join(f'{value:.3f}' for value in f1)}, "
        f"and coverage is {', '.join(f'{value:.0f}' for value in coverage)}."
    )


def _check_lambda_effect(runs: ReproductionData) -> CheckResult:
    def has_expected_curves(name: str) -> bool:
        f1 = _get_lambda_curve(runs, name, "f1")
        peak = f1.index(max(f1))
        has_peak = 0 < peak < len(f1) - 1 and _is_increasing(f1[: peak + 1]) and _is_increasing(reversed(f1[peak:]))
        return has_peak and all(
            _is_increasing(_get_lambda_curve(runs, name, metric))
            for metric in ("coverage", "hamming", "intra_similarity")
        )

    matching = [name for name in EXPERT_METHODS if has_expected_curves(name)]
    return len(matching) == len(EXPERT_METHODS), (
        f"F1 has one peak, and coverage, hamming and intra_similarity improve at every step, for {len(matching)} of "
        f"the {len(EXPERT_METHODS)} methods."
    )


def _get_tuned_rows(runs: ReproductionData) -> dict[str, dict[str, Any]]:
    return {row["method"]: row for row in runs.tables["extra_rivals"] if row["training"] == "80%"}


def _check_baseline_accuracy(runs: ReproductionData) -> CheckResult:
    f1 = {name: row["f1"] for name, row in _get_tuned_rows(runs).items()}
    best, worst = max(EXPERT_METHODS, key=f1.__getitem__), min(EXPERT_METHODS, key=f1.__getitem__)
    return f1[best] >= max(f1["hhp"], f1["bhc"]) - F1_TOLERANCE, (
        f"With each lambda chosen on other edges, F1 is {f1[best]:.3f} for the best of the five ({best}), "
        f"{f1['hhp']:.3f} for hhp and {f1['bhc']:.3f} for bhc. The weakest ({worst}) has {f1[worst]:.3f}."
    )


def _check_highest_coverage(runs: ReproductionData, training: str) -> CheckResult:
    def get_coverage(name: str, value: float) -> float:
        return float(_get_row(runs, name, 1 - value if name == "hhp" else value, training)["coverage"])

    names = (*EXPERT_METHODS, "hhp", "bhc")
    win_count = sum(
        get_coverage("mdsim2", value) == max(get_coverage(name, value) for name in names) for value in LAMBDAS
    )
    coverage_text = ", ".join(f"{name} {get_coverage(name, BEST_LAMBDA):.0f}" for name in ("mdsim2", "hhp", "bhc"))
    return win_count == len(LAMBDAS), (
        f"It has the widest coverage at {win_count} of the {len(LAMBDAS)} lambdas from {LAMBDAS[0]} to {LAMBDAS[-1]}. "
        f"At {BEST_LAMBDA}: {coverage_text}. We take the paper's lambda for hhp to be 1 minus ours."
    )


def _check_hhp_improvement(runs: ReproductionData) -> CheckResult:
    hhp, hhp_experts = _get_tuned_rows(runs)["hhp"], _get_tuned_rows(runs)["hhpsim2"]
    return hhp_experts["f1"] > hhp["f1"] and hhp_experts["coverage"] > hhp["coverage"], (
        f"The paper only proposes this. Experts take hhp's F1 from {hhp['f1']:.3f} to {hhp_experts['f1']:.3f}, "
        f"and its coverage from {hhp['coverage']:.0f} to {hhp_experts['coverage']:.0f}."
    )


def _report_list_length_effect(runs: ReproductionData) -> CheckResult:
    rows = [row for row in runs.evaluations["lengths"] if row["method"] == f"mdsim2:lambda={BEST_LAMBDA}"]
    return None, (
        f"The paper shows this on Netflix only. On MovieLens, hamming goes from {rows[0]['hamming']:.3f} in lists of "
        f"{rows[0]['k']} to {rows[-1]['hamming']:.3f} in lists of {rows[-1]['k']}."
    )


def _report_unavailable_data(_: ReproductionData) -> CheckResult:
    return None, "We could not obtain the paper's samples of those data sets."


def format_sed_losses(table: Rows) -> str:
    """Return the metrics in `table` on which another method beats SED, or "" if there are none."""
    return ", ".join(f"{row['metric']} ({row['best']})" for row in table if not row["sed_is_best"])


def _check_sed_is_best(runs: ReproductionData) -> CheckResult:
    table = runs.tables["sed_claim"]
    lost_rows = [row for row in table if not row["sed_is_best"]]
    losses = [
        f"On {row['metric']}, {row['best']} has {format_cell(row['its_figure'])} to its {format_cell(row['sed'])}."
        for row in lost_rows
    ]
    win_text = (
        f"With parameters chosen for ranking_score, it is best on {len(table) - len(lost_rows)} of the {len(table)}."
    )
    return not lost_rows, " ".join([win_text, *losses])


def _check_sed_beats_md(runs: ReproductionData) -> CheckResult:
    rows = {row["method"]: row for row in runs.tables["sed_table"]}
    metrics = [row["metric"] for row in runs.tables["sed_claim"]]
    win_count = sum(get_signed_value(rows["sed"], name) > get_signed_value(rows["md"], name) for name in metrics)
    return win_count == len(metrics), (
        f"It is better on {win_count} of the {len(metrics)}. "
        f"Its precision is {format_cell(rows['sed']['precision'])}, against {format_cell(rows['md']['precision'])}."
    )


def _report_sed_gains(runs: ReproductionData) -> CheckResult:
    gains = (f"{row['metric']} {row['gain']:+.1f}% ({row['paper_gain']:+.1f}%)" for row in runs.tables["sed_gains"])
    return None, (
        "The gains depend on the parameters, and we can only infer which metric most of them belong to. "
        f"Ours, with the paper's in brackets: {', '.join(gains)}."
    )


def _check_sed_list_lengths(runs: ReproductionData) -> CheckResult:
    curves = runs.evaluations["sed"].tables["by_k"]
    metrics = [name for name in curves.columns if name in METRICS]
    lengths = group_rows(curves, "k").values()
    win_counts = {
        name: sum(max(rows, key=partial(get_signed_value, name=name))["method"] == "sed" for rows in lengths)
        for name in metrics
    }
    counts = ", ".join(f"{name} at {count}" for name, count in win_counts.items())
    holds = all(count == len(lengths) for count in win_counts.values())
    return holds, f"We tried {len(lengths)} lengths, with the inferred parameters. It has the best {counts}."


_extra_claim, _sed_claim = partial(Claim, "ExTrA"), partial(Claim, "SED")
CLAIMS = (  # each paper's main claim comes first
    _extra_claim(
        "Abstract; Section VI",
        "Experts make lists more varied, at little or no cost in accuracy.",
        _check_diversity_gain,
    ),
    _extra_claim(
        "Table III", "The five expert methods reach the F1 and coverage in the paper's table.", _check_table_iii
    ),
    _extra_claim(
        "Equations 3 and 4", "The printed equations are the method behind that table.", _check_printed_equations
    ),
    _extra_claim(
        "Section III", "From best to worst: mdsim2, mdel, mdsim, mdgini, mdactivity, md.", _check_method_order
    ),
    _extra_claim(
        "Sections III and IV-C",
        "As lambda goes from 0.5 to 0.9, variety keeps rising, and accuracy rises and then falls.",
        _check_lambda_effect,
    ),
    _extra_claim(
        "Section I", "Accuracy is comparable with that of two earlier methods, hhp and bhc.", _check_baseline_accuracy
    ),
    _extra_claim(
        "Section IV-D",
        "mdsim2 is the most varied, ahead of hhp and bhc.",
        partial(_check_highest_coverage, training="80%"),
    ),
    _extra_claim(
        "Section IV-D", "Experts still add variety on sparse data (20% training).", _check_sparse_diversity_gain
    ),
    _extra_claim(
        "Section IV-D",
        "On sparse data too, mdsim2 is the most varied.",
        partial(_check_highest_coverage, training="20%"),
    ),
    _extra_claim("Sections I and IV-A", "Experts can improve other methods too.", _check_hhp_improvement),
    _extra_claim(
        "Section IV-E", "The longer the lists, the less they differ between users.", _report_list_length_effect
    ),
    _extra_claim("Tables III and IV", "The gains are also found on Netflix and RYM.", _report_unavailable_data),
    _sed_claim("Section 5, Table 2", "SED is the best of seven methods on all seven metrics.", _check_sed_is_best),
    _sed_claim("Section 5", "SED beats md, which the paper calls NBI, on every metric.", _check_sed_beats_md),
    _sed_claim("Section 5", "Its gains over md are 23.6% to 37.6% on five metrics.", _report_sed_gains),
    _sed_claim("Section 5, Figures 3 to 5", "SED is best at every list length from 5 to 100.", _check_sed_list_lengths),
    _sed_claim("Section 5, Table 2", "SED is also best on Amazon and RYM.", _report_unavailable_data),
)
