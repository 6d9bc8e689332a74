"""Start, find and stop the Neo4j server of one home directory."""

import json
import logging
import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
lazy import neo4j
lazy from filelock import FileLock

from graphrec.common import signals
from graphrec.common.progress import show_progress
from graphrec.errors import ServerError
from graphrec.server import upgrade
from graphrec.server.address import Address
from graphrec.server.auth import write_initial_password
from graphrec.server.java import (
    POLL_INTERVAL,
    build_java_command,
    get_admin_marker,
    get_detach_options,
    has_argument,
    terminate_processes,
    write_private_file,
)
from graphrec.server.ports import Ports
from graphrec.server.settings import (
    DEFAULT_VERSION,
    HOST,
    LTS_VERSION,
    VERSIONS,
    get_main_class,
    get_requested_version,
    render_neo4j_conf,
)

HOME_FORMAT = 1
START_TIMEOUT = 300
MIN_FREE_BYTES = 64 << 20  # Neo4j stops serving when it cannot write its log
Handover = Callable[[Address, Address], None]  # called with the old store's address and the new one's
log = logging.getLogger(__name__)


def get_default_home() -> Path:
    return Path(os.environ.get("GRAPHREC_HOME") or user_data_path("graphrec"))


class ManagedServer:
    """Neo4j Community in `home`. It outlives the process that starts it."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.home = Path(home or get_default_home()).expanduser().resolve()
        self.neo4j_home = self.home / "neo4j"
        self._state_file = self.neo4j_home / "state.json"
        self._series_file = self.neo4j_home / "series"  # the store's series, until there is a state file
        self.upgrade_backup_path = self.neo4j_home / upgrade.BACKUP_FILENAME
        self._password_file = self.neo4j_home / "password"
        self._scratch_record = self.neo4j_home / "scratch"
        self._home_argument = _format_home_argument(self.neo4j_home)

    def get_address(self) -> Address | None:
        """Return the current or last address, or None if the server has never started."""
        ports = self._read_ports()
        return None if ports is None else self._build_address(ports)

    @property
    def version(self) -> str:
        """The Neo4j version whose server and tools match this home's store, or will create it if there is none."""
        return self._get_store_version() or get_requested_version() or DEFAULT_VERSION

    def get_reported_version(self) -> str | None:
        """Return the running server's version, or else the store's, or None if this home has no store."""
        if not self.is_running():
            return self._get_store_version()
        # A state file without "version" was written by a graphrec that locked these releases.
        return self._read_state().get("version") or ("5.26.30" if self.version == LTS_VERSION else "2026.08.1")

    def has_started(self) -> bool:
        """Return whether a server has ever started in this home. This creates no file."""
        return self._state_file.exists()

    def is_running(self) -> bool:
        state = self._read_state()
        return bool(state) and has_argument(state["pid"], self._home_argument)

    def start(self, port: int | None = None, http_port: int | None = None) -> Address:
        """Start the server unless it is running. Concurrent callers wait for the first.

        A `port` for Bolt or an `http_port` is kept for later starts, and a server on other ports is restarted.
        """
        self._remove_abandoned_scratch()
        if port or http_port or not self.is_running():
            with self._acquire_lock():
                previous_ports = self._read_ports()
                ports = (
                    Ports(port or previous_ports.bolt, http_port or previous_ports.http)
                    if previous_ports
                    else Ports.choose_free(port, http_port)
                )
                if not self.is_running():
                    self._launch_server(ports)
                elif previous_ports and ports != previous_ports:
                    ports.require_free(held=previous_ports)
                    with signals.defer_termination():
                        self._launch_server(ports)
        address = self.get_address()
        assert address is not None
        return address

    def stop(self) -> bool:
        """Stop the server, and return whether it was running."""
        if not self.neo4j_home.is_dir():
            return False
        self._remove_abandoned_scratch()
        with self._acquire_lock():
            return self._stop_processes()

    @contextmanager
    def keep_stopped(self) -> Iterator[None]:
        """Stop the server for the block, and restart it even after a signal. Other commands wait."""
        with self._acquire_lock(), signals.raise_on_termination():
            self._get_target_version()  # raises before the stop if the restart would be rejected
            self._record_store_version(self.version)
            try:
                with signals.defer_termination():
                    self._stop_processes()
                yield
            finally:
                with signals.defer_termination():
                    self._launch_server(self._read_ports() or Ports.choose_free())

    @contextmanager
    def stage_store(self, handover: Handover | None = None) -> Iterator[Path]:
        """Yield an empty Neo4j home. If the block succeeds, its database replaces the server's.

        Just before, `handover` gets both stores, each on private ports. So it sees every write that was
        acknowledged, and the new store takes none until it is done. If it raises, the old store stays.
        """
        with self.create_scratch_directory(self.neo4j_home / "incoming") as staged_home, ExitStack() as new_server:
            yield staged_home
            if handover:
                new = new_server.enter_context(self._run_on_private_ports(staged_home))
            has_single_login = self._has_single_login()
            with self.keep_stopped():
                if handover:
                    with self._run_on_private_ports(self.neo4j_home, may_fail=True) as old:
                        has_single_login = has_single_login or self._has_single_login(old)
                        handover(old, new)
                    new_server.close()
                if has_single_login:
                    (staged_home / "new-identity").touch()
                elif self.has_started():
                    log.warning("The server keeps its other logins. Restart the apps that are connected to it.")
                staged_home.replace(self.neo4j_home / "accepted")  # from here on, any start finishes the swap

    def is_new(self) -> bool:
        """Return whether this home has no store, not even one from a killed start."""
        return not any(
            path.exists() for path in (self._state_file, self.neo4j_home / "data", self.neo4j_home / "accepted")
        )

    def adopt_first_store(self, staged_home: Path) -> bool:
        """Make the first start use the database in `staged_home`. Return False if a store exists already."""
        with self._acquire_lock():
            if not self.is_new():
                return False
            self._record_store_version(self.version)
            staged_home.replace(self.neo4j_home / "accepted")
            return True

    @contextmanager
    def create_scratch_directory(self, directory: Path) -> Iterator[Path]:
        """Yield `directory`, empty. It is removed afterwards, or by the next command if this one is killed."""
        with self._acquire_lock("scratch.lock"), signals.raise_on_termination():
            self._remove_scratch()
            write_private_file(self._scratch_record, json.dumps(str(directory)))
            try:
                _remove_home(directory)
                directory.mkdir(mode=0o700, parents=True)
                yield directory
            finally:
                self._remove_scratch()

    def get_store_size(self) -> int:
        return sum(path.stat().st_size for path in self.neo4j_home.glob("data/databases/neo4j/**/*"))

    def lock_jobs(self) -> AbstractContextManager[object]:
        """Return the lock that serializes jobs, also across a restart of the server."""
        return self._acquire_lock("jobs.lock")

    def require_space(self, size: int) -> None:
        if (free := shutil.disk_usage(self.neo4j_home).free) < size + MIN_FREE_BYTES:
            raise ServerError(
                f"The disk of {self.home} has {free >> 20:,} MB free, and needs {(size + MIN_FREE_BYTES) >> 20:,} MB. "
                "Free some space, or move GRAPHREC_HOME."
            )

    def _acquire_lock(self, name: str = "lock", wait: bool = True) -> AbstractContextManager[object]:
        self.neo4j_home.mkdir(mode=0o700, parents=True, exist_ok=True)
        return FileLock(self.neo4j_home / name, blocking=wait)

    def _remove_abandoned_scratch(self) -> None:
        if self._scratch_record.exists():
            with suppress(TimeoutError), self._acquire_lock("scratch.lock", wait=False):  # held by a running command
                self._remove_scratch()

    def _remove_scratch(self) -> None:
        if self._scratch_record.exists():
            _remove_home(Path(json.loads(self._scratch_record.read_text())))
            self._scratch_record.unlink()

    def _read_ports(self) -> Ports | None:
        state = self._read_state()
        return Ports(state["bolt"], state["http"]) if state else None

    def _get_password(self) -> str:
        if not self._password_file.exists():
            write_private_file(self._password_file, secrets.token_hex(16) + "\n")
        return self._password_file.read_text().strip()

    def _build_address(self, ports: Ports) -> Address:
        bolt, http = f"bolt://{HOST}:{ports.bolt}", f"http://{HOST}:{ports.http}"
        return Address(bolt, password=self._get_password(), database="neo4j", http=http)

    def _read_state(self) -> dict[str, Any]:
        if not self._state_file.exists():
            return {}
        state: dict[str, Any] = json.loads(self._state_file.read_text())
        if state["format"] > HOME_FORMAT:
            raise ServerError(f"{self.home} was written by a newer graphrec. Upgrade graphrec to open it.")
        return state

    def _get_store_version(self) -> str | None:
        if self.is_new():
            return None
        # An older graphrec that was killed during a 2026 start left this setting, but did not record the series.
        conf_path = self.neo4j_home / "conf" / "neo4j.conf"
        if conf_path.exists() and b"dbms.fleet_manager.enabled" in conf_path.read_bytes():
            return VERSIONS["2026"]
        if state := self._read_state():
            return VERSIONS[state.get("series", "5.26")]
        return VERSIONS[self._series_file.read_text()] if self._series_file.exists() else LTS_VERSION

    def _record_store_version(self, version: str) -> None:
        """Must precede the creation or conversion of the store, so that no older Neo4j opens it after a SIGKILL."""
        if state := self._read_state():
            write_private_file(self._state_file, json.dumps(state | {"series": _get_series(version)}))
        else:
            write_private_file(self._series_file, _get_series(version))

    def _get_target_version(self) -> str:
        target_version = get_requested_version() or DEFAULT_VERSION
        if target_version == LTS_VERSION and self.version != LTS_VERSION:
            raise ServerError(
                f"The store in {self.home} is in Neo4j {self.version}'s format, which {LTS_VERSION} cannot open. "
                "Unset GRAPHREC_NEO4J, or restore a 5.26 backup into a new GRAPHREC_HOME."
            )
        return target_version

    def _prepare_upgrade(self, target_version: str) -> str:
        """Back up the 5.26 store. Return the version to start: `target_version`, or 5.26 if a step failed."""
        try:
            self.require_space(upgrade.get_max_backup_size(self.neo4j_home))
            build_java_command(self.neo4j_home, target_version)  # downloads the jars before the commit point
            upgrade.back_up_store(self.neo4j_home, self._recover_store)
        except ServerError as error:
            log.warning("The upgrade to Neo4j %s is postponed until the next start. %s", target_version, error)
            return LTS_VERSION
        return target_version

    def _recover_store(self) -> None:
        """Replay the transaction log by starting and stopping the store's own Neo4j version."""
        with self._run_on_private_ports(self.neo4j_home) as address:
            self._has_single_login(address)  # waits for a response: a stop during start-up skips the checkpoint

    def _stop_processes(self) -> bool:
        # Processes are found by their arguments: a start that was killed leaves a server that the state file omits.
        terminate_processes(get_admin_marker(self.neo4j_home))
        return terminate_processes(self._home_argument, kill=self.is_running() and self._cannot_write())

    def _cannot_write(self) -> bool:
        """Return whether writes fail. Such a server is killed, which its log survives: a clean shutdown would
        retry its checkpoint forever, or append a partial transaction twice and never start again."""
        address = self.get_address()
        assert address is not None
        try:
            _run_query(address, "neo4j", "RETURN 1")
        except neo4j.exceptions.DatabaseError:
            return True
        except neo4j.exceptions.Neo4jError, neo4j.exceptions.DriverError:
            pass
        return shutil.disk_usage(self.neo4j_home).free < MIN_FREE_BYTES

    def _has_single_login(self, address: Address | None = None) -> bool:
        address = address or (self.get_address() if self.is_running() else None)
        try:
            return address is not None and len(_run_query(address, "system", "SHOW USERS")) == 1
        except neo4j.exceptions.Neo4jError, neo4j.exceptions.DriverError:
            return False

    def _finish_swap(self) -> None:
        """Move an accepted store into `data`. Each step is idempotent, so the next start finishes a killed swap.

        A driver's bookmark names a database's id and a transaction, which the server waits for. The new store may never
        reach it, so the database needs a new id. The system database holds that id and the logins, and is made afresh.
        """
        accepted = self.neo4j_home / "accepted"
        for part in ("databases", "transactions"):
            if (accepted / "new-identity").exists():
                shutil.rmtree(self.neo4j_home / "data" / part / "system", ignore_errors=True)
            if (new := accepted / "data" / part / "neo4j").exists():
                old = self.neo4j_home / "data" / part / "neo4j"
                shutil.rmtree(old, ignore_errors=True)
                old.parent.mkdir(parents=True, exist_ok=True)
                new.replace(old)
        shutil.rmtree(accepted, ignore_errors=True)

    def _launch_server(self, ports: Ports) -> None:
        version = self._get_target_version()
        self._stop_processes()
        self._finish_swap()
        upgrade.remove_staging_directory(self.neo4j_home)
        self.require_space(0)
        ports.require_free()
        if version != self.version:
            version = self._prepare_upgrade(version)
        self._record_store_version(version)
        log.info("Starting Neo4j %s in %s.", version, self.home)
        process = self._spawn_server(self.neo4j_home, ports)
        state = {"format": HOME_FORMAT, "series": _get_series(version), "version": version, "pid": process.pid}
        write_private_file(self._state_file, json.dumps(state | ports._asdict()))
        self._series_file.unlink(missing_ok=True)

    @contextmanager
    def _run_on_private_ports(self, neo4j_home: Path, may_fail: bool = False) -> Iterator[Address]:
        """Run `neo4j_home` on private ports for the block. With `may_fail`, a failed start is only logged."""
        ports = Ports.choose_free()
        while set(ports) & set(self._read_ports() or ()):
            ports = Ports.choose_free()
        try:
            try:
                if neo4j_home == self.neo4j_home:
                    self._finish_swap()
                self._spawn_server(neo4j_home, ports)
            except ServerError as error:
                if not may_fail:
                    raise
                log.warning("%s", error)
            yield self._build_address(ports)
        finally:
            with signals.defer_termination():
                terminate_processes(
                    _format_home_argument(neo4j_home), kill=shutil.disk_usage(self.neo4j_home).free < MIN_FREE_BYTES
                )

    def _spawn_server(self, neo4j_home: Path, ports: Ports) -> subprocess.Popen[bytes]:
        version, conf = self.version, neo4j_home / "conf"
        java = build_java_command(neo4j_home, version)
        with show_progress("Starting Neo4j"):
            if not (neo4j_home / "data" / "databases" / "system").exists():
                write_initial_password(neo4j_home, self._get_password())
            conf.mkdir(exist_ok=True)
            write_private_file(conf / "neo4j.conf", render_neo4j_conf(version, *ports))
            with (neo4j_home / "console.log").open("wb") as console:
                process = subprocess.Popen(
                    [*java, get_main_class(version), _format_home_argument(neo4j_home), f"--config-dir={conf}"],
                    stdin=subprocess.DEVNULL,
                    stdout=console,
                    stderr=subprocess.STDOUT,
                    cwd=neo4j_home,
                    **get_detach_options(),
                )
            _wait_until_listening(process, ports.http, neo4j_home / "console.log")
        return process


def _wait_until_listening(process: subprocess.Popen[bytes], http: int, console: Path) -> None:
    """Neo4j opens its HTTP port last, once the database and Bolt are up."""
    deadline = time.monotonic() + START_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((HOST, http), timeout=1):
            return
        time.sleep(POLL_INTERVAL)
    process.kill()
    lines = console.read_text(errors="replace").splitlines()
    causes = [line for line in lines if line.startswith("Caused by") or "ERROR" in line] or lines
    raise ServerError(f"Neo4j did not start: {''.join(causes[-1:])} Its log is {console}.")


def _run_query(address: Address, database: str, query: str) -> list[Any]:
    auth = address.username, address.password or ""
    with (
        neo4j.GraphDatabase.driver(address.uri, auth=auth, connection_acquisition_timeout=5) as driver,
        driver.session(database=database) as session,
    ):
        return list(session.run(query))


def _format_home_argument(neo4j_home: Path) -> str:
    return f"--home-dir={neo4j_home}"


def _remove_home(neo4j_home: Path) -> None:
    """Delete `neo4j_home`, after killing any Java process that still uses it."""
    for argument in (get_admin_marker(neo4j_home), _format_home_argument(neo4j_home)):
        terminate_processes(argument, kill=True)
    shutil.rmtree(neo4j_home, ignore_errors=True)


def _get_series(version: str) -> str:
    return next(series for series, release in VERSIONS.items() if release == version)
