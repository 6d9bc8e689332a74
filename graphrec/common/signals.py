"""Let clean-up code run when a command receives a termination signal."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def raise_on_termination() -> Iterator[None]:
    """Make an unhandled termination signal raise SystemExit, so that `finally` blocks run."""
    exit_status = 0

    def raise_system_exit(number: int) -> None:
        nonlocal exit_status
        if not exit_status:  # a second signal must not interrupt the clean-up
            exit_status = 128 + number  # as shells report it
            raise SystemExit(exit_status)

    unhandled_signals = [number for number in TERMINATION_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    try:
        with _install_handler(unhandled_signals, raise_system_exit):
            yield
    finally:
        if exit_status:  # DuckDB replaces an exception that interrupts a query
            raise SystemExit(exit_status)


@contextmanager
def defer_termination() -> Iterator[None]:
    """Deliver termination signals only after the block."""
    received: list[int] = []
    try:
        with _install_handler(TERMINATION_SIGNALS, received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def _install_handler(signals: list[signal.Signals], handler: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():  # Python lets no other thread set a handler
        signals = []
    previous_handlers = {number: signal.signal(number, lambda received, _: handler(received)) for number in signals}
    try:
        yield
    finally:
        for number, previous in previous_handlers.items():
            signal.signal(number, previous)
