"""The foreign keys and joins by which each hold was last seen to flow."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pgdrain.store import Json, Transaction, query


class Way(NamedTuple):
    id: int
    column_id: int
    is_above: bool
    child: int
    child_label: str
    parent: int
    parent_label: str
    key_name: str | None  # None for a join
    columns: list[str]
    columns_remain: bool = True  # The child still has columns of these names.


class Orphan(NamedTuple):
    """A way whose child is gone, or a hold whose own table is."""

    column_id: int
    label: str  # of the table that is gone
    columns: list[str] | None  # of the way
    newest_table: int


class GivenUp(msgspec.Struct, frozen=True):
    table: str
    by: str
    at: datetime
    reason: str | None


@query
def claim(tx: Transaction, column_id: int) -> bool:
    """Locks a hold's record. False if another transaction is bringing it up to date."""


@query
def of_hold(tx: Transaction, column_id: int) -> list[Way]: ...
@query
def into(tx: Transaction, oids: list[int], labels: list[str], flows: bool) -> list[Way]:
    """Those that led a hold in force to one of these tables. Under `--only`, `flows` is false."""


@query
def orphans(
    tx: Transaction, ids: list[int], oids: list[int], newest: int, schemas: list[str] | None
) -> list[Orphan]:
    """Of the holds in force that are in `ids`, lay below `oids`, or are older than `newest`."""


@query
def labels_in_use(tx: Transaction, column_id: int) -> list[str]:
    """Of the children on a hold's record, the names that some table has now."""


@query
def placed_on(tx: Transaction, column_id: int) -> tuple[str, str]: ...
@query
def add(tx: Transaction, column_id: int, ways: Json) -> None: ...
@query
def remove(tx: Transaction, ids: list[int]) -> None: ...
@query
def note_partitions(tx: Transaction, oids: list[int]) -> None:
    """Records those of these tables, which a join leads to or from."""


@query
def detached(tx: Transaction) -> list[tuple[int, int]]:
    """Each partition, with the table that it was seen in."""


@query
def note_given_up(
    tx: Transaction, column_id: int, labels: list[str], by: str, reason: str | None
) -> None: ...
@query
def given_up(tx: Transaction, column_id: int) -> list[GivenUp]: ...
