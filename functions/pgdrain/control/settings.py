"""The one row of pgdrain.settings."""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from pgdrain.config import Limits
from pgdrain.config.stored import Unreadable, stored_limits
from pgdrain.store import Json, Transaction, query


class Settings(NamedTuple):
    limits: Json  # the [database] section
    folder: str | None
    paused_at: datetime | None
    ticked_at: datetime | None
    tick_seconds: float | None
    tick_faults: Json
    trimmed_to: datetime | None
    deadlock_timeout_ms: int  # the server's
    now: datetime

    @property
    def limits_or_defaults(self) -> Limits:
        """For work that is safe under any limits, and so must not stop for damaged ones."""
        with suppress(Unreadable):
            return stored_limits(self.limits)
        return Limits()


@query
def get(tx: Transaction) -> Settings: ...
@query
def apply(tx: Transaction, limits: Json, folder: str | None) -> None: ...
@query
def note_replaced(tx: Transaction, policies: Json) -> None: ...
@query
def was_replaced(tx: Transaction, policies: Json) -> bool: ...
@query
def set_paused(tx: Transaction, paused: bool) -> None: ...
@query
def note_tick(tx: Transaction, seconds: float, faults: Json) -> None: ...
@query
def has_had_wait_while(tx: Transaction, query: str | None) -> bool: ...
