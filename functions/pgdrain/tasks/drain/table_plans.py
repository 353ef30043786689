"""A run's plan for each of its tables. They are kept in pgdrain.leaves, as in "leaf partition"."""

from typing import NamedTuple

from pgdrain.store import Json, Transaction, query

STAYS_ATTACHED = "exempt"  # the outcome of a partition to detach that holds an exempt row


class WithResult(NamedTuple):
    plan: Json
    rows_deleted: int
    outcome: str | None  # "detached", "dropped" or STAYS_ATTACHED


@query
def add(tx: Transaction, run_id: int, items: Json, replaces: int) -> None: ...
@query
def note_batch_rows(tx: Transaction, id: int, rows: int) -> None: ...
@query
def is_unfinished(tx: Transaction, run_id: int, relid: int) -> bool: ...
@query
def planned_since(tx: Transaction, run_id: int, relid: int, id: int) -> bool: ...
@query
def of_run(tx: Transaction, run_id: int) -> list[WithResult]: ...
@query
def lock(tx: Transaction, id: int) -> None: ...
