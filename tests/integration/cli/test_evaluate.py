from naive import generate_pairs, to_frame
from support import Cli

PAIRS = generate_pairs(60, 50, 900)


def test_graph_and_file_give_same_metrics(graph, cli, write):
    path = write(to_frame(PAIRS).assign(time=range(len(PAIRS))).to_csv(index=False))
    graph.load(path)
    options = ["-m", "mdsim2", "-k", "5,10", "--split", "time"]
    on_file = Cli().run_json("evaluate", path, *options)
    assert len(on_file) == 2 and on_file == cli.run_json("evaluate", *options)
