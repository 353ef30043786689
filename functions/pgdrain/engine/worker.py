"""Claims a range, has it worked on, and records how that ended."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from functools import cache

import psycopg

from pgdrain.config import Limits
from pgdrain.config.stored import Unreadable, stored_limits
from pgdrain.control import leases, settings
from pgdrain.control.leases import Lease
from pgdrain.control.outbox import NO_RANGE, Message
from pgdrain.engine import deliveries, endings, settling, states
from pgdrain.engine.batches.pace import CHECK_SECONDS
from pgdrain.engine.context import SPARE_SECONDS, Counters, LastLook, Turn, WorkerContext
from pgdrain.engine.task import TASKS, task_of
from pgdrain.errors import Refused, Unreachable
from pgdrain.store import Database, Transaction, call, commit_each, schema

log = logging.getLogger(__name__)
_REPEAT_SECONDS = 60  # between log lines about the same wait of the same run
_SECONDS_FOR_A_CHORE = 60
_DISCONNECTED = "the connection was lost"


class Quarantined(Exception):
    """The message must fail, so that SQS moves it to the DLQ."""


class Worker:
    _settings: settings.Settings  # Read again before each claim.
    _limits: Limits | None  # None if they cannot be read. Jobs go on without them.

    def __init__(self, db: Database, context: WorkerContext) -> None:
        self.counters = Counters()  # of all its runs, unless its host counts each policy apart
        self._counters_of = cache(context.new_counters or (lambda name: self.counters))
        self.has_worked = False  # A stale message, or the daily one, leaves this as it is.
        self._db, self._context = db, context
        self._task, self._last_look = cache(task_of), LastLook()
        self._unreleased: Lease | None = None  # held when the connection was lost
        self._logged_waits: dict[tuple[int, str], float] = {}

    @property
    def held(self) -> Lease | None:
        return self._unreleased

    def handle(self, message: Message, message_id: str, sent_at: float | None = None) -> None:
        """Works on what a message names. Returning acknowledges the message.

        `sent_at` is when the queue took it, in seconds since 1970.
        """
        with self._db.transaction() as tx:
            seconds = self._prepare(tx)
            verdict = deliveries.classify(tx, message, message_id, sent_at)
            held = leases.claim(tx, message.range_id, seconds) if verdict == "work" else None
        self.has_worked |= bool(held) or (message.range_id == NO_RANGE and self._do_chores(TASKS))
        if verdict == "poison" or (held and self._work(held, message_id)):
            raise Quarantined(f"Range {message.range_id} of run {message.run_id} is quarantined.")

    def work_on_next(self, *, jobs_only: bool = False, goes_on: bool = False) -> bool:
        """Claims straight from the control tables: a job, or else any other range.

        With `goes_on`, more ranges of the same run follow for a second. False if nothing waits.
        """
        only = self._context.only_run
        with self._db.transaction() as tx:
            lease_seconds = self._prepare(tx)
            seconds_left = self._context.seconds_left() - SPARE_SECONDS - 1
            range_id = leases.next_job(tx, seconds_left, only, unsent=jobs_only)
            if range_id is None and not jobs_only:
                range_id = leases.next_range(tx, only)
            held = leases.claim(tx, range_id, lease_seconds) if range_id else None
        if held:
            self._work(held, None, self._follower(held, unsent=False) if goes_on else None)
        return bool(held) or (not jobs_only and self._do_chores(TASKS))

    def work_on_unsent(self, workers: int) -> bool:
        """Takes ranges that no tick has sent yet, unless the queue has enough for every worker.

        False if there are none, or if one was handed back.
        """
        with self._db.transaction() as tx:
            range_id = leases.next_range(tx, None, unsent=True)
            if range_id is None or leases.count_in_the_queue(tx) >= workers:
                return False
            held = leases.claim(tx, range_id, self._prepare(tx))
        done = self.counters.ranges_done
        if held:
            self._work(held, None, self._follower(held, unsent=True))
        return self.counters.ranges_done > done

    def claim_plan(self, tx: Transaction, run_id: int | None = None) -> Lease | None:
        """That of a run which `tx` has just created, or else any that no message asks for."""
        range_id = None if run_id else leases.next_range(tx, None, unsent=True, plans_only=True)
        return leases.claim(tx, range_id, self._prepare(tx), run_id)

    def _follower(self, first: Lease, unsent: bool) -> Callable[[], Lease | None] | None:
        """Claims the run's next range in one round trip, with none of the other checks."""
        stop_at = time.monotonic() + CHECK_SECONDS

        def claim_next() -> Lease | None:
            if time.monotonic() > stop_at or self._context.stopping.is_set():
                return None
            claim = call(leases.claim, None, first.seconds, first.run_id, unsent)
            with self._db.transaction() as tx:
                return commit_each(tx, [claim])[0]

        return claim_next if first.in_batches and first.is_planned else None

    def _prepare(self, tx: Transaction) -> float:
        """Returns the length of a lease, in seconds."""
        schema.require(tx)
        self._settings = settings.get(tx)
        try:
            self._limits = stored_limits(self._settings.limits)
        except Unreadable:
            self._limits = None
        if self._unreleased:
            endings.release(tx, self._unreleased, endings.Wait(_DISCONNECTED, 0.2))
            self._unreleased = None
        return (self._limits or Limits()).lease.seconds

    def _work(
        self,
        held: Lease,
        message_id: str | None,
        claim_next: Callable[[], Lease | None] | None = None,
    ) -> bool:
        """Says whether the last range ended in quarantine."""
        ending, quarantined = self.work_on_one(held, message_id)
        while not ending and claim_next and (following := claim_next()):
            ending, quarantined = self.work_on_one(following, follows=True)
        if quarantined or not ending:
            settling.conclude(self._db, held.run_id)
        if held.in_batches and held.kind in TASKS:
            self._do_chores([held.kind])
        return quarantined

    def _do_chores(self, kinds: Iterable[str]) -> bool:
        """Of any run of these kinds. False if none was done."""
        limits, was_any_done = self._limits or Limits(), False
        with self._db.transaction() as tx:
            due = [(task, id) for task in map(self._task, kinds) for id in task.chores(tx, limits)]

        def goes_on() -> bool:
            return not self._context.stopping.is_set() and has_time()

        def has_time() -> bool:
            return self._context.seconds_left() > _SECONDS_FOR_A_CHORE

        for task, run_id in due:
            if has_time() and task.do_chore(self._db, run_id, limits, goes_on):
                settling.conclude(self._db, run_id)
                was_any_done = True
        return was_any_done

    def work_on_one(
        self, held: Lease, message_id: str | None = None, *, follows: bool = False
    ) -> tuple[endings.Ending | Refused | None, bool]:
        """Says what kept the range from being done, and whether it is quarantined.

        One that `follows` another of its run needs no new look at the gates and the server.
        """
        last_look = self._last_look
        if not follows:
            last_look.check_at = last_look.seen_at = -math.inf
        about = {"run_id": held.run_id, "range_id": held.range_id, held.kind: held.name}
        counters, limits = self._counters_of(held.name), self._limits or Limits()
        turn = Turn(self._db, held, self._context, self._settings, limits, counters, last_look)
        self._unreleased, before = held, counters.rows_deleted
        ending, quarantined = self._attempt(turn), False
        self._db.is_gentle = False
        about["rows_deleted"] = counters.rows_deleted - before
        if ending is None:
            counters.ranges_done += held.is_planned
            log.info("range done" if held.is_planned else "run planned", extra=about)
        else:
            quarantined = self._db.once(_record, held, ending, message_id, about)
            if isinstance(ending, endings.Wait) and self._is_worth_logging(held, ending):
                log.info("range released", extra=about | {"why": ending.why})
        self._unreleased = None
        return ending, quarantined

    def _is_worth_logging(self, held: Lease, wait: endings.Wait) -> bool:
        now, key = time.monotonic(), (held.run_id, wait.why)
        recent = {k: at for k, at in self._logged_waits.items() if now < at + _REPEAT_SECONDS}
        self._logged_waits = {key: now} | recent if wait.is_shown else recent
        return key not in recent

    def _attempt(self, turn: Turn) -> endings.Ending | Refused | None:
        """None if the range is done."""
        if turn.lease.in_batches and self._limits is None:
            why = "the stored [database] section cannot be read. Run `pgdrain apply`"
            return endings.Wait(why, seconds=5, is_shown=True, whole_run=True)
        try:
            self._task(turn.lease.kind).work(turn)
        except (endings.Ending, Refused) as ending:
            return ending
        except Unreachable:
            return endings.Wait(_DISCONNECTED, 0.2)
        except psycopg.Error as error:
            return endings.Failure.of(error)
        except Exception as error:
            log.exception("unexpected error", extra={"range_id": turn.lease.range_id})
            return endings.Failure(type(error).__name__, str(error))
        return None


def _record(
    tx: Transaction,
    held: Lease,
    ending: endings.Ending | Refused,
    message_id: str | None,
    about: dict[str, object],
) -> bool:
    """Says whether the range is now quarantined."""
    match ending:
        case endings.Wait():
            endings.release(tx, held, ending)
        case endings.Failure():
            quarantined = endings.fail(tx, held, ending, message_id)
            about = about | {"error_class": ending.error_class, "error": ending.message}
            log.warning("range quarantined" if quarantined else "attempt failed", extra=about)
            return quarantined
        case Refused():
            states.move(tx, states.FAIL, held.run_id, reason=ending.notice)
            endings.release(tx, held, endings.Wait("its run has failed"))
        case endings.LeaseLost():
            log.warning("lease lost", extra=about)
    return False
