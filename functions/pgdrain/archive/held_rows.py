"""Tells which archived rows are exempt: by a value of their own, or through a row that they refer
to, whether that is in its table or in an archive."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from pgdrain.archive import fit
from pgdrain.archive.stage import Rows, Stage, as_json, from_json
from pgdrain.config.models import EACH_SCHEMA
from pgdrain.control import definitions
from pgdrain.errors import Code, Refused
from pgdrain.rows import shapes
from pgdrain.rows.family import Family, checks, joins, mentioned
from pgdrain.rows.family import catalog as family_catalog
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.holds import bearing, ways
from pgdrain.rows.holds.reach import Reach, has_value
from pgdrain.rows.shapes import Shape
from pgdrain.store import Transaction, listed, literal, query, quoted
from pgdrain.tables import catalog
from pgdrain.tables.catalog import FoundColumn

_ROW = "pgdrain_archived"
_WHY_READ = "pgdrain must read the moved rows, to tell which archived rows are exempt."


class _Table(NamedTuple):
    """As it is now, with the holds that reach it."""

    member: Member
    columns: list[FoundColumn]
    key: list[str]
    reaches: list[Reach]


class Deciding(NamedTuple):
    oid: int
    label: str  # as an archive has it
    only_changes: bool

    def is_in(self, shape: Shape) -> bool:
        is_it = shape.label == self.label or shape.oid == self.oid
        return is_it and bool(shape.changed or not self.only_changes)


class Holds:
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._tables: dict[tuple[str, str], _Table | None] = {}

    def bear_on(self, tx: Transaction, shape: Shape) -> bool:
        return bool(self._table(tx, shape))

    def test(self, tx: Transaction, shape: Shape, name: str) -> str | None:
        """True for an exempt row with today's columns, called `name`. None if none can be."""
        table = self._table(tx, shape)
        return " OR ".join(self._tests(tx, table, name)) if table else None

    def columns_read(self, tx: Transaction, shape: Shape) -> set[str]:
        return _all_read(table) if (table := self._table(tx, shape)) else set()

    def deciding(self, tx: Transaction, shape: Shape, may_be_split: bool) -> Iterator[Deciding]:
        """The tables through whose rows, in any archive, one of these could be exempt."""
        if not (table := self._table(tx, shape)):
            return
        own = table.member
        # A row may have been changed by one run, and deleted by another.
        yield Deciding(own.oid, f"{own.schema}.{own.name}", only_changes=not shape.changed)
        beside = {(p.schema, p.name, p.columns) for p in shape.parents if not may_be_split}
        for reach in table.reaches:
            members = reach.ways.members
            for link in reach.into(own.oid):
                parent, columns = members[link.parent], tuple(pair.child for pair in link.pairs)
                if (parent.schema, parent.name, columns) not in beside:
                    for one in map(members.__getitem__, reach.sources([link.parent])):
                        yield Deciding(one.oid, f"{one.schema}.{one.name}", only_changes=False)

    def search(self, tx: Transaction, files: list[Rows]) -> bool:
        """Whether any of these rows is exempt. Each that is, is kept as a parent for others."""
        tables = ((n, rows, self._table(tx, rows.shape)) for n, rows in enumerate(files))
        return self._keep_held(tx, [(t, _staged(tx, n, rows, t)) for n, rows, t in tables if t])

    def search_moved(self, tx: Transaction, oid: int) -> None:
        """The same for the rows that `move_to` has taken from a table."""
        (own,) = family_catalog.members(tx, [oid])
        named = (one.move_to for one, _ in definitions.policies(tx, "move_to").values())
        for schema in {name.replace(EACH_SCHEMA, own.schema) for name in named if name}:
            moved = catalog.find_table(tx, schema, own.name)
            if moved and (table := self._table(tx, Shape(own.schema, own.name))):
                checks.require_readable(family_catalog.members(tx, [moved.oid]), _WHY_READ)
                has = {one.name for one in catalog.columns(tx, moved.oid)}
                values = (
                    f"{quoted(c.name) if c.name in has else 'NULL'}::{c.plain} AS {quoted(c.name)}"
                    for c in table.columns
                )
                rows = f"SELECT {oid}::oid AS tableoid, ctid, {listed(values)} FROM {moved.label}"
                self._keep_held(tx, [(table, rows)])

    def _keep_held(self, tx: Transaction, sources: list[tuple[_Table, str]]) -> bool:
        queries = [
            f"WITH held AS (SELECT DISTINCT {as_json(_ROW, _referred_to(tx, table))} AS row"
            f" FROM ({rows}) {_ROW} WHERE {' OR '.join(self._tests(tx, table, _ROW))}),"
            f" new AS (INSERT INTO pgdrain.held_in_archives SELECT {literal(self._mark)},"
            f" {literal(table.member.label)}, md5(row::text), row FROM held"
            " ON CONFLICT DO NOTHING RETURNING 1)"
            " SELECT (SELECT count(*) FROM held) AS held, (SELECT count(*) FROM new) AS new"
            for table, rows in sources
        ]
        while True:
            counts = [tx.one(tuple[int, int], one) or (0, 0) for one in queries]
            if not any(new for _, new in counts):
                return any(held for held, _ in counts)

    def _table(self, tx: Transaction, shape: Shape) -> _Table | None:
        if shape.names not in self._tables:
            self._tables[shape.names] = _look_up(tx, shape)
        return self._tables[shape.names]

    def _tests(self, tx: Transaction, table: _Table, row: str) -> Iterator[str]:
        oid = table.member.oid
        if table.key:
            own = listed(f"{row}.{quoted(name)}" for name in table.key)
            kept = f"{listed(map(quoted, table.key))} FROM {self._kept(tx, table.member)} kept"
            yield f"({own}) IN (SELECT {kept})"
        for reach in table.reaches:
            yield from reach.tests(oid, row)
            for link in reach.into(oid):
                parents = self._kept(tx, reach.ways.members[link.parent])
                yield joins.refers_to(reach.ways, link, parents, one_by_one=True, name=row)
                # The row with the exempt value may be nowhere, while its key is still in this one.
                for hold, pair in product(reach.held.get(link.parent, ()), link.pairs):
                    if pair.parent == hold.column and not hold.other_columns:
                        yield has_value(hold._replace(column=pair.child, covers=[oid]), oid, row)

    def _kept(self, tx: Transaction, table: Member) -> str:
        """A FROM item with the exempt rows of a table that have been found in archives."""
        rows = from_json("jsonb_build_array(kept.row)", "back", catalog.columns(tx, table.oid))
        return (
            f"(SELECT {table.oid}::oid AS tableoid, back.*"
            f" FROM pgdrain.held_in_archives kept, {rows}"
            f" WHERE (kept.mark, kept.label) = ({literal(self._mark)}, {literal(table.label)}))"
        )


def _staged(tx: Transaction, number: int, rows: Rows, table: _Table) -> str:
    """A query for a file's rows, with the columns that their table has now."""
    shape, oid = rows.shape, table.member.oid
    needed, fitted = _all_read(table), fit.of(shape, oid, table.columns, fit.Choices())
    stage, has = Stage(tx, number, rows, fitted), {one.name for one in fitted.columns.values()}
    if doubts := stage.doubts(needed):
        raise _cannot_tell(shape, doubts[0])
    # A row that was only changed may still be in its table, with the rest of its columns.
    key = [fitted.columns[n].name for n in shape.key if n in fitted.columns and shape.changed]
    same = " AND ".join(f"there.{name} = staged.{name}" for name in map(quoted, key))
    values = (f"{'staged' if c.name in has else 'there'}.{quoted(c.name)}" for c in table.columns)
    return (
        f"SELECT {oid}::oid AS tableoid, staged.ctid, {listed(values)} FROM {stage.name} staged"
        f" LEFT JOIN {joins.name_of(table.member)} there ON {same or 'false'}"
    )


def _look_up(tx: Transaction, shape: Shape) -> _Table | None:
    found = catalog.find_table(tx, *shape.names)
    members = family_catalog.members(tx, [found.whole if found else shape.oid])
    if not members or members[0].kind not in "rp":
        if may_be_held(tx, *shape.names, [one.name for one in shape.columns]):
            raise _cannot_tell(shape, "That table is gone, and a hold is on one of its columns.")
        return None
    oid = members[0].oid
    if not (reaches := list(map(_in_any_partition, bearing.reaching(tx, oid)))):
        return None
    key = next((one.columns for one in shapes.unique_keys(tx, oid) if one.is_never_null), [])
    return _Table(members[0], catalog.columns(tx, oid), key, reaches)


def _in_any_partition(reach: Reach) -> Reach:
    """An archive does not say which partition a row lay in."""

    held = {
        oid: tuple(one._replace(covers=[*one.covers, oid]) for one in some)
        for oid, some in reach.held.items()
    }
    return Reach(Family(reach.ways.members, tuple(one.anywhere for one in reach.ways.links)), held)


def _all_read(table: _Table) -> set[str]:
    return {name for reach in table.reaches for name in _columns_read(reach, table.member.oid)}


def _columns_read(reach: Reach, oid: int) -> Iterator[str]:
    for hold in reach.held.get(oid, ()):
        yield from [hold.column, *hold.other_columns]
    for link in reach.into(oid):
        yield from reach.ways.columns_of(link)


def _referred_to(tx: Transaction, table: _Table) -> set[str]:
    """Its key, and the columns that a foreign key or a join can refer to."""
    oid = table.member.oid
    keys = family_catalog.foreign_keys(tx, None, [oid], [])
    names = {str(pair["parent"]) for key in keys if key.referenced == oid for pair in key.pairs}
    for child in (child for policy, _ in ways.joining(tx).values() for child in policy.joined):
        names.update(mentioned(table.member.columns, child.on))
    return {*names, *table.key}


def _cannot_tell(shape: Shape, why: str) -> Refused:
    return Refused(
        f"pgdrain cannot tell whether an archived row of {shape.label} is exempt. {why} Look at "
        "the rows with `pgdrain restore --into`. If none must stay, remove the run's folder.",
        code=Code.EXEMPT_COLUMN_GONE,
    )


@query
def mark(tx: Transaction) -> str:
    """It changes whenever a hold is placed or ends."""


@query
def are_any(tx: Transaction) -> bool: ...
@query
def may_be_held(tx: Transaction, schema: str, name: str, columns: list[str]) -> bool:
    """For a table that is gone: whether a hold has reached it, or perhaps its successor."""


@query
def count(tx: Transaction, mark: str) -> int: ...
@query
def searched(tx: Transaction, mark: str, run_id: int, purpose: str) -> int:
    """How many of the archive's segments, or -1 for all."""


@query
def note_searched(tx: Transaction, mark: str, run_id: int, purpose: str, segments: int) -> None: ...
@query
def forget_others(tx: Transaction, mark: str) -> None: ...
