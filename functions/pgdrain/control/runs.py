"""Reads runs, and changes what is not their state. For that, see engine/states.py."""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec

from pgdrain.control import RunState
from pgdrain.store import Json, Transaction, query


class Run(NamedTuple):
    id: int
    name: str
    kind: str
    in_batches: bool
    schedule_id: str | None
    lane: str  # its schedule's id, or else its name. `overlap` compares the runs of one lane.
    slot: datetime
    last_slot: datetime | None
    state: RunState
    is_over: bool
    reason: str | None
    reason_code: str | None
    reason_sql: str | None
    spec: Json
    cutoff: datetime | None
    full_cutoff: bool
    target: Json
    warnings: list[dict[str, str]]  # of its plan, each as a notice
    estimated_rows: int | None
    in_line: bool  # it waits for earlier runs of its lane
    needs_person: bool
    waiting_on: str | None
    held_back_by: int | None  # the run for whose sweep it waits
    opens_at: datetime | None  # set once it has waited for its window
    first_xid: str
    created_at: datetime
    planned_at: datetime | None
    tables_to_plan: int | None
    deadline_at: datetime
    stopped_at: datetime | None  # set while the deadline's clock stands still
    stopped_for: timedelta
    worked_at: datetime | None  # Its workers note these three about once a second.
    worked_for: timedelta
    slowed_by: str | None
    attended_until: datetime | None  # `pgdrain run` keeps this a few seconds ahead
    finished_at: datetime | None
    now: datetime

    def sets(self, key: str) -> bool:
        """Whether the frozen spec uses this key, even if the spec is too damaged to parse."""
        return isinstance(self.spec, dict) and bool(self.spec.get(key))


class Skipped(NamedTuple):
    in_batches: bool
    slot: datetime
    last_slot: datetime
    reason: str


class Unfinished(msgspec.Struct):
    run_id: int
    name: str
    state: RunState


class FailedJob(NamedTuple):
    id: int
    lane: str
    state: RunState
    error: str


def get(tx: Transaction, id: int) -> Run:
    """For a run that is known to exist."""
    run = find(tx, id)
    assert run is not None, f"Run {id} is gone."
    return run


def lock_and_get(tx: Transaction, id: int) -> Run:
    lock(tx, id)
    return get(tx, id)


@query
def find(tx: Transaction, id: int) -> Run | None: ...
@query
def lock(tx: Transaction, id: int) -> None: ...
@query
def latest_id(tx: Transaction, lane: str) -> int | None: ...
@query
def last_skipped(tx: Transaction, lane: str) -> Skipped | None: ...
@query
def unfinished_ids(tx: Transaction, most: int) -> list[int]: ...
@query
def unfinished_by_name(tx: Transaction, names: list[str]) -> list[Unfinished]: ...
@query
def unfinished_id(tx: Transaction, lane: str, or_stalled: bool) -> int | None: ...
@query
def count_unfinished(tx: Transaction, lane: str) -> int: ...
@query
def latest_cutoff(tx: Transaction, slot: datetime, keep: str) -> datetime: ...
@query
def slot_has_run(tx: Transaction, schedule_id: str, slot: datetime) -> bool: ...
@query
def slots_to_redo(
    tx: Transaction, lane: str, first: datetime, last: datetime
) -> list[datetime]: ...
@query
def has_new_payload(tx: Transaction, id: int) -> bool | None:
    """Whether its schedule's payload has changed since. None if the schedule is gone."""


@query
def jobs_failed_since(tx: Transaction, since: datetime) -> list[FailedJob]: ...
@query
def follow_job(tx: Transaction, name: str, spec: Json, search_path: str) -> None: ...
@query
def dismiss(tx: Transaction, id: int, lane: str, state: RunState) -> int: ...
@query
def dismiss_earlier(tx: Transaction, id: int, lane: str, slot: datetime) -> None: ...
@query
def dismiss_all(tx: Transaction, name: str) -> None: ...
@query
def attend(tx: Transaction, id: int) -> None: ...
@query
def leave(tx: Transaction, id: int) -> None: ...
@query
def join(tx: Transaction, id: int) -> None: ...
@query
def discard(tx: Transaction, id: int) -> bool:
    """For a run that has done nothing. One whose archive has been opened stays."""


@query
def drop_window(tx: Transaction, id: int) -> None: ...
@query
def is_idle(tx: Transaction) -> bool: ...
@query
def trim(tx: Transaction, history: str) -> None: ...
@query
def unsettled(tx: Transaction, run_id: int | None) -> list[tuple[int, str, datetime | None]]:
    """The working runs that have no range left to hand out or wait for."""
