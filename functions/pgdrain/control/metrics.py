"""The figures behind the trigger's metrics."""

from typing import NamedTuple

from pgdrain.control.states import RunState
from pgdrain.store import Transaction, query


class Ages(NamedTuple):
    id: int
    deadline: str | None
    deadline_seconds: float | None
    oldest_range: float
    checkpoint: float


class RunInTrouble(NamedTuple):
    id: int
    state: RunState
    stopped_seconds: float | None
    quarantined: int
    blocked: int


class Lag(NamedTuple):
    name: str
    seconds: float
    # As they are stored, which may be damaged.
    max_behind: str | None
    schedule: str | None
    timezone: str
    deadline: str


class Since(NamedTuple):
    name: str
    seconds: float


@query
def ages(tx: Transaction) -> list[Ages]: ...
@query
def runs_in_trouble(tx: Transaction) -> list[RunInTrouble]: ...
@query
def retention_lags(tx: Transaction) -> list[Lag]: ...
@query
def since_up_to_date(tx: Transaction, names: list[str]) -> list[Since]: ...
