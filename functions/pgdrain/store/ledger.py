"""The table pgdrain.migrations, which lists the migrations that were applied."""

from typing import NamedTuple

from pgdrain.store.queries import query
from pgdrain.store.transaction import Transaction


class Found(NamedTuple):
    has_schema: bool
    has_ledger: bool
    database: str
    role: str


@query
def lock(tx: Transaction, key: int) -> None: ...
@query
def find(tx: Transaction) -> Found: ...
@query
def create_schema(tx: Transaction) -> None: ...
@query
def create(tx: Transaction) -> None: ...
@query
def record(tx: Transaction, version: int) -> None: ...
@query
def newest(tx: Transaction) -> int: ...
@query
def lock_out_workers(tx: Transaction) -> None:
    """Waits for the batches in flight, and lets no other begin until `tx` ends."""


@query
def take_leases(tx: Transaction) -> None:
    """Of every range, plan and archive. This costs no attempt."""
