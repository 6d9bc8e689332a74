"""The wall time of each command and of its warm Python call, relative to `python -c "import neo4j"`.

uv run python benchmarks/commands.py FILE
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from common import measure_seconds, open_temporary_graph

import graphrec
from graphrec.cli.options import Format
from graphrec.cli.output import print_record, print_rows


def measure_median_seconds(function):
    """Return the median seconds of three more runs, or the seconds of the first run if it exceeds 2 s."""
    first_seconds = measure_seconds(function)
    return first_seconds if first_seconds > 2 else median(measure_seconds(function) for _ in range(3))


def time_model_calls(data, method, user, item, path):
    """Return timing rows for the in-memory `Model` calls, which have no command."""
    model = graphrec.fit(data, method)
    calls = {
        "fit": partial(graphrec.fit, data, method),
        "Model.recommend": partial(model.recommend, user),
        "Model.similar": partial(model.similar, item),
        "Model.rerank": partial(model.rerank, user, [item]),
        "Model.audience": partial(model.audience, item),
        "Model.save": partial(model.save, path),
        "Model.load": partial(graphrec.Model.load, path),
    }
    return [{"command": name, "python_s": measure_median_seconds(call)} for name, call in calls.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    file = parser.parse_args().file
    data = graphrec.read(file)
    (user,) = data.users.get_ids(np.argsort(data.user_degree)[[len(data.users) // 2]])
    with open_temporary_graph() as graph, tempfile.TemporaryDirectory() as directory:
        address, output_path = graph.db.address, str(Path(directory, "out.csv"))
        environment = os.environ | {"NEO4J_URI": address.uri, "NEO4J_PASSWORD": address.password}

        def run_python(*arguments):
            subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, check=True)

        rows = [
            {"command": "load, first", "python_s": measure_seconds(graph.load, file)},
            {"command": "publish, first", "python_s": measure_seconds(graph.publish)},
        ]
        item = graph.recommend(user)[0]["item"]
        rows += time_model_calls(data, graph.models()[0]["method"], user, item, Path(directory, "model"))
        calls = {
            "--help": None,
            "status": graph.status,
            "recommend USER": partial(graph.recommend, user),
            "recommend USER -m md": partial(graph.recommend, user, "md"),
            "recommend USER -m md --via scipy": partial(graph.recommend, user, "md", via="scipy"),
            "rerank USER ITEM": partial(graph.rerank, user, [item]),
            "audience ITEM": partial(graph.audience, item),
            "similar ITEM": partial(graph.similar, item),
            "explain USER ITEM": partial(graph.explain, user, item),
            "experts": graph.experts,
            "browse --no-open": graph.browse,
            "stats FILE": partial(graphrec.stats, file),
            "evaluate FILE -m md": partial(graphrec.evaluate, file, "md"),
            "evaluate -m md": partial(graph.evaluate, "md"),
            "export OUT": partial(graph.export, output_path),
            "export OUT --model default": partial(graph.export_lists, output_path),
            "verify": graph.verify,
            "publish": graph.publish,
            "refresh": graph.refresh,
            "load FILE": partial(graph.load, file),
        }
        placeholders = {"USER": user, "ITEM": item, "FILE": file, "OUT": output_path}
        import_seconds = measure_median_seconds(partial(run_python, "-c", "import neo4j"))
        for name, call in calls.items():
            command = partial(run_python, "-m", "graphrec", *(placeholders.get(word, word) for word in name.split()))
            process_seconds = measure_median_seconds(command)
            rows.append(
                {
                    "command": name,
                    "python_s": call and measure_median_seconds(call),
                    "s": process_seconds,
                    "ratio": process_seconds / import_seconds,
                }
            )
    print_rows(rows)
    print_record({"import neo4j, s": import_seconds}, Format.table)


if __name__ == "__main__":
    main()
