"""Works through one leased range of a restore.

A segment's batches go back from the last to the first, so that no row comes before one that it
refers to.
"""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import accumulate, takewhile, zip_longest
from tempfile import TemporaryFile

import msgspec

from pgdrain.archive import files, stage
from pgdrain.archive.manifest import Damaged
from pgdrain.config.stored import stored_plan
from pgdrain.control import blocked_rows, leases, ranges
from pgdrain.control.tally import Tally
from pgdrain.engine.batches.batcher import Batch, Rejected
from pgdrain.engine.batches.range_batcher import RangeBatcher
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Failure, LeaseLost, Wait
from pgdrain.engine.rules import Rules
from pgdrain.rows.holds import exemptions
from pgdrain.rows.schemas import search_path
from pgdrain.store import Transaction
from pgdrain.tasks.restore import restores
from pgdrain.tasks.restore.accounts import Loaded
from pgdrain.tasks.restore.destination import OR_INTO
from pgdrain.tasks.restore.loader import Fetched, Loader, OneAtATime
from pgdrain.tasks.restore.plan import Restore, Segment, Target, missing_keys
from pgdrain.tasks.restore.trigger_writes import Lessons

_TARGET_SECONDS = 0.25  # An INSERT keeps nobody waiting, so a batch may be longer than a drain's.
_FIRST_BYTES, _MOST_ROWS = 2**20, 10**6
_FIRST_ROWS_UNDER_TRIGGERS, _FASTEST_GROWTH = 200, 10
_WAL_FOR_A_BYTE = 2


class Position(msgspec.Struct, frozen=True, array_like=True):
    place: int  # of the segment
    left: int | None = None  # of its batches
    # If the batches from `first` on have been begun, these spans of their nodes are done with.
    first: int = 0
    settled: tuple[tuple[int, int], ...] = ()


class Range:
    def __init__(self, turn: Turn, restore: Restore) -> None:
        self._turn, self._restore, self._run_id = turn, restore, turn.lease.run_id
        self._at, self._end = msgspec.convert(turn.lease.position, Position), turn.lease.hi
        self._batcher = RangeBatcher[Batch](turn, None, 0, **stage.SETTINGS)
        self._lessons, self._is_done = Lessons(), False
        self._rows_under_triggers, self._most_staged = _FIRST_ROWS_UNDER_TRIGGERS, _MOST_ROWS

    def work(self) -> None:
        while not self._is_done:
            segment = self._turn.db.once(self._segment, self._at.place)
            path = search_path(self._turn.lease.search_path, segment.tenant)
            self._batcher.settings["search_path"] = path
            with self._fetched(segment) as fetched:
                self._load(Loader(self._run_id, self._restore, segment, fetched, self._lessons))

    def _segment(self, tx: Transaction, place: int) -> Segment:
        return stored_plan(Segment, restores.segment(tx, self._run_id, place))

    @contextmanager
    def _fetched(self, segment: Segment) -> Iterator[list[Fetched]]:
        with ExitStack() as stack:
            fetched = []
            for entry in segment.entries:
                copy = stack.enter_context(TemporaryFile())
                members = files.fetch(self._restore.sources[segment.source], entry.file, copy)
                fetched.append(Fetched(entry, copy, members))
                if not self._turn.db.once(leases.renew, self._turn.lease):
                    raise LeaseLost
            yield fetched

    def _load(self, loader: Loader) -> None:
        batcher, place = self._batcher, self._at.place
        each = zip_longest(*(one.members for one in loader.fetched))
        rows = [sum(member.rows for member in members if member) for members in each]
        if not rows:
            raise Damaged(f"The files of segment {place} are empty. Put good copies back.")
        row_bytes = sum(m.csv_bytes for one in loader.fetched for m in one.members) / sum(rows)
        batcher.pacer.size = size = BatchSize(
            Rules(batch_rows=_MOST_ROWS),
            _FIRST_BYTES / row_bytes,
            wal_bytes=_WAL_FOR_A_BYTE * row_bytes,
            seconds=_TARGET_SECONDS,
        )
        may_join = True
        while self._at.place == place and not self._is_done:
            end = len(rows) if self._at.left is None else self._at.left
            most = min(size.rows, self._most_staged) * may_join
            fitting = len([*takewhile(most.__ge__, accumulate(reversed(rows[:end])))])
            batches = slice(self._at.first if self._at.settled else end - max(fitting, 1), end)
            try:
                self._at, self._is_done, seconds = batcher.attempt(
                    partial(self._batch, loader, batches)
                )
            except OneAtATime:
                may_join = False
            except Rejected as rejected:
                if not (rejected.is_timeout and (fitting > 1 or self._rows_under_triggers > 1)):
                    raise _final_if_no_retry_helps(batcher.give_up(rejected)) from None
                size.shrink(1 / 8)
                self._rows_under_triggers = max(self._rows_under_triggers // 8, 1)
            else:
                size.adapt(seconds, sum(rows[batches]))

    def _batch(self, loader: Loader, some: slice, batch: Batch) -> tuple[Position, bool, float]:
        started, at = time.monotonic(), self._at
        settled = {node for span in at.settled for node in range(*span)}
        loaded = loader.load(batch.tx, some, settled, self._rows_under_triggers)
        seconds, tally = time.monotonic() - started, Tally(0, +loaded.counts)
        self._learn(loaded, seconds)
        self._block(batch.tx, loaded)
        if loaded.settled is not None:
            at = Position(at.place, some.stop, some.start, tuple(stage.spans(loaded.settled)))
        else:
            at = Position(at.place, some.start) if some.start else Position(at.place + 1)
        is_done = at.left is None and self._ends_here(batch.tx, loader.segment, at.place, tally)
        batch.checkpoint(msgspec.to_builtins(at), tally, done=is_done)
        return at, is_done, seconds

    def _learn(self, loaded: Loaded, seconds: float) -> None:
        """Staging locks none of the user's rows, but is done again for each part of a batch.

        So batches are joined only as far as one transaction can put their rows back.
        """
        if loaded.rows:
            target = min(max(_TARGET_SECONDS, seconds - loaded.seconds), 2 * _TARGET_SECONDS)
            most = _FASTEST_GROWTH * self._rows_under_triggers
            self._most_staged = self._rows_under_triggers = max(
                int(min(loaded.rows * target / loaded.seconds, most)), 1
            )

    def _block(self, tx: Transaction, loaded: Loaded) -> None:
        range_id, most = self._turn.lease.range_id, self._restore.max_blocked_rows
        for table, rows in loaded.blocked.items():
            distinct = list({tuple(one.key): one for one in rows}.values())
            blocked_rows.add(tx, self._run_id, table, range_id, distinct)
            if blocked_rows.count_in_range(tx, range_id) > most:
                said = f"Over {most:,} rows cannot be put back. The last one: {rows[-1].reason}"
                raise Failure("blocked", f"{said} Mend that, or {OR_INTO}.", is_final=True)

    def _ends_here(self, tx: Transaction, last: Segment, place: int, tally: Tally) -> bool:
        """After a segment. Earlier runs are read only while they can have something to add."""
        restore, is_last = self._restore, place == self._end
        if not (restore.keys or restore.split):
            return is_last
        if not is_last and (source := self._segment(tx, place).source) == last.source:
            return False
        missing = missing_keys(restore, (ranges.tally(tx, self._run_id) + tally).others)
        if not is_last:
            may_have_parts = source < restore.with_parts
            if missing or (may_have_parts and restores.has_parents(tx, self._run_id, True)):
                return False
        keys = [key for key in restore.keys if key not in missing.values()]
        found = {value for key in keys for value in (*key, restores.as_one(key))}
        placed = stored_plan(Target, self._turn.lease.target).exemptions
        if needless := [id for id, value in placed if value not in found]:
            exemptions.remove(tx, needless, "pgdrain", "The archive does not have that key.")
        return True


def _final_if_no_retry_helps(ending: Wait | Failure) -> Wait | Failure:
    if isinstance(ending, Failure) and ending.error_class.startswith("42"):
        ending.is_final = True
    return ending
