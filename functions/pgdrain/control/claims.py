"""Leases on ranges. Every change names the lease's token, so a lost lease changes nothing."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.control.states import Kind
from pgdrain.store import Json, Transaction, query


class Claim(NamedTuple):
    """A range that was just leased, with its run. DrainLease and JobLease are made from it."""

    range_id: int
    run_id: int
    token: int
    seconds: float
    attempts: int
    name: str
    kind: Kind
    spec: Json
    search_path: str
    slot: datetime
    cutoff: datetime | None
    schema: str | None  # of its table, under `schemas`
    payload: str | None
    target: Json
    leaf_id: int | None
    plan: Json
    batch_rows: int | None
    retry: int
    sweep: int
    rows_deleted: int
    lo: Json
    hi: Json
    position: Json
    checkpoint_at: datetime | None


class Held(NamedTuple):
    """The lease still holds."""

    checkpoint_at: datetime | None


class Expired(NamedTuple):
    range_id: int
    run_id: int
    token: int
    attempts: int
    kind: Kind
    spec: Json
    leased_at: datetime
    blameless: bool  # its worker made progress, or its run is over


def next_job(
    tx: Transaction, seconds_left: float, run_id: int | None = None, *, unsent: bool = True
) -> int | None:
    """Locks the range of the oldest job that waits and whose timeout fits `seconds_left`."""
    tx.set(enable_sort="off")  # Thousands may be due, whatever the statistics say. Use the index.
    found = oldest_job(tx, seconds_left, run_id, unsent)
    tx.set(enable_sort="default")
    return found


@query
def oldest_job(
    tx: Transaction, seconds_left: float, run_id: int | None, unsent: bool
) -> int | None: ...
@query
def next_drain(tx: Transaction, run_id: int | None, unsent: bool = False) -> int | None: ...
@query
def others_wait(tx: Transaction, run_id: int) -> bool: ...
@query
def coming_soon(tx: Transaction) -> bool: ...
@query
def count_in_the_queue(tx: Transaction) -> int: ...
@query
def claim(
    tx: Transaction, id: int | None, lease: float, of_run: int | None = None, unsent: bool = False
) -> Claim | None: ...
@query
def checkpoint(
    tx: Transaction,
    id: int,
    token: int,
    lease: float,
    position: Json = None,
    rows: int = 0,
    done: bool = False,
    outcome: str | None = None,
    others: Json | None = None,
) -> Held | None: ...
@query
def renew(tx: Transaction, id: int, token: int, lease: float) -> Held | None: ...
@query
def release(tx: Transaction, id: int, token: int, seconds: float) -> None: ...
@query
def fail(
    tx: Transaction, id: int, token: int, error_class: str, error: str, seconds: float
) -> bool: ...
@query
def quarantine_with_message(tx: Transaction, id: int, message_id: str) -> None: ...
@query
def quarantine(tx: Transaction, id: int) -> None: ...
@query
def expired(tx: Transaction, id: int | None) -> list[Expired]: ...
