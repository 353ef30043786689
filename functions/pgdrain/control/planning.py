"""The lease on planning a run, and what its planners have found so far."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Json, Transaction, query


class Claim(NamedTuple):
    id: int  # of the run
    kind: str
    spec: Json
    cutoff: datetime
    has_sane_cutoff: bool
    slot: datetime
    idle_seconds: float  # since its planning last moved on
    search_path: str
    approved: bool
    token: int
    lease: float


@query
def claim(tx: Transaction, run_id: int | None, lease: float, unasked: bool = False) -> Claim | None:
    """Leases one run that has no plan. `unasked` leaves out those that a message asks for."""


@query
def renew(tx: Transaction, run: Claim) -> bool: ...
@query
def release(tx: Transaction, run: Claim) -> None: ...
@query
def save_results(tx: Transaction, id: int, target: Json, found: Json, tables: int) -> None: ...
@query
def results(tx: Transaction, id: int, target: Json) -> list[tuple[int, Json]]: ...
@query
def count_results(tx: Transaction, id: int) -> int: ...
@query
def forget_results(tx: Transaction, id: int) -> None: ...
@query
def recover(tx: Transaction, seconds: float) -> None: ...
@query
def any_waits(tx: Transaction) -> bool: ...
@query
def add_warnings(tx: Transaction, id: int, warnings: Json) -> None:
    """Leaves out those whose code the run has already, as from an earlier schema."""


@query
def finish(tx: Transaction, id: int, target: Json, estimated_rows: int) -> bool:
    """False if another planner has finished first, or the run may no longer work."""
