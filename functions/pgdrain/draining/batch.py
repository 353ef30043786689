"""A batch: a short transaction that holds the lease and the table, acts and checkpoints.

This file runs one step by step, for work that has to look at results on the way. The usual batch
is a single call of the server: see at_once.py.
"""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import psycopg
from psycopg import errors, sql

from pgdrain.actions import Action, action_of
from pgdrain.config import Limits
from pgdrain.control import batches, claims, waits
from pgdrain.control.batches import NOTHING, Counts, Outcome
from pgdrain.draining.guard import Guard, MustWatchMore
from pgdrain.draining.lease import DrainLease
from pgdrain.draining.outcomes import Rejected, Stop
from pgdrain.draining.sizing import BatchSize
from pgdrain.draining.table_lock import Known, TableLock
from pgdrain.draining.throttle import Throttle
from pgdrain.gates.stored import MAY_NOT_WORK
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.runs.endings import Failure, LeaseLost, Wait
from pgdrain.runs.worker_context import Counters
from pgdrain.store import Database, Transaction, brief
from pgdrain.tables.plan import Position
from pgdrain.tables.table import Table

_LOCK_TIMEOUT_MS = 100
_GIVE_WAY_SECONDS = 5  # after the application has waited on a batch's locks
LOST_BATCHES = Wait("a crash or failover lost its last batches")  # Going on would skip their rows.
STOPS: dict[Outcome, Stop] = {
    Outcome.LEASE_LOST: LeaseLost(),
    Outcome.RANGE_LOCKED: Wait("another worker or `pause` holds the range"),
    Outcome.MUST_WAIT: MAY_NOT_WORK,
    Outcome.ELSEWHERE: LOST_BATCHES,
}
T = TypeVar("T")


@dataclass
class Batch:
    tx: Transaction
    table: Table
    lease: DrainLease
    action: Action
    guard: Guard
    expected: int
    was_waiting: bool  # `status` still shows the run's last wait
    tried: int = 0  # rows acted on, even if that is rolled back. The rate limit counts these.
    deleted: int = 0
    checkpointed: claims.Held | LeaseLost | None = None

    def act(self, condition: sql.Composable, most: int) -> Counts:
        """Applies the policy's action to the expired rows that meet the condition."""
        return self.run(self.action.bounded(self.table, condition, most), most)

    def run(self, statement: sql.Composed, most: int) -> Counts:
        self.tried = self.expected  # A statement that fails does not say how far it came.
        act = partial(self.action.run, self.tx, self.table, statement, self.lease.run_id, most)
        counts = self.guard.around(self.tx, self.table, act)
        self.tried = counts.total
        return counts

    def checkpoint(
        self,
        position: Position,
        counts: Counts = NOTHING,
        *,
        done: bool = False,
        outcome: str | None = None,
    ) -> None:
        held = self.lease.checkpoint(self.tx, position, counts, done=done, outcome=outcome)
        self.checkpointed, self.deleted = held or LeaseLost(), counts.own


class _Again:
    """The batch did not begin, and may be tried again."""


class _TableIsLocked:
    """The transaction is aborted. Who holds the lock can be asked only once it has ended."""


class Batches:
    """Runs the batches of one lease. A batch commits only if it has written a checkpoint."""

    def __init__(
        self,
        db: Database,
        lease: DrainLease,
        limits: Limits,
        deadlock_timeout_ms: int,
        throttle: Throttle,
        size: BatchSize,
        counters: Counters,
    ) -> None:
        self.db, self.lease, self.limits, self.counters = db, lease, limits, counters
        self.throttle, self.size, self.action = throttle, size, action_of(lease.policy)
        self.table_lock = TableLock(lease, self.action)
        # Under deadlock_timeout, so that in a deadlock pgdrain gives up, and not the application.
        self.lock_timeout_ms = max(1, min(_LOCK_TIMEOUT_MS, deadlock_timeout_ms // 2))
        self.settings = {
            **lease.scope.settings(),
            "lock_timeout": str(self.lock_timeout_ms),
            "statement_timeout": str(round(limits.statement_timeout.seconds * 1000)),
            "idle_in_transaction_session_timeout": str(round(min(lease.seconds, 5) * 1000)),
        }
        # The range's row, as this worker has last left it.
        self.checkpoint_at, self.rows_deleted = lease.checkpoint_at, lease.rows_deleted

    def run(self, work: Callable[[Batch], T | Stop], *, as_planned: bool = True) -> T | Stop:
        """For a caller that has no other way to try."""
        outcome = self.attempt(work, as_planned=as_planned)
        return self.give_up(outcome) if isinstance(outcome, Rejected) else outcome

    def attempt(
        self, work: Callable[[Batch], T | Stop], expected_rows: int = 0, *, as_planned: bool = True
    ) -> T | Rejected | Stop:
        """Calls `work` in a batch. With `as_planned`, only if the table still fits its plan."""
        while isinstance(outcome := self._attempt(work, expected_rows, as_planned), _Again):
            pass
        return outcome

    def transaction(self, known: Known | None) -> AbstractContextManager[Transaction]:
        locks = known.snapshot_after if known else None
        return self.db.transaction(read_only=False, snapshot_after=locks, **self.settings)

    def give_up(self, rejected: Rejected) -> Wait | Failure:
        error = rejected.error
        if isinstance(error, errors.LockNotAvailable):  # Callers deal with rows' locks.
            return self.table_is_locked(f"{self.lease.plan.label} or one that `where` reads")
        said = brief(error)
        function = re.search(
            r"PL/pgSQL function (?!pgdrain\.)(.+\)) line", error.diag.context or ""
        )
        if isinstance(error, errors.InsufficientPrivilege) and function:
            said += (
                f" The function {function[1]} needs that, as a trigger's often does. Grant it to "
                "pgdrain's role, or make the function SECURITY DEFINER."
            )
        return Failure(error.sqlstate or type(error).__name__, said)

    def table_is_locked(self, label: str, *oids: int, readers_too: bool = False) -> Wait:
        self.counters.lock_waits += 1
        with self.db.transaction() as tx:
            tables = [*oids] or [self.lease.plan.oid, self.lease.target.oid]
            holder = Monitor(tx).lock_holder(tables, readers_too=readers_too)
        return Wait(f"{holder} holds a lock on the table {label}", seconds=1, is_shown=True)

    def note_committed(self, held: claims.Held, deleted: int) -> None:
        self.checkpoint_at = held.checkpoint_at
        self.rows_deleted += deleted
        if self.action.deletes:
            self.counters.rows_deleted += deleted
        else:
            self.counters.rows_scrubbed += deleted

    def note_duration(self, seconds: float) -> None:
        self.counters.longest_batch_seconds = max(self.counters.longest_batch_seconds, seconds)
        self.counters.on_batch(seconds)

    def note_waiter(self, waiter: views.Waiter | None, was_waiting: bool) -> None:
        if waiter and waiter.seconds >= self.limits.max_lock_wait.seconds:
            self.counters.lock_waits += 1
            why = (
                f"an application query (pid {waiter.pid}) waited {waiter.seconds * 1000:.0f} ms on "
                f"pgdrain's locks (max_lock_wait is {self.limits.max_lock_wait})"
            )
            with self.db.transaction() as tx:  # Every worker of the run stops at its next batch.
                waits.wait(tx, self.lease.run_id, why, _GIVE_WAY_SECONDS)
        elif was_waiting:
            with self.db.transaction() as tx:
                waits.stop_waiting(tx, self.lease.run_id)

    def _attempt(
        self, work: Callable[[Batch], T | Stop], expected_rows: int, as_planned: bool
    ) -> T | Rejected | Stop | _Again:
        if why := self.action.before_batch(self.db, self.lease.run_id, self.limits):
            return Wait(why, _GIVE_WAY_SECONDS, is_shown=True, whole_run=True)
        if stop := self.throttle.before_batch(expected_rows):
            return stop
        started, batch = time.monotonic(), None
        known = self.table_lock.known if as_planned else None
        try:
            with self.transaction(known) as tx:
                begun = self._begin(tx, known, expected_rows, as_planned)
                if isinstance(begun, Batch):
                    batch = begun
                    outcome, waiter = self._work(batch, work, started)
                else:
                    tx.roll_back_at_the_end()
        except psycopg.Error as error:
            return Rejected(error, self.lease.target)
        except MustWatchMore:
            return _Again()
        finally:
            self.note_duration(seconds := time.monotonic() - started)
            self.throttle.after_batch(batch.tried if batch else 0, seconds)
        if isinstance(begun, _TableIsLocked):
            if known and known.snapshot_after:
                label = f"{self.lease.plan.label} or one of its family"
                return self.table_is_locked(label, self.lease.target.oid, *known.relids)
            return self.table_is_locked(self.lease.plan.label)
        if isinstance(begun, _Again) and self.size.pace.takes_turns:
            self.throttle.missed_its_turn()
        if not isinstance(begun, Batch):
            return begun
        if not isinstance(outcome, Stop):
            if isinstance(begun.checkpointed, claims.Held):
                self.note_committed(begun.checkpointed, begun.deleted)
            self.note_waiter(waiter, begun.was_waiting)
        return outcome

    def _begin(
        self, tx: Transaction, known: Known | None, expected_rows: int, as_planned: bool
    ) -> Batch | Stop | _TableIsLocked | _Again:
        lease, takes_turns = self.lease, self.size.pace.takes_turns
        lock, relids = (known.lock, known.relids) if known else (None, [])
        try:
            begun = batches.begin(tx, lease.range_id, lease.token, takes_turns, lock, relids)
            if begun.outcome is not Outcome.OK:
                return STOPS.get(begun.outcome, _Again())
            if begun.checkpoint_at != self.checkpoint_at:
                return LOST_BATCHES
            if known and known.version == begun.table_version:
                table: Table | Stop = known.table
            elif known and known.snapshot_after:  # A look-up needs READ COMMITTED.
                self.table_lock.known = None
                return _Again()
            else:
                table = self.table_lock.look_up(tx, as_planned)
                if isinstance(table, Table):
                    self.size.fixed_seconds = sum(r.seconds_to_list for r in table.holds.reaches)
                if (now := self.table_lock.known) and now.snapshot_after:
                    return _Again()
        except errors.LockNotAvailable:
            return _TableIsLocked()
        except errors.SerializationFailure:  # `pause` or `exempt add` has touched the range.
            return _Again()
        except (errors.UndefinedTable, errors.InvalidSchemaName, errors.InsufficientPrivilege):
            if not known:
                raise
            self.table_lock.known = None  # It has another name now, or is reached in another way.
            return _Again()
        if not isinstance(table, Table):
            return table
        guard = self.table_lock.known.guard if self.table_lock.known else Guard()
        return Batch(tx, table, lease, self.action, guard, expected_rows, begun.was_waiting)

    def _work(
        self, batch: Batch, work: Callable[[Batch], T | Stop], started: float
    ) -> tuple[T | Stop, views.Waiter | None]:
        outcome = work(batch)
        if isinstance(batch.checkpointed, LeaseLost):
            outcome = batch.checkpointed
        if isinstance(outcome, Stop) or not batch.checkpointed:
            batch.tx.roll_back_at_the_end()
        could_have_delayed = time.monotonic() - started >= self.limits.max_lock_wait.seconds
        return outcome, Monitor(batch.tx).one(views.longest_waiter) if could_have_delayed else None
