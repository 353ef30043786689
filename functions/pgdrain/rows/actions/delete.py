"""Deletes the rows, alone or with their families. Every DELETE on a policy's table starts here."""

import csv
import json
from collections.abc import Generator

from pgdrain.control.tally import Tally
from pgdrain.rows.actions import refills
from pgdrain.rows.actions.base import Action, Copied
from pgdrain.rows.actions.family_statement import FamilyStatement
from pgdrain.rows.actions.sinks import OldRows
from pgdrain.rows.shapes import Shape
from pgdrain.rows.table import Table
from pgdrain.store import Transaction


class Delete(Action):
    privileges = ("SELECT", "DELETE")

    def statement(self, table: Table, condition: str) -> str:
        return "DELETE FROM {} WHERE {}".format(*table.expired_rows(condition))


class DeleteFamilies(Delete):
    """It also deletes the rows' children, and unlinks what else refers to them, in one statement.

    Each child is found from the rows that its parent's DELETE returned. So a parent that stays
    keeps its children, and Postgres checks the foreign keys only when all is done.
    """

    tallies = True

    def statement(self, table: Table, condition: str) -> str:
        """Without a bound, it needs nothing from the control schema."""
        sink = None if self.returns_rows else self.sink
        return FamilyStatement(table, sink).whole(super().statement(table, condition), None)

    def bounded(self, table: Table, condition: str, most: int, is_a_trial: bool = False) -> str:
        delete = Delete(self.sink)
        if self.returns_rows and not is_a_trial and len(table.old_forms) == 1:
            return delete.bounded(table, condition, most)  # Its rows need no sorting.
        sink = None if is_a_trial and self.returns_rows else self.sink
        return FamilyStatement(table, sink).whole(delete.statement(table, condition), most)

    def part(self, table: Table, condition: str, skip: int, take: int, most: int) -> str:
        """Deletes some of a family's listed rows with all that is below them, and keeps its root.

        It takes `take` of them, after the `skip` that are nearest to the root.
        """
        which = f"OFFSET {skip} LIMIT {take}"
        return FamilyStatement(table, self.sink).part(condition, which, most)

    def read(self, copied: Copied, shapes: list[Shape]) -> Generator[OldRows, None, Tally]:
        """In the form of `Sink.ending`. Each NULL that fills up a row is one comma."""
        if len(shapes) == 1:
            return (yield from super().read(copied, shapes))
        widths, cuts = [len(shape.fields) for shape in shapes], {}
        for place, width in enumerate(widths):
            tag = str(place).encode()
            cuts[tag] = place, len(tag) + 1, width - max(widths) - 1
        counts: dict[str, int] | None = None
        for rows in copied:
            lines: list[list[bytes]] = [[] for _ in shapes]
            for row in map(bytes, rows):
                if counts is None:
                    counts = json.loads(next(csv.reader([row.decode()]))[0])
                    continue
                place, start, end = cuts[row[: row.index(b",")]]
                line = row[start:end]
                lines[place].append(line if line != b"\\." else b'"\\."')  # It would end a COPY.
            for shape, own in zip(shapes, lines, strict=True):
                yield OldRows(shape, len(own), b"\n".join([*own, b""]))
        return Tally.of(counts or {})

    def finish(self, tx: Transaction, table: Table) -> None:
        super().finish(tx, table)
        if table.family.refillable:
            refills.delete(tx, table.family)
