"""What a plan has found so far, so that planning can stop after any table and go on later."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import msgspec

from pgdrain.config import Policy
from pgdrain.config.stored import stored_plan
from pgdrain.control import planning
from pgdrain.rows.sample import TimeBudget
from pgdrain.rows.target import Target
from pgdrain.store import Database, Transaction
from pgdrain.tasks.drain.planning.analysis import Analysis


class TableResult(msgspec.Struct, frozen=True):
    analysis: Analysis | None = None  # of a table that is walked
    rows: int = 0  # of a table that is only counted


class Interrupted(Exception):
    """Planning stops here, and goes on later."""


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
        """May raise `Interrupted`."""


class TimeLimited(Progress):
    def __init__(self, seconds: float) -> None:
        super().__init__(is_for_a_run=True)
        self._stop_at = time.monotonic() + seconds

    def before_table(self) -> None:
        if time.monotonic() >= self._stop_at:
            raise Interrupted


class StoredProgress(Progress):
    """Two planners of one run find the same things, so one that lost its lease does no harm."""

    def __init__(
        self, db: Database, run: planning.Claim, goes_on: Callable[[], bool], schemas: int
    ) -> None:
        super().__init__(is_for_a_run=True)
        self._db, self._run, self._goes_on, self._schemas = db, run, goes_on, schemas
        self._has_lease: bool | None = None  # None at first, so that every turn plans one table

    def begin(self, target: Target, tables: int) -> None:
        super().begin(target, tables)
        if tables > 1:  # A single table's result is stored as its schema's.
            stored = self._db.once(planning.results, self._run.id, target)
            self.results = {oid: stored_plan(TableResult, found) for oid, found in stored}

    def keep(self, results: dict[int, TableResult]) -> None:
        super().keep(results)
        if self.tables > 1:
            with self.storing() as tx:
                total = self._schemas or self.tables
                planning.save_results(tx, self._run.id, self.target, results, total)

    @contextmanager
    def storing(self) -> Iterator[Transaction]:
        with self._db.transaction(synchronous_commit="off") as tx:
            yield tx
            self._has_lease = planning.renew(tx, self._run)

    def before_table(self) -> None:
        if self._has_lease is not None and not (self._has_lease and self._goes_on()):
            raise Interrupted
