"""The server, its template databases, and copies of them that all start alike."""

import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.shapes import Dataset, Table
from pgdrain.errors import PgdrainError
from pgdrain_cli.sandbox.postgres import Postgres

Connection = psycopg.Connection[tuple[Any, ...]]
Figures = dict[str, Any]

CONTENDER = "contender"  # The role that owns the tables. The server logs its statements' times.
_MEMORY_MB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
_WAL_FILES = 192  # of 16 MB
_NEXT_WAL_FILE = "select pg_logical_emit_message(false, 'bench', ''), pg_switch_wal()"
# A virtual disk stays slow for some seconds after it reports that a large copy is written.
_SETTLED_BYTES_A_SECOND = 400e6
SETTINGS = {
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "shared_buffers": f"{min(_MEMORY_MB // 4, 4096)}MB",
    "min_wal_size": "4GB",
    "max_wal_size": "16GB",
    "checkpoint_timeout": "30min",
    "autovacuum": "off",  # Or it would start in one contender's time and not in another's.
}


class BenchmarkError(PgdrainError):
    """A contender failed, or removed the wrong rows."""


class Lab:
    def __init__(self, server: Postgres) -> None:
        self.server = server
        self._templates: set[Dataset] = set()
        self._facts: dict[tuple[Dataset, str], tuple[Any, ...]] = {}
        self._numbers, self._has_application = count(), False
        self._administer(f"create role {CONTENDER} login in role pg_monitor")
        self._administer(f"alter role {CONTENDER} set log_duration = on")

    def connect(self, database: str = "postgres") -> Connection:
        return psycopg.connect(self.server.dsn(database), autocommit=True, prepare_threshold=None)

    def facts(self, table: Dataset, query: str) -> tuple[Any, ...]:
        """A query's one row on the untouched table."""
        if (table, query) not in self._facts:
            with self.connect(self._template(table)) as template:
                self._facts[table, query] = one(template, query)
        return self._facts[table, query]

    @contextmanager
    def copy(self, table: Dataset | None) -> Iterator[str]:
        """A database with this table, or with none."""
        name = f"copy_{next(self._numbers)}"
        self._create(name, self._template(table) if table else "template1")
        yield name
        self._administer(f"drop database {name} with (force)")

    def read_into_buffers(self, database: str) -> None:
        with self.connect(database) as admin:
            admin.execute("create extension if not exists pg_prewarm")
            admin.execute("""select pg_prewarm(oid) from pg_class where relkind in ('r', 'i')
                             and relnamespace = 'public'::regnamespace""")

    def warm(self, database: str) -> None:
        self.read_into_buffers(database)
        with self.connect(database) as admin:
            admin.execute("checkpoint")
            (size,) = one(admin, "select pg_database_size(current_database())")
        os.sync()
        time.sleep(size / _SETTLED_BYTES_A_SECOND)

    def application_dsn(self) -> str:
        dsn = self.server.dsn("application")
        if not self._has_application:
            self._administer("create database application")
            pgbench = [str(self.server.program("pgbench")), "--initialize", "--scale=10", dsn]
            subprocess.run(pgbench, check=True, capture_output=True)
            self._has_application = True
        return dsn

    def make_wal_files(self) -> None:
        """A busy server reuses its WAL files. A new one would first fill each with zeros."""
        for _ in range(_WAL_FILES):
            self._administer(_NEXT_WAL_FILE)
        self._administer("checkpoint")

    def use_up_wal_files(self) -> None:
        ahead = """select count(*) from pg_ls_waldir()
                   where name > pg_walfile_name(pg_current_wal_insert_lsn())"""
        with self.connect() as admin:
            while one(admin, ahead)[0] > 1:
                admin.execute(_NEXT_WAL_FILE)

    @contextmanager
    def restarted(self, **settings: str) -> Iterator[None]:
        """The server has these settings until the block ends."""
        for name, value in settings.items():
            self._administer(f"alter system set {name} = '{value}'")
        self.server.restart()
        yield
        self._administer("alter system reset all")
        self.server.restart()

    def describe(self) -> str:
        cpus = Path("/proc/cpuinfo")
        model = re.search(r"model name\s*: (.*)", cpus.read_text() if cpus.exists() else "")
        with self.connect() as admin:
            (version,) = one(admin, "show server_version")
        return (
            f"{os.cpu_count()} cores ({model[1] if model else platform.machine()}), "
            f"{_MEMORY_MB / 1024:.0f} GB, {platform.system()}, Python {platform.python_version()}, "
            f"PostgreSQL {version} with {', '.join(f'`{k}={v}`' for k, v in SETTINGS.items())}"
        )

    def _template(self, table: Dataset) -> str:
        if table not in self._templates:
            source, statements = "template1", table.statements()
            if isinstance(table, Table) and not table.indexed:
                source = self._template(replace(table, indexed=True))
                statements = ["drop index events_expiry"]
            began = time.monotonic()
            self._create(table.name, source)
            with self.connect(table.name) as admin:
                admin.execute(f"set role {CONTENDER}; set synchronous_commit = off")
                admin.execute("set maintenance_work_mem = '1GB'")
                for sql in statements:
                    admin.execute(sql)
            self._templates.add(table)
            say(f"built {table.name} in {time.monotonic() - began:.1f} s")
        return table.name

    def _create(self, name: str, template: str) -> None:
        by_file = "strategy file_copy" if self.server.version >= 15 else ""
        self._administer(f"create database {name} owner {CONTENDER} template {template} {by_file}")

    def _administer(self, statement: str) -> None:
        with self.connect() as admin:
            admin.execute(statement)


@contextmanager
def open_lab(settings: dict[str, str] = SETTINGS) -> Iterator[Lab]:
    with Postgres(settings=settings | {"log_line_prefix": "%n %p %v "}) as server:
        yield Lab(server)


def one(connection: Connection, query: str) -> tuple[Any, ...]:
    return connection.execute(query).fetchall()[0]


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)
