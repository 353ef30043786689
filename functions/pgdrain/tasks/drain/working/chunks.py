"""The stretches of a range that its batches read, one after another."""

from enum import Enum, auto

from pgdrain.rows.plan import Position
from pgdrain.rows.table import Table
from pgdrain.rows.walks import Chunk, walk_of
from pgdrain.store import Transaction, listed
from pgdrain.tasks.drain.working.table_batcher import TableBatcher


class Next(Enum):
    GO_ON = auto()
    BY_KEYS = auto()  # One statement cannot do the next chunk.
    DONE = auto()


class Chunks:
    def __init__(self, batcher: TableBatcher) -> None:
        self._batcher, self.walk = batcher, walk_of(batcher.target, batcher.plan)
        self.expected = min(batcher.size.rows, batcher.size.most_changed)  # rows, of the next

    def after(self, tx: Transaction, table: Table, position: Position) -> Chunk:
        size, hi = self._batcher.size, self._batcher.lease.hi
        if self.walk.uses_index:  # Stale statistics must not turn a batch into a full scan.
            tx.set(enable_seqscan="off")
        most = min(4 * size.rows, size.most_changed)
        return self.walk.chunk(tx, table, position, hi, size.rows, most)

    def for_a_trip(self, tx: Transaction, table: Table, position: Position) -> list[Chunk]:
        """Empty if more rows than fit a batch share the next value."""
        size, hi, found = self._batcher.size, self._batcher.lease.hi, []
        has_room = not self.walk.uses_index or 2 * size.rows <= size.most_changed
        if size.in_a_trip > 1 and has_room:
            if self.walk.uses_index:
                tx.set(enable_seqscan="off")
            found = self.walk.chunks(tx, table, position, hi, size.rows, size.in_a_trip)
        found = found or [self.after(tx, table, position)]
        return [] if found[0].tie else found

    def weigh(self, table: Table, chunk: Chunk) -> str | None:
        """A query for how many times too large the chunk is, where its size cannot tell."""
        size, shares = self._batcher.size, []
        if size.rows > size.most_changed:  # Under a rate limit, a chunk grows long over live rows.
            shares.append(f"count(*)::float / {size.most_changed}")
        if table.toasted and size.rows > 1:
            shares.append(f"sum({table.stored_bytes()})::float / {2 * size.pace.wal_bytes}")
        largest = f"greatest({listed(shares)})"
        return table.select(largest, table.expired(chunk.condition)) if shares else None

    def lighten(self, weight: float) -> None:
        self._batcher.size.shrink(max(1 / 16, min(1 / 2, 1 / weight)))
