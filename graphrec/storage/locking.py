"""The lock that serializes batch jobs.

The lock is an open transaction that has written to one node, so it is released when its holder is killed. A job checks
that the transaction is still open before each write. No transaction survives a server restart, so on the managed
server, which a job may restart, the job also holds a file lock.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import neo4j
from neo4j.exceptions import DriverError, Neo4jError

from graphrec.errors import GraphStateError, ServerError
from graphrec.server.managed import ManagedServer
from graphrec.storage.client import Client

KEEP_ALIVE_INTERVAL = 30  # seconds; hosted servers and firewalls close idle connections
WRITER_TIMEOUT = 5  # seconds


class JobLock:
    def __init__(self, db: Client) -> None:
        self._db = db
        self._exit_stack = ExitStack()
        self._transaction: neo4j.Transaction | None = None
        self._mutex = threading.Lock()

    def acquire(self) -> None:
        """Block until the lock is acquired. Call it again after a server restart."""
        self.release()
        with self._mutex, self._db.translate_errors():
            session = self._exit_stack.enter_context(self._db.open_session(neo4j.WRITE_ACCESS))
            self._transaction = session.begin_transaction(timeout=0, metadata={"graphrec": "job lock"})
            self._transaction.run(self._db.render_query("jobs/acquire_lock")).consume()

    def check_held(self) -> None:
        with self._mutex:
            if self._transaction is not None:
                with suppress(Neo4jError, DriverError):
                    self._transaction.run(self._db.render_query("jobs/ping")).consume()
                    return
            self._transaction = None
        raise GraphStateError(
            "This job lost its lock on the graph, so it stopped. The served models are unchanged. Run it again."
        )

    def release(self) -> None:
        with self._mutex, suppress(ServerError):
            self._transaction = None
            self._exit_stack.close()

    def keep_alive(self, stop_event: threading.Event) -> None:
        while not stop_event.wait(KEEP_ALIVE_INTERVAL):
            with suppress(GraphStateError):  # the job's next write raises it again
                self.check_held()


@contextmanager
def hold_job_lock(db: Client, server: ManagedServer | None) -> Iterator[JobLock]:
    lock, stop_event = JobLock(db), threading.Event()
    with ExitStack() as stack:
        if server:
            stack.enter_context(server.lock_jobs())
        stack.callback(lock.release)
        lock.acquire()
        stack.callback(stop_event.set)
        threading.Thread(target=lock.keep_alive, args=(stop_event,), daemon=True).start()
        yield lock


def is_job_running(db: Client) -> bool:
    return any(row["is_lock"] for row in db.run_read(db.render_query("jobs/list_transactions")))


def await_writers(db: Client) -> None:
    """Wait up to `WRITER_TIMEOUT` for the currently open transactions to end, so that their writes are visible."""

    def list_transactions() -> set[str]:
        return {row["id"] for row in db.run_read(db.render_query("jobs/list_transactions")) if not row["is_lock"]}

    pending, deadline = list_transactions(), time.monotonic() + WRITER_TIMEOUT
    while (pending := pending & list_transactions()) and time.monotonic() < deadline:
        time.sleep(0.01)
