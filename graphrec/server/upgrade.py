"""Back up a Neo4j 5.26 store before Neo4j 2026 converts it, which is irreversible.

`ManagedServer._launch_server` runs these steps with the server stopped and the home's lock held:

1. Dump the store into a staging directory, and rename the dump to `BACKUP_FILENAME`.
2. Record series 2026 as the store's version.
3. Start Neo4j 2026.

Step 2 is the commit point. A process killed before it leaves a 5.26 store, which the next start dumps again, since it
may have taken writes in between. After it, no start runs 5.26 on the store or writes the backup.
"""

import logging
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from graphrec.common.progress import show_progress
from graphrec.errors import ServerError
from graphrec.server.java import run_admin_tool
from graphrec.server.settings import DEFAULT_VERSION, LTS_VERSION

BACKUP_FILENAME = "backup-before-upgrade.dump"
STAGING_DIRECTORY_NAME = "backup-staging"
log = logging.getLogger(__name__)


def get_max_backup_size(neo4j_home: Path) -> int:
    """Return the uncompressed size in bytes of what a dump contains: the store files and the transaction logs."""
    return sum(path.stat().st_size for path in neo4j_home.glob("data/*/neo4j/**/*"))


def remove_staging_directory(neo4j_home: Path) -> None:
    shutil.rmtree(neo4j_home / STAGING_DIRECTORY_NAME, ignore_errors=True)


def back_up_store(neo4j_home: Path, recover_store: Callable[[], None]) -> None:
    """Dump the stopped 5.26 store in `neo4j_home`, and log the dump's path.

    neo4j-admin rejects a store that was not shut down cleanly. In that case `recover_store` is called once.
    """
    if not (neo4j_home / "data" / "databases" / "neo4j").exists():  # the first start was killed before creating it
        return
    try:
        _dump_store(neo4j_home)
    except ServerError:
        recover_store()
        _dump_store(neo4j_home)
    # Python prints level WARNING even if the application has not configured logging.
    log.warning(
        "Upgrading the store from Neo4j %s to %s, which is irreversible. Its backup is %s. The backup contains user "
        "data that `graphrec erase` does not remove, so delete it once you have checked the upgraded graph. Apps need "
        "the current write queries, which `graphrec cypher DIRECTORY` writes.",
        LTS_VERSION,
        DEFAULT_VERSION,
        neo4j_home / BACKUP_FILENAME,
    )


def _dump_store(neo4j_home: Path) -> None:
    staging_directory = neo4j_home / STAGING_DIRECTORY_NAME
    staging_directory.mkdir(mode=0o700)
    try:
        with show_progress("Backing up the store before the upgrade"):
            run_admin_tool(neo4j_home, LTS_VERSION, "database", "dump", "neo4j", f"--to-path={staging_directory}")
        dump_path = staging_directory / "neo4j.dump"
        dump_path.chmod(0o600)
        with dump_path.open("r+b") as dump:
            os.fsync(dump.fileno())
        dump_path.replace(neo4j_home / BACKUP_FILENAME)
    finally:
        remove_staging_directory(neo4j_home)
