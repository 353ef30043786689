"""The usual batch: the server checks, acts, checkpoints and commits in one call.

Small batches are kind to the application, and cost little if several share one round trip.
"""

import time
from itertools import takewhile
from statistics import fmean

import psycopg

from pgdrain.control import batches as server
from pgdrain.control import meter
from pgdrain.control.meter import Measured
from pgdrain.engine.batches.batcher import Rejected
from pgdrain.engine.batches.range_batcher import stop_for
from pgdrain.engine.batches.sizing import TRIP_SECONDS
from pgdrain.engine.endings import LeaseLost
from pgdrain.monitoring.views import Waiter
from pgdrain.rows.walks import Chunk
from pgdrain.store import Transaction, call, run_with_next
from pgdrain.tasks.drain.working.chunks import Chunks, Next
from pgdrain.tasks.drain.working.table_batcher import Known, TableBatcher


class OnServer:
    def __init__(self, batcher: TableBatcher, chunks: Chunks) -> None:
        self._batcher, self._size, self._chunks = batcher, batcher.size, chunks

    def trip(self) -> Next:
        """Sends the next batch or batches."""
        batcher, expected = self._batcher, self._chunks.expected
        if not (known := batcher.table_lock.known):
            return batcher.attempt(lambda batch: Next.GO_ON)  # Every batch looks the table up.
        if known.table.needs_a_look:
            return Next.BY_KEYS
        batcher.before_batch(expected)
        started, chunks = time.monotonic(), []
        try:
            with batcher.transaction() as tx:
                meter.begin(tx, known.relids)
                if self._chunks.walk.uses_index:  # Without its index, the search would read it all.
                    check = call(server.require_table_version, known.relids, known.version)
                    run_with_next(tx, check)
                chunks = self._chunks.for_a_trip(tx, known.table, batcher.position)
                ran, measured = self._send(tx, known, chunks) if chunks else ([], Measured())
        except psycopg.Error as error:
            batcher.note_duration(seconds := time.monotonic() - started)
            batcher.throttle.after_batch(expected if chunks else 0, seconds, Measured())
            self._recover(batcher.rejected(error), known, may_have_moved=len(chunks) > 1)
            return Next.GO_ON
        done = list(takewhile(lambda one: one.outcome is server.Outcome.OK, ran))
        changed = sum(one.tally.total for one in done)
        committing = max(measured.seconds - sum(one.seconds for one in done), 0)
        measured = Measured(len(done), committing, measured.bytes_read)
        batcher.throttle.after_batch(changed, time.monotonic() - started, measured)
        if any(one.outcome is server.Outcome.NO_TURN for one in ran):
            batcher.throttle.missed_its_turn()
        if not done:
            return self._instead(ran[0]) if ran else Next.BY_KEYS
        self._learn(done, last := chunks[len(done) - 1])
        return Next.DONE if last.is_last else Next.GO_ON

    def _send(
        self, tx: Transaction, known: Known, chunks: list[Chunk]
    ) -> tuple[list[server.Ran], Measured]:
        batcher, lease = self._batcher, self._batcher.lease
        max_lock_wait, most = batcher.limits.max_lock_wait.seconds, self._size.most_changed
        starts = [batcher.position, *(chunk.end for chunk in chunks)]
        calls = [
            call(
                server.run,
                lease,
                takes_turns=self._size.pace.takes_turns,
                lock_table=known.lock,
                relids=known.relids,
                version=known.version,
                start=starts[n],
                finish=chunk.end,
                is_last=chunk.is_last,
                weigh=self._chunks.weigh(known.table, chunk),
                act=batcher.action.bounded(known.table, chunk.condition, most),
                tallies=batcher.action.tallies,
                most_rows=most,
                has_triggers=known.table.has_triggers,
                max_lock_wait=max_lock_wait,
                # So a batch that was slow enough to delay the application is the last of its trip.
                within=min(TRIP_SECONDS, max_lock_wait) if n else None,
            )
            for n, chunk in enumerate(chunks)
        ]
        return meter.commit_each(tx, known.relids, calls)

    def _learn(self, done: list[server.Ran], last: Chunk) -> None:
        batcher, size, final = self._batcher, self._size, done[-1]
        batcher.note_committed(last.end, final.checkpoint_at, sum(one.deleted for one in done))
        for one in done:
            batcher.note_duration(one.seconds)
        self._chunks.walk.note(size.rows, max(one.deleted for one in done))
        self._chunks.expected = final.tally.total
        full = done[:-1] if last.is_last else done
        size.adapt(
            fmean(one.seconds for one in full or done),
            fmean(one.tally.total for one in full or done),
            None if final.wal_bytes is None else fmean(one.wal_bytes or 0 for one in full or done),
            was_full=bool(full),
        )
        waiter = Waiter(final.waiter_pid, final.waiter_seconds or 0) if final.waiter_pid else None
        batcher.note_waiter(waiter, final.was_waiting)

    def _instead(self, ran: server.Ran) -> Next:
        if ran.outcome is server.Outcome.TABLE_CHANGED:
            self._batcher.table_lock.known = None
        elif ran.outcome is server.Outcome.TOO_HEAVY:
            self._chunks.lighten(ran.weight)
        elif ran.outcome is not server.Outcome.NO_TURN:
            raise stop_for(ran.outcome)
        return Next.GO_ON

    def _recover(self, rejected: Rejected, known: Known, may_have_moved: bool) -> None:
        """Raises `rejected`, unless the same way is worth another try."""
        batcher, lease = self._batcher, self._batcher.lease
        if may_have_moved:  # The batches before the one that failed have committed.
            if not (now := batcher.db.once(server.standing, lease)):
                raise LeaseLost
            batcher.note_committed(now.position, now.checkpoint_at, now.rows - batcher.own_rows)
        if rejected.error.sqlstate == server.TOO_MANY_ROWS:
            self._chunks.walk.note(self._size.rows, int(rejected.error.diag.message_detail or 0))
            self._size.shrink()
            return
        if not (rejected.is_timeout or rejected.is_about_a_row):
            # A change to the table can cause all sorts of errors. Looking it up tells which it was.
            batcher.table_lock.known = None
            batcher.attempt(lambda batch: None)
        if batcher.table_lock.known == known:
            raise rejected
