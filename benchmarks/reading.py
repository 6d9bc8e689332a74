"""CPU seconds to read a file: against an earlier commit, and for each layout at two sizes.

python benchmarks/reading.py COMMIT ONLINE_RETAIL_FILE
"""

import argparse
import io
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import duckdb
import numpy as np

ROOT = Path(__file__).parents[1]
ROW_COUNT = 10_000_000
CELL_COUNTS = (1_000_000, 4_000_000)
TIMING_SCRIPT = """
import sys, time, graphrec
read, options = graphrec.read, {"layout": sys.argv[2]} if sys.argv[2:] else {}
start = time.process_time()
edges = len(read(sys.argv[1], **options))
print(time.process_time() - start, edges)
"""


def time_read(source, *arguments):
    """Return the CPU seconds and the edge count of a read, in a subprocess that imports graphrec from `source`."""
    command = [sys.executable, "-c", TIMING_SCRIPT, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    seconds, edge_count = subprocess.check_output(command, cwd=source, env=environment, text=True).split()
    return float(seconds), int(edge_count)


def compare_read_times(name, baseline_source, file, repeats):
    runs = [(time_read(baseline_source, file), time_read(ROOT, file)) for _ in range(repeats)]
    (before, baseline_edge_count), (after, edge_count) = (min(samples) for samples in zip(*runs, strict=True))
    assert edge_count == baseline_edge_count
    print(f"{name}: {before:.2f} s before, {after:.2f} s now, ratio {after / before:.2f}", flush=True)


def generate_rows(layout, cell_count, rng):
    """Yield rows with about `cell_count` cells in total. Both the row count and the row length grow with it."""
    width = round((cell_count / 20) ** 0.5)
    if layout == "matrix":
        yield ["user", *range(width)]
    for user in range(cell_count // width):
        if layout == "matrix":
            yield [user, *(rng.random(width) < 0.1).astype(int).tolist()]
        else:
            items = rng.integers(50_000, size=rng.integers(1, 2 * width)).tolist()
            yield [user, *items] if layout == "lists" else items


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("online_retail", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        baseline_source, file = Path(directory, "earlier"), Path(directory, "edges.csv")
        archive_bytes = subprocess.check_output(["git", "archive", options.commit, "graphrec"], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
            archive.extractall(baseline_source, filter="data")
        compare_read_times("Online Retail", baseline_source, options.online_retail.resolve(), repeats=5)
        duckdb.sql(
            "SELECT hash(n, 1) % 500000 AS user, hash(hash(n)) % 50000 AS item, 1 + n % 5 AS rating, "
            f"1600000000 + n AS time FROM range({ROW_COUNT}) AS rows(n)"
        ).write_csv(str(file))
        compare_read_times(f"{ROW_COUNT:,} rows", baseline_source, file, repeats=1)
        for layout in ("lists", "baskets", "matrix"):
            seconds = []
            for cell_count in CELL_COUNTS:
                rows = generate_rows(layout, cell_count, np.random.default_rng(0))
                file.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
                seconds.append(time_read(ROOT, file, layout)[0])
            print(
                f"{layout}: {seconds[0]:.2f} s and {seconds[1]:.2f} s, ratio {seconds[1] / seconds[0]:.1f}", flush=True
            )


if __name__ == "__main__":
    main()
