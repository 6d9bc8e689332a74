"""Set the password that Neo4j gives user `neo4j` when it creates the system database."""

import hashlib
import secrets
from pathlib import Path

from graphrec.server.java import write_private_file

HASH_ITERATIONS = 1024
SALT_BYTES = 32


def write_initial_password(neo4j_home: Path, password: str) -> None:
    """Write the file that `neo4j-admin dbms set-initial-password` writes, without the cost of starting a JVM."""
    salt = secrets.token_bytes(SALT_BYTES)
    digest = salt + password.encode()
    for _ in range(HASH_ITERATIONS):
        digest = hashlib.sha256(digest).digest()
    path = neo4j_home / "data" / "dbms" / "auth.ini"
    path.parent.mkdir(parents=True, exist_ok=True)
    write_private_file(path, f"neo4j:SHA-256,{digest.hex()},{salt.hex()},{HASH_ITERATIONS}:\n")
