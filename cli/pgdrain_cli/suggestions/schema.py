"""The database's tables, and the foreign keys between them."""

from collections import defaultdict

import msgspec

from pgdrain.monitoring import views
from pgdrain.store import Database
from pgdrain_cli.suggestions import catalog
from pgdrain_cli.suggestions.catalog import ForeignKey

NUMBERS = ("integer", "bigint", "numeric", "real", "double precision")
TEXTS = ("text", "character varying", "bpchar", "citext", "enum")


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
    rows_at_analyze: int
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
            rows = catalog.tables(tx, views.locked_tables(tx))
            keys = catalog.foreign_keys(tx)
        # The biggest first.
        self.tables = {table.oid: table for table in msgspec.convert(rows, list[Table])}
        self.keys_into: dict[int, list[ForeignKey]] = defaultdict(list)
        self.keys_from: dict[int, list[ForeignKey]] = defaultdict(list)
        for key in keys:
            if key.child in self.tables and key.parent in self.tables:
                self.keys_into[key.parent].append(key)
                self.keys_from[key.child].append(key)
