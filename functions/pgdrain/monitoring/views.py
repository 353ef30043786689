"""Queries on the monitoring views. A managed database may refuse any, so go through `Monitor`."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Transaction, query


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


@query
def replicas(tx: Transaction) -> list[Replica]: ...
@query
def absent_replicas(tx: Transaction) -> list[Replica]: ...
@query
def is_aurora(tx: Transaction) -> list[bool]: ...
@query
def aurora_replicas(tx: Transaction) -> list[Replica]: ...
@query
def fullest_slot(tx: Transaction) -> list[Slot]: ...
@query
def longest_waiter(tx: Transaction) -> list[Waiter]:
    """The application's query that has waited longest for a lock that `tx` holds."""


@query
def others_work(tx: Transaction) -> list[bool]: ...
@query
def wraparound_vacuums(tx: Transaction) -> list[tuple[int, str]]: ...
@query
def table_locks(tx: Transaction) -> list[tuple[int, str]]: ...
@query
def lock_holders(tx: Transaction, tables: list[int], harmless: list[str]) -> list[Session]: ...
@query
def locked_tables(tx: Transaction) -> list[int]:
    """The tables whose size cannot be read without waiting."""


@query
def vacuum_holders(
    tx: Transaction, first_xid: str | None, finished_at: datetime | None
) -> list[tuple[str, str]]:
    """Each one's kind, and its pid or name."""


@query
def last_restart(tx: Transaction) -> list[datetime | None]: ...
@query
def last_failover(tx: Transaction) -> list[datetime | None]: ...
