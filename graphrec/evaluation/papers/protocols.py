"""The evaluation protocols of the ExTrA and SED papers, with their MovieLens-100K results for comparison."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from graphrec.common.progress import show_progress
from graphrec.common.rows import Rows, group_rows
from graphrec.data.interactions import Interactions
from graphrec.data.splits import Split, generate_splits
from graphrec.evaluation.metrics import get_signed_value
from graphrec.evaluation.papers import claims, reference_values
from graphrec.evaluation.results import Evaluation, average_rows
from graphrec.evaluation.runner import evaluate
from graphrec.io.options import ReadOptions, reject_unused_item_file
from graphrec.io.readers import EdgeSource, read
from graphrec.io.writers import InputPaths, check_no_overwrite, collect_input_paths
lazy from graphrec.evaluation.papers.report import build_reproduction_sections
lazy from graphrec.evaluation.reports.page import write_page

_evaluate = partial(evaluate, fallback=False)  # the papers score only what the diffusion reaches
EXTRA_SWEEPS = [f"{name}:lambda=0.1:0.9:0.1" for name in (*reference_values.TABLE_III, "hhp", "bhc", "hhpsim2")]
EXTRA_METRICS = ["precision", "recall", "f1", "coverage", "hamming", "intra_similarity"]
SED_METRICS = ["ranking_score", "auc", "precision", "recall_micro", "intra_similarity", "hamming", "mean_degree"]
SED_SEARCH = {
    "cf": "cf",
    "md": "md",
    "hnbi": "hnbi:beta=-1.2:0:0.1",
    "csi": "csi",
    "renbi": "renbi:alpha=-1:0:0.05",
    "pd": "pd:epsilon=-1.2:0:0.05",
    "sed": "sed:epsilon=-1:0:0.1,alpha=-1:0:0.1",
}
TITLES = {
    "extra_table": "ExTrA, Table III: 80% training, K = 20, mean of 5 splits",
    "extra_forms": "ExTrA's three forms of mdel, beside the paper's table",
    "extra_sparse": "ExTrA at 20% training",
    "extra_rivals": "ExTrA against HHP and BHC, with lambda chosen for F1 on a validation split",
    "sed_table": "SED: 10-fold, K = 50, parameters chosen for ranking score inside each fold's training part",
    "sed_claim": "Is SED best on each metric?",
    "sed_gains": "SED's gains over NBI (md), in percent",
    "sed_typical": "SED's protocol at typical parameters. The reference columns are ours, not the paper's",
    "claims": "The papers' claims",
}


@dataclass
class Reproduction:
    tables: dict[str, Rows] = field(default_factory=dict)
    evaluations: dict[str, Evaluation] = field(default_factory=dict)
    inputs: InputPaths = ()
    is_movielens: bool = False  # the claims are checked only on MovieLens-100K

    @property
    def verdict(self) -> str:
        claim = "SED's claim to be best on all seven metrics"
        if not self.is_movielens:
            return f"{claim} cannot be tested. {claims.OTHER_DATA_NOTICE}"
        if lost := claims.format_sed_losses(self.tables["sed_claim"]):
            return f"{claim} does not hold. It is beaten on {lost}."
        return f"{claim} holds."

    def report(self, path: str | Path) -> None:

        check_no_overwrite(self.inputs, [path])
        write_page(
            Path(path),
            "Two papers, reproduced: ExTrA and SED",
            build_reproduction_sections(self, TITLES, self.is_movielens),
        )


def reproduce(source: EdgeSource, *, seed: int = 0, **reading: Unpack[ReadOptions]) -> Reproduction:
    """Run the protocols of the ExTrA and SED papers. Their results and claims apply only to MovieLens-100K.

    Args:
        source: Any rated data that `read` takes.
        seed: The seed of the splits.
        **reading: How to read the source, as for `read`.

    Returns:
        The `tables` by name, the `verdict` on SED's main claim, and a `report(path)` method that writes a page.
        The table "claims" has each claim of both papers, with its verdict and evidence.

    Example:
        >>> rated = graphrec.read("orders.csv")
        >>> few = rated.where(rated.edge_user < 12).compact()
        >>> result = graphrec.reproduce(few.with_values(rating=few.values["count"] + 3))
        >>> len(result.tables["sed_table"])
        7
    """
    reject_unused_item_file(reading)
    data = read(source, **reading).without_roles()  # the papers exclude only the training edges
    positives = data.apply_min_rating(3).without_roles()
    is_movielens = data.checksum == reference_values.MOVIELENS_CHECKSUM
    result = Reproduction(inputs=collect_input_paths(source, read_options=reading), is_movielens=is_movielens)
    _run_extra_protocol(result, data, seed)
    _run_sed_protocol(result, positives, seed)
    if not is_movielens:
        for rows in result.tables.values():
            rows[:] = [
                {key: cell for key, cell in row.items() if not key.startswith(("paper", "reference"))} for row in rows
            ]
    result.tables["claims"] = claims.check_claims(result, is_movielens)
    return result


def _join_paper_values(run: Evaluation, cells: Iterable[tuple[str, tuple[float, int]]]) -> Rows:
    rows_by_method = {row["method"]: row for row in run}
    return Rows(
        {"method": method, "f1": rows_by_method[method]["f1"], "paper_f1": f1}
        | {"coverage": rows_by_method[method]["coverage"], "paper_coverage": coverage}
        for method, (f1, coverage) in cells
    )


def _run_extra_protocol(result: Reproduction, data: Interactions, seed: int) -> None:
    runs, tuned_rows = result.evaluations, Rows()
    for name, share in (("80%", 0.8), ("20%", 0.2)):
        splits = list(generate_splits(data, train_share=share, repeats=5, seed=seed))
        runs[name] = _evaluate(
            data, ["md", *EXTRA_SWEEPS], train_share=share, repeats=5, seed=seed, metrics=EXTRA_METRICS
        )
        search = {spec.partition(":")[0]: spec for spec in ["md", *EXTRA_SWEEPS]}
        tuned_rows += (
            {"training": name} | row for row in _run_nested_validation(splits, search, "f1", 20, EXTRA_METRICS, seed)
        )
    runs["lengths"] = _evaluate(
        data, "mdsim2:lambda=0.1:0.9:0.1", k=[10, 20, 30, 40, 50], repeats=5, seed=seed, metrics=EXTRA_METRICS[3:]
    )
    forms = {
        f"mdel:lambda={value},form={form}": reference_values.TABLE_III["mdel"][value]
        for form in ("results", "printed", "prose")
        for value in (0.5, 0.7, 0.9)
    }
    result.tables |= {
        "extra_table": _join_paper_values(runs["80%"], reference_values.flatten_table_iii().items()),
        "extra_forms": _join_paper_values(
            _evaluate(data, list(forms), repeats=5, seed=seed, metrics="f1,coverage"), forms.items()
        ),
        "extra_sparse": _join_paper_values(runs["20%"], reference_values.SPARSE_RESULTS.items()),
        "extra_rivals": tuned_rows,
    }


def _run_sed_protocol(result: Reproduction, data: Interactions, seed: int) -> None:
    table = _run_nested_validation(
        list(generate_splits(data, "kfold", folds=10, seed=seed)), SED_SEARCH, "ranking_score", 50, SED_METRICS, seed
    )
    rows_by_method = {row["method"]: row for row in table}
    winners = {metric: _get_best_row(table, metric) for metric in SED_METRICS}
    typical = result.evaluations["sed"] = _evaluate(
        data, list(SED_SEARCH), k=50, train_share=0.9, repeats=10, seed=seed, metrics=SED_METRICS, analyses=True
    )
    result.tables |= {
        "sed_table": table,
        "sed_claim": Rows(
            {"metric": metric, "sed": rows_by_method["sed"][metric], "best": best["method"], "its_figure": best[metric]}
            | {"sed_is_best": rows_by_method["sed"][metric] == best[metric]}
            for metric, best in winners.items()
        ),
        "sed_gains": Rows(
            {
                "metric": metric,
                "gain": 100 * (rows_by_method["sed"][metric] / rows_by_method["md"][metric] - 1),
                "paper_gain": gain,
            }
            for metric, gain in reference_values.SED_GAINS.items()
        ),
        "sed_typical": Rows(dict(_join_reference_values(row)) for row in typical),
    }


def _join_reference_values(row: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "method", row["method"]
    for metric, reference_value in zip(
        reference_values.SED_REFERENCE_METRICS, reference_values.SED_REFERENCE[row["method"]], strict=True
    ):
        yield from ((metric, row[metric]), (f"reference_{metric}", reference_value))


def _get_best_row(rows: Iterable[dict[str, Any]], metric: str) -> dict[str, Any]:
    return max(rows, key=lambda row: get_signed_value(row, metric))


def _run_nested_validation(
    splits: Sequence[Split], search: dict[str, str], objective: str, k: int, metrics: list[str], seed: int
) -> Rows:
    """For each of `splits`, tune each sweep in `search` for `objective` within the training set, then test it."""
    runs, selections = Rows(), Rows()
    with show_progress("Choosing parameters", len(splits)) as advance:
        for split in splits:
            trials = _evaluate(split.train, search, k=k, train_share=0.9, seed=seed, metrics=objective)
            sweeps = trials.settings["sweeps"]
            families = group_rows(
                (row | {"family": sweeps.get(row["method"], row["method"])} for row in trials), "family"
            )
            best = {name: _get_best_row(rows, objective)["method"] for (name,), rows in families.items()}
            runs += _evaluate(None, best, k=k, split=split, metrics=metrics).summary
            selections.append({name: setting.partition(":")[2] for name, setting in best.items()})
            advance(1)
    table = Rows()
    for row in average_rows(runs, "method", "k"):
        settings = [selection[row["method"]] for selection in selections]
        table.append(
            {"method": row["method"], "mostly": max(settings, key=settings.count)}
            | {name: row[name] for name in metrics}
        )
    return table
