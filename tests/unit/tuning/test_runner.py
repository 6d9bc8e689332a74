from dataclasses import replace

import numpy as np
import pytest
from support import Cli

import graphrec
from graphrec.data.splits import Split, generate_splits
from graphrec.data.synthetic import generate_long_tail
from graphrec.io.writers import EDGE_COLUMNS, iter_edge_rows, write_rows
from graphrec.methods.registry import DEFINITIONS, define_method
from graphrec.methods.spec import parse_method
from graphrec.tuning.search import ParameterSearch
from graphrec.tuning.validation import Validator

DATA = generate_long_tail(400, 300, 6000, groups=6)


def evaluate_user_groups(methods, metric, seed=0):
    """Each method's figure on tune's validation, from a separate evaluation of every group of users."""
    by_repeat = []
    for split in generate_splits(DATA, train_share=0.85, repeats=4, seed=seed):
        users, group_metrics, sizes = np.flatnonzero(split.test.user_degree), [], []
        for first in range(4):
            group = Split.from_mask(
                DATA, np.isin(DATA.pairs, split.test.pairs) & np.isin(DATA.edge_user, users[first::4])
            )
            group_metrics.append([row[metric] for row in graphrec.evaluate(None, methods, split=group, metrics=metric)])
            sizes.append(len(group.test) if metric == "ranking_score" else len(users[first::4]))
        by_repeat.append(np.average(group_metrics, axis=0, weights=sizes))
    return np.mean(by_repeat, axis=0)


def test_seeded_run_is_reproducible_and_matches_validation():
    first_run, same, other = (
        graphrec.tune(DATA, ["popular", "sed", "filter"], trials=8, seed=seed) for seed in (1, 1, 2)
    )
    assert first_run.trials == same.trials != other.trials and first_run.method == same.method
    check, popular = evaluate_user_groups([first_run.method, "popular"], "ndcg", seed=1)
    assert first_run.value == pytest.approx(check, rel=1e-3) and first_run.value > 1.5 * popular


def test_search_finds_optimum_and_keeps_fixed_parameters():
    result = graphrec.tune(DATA, "rp3beta:alpha=0.8", metric="ranking_score", trials=30)
    assert parse_method(result.method).values["alpha"] == 0.8
    assert result.value == pytest.approx(evaluate_user_groups(result.method, "ranking_score")[0], rel=1e-3)
    assert result.value <= 1.005 * evaluate_user_groups("rp3beta:alpha=0.8,beta=-0.5:1:0.1", "ranking_score").min()


def test_time_split_hides_later_edges():
    timed = replace(DATA, values={"time": np.random.default_rng(0).random(len(DATA))})
    result = graphrec.tune(timed, "sed", split="time", trials=3)
    (check,) = graphrec.evaluate(timed, result.method, split="time", train_share=0.85, metrics="ndcg")
    assert result.value == pytest.approx(check["ndcg"], rel=1e-3)


def test_every_search_bound_parses():
    for name in DEFINITIONS:
        for key, ends in ParameterSearch(name, 0).ranges.items():
            assert [parse_method(f"{name}:{key}={end}").values[key] for end in ends] == list(ends)
    assert define_method("At the limit", DEFINITIONS["md"].build_walk(), {"beta": 4.9}).get_search_range("beta") == (
        4.1,
        5,
    )


def test_min_coverage_holds_on_all_data():
    free = graphrec.tune(DATA, "rp3beta", k=3, trials=20)
    floored = graphrec.tune(DATA, "rp3beta", k=3, trials=20, min_coverage=200)
    assert free.coverage < 200 <= len({item for _, _, item, _ in graphrec.recommend_all(DATA, floored.method, 3)})
    with pytest.raises(graphrec.GraphrecError, match=r"best reached \d+, with rp3beta"):
        graphrec.tune(DATA, "rp3beta", trials=3, min_coverage=301)


def test_interrupt_keeps_best_trial(monkeypatch):
    expected, score, calls = graphrec.tune(DATA, "sed", trials=4), Validator.score, []

    def score_until_interrupt(self, settings):
        calls.append(settings)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return score(self, settings)

    monkeypatch.setattr(Validator, "score", score_until_interrupt)
    assert graphrec.tune(DATA, "sed", budget=1000).method == expected.method


def test_command_prints_method_string_and_plots(tmp_path):
    write_rows(tmp_path / "edges.csv", EDGE_COLUMNS, iter_edge_rows(DATA))
    printed = Cli()("tune", tmp_path / "edges.csv", "-m", "sed", "--budget", 2, "--plot", tmp_path / "plot.svg").stdout
    assert parse_method(printed.strip()).name == "sed" and "frontier" in (tmp_path / "plot.svg").read_text()


def test_min_coverage_guides_first_trial():
    floored, free = (graphrec.tune(DATA, "filter", k=3, trials=1, min_coverage=floor) for floor in (230, 1))
    assert free.coverage < 230 <= floored.coverage
