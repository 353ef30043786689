"""The queries that `init` runs against the system catalogs."""

from typing import NamedTuple

from pgdrain.store import Json, Transaction, query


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
def tables(tx: Transaction, locked: list[int]) -> list[Json]:
    """Each has the fields of `schema.Table`."""


@query
def foreign_keys(tx: Transaction) -> list[ForeignKey]: ...
@query
def role(tx: Transaction, role: str) -> Role: ...
