"""What an attempt at a job asks of the database."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Transaction, query


class RunningQuery(NamedTuple):
    pid: int
    query_start: datetime


@query
def abandoned_queries(
    tx: Transaction, name: str, range_id: int, token: int
) -> list[RunningQuery]: ...
@query
def end_query(tx: Transaction, pid: int, query_start: datetime) -> None: ...
@query
def must_end(tx: Transaction, id: int) -> bool: ...
@query
def keep_from_failing(tx: Transaction, id: int) -> bool: ...
@query
def watch_client(tx: Transaction, local: bool, pid: int) -> None: ...
@query
def set_settings(tx: Transaction, slot: str, payload: str | None) -> None: ...
