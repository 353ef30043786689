"""`pause`, `resume`, `cancel`, `approve` and `replay`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pgdrain.archive import stores, writer
from pgdrain.config import Limits
from pgdrain.config.stored import Unreadable, stored_limits
from pgdrain.control import archives, definitions, history, ranges, runs, settings
from pgdrain.control.runs import Run
from pgdrain.control.states import RunState
from pgdrain.errors import Refused
from pgdrain.notices import Code, Notice
from pgdrain.operations import advice
from pgdrain.operations.lookup import control_tables, find_run
from pgdrain.operations.receipt import receipt
from pgdrain.runs import settling, states
from pgdrain.runs.faults import Faults
from pgdrain.store import Database, Transaction


def pause(db: Database, run: str | None = None, and_jobs: bool = True) -> dict[str, Any]:
    """Without `run`, pauses everything, later runs included.

    Without `and_jobs`, it lists the jobs in flight instead of waiting for them.
    """
    if run is None:
        with control_tables(db) as tx:
            states.pause_all(tx, True)
        return {"paused": True} | _come_to_rest(db, None, and_jobs)
    with _locked(db, run) as (tx, row):
        _require_not_over(row, "paused")
        states.move(tx, states.PAUSE, row.id)  # A held run stays held, and does not work either.
    in_flight = _come_to_rest(db, [row.id], and_jobs)
    return settled_receipt(db, row.id) | in_flight


def _come_to_rest(db: Database, run_ids: list[int] | None, and_jobs: bool) -> dict[str, Any]:
    wait_for_batches(db, run_ids, and_jobs=and_jobs)
    with db.transaction() as tx:
        leased = [] if and_jobs else ranges.in_flight(tx, run_ids)
    jobs = [
        {"run_id": row.run_id, "name": row.lane, "seconds": row.seconds}
        for row in leased
        if row.kind == "job" and row.alive
    ]
    return {"jobs_in_flight": jobs} if jobs else {}


def resume(db: Database, run: str | None = None) -> dict[str, Any]:
    if run is None:
        with control_tables(db) as tx:
            states.pause_all(tx, False)
        return {"paused": False}
    with _locked(db, run) as (tx, row):
        _require_not_over(row, "resumed")
        states.move(tx, states.RESUME, row.id)
    return settled_receipt(db, row.id)


def cancel(db: Database, run: str) -> dict[str, Any]:
    """For a run that failed or left blocked rows, says that a person has seen it."""
    with _locked(db, run) as (tx, row):
        dismissed = runs.dismiss(tx, row.id, row.lane, row.state)
        if not dismissed and row.state is not RunState.CANCELLED:
            _require_not_over(row, "cancelled")
            reason = Notice(Code.CANCELLED, "An operator cancelled it.")
            states.move(tx, states.CANCEL, row.id, reason=reason)
    wait_for_batches(db, [row.id], and_jobs=False)
    finish_archive(db, row.id)
    return settled_receipt(db, row.id) | {"dismissed": dismissed}


def approve(db: Database, run: str, by: str | None = None) -> dict[str, Any]:
    with _locked(db, run) as (tx, row):
        if row.state is not RunState.HELD:
            state = "over" if row.state is RunState.FAILED else row.state
            said = f"Run {row.id} is {state}, not held. There is nothing to approve."
            raise Refused(said, code=Code.WRONG_STATE)
        approve_locked(tx, row.name, row.id, by)
    return settled_receipt(db, row.id)


def approve_locked(tx: Transaction, name: str, run_id: int, by: str | None) -> None:
    """The caller holds the lock on the definition `name`."""
    if not runs.lock_and_get(tx, run_id).is_over:  # If it is, its policy may have changed.
        definitions.approve(tx, name)
        history.note_approved(tx, run_id, by)
        states.move(tx, states.APPROVE, run_id)


def replay(db: Database, run: str, range_id: int | None = None) -> dict[str, Any]:
    with _locked(db, run) as (tx, row):
        _require_not_over(row, "replayed")
        if not (reopened := states.replay(tx, row.id, range_id)):
            which = "no quarantined range" + (f" {range_id}" if range_id is not None else "")
            said = f"Run {row.id} has {which}. `pgdrain status {row.id}` lists its ranges."
            raise Refused(said, code=Code.WRONG_STATE)
    return settled_receipt(db, row.id) | {"reopened": reopened}


def wait_for_batches(db: Database, run_ids: list[int] | None, *, and_jobs: bool = True) -> None:
    """Returns once nothing that began before the runs were stopped can still commit."""
    ranges.wait_for_batches(db, run_ids)
    while and_jobs:
        with db.transaction() as tx:
            if not any(row.kind == "job" and row.alive for row in ranges.in_flight(tx, run_ids)):
                return
        time.sleep(0.1)


def finish_archive(db: Database, run_id: int, *, everything: bool = False) -> None:
    """Writes out what a run has spooled, if that can be done from here. Otherwise a worker does."""
    with db.transaction() as tx:
        archive, limits = archives.find(tx, run_id), Limits()
        with suppress(Unreadable):
            limits = stored_limits(settings.get(tx).limits)
    if not (archive and archive.opened_at and stores.is_here(archive.location)):
        return
    stop_at = time.monotonic() + limits.lease.seconds + 1  # by when another writer is done or dead
    while archive and not archive.is_closed and time.monotonic() < stop_at:
        if writer.write(db, run_id, limits, everything=everything):
            return
        with db.transaction() as tx:
            if (archive := archives.find(tx, run_id)) and archive.error:
                return
        time.sleep(0.1)


def settled_receipt(db: Database, run_id: int) -> dict[str, Any]:
    settling.settle(db, run_id, Faults())
    return receipt(db, run_id)


@contextmanager
def _locked(db: Database, run: str) -> Iterator[tuple[Transaction, Run]]:
    with control_tables(db) as tx:
        found = find_run(tx, run)
    settling.settle(db, found.id, Faults())  # A run that cannot be settled can still be stopped.
    with db.transaction() as tx:
        definitions.lock(tx, found.name)
        yield tx, runs.lock_and_get(tx, found.id)


def _require_not_over(run: Run, verb: str) -> None:
    if run.is_over:
        code, has_failed = Code.WRONG_STATE, run.state is RunState.FAILED
        again = advice.step(code, "creates a new one", "start", run.name)
        if run.kind == "restore":
            again = advice.step(code, "does it again", "restore", run.id)
        if run.kind == "job" and run.schedule_id and (has_failed or run.state is RunState.SKIPPED):
            last = run.last_slot or run.slot
            again = advice.backfill(code, "runs its slot", run.schedule_id, run.slot, last)
        raise Refused(
            f"Run {run.id} {'has' if has_failed else 'is'} {run.state}, so it cannot be {verb}. "
            f"`{again['command']}` {again['advice']}.",
            code=code,
        )
