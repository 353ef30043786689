"""Decides between batches how hard to press, and whether to go on, sleep or hand the range back."""

import math
import time

from pgdrain.control import leases, waits
from pgdrain.engine import gates
from pgdrain.engine.batches.sizing import TARGET_SECONDS, BatchSize, Pace
from pgdrain.engine.context import LastLook, Turn
from pgdrain.engine.endings import LeaseLost, Wait
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import health
from pgdrain.store import Database, call, commit_each

CHECK_SECONDS = 1  # between checks of the gates, of the server's activity, and for other work
FAST = Pace(16 * 2**20)
BESIDE_OTHERS = Pace(2**20)
GENTLE = Pace(512 * 2**10, takes_turns=True)
BESIDE_VACUUM = GENTLE._replace(rest=3)
TURN_SECONDS = 60  # After this long, a range gives way to others that wait.
_SECONDS_WITHOUT_A_TURN = 0.1


class Pacer:
    """Between batches, and never inside one: rests, and sets the pace of the next."""

    def __init__(
        self, db: Database, rules: Rules, size: BatchSize, last_look: LastLook, table: int = 0
    ) -> None:
        """`table` is the oid of the one that it works on, beside whose vacuum it slows down."""
        self.db, self.rules, self.size = db, rules, size
        self._last_look, self._table, self._rest = last_look, table, 0.0

    def before_batch(self, expected_rows: int) -> None:
        time.sleep(self._rest)
        self._look()
        self._rest = 0

    def after_batch(self, changed: int, seconds: float) -> None:
        self._rest = max(self._rest, seconds * self.size.pace.rest)

    def _look(self) -> bool:
        """Reads what the server is doing, unless it has just done so. Says whether it read."""
        last, asked = self._last_look, self.rules.pace
        if is_due := time.monotonic() >= last.at + CHECK_SECONDS:
            last.at, last.seen = time.monotonic(), self.db.read(health.activity)
        if self._table in last.seen.wraparound_vacuums:
            self.size.pace = BESIDE_VACUUM
        elif asked == "gentle":
            self.size.pace = GENTLE
        else:
            self.size.pace = BESIDE_OTHERS if asked == "normal" and last.seen.others_work else FAST
        return is_due


class Throttle(Pacer):
    """For leased work, which also obeys the gates and the run's rate."""

    def __init__(self, turn: Turn, rules: Rules, size: BatchSize, table: int = 0) -> None:
        super().__init__(turn.db, rules, size, turn.last_look, table)
        self._lease, self._limits, self._context = turn.lease, turn.limits, turn.context
        self._rate = rules.max_rows_per_second
        self._started = self._renewed_at = time.monotonic()
        self._is_first, self._has_booked = True, False
        self._booked = self._changed = 0

    def before_batch(self, expected_rows: int) -> None:
        if self._rate and expected_rows and not self._has_booked:
            self._has_booked = True
            # Before the first batch, `expected_rows` is the rows that it will read. In a sparse
            # table it deletes far fewer, so booking them all would keep other workers idle.
            expected_rows = min(expected_rows, math.ceil(self._rate * TARGET_SECONDS))
        self._require_leave()
        self._sleep(max(self._book(expected_rows), self._rest))
        self._is_first, self._rest = False, 0

    def after_batch(self, changed: int, seconds: float) -> None:
        super().after_batch(changed, seconds)
        self._changed = changed

    def missed_its_turn(self) -> None:
        self._rest, self.size.in_a_trip = _SECONDS_WITHOUT_A_TURN, 1

    def finish(self) -> None:
        self._book(0)
        self._context.stopping.wait(min(self._rest, 1))

    def _book(self, rows: int) -> float:
        """Books time at the rate that all workers share. Returns the seconds until it begins."""
        if not self._rate:
            return 0
        correction, self._booked, self._changed = self._changed - self._booked, rows, 0
        booking = call(
            waits.book_time, self._lease.run_id, correction / self._rate, rows / self._rate
        )
        with self.db.transaction(synchronous_commit="off") as tx:
            return commit_each(tx, [booking])[0]

    def _sleep(self, seconds: float) -> None:
        wake_at, step = time.monotonic() + seconds, min(1, self._lease.seconds / 3)
        while (left := wake_at - time.monotonic()) > 0:
            self._context.stopping.wait(min(left, step))
            self._require_leave()
            if time.monotonic() > self._renewed_at + step:
                self._renewed_at = time.monotonic()
                with self.db.transaction() as tx:
                    if not leases.renew(tx, self._lease):
                        raise LeaseLost
                    gates.require_open(tx, self._lease.run_id)

    def _require_leave(self) -> None:
        """Raises `Wait` if there is a reason to hand the range back."""
        longest_batch, lease = 2 * self._limits.statement_timeout.seconds, self._lease
        if self._context.stopping.is_set():
            raise Wait("the worker is stopping")
        if self._context.seconds_left() < longest_batch + 2:
            raise Wait("the worker's time is short")
        if not self._look():
            return
        if closed := gates.Gates(self.db, self._limits).first_closed(lease.kind, lease.spec):
            raise Wait(closed.why, closed.seconds, True, True, closed.is_scheduled)
        if not self._is_first and self._context.only_run is None and self._other_work_waits():
            raise Wait("other work waits")

    def _other_work_waits(self) -> bool:
        with self.db.transaction() as tx:
            if leases.next_job(tx, self._context.seconds_left() - self._lease.seconds):
                return True
            is_long = time.monotonic() > self._started + TURN_SECONDS
            return is_long and leases.others_wait(tx, self._lease.run_id)
