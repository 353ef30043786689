"""A batch is one short transaction, with bounded lock waits, at the pace that the server allows.

This is its protocol. Work that changes rows adds a fence and a checkpoint: see range_batcher.py.
"""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar, cast

import psycopg
from psycopg import errors

from pgdrain.config import Limits
from pgdrain.control import meter
from pgdrain.control.batches import FAMILIES_TOO_LARGE, SHARED_CHILD
from pgdrain.control.blocked_rows import LOCK_CLASSES
from pgdrain.control.meter import Measured
from pgdrain.control.settings import Settings
from pgdrain.control.tally import NOTHING, Tally
from pgdrain.engine.batches.pace import Pacer
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.context import Counters
from pgdrain.engine.endings import Failure, Wait
from pgdrain.monitoring import views
from pgdrain.store import Json, Transaction
from pgdrain.tables import catalog, trigger_needs

_LOCK_TIMEOUT_MS = 100
T = TypeVar("T")


class Again(Exception):
    """Undoes a batch, which is then tried again."""


@dataclass
class Rejected(Exception):
    """Postgres refused a statement. The caller may try the same rows in another way."""

    error: psycopg.Error
    is_a_rows_fault: bool

    @property
    def is_timeout(self) -> bool:
        return isinstance(self.error, errors.QueryCanceled)

    @property
    def is_about_a_lock(self) -> bool:
        return self.error.sqlstate in LOCK_CLASSES

    @property
    def is_too_large(self) -> bool:
        return self.error.sqlstate == FAMILIES_TOO_LARGE

    @property
    def needs_fewer_rows(self) -> bool:
        """Whether a batch of fewer rows is likely to get through."""
        return self.is_about_a_lock or self.is_too_large or self.error.sqlstate == SHARED_CHILD

    @property
    def is_about_a_row(self) -> bool:
        return self.is_a_rows_fault or self.needs_fewer_rows


class Checkpoint(NamedTuple):
    position: Json
    tally: Tally
    done: bool
    outcome: str | None


@dataclass
class Batch:
    tx: Transaction
    tried: int = field(default=0, kw_only=True)  # rows acted on, even if that is rolled back
    reached: Checkpoint | None = field(default=None, kw_only=True)

    def checkpoint(
        self,
        position: Json,
        tally: Tally = NOTHING,
        *,
        done: bool = False,
        outcome: str | None = None,
    ) -> None:
        """A batch that does not call this is rolled back."""
        self.reached = Checkpoint(position, tally, done, outcome)
        self.tried = self.tried or tally.total


B = TypeVar("B", bound=Batch)


class Batcher(Generic[B]):
    """As it stands, it only reads, and so needs no lease and passes no gate."""

    is_read_only = True
    # The SQLSTATEs for which a row is to blame: a constraint, a trigger that changed the row, and
    # a trigger's RAISE. Work that reads its rows' values adds those of bad data.
    rows_faults: tuple[str, ...] = ("23", "27", "P0")

    def __init__(self, pacer: Pacer, limits: Limits, system: Settings, **settings: str) -> None:
        self.db, self.rules = pacer.db, pacer.rules
        self.pacer, self.limits, self.counters = pacer, limits, Counters()
        # Under deadlock_timeout, so that in a deadlock pgdrain gives up, and not the application.
        self.lock_timeout_ms = max(1, min(_LOCK_TIMEOUT_MS, system.deadlock_timeout_ms // 2))
        self.settings = {
            "lock_timeout": str(self.lock_timeout_ms),
            "statement_timeout": str(round(limits.statement_timeout.seconds * 1000)),
            "idle_in_transaction_session_timeout": str(round(min(limits.lease.seconds, 5) * 1000)),
            **settings,
        }

    @property
    def size(self) -> BatchSize:
        return self.pacer.size

    def run(self, work: Callable[[B], T]) -> T:
        """For a caller that has no other way to try. It raises no `Rejected`."""
        try:
            return self.attempt(work)
        except Rejected as rejected:
            raise self.give_up(rejected) from None

    def attempt(self, work: Callable[[B], T], expected_rows: int = 0) -> T:
        """Calls `work` in a batch. Raises `Rejected` or an `Ending` if that was rolled back."""
        while True:
            self.before_batch(expected_rows)
            started, batch, measured = time.monotonic(), None, Measured()
            try:
                with self.transaction() as tx:
                    batch = self.begin(tx, expected_rows)
                    if self.pacer.is_listening:
                        meter.begin(tx, tables := self.tables)
                    result = work(batch)
                    committed = self.finish(batch, started)
                    if self.pacer.is_listening and tx.will_commit:
                        measured = meter.commit(tx, tables)
            except Again:
                continue
            except psycopg.Error as error:
                raise self.rejected(error) from None
            finally:
                self.note_duration(seconds := time.monotonic() - started)
                self.pacer.after_batch(batch.tried if batch else 0, seconds, measured)
            committed()
            return result

    def before_batch(self, expected_rows: int) -> None:
        self.pacer.before_batch(expected_rows)

    def transaction(self, snapshot_after: str | None = None) -> AbstractContextManager[Transaction]:
        return self.db.transaction(
            read_only=self.is_read_only, snapshot_after=snapshot_after, **self.settings
        )

    @property
    def tables(self) -> list[int]:
        """Those whose reads count against the pace."""
        return []

    def begin(self, tx: Transaction, expected_rows: int) -> B:
        return cast(B, Batch(tx))

    def finish(self, batch: B, started: float) -> Callable[[], None]:
        """The last step before the commit. It returns the first one after it."""
        return lambda: None

    def rejected(self, error: psycopg.Error) -> Rejected:
        return Rejected(error, (error.sqlstate or "").startswith(self.rows_faults))

    def give_up(self, rejected: Rejected) -> Wait | Failure:
        error, cure = rejected.error, ""
        if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
            why = "another session holds a lock on a table or a row that it needs"
            return Wait(why, seconds=1, is_shown=True)
        function = re.search(
            r"PL/pgSQL function (?!pgdrain\.)(.+\)) line", error.diag.context or ""
        )
        if isinstance(error, errors.InsufficientPrivilege) and function:
            cure = f"The function {function[1]} needs that. {self._grants_for(error)}"
        return Failure.of(error, cure)

    def _grants_for(self, error: psycopg.Error) -> str:
        with self.db.transaction(read_only=True, **self.settings) as tx:
            needs = trigger_needs.of_source(tx, error.diag.context or "")
            grants = " ".join(trigger_needs.grants(needs, catalog.current_role(tx)))
        cure = "Grant it to pgdrain's role, or make the function SECURITY DEFINER."
        return f"As the tables' owner, run: {grants}" if grants else cure

    def table_is_locked(self, label: str, *oids: int, readers_too: bool = False) -> Wait:
        self.counters.lock_waits += 1
        holder = self.db.read(views.lock_holder, [*oids], readers_too)
        return Wait(f"{holder} holds a lock on the table {label}", seconds=1, is_shown=True)

    def note_duration(self, seconds: float) -> None:
        self.counters.longest_batch_seconds = max(self.counters.longest_batch_seconds, seconds)
        self.counters.on_batch(seconds)
