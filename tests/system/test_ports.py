import socket
from contextlib import closing

import pytest
from support import Cli

from graphrec.errors import ServerError
from graphrec.server.managed import ManagedServer
from graphrec.server.ports import Ports
from graphrec.storage.client import Client


def test_port_persists_across_restarts(tmp_path, monkeypatch, request):
    """In one test, since each start of a server takes seconds."""
    monkeypatch.delenv("GRAPHREC_NEO4J", raising=False)
    server, (port, http_port) = ManagedServer(tmp_path / "home"), Ports.choose_free()
    request.addfinalizer(server.stop)
    assert not server.has_started() and not server.home.exists()
    cli = Cli(GRAPHREC_HOME=str(server.home))
    cli("db", "start", "--port", port)
    address = server.get_address()
    assert server.has_started() and address.uri == f"bolt://127.0.0.1:{port}"
    with socket.create_server(("127.0.0.1", http_port)):
        assert "--http-port" in cli("db", "start", "--http-port", http_port, code=1).stderr
    with closing(Client(address)) as db:
        assert db.run_read("LET one = 1 RETURN one") == [{"one": 1}]  # a new database speaks Cypher 25
    server.stop()
    with socket.create_server(("127.0.0.1", port)), pytest.raises(ServerError, match=f"Port {port} is taken"):
        server.start()
    assert server.get_address() == address
