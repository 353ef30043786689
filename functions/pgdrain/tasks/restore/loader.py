"""Loads some batches of one segment, in the caller's transaction, and records what is back."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, NamedTuple

from pgdrain.archive.files import Member
from pgdrain.archive.stage import BAD_VALUE, Rows, Stage, multirange
from pgdrain.control import ranges
from pgdrain.rows.holds import exemptions
from pgdrain.store import Transaction
from pgdrain.tasks.restore import (
    accounts,
    destination,
    fates,
    graphs,
    plain_tables,
    plan,
    restores,
    split_families,
)
from pgdrain.tasks.restore.accounts import Loaded
from pgdrain.tasks.restore.destination import Destination
from pgdrain.tasks.restore.fates import Earlier, Fates
from pgdrain.tasks.restore.plan import Entry, Restore, Segment
from pgdrain.tasks.restore.settling import Settling
from pgdrain.tasks.restore.staging import Part, Staged
from pgdrain.tasks.restore.trigger_writes import Lessons


class Fetched(NamedTuple):
    """A file whose hash has been checked."""

    entry: Entry
    copy: IO[bytes]
    members: list[Member]


class OneAtATime(Exception):
    """These batches must each go back in a transaction of their own."""


class _File(NamedTuple):
    place: int
    rows: Rows
    there: Destination
    record: tuple[str, int, str]
    recorded: set[int]  # lines


@dataclass(frozen=True)
class Loader:
    run_id: int
    restore: Restore
    segment: Segment
    fetched: list[Fetched]
    lessons: Lessons

    def load(self, tx: Transaction, batches: slice, settled: set[int], most_rows: int) -> Loaded:
        """`settled` are the nodes that earlier transactions have dealt with."""
        files = [file for n in range(len(self.fetched)) if (file := self._open(tx, n, batches))]
        # A later batch's row was archived after the triggers of an earlier one had changed it.
        is_replay = any(file.there.reacts and file.there.shape.in_order for file in files)
        if is_replay and batches.stop - batches.start > 1 and not settled:
            raise OneAtATime
        if not self._is_by_key:
            destination.require_fit(file.there for file in files)
        if not settled and self._is_plain(tx, files):
            with suppress(*BAD_VALUE), tx.savepoint():
                return self._copy_straight(tx, files)
        parts = [Part(f.place, Stage(tx, f.place, f.rows, f.there.fit), f.there) for f in files]
        if self.restore.into and (narrow := [part for part in parts if part.stage.misfits]):
            for part in narrow:
                plain_tables.loosen(tx, part.there.name, part.stage.misfit_columns)
            return self.load(tx, batches, settled, most_rows)
        staged = Staged(tx, parts, self.segment.joins)
        return self._settle(staged, files, settled, most_rows, self._has_parts(batches))

    @property
    def _is_by_key(self) -> bool:
        return bool(self.restore.keys or self.segment.source)

    @property
    def _is_whole(self) -> bool:
        return not (self._is_by_key or self.segment.may_be_split)

    def _open(self, tx: Transaction, place: int, batches: slice) -> _File | None:
        entry, copy, members = self.fetched[place]
        if not (rows := Rows.of(entry.shape, copy, members, batches)).lines:
            return None
        there, lines = destination.find(tx, entry, self.restore), rows.lines
        if entry.shape.changed and not (there.changed or self.restore.into or there.fit.mismatches):
            return None  # Its columns are skipped.
        record = self.segment.archive, entry.file.segment, there.record
        spans, done_from = restores.recorded(tx, *record, lines.start, lines.stop)
        if done_from is not None:
            first = sum(one.rows for one in members[:done_from])
            spans.append([max(first, lines.start), lines.stop])
        return _File(place, rows, there, record, {n for span in spans for n in range(*span)})

    def _is_plain(self, tx: Transaction, files: list[_File]) -> bool:
        """Whether COPY can take the rows straight to their tables, which is much quicker."""
        return self._is_whole and all(
            len(there.written) == len(rows.shape.fields)
            and not (there.reacts or there.changed or there.fit.labels or recorded)
            and not accounts.awaits_rows(tx, self.run_id, there)
            for _, rows, there, _, recorded in files
        )

    def _copy_straight(self, tx: Transaction, files: list[_File]) -> Loaded:
        """It fails if a row is there already, or has a parent in a later table."""
        places = {file.there.shape.names: n for n, file in enumerate(files)}
        needs = {
            n: [places.get((one.schema, one.name), n) for one in file.there.shape.parents]
            for n, file in enumerate(files)
        }
        loaded = Loaded()
        for file in (files[n] for group in graphs.in_order(needs, needs) for n in group):
            file.rows.load(tx, file.there.name, (one.name for one in file.there.written))
            lines = file.rows.lines
            restores.record(tx, *file.record, f"{{[{lines.start},{lines.stop})}}")
            loaded.counts[accounts.count_names(file.there)[0]] += len(lines)
        tx.run("SET CONSTRAINTS ALL IMMEDIATE")
        return loaded

    def _settle(
        self, staged: Staged, files: list[_File], settled: set[int], most_rows: int, has_parts: bool
    ) -> Loaded:
        tx, loaded = staged.tx, Loaded()
        earlier = self._earlier(staged, has_parts)
        wanted = {node for part in staged.parts for node in part.nodes}
        asked_for = {*self._find_keys(staged, loaded), *earlier.asked_for}
        asked_for |= graphs.reached(asked_for, staged.children, wanted) if asked_for else set()
        if self._is_by_key:
            if not (wanted := asked_for):
                return loaded
            destination.require_fit(part.there for part in staged.parts)
        each = list(zip(staged.parts, files, strict=True))
        recorded = {part.base + line for part, file in each for line in file.recorded}
        fate = Fates(staged, wanted, recorded, earlier, self._is_whole)
        fate.leave_out(settled)
        reacts, started = any(part.there.reacts for part in staged.parts), time.monotonic()
        # A row of `keys` is exempt itself, and yet its later parts' triggers may count in it.
        is_guarded = reacts and not earlier.asked_for and exemptions.may_be_any(tx)
        settling = Settling(staged, fate, self.lessons, is_guarded)
        is_slow = reacts or bool(staged.changes)
        settling.run(None if self._is_searching else most_rows if is_slow else len(wanted))
        if is_slow and not self._is_searching:
            loaded.rows, loaded.seconds = len(fate.put), time.monotonic() - started
        fate.wanted -= settling.later
        loaded.settled = settled | fate.wanted if settling.later else None
        if self.segment.may_be_split or self.restore.with_parts:
            split_families.remember(staged, self.run_id, fate, asked_for, recorded)
        for part, file in each:
            restores.record(tx, *file.record, multirange(put := part.lines(fate.put)))
            accounts.unblock(tx, self.run_id, part, put)
            loaded.count(part, fate, settling.changed)
            loaded.list_blocked(tx, part, fate, self.fetched[part.place].entry.file.path)
        return loaded

    @property
    def _is_searching(self) -> bool:
        return bool(self.restore.keys or self.restore.split)

    def _earlier(self, staged: Staged, has_parts: bool) -> Earlier:
        if (self._is_searching or has_parts) and restores.has_parents(staged.tx, self.run_id):
            split_families.forget_replaced(staged, self.run_id)
            if has_parts:
                return split_families.look_back(staged, self.run_id, self.restore.into)
        return Earlier(set(), set(), set(), set())

    def _find_keys(self, staged: Staged, loaded: Loaded) -> Iterable[int]:
        """The rows that are asked for, or whose parts lie in earlier runs."""
        if not self.restore.keys:
            split = () if self.segment.source else self.restore.split
            return fates.with_keys(staged, dict(enumerate(split))).values()
        missing = plan.missing_keys(self.restore, ranges.tally(staged.tx, self.run_id).others)
        found = fates.with_keys(staged, missing)
        loaded.counts.update(map(plan.found_key, found))
        return found.values()

    def _has_parts(self, batches: slice) -> bool:
        """Whether one of these batches took only children."""
        own = [one.members[batches] for one in self.fetched if one.entry.shape.is_own]
        each = zip(*own, strict=False)
        return self.segment.may_be_split and not (own and all(any(m.rows for m in b) for b in each))
