"""The database's tables, the foreign keys between them and a role, from the catalog."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from pgdrain.monitoring import views
from pgdrain.store import Database, Json, Transaction, query
from pgdrain.tables.likely import singulars
from pgdrain_cli.suggestions import words

NUMBERS = ("integer", "bigint", "numeric", "real", "double precision")
TEXTS = ("text", "character varying", "bpchar", "citext", "enum")


class ForeignKey(NamedTuple):
    child: int
    parent: int
    on_delete: str  # pg_constraint.confdeltype
    is_match_full: bool
    columns: list[str]  # the child's
    referred: list[str]  # the parent's


class Role(NamedTuple):
    role: str
    database: str
    dbname: str
    role_exists: bool
    schema_owner: str | None


@query
def all_tables(tx: Transaction, locked: list[int]) -> list[Json]:
    """Each has the fields of `schema.Table`."""


@query
def foreign_keys(tx: Transaction) -> list[ForeignKey]: ...
@query
def find_role(tx: Transaction, role: str) -> Role: ...


class Column(msgspec.Struct, frozen=True):
    name: str
    quoted: str
    type: str  # A domain has its base type here, and any enum is "enum".
    labels: tuple[str, ...]  # an enum's
    may_be_null: bool
    is_range_key: bool


class Table(msgspec.Struct, frozen=True):
    oid: int
    schema: str
    name: str
    bytes: int
    total_bytes: int  # with indexes and TOAST
    quoted_schema: str
    quoted_name: str
    is_partitioned: bool
    has_row_security: bool
    may_drain: bool
    guarded_by: str | None  # a trigger that can raise an error before each delete
    columns: tuple[Column, ...]
    unique_keys: tuple[tuple[str, ...], ...]

    @property
    def label(self) -> str:
        return f"{self.quoted_schema}.{self.quoted_name}"

    @property
    def kind(self) -> words.Kind:
        return words.kind_of(self.name)

    def named(self, key: str) -> list[Column]:
        """The columns that are on one of the lists in words.toml."""
        return [one for one in self.columns if words.bare(one.name) in words.listed("columns", key)]

    def with_a_word(self, key: str) -> list[Column]:
        """The same for a list of words, any of which may be in a column's name."""
        listed = set(words.listed("columns", key))
        return [one for one in self.columns if listed.intersection(words.split(one.name))]

    def column(self, name: str) -> Column:
        return next(one for one in self.columns if one.name == name)


class Schema:
    def __init__(self, db: Database) -> None:
        with db.transaction(read_only=True, jit="off") as tx:
            rows = all_tables(tx, views.locked_tables(tx))
            keys = foreign_keys(tx)
        # The biggest first.
        self.tables = {table.oid: table for table in msgspec.convert(rows, list[Table])}
        self.keys_into: dict[int, list[ForeignKey]] = defaultdict(list)
        self.keys_from: dict[int, list[ForeignKey]] = defaultdict(list)
        for key in keys:
            if key.child in self.tables and key.parent in self.tables:
                self.keys_into[key.parent].append(key)
                self.keys_from[key.child].append(key)
        self._unkeyed: dict[tuple[str, str], list[tuple[Table, Column]]] = defaultdict(list)
        for table in self.tables.values():
            keyed = self.pointers(table)
            for column in (one for one in table.columns if one.name not in keyed):
                self._unkeyed[table.schema, words.bare(column.name)].append((table, column))

    def pointers(self, table: Table) -> set[str]:
        """Its columns that are in a foreign key."""
        return {name for key in self.keys_from[table.oid] for name in key.columns}

    def likely_referrers(self, table: Table) -> list[tuple[Table, Column]]:
        """The columns that are named after it, as order_id is after orders, but have no key."""
        said = words.split(table.name)  # oauth_access_tokens is also known as access_token.
        endings = {words.bare(table.name), *("".join(said[n:]) for n in range(len(said) - 1))}
        names = sorted(f"{stem}id" for ending in endings for stem in singulars(ending))
        return [one for one in self.unkeyed(table.schema, names) if one[0].oid != table.oid]

    def unkeyed(self, schema: str, names: Iterable[str]) -> list[tuple[Table, Column]]:
        return [one for name in names for one in self._unkeyed.get((schema, name), ())]
