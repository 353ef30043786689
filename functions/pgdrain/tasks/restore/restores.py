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
def done_from(tx: Transaction, archive: str, segment: int, relid: int) -> int:
    """The first batch of the file that is back in this table. It locks that record."""


@query
def note_done_from(tx: Transaction, archive: str, segment: int, relid: int, batch: int) -> None: ...
@query
def forget_files(tx: Transaction, relid: int) -> None:
    """For a table that is empty."""


@query
def exemptions_since(
    tx: Transaction, reason: str, since: datetime
) -> list[tuple[int, str, dict[str, str]]]:
    """Each one's id, its value and the rest of its key."""


@query
def whole_one(tx: Transaction, name: str) -> int | None:
    """A restore that is putting all of a run's rows back into the policy's tables."""


@query
def has_parents(tx: Transaction, run_id: int) -> bool: ...
@query
def forget_parents(tx: Transaction, run_id: int) -> None: ...
