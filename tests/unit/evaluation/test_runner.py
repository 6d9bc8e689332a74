import re

import numpy as np
import pytest
from naive import FIGURE_1, generate_pairs, read_interactions, to_frame
from scipy.stats import ttest_rel

import graphrec
from graphrec.errors import InputError
from graphrec.methods.spec import expand_sweep

PAIRS = generate_pairs(60, 50, 900)


def test_results_depend_on_seed_not_row_order():
    first_run, same, other = (
        graphrec.evaluate(to_frame(pairs), ["md", "random"], repeats=3, seed=seed)
        for pairs, seed in ((PAIRS, 1), (PAIRS[::-1], 1), (PAIRS, 2))
    )
    assert first_run.summary == same.summary != other.summary
    assert first_run.settings["checksum"] == other.settings["checksum"] == read_interactions(PAIRS).checksum
    recalls = [row["recall"] for row in first_run.tables["runs"] if row["method"] == "md"]
    assert (first_run[0]["recall"], first_run[0]["recall_sd"]) == pytest.approx(
        (np.mean(recalls), np.std(recalls, ddof=1))
    )


def test_scorer_sees_only_training_edges_above_min_rating():
    rows = to_frame(sorted(set(PAIRS))).assign(rating=lambda rows: rows.index % 5 + 1)
    seen = []

    def record_training_data(train):
        seen.append(train)
        return lambda users: train.matrix[users] @ train.matrix.T @ train.matrix

    result = graphrec.evaluate(rows, record_training_data, min_rating=3)
    assert len(seen[0]) == round(0.8 * (rows["rating"] >= 3).sum()) and seen[0].values["rating"].min() == 3
    assert result.to_pandas()["method"].tolist() == ["record_training_data"]


def test_unknown_test_users_and_items_are_counted():
    test = to_frame([("u1", "i1"), ("u1", "new"), ("unknown", "i1"), ("u2", "i5")])
    (counts,) = graphrec.evaluate(to_frame(FIGURE_1), "md", test=test).tables["splits"]
    assert counts.items() >= {"probe_edges": 3, "unknown_users": 1, "unknown_items": 1}.items()


def test_sweeps_grids_and_several_lengths_equal_single_runs():
    assert expand_sweep("hhp:lambda=0.1:0.3:0.1") == ["hhp:lambda=0.1", "hhp:lambda=0.2", "hhp:lambda=0.3"]
    result = graphrec.evaluate(to_frame(PAIRS), "sed:epsilon=-1/0,alpha=-1:0:0.5", k=[3, 10])
    assert len(result) == 12
    for row in result:
        assert [row] == graphrec.evaluate(to_frame(PAIRS), row["method"], k=row["k"]).summary


def test_comparisons_are_paired_t_tests_corrected_for_their_number():
    result = graphrec.evaluate(to_frame(PAIRS), ["md", "hc"], baseline="popular", metrics="recall,ndcg", k=5)
    users = result.per_user().to_pandas()
    assert len(result.tables["comparisons"]) == 4
    for row in result.tables["comparisons"]:
        test = ttest_rel(*(users[users["method"] == name][row["metric"]] for name in (row["method"], "popular")))
        assert row["p"] == pytest.approx(min(1, 4 * test.pvalue))
        assert (row["low"], row["high"]) == pytest.approx(tuple(test.confidence_interval(1 - 0.05 / 4)))


def test_breakdowns_sum_to_summary():
    result = graphrec.evaluate(to_frame(PAIRS), "md", k=5, analyses=True)
    for table, weight, metric in [
        ("by_user_activity", "users", "recall"),
        ("by_item_degree", "probe_edges", "recall_micro"),
        ("by_item_degree", "probe_edges", "ranking_score"),
    ]:
        rows = result.tables[table].to_pandas()
        assert np.average(rows[metric], weights=rows[weight]) == pytest.approx(result[0][metric])
    assert sum(row["share"] for row in result.tables["recommended_degrees"]) == pytest.approx(1)


def test_results_and_splits_round_trip(tmp_path):
    rows = to_frame([*PAIRS, *(("=cmd", item) for item in ("-1", "'+x", "i1", "i2", "i3"))])
    result = graphrec.evaluate(rows, ["md", "sed"], repeats=2, save_splits=tmp_path / "splits")
    result.save(tmp_path / "run")
    again = graphrec.Evaluation.load(tmp_path / "run")
    assert again.summary == result.summary
    assert sorted(map(str, again.per_user())) == sorted(map(str, result.per_user()))
    assert graphrec.evaluate(tmp_path / "splits", ["md", "sed"]).summary == result.summary


def test_report_is_self_contained_and_escaped(tmp_path):
    methods = {"<script>$x^$": "md", "sweep": "hhp:lambda=0/1", "grid": "sed:epsilon=-1/0,alpha=-1/0"}
    result = graphrec.evaluate(to_frame(PAIRS), methods, analyses=True, metrics="precision,recall,coverage", seed=77)
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<svg" in page and "<script" not in page and "&lt;script&gt;" in page
    assert read_interactions(PAIRS).checksum in page and "<td>77</td>" in page
    assert not re.search(r'(src|href)="(?!#|data:)', page)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "time"}, "needs a time column"),
        ({"split": "last"}, "needs a time column"),
        ({"train_share": 0.999}, "test set is empty"),
        ({"test": to_frame(FIGURE_1)}, "test set is empty"),
        ({"k": 0}, "must be an integer in"),
        ({"train_share": 80}, r"in \(0, 1\)"),
        ({"train_share": 0}, r"in \(0, 1\)"),
        ({"metrics": "recal"}, "Did you mean 'recall'"),
        ({"min_rating": 3}, "requires ratings"),
        ({"split": "kfold", "train_share": 0.5}, "leave out `train_share`"),
        ({"trainshare": 0.5}, "Unknown option"),
    ],
)
def test_invalid_options_name_cause(options, message):
    with pytest.raises(InputError, match=message):
        graphrec.evaluate(to_frame(FIGURE_1), "md", **options)
