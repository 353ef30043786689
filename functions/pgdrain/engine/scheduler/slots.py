"""Turns due slots into runs, and records the slots that do not run."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

import psycopg

from pgdrain.control import WORKING, RunState, definitions, runs, schedules, settings
from pgdrain.control.definitions import Definition
from pgdrain.cron import Cron
from pgdrain.engine import clocks, states
from pgdrain.engine.faults import Faults
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import task_of
from pgdrain.errors import BadSchedule, Refused
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)
MOST_SLOTS = 1440  # of one schedule that are caught up or backfilled at once
_MOST_SCHEDULES_IN_A_TICK = 5000


def claim_due(db: Database, faults: Faults, tick_seconds: float) -> None:
    on_time = timedelta(seconds=2 * max(tick_seconds, 60) + 30)
    for id, name in db.once(schedules.due, _MOST_SCHEDULES_IN_A_TICK):
        with (
            faults.of(f"schedule {id}"),  # After a fault, it stays due.
            suppress(psycopg.errors.LockNotAvailable),  # Another trigger has it.
            db.transaction(lock_timeout="'1s'") as tx,  # Its runs commit with its next_run_at.
        ):
            definition = definitions.lock(tx, name)
            if schedule := schedules.lock_if_due(tx, id, name):
                clocks.require_agreement(tx)  # One may have jumped since the tick began.
                _claim(tx, schedule, definition, on_time)


def cron_of(schedule: schedules.Schedule | schedules.Listed, definition: Definition | None) -> Cron:
    """Raises `Refused` if the schedule is invalid."""
    if definition is None or (task_of(definition.kind).in_batches and not schedule.from_config):
        raise BadSchedule(
            f'Its type "{schedule.type}" names no job. Correct the row, or add the job to the '
            "config and apply it."
        )
    if schedule.id_is_taken:  # `overlap` would take the runs of the two for those of one.
        said = "Its id is the name of another policy or job. Give the row another id."
        raise BadSchedule(said)
    spec = task_of(definition.kind).read(definition.spec)
    return Cron(schedule.cron_expression, schedule.timezone or spec.timezone)


def _claim(
    tx: Transaction, schedule: schedules.Schedule, definition: Definition | None, on_time: timedelta
) -> None:
    try:
        cron = cron_of(schedule, definition)
    except Refused as refusal:
        schedules.mark_invalid(tx, schedule.id, str(refusal)[:500])
        return
    assert definition is not None
    first = schedule.next_run_at or next(cron.after(schedule.starts_at))
    slots = _Slots(tx, schedule.id, definition)
    if first <= schedule.now and definition.enabled:
        slots.take(cron, first, schedule.now, on_time)
    next_run_at = first if first > schedule.now else next(cron.after(schedule.now))
    schedules.advance(tx, schedule.id, next_run_at, slots.last_run, slots.latest_was_skipped)


@dataclass
class _Slots:
    tx: Transaction
    schedule_id: str
    definition: Definition
    last_run: datetime | None = None
    latest_was_skipped: bool = False

    def take(self, cron: Cron, first: datetime, now: datetime, on_time: timedelta) -> None:
        catch_up = Rules.of(self.definition.spec).catch_up
        most = MOST_SLOTS if catch_up == "all" else 1
        # An operator may have set next_run_at to a moment that is no slot. It runs as one.
        due = cron.latest(most + 1, first, now) or [first]
        kept = 0 if catch_up == "none" and now - due[-1] > on_time else min(most, len(due))
        if missed := due[: len(due) - kept]:
            why = f'It was missed, and catch_up is "{catch_up}"'
            why += f", which runs the last {most:,}." if catch_up == "all" else "."
            self._skip(first, missed[-1], why)
        for slot in due[len(missed) :]:
            self._run(slot, is_catching_up=kept > 1)

    def _run(self, slot: datetime, is_catching_up: bool) -> None:
        tx, overlap = self.tx, Rules.of(self.definition.spec).overlap
        ahead = runs.count_unfinished(tx, self.schedule_id)
        must_skip = ahead and overlap == "skip" and not is_catching_up
        if must_skip and (last_id := runs.unfinished_id(tx, self.schedule_id, or_stalled=False)):
            last = runs.get(tx, last_id)
            all_paused = settings.get(tx).paused_at and last.state is not RunState.HELD
            state = RunState.PAUSED if all_paused else last.state
            doing = (
                f"waits because {last.waiting_on}"
                if last.waiting_on and state in WORKING
                else f"is {state}"
            )
            self._skip(slot, slot, f"It would overlap run {last.id}, which {doing}.")
            # A run that waits for its window is meant to cost slots, so that raises no alarm.
            if last.opens_at and state in WORKING:
                self.latest_was_skipped = False
        elif ahead >= 2 * MOST_SLOTS:
            self._skip(slot, slot, f"{ahead:,} earlier runs are still waiting.")
        elif why := task_of(self.definition.kind).why_not_now(tx, self.definition.name):
            self._skip(slot, slot, why.text)
        else:
            in_line = overlap != "allow"
            states.create(tx, self.definition, slot, schedule_id=self.schedule_id, in_line=in_line)
            self.last_run, self.latest_was_skipped = slot, False

    def _skip(self, first: datetime, last: datetime, reason: str) -> None:
        if runs.slot_has_run(self.tx, self.schedule_id, last):
            return  # next_run_at was set back over slots that did run.
        states.skip(self.tx, self.definition, self.schedule_id, first, last, reason)
        self.latest_was_skipped = True
        log.warning("slot skipped", extra={"schedule": self.schedule_id, "reason": reason})
