"""The managed server's configuration: on loopback, authenticated, and reporting to no one."""

import os
from pathlib import Path

import psutil

from graphrec.errors import build_unknown_name_error

VERSIONS = {"5.26": "5.26.30", "2026": "2026.10.2"}  # each has a lock beside this file
DEFAULT_VERSION = VERSIONS["2026"]
LTS_VERSION = VERSIONS["5.26"]

HOST = "127.0.0.1"
MIN_HEAP_MEGABYTES = 1024
MIN_CACHE_MEGABYTES = 256
MAX_MEGABYTES = 4096  # for the heap, and again for the page cache
SMALL_MEGABYTES = 2560  # with less memory than this, the minimum heap and page cache shrink in proportion
# Where a container finds its memory limit, under version 2 and version 1 of Linux's control groups.
MEMORY_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))
# By default, optimising code that runs only a few thousand times, as in starting and planning, takes a whole core
# throughout a load. So code must run far more often before it is optimised, and is inlined less deeply.
COMPILER_OPTIONS = (
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=12000",
    "-XX:Tier4CompileThreshold=300000",
    "-XX:Tier4BackEdgeThreshold=400000",
    "-XX:MaxInlineLevel=9",
    "-XX:InlineSmallCode=1000",
)


def get_requested_version() -> str | None:
    if not (name := os.environ.get("GRAPHREC_NEO4J")):
        return None
    if name not in (*VERSIONS, *VERSIONS.values()):
        raise build_unknown_name_error("GRAPHREC_NEO4J", name, VERSIONS)
    return VERSIONS.get(name, name)


def get_main_class(version: str) -> str:
    return "org.neo4j.server." + ("CommunityEntryPoint" if version.startswith("5.") else "Neo4jCommunity")


def get_memory_limit() -> int:
    """Return the bytes of memory that this machine or container may use."""
    limits = [path.read_text().strip() for path in MEMORY_LIMITS if path.exists()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def _allocate_megabytes(minimum: int) -> int:
    """Return an eighth of the memory, up to 4 GB, and at least `minimum` unless memory is scarce."""
    total = get_memory_limit() >> 20
    return min(MAX_MEGABYTES, max(total // 8, min(minimum, minimum * total // SMALL_MEGABYTES)))


def get_java_options() -> list[str]:
    heap = _allocate_megabytes(minimum=MIN_HEAP_MEGABYTES)
    return [
        f"-Xmx{heap}m",
        f"-Xms{min(heap, MIN_HEAP_MEGABYTES)}m",
        "-XX:+UseParallelGC",
        "-XX:+ExitOnOutOfMemoryError",
        *COMPILER_OPTIONS,
        "-Dfile.encoding=UTF-8",
        # Without these two flags, Java 25 prints warnings to stderr that hide neo4j-admin's error message.
        "--enable-native-access=ALL-UNNAMED",
        "--sun-misc-unsafe-memory-access=allow",
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in ("java.nio", "java.io", "sun.nio.ch")),
    ]


def render_neo4j_conf(version: str, bolt: int, http: int) -> str:
    settings = {
        "server.default_listen_address": HOST,
        "server.bolt.listen_address": f"{HOST}:{bolt}",
        "server.bolt.advertised_address": f"{HOST}:{bolt}",
        "server.http.listen_address": f"{HOST}:{http}",
        "server.http.advertised_address": f"{HOST}:{http}",
        "dbms.security.auth_enabled": "true",
        "dbms.security.allow_csv_import_from_file_urls": "false",
        "dbms.usage_report.enabled": "false",
        "client.allow_telemetry": "false",
        "server.bolt.telemetry.enabled": "false",
        # Without this policy the Browser page loads third-party scripts.
        "dbms.security.http_static_content_security_policy_header": (
            f"default-src 'self' data: blob: 'unsafe-inline' 'unsafe-eval'; connect-src 'self' ws://{HOST}:{bolt}"
        ),
        "server.memory.pagecache.size": f"{_allocate_megabytes(minimum=MIN_CACHE_MEGABYTES)}m",
        "internal.cypher.use_parameter_size": "false",  # else a query is planned anew for each size of its lists
        "db.tx_log.preallocate": "false",
        "db.tx_log.rotation.retention_policy": "keep_none",
    }
    # Neo4j refuses to start on an unknown setting. With the default quiet period, every stop idles for 5 s.
    if version.startswith("5."):
        settings["internal.dbms.bolt.netty_server_shutdown_quiet_period"] = "0"
    else:
        settings["internal.dbms.bolt.netty_server_shutdown_quiet_period_duration"] = "0s"
        settings |= {"dbms.fleet_manager.enabled": "false", "server.fleet_discovery.enabled": "false"}
        settings["db.query.default_language"] = "CYPHER_25"  # as in Neo4j's own packages
    return "# Written at every start; edits are lost.\n" + "".join(f"{k}={v}\n" for k, v in settings.items())
