"""Queries on the monitoring views. One that the database refuses makes its signal unknown."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, NamedTuple, TypeVar, cast

import psycopg

from pgdrain.store import Transaction, brief, query

REPLICA_LAG, SLOT_WAL, _HOLDERS = "replica lag", "WAL held by slots", "lock holders"
ARCHIVER, _VACUUMS = "WAL waiting to be archived", "anti-wraparound vacuums"
# Table locks that never stop a DELETE.
_HARMLESS = ["AccessShareLock", "RowShareLock", "RowExclusiveLock", "ShareUpdateExclusiveLock"]

F = TypeVar("F", bound=Callable[..., list[Any]])


def view(signal: str) -> Callable[[F], F]:
    """Like `query`. If the database refuses, there are no rows, and the transaction goes on."""

    def declare(declaration: F) -> F:
        read = query(declaration)

        def run(tx: Transaction, *args: Any) -> list[Any]:
            try:
                with tx.savepoint():
                    return read(tx, *args)
            except psycopg.Error as error:
                if tx.is_lost:
                    raise
                tx.unknown[signal] = brief(error)
                return []

        return cast(F, run)

    return declare


class Replica(NamedTuple):
    name: str
    pid: int | None
    reply_time: datetime | None
    seconds: float | None  # of lag
    silent_seconds: float | None  # since its last answer, if it has WAL to replay
    is_gone: bool | None
    why_unknown: str | None


class Slot(NamedTuple):
    name: str
    bytes: int


class Waiter(NamedTuple):
    pid: int
    seconds: float


class Session(NamedTuple):
    pid: int | None  # None for a prepared transaction
    role: str | None
    application: str | None


@view(REPLICA_LAG)
def replicas(tx: Transaction) -> list[Replica]: ...
@view(REPLICA_LAG)
def absent_replicas(tx: Transaction) -> list[Replica]: ...
@view(REPLICA_LAG)
def is_aurora(tx: Transaction) -> list[bool]: ...
@view(REPLICA_LAG)
def aurora_replicas(tx: Transaction) -> list[Replica]: ...
@view(SLOT_WAL)
def fullest_slot(tx: Transaction) -> list[Slot]: ...
@view(ARCHIVER)
def archiving(tx: Transaction) -> list[bool]: ...
@view(ARCHIVER)
def files_to_archive(tx: Transaction) -> list[int]: ...
@view(ARCHIVER)
def wal_after_last_archived(tx: Transaction) -> list[int]: ...
@view("lock waits")
def longest_waiter(tx: Transaction) -> list[Waiter]:
    """The application's query that has waited longest for a lock that `tx` holds."""


@view("other sessions' activity")
def others_work(tx: Transaction) -> list[bool | None]: ...
@view("other sessions' activity")
def gentle_neighbours(tx: Transaction) -> list[int]:
    """How many of the server's other databases pgdrain is working on at the gentle pace."""


@query
def buffer_bytes(tx: Transaction) -> int: ...
@view(_VACUUMS)
def any_vacuum(tx: Transaction) -> list[bool]: ...
@view(_VACUUMS)
def forced_vacuums(tx: Transaction) -> list[tuple[int, str]]: ...
@view(_HOLDERS)
def table_locks(tx: Transaction) -> list[tuple[int, str]]: ...
@view(_HOLDERS)
def lock_holders(tx: Transaction, tables: list[int], harmless: list[str]) -> list[Session]: ...
@view(_HOLDERS)
def locked_tables(tx: Transaction) -> list[int]:
    """The tables whose size cannot be read without waiting."""


@view("what holds vacuum back")
def vacuum_holders(
    tx: Transaction, first_xid: str | None, finished_at: datetime | None
) -> list[tuple[str, str]]:
    """Each one's kind, and its pid or name."""


@view("time of the last restart")
def last_restart(tx: Transaction) -> list[datetime | None]: ...
@view("time of the last failover")
def last_failover(tx: Transaction) -> list[datetime | None]: ...


def wraparound_vacuums(tx: Transaction) -> list[tuple[int, str]]:
    """The tables that they are on. Workers ask often, so the cheap question comes first."""
    return forced_vacuums(tx) if any_vacuum(tx) else []


def lock_holder(tx: Transaction, tables: list[int], readers_too: bool) -> str:
    """Who is most likely in the way of a lock on one of these tables, or on their parents."""
    if not (found := lock_holders(tx, tables, [] if readers_too else _HARMLESS)):
        return "another session"
    if found[0].pid is None:
        return "a prepared transaction"
    facts = ", ".join(f"{name} {value}" for name, value in found[0]._asdict().items() if value)
    return f"another session ({facts})"


def unknown_signals(tx: Transaction) -> dict[str, str]:
    """Tries the signals that are otherwise read only when they are needed, for `status`."""
    for read in (longest_waiter, table_locks, others_work, any_vacuum, forced_vacuums):
        read(tx)
    last_restart(tx)
    last_failover(tx)
    lock_holders(tx, [], [])
    vacuum_holders(tx, None, None)
    return tx.unknown
