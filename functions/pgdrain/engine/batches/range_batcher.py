"""The batches of one lease. Each fences, acts, checkpoints and commits."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime

from pgdrain.control import batches, blocked_rows, leases, waits
from pgdrain.control.batches import Begun, Outcome
from pgdrain.engine.batches.batcher import Again, B, Batcher, T
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.batches.throttle import Throttle
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Ending, Failure, LeaseLost, Wait
from pgdrain.engine.gates import MAY_NOT_WORK
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import views
from pgdrain.store import Json, Transaction

GIVE_WAY_SECONDS = 5  # after the application has waited on a batch's locks
_WAITS = {
    Outcome.RANGE_LOCKED: "another worker or `pause` holds the range",
    Outcome.MUST_WAIT: MAY_NOT_WORK,
    # Going on would skip their rows.
    Outcome.ELSEWHERE: "a crash or failover lost its last batches",
}


class RangeBatcher(Batcher[B]):
    is_read_only = False

    def __init__(
        self, turn: Turn, size: BatchSize | None = None, table: int = 0, **settings: str
    ) -> None:
        """`table` is the oid of the one that the range lies in, if there is just one."""
        lease, rules = turn.lease, Rules.of(turn.lease.spec)
        self.throttle = Throttle(turn, rules, size or BatchSize(rules), table)
        settings = {"search_path": lease.search_path} | settings
        super().__init__(self.throttle, turn.limits, turn.settings, **settings)
        self.lease, self.counters = lease, turn.counters
        self._table, self._was_waiting = table, False
        # The range's row, as this worker has last left it.
        self.position, self.checkpoint_at = lease.position, lease.checkpoint_at
        self.own_rows = lease.rows_deleted

    def begin(self, tx: Transaction, expected_rows: int) -> B:
        self.fence(tx)
        return super().begin(tx, expected_rows)

    def fence(self, tx: Transaction, lock: str | None = None, relids: Sequence[int] = ()) -> Begun:
        """Locks the range, checks that it may work, and then runs `lock` for `relids`."""
        begun = batches.begin(tx, self.lease, self.size.pace.takes_turns, lock, [*relids])
        if begun.outcome is Outcome.NO_TURN:
            self.throttle.missed_its_turn()
            raise Again
        if begun.outcome is not Outcome.OK:
            raise stop_for(begun.outcome)
        if begun.checkpoint_at != self.checkpoint_at:
            raise stop_for(Outcome.ELSEWHERE)
        self._was_waiting = begun.was_waiting
        return begun

    def finish(self, batch: B, started: float) -> Callable[[], None]:
        reached, at = batch.reached, None
        if not reached:
            batch.tx.roll_back_at_the_end()
        elif not (at := leases.checkpoint(batch.tx, self.lease, *reached)):
            raise LeaseLost
        could_have_delayed = time.monotonic() - started >= self.limits.max_lock_wait.seconds
        waiter = next(iter(views.longest_waiter(batch.tx)), None) if could_have_delayed else None

        def committed() -> None:
            if reached:
                self.note_committed(reached.position, at, reached.tally.own)
            self.note_waiter(waiter, self._was_waiting)

        return committed

    def note_committed(self, position: Json, at: datetime | None, own_rows: int) -> None:
        self.position, self.checkpoint_at = position, at
        self.own_rows += own_rows

    def note_waiter(self, waiter: views.Waiter | None, was_waiting: bool) -> None:
        if waiter and waiter.seconds >= self.limits.max_lock_wait.seconds:
            self.counters.lock_waits += 1
            why = (
                f"an application query (pid {waiter.pid}) waited {waiter.seconds * 1000:.0f} ms on "
                f"pgdrain's locks (max_lock_wait is {self.limits.max_lock_wait})"
            )
            # Every worker of the run stops at its next batch.
            self.db.once(waits.wait, self.lease.run_id, why, GIVE_WAY_SECONDS)
        elif was_waiting:
            self.db.once(waits.stop_waiting, self.lease.run_id)

    def in_place(self, work: Callable[[Transaction], T]) -> T:
        """In a batch that renews the lease, and leaves the checkpoint where it is."""

        def batch_of_it(batch: B) -> T:
            batch.checkpoint(self.position)
            return work(batch.tx)

        return self.run(batch_of_it)

    def block_alone(self, rows: list[blocked_rows.New]) -> None:
        """In a batch of its own, which leaves the checkpoint where it is."""

        def work(batch: B) -> None:
            batch.checkpoint(self.position)
            self.block(batch, rows)

        self.run(work)

    def block(self, batch: B, rows: list[blocked_rows.New]) -> None:
        """Lists rows as blocked. A first pass over a range fails if there are too many."""
        lease, most = self.lease, self.rules.max_blocked_rows
        if not rows:
            return
        blocked_rows.add(batch.tx, lease.run_id, self._table, lease.range_id, rows)
        if not lease.retry and blocked_rows.count_in_range(batch.tx, lease.range_id) > most:
            raise Failure(
                rows[-1].error_class or "kept",
                f"This range has more blocked rows than max_blocked_rows ({most:,}). Free them, "
                "or raise that limit, apply it and start a new run. "
                f"The last one: {rows[-1].reason}",
                is_final=True,
            )


def stop_for(outcome: Outcome) -> Ending:
    return LeaseLost() if outcome is Outcome.LEASE_LOST else Wait(_WAITS[outcome])
