"""Loads some batches of one segment, in the caller's transaction, and records what is back."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, NamedTuple

from pgdrain.archive.files import Member
from pgdrain.archive.stage import BAD_VALUE, LINE, Rows, Stage, multirange
from pgdrain.control import blocked_rows, ranges
from pgdrain.engine.batches.hold_guard import Guard
from pgdrain.rows.holds import exemptions
from pgdrain.store import Transaction, listed, quoted
from pgdrain.tasks.restore import (
    destination,
    fates,
    graphs,
    plain_tables,
    plan,
    restores,
    split_families,
)
from pgdrain.tasks.restore.destination import Destination
from pgdrain.tasks.restore.fates import Fates
from pgdrain.tasks.restore.plan import Entry, Restore, Segment
from pgdrain.tasks.restore.settling import Settling
from pgdrain.tasks.restore.staging import Part, Staged


class Fetched(NamedTuple):
    """A file whose hash has been checked."""

    entry: Entry
    copy: IO[bytes]
    members: list[Member]


@dataclass
class Loaded:
    counts: Counter[str] = field(default_factory=Counter)
    blocked: dict[int, list[blocked_rows.New]] = field(default_factory=dict)  # by table
    settled: set[int] | None = None  # the nodes that are done with, if others are left for later
    rows: int = 0  # that set off triggers
    seconds: float = 0  # that those took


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
    guard: Guard

    def load(self, tx: Transaction, batches: slice, settled: set[int], most_rows: int) -> Loaded:
        """`settled` are the nodes that earlier transactions have dealt with."""
        files = [file for n in range(len(self.fetched)) if (file := self._open(tx, n, batches))]
        # A later batch's row was archived after the triggers of an earlier one had changed it.
        is_replay = any(file.there.reacts and file.there.shape.in_order for file in files)
        if is_replay and batches.stop - batches.start > 1 and not settled:
            raise OneAtATime
        if not self._is_by_key:
            destination.require_fit(file.there for file in files)
        if not settled and self._is_plain(files):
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
            spans.append(
                [max(sum(one.rows for one in members[:done_from]), lines.start), lines.stop]
            )
        return _File(place, rows, there, record, {n for span in spans for n in range(*span)})

    def _is_plain(self, files: list[_File]) -> bool:
        """Whether COPY can take the rows straight to their tables, which is much quicker."""
        return not (self._is_by_key or self.segment.may_be_split) and all(
            len(there.written) == len(rows.shape.fields)
            and not (there.reacts or there.changed or there.fit.labels or recorded)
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
            loaded.counts[_count_names(file.there)[0]] += len(lines)
        tx.run("SET CONSTRAINTS ALL IMMEDIATE")
        return loaded

    def _settle(
        self, staged: Staged, files: list[_File], settled: set[int], most_rows: int, has_parts: bool
    ) -> Loaded:
        tx, restore, loaded = staged.tx, self.restore, Loaded()
        earlier, is_searching = split_families.nothing(), bool(restore.keys or restore.split)
        if (is_searching or has_parts) and restores.has_parents(tx, self.run_id):
            split_families.forget_replaced(staged, self.run_id)
            earlier = (
                split_families.look_back(staged, self.run_id, restore.into)
                if has_parts
                else earlier
            )
        keys = {} if self.segment.source else dict(enumerate(restore.split))
        if restore.keys:
            keys = plan.missing_keys(restore, ranges.tally(tx, self.run_id).others)
        found = fates.with_keys(staged, keys)
        loaded.counts.update(map(plan.found_key, found if restore.keys else ()))
        wanted = {node for part in staged.parts for node in part.nodes}
        if asked_for := {*found.values(), *earlier.asked_for}:
            asked_for |= graphs.reached(asked_for, staged.children, wanted)
        if self._is_by_key:
            if not (wanted := asked_for):
                return loaded
            destination.require_fit(part.there for part in staged.parts)
        each = zip(staged.parts, files, strict=True)
        recorded = {part.base + line for part, file in each for line in file.recorded}
        fate = Fates(staged, wanted, recorded, earlier)
        fate.leave_out(settled)
        reacts = any(part.there.reacts for part in staged.parts)
        # A row of `keys` is exempt itself, and yet its later parts' triggers may count in it.
        is_guarded = reacts and not earlier.asked_for and exemptions.may_be_any(tx)
        settling, started = (
            Settling(staged, fate, self.guard if is_guarded else None),
            time.monotonic(),
        )
        settling.run(
            None if is_searching else most_rows if reacts or staged.changes else len(wanted)
        )
        if reacts or staged.changes:
            loaded.rows, loaded.seconds = len(fate.put), time.monotonic() - started
        fate.wanted -= settling.later
        loaded.settled = settled | fate.wanted if settling.later else None
        if self.segment.may_be_split or restore.with_parts:
            split_families.remember(staged, self.run_id, fate, asked_for, recorded)
        for part, file in zip(staged.parts, files, strict=True):
            self._account(tx, part, file, fate, settling.changed, loaded)
        return loaded

    def _account(
        self,
        tx: Transaction,
        part: Part,
        file: _File,
        fate: Fates,
        changed: set[int],
        loaded: Loaded,
    ) -> None:
        put, blocked = part.lines(fate.put), part.own(fate.blocked)
        restores.record(tx, *file.record, multirange(put))
        back = len(part.own(changed) if part.there.changed else put)
        causes = {node - part.base: cause for node in blocked if (cause := fate.blocked[node])}
        done, left = _count_names(part.there)
        loaded.counts[done] += back
        loaded.counts[left] += len(part.own(fate.wanted)) - back - len(causes)
        if not causes:
            return
        names = part.there.key or part.there.live(part.there.shape.key) or ()
        values = listed(f"{quoted(name)}::text" for name in names)
        keys = tx.all(
            tuple[int, list[str | None]],
            f"SELECT {LINE}, ARRAY[{values}]::text[] FROM {part.stage.name} staged"
            f" WHERE {part.stage.only(causes)} ORDER BY 1",
        )
        path, label = self.fetched[part.place].entry.file.path, part.there.table.label
        for line, key in keys:
            known = [value for value in key if value is not None]
            which = (
                (known, [*names])
                if names and known == key
                else ([path, str(line)], ["file", "row"])
            )
            new = blocked_rows.New(which[0], *causes[line], label, which[1])
            loaded.blocked.setdefault(part.there.table.oid, []).append(new)

    def _has_parts(self, batches: slice) -> bool:
        """Whether one of these batches took only children."""
        own = [one.members[batches] for one in self.fetched if one.entry.shape.is_own]
        each = zip(*own, strict=False)
        return self.segment.may_be_split and not (own and all(any(m.rows for m in b) for b in each))


def _count_names(there: Destination) -> tuple[str, str]:
    """Of the rows that came back, and of those that were left out."""
    shape = there.shape
    if shape.is_own:
        return plan.RESTORED, plan.PRESENT
    if shape.changed:
        return plan.LINKED + shape.label, plan.NOT_LINKED + shape.label
    return shape.label, plan.LEFT_OUT + shape.label
