"""Leases on ranges. Every change names the lease's token, so a lost lease changes nothing."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pgdrain.control.tally import NOTHING, Tally
from pgdrain.errors import Notice
from pgdrain.store import Json, Transaction, query


class Lease(msgspec.Struct, frozen=True):
    """One worker's hold on one range, with what the range's run has frozen."""

    range_id: int
    run_id: int
    token: int
    seconds: float
    attempts: int
    name: str
    kind: str
    in_batches: bool
    is_planned: bool  # If the run is not, this range's work is to plan it.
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
    retry: int  # above 0 for a pass over blocked rows
    sweep: int
    rows_deleted: int
    lo: Json
    hi: Json
    position: Json  # its checkpoint when it was claimed
    checkpoint_at: datetime | None


class Expired(NamedTuple):
    range_id: int
    run_id: int
    token: int
    attempts: int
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
def next_range(
    tx: Transaction, run_id: int | None, unsent: bool = False, plans_only: bool = False
) -> int | None: ...
@query
def others_wait(tx: Transaction, run_id: int) -> bool: ...
@query
def coming_soon(tx: Transaction) -> bool: ...
@query
def count_in_the_queue(tx: Transaction) -> int: ...
@query
def claim(
    tx: Transaction, id: int | None, lease: float, of_run: int | None = None, unsent: bool = False
) -> Lease | None: ...
@query
def checkpoint(
    tx: Transaction,
    lease: Lease,
    position: Json = None,
    tally: Tally = NOTHING,
    done: bool = False,
    outcome: str | None = None,
) -> datetime | None:
    """Returns the checkpoint's time, or None if the range has gone to another worker."""


@query
def renew(tx: Transaction, lease: Lease) -> bool: ...
@query
def release(
    tx: Transaction, lease: Lease | Expired, seconds: float, error: Notice | None = None
) -> bool:
    """With an error, it costs the range one attempt."""


@query
def quarantine(tx: Transaction, id: int, message_id: str | None) -> None:
    """The message fails until SQS moves it to the DLQ. If there is none, a tick sends one."""


@query
def expired(tx: Transaction, id: int | None) -> list[Expired]: ...
