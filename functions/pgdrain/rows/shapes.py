"""A table's columns and keys, as an archive records them. docs/archive.md describes the format."""

from typing import NamedTuple

import msgspec

from pgdrain.rows.family import ROOT, Effect, Family
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, query
from pgdrain.tables import catalog


class Column(msgspec.Struct, frozen=True):
    name: str
    type: str
    modifier: int = -1  # pg_attribute.atttypmod, such as a length
    generated: bool = False


class Parent(msgspec.Struct, frozen=True):
    """A foreign key by which the table's rows went with those of another."""

    schema: str
    name: str
    columns: tuple[str, ...]
    parent_columns: tuple[str, ...]


class Shape(msgspec.Struct, frozen=True):
    schema: str
    name: str
    columns: tuple[Column, ...]
    is_own: bool = True  # It is the policy's table, and not a listed one.
    key: tuple[str, ...] = ()
    parents: tuple[Parent, ...] = ()
    in_order: bool = False  # Rows may refer to those of other batches.
    went_with: str | None = None  # the schema of the policy's table, if this one lies in another

    @property
    def names(self) -> tuple[str, str]:
        return self.schema, self.name

    @property
    def label(self) -> str:
        return f"{self.schema}.{self.name}"


class UniqueKey(NamedTuple):
    columns: list[str]
    is_never_null: bool


def of_family(
    tx: Transaction, target: Target, oid: int, names: tuple[str, str], family: Family
) -> dict[int, Shape]:
    """By member. A partition's rows count as the policy's table's, which routes them back."""
    if (found := catalog.find_table(tx, *names)) and found.whole != oid:
        oid, names = target.oid, (target.schema, target.name)
    links = family.with_effect(Effect.DELETED)
    tables = {ROOT: names}
    tables |= {m: (family.members[m].schema, family.members[m].name) for m in family.going}
    in_order = bool(target.children) or any(link.is_from_own for link in family.links)
    shapes = {}
    for member, named in tables.items():
        keys = [key.columns for key in unique_keys(tx, member or oid) if key.is_never_null]
        parents = [
            Parent(
                *tables[link.parent],
                tuple(pair.child for pair in link.pairs),
                tuple(pair.parent for pair in link.pairs),
            )
            for link in links
            if link.child == member and link.key
        ]
        own = tuple(
            Column(c.name, c.type, c.modifier, c.generated)
            for c in catalog.columns(tx, member or oid)
        )
        key = tuple(keys[0] if keys else ())
        went_with = target.schema if named[0] != target.schema else None
        shapes[member] = Shape(
            *named, own, member == ROOT, key, tuple(parents), in_order, went_with
        )
    return shapes


@query
def unique_keys(tx: Transaction, oid: int) -> list[UniqueKey]:
    """The primary key first."""


@query
def declared_type(tx: Transaction, name: str, modifier: int) -> str | None:
    """The catalog's own SQL for a type that an archive names. None if there is no such type."""


@query
def never_null(tx: Transaction, oids: list[int]) -> list[str]:
    """The columns that are NOT NULL in every one of these tables."""


@query
def has_index(tx: Transaction, oid: int) -> bool: ...
@query
def missing_temporary_grant(tx: Transaction) -> str | None: ...
@query
def has_schema(tx: Transaction, name: str) -> bool: ...
@query
def comment(tx: Transaction, oid: int) -> str | None: ...
