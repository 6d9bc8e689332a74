"""Every option takes effect or is refused, no output replaces an input, and messages name real options."""

import ast
import logging
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer.main
from naive import FIGURE_1, generate_pairs, read_interactions, to_frame
from support import clear_database
from typer.testing import CliRunner

import graphrec
from graphrec.cli import app
from graphrec.cli.output import NoticeHandler
from graphrec.data.splits import generate_splits
from graphrec.errors import GraphrecError, InputError
from graphrec.evaluation.papers import protocols as papers
from graphrec.scoring import batch

# A case is a command line with one option in brackets, and a pattern that its output must have with that option and
# lack without it. With CHANGES for a pattern, both runs succeed and their outputs differ.
CHANGES = None
REFUSED = "so leave out"
JSON = r'(?m)^\s*"\w+": '
READING = {
    **{
        f"--{role}-col no": "no column 'no'"
        for role in (
            "user",
            "item",
            "rating",
            "time",
            "count",
            "quantity",
            "title",
            "event",
            "label",
            "order",
            "status",
        )
    },
    "--items no.csv": f"no.csv does not exist|{REFUSED} --items",
    "--event view=hint": "--event applies only to",
    **dict.fromkeys(
        ["--items-id-col 1", "--items-title-col 1", "--items-columns a", "--items-header", "--items-sheet a"],
        "applies only to an --items file",
    ),
    "--layout no": "Unknown --layout",
    "--separator ';'": "only one column",
    "--missing-id ' '": "is blank",
    "--float-ids no": "Unknown --float-ids",
    "--rounded-ids no": "Unknown --rounded-ids",
    "--time-format %Y/%m": "is not a time",
    "--min-rating nan": "--min-rating must be a number",
    "--encoding no": "Unknown --encoding",
    "--sheet one": "--sheet applies only to a workbook",
    "--no-header": "Cannot infer which column",
}
RULES = dict.fromkeys(
    ["--exclude ids.txt", "--allow ids.txt", "--active-within 1d", "--history-window 1d"], CHANGES
) | {
    **dict.fromkeys(["--where stok>=1", "--cap stok=1", "--attributes stok"], "No item has the property 'stok'"),
    "--again": CHANGES,
    "--new-share 0.5": "--new-share needs --attributes",
}
SCORING = {"--threads 3": "threads=3", "--scheduler no://where": "Cannot connect to a Dask scheduler"}
FILTERS = {"--exclude i1": CHANGES, "--allow i1": CHANGES, "--where stock>=1": CHANGES}
PAGES = {
    "-m hc": CHANGES,
    "-k 2": CHANGES,
    "--skip 1": CHANGES,
    "--via scipy": "via scipy",
    "--model no": "either -m or",
}
FORMAT = {"--format json": JSON}
EVALUATE = "evaluate e.csv -m md --metrics ndcg,coverage"
TUNE = "tune e.csv -m md:time=off"
ATTACH = "attach --check --user User.id --item Item.id --edge COLLECTED"


def build_cases(command, options):
    """`…` in the command marks the option's position, which is otherwise the end."""
    line = command if "…" in command else f"{command} …"
    return [(line.replace("…", f"[{option}]"), pattern) for option, pattern in options.items()]


ON_FILES = [
    ("[--version] methods", r"graphrec \d"),
    *(
        case
        for command in (
            "methods",
            "reproduce e.csv",
            "stats e.csv",
            EVALUATE,
            TUNE,
            "export o.csv --from e.csv",
            "cypher q --own",
            "load e.csv --dry-run",
        )
        for case in build_cases(
            f"… {command}", {"--demo": f"{REFUSED} --demo", "--schema m.toml": f"{REFUSED} --schema"}
        )
    ),
    ("[--schema m.toml] db status", f"{REFUSED} --schema"),
    *build_cases("methods", FORMAT),
    *build_cases("db status", FORMAT | {"--show-password": "password"}),
    *build_cases("stats e.csv", READING | FORMAT),
    *build_cases("load e.csv --dry-run", READING | FORMAT),
    *build_cases(
        "reproduce e.csv", READING | FORMAT | {"--seed 7": "seed=7", "--report r.html": "r.html", "--save s": "s/"}
    ),
    *build_cases(EVALUATE, READING | RULES | SCORING | FORMAT),
    *build_cases(
        EVALUATE, dict.fromkeys(["-m hc", "-k 3", "--test t.csv", "--split time", "--train-share 0.5"], CHANGES)
    ),
    *build_cases(
        EVALUATE,
        {"--repeats 2": "2 repeats", "--folds 2": "2-fold", "--baseline hc": "Minus hc", "--sample-users 5": "95%"},
    ),
    *build_cases(EVALUATE, {"--report r.html": "r.html", "--save s": "s/summary", "--save-splits s": "s/splits.json"}),
    *build_cases(
        EVALUATE, {"--window 1d": "4 windows of 1d", "--windows 2": "2 windows", "--at 2001-09-15": "time, at"}
    ),
    *build_cases(
        f"{EVALUATE} --split random", dict.fromkeys(["--window 1d", "--windows 2", "--at 2001-09-15"], REFUSED)
    ),
    ("evaluate e.csv -m md [--metrics auc]", CHANGES),
    (f"{EVALUATE} --format csv [--seed 1]", CHANGES),
    *build_cases(f"{EVALUATE} --split time", dict.fromkeys(["--seed 0", "--folds 3", "--repeats 1"], REFUSED)),
    *build_cases(f"{EVALUATE} --test t.csv", dict.fromkeys(["--seed 1", "--split time", "--train-share 0.5"], REFUSED)),
    *build_cases(
        "evaluate saved -m md", dict.fromkeys(["--test t.csv", "--min-rating 3", "--user-col 1", "--seed 1"], REFUSED)
    ),
    ("evaluate saved -m md --where stock>=1 [--items items.csv]", "ndcg"),
    *build_cases(
        TUNE, READING | RULES | FORMAT | dict.fromkeys(["--metric auc", "-k 3", "--split time", "--seed 1"], CHANGES)
    ),
    *build_cases(TUNE, {"-m popular": "popular", "--min-coverage 999": "No setting reached", "--budget 0": "above 0"}),
    *build_cases(TUNE, {"--trials 0": "1 or more", "--plot p.svg": "p.svg", "--threads 3": "threads=3"}),
    *build_cases(
        TUNE, {"--window 1d": "4 windows of 1d", "--windows 2": "2 windows", "--validation t.csv": "validation file"}
    ),
    (f"{TUNE} --split time [--seed 1]", REFUSED),
    *build_cases("export o.csv --from e.csv", READING | RULES | SCORING | {"-m hc": CHANGES, "-k 2": CHANGES}),
]
ON_THE_GRAPH = [
    *build_cases(
        "export o.csv", dict.fromkeys([*READING, *RULES, *SCORING, "-k 10", "--active-within banana"], REFUSED)
    ),
    *build_cases("export o.csv", {"--lists": "recommendations", "--from t.csv": "recommendations"}),
    *build_cases(
        "stats", dict.fromkeys(["--user-col 1", "--encoding utf-8", "--header", "--time-format %Y"], "applies only")
    ),
    ("stats [--min-rating 3]", CHANGES),
    ("[--schema m.toml] stats", "Customer"),
    *build_cases("recommend u0 -m md -k 30", {"--history i1": CHANGES} | FILTERS | PAGES | FORMAT),
    *build_cases("similar i2 -m md -k 30", FILTERS | PAGES | FORMAT),
    *build_cases(
        "explain u0 i1", {"-m hc": CHANGES, "-k 1": CHANGES, "--via no": "'no'", "--model no": "'no'"} | FORMAT
    ),
    ("explain u0 i1 [--plot p.svg]", "p.svg"),
    ("explain u0 i1 --format json [-k 1]", REFUSED),
    *build_cases("rerank u0 i1 i2", {"--model no": "'no'"} | FORMAT),
    *build_cases("audience i1", {"--model no": "'no'", "-k 1": CHANGES} | FORMAT),
    *build_cases("experts", {"--expertise activity": CHANGES, "-k 1": CHANGES} | FORMAT),
    ("browse --no-open [--http http://localhost:1]", "localhost:1/browser"),
    ("browse --no-open [--open]", "opened"),
    ("browse --no-open [--view health]", "finding"),
    ("browse --no-open [--table]", "role"),
    ("--schema m.toml cypher q [--own]", REFUSED),
    *build_cases(
        "verify --users 2",
        {"-m hc": r"\bhc\b", "-k 0": "must be an integer in", "--users 0": "at least 1", "--seed -1": "--seed"}
        | FORMAT,
    ),
    ("verify --users 2 -m md [--all]", REFUSED),
    *build_cases("status", {"--max-age soon": "must be a duration"} | FORMAT),
    *build_cases("refresh", FORMAT),
    *build_cases("models", FORMAT),
    *build_cases("models list", FORMAT),
    *build_cases(ATTACH, FORMAT),
    *build_cases(ATTACH, {"--user Nobody.id": "Nobody", "--item Nothing.id": "Nothing", "--edge NEVER": "NEVER"}),
    *build_cases(
        ATTACH, {"--through Order": "add both", "--through-edge HAS": "add both", "--config no.toml": "no.toml"}
    ),
    *build_cases(ATTACH, {f"--{role} absent": "'absent'" for role in ("title", "rating", "time")}),
    *build_cases(ATTACH, dict.fromkeys(["--min-rating nan", "--batch-size 0", "--pause -1"], "must be a number")),
    ("attach --config m.toml --queries q [--check]", REFUSED),
    (f"{ATTACH} [--queries q]", REFUSED),
    ("record u0 i1 [--rating nan]", "rating"),
    *build_cases(
        "publish -m md", dict.fromkeys(["--depth 0", "--neighbors 0"], "must be an integer in") | SCORING | FORMAT
    ),
    *build_cases("publish -m md", {"-m no": "Unknown method", "--name other": "other", "--where stok>=1": "'stok'"}),
    *build_cases("publish -m md", dict.fromkeys(["--exclude no.txt", "--allow no.txt"], "Cannot read no.txt")),
    *build_cases("publish -m md", dict.fromkeys(["--active-within 7", "--history-window 7"], "must be a duration")),
    *build_cases(
        "publish -m md", {"--cap shelf": "PROPERTY=N", "--attributes stok": "'stok'", "--new-share 2": r"in \[0, 1\]"}
    ),
    *build_cases("update e.csv", READING | FORMAT),
    *build_cases(ATTACH, dict.fromkeys(["--hint NEVER", "--reject NEVER"], "NEVER")),
    ("record u0 i1 [--role no]", "'no'"),
    ("export o.csv [--model default]", "recommendations"),
    ("recommend u0 [--offer again]", "again"),
    ("update [--replace]", "--replace needs"),
    ("load t.csv [--dry-run]", CHANGES),
]
# These cases change the graph, so each starts by loading it again. " ; " separates commands.
RESET = "load e.csv --replace --items stocked.csv ; publish -m md"
DESTRUCTIVE = [
    (f"{RESET} ; load t.csv [--replace]", r"edges +2\n"),
    (f"{RESET} ; update t.csv --replace [--allow-shrink]", r"edges +2\n"),
    (f"{RESET} ; publish -m md --allow ids.txt [--force]", r"eligible_items +2\n"),
    (f"{RESET} --where stock>=1 ; update --items sold_out.csv [--force]", r"\ndefault +md "),
    (f"{RESET} --exclude ids.txt ; publish -m md [--clear-rules]", r"eligible_items +16\n"),
    (f"{RESET} [--again] ; recommend u0 --offer both", "stored"),
]
ON_THE_MANAGED_SERVER = [
    *build_cases("db start", FORMAT | {"--port 80": "'--port'", "--http-port 80": "'--http-port'"}),
    ("load e.csv --replace ; db restore e.csv [--replace]", "as it was"),
]


def iter_commands(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield path, command
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from iter_commands(subcommand, (*path, name))


def get_option_spellings(command):
    """Each option's spellings."""
    spellings = ([*parameter.opts, *parameter.secondary_opts] for parameter in command.params)
    return [
        spelling for spelling in spellings if spelling[0].startswith("-") and not spelling[0].endswith("-completion")
    ]


def test_every_option_has_a_case():
    declared = set()
    for line, _ in [*ON_FILES, *ON_THE_GRAPH, *DESTRUCTIVE, *ON_THE_MANAGED_SERVER]:
        (line,) = [command for command in line.split(" ; ") if "[" in command]
        before, option = re.match(r"(?:--schema \S+ )?(.*?)\[([^ \]]+)", line).groups()
        path = max((path for path, _ in iter_commands() if tuple(before.split()[: len(path)]) == path), key=len)
        declared.add((" ".join(path), option))
    missing = [
        " ".join([*path, spellings[0]])
        for path, command in iter_commands()
        for spellings in get_option_spellings(command)
        if not any((" ".join(path), spelling) in declared for spelling in spellings)
    ]
    assert not missing, "Add a case to this file that shows each of these take effect, or being refused."


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """A folder of small input files, as the working directory."""
    monkeypatch.chdir(tmp_path)
    rows = to_frame(sorted(set(generate_pairs(20, 16, 130)) - {("u0", "i1")}))
    rng = np.random.default_rng(0)
    rows = rows.assign(
        rating=rng.integers(1, 6, len(rows)), time=10**9 + rng.integers(10**6, size=len(rows)), shelf="a"
    )
    rows.to_csv("e.csv", index=False)
    to_frame([("u0", "i1"), ("u1", "new")]).to_csv("t.csv", index=False)
    Path("ids.txt").write_text("i1\ni2\n")
    Path("items.csv").write_text("item,stock\ni1,3\ni2,0\n")
    for name, stocked_count in (("stocked.csv", 16), ("sold_out.csv", 2)):
        Path(name).write_text("item,stock\n" + "".join(f"i{n},{int(n < stocked_count)}\n" for n in range(16)))
    Path("m.toml").write_text('user = "Customer.id"\nitem = "Product.id"\nedge = "BOUGHT"\n')
    graphrec.evaluate("e.csv", "md", split="random", save_splits="saved")
    return tmp_path


def read_files(directory):
    return {path: path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()}


@pytest.fixture
def run_command(shop, monkeypatch, caplog):
    """Run commands in this process. Return the exit status and output of its last command, and the files written."""
    select_engine, reproduction = (
        batch.select_engine,
        papers.Reproduction({"sed_claim": graphrec.common.rows.Rows([{"sed_is_best": True}])}),
    )

    def print_thread_count(data, rounds, threads):
        print(f"threads={threads}" if threads else "", end="")
        return select_engine(data, rounds, threads)

    def run_stub_protocol(result, data, seed):  # the real ones take a minute, and test_papers.py runs them
        print(f"seed={seed}")
        result.tables |= reproduction.tables

    monkeypatch.setattr(batch, "select_engine", print_thread_count)
    monkeypatch.setattr(papers, "_run_extra_protocol", run_stub_protocol)
    monkeypatch.setattr(papers, "_run_sed_protocol", run_stub_protocol)
    monkeypatch.setattr(papers.Reproduction, "report", lambda _, path: path.touch())
    monkeypatch.setattr("webbrowser.open", lambda _: print("opened"))
    monkeypatch.setattr(logging.getLogger("graphrec"), "handlers", [NoticeHandler()])
    caplog.set_level(logging.INFO, "graphrec")
    inputs, command = read_files(shop), typer.main.get_command(app)
    monkeypatch.setattr("typer.testing._get_command", lambda _: command)

    def run_command(line):
        for command_line in line.split(" ; "):
            result = CliRunner().invoke(app, shlex.split(command_line))
            if not isinstance(result.exception, GraphrecError | SystemExit | None):
                raise result.exception
        output = result.output + getattr(result.exception, "message", "")
        for path, content in read_files(shop).items():
            if path not in inputs:
                output += f"\n{path.relative_to(shop).as_posix()} {hash(content)}"
                path.unlink()
        assert read_files(shop) == inputs, line
        return result.exit_code, output

    return run_command


@pytest.fixture
def check_cases(run_command, subtests):
    """Return a function that runs each case, with and without its option, as a subtest."""

    def check_cases(cases):
        baselines = {}
        for line, pattern in cases:
            with subtests.test(line):
                bare_line = " ".join(re.sub(r"\[.*\]", "", line).split())
                bare_status, bare_output = baselines[bare_line] = baselines.get(bare_line) or run_command(bare_line)
                status, output = run_command(re.sub(r"[][]", "", line))
                if pattern is CHANGES:
                    assert status == bare_status == 0 and output != bare_output
                else:
                    assert re.search(pattern, output) and not re.search(pattern, bare_output)

    return check_cases


def test_options_take_effect_on_files(check_cases):
    check_cases(ON_FILES)


@pytest.mark.parametrize("cases", [ON_THE_GRAPH, DESTRUCTIVE], ids=["reading", "destructive"])
def test_options_take_effect_on_graph(check_cases, cases, graph, address, monkeypatch):
    monkeypatch.setenv("NEO4J_URI", address.uri)
    monkeypatch.setenv("NEO4J_PASSWORD", address.password)
    graph.load("e.csv", items="items.csv")
    graph.publish("md")
    check_cases(cases)


def test_options_take_effect_on_managed_server(check_cases, managed, monkeypatch):
    monkeypatch.setenv("GRAPHREC_HOME", str(managed.home))
    clear_database(managed.start())
    check_cases(ON_THE_MANAGED_SERVER)


def test_no_output_replaces_an_input(run_command, shop):
    for line in [
        "evaluate e.csv --report e.csv",
        "evaluate e.csv --report new/../e.csv",
        "evaluate e.csv --test t.csv --report t.csv",
        "evaluate e.csv --where stock>=1 --items items.csv --report items.csv",
        "evaluate e.csv --allow ids.txt --report ids.txt",
        "evaluate saved --report saved/splits.json",
        "evaluate saved --save-splits saved",
        "evaluate saved/split-1/train.csv --save-splits saved",
        "--schema m.toml evaluate --report m.toml",
        "reproduce e.csv --report e.csv",
        "export e.csv --from e.csv",
        "export t.csv --lists --exclude t.csv",
        "export items.csv --from e.csv --where stock>=1 --items items.csv",
    ]:
        status, output = run_command(line)  # which also checks that the inputs are as they were
        assert status == 1 and "would overwrite an input" in output, line


def test_no_output_replaces_an_input_from_python(shop):
    names = ["summary.csv", "per_user.csv", "link.svg"]
    for name in names:
        Path(name).hardlink_to("e.csv")
    before = read_files(shop)
    for write in [
        lambda: graphrec.recommend_all("e.csv").save(shop / "e.csv"),
        lambda: graphrec.evaluate("e.csv", "md").report("e.csv"),
        lambda: graphrec.evaluate("e.csv", "md").save(shop),
        lambda: graphrec.tune("e.csv", "popular").plot("link.svg"),
        lambda: papers.Reproduction(inputs=(shop / "e.csv",)).report("e.csv"),
    ]:
        with pytest.raises(InputError, match="would overwrite an input"):
            write()
    assert read_files(shop) == before


def test_reading_options_that_cannot_apply_are_refused(tmp_path):
    data, rows = read_interactions(FIGURE_1), to_frame(FIGURE_1)
    graphrec.recommend_all(data).save(tmp_path / "e.parquet")
    format_options = [{"sheet": "one"}, {"encoding": "utf-8"}, {"header": False}, {"time_format": "%Y"}]
    for source in (data, data.matrix, graphrec.to_networkx(data), rows, tmp_path / "e.parquet"):
        for options in (
            format_options if isinstance(source, pd.DataFrame | Path) else [*format_options, {"user_col": 1}]
        ):
            with pytest.raises(InputError, match="applies only to"):
                graphrec.read(source, **options)
    with pytest.raises(InputError, match="leave out `repeats` and `min_rating`"):
        graphrec.evaluate(None, "md", split=generate_splits(data), repeats=2, min_rating=3)


def test_option_may_apply_to_one_of_two_files(write):
    test = write("user,item\nu1,é\n".encode("latin-1"))
    assert graphrec.evaluate(to_frame(FIGURE_1), "md", test=test, encoding="latin-1").settings["items"] == 6


def test_integer_method_suggests_k():
    with pytest.raises(InputError, match="k=5"):
        graphrec.recommend_all(to_frame(FIGURE_1), 5)


def test_messages_name_only_real_options(write):
    real = {
        spelling
        for _, command in iter_commands()
        for spellings in get_option_spellings(command)
        for spelling in spellings
    }
    named = set()
    for path in Path(graphrec.__file__).parent.rglob("*.py"):
        runs_java = path.parent.name == "server" or path.name == "bulk_import.py"
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and (" " in node.value or not runs_java):
                named |= set(re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z]", node.value))
    assert "--time-format" in named and named - real == set()
    for column in ("count", "rating", "quantity", "time", "last_time"):  # these messages are put together
        with pytest.raises(InputError) as caught:
            graphrec.read(write(f"user,item,date,{column}\na,x,2020-01-01,many\n"))
        assert set() < set(re.findall(r"--[\w-]+", caught.value.message)) <= real
