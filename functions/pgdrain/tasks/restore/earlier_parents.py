"""Keeps triggers from changing a parent of the same family that came back in an earlier batch.

If deleting the children changed that parent, as with a counter, their return must change it back.
So what a trigger writes stands, unless no trigger ran at the delete, or it wrote the present time.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.rows import shapes
from pgdrain.rows.family import catalog as family_catalog
from pgdrain.rows.family import joins
from pgdrain.rows.family.catalog import Member
from pgdrain.store import listed, quoted
from pgdrain.tables import catalog
from pgdrain.tasks.restore import staging
from pgdrain.tasks.restore.staging import Part, Staged, Way


class _Before(NamedTuple):
    table: Member
    copy: str  # a temporary table with its rows as they were
    key: list[str]
    only_stamps: bool


class EarlierParents:
    def __init__(self, staged: Staged, lines: dict[Part, list[int]]) -> None:
        self._tx, self._kept = staged.tx, list[_Before]()
        for part in (part for part in staged.rows if part.there.reacts and lines[part]):
            for way in _ways(staged, part):
                self._keep(part, way, lines[part])

    def _keep(self, child: Part, way: Way, lines: list[int]) -> None:
        tx, found = self._tx, catalog.find_table(self._tx, *way.parent)
        keys = shapes.unique_keys(tx, found.oid) if found and "UPDATE" in found.privileges else []
        if not (found and (key := next((k.columns for k in keys if k.is_never_null), None))):
            return
        members = {
            one.oid: one for one in family_catalog.members(tx, [found.oid, child.there.table.oid])
        }
        table, copy = members[found.oid], f"pg_temp.pgdrain_before_{len(self._kept)}"
        among = child.stage.only(lines, way.child_alias)
        rows = tx.run(
            f"DROP TABLE IF EXISTS {copy}; CREATE TABLE {copy} ON COMMIT DROP AS"
            f" SELECT * FROM {joins.name_of(table)} {way.parent_alias} WHERE EXISTS (SELECT FROM"
            f" {child.stage.name} {way.child_alias} WHERE {among} AND {way.condition})"
            " FOR NO KEY UPDATE"
        )
        if rows:
            only_stamps = members[child.there.table.oid].reacts_to_delete
            self._kept.append(_Before(table, copy, key, only_stamps))

    def set_back(self, own: Writes) -> None:
        for table, copy, key, only_stamps in self._kept:
            tests = {}
            for column in (
                one for one in catalog.columns(self._tx, table.oid) if not one.generated
            ):
                name = quoted(column.name)
                differs = f"ROW(there.{name})::text <> ROW(old.{name})::text"
                if not only_stamps and column.name not in key:
                    tests[name] = differs
                elif column.bare.startswith("timestamp") and column.name not in key:
                    is_now = f"there.{name} BETWEEN now() - '1 s'::interval AND clock_timestamp() + '1 s'"
                    tests[name] = f"{differs} AND {is_now}"
            same = " AND ".join(f"there.{name} = old.{name}" for name in map(quoted, key))
            rows = f"FROM {copy} old JOIN {joins.name_of(table)} there ON {same}"
            each = listed(f"bool_or({test})" for test in tests.values())
            found = self._tx.one(list[bool], f"SELECT ARRAY[{each}]::boolean[] {rows}") or []
            if tests := {
                n: t for (n, t), any_row in zip(tests.items(), found, strict=False) if any_row
            }:
                new = listed(
                    f"{n} = CASE WHEN {t} THEN old.{n} ELSE there.{n} END" for n, t in tests.items()
                )
                own.updated[table.oid] += self._tx.run(
                    f"UPDATE {joins.name_of(table)} there SET {new} FROM {copy} old"
                    f" WHERE {same} AND ({' OR '.join(tests.values())})"
                )


def _ways(staged: Staged, part: Part) -> Iterator[Way]:
    """To the parents with which its rows went, and to other rows of its own table."""
    yield from staged.ways(part)
    for key in staged.keys_of(part):
        if key.referenced == part.there.table.whole:
            names = part.there.table.schema, part.there.table.name
            yield Way(names, "parent", "staged", staging.matches(key, "parent", "staged"))
