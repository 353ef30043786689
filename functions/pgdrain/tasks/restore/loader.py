"""One transaction of a restore: finds the tables, loads the rows, and records what is back."""

from collections import Counter
from dataclasses import dataclass
from typing import IO, NamedTuple

from pgdrain.archive.files import Member
from pgdrain.archive.manifest import Table
from pgdrain.store import Transaction
from pgdrain.tasks.restore import destination, restores, staging
from pgdrain.tasks.restore.plan import Plan, Restore, Segment


class Fetched(NamedTuple):
    """A file whose hash has been checked."""

    table: Table
    copy: IO[bytes]
    members: list[Member]


@dataclass(frozen=True)
class Loader:
    tx: Transaction
    run_id: int
    restore: Restore
    plan: Plan
    segment: Segment
    files: list[Fetched]

    def load(self, first: int, end: int, may_copy_straight: bool) -> tuple[int, Counter[str]]:
        """Takes the archived batches from `first` to before `end`, or only the later of them.

        Returns the first that it took, and its counts.
        """
        tx, restore, manifest = self.tx, self.restore, self.segment.manifest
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
        if may_copy_straight and not may_be_split and staging.can_copy_straight(parts, restore):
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
