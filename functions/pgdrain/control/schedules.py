"""The table pgdrain.cron_schedules, which applications may also write."""

from datetime import datetime
from typing import NamedTuple

import msgspec

from pgdrain.config.models import Scheduled
from pgdrain.store import Json, Transaction, query


class Schedule(NamedTuple):
    id: str
    type: str  # the name of its policy or job
    from_config: bool
    cron_expression: str
    timezone: str | None
    id_is_taken: bool  # by another policy or job
    starts_at: datetime
    next_run_at: datetime | None
    now: datetime


class Listed(msgspec.Struct):
    id: str
    type: str
    cron_expression: str
    timezone: str
    is_active: bool
    enabled: bool
    from_config: bool
    error: str | None
    last_run_at: datetime | None
    next_run_at: str | None  # It may be "infinity".
    id_is_taken: bool


def find(tx: Transaction, id: str) -> Listed | None:
    return next(iter(listing(tx, id)), None)


@query
def due(tx: Transaction, most: int) -> list[tuple[str, str]]: ...
@query
def lock_if_due(tx: Transaction, id: str, type: str) -> Schedule | None: ...
@query
def advance(
    tx: Transaction, id: str, next_run_at: datetime, last_run_at: datetime | None, skipped: bool
) -> None: ...
@query
def mark_invalid(tx: Transaction, id: str, error: str) -> None: ...
@query
def retry_invalid(tx: Transaction, names: list[str]) -> None: ...
@query
def restart_applications(
    tx: Transaction, name: str, enabled_again: bool, new_zone: bool
) -> None: ...
@query
def put(
    tx: Transaction, name: str, spec: Scheduled, payload: Json | None, toggled: bool, next: datetime
) -> bool:
    """False if an application's row has this id."""


@query
def fill_next(tx: Transaction, id: str, next: datetime) -> None: ...
@query
def remove_others(tx: Transaction, names: list[str]) -> None: ...
@query
def set_active(tx: Transaction, id: str, active: bool) -> None: ...
@query
def listing(tx: Transaction, id: str | None = None) -> list[Listed]: ...
@query
def unchecked(tx: Transaction, most: int) -> list[Schedule]: ...
@query
def in_trouble(tx: Transaction) -> list[tuple[str, str | None]]:
    """Each with its error, or with None if its latest slot was skipped."""


@query
def count_overdue(tx: Transaction, seconds: float) -> int: ...
@query
def most_overdue(tx: Transaction) -> tuple[str, float] | None: ...
