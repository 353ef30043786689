"""The sink of `archive`: it stores the rows in the spool, from which a writer makes the files."""

from collections.abc import Iterator

import msgspec

from pgdrain.archive import archives, files, parked, spool, writer
from pgdrain.config import Limits, Policy
from pgdrain.control import batches
from pgdrain.rows.actions.sinks import OldRows, Sink
from pgdrain.rows.family import ROOT
from pgdrain.rows.shapes import Partition, Shape
from pgdrain.rows.table import Table
from pgdrain.store import Database, Transaction, listed

MOST_BYTES = 32 * 2**20  # of one batch, compressed. This bounds a worker's memory.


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


class Spool(Sink):
    key = "archive"
    _is_open, _spooled = False, 0  # bytes since the last look at the spool

    @classmethod
    def is_for(cls, policy: Policy) -> bool:
        return bool(policy.archive)

    def before_batch(self, db: Database, limits: Limits) -> str | None:
        if not self._is_open and (error := writer.open_archive(db, self.run_id)):
            return f"its archive cannot be opened. {str(error).rstrip('.')}"
        self._is_open, full = True, writer.segment_bytes(limits)
        if self._spooled >= full / 4:  # So that a long range does not fill the spool.
            self._spooled, self._is_open = 0, False  # It may have become full.
            if self.run_id in db.once(archives.due, full):
                writer.write(db, self.run_id, limits)
        return None

    def keep(self, tx: Transaction, arriving: Iterator[OldRows]) -> None:
        packed: dict[tuple[str, ...], _Packed] = {}
        for shape, rows, text in arriving:
            if shape.entry not in packed:
                packed[shape.entry] = _Packed(shape)
            packed[shape.entry].add(rows, text)
        if (size := sum(len(one.data) for one in packed.values())) > MOST_BYTES:
            batches.fail_as_too_large(tx, size, MOST_BYTES)
        if new := [one.finish() for one in packed.values() if one.rows]:
            spool.add(tx, self.run_id, new)
            self._spooled += sum(len(one.data) for one in new)

    def keep_table(self, tx: Transaction, table: Table, was: Partition) -> None:
        shape = msgspec.structs.replace(table.shapes[ROOT], partition=was)
        parked.park(tx, self.run_id, table.oid, table.name, shape)

    def note_part(self, tx: Transaction, table: Table, root: str) -> None:
        if key := (shape := table.shapes[ROOT]).key:
            values = listed(f"{table.target.qualified(name)}::text" for name in key)
            found = tx.one(list[str], table.select(f"ARRAY[{values}]", root))
            archives.note_split(tx, self.run_id, shape.home, root, found)
