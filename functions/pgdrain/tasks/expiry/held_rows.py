"""Tells which archived rows are exempt: by a value of their own, or through a row that they refer
to, whether that is in its table or in an archive."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pgdrain.archive import fit
from pgdrain.archive.stage import Rows, Stage
from pgdrain.config.models import Child
from pgdrain.control import definitions
from pgdrain.errors import Code, Refused
from pgdrain.rows.family import Family, Link, joins, mentioned
from pgdrain.rows.family import catalog as family_catalog
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.holds import bearing
from pgdrain.rows.holds.reach import Reach, has_value
from pgdrain.rows.shapes import Shape
from pgdrain.store import Transaction, listed, literal, query, quoted
from pgdrain.tables import catalog
from pgdrain.tables.catalog import FoundColumn

_ROW = "pgdrain_archived"


class _Table(NamedTuple):
    """As it is now, with the holds that reach it."""

    member: Member
    columns: list[FoundColumn]
    reaches: list[Reach]


class Holds:
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._tables: dict[tuple[str, str], _Table | None] = {}

    def bear_on(self, tx: Transaction, shape: Shape) -> bool:
        return bool(self._table(tx, shape))

    def archived_parents(self, tx: Transaction, shape: Shape, may_be_split: bool) -> set[str]:
        """The tables through whose rows, in any archive, one of these could be exempt."""
        if not (table := self._table(tx, shape)):
            return set()
        beside = {(one.schema, one.name) for one in shape.parents if not may_be_split}
        found = set()
        for reach in table.reaches:
            members = reach.ways.members
            for link in reach.into(table.member.oid):
                parent = members[link.parent]
                is_beside = (parent.schema, parent.name) in beside and any(
                    one.columns == tuple(pair.child for pair in link.pairs) for one in shape.parents
                )
                above = [] if is_beside else reach.sources([link.parent])
                found |= {f"{members[oid].schema}.{members[oid].name}" for oid in above}
        return found

    def search(self, tx: Transaction, files: list[Rows]) -> bool:
        """Whether any of these rows is exempt. Each that is, is kept as a parent for others."""
        queries = []
        for number, rows in enumerate(files):
            if table := self._table(tx, rows.shape):
                held = self._held(tx, number, rows, table)
                queries.append(
                    f"WITH held AS (SELECT DISTINCT {_kept(tx, table)} AS row FROM {held}),"
                    f" new AS (INSERT INTO pgdrain.held_in_archives SELECT {literal(self._mark)},"
                    f" {literal(table.member.label)}, md5(row::text), row FROM held"
                    " ON CONFLICT DO NOTHING RETURNING 1)"
                    " SELECT (SELECT count(*) FROM held) AS held, (SELECT count(*) FROM new) AS new"
                )
        while True:
            counts = [tx.one(tuple[int, int], one) or (0, 0) for one in queries]
            if not any(new for _, new in counts):
                return any(held for held, _ in counts)

    def _table(self, tx: Transaction, shape: Shape) -> _Table | None:
        if shape.names not in self._tables:
            self._tables[shape.names] = _look_up(tx, shape)
        return self._tables[shape.names]

    def _held(self, tx: Transaction, number: int, rows: Rows, table: _Table) -> str:
        """A FROM item and its WHERE clause."""
        shape, oid = rows.shape, table.member.oid
        needed = {name for reach in table.reaches for name in _columns_read(reach, oid)}
        fitted = fit.of(shape, oid, table.columns, fit.Choices())
        stage = Stage(tx, number, rows, fitted)
        has = {one.name: old for old, one in fitted.columns.items()}
        is_lost = any(one.name not in fitted.columns for one in shape.columns) and shape.oid != oid
        archived = {has.get(name) for name in needed}
        doubts = [m.text for m in fitted.mismatches if m.column in archived and not m.is_certain]
        doubts += [f"A value of {name} no longer fits." for name in stage.misfit_columns & needed]
        doubts += [f"{name} may have had another name." for name in needed - has.keys() if is_lost]
        if doubts:
            raise _cannot_tell(shape, doubts[0])
        # A row that was only changed is still in its table, with the rest of its columns.
        key = [fitted.columns[n].name for n in shape.key if n in fitted.columns and shape.changed]
        same = " AND ".join(f"there.{name} = staged.{name}" for name in map(quoted, key))
        values = (
            f"{'staged' if one.name in has else 'there'}.{quoted(one.name)}"
            for one in table.columns
        )
        source = (
            f"(SELECT {oid}::oid AS tableoid, staged.ctid, {listed(values)}"
            f" FROM {stage.name} staged"
            f" LEFT JOIN {joins.name_of(table.member)} there ON {same or 'false'}) {_ROW}"
        )
        tests = (test for reach in table.reaches for test in self._tests(reach, oid))
        return f"{source} WHERE {' OR '.join(tests)}"

    def _tests(self, reach: Reach, oid: int) -> Iterator[str]:
        yield from reach.tests(oid, _ROW)
        for link in reach.into(oid):
            parent = reach.ways.members[link.parent]
            kept = (
                f"(SELECT {link.parent}::oid AS tableoid, back.* FROM pgdrain.held_in_archives,"
                f" jsonb_populate_record(NULL::{quoted(parent.schema, parent.name)}, row) back"
                f" WHERE (mark, label) = ({literal(self._mark)}, {literal(parent.label)}))"
            )
            yield joins.refers_to(reach.ways, link, kept, one_by_one=True, name=_ROW)
            # The row that has the exempt value may be nowhere, while its key is still in this one.
            for hold in reach.held.get(link.parent, ()):
                for pair in link.pairs:
                    if pair.parent == hold.column and not hold.other_columns:
                        yield has_value(hold._replace(column=pair.child, covers=[oid]), oid, _ROW)


def _look_up(tx: Transaction, shape: Shape) -> _Table | None:
    found = catalog.find_table(tx, *shape.names)
    members = family_catalog.members(tx, [found.whole if found else shape.oid])
    if not members or members[0].kind not in "rp":
        if was_held(tx, *shape.names):
            raise _cannot_tell(shape, "That table is gone, and a hold has reached it.")
        return None
    reaches = list(map(_in_any_partition, bearing.reaching(tx, members[0].oid)))
    return _Table(members[0], catalog.columns(tx, members[0].oid), reaches) if reaches else None


def _in_any_partition(reach: Reach) -> Reach:
    """An archive does not say which partition a row lay in."""

    def anywhere(link: Link) -> Link:
        return replace(link, only_in=(), key=link.key and link.key._replace(only_referenced=None))

    held = {
        oid: tuple(one._replace(covers=[*one.covers, oid]) for one in some)
        for oid, some in reach.held.items()
    }
    return Reach(Family(reach.ways.members, tuple(map(anywhere, reach.ways.links))), held)


def _columns_read(reach: Reach, oid: int) -> Iterator[str]:
    for hold in reach.held.get(oid, ()):
        yield from [hold.column, *hold.other_columns]
    for link in reach.into(oid):
        yield from reach.ways.columns_of(link)


def _kept(tx: Transaction, table: _Table) -> str:
    """Only the columns that a key or a join can refer to, as JSON."""
    oid, policies = table.member.oid, definitions.policies(tx, "children").values()
    keys = family_catalog.foreign_keys(tx, None, [oid], [])
    names = {str(pair["parent"]) for key in keys if key.referenced == oid for pair in key.pairs}
    for child in (child for policy, _ in policies for child in policy.children):
        names.update(mentioned(table.member.columns, child.on) if isinstance(child, Child) else ())
    columns = listed(f"{_ROW}.{quoted(name)}" for name in sorted(names))
    return f"(SELECT to_jsonb(own) FROM (SELECT {columns}) own)"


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
def was_held(tx: Transaction, schema: str, name: str) -> bool:
    """Whether a hold in force has been seen on a table of this name, or has led to one."""


@query
def count(tx: Transaction, mark: str) -> int: ...
@query
def searched(tx: Transaction, mark: str, run_id: int, purpose: str) -> int:
    """How many of the archive's segments, or -1 for all."""


@query
def note_searched(tx: Transaction, mark: str, run_id: int, purpose: str, segments: int) -> None: ...
@query
def forget_others(tx: Transaction, mark: str) -> None: ...
