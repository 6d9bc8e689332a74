"""Small files that expand enormously are rejected, and a terminated read leaves no temporary files."""

import os
import signal
import subprocess
import sys
import time

import duckdb
import pytest
import xlsxwriter

import graphrec
from graphrec.errors import InputError


def test_sheet_with_distant_cell_is_rejected(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "orders.xlsx") as workbook:
        for name in ("Styled", "Sparse"):
            sheet = workbook.add_worksheet(name)
            sheet.write_column(0, 0, ["user", "ann"])
            sheet.write_column(0, 1, ["item", "tea"])
            sheet.write("CV100000", "x" if name == "Sparse" else None, workbook.add_format({"bold": True}))
    with pytest.raises(InputError, match="'Sparse' extends to column CV and row 100,000, but has only 5 values"):
        graphrec.read(path)
    assert len(graphrec.read(path, sheet="Styled")) == 1


@pytest.mark.parametrize("item", ["repeat('x', 900)", "[{'id': repeat('x', 900), 'tags': ['a']}]"])
def test_parquet_with_long_repeated_values_is_rejected(tmp_path, item):
    path = tmp_path / "orders.parquet"
    duckdb.sql(f"SELECT 'ann' AS user, {item} AS item FROM range(250000)").write_parquet(str(path))
    with pytest.raises(InputError, match="exceeds the limit"):
        graphrec.read(path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot handle SIGTERM")
def test_sigterm_removes_temporary_copy(tmp_path):
    (temp_directory := tmp_path / "temp").mkdir()
    command = [sys.executable, "-m", "graphrec", "load", "-", "--dry-run"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(temp_directory)}) as process:
        deadline = time.monotonic() + 60
        while not list(temp_directory.glob("*/piped")):
            assert time.monotonic() < deadline and process.poll() is None
            time.sleep(0.02)
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert not list(temp_directory.iterdir())
