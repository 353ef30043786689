"""The functions of the control schema in which a batch runs. Migration 0003 explains each."""

from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple

from pgdrain.control.leases import Lease
from pgdrain.control.tally import Tally
from pgdrain.store import Json, Transaction, query

TOO_MANY_ROWS = "PD001"  # The SQLSTATE with which a batch undoes itself. Its detail is the count.
FAMILIES_TOO_LARGE = "PD003"
SHARED_CHILD = "PD004"


class Outcome(StrEnum):
    """With any but OK, the batch has changed nothing."""

    OK = auto()
    LEASE_LOST = auto()
    RANGE_LOCKED = auto()
    MUST_WAIT = auto()
    NO_TURN = auto()
    LATE = auto()
    ELSEWHERE = auto()  # The range's checkpoint is not where the batch would start.
    TABLE_CHANGED = auto()
    TOO_HEAVY = auto()


class Begun(NamedTuple):
    outcome: Outcome
    checkpoint_at: datetime | None
    was_waiting: bool  # `status` still shows the run's last wait
    table_version: str | None


class Ran(NamedTuple):
    """Only `outcome` and `weight` are valid unless the outcome is OK."""

    outcome: Outcome
    deleted: int
    others: dict[str, int]
    weight: float
    seconds: float
    wal_bytes: int | None  # of the whole server, while its statement ran
    checkpoint_at: datetime
    was_waiting: bool
    waiter_pid: int | None
    waiter_seconds: float | None

    @property
    def tally(self) -> Tally:
        return Tally(self.deleted, self.others)


class Standing(NamedTuple):
    position: Json
    checkpoint_at: datetime | None
    rows: int


class Tried(NamedTuple):
    error_class: str | None  # None if the row could have gone
    message: str
    detail: str


class Writes(NamedTuple):
    """Postgres's running counts for one table. Only their growth means anything."""

    oid: int
    whole: int  # the table itself or, for a partition, the one at the top
    deleted: int
    updated: int
    inserted: int
    is_counted: bool  # False without track_counts, or if it may have been truncated


@query
def begin(
    tx: Transaction, lease: Lease, takes_turns: bool, lock_table: str | None, relids: list[int]
) -> Begun: ...
@query
def run(
    tx: Transaction,
    lease: Lease,
    takes_turns: bool,
    lock_table: str,
    relids: list[int],
    version: str,
    start: Json,
    finish: Json,
    is_last: bool,
    weigh: str | None,
    act: str,
    tallies: bool,
    most_rows: int,
    has_triggers: bool,
    max_lock_wait: float,
    within: float | None,
) -> Ran: ...
@query
def standing(tx: Transaction, lease: Lease) -> Standing | None: ...
@query
def try_each(tx: Transaction, act: str, keys: Json, within: float) -> list[Tried]: ...
@query
def fail_as_too_large(tx: Transaction, met: int, most: int) -> None: ...
@query
def refuse(tx: Transaction, reason: str) -> None:
    """Fails the batch as a trigger would, so that the row which caused it is listed as blocked."""


@query
def writes(tx: Transaction, oids: list[int] | None) -> list[Writes]:
    """Of these tables, or else of those that this transaction may have written."""


@query
def table_versions(tx: Transaction, oids: list[int]) -> list[tuple[int, str | None]]: ...
@query
def family_version(tx: Transaction, relids: list[int]) -> str | None: ...
@query
def require_table_version(tx: Transaction, relids: list[int], version: str) -> None: ...
