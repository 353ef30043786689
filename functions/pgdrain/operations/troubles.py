"""What `status` lists as needing a person."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

import msgspec
from msgspec import Struct

from pgdrain.config import Duration
from pgdrain.config.stored import Unreadable
from pgdrain.control import RunState, definitions, runs, schedules
from pgdrain.control.definitions import WithSchedule
from pgdrain.control.settings import Settings
from pgdrain.cron import Cron
from pgdrain.engine import clocks
from pgdrain.engine.advice import Step, backfill, keep_ticking, step
from pgdrain.engine.receipts import Summary
from pgdrain.engine.scheduler import slots
from pgdrain.engine.scheduler.tick import CLOCKS
from pgdrain.engine.task import task_of
from pgdrain.errors import Code, Refused, count
from pgdrain.monitoring.health import Health
from pgdrain.operations.changes import readable
from pgdrain.operations.receipt import QUIET, how_to_hurry, is_ticking, summary
from pgdrain.signals import STUCK_SECONDS
from pgdrain.snapshot import Snapshot
from pgdrain.store import Transaction
from pgdrain.tasks.drain.archiving import HOW_TO_FINISH
from pgdrain.tasks.erase.requests import records

MOST_LISTED = 100
_OVERDUE_SECONDS = 600
_ABANDONED = "The process that worked on it has died, and nothing ticks."
_SLOW_SHARE = 0.75  # of a run's deadline, as for the stack's slow-drain alarm

_behind = partial(step, Code.BEHIND)
_SET_THE_CLOCK = step(Code.CLOCK_JUMP, "Set it right. Then see", "status")


class Trouble(Struct):
    code: str
    subject: str
    problem: str
    next_step: Step


def find(
    tx: Transaction,
    system: Settings,
    snapshot: Snapshot,
    applied: list[WithSchedule],
    unfinished: list[Summary],
) -> list[Trouble]:
    if refusal := clocks.disagreement(tx):  # By a wrong clock, every run and schedule looks late.
        return [_trouble(CLOCKS, str(refusal), _SET_THE_CLOCK)]
    abandoned = [run for run in unfinished if run.abandoned]
    return [
        *_of_the_system(tx, system, snapshot),
        *islice(_of_definitions(applied, system.now), MOST_LISTED),
        *(_trouble(r.subject, _ABANDONED, r.next_step) for r in abandoned if r.next_step),
        *islice(_of_late_runs(tx, system, snapshot, unfinished), MOST_LISTED),
        *_of_stopped_runs(tx, snapshot),
        *islice(_of_archives(snapshot), MOST_LISTED),
        *_of_erasures(tx),
        *_of_schedules(tx, snapshot),
        *islice(_of_policies_behind(tx, system, snapshot, applied), MOST_LISTED),
    ]


def of_the_gates(database: Health) -> Iterator[Trouble]:
    if error := database.wait_while_error:
        cure = step(Code.WAIT_WHILE, "If that changes the config, then run", "apply")
        yield _trouble("every drain", f"It waits because {error}", cure)


def _trouble(subject: str, problem: str, next_step: Step) -> Trouble:
    return Trouble(next_step.code, subject, problem, next_step)


def _of_the_system(tx: Transaction, system: Settings, snapshot: Snapshot) -> Iterator[Trouble]:
    if system.paused_at:
        cure = step(Code.RUN_PAUSED, "To go on", "resume", "--all")
        yield _trouble("everything", "It is paused.", cure)
    for fault in snapshot.tick_faults:
        if fault.subject == CLOCKS:
            yield _trouble(CLOCKS, f"The last tick did nothing. {fault.problem}", _SET_THE_CLOCK)
            continue
        advice = "Mend the cause. This clears at the next tick, or with"
        yield _trouble(
            fault.subject,
            f"The last tick failed here, and went on with the rest. {fault.problem}",
            step(Code.TICK_FAULT, advice, "worker", "--once"),
        )
    schedule, seconds = snapshot.most_overdue or ("", 0)
    if seconds > _OVERDUE_SECONDS:
        problem = f"It has been due for {seconds / 60:,.0f} minutes, and no tick has claimed it."
        if (more := schedules.count_overdue(tx, _OVERDUE_SECONDS) - 1) > 0:
            problem += f" {more:,} more {'is' if more == 1 else 'are'} overdue."
        yield _trouble(f"schedule {schedule}", problem, keep_ticking(Code.SCHEDULE_OVERDUE))


def _of_definitions(applied: list[WithSchedule], now: datetime) -> Iterator[Trouble]:
    for row in applied:
        subject = f"{row.kind} {row.name}"
        try:
            spec = task_of(row.kind).read(row.spec)
        except Unreadable as error:
            cure = step(Code.UNREADABLE, "To store it anew from the config", "apply")
            yield _trouble(subject, str(error), cure)
            continue
        if row.enabled and row.is_active and row.cron_expression and row.due_at:
            with suppress(Refused):  # It is listed as an invalid schedule.
                slot = next(Cron(row.cron_expression, spec.timezone).after(now))
                if row.due_at > slot + timedelta(days=1):
                    yield _far_ahead(row)


def _far_ahead(row: WithSchedule) -> Trouble:
    when = f"{row.next_run_at:%Y-%m-%d}" if row.next_run_at else "past the year 9999"
    return _trouble(
        f"schedule {row.name}",
        f"Its next_run_at is {when}, long after its next slot, so it does not run until then. If "
        "that is not meant, set next_run_at to null and starts_at to now() in "
        "pgdrain.cron_schedules.",
        step(Code.SCHEDULE_FAR_AHEAD, "To switch it off instead", "schedule", "disable", row.name),
    )


def _of_late_runs(
    tx: Transaction, system: Settings, snapshot: Snapshot, unfinished: list[Summary]
) -> Iterator[Trouble]:
    slow = {run.run_id: run for run in unfinished if run.will_miss_deadline}
    for age in snapshot.ages:
        if age.checkpoint > STUCK_SECONDS:
            run, code = summary(tx, age.id), Code.NO_CHECKPOINT
            problem = f"It has made no checkpoint for {age.checkpoint // 60:,.0f} minutes"
            if (cause := run.waiting_on or run.slowed_by) and not run.unattended:
                problem += f", because {cause}"
                cure = step(code, "Mend that, and it goes on. To make it wait", "pause", age.id)
            else:
                cure = step(code, "Check the workers' log or, without AWS, run", "worker", "--once")
            yield _trouble(run.subject, f"{problem}.", cure)
        elif not is_ticking(system) and _is_forgotten(run := summary(tx, age.id)):
            problem = f"Nothing ticks or works on it, after {run.seconds // 60:,.0f} minutes."
            yield _trouble(run.subject, problem, keep_ticking(Code.RUN_UNATTENDED))
        elif age.deadline_seconds and age.oldest_range > _SLOW_SHARE * age.deadline_seconds:
            run = summary(tx, age.id)
            problem = f"It has used over {_SLOW_SHARE:.0%} of its deadline of {age.deadline}."
            advice = "Mend that" if run.waiting_on else how_to_hurry(run)
            cure = step(Code.SLOW_DRAIN, f"{advice}, or give it up with", "cancel", age.id)
            yield _trouble(run.subject, problem + _hindrance(run), cure)
        elif (late := slow.get(age.id)) and late.next_step:
            problem = f"At this pace it will miss its deadline of {age.deadline}."
            yield _trouble(late.subject, problem + _hindrance(late), late.next_step)


def _hindrance(run: Summary) -> str:
    if run.waiting_on:
        return f" It waits because {run.waiting_on}."
    return f" It is slowed because {run.slowed_by}." if run.slowed_by else ""


def _is_forgotten(run: Summary) -> bool:
    return bool(run.unattended and not run.abandoned and run.seconds > QUIET.total_seconds())


def _of_stopped_runs(tx: Transaction, snapshot: Snapshot) -> Iterator[Trouble]:
    for row in snapshot.runs[:MOST_LISTED]:
        run = summary(tx, row.id)
        if not run.next_step:  # Someone has dealt with it since the snapshot.
            continue
        if run.state is RunState.COMPLETE:
            problem = f"It left {count(run.rows_blocked, 'blocked row')}, and its receipt says why."
        elif run.state is RunState.FAILED:
            problem = f"It has failed. {run.reason}"
        elif run.state in (RunState.HELD, RunState.PAUSED):
            problem = f"It is {run.state}. {run.reason or ''}".strip()
        else:
            problem = f"{run.ranges.quarantined} quarantined: {run.last_error}"
        yield _trouble(run.subject, problem, run.next_step)


def _of_archives(snapshot: Snapshot) -> Iterator[Trouble]:
    for one in snapshot.unfinished_archives:
        cause = one.error or "The run is over, and no worker has finished its archive."
        if one.pending_bytes:
            cause += f" {one.pending_bytes:,} bytes of its rows are safe in the spool."
        yield _trouble(f"the archive of run {one.run_id} of {one.name}", cause, HOW_TO_FINISH)


def _of_erasures(tx: Transaction) -> Iterator[Trouble]:
    for one in records.listing(tx, in_trouble=True, most=MOST_LISTED):
        problem = " ".join(filter(None, ["It is overdue." * one.is_overdue, one.reason]))
        if cure := one.cure():
            yield _trouble(f"the erasure of {one.subject} {one.key}", problem, cure)


def _of_schedules(tx: Transaction, snapshot: Snapshot) -> Iterator[Trouble]:
    errors = dict(islice(snapshot.schedules.items(), MOST_LISTED))
    by_name = {row.name: row for row in definitions.listing(tx)}
    for row in schedules.unchecked(tx, MOST_LISTED):
        try:
            slots.cron_of(row, by_name.get(row.type))
        except Refused as refusal:
            errors[row.id] = str(refusal)
    for schedule, error in errors.items():
        if schedule in by_name and not readable(by_name[schedule]):
            continue  # Its row is fine, and its policy or job is listed.
        if error:
            cure = step(Code.SCHEDULE_INVALID, "Mend the row, or", "schedule", "disable", schedule)
            yield _trouble(f"schedule {schedule}", error, cure)
        else:
            yield _skipped(tx, schedule)


def _skipped(tx: Transaction, schedule: str) -> Trouble:
    skipped, code = runs.last_skipped(tx, schedule), Code.SCHEDULE_SKIPPED
    problem = f"Its latest slot was skipped. {skipped.reason if skipped else ''}".strip()
    if skipped and not skipped.in_batches:
        advice = "This clears once a run completes. To run what was skipped"
        cure = backfill(code, advice, schedule, skipped.slot, skipped.last_slot)
    else:
        cure = step(code, "This clears once a run completes. See", "status", schedule)
    return _trouble(f"schedule {schedule}", problem, cure)


def _of_policies_behind(
    tx: Transaction, system: Settings, snapshot: Snapshot, applied: list[WithSchedule]
) -> Iterator[Trouble]:
    for row in applied:
        if seconds := snapshot.behind.get(row.name):
            cause, cure = _why_behind(tx, system, row)
            yield _trouble(
                f"policy {row.name}",
                f"It is {_rounded(seconds)} behind, and max_behind is "
                f"{_rounded(snapshot.max_behind[row.name])}. {cause}",
                cure,
            )


def _rounded(seconds: float) -> Duration:
    unit = 60_000 if seconds >= 3600 else 1000 if seconds >= 10 else 1
    most = 10**10  # A damaged time must still fit a Duration.
    return Duration(f"{round(min(seconds, most) * 1000 / unit) * unit} ms")


def _why_behind(tx: Transaction, system: Settings, row: WithSchedule) -> tuple[str, Step]:
    """The likeliest cause, and its cure."""
    name, latest = row.name, runs.latest_id(tx, row.name)
    if not readable(row):
        return "It cannot be read.", _behind("To store it anew from the config", "apply")
    if system.paused_at:
        return "Everything is paused.", _behind("To go on", "resume", "--all")
    if run_id := runs.unfinished_id(tx, name, or_stalled=True):
        return _why_unfinished(runs.get(tx, run_id), summary(tx, run_id))
    if row.is_active is False:
        advice = "To catch up at the next slot"
        return "Its schedule is disabled.", _behind(advice, "schedule", "enable", name)
    if row.cron_expression is None:
        return "It has no schedule.", _behind("To catch up", "start", name)
    if not is_ticking(system):
        return "Nothing ticks, so its slots do not run.", keep_ticking(Code.BEHIND)
    last = runs.get(tx, latest) if latest else None
    if last and last.state in (RunState.FAILED, RunState.CANCELLED):
        ended = "failed" if last.state is RunState.FAILED else "was cancelled"
        return f"Run {last.id} {ended}. {last.reason}", _behind("To catch up", "start", name)
    return "No recent slot has had a complete run.", _behind("To catch up", "start", name)


def _why_unfinished(run: runs.Run, shown: Summary) -> tuple[str, Step]:
    if cure := shown.next_step:
        state = "abandoned" if shown.abandoned else shown.state
        return f"Run {run.id} is {state}.", msgspec.structs.replace(cure, code=Code.BEHIND)
    if shown.unattended:
        advice = "Check the workers' log or, without AWS, keep this running"
        return f"Nothing works on run {run.id}.", _behind(advice, "worker")
    if run.opens_at:
        cause = f"Run {run.id} has had to wait for its window, which may be too short."
        return cause, _behind("Widen `window` or raise `max_behind` in the config, then", "apply")
    if waiting := shown.waiting_on:
        cause = f"Run {run.id} waits because {waiting}."
        return cause, _behind("Mend that, and it goes on. See", "status", str(run.id))
    return f"Run {run.id} is still working.", _behind(
        "For its rate and time left", "status", run.id
    )
