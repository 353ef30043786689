"""Keeps triggers from changing a row of the same family that is there already, such as a parent
that came back in an earlier batch.

If deleting the children changed that parent, as with a counter, their return must change it back.
Any other change must not last. To tell the two apart, this deletes them again, and undoes that.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pgdrain.archive.stage import BAD_VALUE, from_json
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.rows import shapes
from pgdrain.rows.family import catalog as family_catalog
from pgdrain.rows.family import joins
from pgdrain.store import listed, literal, quoted
from pgdrain.tables import catalog
from pgdrain.tables.catalog import FoundColumn
from pgdrain.tasks.restore import staging
from pgdrain.tasks.restore.inserted import Inserted
from pgdrain.tasks.restore.staging import Part, Staged, Way

_NUMBERS = ("smallint", "integer", "bigint", "numeric")


class _Parents(NamedTuple):
    oid: int
    table: str  # as SQL
    copy: str  # a temporary table with their rows as they were
    key: list[str]
    columns: list[FoundColumn]

    def same(self, one: str, other: str) -> str:
        return " AND ".join(f"{one}.{name} = {other}.{name}" for name in map(quoted, self.key))

    @property
    def then_and_now(self) -> str:
        return f"FROM {self.copy} was JOIN {self.table} there ON {self.same('there', 'was')}"


class EarlierParents:
    def __init__(self, staged: Staged, lines: dict[Part, list[int]], near: dict[Part, str]) -> None:
        """`near` has, as JSON, the keys of further rows that are known to be changed."""
        self._tx, self._kept = staged.tx, list[_Parents]()
        children: dict[tuple[str, str], list[tuple[Way, str]]] = {}
        for part in (part for part in staged.rows if part.there.reacts and lines[part]):
            for way in _ways(staged, part):
                children.setdefault(way.parent, []).append((way, part.stage.some(lines[part])))
        for part, keys in near.items():
            columns = [c for c in part.there.fit.columns.values() if c.name in part.there.key]
            rows = f"(SELECT * FROM {from_json(literal(keys), 'keys', columns)})"
            way = Way(part.there.names, "there", "near", part.same_key("there", "near"))
            children.setdefault(way.parent, []).append((way, rows))
        for names, some in children.items():
            self._keep(names, some)

    def _keep(self, names: tuple[str, str], children: list[tuple[Way, str]]) -> None:
        tx, found = self._tx, catalog.find_table(self._tx, *names)
        keys = shapes.unique_keys(tx, found.oid) if found and "UPDATE" in found.privileges else []
        if not (found and (key := next((one.columns for one in keys if one.is_never_null), None))):
            return
        table = joins.name_of(family_catalog.members(tx, [found.oid])[0])
        copy = f"pg_temp.pgdrain_before_{len(self._kept)}"
        wanted = " UNION ".join(
            f"SELECT {listed(f'{way.parent_alias}.{quoted(name)}' for name in key)}"
            f" FROM {table} {way.parent_alias} JOIN {rows} {way.child_alias} ON {way.condition}"
            for way, rows in children
        )
        if tx.run(
            f"DROP TABLE IF EXISTS {copy}; CREATE TEMP TABLE {copy} ON COMMIT DROP AS SELECT *"
            f" FROM {table} WHERE ({listed(map(quoted, key))}) IN ({wanted}) FOR NO KEY UPDATE"
        ):
            self._kept.append(_Parents(found.oid, table, copy, key, catalog.columns(tx, found.oid)))

    def set_back(self, back: Iterable[Inserted], own: Writes) -> None:
        changed = [(one, columns) for one in self._kept if (columns := self._changed(one))]
        if not changed:
            return
        deletes = listed(f"gone_{n} AS ({rows.deletion()})" for n, rows in enumerate(back))
        tried: list[str | None] = []
        with suppress(*BAD_VALUE), self._tx.savepoint(undo=True):
            self._tx.run(f"WITH {deletes} SELECT")
            tried = [self._as_json(*one) for one in changed]
        for (parents, columns), rows in zip(changed, tried, strict=False):
            if rows:
                own.updated[parents.oid] += self._tx.run(_update(parents, columns, rows))

    def _changed(self, parents: _Parents) -> list[FoundColumn]:
        columns = [one for one in parents.columns if not one.generated]
        each = listed(f"bool_or({_differ('there', 'was', [one])})" for one in columns)
        found = self._tx.one(list[bool], f"SELECT ARRAY[{each}] {parents.then_and_now}") or []
        return [one for one, is_changed in zip(columns, found, strict=True) if is_changed]

    def _as_json(self, parents: _Parents, columns: list[FoundColumn]) -> str | None:
        """The rows that are still not as they were."""
        names = dict.fromkeys([*parents.key, *(one.name for one in columns)])
        values = listed(f"there.{quoted(name)}" for name in names)
        rows = f"SELECT {values} {parents.then_and_now} WHERE {_differ('there', 'was', columns)}"
        return self._tx.one(str, f"SELECT json_agg(tried.*)::text FROM ({rows}) tried")


def _update(parents: _Parents, columns: list[FoundColumn], tried: str) -> str:
    def value(column: FoundColumn) -> str:
        now, was, left = (f"{alias}.{quoted(column.name)}" for alias in ("there", "was", "tried"))
        # Two triggers may count in one column, of which only one also counts down.
        right = f"coalesce({now} - ({left} - {was}), {was})" if column.bare in _NUMBERS else was
        return f"CASE WHEN {_differ('tried', 'was', [column])} THEN {right} ELSE {now} END"

    new = listed(f"{quoted(one.name)} = {value(one)}" for one in columns)
    rows = from_json(literal(tried), "tried", parents.columns)
    return (
        f"UPDATE {parents.table} there SET {new} FROM {parents.copy} was"
        f" JOIN {rows} ON {parents.same('tried', 'was')} WHERE {parents.same('there', 'was')}"
    )


def _differ(one: str, other: str, columns: list[FoundColumn]) -> str:
    sides = (listed(f"{alias}.{quoted(c.name)}" for c in columns) for alias in (one, other))
    return " <> ".join(f"ROW({side})::text" for side in sides)


def _ways(staged: Staged, part: Part) -> Iterator[Way]:
    """To the parents with which its rows went, and to other rows of its own table."""
    yield from staged.ways(part)
    for key in staged.keys_of(part):
        if key.referenced == part.there.table.whole:
            yield Way(
                part.there.names, "parent", "staged", staging.matches(key, "parent", "staged")
            )
