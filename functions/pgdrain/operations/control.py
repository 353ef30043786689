"""`pause`, `resume`, `cancel`, `approve` and `replay`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import UNSET, Struct, UnsetType

from pgdrain.control import RunState, definitions, history, ranges, runs
from pgdrain.engine import settling, states
from pgdrain.engine.faults import Faults
from pgdrain.engine.receipts import Receipt
from pgdrain.engine.task import task_of
from pgdrain.errors import Code, Notice, Refused
from pgdrain.operations.lookup import control_tables, find_run
from pgdrain.operations.receipt import extended, receipt
from pgdrain.store import Database, Transaction
from pgdrain.tasks.drain import archiving


class InFlight(Struct):
    run_id: int
    name: str
    seconds: float


class AllPaused(Struct, omit_defaults=True):
    paused: bool
    jobs_in_flight: list[InFlight] = []


class Changed(Receipt, kw_only=True):
    """The receipt after one of these commands."""

    jobs_in_flight: list[InFlight] | UnsetType = UNSET
    dismissed: int | UnsetType = UNSET
    reopened: int | UnsetType = UNSET


def pause(db: Database, run: str | None = None, and_jobs: bool = True) -> AllPaused | Changed:
    """Without `run`, pauses everything, later runs included.

    Without `and_jobs`, it lists the jobs in flight instead of waiting for them.
    """
    if run is None:
        with control_tables(db) as tx:
            states.pause_all(tx, True)
        return AllPaused(True, _come_to_rest(db, None, and_jobs))
    with _locked(db, run) as (tx, row):
        _require_not_over(row, "paused")
        states.move(tx, states.PAUSE, row.id)  # A held run stays held, and does not work either.
    in_flight = _come_to_rest(db, [row.id], and_jobs)
    return extended(settled_receipt(db, row.id), Changed, jobs_in_flight=in_flight or UNSET)


def _come_to_rest(db: Database, run_ids: list[int] | None, and_jobs: bool) -> list[InFlight]:
    """Waits until nothing that began before the runs were stopped can still commit."""
    ranges.wait_for_batches(db, run_ids)
    while True:
        jobs = [g for g in db.once(ranges.in_flight, run_ids) if g.alive and not g.in_batches]
        if not (jobs and and_jobs):
            return [InFlight(one.run_id, one.lane, one.seconds) for one in jobs]
        time.sleep(0.1)


def resume(db: Database, run: str | None = None) -> AllPaused | Receipt:
    if run is None:
        with control_tables(db) as tx:
            states.pause_all(tx, False)
        return AllPaused(False)
    with _locked(db, run) as (tx, row):
        _require_not_over(row, "resumed")
        states.move(tx, states.RESUME, row.id)
    return settled_receipt(db, row.id)


def cancel(db: Database, run: str) -> Changed:
    """For a run that failed or left blocked rows, says that a person has seen it."""
    with _locked(db, run) as (tx, row):
        dismissed = runs.dismiss(tx, row.id, row.lane, row.state)
        if not dismissed and row.state is not RunState.CANCELLED:
            _require_not_over(row, "cancelled")
            reason = Notice(Code.CANCELLED, "An operator cancelled it.")
            states.move(tx, states.CANCEL, row.id, reason=reason)
    wind_up(db, [row.id])
    return extended(settled_receipt(db, row.id), Changed, dismissed=dismissed)


def approve(db: Database, run: str, by: str | None = None) -> Receipt:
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


def replay(db: Database, run: str, range_id: int | None = None) -> Changed:
    with _locked(db, run) as (tx, row):
        _require_not_over(row, "replayed")
        if not (reopened := states.replay(tx, row.id, range_id)):
            which = "no quarantined range" + (f" {range_id}" if range_id is not None else "")
            said = f"Run {row.id} has {which}. `pgdrain status {row.id}` lists its ranges."
            raise Refused(said, code=Code.WRONG_STATE)
    return extended(settled_receipt(db, row.id), Changed, reopened=reopened)


def wind_up(db: Database, cancelled: list[int]) -> None:
    """Waits for the last batches of these runs, and writes out what they have archived."""
    ranges.wait_for_batches(db, cancelled)
    for run_id in cancelled:
        archiving.finish(db, run_id)


def settled_receipt(db: Database, run_id: int) -> Receipt:
    settling.settle(db, run_id, Faults())
    return receipt(db, run_id)


@contextmanager
def _locked(db: Database, run: str) -> Iterator[tuple[Transaction, runs.Run]]:
    with control_tables(db) as tx:
        found = find_run(tx, run)
    settling.settle(db, found.id, Faults())  # A run that cannot be settled can still be stopped.
    with db.transaction() as tx:
        definitions.lock(tx, found.name)
        yield tx, runs.lock_and_get(tx, found.id)


def _require_not_over(run: runs.Run, verb: str) -> None:
    if run.is_over:
        again, has_failed = task_of(run.kind).again(run), run.state is RunState.FAILED
        raise Refused(
            f"Run {run.id} {'has' if has_failed else 'is'} {run.state}, so it cannot be {verb}. "
            f"`{again.command}` {again.advice}.",
            code=again.code,
        )
