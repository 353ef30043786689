"""Decides between a lease's batches whether to go on, sleep or hand the range back."""

import math
import time
from typing import TypeVar

from pgdrain.control import leases, meter, waits
from pgdrain.control.meter import Measured
from pgdrain.engine import gates
from pgdrain.engine.batches import pace
from pgdrain.engine.batches.listening import Listener
from pgdrain.engine.batches.sizing import TARGET_SECONDS, BatchSize
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import LeaseLost, Wait
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import views
from pgdrain.store import Call, call, commit_each

RANGE_SECONDS = 60  # After this long, a range gives way to others that wait.
_SECONDS_WITHOUT_A_TURN = 0.02
_SECONDS_BETWEEN_TINY_COMMITS = 0.2
T = TypeVar("T")


class Throttle(pace.Pacer):
    """For leased work, which also obeys the gates and the run's rate."""

    def __init__(self, turn: Turn, rules: Rules, size: BatchSize, table: int = 0) -> None:
        super().__init__(turn.db, rules, size, turn.last_look, table)
        self._lease, self._limits, self._context = turn.lease, turn.limits, turn.context
        self._rate = rules.max_rows_per_second
        self._started = self._renewed_at = time.monotonic()
        self._is_first, self._has_booked = True, False
        self._booked = self._changed = 0
        self._rest = 0.0

    def before_batch(self, expected_rows: int) -> None:
        if self._rate and expected_rows and not self._has_booked:
            self._has_booked = True
            # Before the first batch, `expected_rows` is the rows that it will read. In a sparse
            # table it deletes far fewer, so booking them all would keep other workers idle.
            expected_rows = min(expected_rows, math.ceil(self._rate * TARGET_SECONDS))
        self._require_leave()
        self._sleep(max(self._book(expected_rows), self._rest))
        self._is_first, self._rest = False, 0
        if self._listener and self._listener.turn_is_over:
            self._await_a_turn(self._listener)

    def after_batch(self, changed: int, seconds: float, measured: Measured) -> None:
        super().after_batch(changed, seconds, measured)
        self._changed = changed

    def missed_its_turn(self) -> None:
        self._rest, self.size.in_a_trip = _SECONDS_WITHOUT_A_TURN, 1

    def finish(self) -> None:
        self._book(0)

    def _await_a_turn(self, listener: Listener) -> None:
        """All workers of one pace share a timetable, so that their rests add up."""
        _, seconds = listener.end_turn(self._last.seen.buffer_bytes)
        if self.db.is_gentle:  # Each database has its own timetable, so leave room for the others.
            seconds *= 1 + sum(self.db.read(views.gentle_neighbours))
        self._sleep(self._at_once(call(waits.book_turn, listener.care.timetable, seconds)))
        if time.monotonic() > self._last.timed_at + _SECONDS_BETWEEN_TINY_COMMITS:
            self._last.timed_at = time.monotonic()
            listener.note_tiny_commit(self._renew())
        self._look()

    def _at_once(self, one: Call[T]) -> T:
        """In one round trip, and without waiting for the disk."""
        with self.db.transaction(synchronous_commit="off") as tx:
            return commit_each(tx, [one])[0]

    def _renew(self) -> float:
        """Renews the lease, and returns the seconds that this tiny commit took."""
        self._renewed_at = time.monotonic()
        with self.db.transaction() as tx:
            if not leases.renew(tx, self._lease):
                raise LeaseLost
            gates.require_open(tx, self._lease.run_id)
            return meter.commit(tx, []).seconds

    def _book(self, rows: int) -> float:
        """Books time at the rate that all workers share. Returns the seconds until it begins."""
        if not self._rate:
            return 0
        correction, self._booked, self._changed = self._changed - self._booked, rows, 0
        seconds = correction / self._rate, rows / self._rate
        wait = self._at_once(call(waits.book_time, self._lease.run_id, *seconds))
        self._last.rate_binds = wait > 0
        return wait

    def _sleep(self, seconds: float) -> None:
        wake_at, step = time.monotonic() + seconds, min(1, self._lease.seconds / 3)
        while (left := wake_at - time.monotonic()) > 0:
            self._context.stopping.wait(min(left, step))
            self._require_leave()
            if time.monotonic() > self._renewed_at + step:
                self._renew()

    def _require_leave(self) -> None:
        """Raises `Wait` if there is a reason to hand the range back."""
        longest_batch, lease = 2 * self._limits.statement_timeout.seconds, self._lease
        if self._context.stopping.is_set():
            raise Wait("the worker is stopping")
        if self._context.seconds_left() < longest_batch + 2:
            raise Wait("the worker's time is short")
        self._look()
        if (began := time.monotonic()) < self._last.check_at:
            return
        if closed := gates.Gates(self.db, self._limits).first_closed(lease.kind, lease.spec):
            raise Wait(closed.why, closed.seconds, True, True, closed.is_scheduled)
        if not self._is_first and self._context.only_run is None and self._other_work_waits():
            raise Wait("other work waits")
        if lease.is_planned:  # The time that planning takes says nothing of the run's pace.
            self._at_once(call(waits.note_work, lease.run_id, self._slowed_by()))
        # `wait_while` may be slow, and checks must leave most of the time for the work.
        now = time.monotonic()
        self._last.check_at = now + pace.CHECK_SECONDS * min(max(5 * (now - began), 1), 4)

    def _slowed_by(self) -> str | None:
        if self._rate and self._last.rate_binds:
            return f"max_rows_per_second is {self._rate:,}"
        if not self._listener:
            return None
        if self._listener.why:
            return self._listener.why
        if self._listener.care != pace.BESIDE_OTHERS:
            return "its pace is gentle"
        if self._last.seen.others_work:
            return "other sessions are working"
        return (
            "other roles are connected, and without pg_monitor it cannot see whether they are "
            "working"
        )

    def _other_work_waits(self) -> bool:
        if self._context.must_give_way():
            return True
        with self.db.transaction() as tx:
            if leases.next_job(tx, self._context.seconds_left() - self._lease.seconds):
                return True
            is_long = time.monotonic() > self._started + RANGE_SECONDS
            return is_long and leases.others_wait(tx, self._lease.run_id)
