"""Removes the children that triggers make for the rows that come back, such as an empty profile.

A family went whole, so any child that it has beyond those of the archive was not there before.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from pgdrain.control import batches
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.rows.family import joins
from pgdrain.tasks.restore import staging
from pgdrain.tasks.restore.inserted import Inserted
from pgdrain.tasks.restore.staging import Part, Staged, Way


class _Child(NamedTuple):
    oid: int
    table: str  # as SQL
    way: Way
    part: Part | None  # if some of its rows are staged


class MadeRows:
    def __init__(self, staged: Staged, back: dict[Part, Inserted], own: Writes) -> None:
        """The caller adds to `back` and `own` what it writes itself."""
        self._staged, self._tx, self._back, self._own = staged, staged.tx, back, own
        self._ever_more = count(2**40, 2**40)
        self._inserted, self._updated = self._by_triggers()
        self._made, self._changed = Counter[int](), Counter[int]()

    def remove(self) -> None:
        """Those that have been made since the last call."""
        inserted, updated = self._by_triggers()
        self._made, self._changed = inserted - self._inserted, updated - self._updated
        for part, rows in self._back.items() if self._made else ():
            parents = (
                f"(SELECT * FROM {part.stage.name} staged WHERE {part.stage.only(rows.lines)})"
            )
            self._under(part.there.table.whole, parents, ())
        self._inserted, self._updated = self._by_triggers() if self._made else (inserted, updated)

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

    def _by_triggers(self) -> tuple[Counter[int], Counter[int]]:
        """How many rows they have inserted and updated in each table."""
        inserted, updated = Counter[int](), Counter[int]()
        near = [oid for table in self._staged.tables_near.values() for oid in table.tree]
        for one in batches.writes(self._tx, near):
            # Without Postgres's counts, anything may have happened.
            unknown = 0 if one.is_counted else next(self._ever_more)
            inserted[one.whole] += one.inserted + unknown
            updated[one.whole] += one.updated + unknown
        for part, rows in self._back.items():
            inserted[part.there.table.whole] -= len(rows.lines)
        updated.subtract(self._own.updated)
        return inserted, updated
