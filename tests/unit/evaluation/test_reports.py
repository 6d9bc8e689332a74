"""The report of an evaluation gives the answer."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mobile_viewport import WIDTH, assert_legible, open_on_mobile, read_first_screen
from naive import generate_pairs, to_frame
from scipy.stats import ttest_rel

import graphrec
from graphrec.data.synthetic import generate_bookshop
from graphrec.evaluation.metrics import METRICS
from graphrec.evaluation.model_specs import parse_model_specs
from graphrec.evaluation.reports.families import group_families
from graphrec.evaluation.reports.glossary import METRIC_DEFINITIONS
from graphrec.evaluation.reports.sections import build_evaluation_sections
from graphrec.evaluation.reports.summary import build_summary_sections

SHOP = generate_bookshop()
PAIRS = to_frame(generate_pairs(60, 50, 900))


def get_sections(result):
    return {section.title: section for section in build_evaluation_sections(result)}


def build_families(*methods):
    model_specs = parse_model_specs(methods)
    sweeps = {spec.label: spec.sweep for spec in model_specs if spec.sweep}
    return group_families({"methods": {spec.label: str(spec.algorithm) for spec in model_specs}, "sweeps": sweeps})


def test_first_mobile_screen_names_winner(tmp_path):
    """Readers keep to their genres, which diffusion finds and best sellers cannot. The last 60 readers are new."""
    day = 86_400
    times = np.random.default_rng(0).uniform(0, 70 * day, len(SHOP))
    times = np.where(SHOP.edge_user >= len(SHOP.users) - 60, 70 * day, times)
    pairs = zip(SHOP.users.get_ids(SHOP.edge_user), SHOP.items.get_ids(SHOP.edge_item), strict=True)
    orders = to_frame(list(pairs)).assign(time=1_700_000_000 + times.astype(int))
    methods = ["random", "hc", "rp3beta:alpha=0.7,beta=0.4"]
    result = graphrec.evaluate(orders, methods, metrics="ranking_score,ndcg,coverage", analyses=True)
    result.report(tmp_path / "report.html")
    with open_on_mobile(tmp_path / "report.html") as page:
        screen = read_first_screen(page)
        assert "Choose rp3beta:alpha=0.7,beta=0.4" in screen
        assert "Clear lead over trending" in screen and "95% interval +0." in screen
        assert "of the users are unknown" in screen
        assert_legible(page)
        table = page.locator("section", has=page.get_by_role("heading", name="Results")).locator(".table")
        assert table.locator("th").all_inner_texts() == [
            "method",
            "ndcg",
            "ranking_score (lower is better)",
            "coverage",
        ]
        names = table.locator("td:first-child")
        assert (names.first.inner_text(), names.last.inner_text()) == (methods[-1], "random")
        assert table.evaluate("table => { table.scrollLeft = 1000; return table.scrollLeft }") > 0
        assert 0 <= names.first.bounding_box()["x"] < WIDTH / 2
        assert {"Window by window", "Known users", "Unknown users"} <= set(page.locator("h2").all_inner_texts())
        assert page.get_by_role("columnheader", name="window 4").count() == 1


@pytest.mark.parametrize(("metric", "sign"), [("ndcg", 1), ("ranking_score", -1)])
def test_lead_is_corrected_paired_t_test(metric, sign):
    result = graphrec.evaluate(SHOP, ["popular", "random", "md"], metrics=metric)
    users = result.per_user().to_pandas().pivot(index="user", columns="method", values=metric)
    low, high = ttest_rel(sign * users["md"], sign * users["popular"]).confidence_interval(1 - 0.05 / 2)
    summary = next(build_summary_sections(result))
    assert (summary.title, summary.points[0].label) == ("Choose md", "Clear lead")
    assert summary.points[0].detail.startswith(f"95% interval {low:+.4f} to {high:+.4f}")


def test_insignificant_lead_is_reported_as_uncertain():
    summary, caveats = build_summary_sections(graphrec.evaluate(PAIRS, ["hhp:lambda=0.5/0.6", "md"], metrics="ndcg"))
    assert summary.points[0].label == "Uncertain lead" and "not clearly ahead of" in summary.text
    assert {"The split is random.", "The best sellers were not evaluated."} <= {point.label for point in caveats.points}


@pytest.mark.parametrize(
    ("methods", "metrics", "title"),
    [
        (["md"], "ndcg", "Only md was evaluated"),
        (["md", "nbi"], "ndcg", "No method is ahead"),
        (["md", "hc"], "coverage", "No accuracy was measured"),
        (["random", "md"], "f1", "Choose md"),
    ],
)
def test_summary_claims_only_what_was_measured(methods, metrics, title):
    result = graphrec.evaluate(SHOP, methods, metrics=metrics)
    summary = next(iter(get_sections(result).values()))
    assert summary.title == title and not any("95%" in point.detail for point in summary.points)


def test_comparisons_have_verdicts_and_sample_warning():
    result = graphrec.evaluate(SHOP, ["md", "random"], baseline="popular", sample_users=200, metrics="recall,coverage")
    sections = get_sections(result)
    verdicts = {row["method"]: row["verdict"] for row in sections["Against popular"].table}
    assert verdicts == {"md": "better", "random": "worse"}
    text = sections["Results"].text
    assert "95% intervals" in text and "lower bound" in text and "deviation" not in text


def test_saved_evaluation_gives_same_summary(tmp_path):
    result = graphrec.evaluate(PAIRS, ["md", "popular"], repeats=2, metrics="ndcg")
    result.save(tmp_path)
    assert list(build_summary_sections(graphrec.Evaluation.load(tmp_path))) == list(build_summary_sections(result))


def test_every_metric_is_defined():
    assert list(METRIC_DEFINITIONS) == list(METRICS)


@given(st.permutations([0.1, 0.3, 0.5, 0.7, 0.9]), st.integers(0, 4))
def test_settings_form_one_ordered_line(values, singles):
    swept = "/".join(map(str, values[singles:]))
    (family,) = build_families(*(f"hhp:lambda={value}" for value in values[: singles + 1]), f"hhp:lambda={swept}")
    rows = family.select_rows([{"method": label} for label in family.members])
    assert [row["lambda"] for row in rows] == sorted(values)


def test_forms_and_grids_are_separate_families():
    grid = "sed:epsilon=-1/0,alpha=-1/0"
    families = build_families("mdel:form=results/prose,lambda=0.5/0.7", "sed:epsilon=0,alpha=0", grid, "sed", "random")
    assert {family.name: len(family.members) for family in families} == {
        "mdel by lambda": 2,
        "mdel:form=prose by lambda": 2,
        "sed by epsilon and alpha": 4,
        "sed": 1,
        "random": 1,
    }


def test_family_keeps_color_and_point_labels():
    sections = get_sections(graphrec.evaluate(SHOP, ["md", "hhp:lambda=0.9/0.1/0.5"], metrics="ndcg,coverage"))
    trade_off, sweep = (sections[title].picture for title in ("Accuracy against variety", "The effect of lambda"))
    assert trade_off.legend["hhp by lambda"] == sweep.legend["hhp by lambda"] != trade_off.legend["md"]
    assert {text.get_text() for text in trade_off.panels[0].figure.axes[0].texts} == {"0.1", "0.5", "0.9"}
    assert list(sweep.panels[0].figure.axes[0].lines[0].get_xdata()) == [0.1, 0.5, 0.9]
