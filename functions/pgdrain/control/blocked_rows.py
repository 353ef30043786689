"""The expired rows that a run could not delete."""

from typing import NamedTuple

import msgspec

from pgdrain.store import Json, Transaction, query

# A lock timeout, a deadlock, and a row that moved to another partition under the DELETE.
LOCK_CLASSES = ["55P03", "40P01", "40001"]


class Totals(NamedTuple):
    rows: int
    any_locked: bool


class Listed(msgspec.Struct):
    table: str | None
    key: dict[str, str]
    error_class: str | None
    reason: str


class New(NamedTuple):
    key: list[str]
    error_class: str | None
    reason: str
    # Without these, they are taken from the run's plan of the table.
    table: str | None = None
    key_columns: list[str] | None = None


@query
def add(tx: Transaction, run_id: int, relid: int, range_id: int, rows: Json) -> None:
    """`rows` is a list of `New`."""


@query
def count_in_range(tx: Transaction, range_id: int) -> int: ...
@query
def totals(tx: Transaction, run_id: int, lock_classes: list[str] = LOCK_CLASSES) -> Totals: ...
@query
def below(
    tx: Transaction, run_id: int, relid: int, id: int, most: int
) -> list[tuple[int, list[str]]]:
    """The id and key of each, the latest first."""


@query
def forget_keys(tx: Transaction, run_id: int, relid: int, keys: Json) -> None: ...
@query
def forget_passed(tx: Transaction, run_id: int, relid: int, lowest: int, start: int) -> None: ...
@query
def forget_table(tx: Transaction, run_id: int, relid: int) -> None: ...
@query
def first(tx: Transaction, run_id: int, most: int) -> list[Listed]: ...
