"""Walks one range from its checkpoint to its end, one chunk at a time."""

import time

from pgdrain.draining.at_once import AtOnce, Cursor, Next
from pgdrain.draining.batch import Batch, Batches
from pgdrain.draining.by_keys import ByKeys
from pgdrain.draining.in_steps import InSteps
from pgdrain.draining.outcomes import PlanOutdated, Rejected, Stop
from pgdrain.runs.endings import Failure
from pgdrain.tables import catalog
from pgdrain.tables.keys import Values
from pgdrain.tables.walks import Chunk, walk_of

_MOST_TIED_KEYS = 20_000  # that are held in memory at once
_DENSE = 4  # From this many expired rows for each page, reading every page is the faster way.
_ROWS_AMONG_BLOCKED = 1000  # Smaller chunks would waste less work, but take more transactions.


class Walker:
    def __init__(self, batches: Batches) -> None:
        lease = batches.lease
        self._batches, self._size = batches, batches.size
        self._cursor = Cursor(walk_of(lease.target, lease.plan), lease.position, lease.hi)
        usual = AtOnce if batches.action.runs_on_server else InSteps
        self._usual, self._by_keys = usual(batches, self._cursor), ByKeys(batches)

    def walk(self) -> Stop | None:
        if self._batches.lease.is_sweep and self._batches.lease.plan.group:
            return PlanOutdated("rows may have moved to other values of its index's first column")
        for position in (self._cursor.position, self._cursor.hi):
            self._cursor.walk.require_readable(position)
        by_keys = timed_out = False
        while True:
            match outcome := self._with_keys(timed_out) if by_keys else self._usual.trip():
                case Next.DONE:
                    return None
                case Next.GO_ON:
                    by_keys = timed_out = False
                case Next.BY_KEYS:
                    by_keys = True
                case Rejected(is_timeout=True):
                    if timed_out and (stop := self._after_slow_read()):
                        return stop
                    by_keys = timed_out = True
                case Rejected(is_about_a_row=True) if not by_keys:
                    by_keys = True
                    down_to = 1 if outcome.needs_fewer_rows else _ROWS_AMONG_BLOCKED
                    self._size.shrink(down_to=down_to)
                case Rejected():
                    return self._batches.give_up(outcome)
                case _:
                    return outcome

    def _with_keys(self, timed_out: bool) -> Next | Rejected | Stop:
        """The careful path: reads the chunk's keys, deletes by those, and then checkpoints."""
        started, cursor, size = time.monotonic(), self._cursor, self._size

        def read(batch: Batch) -> tuple[Chunk, list[Values]] | PlanOutdated:
            nonlocal started
            started = time.monotonic()
            chunk = cursor.chunk(
                batch.tx, batch.table, cursor.position, size.rows, size.most_deleted
            )
            if chunk.tie and self._is_dense(batch):
                return _too_many_ties(chunk)
            return chunk, self._keys(batch, chunk, timed_out)

        def read_more(batch: Batch) -> list[Values]:
            batch.tx.set(enable_seqscan="off")
            return self._keys(batch, chunk, timed_out)

        if not isinstance(first := self._batches.attempt(read), tuple):
            return first
        chunk, keys = first
        if not keys:
            size.adapt(time.monotonic() - started, 0)
        deleted = self._by_keys.delete(keys, cursor.position, timed_out=timed_out)
        while isinstance(deleted, int) and chunk.tie and len(keys) == _MOST_TIED_KEYS:
            if deleted < len(keys) / 2:  # The rows that stay would fill every further round.
                return _too_many_ties(chunk)
            if not isinstance(more := self._batches.attempt(read_more), list):
                return more
            keys = more
            deleted = self._by_keys.delete(keys, cursor.position)
        if not isinstance(deleted, int):
            return deleted
        stop = self._batches.attempt(lambda batch: batch.checkpoint(chunk.end, done=chunk.is_last))
        if stop:
            return stop
        cursor.position = chunk.end
        return Next.DONE if chunk.is_last else Next.GO_ON

    def _keys(self, batch: Batch, chunk: Chunk, timed_out: bool) -> list[Values]:
        # A filter may be what timed out, and an expression what failed. If so, leave them to the
        # statements that take few rows.
        most = _MOST_TIED_KEYS if chunk.tie else None
        unfiltered = timed_out or bool(batch.table.target.expression)
        return self._by_keys.expired_keys(batch, chunk.condition, most=most, unfiltered=unfiltered)

    def _is_dense(self, batch: Batch) -> bool:
        pages = catalog.size(batch.tx, batch.table.oid).pages
        return self._batches.lease.plan.estimated_rows > _DENSE * pages

    def _after_slow_read(self) -> Stop | None:
        plan = self._batches.lease.plan
        if self._size.rows > 1:
            self._size.shrink(1 / 8)
            return None
        if plan.walk == "expiry":
            return PlanOutdated("its index is too slow to search, perhaps for lack of a vacuum")
        return Failure(
            "57014",
            f"Even finding the next row of {plan.label} takes longer than statement_timeout. "
            "Vacuum the table, or raise statement_timeout under [database].",
        )


def _too_many_ties(chunk: Chunk) -> PlanOutdated:
    return PlanOutdated(f"more rows than one batch share the value {chunk.tie}")
