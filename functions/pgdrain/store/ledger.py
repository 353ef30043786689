"""The record of the migrations that were applied, and the locks under which one is."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

import psycopg

from pgdrain.store.queries import query
from pgdrain.store.quoting import literal
from pgdrain.store.transaction import Transaction


class Found(NamedTuple):
    has_schema: bool
    has_ledger: bool
    database: str
    role: str


@query
def lock(tx: Transaction, key: int) -> None: ...
@query
def find(tx: Transaction) -> Found: ...
@query
def create_schema(tx: Transaction) -> None: ...
@query
def create(tx: Transaction) -> None: ...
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
