"""What the catalog says about a change's effects: triggers, publications and moved rows.

Each is about deleting from the tables or, with `updated`, about updating them.
"""

from typing import NamedTuple

from psycopg import sql

from pgdrain.store import Transaction, query


class Trigger(NamedTuple):
    kind: str  # "trigger" or "rule"
    name: str


class Column(NamedTuple):
    label: str  # of its table
    column: str


def is_hypertable(tx: Transaction, schema: str, name: str) -> bool:
    listed = sql.SQL(
        "SELECT FROM _timescaledb_catalog.hypertable WHERE (schema_name, table_name) = ({}, {})"
    )
    return has_timescale(tx) and bool(tx.run(listed.format(schema, name)))


@query
def has_timescale(tx: Transaction) -> bool: ...
@query
def large_object_columns(tx: Transaction, oids: list[int]) -> list[Column]:
    """Those of the type oid, or of a domain over it, that no lo_manage trigger looks after."""


@query
def published_without_identity(
    tx: Transaction, oids: list[int], updated: bool = False
) -> str | None: ...
@query
def triggers(tx: Transaction, oids: list[int], updated: bool = False) -> list[Trigger]: ...
@query
def can_move_rows(
    tx: Transaction, own: list[int], others: list[int], updated: bool
) -> list[int]: ...
@query
def violated(tx: Transaction, schema: str, table: str, name: str) -> int | None: ...
