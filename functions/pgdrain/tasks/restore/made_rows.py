"""Removes the children that triggers make for the rows that come back, such as an empty profile.

A family went whole, so any child that it has beyond those of the archive was not there before.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pgdrain.control import batches
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.rows.family import joins
from pgdrain.tasks.restore import staging
from pgdrain.tasks.restore.inserted import Inserted
from pgdrain.tasks.restore.staging import Part, Staged, Way
from pgdrain.tasks.restore.trigger_writes import Counts, TriggerWrites


class _Child(NamedTuple):
    oid: int
    table: str  # as SQL
    way: Way
    part: Part | None  # if some of its rows are staged


class MadeRows:
    def __init__(
        self, staged: Staged, back: dict[Part, Inserted], own: Writes, by: TriggerWrites
    ) -> None:
        """The caller adds to `back` what it has put."""
        self._staged, self._tx, self._back = staged, staged.tx, back
        self._own, self._by_triggers = own, by

    def remove(self, counts: Counts) -> None:
        self._made, self._changed = counts
        # A trigger that also deletes may have moved a live row here, or replaced one.
        if self._made and not self._by_triggers.have_deleted():
            for part, rows in self._back.items():
                self._under(part.there.table.whole, part.stage.some(rows.lines), ())

    def _under(self, oid: int, parents: str, above: tuple[int, ...]) -> None:
        for child in self._children(oid):
            if child.oid in above or not self._made[child.oid]:
                continue
            row, way = child.way.child_alias, child.way
            rows = (
                f"FROM {child.table} {row} WHERE pgdrain.is_ours({row}.xmin)"
                f" AND EXISTS (SELECT FROM {parents} {way.parent_alias} WHERE {way.condition})"
            )
            if child.part in self._back and child.part:
                rows += f" AND NOT {self._back[child.part].has(row)}"
            found = self._tx.one(int, f"SELECT count(*) {rows}")
            # If triggers have also updated rows there, one of these may be an older row.
            if found and (not self._changed[child.oid] or found == self._made[child.oid]):
                self._under(child.oid, f"(SELECT * {rows})", (*above, child.oid))
                self._own.deleted[child.oid] += self._tx.run(f"DELETE {rows}")
            elif found and child.part:
                said = (
                    f"A trigger gives it a row of {child.part.there.table.label} that it never had."
                )
                batches.refuse(self._tx, said)

    def _children(self, oid: int) -> Iterator[_Child]:
        """By the ways of the archive, and by each key under which no row can outlive its parent."""
        staged = {part.there.table.whole: part for part in self._staged.rows}
        for whole, part in staged.items():
            for way in self._staged.ways(part):
                if (parent := self._staged.going(way.parent)) and parent.there.table.whole == oid:
                    yield _Child(whole, part.there.only, way, part)
        near = self._staged.tables_near
        for whole, way in self._staged.joined:
            if whole not in staged and way.parent == (near[oid].schema, near[oid].name):
                yield _Child(whole, joins.name_of(near[whole]), way, None)
        for key in self._staged.owning_keys:
            is_usable = oid not in staged or staging.has(staged[oid], key, "parent")
            if key.referenced == oid and key.referencing not in staged and is_usable:
                table = near[key.referencing]
                way = Way(("", ""), "parent", "made", staging.matches(key, "parent", "made"))
                yield _Child(table.oid, joins.name_of(table), way, None)
