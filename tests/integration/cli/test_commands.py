import socket

import pytest
from naive import FIGURE_1, to_frame
from support import Cli


def test_load_and_recommend(cli, write):
    loaded = cli.run_json("load", write(to_frame(FIGURE_1).to_csv(index=False)))
    assert loaded.items() >= {"users": 5, "items": 5, "edges": 11, "skipped": 0}.items()
    (row,) = cli.run_json("recommend", "u3", "-m", "md", "-k", 1)
    assert row == {"user": "u3", "rank": 1, "item": "i2", "title": None, "score": pytest.approx(5 / 18)}


def test_user_text_is_escaped(graph, cli, write):
    graph.load(to_frame([("a", "x"), ("b", "x"), ("b", "=1+1")]), items=write("item,title\n=1+1,[red]\x1b[2J\n"))
    assert "[red]\\x1b[2J" in cli("recommend", "a").stdout
    assert ",'=1+1," in cli("recommend", "a", "--format", "csv").stdout


@pytest.mark.parametrize("arguments", [["--help"], ["recommend", "u3", "-m", "mdsim2"]])
def test_heavy_libraries_load_only_when_used(graph, cli, arguments):
    graph.load(to_frame(FIGURE_1))
    cli.own_process = True
    lines = cli(*arguments, PYTHONPROFILEIMPORTTIME="1").stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in imported and not imported & {"scipy", "numba", "duckdb"}


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["recommend", "nobody"], {}, "no user 'nobody'"),
        (["recommend", "u1", "-m", "nope"], {}, "Unknown method 'nope'"),
        (["recommend", "u1", "-m", "hhp:mu=1"], {}, "Unknown hhp parameter 'mu'"),
        (["recommend", "u1", "-k", "0"], {}, "must be an integer in"),
        (["load", "absent.csv"], {}, "absent.csv does not exist"),
        (["recommend", "u1"], {"NEO4J_PASSWORD": "wrong"}, "NEO4J_PASSWORD"),
        (["recommend", "u1"], {"NEO4J_DATABASE": "other"}, "no database 'other'"),
        (["recommend", "u1"], {"NEO4J_URI": "localhost"}, "NEO4J_URI cannot be used"),
        (["recommend", "u1"], {"NEO4J_URI": "bolt://127.0.0.1:port"}, "NEO4J_URI cannot be used"),
    ],
)
def test_bad_input_prints_one_error_line(graph, cli, arguments, environment, message):
    graph.load(to_frame(FIGURE_1))
    (line,) = cli(*arguments, code=1, **environment).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize("is_listening", [False, True])
def test_unreachable_server_is_reported(is_listening):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if is_listening:
            listener.listen()
        uri = f"bolt://127.0.0.1:{listener.getsockname()[1]}"
        (line,) = Cli(own_process=True, NEO4J_URI=uri)("recommend", "u1", code=1).stderr.splitlines()
    assert f"Cannot reach Neo4j at {uri}" in line


def test_output_is_utf8_in_any_locale(cli, write):
    cli("load", write("user,item\na,x\nb,x\nb,zoë😀\n"))
    cli.own_process = True
    assert "zoë😀" in cli("recommend", "a", "--format", "csv", PYTHONIOENCODING="ascii").stdout
