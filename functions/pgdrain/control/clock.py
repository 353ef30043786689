"""Reads both clocks, and mends what was written while the database's was over `margin` ahead."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Transaction, query


class Clocks(NamedTuple):
    database: datetime
    worker: datetime


@query
def read(tx: Transaction) -> Clocks: ...
@query
def restart_schedules(tx: Transaction, margin: str) -> list[str]: ...
@query
def expire_leases(tx: Transaction, margin: str) -> None: ...
@query
def forget_drained_to(tx: Transaction, margin: str) -> None: ...
@query
def redate_definitions(tx: Transaction, margin: str) -> None: ...
