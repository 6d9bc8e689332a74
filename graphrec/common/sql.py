"""A temporary DuckDB database whose SQL is written as t-strings, so that no value is escaped by hand."""

import glob
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from string.templatelib import Template
from typing import Any

import duckdb

from graphrec.common.signals import raise_on_termination

type Sql = Template


def render_sql(value: object) -> str:
    """Return `value` as SQL: a t-string as code, a list or tuple with commas, a dict as a struct, text as a literal.

    Values are inlined because DuckDB imports pandas to bind a parameter, which takes longer than most reads.
    """
    match value:
        case Template():
            return "".join(part if isinstance(part, str) else render_sql(part.value) for part in value)
        case str() | Path():
            return "'" + str(value).replace("'", "''") + "'"
        case int():
            return str(value)
        case list() | tuple():
            return ", ".join(map(render_sql, value))
        case dict():
            return "{" + render_sql([t"{key}: {member}" for key, member in value.items()]) + "}"
    raise TypeError(f"Cannot render a value of type {type(value).__name__} as SQL.")


def join_sql(parts: Iterable[Sql]) -> Sql:
    """Join `parts` with spaces."""
    return Template(" ".join(map(render_sql, parts)))


def build_file_scan(file_format: str, path: Path, *settings: Sql) -> Sql:
    """Return SQL that reads only `path`. By default DuckDB expands wildcards and `key=value` directory names."""
    return t"read_{Template(file_format)}({[glob.escape(str(path)), t'hive_partitioning = false', *settings]})"


@dataclass(frozen=True)
class TemporaryDatabase:
    connection: duckdb.DuckDBPyConnection
    directory: Path  # for temporary files; deleted with the database

    def execute_sql(self, sql: Sql) -> duckdb.DuckDBPyConnection:
        return self.connection.execute(render_sql(sql))

    def get_relation(self, source: Sql) -> duckdb.DuckDBPyRelation:
        return self.connection.sql(render_sql(t"FROM {source}"))

    def fetch_rows(self, sql: Sql) -> list[tuple[Any, ...]]:
        return self.execute_sql(sql).fetchall()

    def fetch_column(self, sql: Sql) -> list[Any]:
        return [value for (value,) in self.fetch_rows(sql)]

    def fetch_value(self, sql: Sql) -> Any:
        return self.fetch_rows(sql)[0][0]


@contextmanager
def open_temporary_database() -> Iterator[TemporaryDatabase]:
    """Yield an in-memory database that downloads no extensions. Its directory is deleted on SIGTERM too."""
    with raise_on_termination(), tempfile.TemporaryDirectory(prefix="graphrec-") as directory:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": directory}
        with duckdb.connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield TemporaryDatabase(connection, Path(directory))
