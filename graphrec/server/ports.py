"""The managed server's two ports. Apps are configured with them, so they never move by themselves."""

import secrets
import socket
from itertools import chain
from typing import NamedTuple

from graphrec.errors import InputError, ServerError
from graphrec.server.settings import HOST

# Ports from 32768 up are ephemeral: an outgoing connection could take one while the server is down.
PORT_RANGE = range(20_000, 30_000)


class Ports(NamedTuple):
    bolt: int
    http: int

    @staticmethod
    def choose_free(bolt: int | None = None, http: int | None = None) -> Ports:
        """Return the ports `bolt` and `http`, with a free port for either that is None."""
        bolt = bolt or _find_free_port(excluded_port=http)
        return Ports(bolt, http or _find_free_port(excluded_port=bolt))

    def require_free(self, held: tuple[int, ...] = ()) -> None:
        """Raise unless both ports are free, or in `held`, which this server is about to release."""
        if self.bolt == self.http:
            raise InputError(t"Bolt and HTTP cannot share port {self.bolt}. Give --port and --http-port one each.")
        for port, option in ((self.bolt, "--port"), (self.http, "--http-port")):
            if port not in held and not _is_free(port):
                raise ServerError(
                    f"Port {port} is taken, so Neo4j cannot listen on it. Stop the program that has it, "
                    f"or choose another with `graphrec db start {option} NUMBER` and tell your apps."
                )


def _is_free(port: int) -> bool:
    try:
        socket.create_server((HOST, port)).close()
    except OSError:
        return False
    return True


def _find_free_port(excluded_port: int | None) -> int:
    start = secrets.randbelow(len(PORT_RANGE))  # so that a home is unlikely to take the port of one that is stopped
    for port in chain(PORT_RANGE[start:], PORT_RANGE[:start]):
        if port != excluded_port and _is_free(port):
            return port
    raise ServerError(f"No port is free on {HOST}. Set NEO4J_URI to use a server of your own.")
