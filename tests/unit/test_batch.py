import duckdb
import pytest
from naive import Naive, assert_lists, generate_pairs, to_frame
from support import Cli


@pytest.mark.parametrize("name", ["lists.csv", "lists.parquet"])
def test_export_writes_every_users_list(write, tmp_path, name):
    pairs = generate_pairs(20, 30, 100)
    Cli()("export", tmp_path / name, "--from", write(to_frame(pairs).to_csv(index=False)), "-m", "md", "-k", 4)
    assert_lists(duckdb.sql(f"FROM '{tmp_path / name}'").df().to_dict("records"), Naive(pairs).compute_lists("md", 4))
