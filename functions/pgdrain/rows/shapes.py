"""A table's columns and keys, as an archive records them. docs/archive.md describes the format."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from pgdrain.control import subjects
from pgdrain.rows.family import ROOT, Effect, Family, Link, mentioned
from pgdrain.rows.family.catalog import foreign_keys
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, query
from pgdrain.tables import catalog, updates
from pgdrain.tables.names import short_name, table_spellings


class Column(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    type: str
    modifier: int = -1  # pg_attribute.atttypmod, such as a length
    generated: bool = False
    number: int = 0  # pg_attribute.attnum, which a rename keeps. Format 1 lacks it.
    labels: tuple[str, ...] = ()  # of an enum, in their order
    attributes: tuple[str, ...] = ()  # of a composite type, each with its type


class Parent(msgspec.Struct, frozen=True):
    """A foreign key by which the table's rows went with those of another, or lost their link."""

    schema: str
    name: str
    columns: tuple[str, ...]
    parent_columns: tuple[str, ...]


class Partition(msgspec.Struct, frozen=True):
    """One that was dropped whole. Its bounds are values, and None stands for no bound."""

    names: tuple[str, str]
    parent: tuple[str, str]
    bounds: tuple[str | None, str | None]


class Shape(msgspec.Struct, frozen=True):
    schema: str
    name: str
    columns: tuple[Column, ...] = ()
    is_own: bool = True  # It is the policy's table, and not a listed one.
    key: tuple[str, ...] = ()
    parents: tuple[Parent, ...] = ()
    in_order: bool = False  # Rows may refer to those of other batches.
    went_with: str | None = None  # the schema of the policy's table, if this one lies in another
    # If there are any, these rows stayed, and the run overwrote these columns.
    changed: tuple[str, ...] = ()
    whose: tuple[str, ...] = ()  # of such rows, the columns that are kept only for an erasure
    partition: Partition | None = None
    oid: int = 0
    newest_label: int = 0  # the highest oid among the labels of its enums

    @property
    def names(self) -> tuple[str, str]:
        return self.schema, self.name

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def entry(self) -> tuple[str, ...]:
        """What a segment has only one file of."""
        return self.schema, self.name, *self.changed

    @property
    def home(self) -> str:
        """The schema of the policy's table."""
        return self.went_with or self.schema

    @property
    def afters(self) -> dict[str, Column]:
        """A file's last columns. For each that was changed, they hold what the run wrote there."""
        by_name = {one.name: one for one in self.columns} if self.changed else {}
        return {
            name: replace(by_name[name], name=short_name(f"{name} (after)"))
            for name in self.changed
        }

    @property
    def fields(self) -> tuple[Column, ...]:
        """The columns of its files."""
        return *self.columns, *self.afters.values()


class Change(NamedTuple):
    """Rows that stay while some of their columns are overwritten."""

    shape: Shape
    links: tuple[Link, ...] = ()  # that are cut. A scrub has none.
    values: tuple[dict[str, str], ...] = ()  # for each link, the SQL of what its columns become


class UniqueKey(NamedTuple):
    columns: list[str]
    is_never_null: bool


def of_family(
    tx: Transaction, target: Target, oid: int, names: tuple[str, str], family: Family
) -> dict[int, Shape]:
    """By member. A partition's rows count as the policy's table's, which routes them back."""
    if (found := catalog.find_table(tx, *names)) and found.whole != oid:
        oid, names = target.oid, (target.schema, target.name)
    tables = {ROOT: names}
    tables |= {m: (family.members[m].schema, family.members[m].name) for m in family.going}
    in_order = bool(target.children) or any(link.is_from_own for link in family.links)
    return {
        member: replace(
            _read(tx, target, member or oid, named),
            is_own=member == ROOT,
            in_order=in_order,
            parents=tuple(
                _parent(link, tables[link.parent])
                for link in family.with_effect(Effect.DELETED)
                if link.child == member and link.key
            ),
        )
        for member, named in tables.items()
    }


def changes(
    tx: Transaction, target: Target, family: Family, going: dict[int, Shape]
) -> Iterator[Change]:
    if target.scrub:
        # Its time tells a row from a later one that has taken its key.
        times = [target.column] if target.column else target.time_columns
        changed, whole = [one.column for one in target.scrub], going[ROOT]
        whose = _telling_whose(tx, whole) - {*changed, *times, *whole.key} if whole.key else set()
        yield Change(
            replace(_narrowed(tx, whole, changed, [*times, *whose]), whose=(*sorted(whose),))
        )
    cutting = [link for link in family.updating if link.parent in going]
    for oid in dict.fromkeys(link.child for link in cutting):
        member = family.members[oid]
        whole = _read(tx, target, oid, (member.schema, member.name))
        groups: dict[tuple[str, ...], dict[Link, dict[str, str]]] = defaultdict(dict)
        for link in (link for link in cutting if link.child == oid):
            # Each link comes back by itself, unless only its whole row tells which row it is.
            values = _new_values(tx, link)
            groups[tuple(values) if whole.key else ()][link] = values
        for links in groups.values():
            changed = [name for values in links.values() for name in values]
            shape = replace(
                _narrowed(tx, whole, changed, [pair.child for one in links for pair in one.pairs]),
                is_own=False,
                in_order=going[ROOT].in_order,
                parents=tuple(_parent(link, going[link.parent].names) for link in links),
            )
            yield Change(shape, tuple(links), tuple(links.values()))


def _telling_whose(tx: Transaction, shape: Shape) -> set[str]:
    """The columns by which a subject finds the table's rows, even once those have been deleted."""
    found, columns = set[str](), [one.name for one in shape.columns]
    for subject, _ in subjects.readable(tx).values():
        joins = {one.table: one.on for one in subject.joined}
        for table in [*subject.child_tables, *(one.table for one in subject.scrub)]:
            if shape.name in {name for _, name in table_spellings(table)}:
                keys = foreign_keys(tx, None, [], [shape.oid])
                found.update(str(pair["child"]) for key in keys for pair in key.pairs)
                found.update(mentioned(columns, joins.get(table, "")))
    return found


def _read(tx: Transaction, target: Target, oid: int, names: tuple[str, str]) -> Shape:
    found = catalog.columns(tx, oid)
    each = (Column(*_facts(c), tuple(c.labels), tuple(c.attributes)) for c in found)
    keys = [key.columns for key in unique_keys(tx, oid) if key.is_never_null]
    return Shape(
        *names,
        tuple(each),
        key=tuple(keys[0] if keys else ()),
        went_with=target.schema if names[0] != target.schema else None,
        oid=oid,
        newest_label=max((label for c in found for label in c.labels.values()), default=0),
    )


def _facts(column: catalog.FoundColumn) -> tuple[str, str, int, bool, int]:
    return column.name, column.type, column.modifier, column.generated, column.number


def _narrowed(tx: Transaction, whole: Shape, changed: list[str], more: Iterable[str]) -> Shape:
    """It keeps no more of a row than is needed to find it again, and to tell whose it was."""
    needed = {*whole.key, *(one.name for one in whole.columns if not (whole.key or one.generated))}
    needed.update(more)
    if not whole.key:  # What a trigger stamps will not be the same afterwards.
        tree = [one.oid for one in catalog.members(tx, whole.oid, "", []) if one.kind != "f"]
        for _, stamped in updates.stamps(tx, tree, set(changed)):
            needed -= stamped
    columns = (one for one in whole.columns if one.name in needed or one.name in changed)
    return replace(whole, columns=tuple(columns), changed=tuple(dict.fromkeys(changed)))


def _parent(link: Link, names: tuple[str, str]) -> Parent:
    return Parent(*names, tuple(p.child for p in link.pairs), tuple(p.parent for p in link.pairs))


def _new_values(tx: Transaction, link: Link) -> dict[str, str]:
    if link.key and not link.unlinked:
        return dict(set_on_delete(tx, link.key.oid))
    return dict.fromkeys(link.unlinked, "NULL")


@query
def unique_keys(tx: Transaction, oid: int) -> list[UniqueKey]:
    """The primary key first."""


@query
def set_on_delete(tx: Transaction, key: int) -> list[tuple[str, str]]:
    """The columns that a foreign key overwrites, each with the SQL of its new value."""


@query
def never_null(tx: Transaction, oids: list[int]) -> list[str]:
    """The columns that are NOT NULL in every one of these tables."""
