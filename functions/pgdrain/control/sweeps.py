"""Repeated walks of a run's tables, and the other runs that make them necessary."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Json, Transaction, query


class Sweep(NamedTuple):
    sweep: int
    rows_deleted: int
    began_at: datetime


class OtherRun(NamedTuple):
    name: str
    deletes_from: list[int]  # its table, and the listed ones
    updates: list[int]  # the table that it scrubs, or those in its `unlink`
    is_at_work: bool


@query
def last(tx: Transaction, run_id: int) -> Sweep: ...
@query
def targets(tx: Transaction, run_id: int) -> list[Json]: ...
@query
def runs_beside(tx: Transaction, id: int, since: datetime) -> list[OtherRun]: ...
@query
def hold_back(tx: Transaction, id: int, names: list[str]) -> None: ...
@query
def add(tx: Transaction, run_id: int, sweep: int, every_walk: bool) -> bool: ...
