"""Walks one range from its checkpoint to its end, one chunk at a time."""

import time

from pgdrain.control.tally import Tally
from pgdrain.engine.batches.batcher import Again, Rejected
from pgdrain.engine.endings import Failure
from pgdrain.rows.keys import Values
from pgdrain.rows.walks import Chunk
from pgdrain.tables import catalog
from pgdrain.tasks.drain.working.chunks import Chunks, Next
from pgdrain.tasks.drain.working.keyed_rows import KeyedRows
from pgdrain.tasks.drain.working.on_server import OnServer
from pgdrain.tasks.drain.working.table_batcher import PlanOutdated, TableBatch, TableBatcher

_MOST_TIED_KEYS = 20_000  # that are held in memory at once
_DENSE = 4  # From this many expired rows for each page, reading every page is the faster way.
_ROWS_AMONG_BLOCKED = 1000  # Smaller chunks would waste less work, but take more transactions.


class Walker:
    def __init__(self, batcher: TableBatcher) -> None:
        self._batcher, self._size = batcher, batcher.size
        self._chunks, self._by_keys = Chunks(batcher), KeyedRows(batcher)
        on_server = OnServer(batcher, self._chunks).trip
        self._usual = self._through_the_worker if batcher.action.returns_rows else on_server

    def walk(self) -> None:
        batcher = self._batcher
        if batcher.lease.sweep and batcher.plan.group:
            raise PlanOutdated("rows may have moved to other values of its index's first column")
        for position in (batcher.position, batcher.lease.hi):
            self._chunks.walk.require_readable(position)
        way, timed_out = Next.GO_ON, False
        while way is not Next.DONE:
            try:
                way = self._with_keys(timed_out) if way is Next.BY_KEYS else self._usual()
                timed_out = False
            except Rejected as rejected:
                if rejected.is_timeout and timed_out:
                    self._after_slow_read()
                elif rejected.is_about_a_row and way is not Next.BY_KEYS:
                    down_to = 1 if rejected.needs_fewer_rows else _ROWS_AMONG_BLOCKED
                    self._size.shrink(down_to=down_to)
                elif not rejected.is_timeout:
                    raise batcher.give_up(rejected) from None
                way, timed_out = Next.BY_KEYS, rejected.is_timeout

    def _through_the_worker(self) -> Next:
        """The usual batch of an action whose rows the worker passes to a sink."""
        chunks, size = self._chunks, self._size

        def work(batch: TableBatch) -> tuple[Chunk, Tally, float] | None:
            started, tx, table = time.monotonic(), batch.tx, batch.table
            if (
                table.may_keep_rows
                or (chunk := chunks.after(tx, table, self._batcher.position)).tie
            ):
                return None
            weigh = chunks.weigh(table, chunk)
            if weigh and (weight := tx.one(float, weigh) or 0) > 1:
                chunks.lighten(weight)
                raise Again
            tally = batch.act(chunk.condition, size.most_changed)
            batch.checkpoint(chunk.end, tally, done=chunk.is_last)
            return chunk, tally, time.monotonic() - started

        if not (done := self._batcher.attempt(work, chunks.expected)):
            return Next.BY_KEYS
        chunk, tally, seconds = done
        chunks.walk.note(size.rows, tally.own)
        chunks.expected = tally.total
        size.adapt(seconds, tally.total, was_full=not chunk.is_last)
        return Next.DONE if chunk.is_last else Next.GO_ON

    def _with_keys(self, timed_out: bool) -> Next:
        """The careful path: reads the chunk's keys, deletes by those, and then checkpoints."""
        batcher = self._batcher

        def read(batch: TableBatch) -> tuple[Chunk, list[Values]]:
            started = time.monotonic()
            chunk = self._chunks.after(batch.tx, batch.table, batcher.position)
            if chunk.tie and self._is_dense(batch):
                raise _too_many_ties(chunk)
            if not (keys := self._keys(batch, chunk, timed_out)):
                self._size.adapt(time.monotonic() - started, 0)
            return chunk, keys

        def read_more(batch: TableBatch) -> list[Values]:
            batch.tx.set(enable_seqscan="off")
            return self._keys(batch, chunk, timed_out)

        (chunk, keys), before = batcher.attempt(read), batcher.own_rows
        self._by_keys.through(keys, timed_out=timed_out)
        while chunk.tie and len(keys) == _MOST_TIED_KEYS:
            # The rows that stay would fill every further round.
            if batcher.own_rows - before < len(keys) / 2:
                raise _too_many_ties(chunk)
            keys, before = batcher.attempt(read_more), batcher.own_rows
            self._by_keys.through(keys)
        batcher.attempt(lambda batch: batch.checkpoint(chunk.end, done=chunk.is_last))
        return Next.DONE if chunk.is_last else Next.GO_ON

    def _keys(self, batch: TableBatch, chunk: Chunk, timed_out: bool) -> list[Values]:
        # A filter may be what timed out, and an expression what failed. If so, leave them to the
        # statements that take few rows.
        most = _MOST_TIED_KEYS if chunk.tie else None
        unfiltered = timed_out or bool(batch.table.target.expression)
        return self._by_keys.expired_keys(batch, chunk.condition, most=most, unfiltered=unfiltered)

    def _is_dense(self, batch: TableBatch) -> bool:
        pages = catalog.size(batch.tx, batch.table.oid).pages
        return self._batcher.plan.estimated_rows > _DENSE * pages

    def _after_slow_read(self) -> None:
        plan = self._batcher.plan
        if self._size.rows > 1:
            self._size.shrink(1 / 8)
            return
        if plan.walk == "expiry":
            raise PlanOutdated("its index is too slow to search, perhaps for lack of a vacuum")
        raise Failure(
            "57014",
            f"Even finding the next row of {plan.label} takes longer than statement_timeout. "
            "Vacuum the table, or raise statement_timeout under [database].",
        )


def _too_many_ties(chunk: Chunk) -> PlanOutdated:
    return PlanOutdated(f"more rows than one batch share the value {chunk.tie}")
