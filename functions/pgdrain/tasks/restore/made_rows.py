"""Removes the children that triggers make for the rows that come back, such as an empty profile.

A family went whole, so any child that it has beyond those of the archive was not there before.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import count

from pgdrain.control import batches
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.rows.family import catalog, joins
from pgdrain.tasks.restore import staging
from pgdrain.tasks.restore.inserted import Inserted
from pgdrain.tasks.restore.staging import Part, Staged, Way


class MadeRows:
    def __init__(self, staged: Staged, lines: dict[Part, list[int]], own: Writes) -> None:
        self._staged, self._tx, self._lines, self._own = staged, staged.tx, lines, own
        self._ever_more = count(2**40, 2**40)
        self._inserted, self._updated = self._by_triggers({})

    def remove(self, back: dict[Part, Inserted]) -> None:
        """Those that have been made since the last call."""
        inserted, updated = self._by_triggers(back)
        made, changed = inserted - self._inserted, updated - self._updated
        self._inserted, self._updated = inserted, updated
        parts = [part for group in self._staged.tables_in_order for part in group]
        for oid in made.keys() - {part.there.table.whole for part in parts}:
            if oid not in changed:  # Otherwise it may be an older row that now points at this one.
                self._from_another_table(oid, back)
        for part in reversed(parts):
            if part.there.table.whole in made:
                self._from(part, back, is_certain=part.there.table.whole not in changed)

    def _from(self, part: Part, back: dict[Part, Inserted], is_certain: bool) -> None:
        for way in self._staged.ways(part):
            if (parent := self._staged.going(way.parent)) in back and parent:
                row = way.child_alias
                test = self._is_made(parent, way, row)
                test += f" AND NOT {back[part].has(row)}" if part in back else ""
                # A row with the key of one that is yet to come back was not there a moment ago.
                awaited = Inserted(self._tx, part, self._lines[part])
                is_new = "true" if is_certain else awaited.has(row) if part.there.key else "false"
                table = f"{part.there.only} {row}"
                deleted = self._tx.run(f"DELETE FROM {table} WHERE {test} AND {is_new}")
                self._own.deleted[part.there.table.whole] += deleted
                if not is_certain and self._tx.run(f"SELECT FROM {table} WHERE {test} LIMIT 1"):
                    said = (
                        f"A trigger gives it a row of {part.there.table.label} that it never had."
                    )
                    batches.refuse(self._tx, said)

    def _from_another_table(self, oid: int, back: dict[Part, Inserted]) -> None:
        for key, parent in self._keys_from(oid):
            if parent in back:
                (table,) = catalog.members(self._tx, [oid])
                way = Way(("", ""), "parent", "made", staging.matches(key, "parent", "made"))
                delete = f"DELETE FROM {joins.name_of(table)} made"
                self._own.deleted[oid] += self._tx.run(
                    f"{delete} WHERE {self._is_made(parent, way, 'made')}"
                )

    def _keys_from(self, oid: int) -> Iterator[tuple[catalog.ForeignKey, Part]]:
        """Those by which no row could have outlived its parent."""
        for key in self._referring:
            is_required = not any(pair["may_be_null"] for pair in key.pairs)
            is_owned = key.on_delete == "c" or (is_required and key.on_delete in "ar")
            for part in self._staged.rows if key.referencing == oid and is_owned else ():
                if part.there.table.whole == key.referenced and staging.has(part, key, "parent"):
                    yield from [(key, part)] * key.is_enforced

    @cached_property
    def _referring(self) -> list[catalog.ForeignKey]:
        wholes = [part.there.table.whole for part in self._staged.rows]
        return catalog.foreign_keys(self._tx, None, wholes, [])

    def _is_made(self, parent: Part, way: Way, row: str) -> str:
        among = parent.stage.only(self._lines[parent], way.parent_alias)
        parents = f"SELECT FROM {parent.stage.name} {way.parent_alias} WHERE {among}"
        return f"EXISTS ({parents} AND {way.condition}) AND pgdrain.is_ours({row}.xmin)"

    def _by_triggers(self, back: dict[Part, Inserted]) -> tuple[Counter[int], Counter[int]]:
        """How many rows they have inserted and updated in each table."""
        inserted, updated = Counter[int](), Counter[int]()
        for one in batches.writes(self._tx, None):
            # Without Postgres's counts, anything may have happened.
            unknown = 0 if one.is_counted else next(self._ever_more)
            inserted[one.whole] += one.inserted + unknown
            updated[one.whole] += one.updated + unknown
        for part, rows in back.items():
            inserted[part.there.table.whole] -= len(rows.lines)
        updated.subtract(self._own.updated)
        return inserted, updated
