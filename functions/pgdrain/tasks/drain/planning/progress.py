"""What a plan has found so far, so that planning can stop after any table and go on later."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from pgdrain.config import Policy
from pgdrain.config.stored import stored_plan
from pgdrain.control import leases
from pgdrain.engine import gates
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.batches.throttle import Throttle
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import LeaseLost, Wait
from pgdrain.engine.rules import Rules
from pgdrain.rows.sample import TimeBudget
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tasks.drain import run_schemas
from pgdrain.tasks.drain.planning.analysis import Analysis

_SECONDS_FOR_ONE_TABLE = 20  # A worker begins one only with this much time left.


class TableResult(msgspec.Struct, frozen=True):
    analysis: Analysis | None = None  # of a table that is walked
    rows: int = 0  # of a table that is only counted


@dataclass
class Progress:
    """A subclass may store the results, and may interrupt the plan."""

    statement_seconds: float = 15  # the most that one statement may take
    is_for_a_run: bool = False  # If so, the control schema is there.
    policies: dict[str, Policy] | None = None  # of the config. A run reads the applied ones.
    budget: TimeBudget = field(default_factory=TimeBudget)
    target: Target | None = None
    tables: int = 0
    results: dict[int, TableResult] = field(default_factory=dict)  # by oid

    def begin(self, target: Target, tables: int) -> None:
        self.target, self.tables, self.results = target, tables, {}

    def keep(self, results: dict[int, TableResult]) -> None:
        self.results |= results

    def before_table(self) -> None:
        """May raise an `Ending`."""


class StoredProgress(Progress):
    """Two planners of one run find the same things, so one that lost its lease does no harm."""

    def __init__(self, turn: Turn, schemas: int) -> None:
        super().__init__(is_for_a_run=True)
        self._turn, self._run_id, self._schemas = turn, turn.lease.run_id, schemas
        self._throttle = Throttle(turn, Rules(), BatchSize(Rules()))
        self._has_lease: bool | None = None  # None at first, so that every turn plans one table
        if until := turn.context.plans_until:
            self.statement_seconds = max(until - time.monotonic(), 1)

    def begin(self, target: Target, tables: int) -> None:
        super().begin(target, tables)
        if tables > 1:  # A single table's result is stored as its schema's.
            stored = self._turn.db.once(run_schemas.results, self._run_id, target)
            self.results = {oid: stored_plan(TableResult, found) for oid, found in stored}

    def keep(self, results: dict[int, TableResult]) -> None:
        super().keep(results)
        if self.tables > 1:
            with self.storing() as tx:
                total = self._schemas or self.tables
                run_schemas.save_results(tx, self._run_id, self.target, results, total)

    @contextmanager
    def storing(self) -> Iterator[Transaction]:
        with self._turn.db.transaction(synchronous_commit="off") as tx:
            yield tx
            self._has_lease = bool(leases.checkpoint(tx, self._turn.lease))

    def before_table(self) -> None:
        if self._has_lease is None:
            return
        context = self._turn.context
        if not self._has_lease:
            raise LeaseLost
        is_late = time.monotonic() > (context.plans_until or math.inf)
        if is_late or context.seconds_left() < _SECONDS_FOR_ONE_TABLE:
            raise Wait("its time is up")
        if not context.plans_until:
            self._turn.db.once(gates.require_open, self._run_id)
            self._throttle.before_batch(0)
