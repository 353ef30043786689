"""What an attempt at a job asks of the database."""

from datetime import datetime

from pgdrain.control.leases import Lease
from pgdrain.store import Transaction, query


@query
def abandoned_queries(tx: Transaction, lease: Lease) -> list[tuple[int, datetime]]: ...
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
