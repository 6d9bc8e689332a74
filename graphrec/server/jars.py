"""The server's jars: downloaded once by coordinates, and checked against a committed lock."""

import hashlib
import logging
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from platformdirs import user_cache_path
lazy from jgo.maven import MavenContext

from graphrec.common.progress import show_progress
from graphrec.errors import ServerError

DOWNLOAD_THREAD_COUNT = 8
DOWNLOAD_TIMEOUT_SECONDS = 60
log = logging.getLogger(__name__)


class Jar(NamedTuple):
    coordinates: str  # group:artifact:version:classifier
    size: int
    sha256: str

    @property
    def filename(self) -> str:
        return self.coordinates.rstrip(":").replace(":", "-") + ".jar"

    def matches_checksum(self, path: Path) -> bool:
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == self.sha256


def read_locked_jars(version: str) -> list[Jar]:
    lines = Path(__file__).with_name(f"neo4j-{version}.lock").read_text().splitlines()
    return [Jar(coordinates, int(size), sha256) for coordinates, size, sha256 in map(str.split, lines)]


def resolve_classpath(version: str) -> list[Path]:
    """Return the verified jars of Neo4j `version`, downloading any that is missing or damaged."""
    cache = Path(os.environ.get("GRAPHREC_CACHE") or user_cache_path("graphrec"))
    return fetch_jars(read_locked_jars(version), cache.absolute() / "jars")


def fetch_jars(jars: list[Jar], directory: Path) -> list[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"):
        missing = [jar for jar in jars if not jar.matches_checksum(directory / jar.filename)]
        if missing:
            for leftover in directory.glob("tmp*"):  # of a download that was killed
                shutil.rmtree(leftover)
            size = sum(jar.size for jar in missing)
            log.info("Downloading Neo4j Community (%.0f MB, once).", size / 1e6)
            with show_progress("Downloading Neo4j", size) as advance, ThreadPoolExecutor(DOWNLOAD_THREAD_COUNT) as pool:
                for jar in pool.map(lambda jar: _download_jar(jar, directory), missing):
                    advance(jar.size)
    return [directory / jar.filename for jar in jars]


def _download_jar(jar: Jar, directory: Path) -> Jar:
    group, artifact, version, classifier = jar.coordinates.split(":")
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        maven = MavenContext(repo_cache=Path(scratch), local_repos=[], timeout=DOWNLOAD_TIMEOUT_SECONDS)
        try:
            path = maven.project(group, artifact).at_version(version).artifact(classifier=classifier).resolve()
        except (OSError, RuntimeError) as error:
            raise ServerError(
                f"Could not download {jar.filename} ({type(error).__name__}). The first start needs the "
                "network and 180 MB of disk. Try again, or set NEO4J_URI to use a server of your own."
            ) from error
        if not jar.matches_checksum(path):
            raise ServerError(
                f"The download of {jar.filename} does not match its locked SHA-256 sum, so it was discarded. "
                "Try again; if it repeats, check for a proxy that alters downloads."
            )
        path.replace(directory / jar.filename)
    return jar
