"""Where a Neo4j server is, and how to log in."""

import os
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Address:
    uri: str
    username: str = "neo4j"
    password: str | None = field(default=None, repr=False)
    database: str | None = None  # the server's default
    http: str | None = None

    @staticmethod
    def from_environment() -> Address | None:
        if not (uri := os.environ.get("NEO4J_URI")):
            return None
        return Address(
            uri,
            os.environ.get("NEO4J_USERNAME") or "neo4j",
            os.environ.get("NEO4J_PASSWORD"),
            os.environ.get("NEO4J_DATABASE") or None,
        )
