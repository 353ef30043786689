"""What every action provides."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from contextlib import nullcontext

from pgdrain.control import batches
from pgdrain.control.tally import NOTHING, Tally
from pgdrain.rows.actions.sinks import OldRows, Sink
from pgdrain.rows.family import ROOT
from pgdrain.rows.shapes import Shape
from pgdrain.rows.table import Table
from pgdrain.store import Transaction

Copied = Iterator[list[memoryview]]


class Action(ABC):
    """The batcher picks the rows, and owns the transaction and the checkpoint.

    A row that the action has dealt with must no longer count as expired. If the action leaves rows
    in place, it needs a filter that leaves out those that are done.
    """

    privileges: tuple[str, ...]  # that the role needs on the policy's table
    deletes = True  # the rows that it counts
    tallies = False  # its statement is a query for its counts, in the form of pgdrain.tally

    def __init__(self, sink: Sink | None = None) -> None:
        self.sink = sink
        self.returns_rows = bool(sink and not sink.in_server)  # to the worker, for the sink

    @abstractmethod
    def statement(self, table: Table, condition: str) -> str:
        """Build it on `table.expired_rows(condition)`, which adds the policy's predicate."""

    def bounded(self, table: Table, condition: str, most: int, is_a_trial: bool = False) -> str:
        """What a batch runs. If it changes other tables too, it must fail above `most` rows.

        It returns the rows for the sink, unless it is a trial, which the server undoes.
        """
        if is_a_trial or not self.returns_rows:
            return self.statement(table, condition)
        columns = (table.target.qualified(column.name) for column in table.shapes[ROOT].columns)
        return f"{self.statement(table, condition)} RETURNING {', '.join(columns)}"

    def run(self, tx: Transaction, table: Table, statement: str, most: int) -> Tally:
        tally = NOTHING

        def arriving() -> Iterator[OldRows]:
            nonlocal tally
            tx.set(bytea_output="hex")
            copy = f"COPY ({statement}) TO STDOUT (FORMAT csv)"
            tally = yield from self.read(tx.copy_out(copy), table.old_forms)
            if tally.total > most:
                batches.fail_as_too_large(tx, tally.total, most)

        with self.sink.watching(tx, table) if self.sink else nullcontext():
            if self.sink and self.returns_rows:
                self.sink.keep(tx, arriving())
            elif self.tallies:
                tally = Tally.of(tx.one(dict[str, int], statement) or {})
            else:
                tally = Tally(tx.run(statement))
            self.finish(tx, table)
        return tally

    def read(self, copied: Copied, shapes: list[Shape]) -> Generator[OldRows, None, Tally]:
        """Sorts what its statement returns by table."""
        total = 0
        for rows in copied:
            total += len(rows)
            yield OldRows(shapes[0], len(rows), b"".join(rows))
        return Tally(total)

    def finish(self, tx: Transaction, table: Table) -> None:
        """Does all that the statement has left to do before the commit."""
        if table.has_triggers:  # COMMIT would run them outside statement_timeout.
            tx.run("SET CONSTRAINTS ALL IMMEDIATE")

    def explain(self, table: Table) -> str:
        """Takes the statement's table locks and meets its checks, but touches no row."""
        return f"EXPLAIN {self.statement(table, 'true')}"

    def lock(self, table: Table) -> str:
        if table.bounds is not None:  # LOCK would need a grant on the partition itself.
            return self.explain(table)
        return f"LOCK TABLE ONLY {table.name} IN ROW EXCLUSIVE MODE"
