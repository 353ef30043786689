"""The policies and jobs of the config, as they were last applied."""

from contextlib import suppress
from datetime import datetime

import msgspec

from pgdrain.config import Policy
from pgdrain.config.stored import Unreadable, stored_policy
from pgdrain.store import Json, Transaction, query


class Definition(msgspec.Struct, frozen=True):
    name: str
    kind: str
    spec: Json
    enabled: bool
    search_path: str
    approved: bool
    applied_at: datetime


class WithSchedule(Definition, frozen=True):
    drained_to: datetime | None
    cron_expression: str | None
    is_active: bool | None
    next_run_at: datetime | None  # None also if it lies past the year 9999
    due_at: datetime | None  # the same, however far ahead


def policies(tx: Transaction, key: str = "table") -> dict[str, tuple[Policy, str]]:
    """Those that use this key, each with its search path. One that is damaged is left out."""
    found = {}
    for one in listing(tx, key):
        with suppress(Unreadable):
            found[one.name] = stored_policy(one.spec), one.search_path
    return found


@query
def lock(tx: Transaction, name: str) -> Definition | None: ...
@query
def lock_all(tx: Transaction) -> list[Definition]: ...
@query
def listing(tx: Transaction, key: str | None = None) -> list[Definition]:
    """With `key`, only those that use it."""


@query
def with_schedules(tx: Transaction) -> list[WithSchedule]: ...
@query
def matches(tx: Transaction, name: str, spec: Json) -> bool: ...
@query
def put(
    tx: Transaction, name: str, kind: str, spec: Json, search_path: str, same_rows: bool
) -> None: ...
@query
def remove(tx: Transaction, name: str) -> None: ...
@query
def approve(tx: Transaction, name: str) -> None: ...
@query
def note_complete(tx: Transaction, name: str, cutoff: datetime, full_cutoff: bool) -> None: ...
