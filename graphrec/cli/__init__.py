"""The command-line interface: option parsing and output formatting only."""

import atexit
import gc
import io
import logging
import sys

from graphrec.cli import attach, database, evaluation, graph, inspection, models, recommendations  # noqa: F401
from graphrec.cli.app import app
from graphrec.cli.output import NoticeHandler, print_notice
from graphrec.errors import GraphrecError

GC_THRESHOLD = 200_000


def main() -> None:
    # Imports dominate a short command. The garbage collector would traverse their objects repeatedly, and at exit.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # in every locale, since ids and titles can be any Unicode
        sys.stdout.reconfigure(encoding="utf-8")
    logger = logging.getLogger("graphrec")
    logger.setLevel(logging.INFO)
    logger.addHandler(NoticeHandler())
    run()


def run(arguments: list[str] | None = None) -> None:
    """Run the command in `arguments` (default: `sys.argv`), and raise `SystemExit` with its exit status."""
    try:
        app(arguments, prog_name="graphrec")
    except GraphrecError as error:
        print_notice(f"Error: {error.message}")
        sys.exit(1)
    except OSError as error:
        print_notice(f"Error: {error.filename or 'The system reported'}: {error.strerror or error}.")
        sys.exit(1)
