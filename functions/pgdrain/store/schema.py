"""Brings the control schema up to date, and checks that this code can use it."""

import math
import time
from contextlib import suppress
from importlib.resources import files
from typing import NamedTuple

import psycopg

from pgdrain.errors import Code, MissingPrivilege, Refused
from pgdrain.store.database import brief, no_access
from pgdrain.store.queries import query
from pgdrain.store.quoting import literal
from pgdrain.store.transaction import Transaction
from pgdrain.store.versions import MIGRATIONS, VERSION

_LOCK = int.from_bytes(b"pgdrain")


class Found(NamedTuple):
    has_schema: bool
    has_ledger: bool
    database: str
    role: str


@query
def take_turns(tx: Transaction, key: int) -> None: ...
@query
def find_ledger(tx: Transaction) -> Found: ...
@query
def create_schema(tx: Transaction) -> None: ...
@query
def create_ledger(tx: Transaction) -> None: ...
@query
def record(tx: Transaction, version: int) -> None: ...
@query
def newest(tx: Transaction) -> int: ...
@query
def lock_out_workers(tx: Transaction) -> None:
    """Waits for the batches in flight, and lets no other begin until `tx` ends."""


@query
def take_leases(tx: Transaction) -> None:
    """Of every range and archive. This costs no attempt."""


_TRYING_SECONDS = 20


class Survey(NamedTuple):
    locks: str  # the statements that take them
    statement_timeout: str
    deadlock_seconds: float


@query
def survey(tx: Transaction) -> Survey: ...


def lock_all(tx: Transaction) -> None:
    """Locks the control tables beside workers that lock them in every order.

    It takes all the locks, or lets go of them before Postgres would look for a deadlock.
    """
    found, stop_at = survey(tx), time.monotonic() + _TRYING_SECONDS
    locking = "DO " + literal(f"BEGIN {found.locks} END")  # One timeout covers them all.
    while time.monotonic() < stop_at:
        with (
            suppress(psycopg.errors.QueryCanceled, psycopg.errors.DeadlockDetected),
            tx.savepoint(),
        ):
            tx.set(statement_timeout=str(math.ceil(750 * min(found.deadlock_seconds, 4))))
            tx.run(locking)
            tx.set(statement_timeout=literal(found.statement_timeout))
            return
    # Long batches keep overlapping. Now a worker's query may fail, which costs it no attempt.
    lock_out_workers(tx)


class TooOld(Refused):
    """The control schema is newer than this code, which therefore does no work on it."""

    code = Code.WRONG_VERSION


def migrate(tx: Transaction) -> list[int]:
    """Applies what is missing, and returns its numbers. Others wait until `tx` ends."""
    take_turns(tx, _LOCK)
    found = find_ledger(tx)
    try:
        if not found.has_schema:
            create_schema(tx)
        if not found.has_ledger:
            create_ledger(tx)
        missing = list(range(refuse_a_newer_one(tx) + 1, VERSION + 1))
        if missing and found.has_ledger:
            lock_all(tx)
        for version in missing:
            record(tx, version)
            file = files("pgdrain.store").joinpath("migrations", MIGRATIONS[version - 1])
            tx.run(file.read_text(encoding="utf-8"))
        if missing:
            take_leases(tx)
    except psycopg.errors.InsufficientPrivilege as error:
        raise MissingPrivilege(
            f"Cannot set up the schema pgdrain: {brief(error)} Connect as the role that owns it "
            f"or, the first time, run:",
            sql=f"GRANT CREATE ON DATABASE {found.database} TO {found.role};",
        ) from None
    return missing


def require(tx: Transaction) -> None:
    try:
        version = refuse_a_newer_one(tx)
    except (psycopg.errors.UndefinedTable, psycopg.errors.InvalidSchemaName):
        raise Refused(
            "pgdrain is not set up in this database. Run `pgdrain apply`.", code=Code.NOT_APPLIED
        ) from None
    except psycopg.errors.InsufficientPrivilege:
        raise no_access(tx.role) from None
    if version < VERSION:
        raise Refused(
            f"The control schema is at version {version}, and this pgdrain needs {VERSION}. "
            "Run `pgdrain apply`.",
            code=Code.WRONG_VERSION,
        )


def refuse_a_newer_one(tx: Transaction) -> int:
    """Returns the control schema's version."""
    if (version := newest(tx)) > VERSION:
        raise TooOld(
            f"The control schema is at version {version}, which this pgdrain "
            f"(schema version {VERSION}) cannot use. Upgrade pgdrain."
        )
    return version


def refuse_a_newer_one_if_any(tx: Transaction) -> None:
    if find_ledger(tx).has_ledger:
        refuse_a_newer_one(tx)


def is_there(tx: Transaction) -> bool:
    """False before the first `apply`. It refuses a control schema of another version."""
    if has_ledger := find_ledger(tx).has_ledger:
        require(tx)
    return has_ledger
