"""Claims a range or a plan, has it worked on, and records how that ended."""

import logging
import time
from collections.abc import Callable

import psycopg

from pgdrain.archive import writer
from pgdrain.config import Limits, Policy
from pgdrain.config.stored import Unreadable, stored_limits
from pgdrain.control import archives, claims, planning, settings, table_plans
from pgdrain.control.claims import Claim
from pgdrain.control.messages import NO_RANGE, Message
from pgdrain.draining.batch import Batches
from pgdrain.draining.drain import drain
from pgdrain.draining.lease import DrainLease
from pgdrain.draining.sizing import BatchSize
from pgdrain.draining.table_lock import Known
from pgdrain.draining.throttle import CHECK_SECONDS, TURN_SECONDS, LastCheck, Throttle
from pgdrain.errors import Refused, Unreachable
from pgdrain.jobs.lease import JobLease
from pgdrain.jobs.runner import SPARE_SECONDS, run_job
from pgdrain.restoring.ranges import RestoringRange
from pgdrain.runs import endings, plans, schemas, settling, states
from pgdrain.runs.endings import Ending, Failure, LeaseLost, Wait
from pgdrain.runs.worker_context import Counters, WorkerContext
from pgdrain.store import Database, Transaction, brief, call, commit_each, schema
from pgdrain.worker import deliveries

log = logging.getLogger(__name__)
_REPEAT_SECONDS = 60  # between log lines about the same wait of the same run
_SECONDS_FOR_ONE_TABLE = 20  # Planning begins a table only with this much time left.
_SECONDS_FOR_AN_ARCHIVE = 60
_DISCONNECTED = Wait("the connection was lost", seconds=0.2)
_UNREADABLE_LIMITS = Wait(
    "the stored [database] section cannot be read. Run `pgdrain apply`",
    seconds=5,
    is_shown=True,
    whole_run=True,
)


class Quarantined(Exception):
    """The message must fail, so that SQS moves it to the DLQ."""


class Worker:
    _settings: settings.Settings  # Read again before each claim.
    _limits: Limits | None  # None if they cannot be read. Jobs go on without them.

    def __init__(self, db: Database, context: WorkerContext) -> None:
        self._counters: dict[str, Counters] = {}  # of each policy and job
        self.has_worked = False  # A stale message, or the daily one, leaves this as it is.
        self._db, self._context = db, context
        self._size: tuple[int, BatchSize] | None = None  # carries over within one table
        self._known: Known | None = None  # and so does this, for each batch checks its version
        self._last_check = LastCheck()
        self._policy: Policy | None = None  # of the range before, if this one followed straight on
        self._unreleased: Claim | None = None  # held when the connection was lost
        self._logged_waits: dict[tuple[int, str], float] = {}

    @property
    def counters(self) -> Counters:
        """Of all its policies and jobs together."""
        each = self._counters.values()
        return Counters(
            rows_deleted=sum(one.rows_deleted for one in each),
            rows_scrubbed=sum(one.rows_scrubbed for one in each),
            ranges_done=sum(one.ranges_done for one in each),
            lock_waits=sum(one.lock_waits for one in each),
            longest_batch_seconds=max((one.longest_batch_seconds for one in each), default=0),
        )

    def handle(self, message: Message, message_id: str, sent_at: float | None = None) -> None:
        """Works on what a message names. Returning acknowledges the message.

        `sent_at` is when the queue took it, in seconds since 1970.
        """
        held = unplanned = verdict = None
        with self._db.transaction() as tx:
            lease_seconds = self._prepare(tx)
            if message.range_id == NO_RANGE:
                unplanned = planning.claim(tx, message.run_id, lease_seconds)
            elif (verdict := deliveries.classify(tx, message, message_id, sent_at)) == "work":
                held = claims.claim(tx, message.range_id, lease_seconds)
        self.has_worked |= bool(held or unplanned)
        if unplanned:
            self._plan(unplanned)
        elif message.range_id == NO_RANGE:
            self.has_worked |= self._write_archives()
        if verdict == "poison" or (held and self._work(held, message_id)):
            raise Quarantined(f"Range {message.range_id} of run {message.run_id} is quarantined.")

    def work_on_next(self, *, jobs_only: bool = False, goes_on: bool = False) -> bool:
        """Claims straight from the control tables: a job, or else a plan, or else a drain's range.

        With `goes_on`, more ranges of the same drain follow for a second. False if nothing waits.
        """
        only, unplanned = self._context.only_run, None
        with self._db.transaction() as tx:
            lease_seconds = self._prepare(tx)
            range_id = claims.next_job(tx, self._seconds_for_a_job(), only, unsent=jobs_only)
            if range_id is None and not jobs_only:
                unplanned = planning.claim(tx, only, lease_seconds)
                range_id = None if unplanned else claims.next_drain(tx, only)
            held = claims.claim(tx, range_id, lease_seconds) if range_id else None
        if held:
            self._work(held, None, self._follower(held, unsent=False) if goes_on else None)
        elif unplanned:
            self._plan(unplanned)
        return bool(held or unplanned) or (not jobs_only and self._write_archives())

    def work_on_unsent(self, workers: int) -> bool:
        """Takes ranges that no tick has sent yet, unless the queue has enough for every worker.

        False if there are none, or if one was handed back.
        """
        with self._db.transaction() as tx:
            range_id = claims.next_drain(tx, None, unsent=True)
            if range_id is None or claims.count_in_the_queue(tx) >= workers:
                return False
            held = claims.claim(tx, range_id, self._prepare(tx))
        done = self.counters.ranges_done
        if held:
            self._work(held, None, self._follower(held, unsent=True))
        return self.counters.ranges_done > done

    def _follower(self, first: Claim, unsent: bool) -> Callable[[], Claim | None] | None:
        """Claims the run's next range in one round trip, with none of the other checks."""
        stop_at = time.monotonic() + CHECK_SECONDS

        def claim_next() -> Claim | None:
            if time.monotonic() > stop_at or self._context.stopping.is_set():
                return None
            claim = call(claims.claim, None, first.seconds, first.run_id, unsent)
            with self._db.transaction() as tx:
                return commit_each(tx, [claim])[0]

        return claim_next if first.kind == "policy" else None

    def _prepare(self, tx: Transaction) -> float:
        """Returns the length of a lease, in seconds."""
        schema.require(tx)
        self._settings = settings.get(tx)
        try:
            self._limits = stored_limits(self._settings.limits)
        except Unreadable:
            self._limits = None
        if self._unreleased:
            endings.release(tx, self._unreleased, _DISCONNECTED)
            self._unreleased = None
        return (self._limits or Limits()).lease.seconds

    def _seconds_for_a_job(self) -> float:
        return self._context.seconds_left() - SPARE_SECONDS - 1

    def _plan(self, run: planning.Claim) -> None:
        context, stop_at = self._context, time.monotonic() + TURN_SECONDS

        def goes_on() -> bool:
            if context.stopping.is_set() or context.seconds_left() < _SECONDS_FOR_ONE_TABLE:
                return False
            if context.only_run:
                return True
            with self._db.transaction() as tx:
                a_job_waits = claims.next_job(tx, self._seconds_for_a_job())
            return not a_job_waits and time.monotonic() < stop_at

        plans.work(self._db, run, goes_on)
        settling.conclude(self._db, run.id)  # It may have nothing to delete.

    def _work(
        self,
        held: Claim,
        message_id: str | None,
        claim_next: Callable[[], Claim | None] | None = None,
    ) -> bool:
        """Says whether the last range ended in quarantine."""
        self._last_check, self._policy = LastCheck(), None
        is_done, quarantined = self._work_on_one(held, message_id)
        while is_done and claim_next and (following := claim_next()):
            is_done, quarantined = self._work_on_one(following, None)
        if is_done or quarantined:
            settling.conclude(self._db, held.run_id)
        if self._policy and self._policy.archive:
            self._write_archives()
        return quarantined

    def _write_archives(self) -> bool:
        """Of any run, for one that is over may still fill the spool. False if none was written."""
        limits, wrote = self._limits or Limits(), False
        with self._db.transaction() as tx:
            due = archives.due(tx, writer.segment_bytes(limits))
        for run_id in due:
            has_time = self._context.seconds_left() > _SECONDS_FOR_AN_ARCHIVE
            if has_time and writer.write(self._db, run_id, limits):
                settling.conclude(self._db, run_id)
                wrote = True
        return wrote

    def _work_on_one(self, held: Claim, message_id: str | None) -> tuple[bool, bool]:
        """Says whether the range is done, and whether it is quarantined."""
        about = {"run_id": held.run_id, "range_id": held.range_id, held.kind: held.name}
        counters = self._counters_of(held)
        self._unreleased, before = held, counters.rows_deleted
        ending, quarantined = self._attempt(held), False
        about["rows_deleted"] = counters.rows_deleted - before
        if ending is None:
            counters.ranges_done += 1
            log.info("range done", extra=about)
        else:
            with self._db.transaction() as tx:
                quarantined = _record(tx, held, ending, message_id, about)
            if isinstance(ending, Wait) and self._is_worth_logging(held, ending):
                log.info("range released", extra=about | {"why": ending.why})
        self._unreleased = None
        return ending is None or bool(held.schema and isinstance(ending, Refused)), quarantined

    def _counters_of(self, held: Claim) -> Counters:
        if held.name not in self._counters:
            self._counters[held.name] = self._context.new_counters(held.name)
        return self._counters[held.name]

    def _is_worth_logging(self, held: Claim, wait: Wait) -> bool:
        now, key = time.monotonic(), (held.run_id, wait.why)
        recent = {k: at for k, at in self._logged_waits.items() if now < at + _REPEAT_SECONDS}
        self._logged_waits = {key: now} | recent if wait.is_shown else recent
        return key not in recent

    def _attempt(self, held: Claim) -> Ending | Refused | None:
        """None if the range is done."""
        try:
            if held.kind == "policy":
                return self._drain(held)
            if held.kind == "restore":
                return self._restore(held)
            return run_job(self._db, JobLease.of(held), self._context, self._settings.folder)
        except Refused as refusal:
            return refusal
        except Unreachable:
            return _DISCONNECTED
        except psycopg.Error as error:
            return Failure(error.sqlstate or type(error).__name__, brief(error))
        except Exception as error:
            log.exception("unexpected error", extra={"range_id": held.range_id})
            return Failure(type(error).__name__, str(error))

    def _restore(self, held: Claim) -> Ending | None:
        if self._limits is None:
            return _UNREADABLE_LIMITS
        return RestoringRange(self._db, held, self._limits, self._context).restore()

    def _drain(self, held: Claim) -> Ending | None:
        if self._limits is None:
            return _UNREADABLE_LIMITS
        db, limits, lease = self._db, self._limits, DrainLease.of(held, self._policy)
        self._policy = lease.policy
        if self._size is None or self._size[0] != lease.plan_id:
            self._size = lease.plan_id, BatchSize(lease.policy, lease.plan, held.batch_rows)
            self._known = None
        size, deadlock_timeout_ms = self._size[1], self._settings.deadlock_timeout_ms
        throttle = Throttle(db, lease, limits, self._context, size, self._last_check)
        first_rows, counters = held.batch_rows or size.rows, self._counters_of(held)
        batches = Batches(db, lease, limits, deadlock_timeout_ms, throttle, size, counters)
        batches.table_lock.known = self._known or batches.table_lock.known
        ending = drain(batches)
        self._known = batches.table_lock.known if ending is None else None
        if ending is None and not first_rows / 2 < size.rows < first_rows * 2:
            with db.transaction(synchronous_commit="off") as tx:
                table_plans.note_batch_rows(tx, lease.plan_id, size.rows)
        return ending


def _record(
    tx: Transaction,
    held: Claim,
    ending: Ending | Refused,
    message_id: str | None,
    about: dict[str, object],
) -> bool:
    """Says whether the range is now quarantined."""
    match ending:
        case Wait():
            endings.release(tx, held, ending)
        case Failure():
            quarantined = endings.fail(tx, held, ending, message_id)
            about = about | {"error_class": ending.error_class, "error": ending.message}
            log.warning("range quarantined" if quarantined else "attempt failed", extra=about)
            return quarantined
        case Refused() if held.schema:
            schemas.give_up(tx, held, held.schema, ending)
            log.warning("schema refused", extra=about | {"schema": held.schema})
        case Refused():
            states.move(tx, states.FAIL, held.run_id, reason=ending.notice)
            endings.release(tx, held, Wait("its run has failed"))
        case LeaseLost():
            log.warning("lease lost", extra=about)
    return False
