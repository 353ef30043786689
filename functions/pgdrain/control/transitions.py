"""The statements that write a run's state. Only engine/states.py may call them."""

from datetime import datetime

from pgdrain.control import RunState, runs
from pgdrain.errors import Notice
from pgdrain.store import Json, Transaction, query


@query
def create(
    tx: Transaction,
    name: str,
    in_batches: bool,
    schedule_id: str | None,
    slot: datetime,
    cutoff: datetime | None,
    full_cutoff: bool,
    in_line: bool,
) -> int | None: ...
@query
def record_skipped(tx: Transaction, name: str, schedule_id: str, slots: runs.Skipped) -> None: ...
@query
def create_planned(
    tx: Transaction,
    kind: str,
    name: str,
    spec: Json,
    search_path: str,
    target: Json,
    estimated_rows: int,
) -> int: ...
@query
def move(
    tx: Transaction,
    ids: list[int],
    states: list[RunState],
    to: RunState,
    needs_person: bool,
    reason: Notice | None,
) -> list[tuple[int, str]]:
    """Returns the id and lane of each that it moved."""


@query
def advance_lines(tx: Transaction, lanes: list[str] | None) -> None: ...
@query
def sync_clocks(tx: Transaction, lanes: list[str] | None) -> None: ...


# These find the runs to move. Those that a tick calls skip any run that is locked.
@query
def handed_out(tx: Transaction, run_id: int | None) -> list[tuple[int, str]]: ...
@query
def overdue(tx: Transaction) -> list[tuple[int, Json, str | None]]: ...
@query
def created_ahead(tx: Transaction, margin: str) -> list[int]: ...
@query
def stalled_up_to(tx: Transaction, lane: str, cutoff: datetime) -> list[int]: ...
