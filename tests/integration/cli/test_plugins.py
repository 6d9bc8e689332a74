import pytest
from naive import FIGURE_1, to_frame

PLUGIN = """
import graphrec
from graphrec import Parameter, Walk, Weight

def register():
    graphrec.register_expertise("busy", lambda data: data.user_degree * 1.0)
    graphrec.register_method("mine", Walk(Weight(-1), Weight(-1), Weight(-2 * Parameter("tilt"))), {"tilt": 0.1})
"""


def test_installed_plugin_works_in_cypher_and_verify(graph, cli, tmp_path):
    (tmp_path / "lab.py").write_text(PLUGIN)
    metadata = tmp_path / "lab-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lab\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[graphrec.plugins]\nlab = lab:register\n")
    cli.own_process = True
    cli.environment["PYTHONPATH"] = str(tmp_path)
    graph.load(to_frame(FIGURE_1))
    assert "Run `graphrec refresh`" in cli("recommend", "u3", "-m", "mdbusy", code=1).stderr
    cli("refresh")
    for plugin_method, built_in in (("mdbusy", "mdactivity"), ("mine:tilt=0.25", "rp3beta:alpha=1,beta=0.5")):
        expected = [pytest.approx(row) for row in graph.recommend("u3", built_in)]
        assert cli.run_json("recommend", "u3", "-m", plugin_method) == expected
    assert [check["agrees"] for check in cli.run_json("verify", "-m", "mdbusy", "-m", "mine")] == [True, True]
