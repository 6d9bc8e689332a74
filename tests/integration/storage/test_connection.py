"""Reaching a server that is slow, or that disagrees about TLS."""

import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import neo4j
import pytest

import graphrec
from graphrec.errors import ServerError
from graphrec.server.address import Address
from graphrec.storage.client import CONNECT_TIMEOUT


@contextmanager
def listen_on_free_port(serve):
    """Yields a port on which `serve` gets each connection."""

    def accept_connections():
        with suppress(OSError):
            while True:
                with listener.accept()[0] as client, suppress(OSError):
                    serve(client)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield listener.getsockname()[1]


def relay_bytes(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)


def test_connect_waits_for_slow_handshake(graph, address):
    def relay_after_delay(client):
        time.sleep(CONNECT_TIMEOUT + 0.5)
        uri = urlsplit(address.uri)
        with socket.create_connection((uri.hostname, uri.port)) as server:
            threading.Thread(target=relay_bytes, args=[server, client], daemon=True).start()
            relay_bytes(client, server)

    with (
        listen_on_free_port(relay_after_delay) as port,
        graphrec.connect(f"bolt://127.0.0.1:{port}", password=address.password) as slow,
    ):
        assert slow.db.run_read("RETURN 1 AS one") == [{"one": 1}]


@pytest.mark.parametrize("scheme", ["bolt+s", "neo4j+s", "bolt+ssc"])
def test_tls_scheme_on_plaintext_server_is_reported(address, scheme):
    with pytest.raises(ServerError, match=r"did not accept TLS.*drop the \+s"):
        graphrec.connect(address.uri.replace("bolt", scheme), password=address.password)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
@pytest.mark.parametrize("scheme", ["bolt", "neo4j"])
def test_tls_server_errors_name_scheme(tmp_path, scheme):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem -out certificate.pem"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    with listen_on_free_port(lambda client: context.wrap_socket(client, server_side=True).close()) as port:
        with pytest.raises(ServerError, match=r"requires TLS.*neo4j\+s://"):
            graphrec.connect(f"{scheme}://127.0.0.1:{port}")
        with pytest.raises(ServerError, match=r"not trusted: self.signed.*\+ssc"):
            graphrec.connect(f"{scheme}+s://127.0.0.1:{port}")


def test_default_database_and_error_codes_come_from_server(graph, address, monkeypatch):
    monkeypatch.setenv("NEO4J_URI", address.uri)
    assert Address.from_environment().database is None
    with neo4j.GraphDatabase.driver(address.uri, auth=("neo4j", address.password)) as driver:
        borrowed = graphrec.connect(driver=driver)
        assert borrowed.db.address.database is None
        with pytest.raises(ServerError) as caught:
            borrowed.db.run_read("RETURN 1 / 0")
        assert caught.value.__cause__.code == "Neo.ClientError.Statement.ArithmeticError"
        with pytest.raises(ServerError, match="no database 'other'"):
            graphrec.connect(driver=driver, database="other")
