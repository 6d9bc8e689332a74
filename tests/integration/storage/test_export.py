import pytest
from naive import to_frame
from support import read_snapshot


@pytest.mark.parametrize("name", ["edges.csv", "edges.csv.gz", "edges.parquet", "edges.xlsx"])
def test_exported_edges_round_trip(graph, tmp_path, name):
    ids = ["007", "=1+1", "'=1+1", "-5", "@a", "'quoted", 'a,"b"', "😀", "NA", "1e5", "two\nlines"]
    rows = to_frame([(user, item) for user in ids[:6] for item in ids] * 2)
    graph.load(rows.assign(time=rows.index + 1_600_000_000, rating=[3.5, None] * 66, title="=" + rows["item"]))
    before = read_snapshot(graph)
    assert graph.export(tmp_path / name) == 66
    graph.load(tmp_path / name, replace=True)
    assert read_snapshot(graph) == before
