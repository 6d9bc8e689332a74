"""Run queries on one Neo4j database, and translate the driver's errors to graphrec's."""

import logging
import re
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from enum import Enum, auto
from typing import Any

import neo4j
from neo4j import exceptions

from graphrec.errors import InputError, ServerError
from graphrec.server.address import Address
from graphrec.storage.queries import ERROR_PREFIX, render_template
from graphrec.storage.schema import Schema

type Record = dict[str, Any]

MIN_SERVER_VERSION = (5, 26)
MAX_WRITERS = 2  # concurrent transactions of a bulk write
CONNECT_TIMEOUT = 3  # seconds for the TCP connection alone, so that an unreachable server is reported quickly
ACQUISITION_TIMEOUT = 15  # seconds including TLS, authentication and routing
LIVENESS_CHECK_TIMEOUT = 1  # a connection idle for more seconds is tested before use, in case the server restarted
# With the driver's default, retries would block for over 30 s on an unreachable server.
_RETRY_TIMEOUTS = {neo4j.READ_ACCESS: 2.0, neo4j.WRITE_ACCESS: 20.0}
_MAX_DELETION_RETRIES = 3  # a query fails if a concurrent transaction deletes a node that it has matched
_DISK_FULL = re.compile("No space left|Could not append transaction|needs to be restarted")
_HANDSHAKE_FAILED = re.compile("handshake response|handshake data|Failed to read any data from server")
logging.getLogger("neo4j").addHandler(logging.NullHandler())


class AccessMode(Enum):
    OWNED = auto()  # graphrec loaded the graph, or may load into the empty database
    ATTACHED = auto()  # an external graph, to which graphrec adds only its own properties and nodes
    MAPPED = auto()  # an external graph, which graphrec only reads, through the caller's mapping


class Client:
    def __init__(self, address: Address, driver: neo4j.Driver | None = None) -> None:
        """Connect to `address`, or use `driver`, which the caller remains responsible for closing."""
        self.address = address
        self.schema = Schema()
        self.access = AccessMode.OWNED
        self._owns_driver = driver is None
        self._transaction: neo4j.Transaction | None = None
        self._write_guard: Callable[[], None] = lambda: None
        with self.translate_errors():
            self.driver = driver or neo4j.GraphDatabase.driver(
                address.uri,
                auth=None if address.password is None else (address.username, address.password),
                connection_timeout=CONNECT_TIMEOUT,
                connection_acquisition_timeout=ACQUISITION_TIMEOUT,
                liveness_check_timeout=LIVENESS_CHECK_TIMEOUT,
                telemetry_disabled=True,
            )
        try:
            self._check_connection()
            version = self.run_read(self.render_query("graph/read_server_version"))[0]["version"]
            check_server_version(version)
        except ServerError:
            self.close()
            raise
        self.has_node_quota = "aura" in version  # Aura's free tier limits the node count

    def _check_connection(self) -> None:
        with self.translate_errors():
            try:
                self.driver.verify_connectivity()
            except ValueError as error:  # raised for an address that does not resolve
                raise exceptions.ConfigurationError(str(error)) from error

    def use_schema(self, access: AccessMode, schema: Schema) -> None:
        self.access, self.schema = access, schema

    def close(self) -> None:
        if self._owns_driver:
            self.driver.close()

    @property
    def writer_count(self) -> int:
        """The number of transactions that a bulk write may run concurrently."""
        return 1 if self._transaction or self.schema.is_attached else MAX_WRITERS

    def limit_batch_size(self, size: int) -> int:
        return min(size, int(self.schema.batch_size)) if self.schema.is_attached else size

    def render_query(self, name: str, **context: Any) -> str:
        return render_template(self.schema, name, **context)

    def run_read(self, query: str, /, **parameters: Any) -> list[Record]:
        return self._run(neo4j.READ_ACCESS, query, parameters)

    def run_write(self, query: str, /, **parameters: Any) -> list[Record]:
        self._write_guard()
        return self._run(neo4j.WRITE_ACCESS, query, parameters)

    def write_batch(self, query: str, /, **parameters: Any) -> list[Record]:
        """Run one transaction of a bulk write, then sleep for `schema.pause` to limit the load on an attached graph."""
        rows = self.run_write(query, **parameters)
        time.sleep(self.schema.pause)
        return rows

    def stream_records(self, query: str, /, **parameters: Any) -> Iterator[neo4j.Record]:
        """Yield the records of a read query without buffering the result."""
        with self.open_session(neo4j.READ_ACCESS) as session:
            yield from session.run(query, parameters)

    def with_write_guard(self, guard: Callable[[], None]) -> Client:
        """Return a client on the same driver that calls `guard` before each write."""
        client = copy(self)
        client._write_guard = guard
        return client

    @contextmanager
    def open_transaction(self) -> Iterator[Client]:
        """Yield a client whose reads and writes commit atomically."""
        with self.open_session(neo4j.WRITE_ACCESS) as session, session.begin_transaction() as transaction:
            client = copy(self)
            client._transaction = transaction
            yield client
            self._write_guard()

    @contextmanager
    def open_session(self, mode: str) -> Iterator[neo4j.Session]:
        # Only a cluster needs bookmarks. After a store swap, a single server would wait for the old store's in vain.
        is_cluster = isinstance(self.driver, neo4j.Neo4jDriver)
        config: dict[str, Any] = {
            "database": self.address.database,
            "default_access_mode": mode,
            "bookmark_manager": self.driver.execute_query_bookmark_manager if is_cluster else None,
            "notifications_min_severity": "OFF",
            "max_transaction_retry_time": _RETRY_TIMEOUTS[mode],
            "initial_retry_delay": 0.02,
        }
        with self.translate_errors(), self.driver.session(**config) as session:
            yield session

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise `ServerError` for a driver error, which stays available, with the server's code, as `__cause__`."""
        try:
            yield
        except (exceptions.Neo4jError, exceptions.DriverError) as error:
            raise ServerError(_describe_error(error, self.address)) from error

    def _run(self, mode: str, query: str, parameters: Record) -> list[Record]:
        if self._transaction:
            return _fetch_records(self._transaction, query, parameters)
        with self.open_session(mode) as session:
            execute = session.execute_read if mode == neo4j.READ_ACCESS else session.execute_write
            for _ in range(_MAX_DELETION_RETRIES):
                try:
                    return execute(_fetch_records, query, parameters)
                except exceptions.ClientError as error:
                    if match := re.search(f'"{ERROR_PREFIX}(.*)"', error.message or ""):
                        raise InputError(match[1][0].upper() + match[1][1:]) from error
                    if not str(error.code).endswith("EntityNotFound"):
                        raise
            return execute(_fetch_records, query, parameters)


def _fetch_records(runner: neo4j.ManagedTransaction | neo4j.Transaction, query: str, values: Record) -> list[Record]:
    return [dict(record) for record in runner.run(query, values)]


def check_server_version(version: str) -> None:
    if tuple(int(part) for part in version.replace("-", ".").split(".")[:2]) < MIN_SERVER_VERSION:
        raise ServerError(f"The server is Neo4j {version}, and graphrec needs 5.26 or later. Upgrade it.")


def _describe_error(error: Exception, address: Address) -> str:
    uri, code = address.uri, getattr(error, "code", None) or ""
    if isinstance(error, exceptions.ConfigurationError):
        return f"NEO4J_URI cannot be used: {error}. It should look like bolt://localhost:7687."
    if isinstance(error, exceptions.AuthError) or code.endswith("AuthenticationRateLimit"):
        return f"Neo4j at {uri} refused the username or password. Check NEO4J_USERNAME and NEO4J_PASSWORD."
    if code.endswith("DatabaseNotFound"):
        name = "default database" if address.database is None else f"database {address.database!r}"
        return f"Neo4j at {uri} has no {name}. Check NEO4J_DATABASE."
    if _DISK_FULL.search(str(error)):
        return (
            f"Neo4j at {uri} could not write, most likely because its disk is full. Stop it first "
            "(`graphrec db stop` for the managed server), then free some space, and run this again."
        )
    if isinstance(error, exceptions.Neo4jError):
        return f"Neo4j refused a request: {error.message} ({code})"
    causes = list(_iter_causes(error))
    if tls_errors := [cause for cause in causes if isinstance(cause, ssl.SSLCertVerificationError)]:
        return (
            f"The TLS certificate of Neo4j at {uri} is not trusted: {tls_errors[0].verify_message}. Use the host name "
            "that it was issued for, or set SSL_CERT_FILE to its CA certificate. A scheme with +ssc skips the check."
        )
    if any("Failed to establish encrypted connection" in str(cause) for cause in causes):
        return f"Neo4j at {uri} did not accept TLS. If it runs without, drop the +s or +ssc from NEO4J_URI's scheme."
    is_handshake_error = any(_HANDSHAKE_FAILED.search(str(cause)) for cause in causes)
    is_timeout = any(isinstance(cause, TimeoutError) for cause in causes)
    if is_handshake_error and not is_timeout and "+s" not in uri.partition(":")[0]:
        return (
            f"{uri} closed the connection during the Bolt handshake. If it requires TLS, as Aura does, start "
            "NEO4J_URI with neo4j+s:// or bolt+s://. Otherwise check that this is its Bolt port."
        )
    return f"Cannot reach Neo4j at {uri}. Start that server, check NEO4J_URI, or unset it to use the managed server."


def _iter_causes(error: BaseException) -> Iterator[BaseException]:
    yield error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in filter(None, (error.__cause__, *members)):
        yield from _iter_causes(cause)
