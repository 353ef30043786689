"""A run's receipt: what it did, what is left, and what a person should do. It only reads."""

from datetime import timedelta
from typing import Any, TypeVar

import msgspec
from msgspec.structs import asdict

from pgdrain.control import WORKING, RunState, blocked_rows, ranges, runs, settings
from pgdrain.engine import states
from pgdrain.engine.advice import Step, step
from pgdrain.engine.receipts import Receipt, Summary
from pgdrain.engine.task import task_of
from pgdrain.errors import Code, Notice
from pgdrain.store import Database, Transaction

MOST_LISTED = 1000
QUIET = timedelta(minutes=10)  # With no tick or checkpoint for this long, a run is unattended.
_RECENT = timedelta(seconds=10)
_LEAST_SECONDS = 2  # of work, from which its length is known well enough
_SECONDS_TO_JUDGE = 60  # of work, before a run's pace is held against its deadline
_IN_LINE = "an earlier run is not over"
R = TypeVar("R", bound=Summary)


def receipt(db: Database, run_id: int) -> Receipt:
    with db.transaction(read_only=True) as tx:
        run, known = _summarized(tx, run_id)
        notices = msgspec.convert(run.warnings, list[Notice])
        found = extended(
            known,
            Receipt,
            table=run.target.get("label") if isinstance(run.target, dict) else None,
            errors=ranges.in_error(tx, run_id, MOST_LISTED),
            blocked=blocked_rows.first(tx, run_id, MOST_LISTED),
            warnings=list(map(str, notices)),
            notices=notices,
        )
        task_of(run.kind).detail(tx, run, found)
        return found


def summary(tx: Transaction, run_id: int) -> Summary:
    return _summarized(tx, run_id)[1]


def extended(known: Summary, kind: type[R], **more: Any) -> R:
    return kind(**asdict(known), **more)


def _summarized(tx: Transaction, run_id: int) -> tuple[runs.Run, Summary]:
    totals, system = ranges.totals(tx, run_id), settings.get(tx)
    run = states.as_of_now(runs.get(tx, run_id), totals)
    errors, task = ranges.in_error(tx, run.id, most=1), task_of(run.kind)
    all_paused = system.paused_at is not None and run.state in WORKING
    should_work = run.state in WORKING and not all_paused
    signs_of_life = [at for at in (system.ticked_at, totals.worked_at) if at]
    is_quiet = not totals.alive and all(run.now - at > QUIET for at in signs_of_life)
    is_quiet = is_quiet and not run.attended_until and not (run.opens_at or run.now) > run.now
    is_abandoned = should_work and not is_ticking(system) and _its_process_died(run, totals)
    blocked = blocked_rows.totals(tx, run.id).rows
    ended_badly = run.state is RunState.FAILED or (run.state is RunState.COMPLETE and blocked > 0)
    found = Summary(
        run_id=run.id,
        policy=run.name,
        kind=run.kind,
        schedule=run.schedule_id,
        state=RunState.PAUSED if all_paused else run.state,
        reason="Everything is paused." if all_paused else run.reason,
        reason_code=Code.RUN_PAUSED if all_paused else run.reason_code,
        reason_sql=run.reason_sql,
        waiting_on=None if run.is_over else _IN_LINE if run.in_line else run.waiting_on,
        unattended=is_abandoned or (should_work and is_quiet),
        abandoned=is_abandoned,
        cleared=ended_badly and not run.needs_person,
        last_error=errors[0].error if errors else None,
        slot=run.slot,
        last_slot=run.last_slot,
        cutoff=run.cutoff,
        started_at=run.created_at,
        finished_at=run.finished_at,
        deadline=None if run.is_over or run.stopped_at else run.deadline_at,
        seconds=round(((run.finished_at or run.now) - run.created_at).total_seconds(), 3),
        verb=task.verb,
        rows=totals.rows_deleted,
        children=ranges.tally(tx, run.id).tables if run.in_batches else {},
        rows_blocked=blocked,
        estimated_rows=run.estimated_rows,
        ranges=msgspec.convert(asdict(totals), ranges.RangeCounts),
    )
    found.next_step = _next_step(tx, run, found, all_paused)
    task.summarize(tx, run, found)
    _add_pace(run, found)
    return run, found


def _next_step(tx: Transaction, run: runs.Run, found: Summary, all_paused: bool) -> Step | None:
    """There is one whenever the run needs a person."""
    if found.state is RunState.HELD:
        return step(Code.RUN_HELD, "Check `pgdrain plan`. If that is meant", "approve", run.id)
    if found.state is RunState.PAUSED:
        return step(Code.RUN_PAUSED, "To go on", "resume", "--all" if all_paused else run.id)
    troubles = {
        Code.RUN_FAILED: found.state is RunState.FAILED,
        Code.QUARANTINED: found.ranges.quarantined and not run.is_over,
        Code.RUN_UNATTENDED: found.abandoned,
        Code.BLOCKED_ROWS: found.state is RunState.COMPLETE and found.rows_blocked,
    }
    code = next((code for code, applies in troubles.items() if applies), None)
    return task_of(run.kind).cure(tx, run, code) if code and not found.cleared else None


def is_ticking(system: settings.Settings) -> bool:
    gap = timedelta(seconds=3 * system.tick_seconds + 7) if system.tick_seconds else QUIET
    return bool(system.ticked_at and system.now - system.ticked_at <= gap)


def _its_process_died(run: runs.Run, totals: ranges.Totals) -> bool:
    """A process that is stopped hands back its leases and leaves the run. A dead one cannot."""
    if until := run.attended_until:
        if until > run.now:
            return False
        if not (totals.worked_at and totals.worked_at > until):
            return True
    return bool(totals.leased and not totals.alive)


def _add_pace(run: runs.Run, found: Summary) -> None:
    rows = found.rows + found.rows_present
    # An estimate can fall short, so it never claims more than 99%.
    by_rows = min(rows / run.estimated_rows, 0.99) if run.estimated_rows else 0
    by_ranges = found.ranges.done / max(found.ranges.total, 1)
    progress = 1.0 if run.state is RunState.COMPLETE else by_rows or by_ranges
    until = run.finished_at or run.stopped_at or run.now
    seconds = (until - run.created_at - run.stopped_for).total_seconds()
    is_idle = run.is_over or run.stopped_at or found.unattended or found.waiting_on
    worked = run.worked_for.total_seconds()
    if worked > _LEAST_SECONDS and not run.is_over:
        seconds = worked  # Time that it spent waiting says nothing about its pace.
    found.progress = round(progress, 4)
    found.rows_per_second = round(rows / seconds) if seconds > 0 else None
    if is_idle:
        return
    if run.worked_at and run.now - run.worked_at < _RECENT:
        found.slowed_by = found.slowed_by or run.slowed_by
    if progress > 0:
        found.seconds_left = round(seconds * (1 - progress) / progress)
        # The estimate of rows may be too high, so the ranges must tell the same.
        best, allowed = max(progress, by_ranges), (run.deadline_at - run.now).total_seconds()
        is_settled = worked > max(min(_SECONDS_TO_JUDGE, allowed / 10), _LEAST_SECONDS)
        found.will_miss_deadline = is_settled and worked * (1 - best) / best > allowed
    if found.will_miss_deadline and not found.next_step:
        advice = f"{how_to_hurry(found)}, or give it up with"
        found.next_step = step(Code.SLOW_DRAIN, advice, "cancel", run.id)


def how_to_hurry(run: Summary) -> str:
    if not run.slowed_by:
        return "Give it more workers"
    return "Raise `deadline`, `pace` or `max_rows_per_second` and start it anew"
