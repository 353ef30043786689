"""Works through one leased range of a restore: loads its rows, and records what is back.

A checkpoint is a segment's place in the plan, and how many of its batches are left. The batches go
back from the last to the first, so that no row comes before one that it refers to.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import accumulate, takewhile, zip_longest
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import msgspec
import psycopg
from psycopg import errors

from pgdrain.archive import files
from pgdrain.archive.files import Member
from pgdrain.archive.manifest import Damaged, Table
from pgdrain.config.stored import stored_plan
from pgdrain.control import leases, ranges
from pgdrain.control.tally import NOTHING, Tally
from pgdrain.engine.batches.batcher import Batch, Rejected
from pgdrain.engine.batches.halving import Halving, Part
from pgdrain.engine.batches.range_batcher import RangeBatcher
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Failure, LeaseLost
from pgdrain.engine.rules import Rules
from pgdrain.rows.holds import exemptions
from pgdrain.store import Transaction, brief
from pgdrain.tasks.restore import destination, restores, staging
from pgdrain.tasks.restore.plan import Plan, Restore, Segment, missing_keys

_TARGET_SECONDS = 0.25  # An INSERT keeps nobody waiting, so a batch may be longer than a drain's.
_FIRST_BYTES, _MOST_ROWS = 2**20, 10**6
_WAL_FOR_A_BYTE = 2
_SETTINGS = {"statement_timeout": "'2min'", "array_nulls": "on", "xmloption": "content"}
_CURES = {
    "23503": "A row that they refer to is gone. Put that back first",
    "23505": "Another row has the same value. Change that row",
    "42501": "Grant that privilege to pgdrain's role",
}


class Fetched(NamedTuple):
    """A file whose hash has been checked."""

    table: Table
    copy: IO[bytes]
    members: list[Member]


@dataclass(frozen=True)
class Loader:
    run_id: int
    restore: Restore
    plan: Plan
    segment: Segment
    files: list[Fetched]

    def load(
        self, tx: Transaction, first: int, end: int, may_copy: bool
    ) -> tuple[int, Counter[str]]:
        """Takes the archived batches from `first` to before `end`, or only the later of them.

        Returns the first that it took, and its counts.
        """
        restore, manifest = self.restore, self.segment.manifest
        file = manifest.id, self.segment.files[0][1].segment
        places = [destination.find(tx, f.table, restore.into, self.plan.tables) for f in self.files]
        done_from = {
            there.table.oid: restores.done_from(tx, *file, there.table.oid)
            for one, there in zip(self.files, places, strict=True)
            if not (there.has_key(one.table) or restore.keys)
        }
        first = max([first, *(batch for batch in done_from.values() if batch < end)])
        parts = []
        for place, ((table, copy, members), there) in enumerate(
            zip(self.files, places, strict=True)
        ):
            is_back = done_from.get(there.table.oid, end) <= first and not self._follows(table)
            parts.append(staging.Part(table, there, copy, members[first:end], place, is_back))
        may_be_split = manifest.split_families
        if may_copy and not may_be_split and staging.can_copy_straight(parts, restore):
            counts = staging.copy_straight(tx, parts)
        else:
            has_parts = may_be_split and self._has_parts(first, end)
            counts = staging.Staged(tx, parts, restore, self.run_id).load(may_be_split, has_parts)
        tx.run("SET CONSTRAINTS ALL IMMEDIATE")
        for oid in done_from:
            restores.note_done_from(tx, *file, oid, first)
        return first, counts

    def _follows(self, table: Table) -> bool:
        """Whether its rows' parents tell that they are back. That is surer than the record."""
        joined = [join.table for join in self.restore.joins]
        return bool(table.parents or table.names in joined) and not self.restore.into

    def _has_parts(self, first: int, end: int) -> bool:
        """Whether one of these batches took only children."""
        own = [one.members for one in self.files if one.table.is_own]
        return not all(
            any(member.csv_bytes for members in own for member in members[batch : batch + 1])
            for batch in range(first, end)
        )


def work(turn: Turn, restore: Restore) -> None:
    lease, plan = turn.lease, stored_plan(Plan, turn.lease.target)
    place, left = msgspec.convert(lease.position, tuple[int, int | None])
    end, segments = msgspec.convert(lease.hi, int), plan.segments
    batcher = RangeBatcher[Batch](turn, None, 0, **_SETTINGS)
    batcher.rows_faults = ("",)  # Whatever the error is, the batches before its own go back.
    for at in range(place, end):
        with _fetched(turn, restore.sources[segments[at].source], segments[at]) as fetched:
            loader = Loader(lease.run_id, restore, plan, segments[at], fetched)
            batches = _Batches(batcher, loader, at)
            if batches.load(left if at == place else None, is_last=at + 1 == end):
                return


@contextmanager
def _fetched(turn: Turn, location: str, segment: Segment) -> Iterator[list[Fetched]]:
    with ExitStack() as stack:
        fetched = []
        for table, file in segment.files:
            copy = stack.enter_context(TemporaryFile())
            fetched.append(Fetched(table, copy, files.fetch(location, file, copy)))
            if not turn.db.once(leases.renew, turn.lease):
                raise LeaseLost
        yield fetched


class _Batches(Halving[Batch, int]):
    """Its items are one segment's archived batches. None is cut, for each holds whole families."""

    def __init__(self, batcher: RangeBatcher[Batch], loader: Loader, place: int) -> None:
        self._loader, self._restore, self._plan = loader, loader.restore, loader.plan
        self._bytes = [  # of CSV, in each
            sum(member.csv_bytes for member in members if member)
            for members in zip_longest(*(one.members for one in loader.files))
        ]
        if not self._bytes:
            raise Damaged(f"The files of segment {place} are empty. Put good copies back.")
        rows = sum(file.rows for _, file in loader.segment.files)
        self._row_bytes = max(sum(self._bytes) / max(rows, 1), 1)
        batcher.pacer.size = BatchSize(
            Rules(batch_rows=_MOST_ROWS),
            _FIRST_BYTES / self._row_bytes,
            wal_bytes=_WAL_FOR_A_BYTE * self._row_bytes,
            seconds=_TARGET_SECONDS,
        )
        self._place = place
        self._may_copy_straight, self._is_last, self._is_done = True, False, False
        super().__init__(batcher)

    def load(self, left: int | None, is_last: bool) -> bool:
        """Says whether that has ended the range."""
        self._is_last = is_last
        self.through(range(len(self._bytes) if left is None else left)[::-1])
        return self._is_done

    def fitting(self, items: Sequence[int], start: int) -> int:
        sizes = accumulate(self._bytes[batch] for batch in items[start:])
        most = self.size.rows * self._row_bytes
        return max(sum(1 for _ in takewhile(lambda size: size <= most, sizes)), 1)

    def act(self, batch: Batch, part: Part[int]) -> None:
        first, end, tally = part.items[-1], part.items[0] + 1, NOTHING
        while end > first:
            end, counts = self._loader.load(batch.tx, first, end, self._may_copy_straight)
            tally += Tally(0, +counts)
        self._is_done = not first and self._ends_the_range(batch.tx, tally)
        position = (self._place, first) if first else (self._place + 1, None)
        batch.checkpoint(position, tally, done=self._is_done)

    def attempt(self, part: Part[int]) -> None:
        try:
            super().attempt(part)
        except Rejected as rejected:
            if not (isinstance(rejected.error, errors.UniqueViolation) and self._may_copy_straight):
                raise
            self._may_copy_straight = False
            super().attempt(part)

    def blame(self, item: int, rejected: Rejected) -> None:
        if rejected.is_about_a_lock:
            raise self._batcher.give_up(rejected)
        raise _failure(rejected.error, self._restore)

    def _ends_the_range(self, tx: Transaction, tally: Tally) -> bool:
        """After a segment. Only keys have several runs, and the search stops once all are found."""
        restore, run_id = self._restore, self._loader.run_id
        this, *later = self._plan.segments[self._place : self._place + 2]
        if not self._is_last and later[0].source == this.source:
            return False
        missing = missing_keys(restore, (ranges.tally(tx, run_id) + tally).others)
        if missing and not self._is_last:
            return False
        restores.forget_parents(tx, run_id)
        keys = [key for key in restore.keys if key not in missing]
        found = {value for key in keys for value in (*key, restores.as_one(key))}
        if needless := [id for id, value in self._plan.exemptions if value not in found]:
            exemptions.remove(tx, needless, "pgdrain", "The archive does not have that key.")
        return True


def _failure(error: psycopg.Error, restore: Restore) -> Failure:
    state = error.sqlstate or type(error).__name__
    cure = _CURES.get(state, "Change the table so that it takes them")
    if state == "23514" and not error.diag.constraint_name:
        cure = "Create the partition that they belong in"
    if state == "23503" and restore.keys:
        cure += ", or restore the whole run"
    cure += "" if restore.into else ", or restore with --into SCHEMA"
    is_final = state.startswith(("22", "23", "42", "P0"))
    return Failure(state, f"Some rows cannot be put back: {brief(error)} {cure}.", is_final)
