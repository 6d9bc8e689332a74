"""Wall time and peak memory of commands on synthetic long-tailed graphs of increasing size.

uv run python benchmarks/scaling.py [--edges 100000 1000000 10000000] [--load] [--hub 200000]
uv run python benchmarks/scaling.py --against merge publish [--file FILE] [--edges 1300000]
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from graphrec.cli.output import print_rows
lazy from graphrec.data.synthetic import generate_long_tail
lazy from graphrec.io.writers import iter_edge_rows, write_rows

GRAPHREC = ("-m", "graphrec")
ROW_WISE_MERGE = (Path(__file__).with_name("load_and_live.py"), "--only-usual-load")


def write_synthetic_edges(path, edges, hub):
    data = generate_long_tail(edges * 3 // 100, edges // 100, edges)
    hub_edges = ((f"fan{number}", "hub") for number in range(hub))
    write_rows(path, {"user": str, "item": str}, chain((row[:2] for row in iter_edge_rows(data)), hub_edges))


def generate_edge_file(directory, edges, hub):
    path = Path(directory, f"{edges}.csv")
    # A child inherits its parent's peak memory, so generate the edges in a subprocess.
    generator = multiprocessing.Process(target=write_synthetic_edges, args=(path, edges, hub))
    generator.start()
    generator.join()
    return path


def run_command(home, *arguments, program=GRAPHREC):
    environment = {key: value for key, value in os.environ.items() if not key.startswith("NEO4J_")}
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, (*program, *arguments))],
        env=environment | {"GRAPHREC_HOME": home},
        stdout=sys.stderr,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return {"seconds": time.perf_counter() - start, "peak_mb": usage.ru_maxrss / 1024}


@contextmanager
def create_temporary_home():
    with tempfile.TemporaryDirectory() as home:
        try:
            yield home
        finally:
            run_command(home, "db", "stop")


def measure_commands(path, edges, load):
    with create_temporary_home() as home:
        evaluate = ["evaluate", path, "-m", "rp3beta"]
        jobs = {"evaluate": evaluate, "evaluate 5,000 users": [*evaluate, "--sample-users", 5000]}
        if load:
            jobs = {"load": ["load", path], "export": ["export", Path(home, "out.csv")]}
        for name, job in jobs.items():
            usage = run_command(home, *job)
            yield {"job": name, "edges": edges} | usage | {"us_per_edge": 1e6 * usage["seconds"] / edges}


def compare_with_load(path, against):
    """Yield the time of each command in `against`, relative to `load`. A "running server" is new and empty."""

    def build_row(name, seconds, load):
        return {"input": path.name, "command": name, "seconds": seconds, "load": load, "ratio": seconds / load}

    with create_temporary_home() as home:
        first_load = run_command(home, "load", path)["seconds"]
        if "publish" in against:
            yield build_row(
                "publish, relative to load from a new home", run_command(home, "publish")["seconds"], first_load
            )
    if "merge" in against:
        with create_temporary_home() as home:
            run_command(home, "db", "start")
            load = run_command(home, "load", path)["seconds"]
        with create_temporary_home() as home:
            start = run_command(home, "db", "start")["seconds"]
            merge = run_command(home, path, program=ROW_WISE_MERGE)["seconds"]
        yield build_row("MERGE, both from a new home", start + merge, first_load)
        yield build_row("MERGE, both on a running server", merge, load)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", help="100,000, 1 million and 10 million by default")
    parser.add_argument("--load", action="store_true", help="time load and export, instead of evaluate")
    parser.add_argument("--hub", type=int, default=0, help="add one item with this many users")
    parser.add_argument("--against", nargs="+", choices=["merge", "publish"], help="compare load time with these")
    parser.add_argument("--file", type=Path, nargs="+", default=[], help="inputs for --against")
    options = parser.parse_args()
    if options.file and not options.against:
        parser.error("--file requires --against")
    if options.load and options.against:
        parser.error("--load and --against are mutually exclusive")
    rows = [row for path in options.file for row in compare_with_load(path, options.against)]
    for edges in options.edges or ([] if options.file else [100_000, 1_000_000, 10_000_000]):
        with tempfile.TemporaryDirectory() as directory:
            path = generate_edge_file(directory, edges, options.hub)
            rows += (
                compare_with_load(path, options.against)
                if options.against
                else measure_commands(path, edges + options.hub, options.load)
            )
    print_rows(rows)


if __name__ == "__main__":
    main()
