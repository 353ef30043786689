"""The exempt values, and the columns that they belong to."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Transaction, query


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
    filter_bytes: int
    equals: str  # the type's own operator


class Column(NamedTuple):
    id: int
    name: str
    type: str | None  # None if the type has been dropped


class Listed(NamedTuple):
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


class Placed(NamedTuple):
    table: str
    column: str


class Table(NamedTuple):
    label: str
    schema: str
    name: str


def follow_changes(tx: Transaction) -> None:
    """Notes the tables and names that exemptions have now, so that the next change is followed."""
    for one in in_force(tx):
        if one.is_intact and one.is_own:
            note_sighting(tx, one.id, one.relid, one.label, one.column, one.number)


def may_be_any(tx: Transaction) -> bool:
    """Much quicker than asking which there are."""
    return can_be_read(tx) and was_any_placed(tx)


@query
def was_any_placed(tx: Transaction) -> bool: ...
@query
def can_be_read(tx: Transaction) -> bool:
    """False before the first `apply`, and for a role that may only `plan`."""


@query
def in_force(tx: Transaction) -> list[InForce]: ...
@query
def without_a_table(tx: Transaction) -> list[Placed]: ...
@query
def lock(tx: Transaction) -> None:
    """Keeps out other commands that change exemptions. Batches go on."""


@query
def columns_of(tx: Transaction, oid: int | None, label: str) -> list[Column]:
    """The table's columns that have ever had an exempt value, once for each of their names."""


@query
def tables(tx: Transaction) -> list[Table]: ...
@query
def put_column(tx: Transaction, oid: int, label: str, name: str, number: int, type: str) -> int: ...
@query
def note_sighting(
    tx: Transaction, id: int, oid: int, label: str, name: str, number: int
) -> None: ...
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
) -> int:
    """Leaves out the values that are exempt for this same reason and time already."""


@query
def count_in_force(tx: Transaction, column_id: int) -> int: ...
@query
def set_filter(tx: Transaction, column_id: int, hex: str) -> None: ...
@query
def analyze(tx: Transaction) -> None: ...
@query
def remove(tx: Transaction, ids: list[int], by: str, reason: str | None) -> list[str]:
    """Returns the reason for which each had been placed."""


@query
def listing(tx: Transaction, ended_too: bool) -> list[Listed]: ...
