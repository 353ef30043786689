"""What the database knows of each run's folder. Unlike the run itself, that is never trimmed."""

from datetime import datetime
from typing import NamedTuple

from pgdrain.store import Transaction, query


class Record(NamedTuple):
    run_id: int
    started_at: datetime
    name: str
    # These two are None if its run had left the history before they were recorded.
    policy: str | None
    location: str | None
    is_own: bool  # This database may remove it.
    is_disowned: bool  # This database is a copy, and has left it to the original.
    expires_at: datetime | None
    has_expired: bool
    is_held: bool  # It has expired, and stays for an exempt row.
    removed_at: datetime | None


@query
def listing(
    tx: Transaction, route: str, run_id: int | None = None, policy: str | None = None
) -> list[Record]:
    """The latest first. One whose policy is unknown may be any policy's."""


@query
def since(tx: Transaction) -> datetime:
    """Every run that this database has begun since then has a record."""


@query
def expiry(tx: Transaction, ended_at: datetime, keep: str) -> datetime: ...
@query
def greet(tx: Transaction, route: str) -> None:
    """Adds this database's present addresses to the folders that it owns by an earlier one."""


@query
def adopt(
    tx: Transaction,
    run_id: int,
    policy: str,
    location: str,
    started_at: datetime,
    ended_at: datetime | None,
    route: str,
) -> None: ...
@query
def follow_the_config(tx: Transaction) -> list[tuple[str, int, datetime]]:
    """Gives each folder its policy's `archive_keep`. Without that policy, it keeps the last one.

    A shorter one may be a typing error, so it removes nothing at once. This returns each policy
    that has folders in that grace, with their number and its end.
    """


@query
def due(tx: Transaction) -> list[tuple[str, list[int]]]:
    """Each policy with expired folders that are worth a look, and the runs of all its expired ones.

    It also notes when runs have ended, so it must come before the history is trimmed.
    """


@query
def take_turn(tx: Transaction) -> bool:
    """False if another tick is beginning the same runs."""


@query
def note_begun(tx: Transaction, run_ids: list[int]) -> None:
    """A run that is cancelled or fails is then not begun again until the next day."""


@query
def is_being_restored(tx: Transaction, location: str) -> bool: ...
@query
def note_kept(tx: Transaction, run_id: int, held_under: str | None) -> None: ...
@query
def note_removed(tx: Transaction, run_id: int) -> None: ...
