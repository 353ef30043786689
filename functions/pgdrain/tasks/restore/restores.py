"""What a restore keeps besides its run."""

from collections.abc import Iterable
from datetime import datetime

from pgdrain.store import Json, Transaction, query


def name_for(policy: str) -> str:
    """No policy or job can have this name."""
    return f"restore:{policy}"


def as_one(key: Iterable[str]) -> str:
    """A key's values as one text, in whatever order they come."""
    return "\n".join(sorted(key))


@query
def lock(tx: Transaction) -> None:
    """Makes those who create restores take turns."""


@query
def unfinished(tx: Transaction, name: str, spec: Json) -> int | None:
    """One that was asked for the same rows."""


@query
def change_spec(tx: Transaction, run_id: int, spec: Json) -> None: ...
@query
def add_segments(tx: Transaction, run_id: int, first: int, segments: Json) -> None: ...
@query
def segment(tx: Transaction, run_id: int, place: int) -> Json: ...
@query
def recorded(
    tx: Transaction, archive: str, segment: int, destination: str, first: int, end: int
) -> tuple[list[list[int]], int | None]:
    """Which lines from `first` to before `end` have been put back, and the batch from which on all
    have. It locks that record."""


@query
def record(tx: Transaction, archive: str, segment: int, destination: str, lines: str) -> None: ...
@query
def forget_blocked(
    tx: Transaction, run_id: int, relid: int, error_class: str, keys: Json
) -> None: ...
@query
def has_blocked(tx: Transaction, run_id: int, relid: int, error_class: str) -> bool: ...
@query
def forget_rows(tx: Transaction, destination: str) -> None:
    """For a table that is empty."""


@query
def exemptions_since(
    tx: Transaction, reason: str, since: datetime
) -> list[tuple[int, str, dict[str, str]]]:
    """Each one's id, its value and the rest of its key."""


@query
def has_parents(tx: Transaction, run_id: int, only_asked_for: bool = False) -> bool: ...
@query
def forget_parents(tx: Transaction, run_id: int) -> None: ...
