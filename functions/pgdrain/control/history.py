"""The record of runs, and of who started and approved each."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pgdrain.control import RunState
from pgdrain.store import Transaction, query


class Entry(msgspec.Struct):
    run_id: int
    name: str
    kind: str
    schedule: str | None
    state: RunState
    table: str | None
    slot: datetime
    cutoff: datetime | None
    started_at: datetime
    finished_at: datetime | None
    started_by: str | None
    approved_by: str | None
    approved_at: datetime | None
    rows_deleted: int
    rows_scrubbed: int
    rows_restored: int
    child_rows: int
    partitions_removed: int
    rows_blocked: int
    archive: str | None
    reason: str | None
    archived_rows_removed: int
    keep: str | None
    full_cutoff: bool  # False if it was given an earlier cutoff than `keep` allows


class Complete(NamedTuple):
    id: int
    cutoff: datetime
    slot: datetime
    first_xid: str
    was_clean: bool  # It ran the policy as it is now, blocked no row, and no exemption has ended.


@query
def note_started(tx: Transaction, ids: list[int], by: str | None) -> None: ...
@query
def note_approved(tx: Transaction, id: int, by: str | None) -> None:
    """The first approval stands."""


@query
def entries(
    tx: Transaction,
    name: str | None,
    since: datetime | None,
    before: int | None,
    most: int,
    jobs_too: bool = True,
) -> list[Entry]:
    """The newest first, from the run below the id `before`. A policy's restores are included."""


@query
def first_start(tx: Transaction) -> datetime | None:
    """Of the earliest run on record."""


@query
def gone_to(tx: Transaction, since: datetime | None) -> datetime | None:
    """The end of the latest run whose record has been trimmed, unless that is before `since`."""


@query
def furthest_complete(tx: Transaction, name: str) -> Complete | None:
    """The last complete run, unless it was given an earlier cutoff than the one before it had."""
