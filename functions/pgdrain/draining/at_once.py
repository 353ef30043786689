"""The usual batch: the server checks, acts, checkpoints and commits in one call.

Small batches are kind to the application, and cost little if several share one round trip.
"""

import time
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from statistics import fmean

import psycopg
from psycopg import sql

from pgdrain.control import batches as server
from pgdrain.control.batches import Outcome, Ran
from pgdrain.control.claims import Held
from pgdrain.draining.batch import STOPS, Batches
from pgdrain.draining.outcomes import Rejected, Stop
from pgdrain.draining.sizing import TRIP_SECONDS
from pgdrain.draining.table_lock import Known
from pgdrain.monitoring.views import Waiter
from pgdrain.runs.endings import LeaseLost
from pgdrain.store import Transaction, call, commit_each, run_with_next
from pgdrain.tables.plan import Position
from pgdrain.tables.table import Table
from pgdrain.tables.walks import Chunk, Walk


class Next(Enum):
    GO_ON = auto()
    BY_KEYS = auto()  # One statement cannot do the next chunk.
    DONE = auto()


@dataclass
class Cursor:
    """Where a worker stands in its range."""

    walk: Walk
    position: Position
    hi: Position

    def chunk(self, tx: Transaction, table: Table, after: Position, rows: int, most: int) -> Chunk:
        if self.walk.uses_index:  # Stale statistics must not turn a batch into a full scan.
            tx.set(enable_seqscan="off")
        return self.walk.chunk(tx, table, after, self.hi, rows, min(4 * rows, most))


class AtOnce:
    def __init__(self, batches: Batches, cursor: Cursor) -> None:
        self._batches, self._size, self._cursor = batches, batches.size, cursor
        self._expected = min(self._size.rows, self._size.most_deleted)

    def trip(self) -> Next | Rejected | Stop:
        """Sends the next batch or batches, and moves the cursor past those that commit."""
        batches = self._batches
        if not (known := batches.table_lock.known):
            return batches.attempt(lambda batch: Next.GO_ON)  # Every batch looks the table up.
        if known.table.needs_a_look:
            return Next.BY_KEYS
        if stop := batches.throttle.before_batch(self._expected):
            return stop
        started, chunks = time.monotonic(), []
        try:
            with batches.transaction(known) as tx:
                if self._cursor.walk.uses_index:  # Without its index, the search would read it all.
                    check = call(server.require_table_version, known.relids, known.version)
                    run_with_next(tx, check)
                chunks = self._chunks(tx, known.table)
                ran = self._send(tx, known, chunks) if chunks else []
        except psycopg.Error as error:
            batches.note_duration(seconds := time.monotonic() - started)
            batches.throttle.after_batch(self._expected if chunks else 0, seconds)
            return self._after_an_error(
                Rejected(error, batches.lease.target), known, may_have_moved=len(chunks) > 1
            )
        done = list(takewhile(lambda one: one.outcome is Outcome.OK, ran))
        batches.throttle.after_batch(sum(one.total for one in done), time.monotonic() - started)
        if not done:
            return self._instead(ran[0]) if ran else Next.BY_KEYS
        self._learn(done, last := chunks[len(done) - 1])
        if any(one.outcome is Outcome.NO_TURN for one in ran):
            batches.throttle.missed_its_turn()
        return Next.DONE if last.is_last else Next.GO_ON

    def _chunks(self, tx: Transaction, table: Table) -> list[Chunk]:
        """Empty if more rows than fit a batch share the next value."""
        cursor, size = self._cursor, self._size
        chunks = [cursor.chunk(tx, table, cursor.position, size.rows, size.most_deleted)]
        # Each chunk of a walk over an index takes a query, so more of them would save nothing.
        while not (cursor.walk.uses_index or chunks[-1].is_last or len(chunks) >= size.in_a_trip):
            chunks.append(cursor.chunk(tx, table, chunks[-1].end, size.rows, size.most_deleted))
        return [] if chunks[0].tie else chunks

    def _send(self, tx: Transaction, known: Known, chunks: list[Chunk]) -> list[Ran]:
        batches, lease = self._batches, self._batches.lease
        max_lock_wait, most = batches.limits.max_lock_wait.seconds, self._size.most_deleted
        starts = [self._cursor.position, *(chunk.end for chunk in chunks)]
        calls = [
            call(
                server.run,
                lease.range_id,
                lease.token,
                lease.seconds,
                takes_turns=self._size.pace.takes_turns,
                lock_table=known.lock,
                relids=known.relids,
                version=known.version,
                start=starts[n],
                finish=chunk.end,
                is_last=chunk.is_last,
                weigh=self._weigh(tx, known.table, chunk),
                act=tx.render(batches.action.bounded(known.table, chunk.condition, most)),
                tallies=batches.action.tallies,
                most_rows=most,
                has_triggers=known.table.has_triggers,
                max_lock_wait=max_lock_wait,
                # So a batch that was slow enough to delay the application is the last of its trip.
                within=min(TRIP_SECONDS, max_lock_wait) if n else None,
            )
            for n, chunk in enumerate(chunks)
        ]
        return commit_each(tx, calls)

    def _weigh(self, tx: Transaction, table: Table, chunk: Chunk) -> str | None:
        """A query for how many times too large the chunk is, where its size cannot tell."""
        size, shares = self._size, []
        if size.rows > size.most_deleted:  # Under a rate limit, a chunk grows long over live rows.
            shares.append(sql.SQL("count(*)::float / {}").format(size.most_deleted))
        if table.toasted and size.rows > 1:
            stored = table.stored_bytes()
            shares.append(sql.SQL("sum({})::float / {}").format(stored, 2 * size.pace.wal_bytes))
        if not shares:
            return None
        largest = sql.SQL("greatest({})").format(sql.SQL(", ").join(shares))
        return tx.render(table.select(largest, table.expired(chunk.condition)))

    def _learn(self, done: list[Ran], last: Chunk) -> None:
        batches, size, final = self._batches, self._size, done[-1]
        for one in done:
            batches.note_committed(Held(one.checkpoint_at), one.deleted)
            batches.note_duration(one.seconds)
        self._cursor.walk.note(size.rows, max(one.deleted for one in done))
        self._cursor.position, self._expected = last.end, final.total
        full = done[:-1] if last.is_last else done
        size.adapt(
            fmean(one.seconds for one in full or done),
            fmean(one.total for one in full or done),
            None if final.wal_bytes is None else fmean(one.wal_bytes or 0 for one in full or done),
            was_full=bool(full),
        )
        waiter = Waiter(final.waiter_pid, final.waiter_seconds or 0) if final.waiter_pid else None
        batches.note_waiter(waiter, final.was_waiting)

    def _instead(self, ran: Ran) -> Next | Stop:
        if ran.outcome is Outcome.NO_TURN:
            self._batches.throttle.missed_its_turn()
        elif ran.outcome is Outcome.TABLE_CHANGED:
            self._batches.table_lock.known = None
        elif ran.outcome is Outcome.TOO_HEAVY:
            self._size.shrink(max(1 / 16, min(1 / 2, 1 / ran.weight)))
        else:
            return STOPS[ran.outcome]
        return Next.GO_ON

    def _after_an_error(
        self, rejected: Rejected, known: Known, may_have_moved: bool
    ) -> Next | Rejected | Stop:
        batches, lease = self._batches, self._batches.lease
        if may_have_moved:  # The batches before the one that failed have committed.
            with batches.db.transaction() as tx:
                if not (now := server.standing(tx, lease.range_id, lease.token)):
                    return LeaseLost()
            self._cursor.position = now.position
            batches.note_committed(Held(now.checkpoint_at), now.rows_deleted - batches.rows_deleted)
        if rejected.error.sqlstate == server.TOO_MANY_ROWS:
            self._cursor.walk.note(self._size.rows, int(rejected.error.diag.message_detail or 0))
            self._size.shrink()
            return Next.GO_ON
        if rejected.is_timeout or rejected.is_about_a_row:
            return rejected
        # A change to the table can cause all sorts of errors. Looking it up tells what happened.
        batches.table_lock.known = None
        looked = batches.attempt(lambda batch: Next.GO_ON)
        return rejected if looked is Next.GO_ON and batches.table_lock.known == known else looked
