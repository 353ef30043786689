"""Keeps what a run's planner has found in the control tables, and renews its lease."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pgdrain.config.stored import stored_plan
from pgdrain.control import planning
from pgdrain.planning.progress import Interrupted, Progress, TableResult
from pgdrain.store import Database, Transaction
from pgdrain.tables.target import Target

GoesOn = Callable[[], bool]


class StoredProgress(Progress):
    """Two planners of one run find the same things, so one that lost its lease does no harm."""

    def __init__(self, db: Database, run: planning.Claim, goes_on: GoesOn, seconds: float) -> None:
        super().__init__(seconds, is_for_a_run=True, surveys=False)
        self._db, self._run, self._goes_on = db, run, goes_on
        self._has_lease: bool | None = None  # None at first, so that every turn plans one table
        self.schemas = 0  # how many the run has, under `schemas`

    @property
    def is_stored(self) -> bool:
        """A schema's result is stored when it is whole. That is enough if it has one table."""
        return not self.schemas or self.tables > 1

    def begin(self, target: Target, tables: int) -> None:
        super().begin(target, tables)
        if self.is_stored:
            with self._db.transaction() as tx:
                stored = planning.results(tx, self._run.id, target)
            self.results = {row.relid: stored_plan(TableResult, row.found) for row in stored}

    def keep(self, results: dict[int, TableResult]) -> None:
        super().keep(results)
        if self.is_stored:
            with self.storing() as tx:
                total = self.schemas or self.tables
                planning.save_results(tx, self._run.id, self.target, results, total)

    @contextmanager
    def storing(self) -> Iterator[Transaction]:
        with self._db.transaction(synchronous_commit="off") as tx:
            yield tx
            self._has_lease = planning.renew(tx, self._run.id, self._run.token, self._run.lease)

    def before_table(self) -> None:
        if self._has_lease is not None and not (self._has_lease and self._goes_on()):
            raise Interrupted
