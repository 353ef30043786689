"""Decides between batches how hard to press, and whether to go on, sleep or hand the range back."""

import math
import time
from typing import TypeVar

from pgdrain.control import leases, meter, waits
from pgdrain.control.meter import Measured
from pgdrain.engine import gates
from pgdrain.engine.batches.listening import Care, Listener
from pgdrain.engine.batches.sizing import TARGET_SECONDS, BatchSize, Pace
from pgdrain.engine.context import LastLook, Turn
from pgdrain.engine.endings import LeaseLost, Wait
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import health
from pgdrain.store import Call, Database, call, commit_each

CHECK_SECONDS = 1  # between checks of the gates, and for other work
FAST = Pace(16 * 2**20)
BESIDE_OTHERS = Care(
    timetable="pgdrain.normal_turns",
    wal_bytes=(256 * 2**10, 384 * 2**10, 2 * 2**20),
    times_as_long=3,
    seconds_longer=0.0008,
    most_load=1,
    least_load=0.25,
    disk_share=1,
    longest_turn=0.2,
    turnover_seconds=30,
)
GENTLE = Care(
    timetable="pgdrain.gentle_turns",
    wal_bytes=(64 * 2**10, 64 * 2**10, 512 * 2**10),
    times_as_long=1.25,
    seconds_longer=0.0001,
    most_load=0.4,
    least_load=0.1,
    disk_share=0.15,
    longest_turn=2,
    turnover_seconds=300,
)
BESIDE_VACUUM = GENTLE._replace(most_load=0.25)
TURN_SECONDS = 60  # After this long, a range gives way to others that wait.
_SECONDS_WITHOUT_A_TURN = 0.02
_SECONDS_BETWEEN_TINY_COMMITS = 0.2
T = TypeVar("T")


class Pacer:
    """Between batches, and never inside one: rests, and sets the pace of the next."""

    def __init__(
        self, db: Database, rules: Rules, size: BatchSize, last_look: LastLook, table: int = 0
    ) -> None:
        """`table` is the oid of the one that it works on, beside whose vacuum it slows down."""
        self.db, self.rules, self.size = db, rules, size
        self._last, self._table = last_look, table
        self._listener: Listener | None = None  # None at full speed

    @property
    def is_listening(self) -> bool:
        return self._listener is not None

    def before_batch(self, expected_rows: int) -> None:
        self._look()
        if self._listener and self._listener.turn_is_over:
            worked, whole = self._listener.end_turn(self._last.seen.buffer_bytes)
            time.sleep(max(whole - worked, 0))

    def after_batch(self, changed: int, seconds: float, measured: Measured) -> None:
        if self._listener:
            self._listener.note(seconds, changed, measured)

    def _look(self) -> None:
        """Sets the pace by what the server is doing, which it reads twice a second."""
        last, asked = self._last, self.rules.pace
        if time.monotonic() >= last.seen_at + CHECK_SECONDS / 2:
            last.seen_at, last.seen = time.monotonic(), self.db.read(health.activity)
        if self._table in last.seen.wraparound_vacuums:
            care = BESIDE_VACUUM
        elif asked == "gentle":
            care = GENTLE
        elif asked == "normal" and last.seen.others_work is not False:
            care = BESIDE_OTHERS
        else:
            self._listener, self.size.pace = None, FAST
            return
        self._listener = last.listener(care)
        self.size.pace = Pace(self._listener.wal_bytes, takes_turns=care != BESIDE_OTHERS)


class Throttle(Pacer):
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
        self._last.check_at = now + CHECK_SECONDS * min(max(5 * (now - began), 1), 4)

    def _slowed_by(self) -> str | None:
        if self._rate and self._last.rate_binds:
            return f"max_rows_per_second is {self._rate:,}"
        if not self._listener:
            return None
        if self._listener.why:
            return self._listener.why
        if self._listener.care != BESIDE_OTHERS:
            return "its pace is gentle"
        if self._last.seen.others_work:
            return "other sessions are working"
        return (
            "other roles are connected, and without pg_monitor it cannot see whether they are "
            "working"
        )

    def _other_work_waits(self) -> bool:
        with self.db.transaction() as tx:
            if leases.next_job(tx, self._context.seconds_left() - self._lease.seconds):
                return True
            is_long = time.monotonic() > self._started + TURN_SECONDS
            return is_long and leases.others_wait(tx, self._lease.run_id)
