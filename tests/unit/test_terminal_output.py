"""Control characters in user data do not reach a terminal."""

import sys

import pytest

from graphrec.cli.options import Format
from graphrec.cli.output import print_record, print_rows, print_status

TEXT = "a\x1b[2J\x9b\x7f\r\n\u202eb"


@pytest.mark.parametrize("format_", list(Format))
def test_terminal_output_is_printable(format_, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    row = {TEXT: TEXT, "list": [TEXT], "map": {TEXT: TEXT}}
    print_rows([row], format_, TEXT)
    print_record(row, format_)
    print_status(row | {"models": [row]}, format_)
    output = capsys.readouterr().out
    assert "\nb" not in output
    assert output.replace("\n", "").isprintable()


@pytest.mark.parametrize(("is_terminal", "expected"), [(True, "title\na\\x1b[2J\n"), (False, "title\na\x1b[2J\n")])
def test_csv_is_escaped_only_on_terminal(is_terminal, expected, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    print_rows([{"title": "a\x1b[2J"}], Format.csv)
    assert capsys.readouterr().out == expected
