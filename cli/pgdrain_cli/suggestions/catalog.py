"""The queries that `init` runs against the system catalogs."""

from typing import Any, NamedTuple

from pgdrain.store import Transaction, query


class TableRow(NamedTuple):
    oid: int
    schema: str
    name: str
    bytes: int
    total_bytes: int
    rows_at_analyze: int
    quoted_schema: str
    quoted_name: str
    is_partitioned: bool
    has_row_security: bool
    may_drain: bool
    columns: list[dict[str, Any]]
    unique_keys: list[list[str]]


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
def tables(tx: Transaction, locked: list[int]) -> list[TableRow]: ...
@query
def foreign_keys(tx: Transaction) -> list[ForeignKey]: ...
@query
def role(tx: Transaction, role: str) -> Role: ...
