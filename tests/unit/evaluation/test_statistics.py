from naive import FIGURE_1, to_frame
from support import Cli


def test_stats_match_hand_calculation(write):
    result = Cli().run_json("stats", write(to_frame([*FIGURE_1, ("hermit", "own")]).to_csv(index=False)))
    assert result.items() >= {"users": 6, "items": 6, "edges": 12, "density": 1 / 3, "components": 2}.items()
    assert result["distribution"] == [
        {"degree_from": 1, "to": 1, "users": 2, "items": 2},
        {"degree_from": 2, "to": 3, "users": 4, "items": 4},
    ]
    assert result["largest_components"] == [{"users": 5, "items": 5, "edges": 11}, {"users": 1, "items": 1, "edges": 1}]
