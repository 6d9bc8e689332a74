import pytest
from naive import FIGURE_1, generate_pairs, read_interactions, to_frame

from graphrec.jobs.verify import compare_lists, sample_users


def test_sample_is_seeded_and_includes_extremes():
    pairs = [*generate_pairs(40, 30, 600), ("light", "i0"), *(("heavy", f"i{n}") for n in range(50))]
    data = read_interactions(pairs)
    sample = sample_users(data, 6, seed=1)
    assert sample[:2] == ["heavy", "light"] and len(set(sample)) == 6
    assert sample == sample_users(data, 6, seed=1) != sample_users(data, 6, seed=2)


def test_corrupt_expertise_is_reported_with_scores(graph, cli):
    graph.load(to_frame(FIGURE_1))
    assert all(check["agrees"] for check in cli.run_json("verify", "-m", "mdsim2", "-m", "sed"))
    graph.db.run_write("MATCH (u:User {id: 'u4'}) SET u.expertise_sim2 = 5.0")
    report = cli("verify", code=1).stderr
    assert "user 'u4' stores expertise_sim2 = 5.0" in report
    assert "user 'u3', item 'i" in report and "Cypher " in report and "scipy " in report
    graph.refresh()
    assert graph.verify("mdsim2").ok


@pytest.mark.parametrize("change", ["SET i.degree = 9", "REMOVE i.expertise_mass_gini", "SET i.degree = 'many'"])
def test_any_corrupt_property_fails(graph, change):
    graph.load(to_frame(FIGURE_1))
    graph.db.run_write(f"MATCH (i:Item {{id: 'i2'}}) {change}")
    result = graph.verify()
    assert not result.ok and not result.stale and "item 'i2' stores" in result.mismatches[0]


@pytest.mark.parametrize(
    "live", [{"b": 1.0, "a": 1.0}, {"a": 1.0}, {"a": 1.0, "b": 1 + 3e-9}, {"a": float("nan"), "b": 1}]
)
def test_comparison_detects_order_length_and_scores(live):
    lists = (
        [{"item": item, "score": score} for item, score in scores.items()] for scores in (live, {"a": 1.0, "b": 1.0})
    )
    assert compare_lists(*lists, 0)[1]
