"""Locks the control tables for a migration, beside workers that lock them in every order."""

import math
import time
from contextlib import suppress
from typing import NamedTuple

import psycopg
from psycopg import sql

from pgdrain.store import ledger
from pgdrain.store.queries import query
from pgdrain.store.transaction import Transaction

_TRYING_SECONDS = 20


class Survey(NamedTuple):
    locks: str  # the statements that take them
    statement_timeout: str
    deadlock_seconds: float


@query
def survey(tx: Transaction) -> Survey: ...


def take(tx: Transaction) -> None:
    """Takes all the locks, or lets go of them before Postgres would look for a deadlock."""
    found, stop_at = survey(tx), time.monotonic() + _TRYING_SECONDS
    lock_all = sql.SQL("DO {}").format(f"BEGIN {found.locks} END")  # One timeout covers them all.
    while time.monotonic() < stop_at:
        with (
            suppress(psycopg.errors.QueryCanceled, psycopg.errors.DeadlockDetected),
            tx.savepoint(),
        ):
            tx.set(statement_timeout=str(math.ceil(750 * min(found.deadlock_seconds, 4))))
            tx.run(lock_all)
            tx.set(statement_timeout=sql.quote(found.statement_timeout))
            return
    # Long batches keep overlapping. Now a worker's query may fail, which costs it no attempt.
    ledger.lock_out_workers(tx)
