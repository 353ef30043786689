"""A real, throwaway Postgres server on loopback."""

import os
import signal
from pathlib import Path
from typing import Self

from psycopg.conninfo import make_conninfo

from pgdrain_cli.sandbox.guardian import Guardian, Process, SandboxError
from pgdrain_cli.sandbox.host import LOOPBACK, free_port
from pgdrain_cli.sandbox.programs import programs

VERSION_VARIABLE = "PGDRAIN_TEST_POSTGRES"
DEFAULT_VERSION = 17

_SIGNALS = {"smart": signal.SIGTERM, "fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_ENVIRONMENT = {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}
_SETTINGS = {
    "listen_addresses": LOOPBACK,
    "unix_socket_directories": "",
    "timezone": "UTC",
    "fsync": "off",
}


class Postgres:
    """A context manager that starts a server, and on exit stops it and deletes its data.

    It uses trust authentication, so any local user can connect.
    """

    port: int
    folder: Path
    data: Path
    process: Process

    def __init__(self, version: int | None = None, settings: dict[str, str] | None = None) -> None:
        self.version = version or int(os.environ.get(VERSION_VARIABLE) or DEFAULT_VERSION)
        self.settings = _SETTINGS | (settings or {})

    def __enter__(self) -> Self:
        self._bin = programs(f"postgresql={self.version}")
        self._guardian = Guardian(unprivileged=True)
        try:
            self.folder = self._guardian.folder
            self.data = self.folder / "data"
            self._create()
            self._configure()
            self._start_on_a_free_port()
        except BaseException:
            self._guardian.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._guardian.close()

    def program(self, name: str) -> Path:
        """One of this version's programs, such as psql or pgbench."""
        return self._bin / name

    def dsn(self, database: str = "postgres", user: str = "postgres") -> str:
        # hostaddr is given because PGHOSTADDR would otherwise win over host.
        return make_conninfo(
            host=LOOPBACK,
            hostaddr=LOOPBACK,
            port=self.port,
            dbname=database,
            user=user,
            sslmode="prefer",
        )

    def start(self) -> None:
        """Starts or restarts the server on `port`, and returns once it accepts connections."""
        command = [str(self.program("postgres")), "-D", str(self.data), "-p", str(self.port)]
        # SIGQUIT ends it without a checkpoint, yet frees its shared memory.
        self.process = self._guardian.spawn(command, _ENVIRONMENT, signal.SIGQUIT)
        self.process.wait_until(self._ready)

    def stop(self, mode: str = "fast") -> None:
        self.process.send_signal(_SIGNALS[mode])
        self.process.wait()

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def _create(self) -> None:
        self._run("initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C")

    def _run(self, name: str, *options: str) -> None:
        command = [str(self.program(name)), f"--pgdata={self.data}", "--no-sync", *options]
        process = self._guardian.spawn(command, _ENVIRONMENT)
        if process.wait(timeout=600) != 0:
            raise process.failure("failed")

    def _configure(self) -> None:
        # Settings go in the file, because ALTER SYSTEM cannot override the command line.
        with (self.data / "postgresql.conf").open("a") as file:
            for name, value in self.settings.items():
                escaped = value.replace("\\", "\\\\").replace("'", "''")
                file.write(f"{name} = '{escaped}'\n")

    def _start_on_a_free_port(self) -> None:
        while True:
            self.port = free_port()
            try:
                return self.start()
            except SandboxError as error:
                if "already in use" not in str(error):  # Retry if another process took the port.
                    raise

    def _ready(self) -> bool:
        # Read postmaster.pid, as pg_ctl does. A test connection could reach another server that
        # took the port.
        try:
            lines = (self.data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) > 7 and lines[0] == str(self.process.pid) and lines[7].strip() == "ready"
