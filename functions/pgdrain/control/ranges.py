"""A run's ranges. What a worker does to the range that it holds is in leases.py."""

from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import psycopg

from pgdrain.control import RangeState
from pgdrain.control.tally import Tally
from pgdrain.store import Database, Json, Transaction, query


class Locked(NamedTuple):
    state: RangeState
    publication: int
    poison_message_id: str | None
    is_over: bool  # of its run
    quiet_seconds: float | None  # since it was last sent or quarantined


class RangeCounts(msgspec.Struct):
    total: int
    done: int
    quarantined: int
    pending: int
    queued: int
    leased: int


class Totals(RangeCounts):
    alive: int  # leases that have not run out
    rows_deleted: int
    retries: int  # passes over the blocked rows
    worked_at: datetime | None

    @property
    def are_over(self) -> bool:
        return self.done + self.quarantined == self.total


class InError(msgspec.Struct):
    range_id: int
    state: RangeState
    lo: Any
    hi: Any
    checkpoint: Any
    attempts: int
    error_class: str | None
    error: str
    table: Any
    walk: str | None
    columns: Any


class InFlight(NamedTuple):
    id: int
    run_id: int
    lane: str
    in_batches: bool
    alive: bool
    seconds: float  # until its lease runs out


def wait_for_batches(db: Database, run_ids: list[int] | None) -> None:
    """Returns once every batch that is in flight now has ended."""
    waiting = [row.id for row in db.once(in_flight, run_ids) if row.in_batches]
    while waiting:
        with suppress(psycopg.errors.LockNotAvailable), db.transaction() as tx:
            wait_for_batch(tx, waiting[-1])
            waiting.pop()


@query
def add_retries(tx: Transaction, run_id: int, retry: int, seconds: float) -> None:
    """Adds a pass over each table's blocked rows, which may begin after `seconds`."""


@query
def supersede(tx: Transaction, run_id: int, leaf_id: int) -> None:
    """Marks the unclaimed ranges of an outdated plan as done."""


@query
def peek(tx: Transaction, id: int) -> tuple[int, int, str] | None:
    """Its run, its publication and its state."""


@query
def lock(tx: Transaction, id: int) -> Locked | None: ...
@query
def unqueue(tx: Transaction, id: int) -> None: ...
@query
def note_poison(tx: Transaction, id: int, message_id: str) -> None: ...
@query
def reopen(tx: Transaction, run_id: int, id: int | None) -> list[int]:
    """Gives one quarantined range, or all of them, fresh attempts. Returns their ids."""


@query
def totals(tx: Transaction, run_id: int) -> Totals: ...
@query
def tally(tx: Transaction, run_id: int) -> Tally: ...
@query
def add(tx: Transaction, run_id: int, bounds: Json) -> None: ...


@query
def freed_in_retry(tx: Transaction, run_id: int, retry: int) -> bool: ...
@query
def in_error(tx: Transaction, run_id: int, most: int) -> list[InError]: ...
@query
def in_flight(tx: Transaction, run_ids: list[int] | None) -> list[InFlight]: ...
@query
def wait_for_batch(tx: Transaction, id: int) -> None: ...
