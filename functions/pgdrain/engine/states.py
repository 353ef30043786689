"""Every change of a run's state. docs/how-it-works.md lists the same transitions.

Each change also does what follows from it: the next run in line may start, and the deadline's
clock stands still for as long as a run may not work.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from pgdrain.config import to_json
from pgdrain.config.section import Section
from pgdrain.control import RunState, ranges, runs, settings, transitions, waits
from pgdrain.control.definitions import Definition
from pgdrain.engine import clocks
from pgdrain.engine.task import task_of
from pgdrain.errors import Code, Notice
from pgdrain.store import Json, Transaction

log = logging.getLogger(__name__)


class Transition(NamedTuple):
    """It does nothing to a run that is in none of these states."""

    states: tuple[RunState, ...]
    to: RunState


HELD, RUNNING, DRAINING = RunState.HELD, RunState.RUNNING, RunState.DRAINING
PAUSED, STALLED = RunState.PAUSED, RunState.STALLED
_NOT_OVER = (HELD, RUNNING, DRAINING, PAUSED, STALLED)

# A run begins as running (see `create`), or is only a record of skipped slots (see `skip`).
HOLD = Transition((RUNNING,), HELD)
APPROVE = Transition((HELD,), RUNNING)
ALL_HANDED_OUT = Transition((RUNNING,), DRAINING)
MORE_TO_HAND_OUT = Transition((DRAINING,), RUNNING)
PAUSE = Transition((RUNNING, DRAINING, STALLED), PAUSED)
RESUME = Transition((PAUSED,), RUNNING)
STALL = Transition((RUNNING, DRAINING), STALLED)
REPLAY = Transition((STALLED,), RUNNING)
COMPLETE = Transition((RUNNING, DRAINING), RunState.COMPLETE)
FAIL = Transition(_NOT_OVER, RunState.FAILED)
CANCEL = Transition(_NOT_OVER, RunState.CANCELLED)


def move(
    tx: Transaction,
    transition: Transition,
    *run_ids: int,
    reason: Notice | None = None,
    needs_person: bool = False,
) -> list[int]:
    """Returns the runs that it moved. A run that fails always needs a person."""
    if not run_ids:
        return []
    (states, to), needs_person = transition, needs_person or transition is FAIL
    moved = transitions.move(tx, list(run_ids), list(states), to, needs_person, reason)
    if moved and transition not in (ALL_HANDED_OUT, MORE_TO_HAND_OUT):
        _follow_up(tx, list({lane for _, lane in moved}))
    for run_id, _ in moved if transition is FAIL else ():
        log.error("run failed", extra={"run_id": run_id, "reason": str(reason)})
    return [run_id for run_id, _ in moved]


def create(
    tx: Transaction,
    definition: Definition,
    slot: datetime,
    *,
    schedule_id: str | None = None,
    cutoff: datetime | None = None,
    in_line: bool = False,
) -> int | None:
    """Freezes the definition, which must be locked, and the cutoff. None if the slot has a run.

    With `in_line`, it waits until the earlier runs of its schedule are over.
    """
    task = task_of(definition.kind)
    latest = task.cutoff(tx, definition.spec, slot)
    clocks.require_agreement(tx)
    run_id = transitions.create(
        tx,
        definition.name,
        task.in_batches,
        schedule_id,
        slot,
        cutoff=min(cutoff, latest) if cutoff and latest else latest,
        full_cutoff=cutoff is None or cutoff == latest,
        in_line=in_line,
    )
    if run_id:
        log.info("run created", extra={"run_id": run_id, definition.kind: definition.name})
    return run_id


def create_planned(
    tx: Transaction,
    kind: str,
    name: str,
    spec: Section,
    bounds: Sequence[tuple[Json, Json]],
    target: Json = None,
    estimated_rows: int = 0,
    search_path: str = "pg_catalog",
) -> int:
    """A run that is not in the config, with its ranges. Its `deadline` is a day by default."""
    clocks.require_agreement(tx)
    stored = to_json(spec)
    run_id = transitions.create_planned(tx, kind, name, stored, search_path, target, estimated_rows)
    ranges.add(tx, run_id, bounds)
    log.info("run created", extra={"run_id": run_id, kind: name})
    return run_id


def skip(
    tx: Transaction, of: Definition, schedule_id: str, first: datetime, last: datetime, reason: str
) -> None:
    slots = runs.Skipped(task_of(of.kind).in_batches, first, last, reason)
    transitions.record_skipped(tx, of.name, schedule_id, slots)


def replay(tx: Transaction, run_id: int, range_id: int | None) -> int:
    """Gives quarantined ranges fresh attempts, and counts them. Lock the run first."""
    reopened = len(ranges.reopen(tx, run_id, range_id))
    if reopened:
        move(tx, REPLAY, run_id)
    return reopened


def wait_for_window(tx: Transaction, run_ids: list[int]) -> None:
    """For runs that have just been made to wait. Their deadlines' clocks stop meanwhile."""
    waits.note_opening(tx, run_ids)
    _follow_up(tx, None)


def ignore_window(tx: Transaction, run_id: int) -> None:
    runs.drop_window(tx, run_id)
    _follow_up(tx, None)


def pause_all(tx: Transaction, paused: bool) -> None:
    """Each run keeps its own state meanwhile, so one that was paused by itself stays paused."""
    settings.set_paused(tx, paused)
    _follow_up(tx, None)


def cancel_all(tx: Transaction, name: str, why: str, code: Code = Code.CONFIG_CHANGED) -> list[int]:
    run_ids = [run.run_id for run in runs.unfinished_by_name(tx, [name])]
    return move(tx, CANCEL, *run_ids, reason=Notice(code, why))


def cancel_superseded(tx: Transaction, lane: str, cutoff: datetime, by_run: int) -> None:
    """A complete drain has covered whatever the stalled ones before it had left."""
    reason = Notice(Code.SUPERSEDED, f"Run {by_run} completed in its place.")
    move(tx, CANCEL, *transitions.stalled_up_to(tx, lane, cutoff), reason=reason)


def fail_created_ahead(tx: Transaction, margin: str) -> None:
    why = (
        "It was created while the database's clock was ahead, so its slot and cutoff cannot be "
        "trusted. Check the clock."
    )
    move(tx, FAIL, *transitions.created_ahead(tx, margin), reason=Notice(Code.CLOCK_JUMP, why))


def catch_up(tx: Transaction, run_id: int | None) -> None:
    """Makes the changes that come with time, or with the progress of a run's ranges."""
    overdue = defaultdict(list)
    for id, spec, waiting_on in transitions.overdue(tx):
        overdue[_past_deadline(spec, waiting_on)].append(id)
    if overdue and not clocks.disagreement(tx):
        for reason, run_ids in overdue.items():
            move(tx, FAIL, *run_ids, reason=reason)
    changed = transitions.handed_out(tx, run_id)
    move(tx, ALL_HANDED_OUT, *(id for id, state in changed if state == RUNNING))
    move(tx, MORE_TO_HAND_OUT, *(id for id, state in changed if state == DRAINING))
    _follow_up(tx, None)  # For the runs that were locked when their lane last changed.


def as_of_now(run: runs.Run, totals: ranges.Totals) -> runs.Run:
    """The run as a tick would leave it. `status` shows this, because it may not write."""
    if run.state not in (RUNNING, DRAINING):
        return run
    is_done = totals.are_over
    if not is_done and run.stopped_at is None and run.deadline_at <= run.now:
        reason = _past_deadline(run.spec, run.waiting_on)
        return run._replace(
            state=RunState.FAILED,
            is_over=True,
            needs_person=True,
            reason=reason.text,
            reason_code=reason.code,
            finished_at=run.deadline_at,
        )
    if is_done and totals.quarantined:
        return run._replace(state=STALLED)
    if is_done and not run.in_batches:  # Any other may still need more ranges.
        return run._replace(state=RunState.COMPLETE, is_over=True, finished_at=totals.worked_at)
    return run._replace(state=DRAINING if run.planned_at and not totals.pending else RUNNING)


def _past_deadline(spec: Json, waiting_on: str | None) -> Notice:
    deadline = spec.get("deadline") if isinstance(spec, dict) else None
    said = "It passed its deadline" + (f" of {deadline}" if deadline else "")
    said += f", waiting because {waiting_on}" if waiting_on else ""
    cure = "Mend that, or raise `deadline`, and" if waiting_on else "Raise `deadline` or"
    return Notice(Code.DEADLINE, f"{said}. {cure} run it again.")


def _follow_up(tx: Transaction, lanes: list[str] | None) -> None:
    transitions.advance_lines(tx, lanes)
    if not clocks.disagreement(tx):  # A deadline would move by the error. `catch_up` does it later.
        transitions.sync_clocks(tx, lanes)
