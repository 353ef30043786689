"""What every action provides."""

from abc import ABC, abstractmethod

from psycopg import sql

from pgdrain.config import Limits
from pgdrain.control.batches import OWN, Counts
from pgdrain.store import Database, Transaction
from pgdrain.tables.table import Table


class Action(ABC):
    """The drain loop picks the rows, and owns the transaction and the checkpoint.

    A row that the action has dealt with must no longer count as expired. If the action leaves rows
    in place, it needs a filter that leaves out those that are done.
    """

    privileges: tuple[str, ...]  # that the role needs on the policy's table
    deletes = True  # the rows that it counts
    tallies = False  # its statement is a query for its counts, in the form of pgdrain.tally
    runs_on_server = True  # A batch needs nothing from the worker between its statement and COMMIT.

    @abstractmethod
    def statement(self, table: Table, condition: sql.Composable) -> sql.Composed:
        """Build it on `table.expired_rows(condition)`, which adds the policy's predicate."""

    def bounded(self, table: Table, condition: sql.Composable, most: int) -> sql.Composed:
        """What a batch runs. If it changes other tables too, it must fail above `most` rows."""
        return self.statement(table, condition)

    def trial(self, table: Table, condition: sql.Composable, most: int) -> sql.Composed:
        """For a try that the server undoes, to see whether a row could go."""
        return self.bounded(table, condition, most)

    def before_batch(self, db: Database, run_id: int, limits: Limits) -> str | None:
        """Called outside any transaction. It may say why the run must wait."""
        return None

    def run(
        self, tx: Transaction, table: Table, statement: sql.Composed, run_id: int, most: int
    ) -> Counts:
        if self.tallies:
            others = tx.one(dict[str, int], statement) or {}
            counts = Counts(others.pop(OWN, 0), others)
        else:
            counts = Counts(tx.run(statement))
        self.finish(tx, table)
        return counts

    def finish(self, tx: Transaction, table: Table) -> None:
        """Does all that the statement has left to do before the commit."""
        if table.has_triggers:  # COMMIT would run them outside statement_timeout.
            tx.run(sql.SQL("SET CONSTRAINTS ALL IMMEDIATE"))

    def explain(self, table: Table) -> sql.Composed:
        """Takes the statement's table locks and meets its checks, but touches no row."""
        return sql.SQL("EXPLAIN {}").format(self.statement(table, sql.SQL("true")))

    def lock(self, table: Table) -> sql.Composed:
        if table.bounds is not None:  # LOCK would need a grant on the partition itself.
            return self.explain(table)
        return sql.SQL("LOCK TABLE ONLY {} IN ROW EXCLUSIVE MODE").format(table.name)
