"""The published figures, on the public data sets."""

import copy
import re
from itertools import islice

import pytest
from mobile_viewport import assert_legible, open_on_mobile, read_first_screen
from naive import FIGURE_1, to_frame

import graphrec
from graphrec.evaluation.papers import claims, protocols, reference_values
from graphrec.evaluation.papers.report import build_reproduction_sections


@pytest.fixture(scope="module")
def reproduced(datasets):
    return graphrec.reproduce(datasets / "ml-100k" / "u.data")


def test_extra_table_iii_is_reproduced(reproduced):
    rows = reproduced.tables["extra_table"]
    assert len(rows) == 26
    for row in rows:
        assert row["f1"] == pytest.approx(row["paper_f1"], abs=0.01), row
        assert row["coverage"] == pytest.approx(row["paper_coverage"], rel=0.08), row


def test_sed_table_matches_reference(reproduced):
    for row in reproduced.tables["sed_typical"]:
        actual = [row[name] for name in reference_values.SED_REFERENCE_METRICS]
        assert actual == pytest.approx(reference_values.SED_REFERENCE[row["method"]], rel=0.05), row


def test_sed_claim_covers_seven_metrics(reproduced):
    table = reproduced.tables["sed_table"].to_pandas().set_index("method")
    best = {name: table[name].idxmin() for name in ("ranking_score", "intra_similarity", "mean_degree")}
    best |= {name: table[name].idxmax() for name in ("auc", "precision", "recall_micro", "hamming")}
    claim = {row["metric"]: (row["best"], row["sed_is_best"]) for row in reproduced.tables["sed_claim"]}
    assert claim == {name: (method, method == "sed") for name, method in best.items()}
    # As in the reference table, SED is the most precise, and PD's lists are the most varied.
    assert (best["precision"], best["intra_similarity"]) == ("sed", "pd")
    lost = re.search(r"seven metrics does not hold\. It is beaten on ([^.]*)", reproduced.verdict)
    assert set(lost[1].split(", ")) == {f"{name} ({method})" for name, method in best.items() if method != "sed"}


def test_report_opens_with_claims_and_is_legible_on_mobile(reproduced, tmp_path):
    reproduced.report(tmp_path / "papers.html")
    with open_on_mobile(tmp_path / "papers.html") as page:
        opening = read_first_screen(page)
        assert "ExTrA's main claim holds" in opening and "SED's main claim does not hold" in opening
        assert "SED's parameters are inferred" in opening
        listed = page.locator("section:nth-of-type(-n+3) li").all_inner_texts()
        for start in (
            "Holds. The five expert methods reach the F1 and coverage in the paper's table. (Table III)",
            "Does not hold. The printed equations",
            "Holds. From best to worst: mdsim2, mdel",
            "Holds. SED beats md",
            "Cannot be tested. SED is also best on Amazon and RYM.",
        ):
            assert any(text.startswith(start) for text in listed), start
        assert all(row["evidence"] in "\n".join(listed) for row in reproduced.tables["claims"])
        assert page.get_by_role("columnheader", name="difference in f1").count() == 3
        assert_legible(page)


def test_verdict_follows_metrics(reproduced):
    def get_verdicts(result):
        return {row["claim"]: row["verdict"] for row in claims.check_claims(result, is_movielens=True)}

    changed = copy.deepcopy(reproduced)
    for row in changed.evaluations["80%"]:
        if row["method"] == "mdsim2:lambda=0.7":
            row |= {"f1": 0.1, "coverage": 100}
    before, after = get_verdicts(reproduced), get_verdicts(changed)
    flipped = [claim for claim in before if (before[claim], after[claim]) == ("holds", "does not hold")]
    assert [claim.split()[0] for claim in flipped] == ["Experts", "From", "As", "mdsim2"]


def test_claims_are_not_tested_on_other_data(reproduced, monkeypatch):
    def copy_results(result, data, seed):
        result.tables |= copy.deepcopy(reproduced.tables)
        result.evaluations |= reproduced.evaluations

    monkeypatch.setattr(protocols, "_run_extra_protocol", copy_results)
    monkeypatch.setattr(protocols, "_run_sed_protocol", copy_results)
    result = graphrec.reproduce(to_frame(FIGURE_1).assign(rating=4))
    assert {row["verdict"] for row in result.tables["claims"]} == {"cannot be tested"}
    assert "cannot be tested" in result.verdict
    opening = list(islice(build_reproduction_sections(result, protocols.TITLES, result.is_movielens), 3))
    assert opening[0].title == "No claim of the papers can be tested on this file"
    assert {point.label for section in opening[1:] for point in section.points} == {"Cannot be tested."}


def test_gowalla_matches_reference(datasets):
    train, test = (datasets / "gowalla" / f"{name}.csv.gz" for name in ("train", "test"))
    result = graphrec.evaluate(
        train, ["rp3beta:alpha=1,beta=0.3", "csi"], test=test, metrics="recall,ndcg", fallback=False
    )
    actual = [row[name] for row in result for name in ("recall", "ndcg")]
    assert actual == pytest.approx([0.1780, 0.1460, 0.1682, 0.1331], abs=0.001)
