"""The database's tables, the foreign keys between them and a role, from the catalog."""

from collections import defaultdict
from typing import NamedTuple

import msgspec

from pgdrain.monitoring import views
from pgdrain.store import Database, Json, Transaction, query

NUMBERS = ("integer", "bigint", "numeric", "real", "double precision")
TEXTS = ("text", "character varying", "bpchar", "citext", "enum")


class ForeignKey(NamedTuple):
    child: int
    parent: int
    on_delete: str  # pg_constraint.confdeltype
    is_match_full: bool
    columns: list[str]  # the child's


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
    columns: tuple[Column, ...]
    unique_keys: tuple[tuple[str, ...], ...]

    @property
    def label(self) -> str:
        return f"{self.quoted_schema}.{self.quoted_name}"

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
