"""Deletes the rows, and stores them in the spool in the same transaction."""

import csv
import json
from collections.abc import Iterator, Sequence

from psycopg import sql

from pgdrain.actions.delete import Delete
from pgdrain.actions.delete_families import DeleteFamilies
from pgdrain.archive import files, writer
from pgdrain.config import Limits
from pgdrain.control import archives, batches, spool
from pgdrain.control.batches import OWN, Counts
from pgdrain.store import Database, Transaction
from pgdrain.tables.family.graph import ROOT
from pgdrain.tables.shapes import Shape
from pgdrain.tables.table import Table

MOST_BYTES = 32 * 2**20  # of one batch, compressed. This bounds a worker's memory.
Rows = Iterator[list[memoryview]]


class _Packed:
    """One table's rows of one batch. They are compressed as they arrive."""

    def __init__(self, shape: Shape) -> None:
        self.shape, self.rows, self.data = shape, 0, bytearray()
        self._compressor = files.compressor()

    def add(self, rows: int, text: bytes) -> None:
        self.rows += rows
        if len(self.data) <= MOST_BYTES:
            self.data += self._compressor.compress(text)

    def finish(self) -> spool.New:
        self.data += self._compressor.flush()
        return spool.New(self.shape, self.rows, self.data)


class Archive(Delete):
    runs_on_server = False

    def __init__(self) -> None:
        self._is_open, self._spooled = False, 0  # bytes since the last look at the spool

    def bounded(self, table: Table, condition: sql.Composable, most: int) -> sql.Composed:
        columns = (table.target.qualified(column.name) for column in table.shapes[ROOT].columns)
        returning = sql.SQL(" RETURNING {}").format(sql.SQL(", ").join(columns))
        return self.statement(table, condition) + returning

    def trial(self, table: Table, condition: sql.Composable, most: int) -> sql.Composed:
        return self.statement(table, condition)

    def before_batch(self, db: Database, run_id: int, limits: Limits) -> str | None:
        if not self._is_open and (error := writer.open_archive(db, run_id)):
            return f"its archive cannot be opened. {str(error).rstrip('.')}"
        self._is_open, full = True, writer.segment_bytes(limits)
        if self._spooled >= full / 4:  # So that a long range does not fill the spool.
            self._spooled = 0
            with db.transaction() as tx:
                is_due = run_id in archives.due(tx, full)
            if is_due:
                writer.write(db, run_id, limits)
        return None

    def run(
        self, tx: Transaction, table: Table, statement: sql.Composed, run_id: int, most: int
    ) -> Counts:
        packed = [_Packed(shape) for shape in table.shapes.values()]
        copy = sql.SQL("COPY ({}) TO STDOUT (FORMAT csv)").format(statement)
        tx.set(bytea_output="hex")
        counts = self._read(tx.copy_out(copy), packed)
        size = sum(len(one.data) for one in packed)
        for met, limit in ((counts.total, most), (size, MOST_BYTES)):
            if met > limit:
                batches.fail_as_too_large(tx, met, limit)
        self.finish(tx, table)
        if new := [one.finish() for one in packed if one.rows]:
            spool.add(tx, run_id, new)
            self._spooled += sum(len(one.data) for one in new)
        return counts

    def _read(self, arriving: Rows, packed: Sequence[_Packed]) -> Counts:
        for rows in arriving:
            packed[0].add(len(rows), b"".join(rows))
        return Counts(packed[0].rows)


class ArchiveFamilies(Archive, DeleteFamilies):
    returns_rows = True

    def bounded(self, table: Table, condition: sql.Composable, most: int) -> sql.Composed:
        return DeleteFamilies.bounded(self, table, condition, most)

    def trial(self, table: Table, condition: sql.Composable, most: int) -> sql.Composed:
        return DeleteFamilies.trial(self, table, condition, most)

    def _read(self, arriving: Rows, packed: Sequence[_Packed]) -> Counts:
        """Each NULL is one comma, so a table's own columns are a fixed way from both ends."""
        widths, cuts = [len(one.shape.columns) for one in packed], {}
        for place in range(len(packed)):
            tag = str(place).encode()
            cuts[tag] = place, len(tag) + 1 + sum(widths[:place]), -1 - sum(widths[place + 1 :])
        counts: dict[str, int] | None = None
        for rows in arriving:
            lines: list[list[bytes]] = [[] for _ in packed]
            for row in map(bytes, rows):
                if counts is None:
                    counts = json.loads(next(csv.reader([row.decode()]))[0])
                    continue
                place, start, end = cuts[row[: row.index(b",")]]
                line = row[start:end]
                lines[place].append(line if line != b"\\." else b'"\\."')  # It would end a COPY.
            for one, own in zip(packed, lines, strict=True):
                one.add(len(own), b"\n".join([*own, b""]))
        others = counts or {}
        return Counts(others.pop(OWN, 0), others)
