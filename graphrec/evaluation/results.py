"""The result of an evaluation, and its format on disk."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas

from graphrec.common.arrays import Floats, to_nullable_list
from graphrec.common.rows import Rows, format_cell, group_rows, unescape_formula
from graphrec.errors import InputError, build_unknown_name_error
from graphrec.evaluation import significance
from graphrec.evaluation.metrics import METRICS
from graphrec.io.writers import InputPaths, check_no_overwrite, write_rows
lazy from graphrec.evaluation.reports.page import write_page
lazy from graphrec.evaluation.reports.sections import build_evaluation_sections

FORMAT_VERSION = 1
USER_GROUP_TABLE = "known_and_unknown"
DEFAULT_COMPARISON_METRICS = ("precision", "recall", "ndcg")


@dataclass
class Evaluation:
    """The result of `evaluate`. It iterates over `summary`: a row for each method and K, with each metric's mean.

    Attributes:
        settings: The data's size and checksum, the split, the seed, the methods and the options.
        tables: Every table by name: "summary", "runs" (a row for each split), "splits", and any analyses.
            If some test users have no training edge, "known_and_unknown" has the metrics of the two groups.
        users: The ids of the users.

    Example:
        >>> result = graphrec.evaluate("orders.csv", ["md", "hc"], metrics="recall")
        >>> [row["method"] for row in result]
        ['md', 'hc', 'trending']
    """

    settings: dict[str, Any]
    tables: dict[str, Rows] = field(default_factory=dict)
    users: list[str] = field(default_factory=list)
    # By method and K, then metric: each user's mean over the splits, or NaN if the user had no test edge.
    user_means: dict[tuple[str, int], dict[str, Floats]] = field(default_factory=dict, repr=False)
    inputs: InputPaths = field(default=(), compare=False)  # the input files, which must not be overwritten

    @property
    def summary(self) -> Rows:
        """A row for each method and K."""
        return self.tables["summary"]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.summary)

    def __len__(self) -> int:
        return len(self.summary)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return self.summary[row]

    def __repr__(self) -> str:
        return f"<Evaluation of {', '.join(self.settings['methods'])}; tables: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()

    def to_pandas(self) -> pandas.DataFrame:
        """Convert the summary to a DataFrame. It requires pandas.

        Returns:
            A DataFrame with one row for each method and list length.

        Example:
            >>> list(graphrec.evaluate("orders.csv", ["md", "popular"]).to_pandas()["method"])
            ['md', 'popular', 'trending']
        """
        return self.summary.to_pandas()

    def readable(self) -> Rows:
        """Format the summary for display.

        Returns:
            The summary, with each standard deviation or confidence interval in its metric's cell.

        Example:
            >>> "±" in graphrec.evaluate("orders.csv", "md", repeats=2).readable()[0]["ndcg"]
            True
        """

        def format_metric(row: dict[str, Any], name: str) -> Any:
            if f"{name}_low" in row:
                return (
                    f"{format_cell(row[name])} [{format_cell(row[f'{name}_low'])}, {format_cell(row[f'{name}_high'])}]"
                )
            if row.get(f"{name}_sd") is None:
                return row[name]
            digits = len(format_cell(row[name]).partition(".")[2])
            return f"{format_cell(row[name])} ±{row[f'{name}_sd']:.{digits}f}"

        columns = ["method", "k", *self.settings["metrics"]]
        return Rows({name: format_metric(row, name) for name in columns} for row in self.summary)

    def with_comparisons(self) -> Rows:
        """Join the summary, the metrics of known and unknown users, and the comparisons into one table.

        Returns:
            The summary, with further columns such as "ndcg_known", and each difference's interval and p-value.

        Example:
            >>> result = graphrec.evaluate("orders.csv", "md", baseline="popular")
            >>> "ndcg_diff" in result.with_comparisons().columns
            True
        """
        rows = {(row["method"], row["k"]): dict(row) for row in self.summary}
        for row in self.tables.get(USER_GROUP_TABLE, []):
            cells = {name: cell for name, cell in row.items() if name not in ("method", "k", "group")}
            rows[row["method"], row["k"]] |= {f"{name}_{row['group']}": cell for name, cell in cells.items()}
        for test in self.tables.get("comparisons", []):
            cells = {"diff": test["difference"], "diff_low": test["low"], "diff_high": test["high"], "p": test["p"]}
            rows[test["method"], test["k"]] |= {f"{test['metric']}_{name}": cell for name, cell in cells.items()}
        return Rows(rows.values())

    def per_user(self) -> Rows:
        """Return each user's metrics, averaged over the splits in which the user has test edges.

        Returns:
            A row for each method, K and user.

        Example:
            >>> graphrec.evaluate("orders.csv", "md", metrics="recall").per_user().columns
            ['method', 'k', 'user', 'recall']
        """
        columns = self._get_per_user_columns()
        return Rows(dict(zip(columns, row, strict=True)) for row in self._iter_per_user_rows())

    def compare(self, baseline: str, metrics: Sequence[str] | None = None) -> Rows:
        """Run paired t-tests of each method against `baseline`, with Bonferroni-corrected intervals.

        Args:
            baseline: The label of one of the evaluated methods.
            metrics: The metrics to compare; by default precision, recall and NDCG.

        Returns:
            A row for each other method, K and metric, with the `difference`, its interval and `p`.

        Example:
            >>> result = graphrec.evaluate("orders.csv", ["md", "hc"], metrics="recall")
            >>> [row["method"] for row in result.compare("md")]
            ['hc', 'trending']
        """
        if baseline not in self.settings["methods"]:
            raise build_unknown_name_error("baseline", baseline, self.settings["methods"])
        per_user_metrics = [name for name in self.settings["metrics"] if METRICS[name].is_per_user]
        names = metrics or [name for name in per_user_metrics if name in DEFAULT_COMPARISON_METRICS] or per_user_metrics
        if not names or not set(names) <= set(per_user_metrics):
            choices = ", ".join(name for name, metric in METRICS.items() if metric.is_per_user)
            raise InputError(f"A comparison needs a per-user metric. Evaluate one of: {choices}.")
        return significance.run_paired_tests(
            {
                (method, k, name): values[name] - self.user_means[baseline, k][name]
                for (method, k), values in self.user_means.items()
                if method != baseline
                for name in names
            }
        )

    def report(self, path: str | Path) -> None:
        """Write one HTML page that opens with the method to choose. `analyses=True` in `evaluate` adds more plots.

        Args:
            path: The file to write.

        Example:
            >>> graphrec.evaluate("orders.csv", "md", metrics="recall").report("report.html")
        """

        check_no_overwrite(self.inputs, [path])
        write_page(Path(path), "Which method to choose", build_evaluation_sections(self))

    def save(self, folder: str | Path) -> None:
        """Write every table as CSV and JSON, and each user's results.

        Args:
            folder: The output directory, which is created if it does not exist.

        Example:
            >>> graphrec.evaluate("orders.csv", "md").save("run")
        """
        directory = Path(folder)
        check_no_overwrite(self.inputs, [directory / "per_user.csv", directory / "evaluation.json"])
        save_tables(directory, self.tables, self.inputs)
        write_rows(directory / "per_user.csv", self._get_per_user_columns(), self._iter_per_user_rows())
        manifest = {"format": FORMAT_VERSION, "settings": self.settings, "tables": list(self.tables)}
        (directory / "evaluation.json").write_text(json.dumps(manifest, indent=2), encoding="utf-8")

    @staticmethod
    def load(folder: str | Path) -> Evaluation:
        """Load an evaluation that `save` wrote.

        Args:
            folder: The directory that was passed to `save`.

        Returns:
            The evaluation.

        Example:
            >>> graphrec.evaluate("orders.csv", "md").save("run")
            >>> graphrec.Evaluation.load("run")[0]["method"]
            'md'
        """
        directory = Path(folder)
        if not (directory / "evaluation.json").is_file():
            raise InputError(t"{folder} has no saved evaluation. Pass the directory that --save wrote.")
        manifest = json.loads((directory / "evaluation.json").read_bytes())
        tables = {name: Rows(json.loads((directory / f"{name}.json").read_bytes())) for name in manifest["tables"]}
        with (directory / "per_user.csv").open(encoding="utf-8", newline="") as text:
            header, *rows = csv.reader(text)
        users = {user: position for position, user in enumerate(sorted({row[2] for row in rows}))}
        result = Evaluation(manifest["settings"], tables, [unescape_formula(user) for user in users])
        for method, k, user, *cells in rows:
            key = (unescape_formula(method), int(k))
            if key not in result.user_means:
                result.user_means[key] = {name: np.full(len(users), np.nan) for name in header[3:]}
            for column, cell in zip(result.user_means[key].values(), cells, strict=True):
                column[users[user]] = float(cell or "nan")
        return result

    def _get_per_user_columns(self) -> dict[str, type]:
        metrics = dict.fromkeys((name for name in self.settings["metrics"] if METRICS[name].is_per_user), float)
        return {"method": str, "k": int, "user": str, **metrics}

    def _iter_per_user_rows(self) -> Iterator[list[Any]]:
        for (method, k), values in self.user_means.items():
            for user, *cells in zip(
                self.users, *(to_nullable_list(column, False) for column in values.values()), strict=True
            ):
                if any(cell is not None for cell in cells):
                    yield [method, k, user, *cells]


def save_tables(directory: Path, tables: dict[str, Rows], inputs: InputPaths) -> None:
    check_no_overwrite(inputs, (directory / f"{name}.{suffix}" for name in tables for suffix in ("csv", "json")))
    directory.mkdir(parents=True, exist_ok=True)
    for name, rows in tables.items():
        (directory / f"{name}.csv").write_text(rows.to_csv(), encoding="utf-8")
        (directory / f"{name}.json").write_text(rows.to_json(), encoding="utf-8")


def average_rows(rows: Iterable[dict[str, Any]], *keys: str, sd_columns: Sequence[str] = ()) -> Rows:
    """Group `rows` by `keys` and average the other columns. Each of `sd_columns` also gets its standard deviation."""
    result = Rows()
    for key, group in group_rows(rows, *keys).items():
        row = dict(zip(keys, key, strict=True))
        for name in group.columns:
            if name not in (*keys, "split"):
                cells = [member[name] for member in group]
                row[name] = float(np.mean(cells)) if len(group) > 1 else cells[0]
                if name in sd_columns and len(group) > 1:
                    row[f"{name}_sd"] = float(np.std(cells, ddof=1))
        result.append(row)
    return result
