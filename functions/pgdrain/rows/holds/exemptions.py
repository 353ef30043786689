"""The exempt values, and the columns that they belong to."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pgdrain.store import Json, Transaction, query
from pgdrain.tables.catalog import FoundColumn, FoundTable


class InForce(NamedTuple):
    """A column that has exempt values, as the catalog has it now."""

    id: int
    relid: int
    label: str  # of its table
    covers: list[int]  # that table, and the partitions and inheritance children under it
    root: int  # that table or, for a partition, the table at the top
    column: str
    number: int
    is_own: bool  # False for a column that has only taken the name of the exempt one
    is_intact: bool  # the column is still there, with a type that reads the values in the same way
    type: str
    has_loose_collation: bool  # texts that differ may be equal
    filter_bytes: int  # 0 if it has no filter that this database can use
    equals: str  # the type's own operator
    is_indexed: bool  # a b-tree starts with the column
    flows: bool  # False under `--only`
    other_columns: dict[str, str]  # the rest of a key, as far as it is there: each name and type


class Column(NamedTuple):
    id: int
    name: str
    type: str | None  # None if the type has been dropped


class Listed(msgspec.Struct):
    column_id: int
    table: str
    column: str
    value: str
    reason: str
    added_by: str
    added_at: datetime
    until: datetime | None
    removed_by: str | None
    removed_at: datetime | None
    removal_reason: str | None
    in_force: bool
    only: bool
    other_values: dict[str, str]


class Together(Listed):
    """Exemptions that were placed and ended at once. `value` is the first one's."""

    count: int
    values: list[str]  # the first ten


def may_be_any(tx: Transaction) -> bool:
    """Much quicker than asking which there are."""
    return can_be_read(tx) and was_any_placed(tx)


@query
def was_any_placed(tx: Transaction) -> bool: ...
@query
def can_be_read(tx: Transaction) -> bool:
    """False until `apply` has migrated, and for a role that may only `plan`."""


@query
def in_force(tx: Transaction, ids: list[int] | None = None) -> list[InForce]: ...
@query
def on_tables(tx: Transaction, oids: list[int]) -> list[int]:
    """The columns that may have exempt values in these tables."""


@query
def raise_version(tx: Transaction) -> None: ...
@query
def lock(tx: Transaction) -> None:
    """Keeps out other commands that change exemptions. Batches go on."""


@query
def columns_of(tx: Transaction, oid: int | None, label: str) -> list[Column]:
    """The table's columns that have ever had an exempt value, once for each of their names."""


@query
def tables(tx: Transaction) -> list[tuple[str, str, str]]:
    """The label, schema and name of each that a hold has been seen on."""


@query
def put_column(
    tx: Transaction, table: FoundTable, column: FoundColumn, type: str, flows: bool, others: Json
) -> int: ...
@query
def note_sighting(
    tx: Transaction, id: int, oid: int, label: str, name: str, number: int
) -> None: ...
@query
def note_partitions(tx: Transaction, id: int, oids: list[int]) -> None: ...
@query
def forget_table(tx: Transaction, id: int, oid: int | None, label: str) -> None: ...
@query
def add(
    tx: Transaction,
    column_id: int,
    values: list[str],
    reason: str,
    by: str,
    until: datetime | None,
    other_values: Json,
) -> int:
    """Leaves out the values that are exempt for this same reason and time already.

    `other_values` is empty, or has the rest of the key for each value.
    """


@query
def count_in_force(tx: Transaction, column_id: int) -> int: ...
@query
def with_outdated_filter(tx: Transaction) -> list[int]: ...
@query
def set_filter(tx: Transaction, column_id: int, hex: str) -> None: ...
@query
def analyze(tx: Transaction) -> None: ...
@query
def remove(tx: Transaction, ids: list[int], by: str, reason: str | None) -> list[str]:
    """Returns the reason for which each had been placed."""


@query
def listing(tx: Transaction, ended_too: bool) -> list[Listed]: ...
@query
def together(tx: Transaction, since: datetime) -> list[Together]:
    """Those that were in force at some time since then."""
