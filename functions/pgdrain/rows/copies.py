"""The tables in which pgdrain has left rows of another.

They are those of `move_to`, which a trigger of migration 0014 notes, those of `restore --into`,
which their comments name, and the partitions that it has detached.
"""

from typing import NamedTuple

from pgdrain.store import Transaction, query

MADE_BY_RESTORE = "Made by pgdrain restore --into"


class Copy(NamedTuple):
    oid: int
    original: int
    has_changes: bool  # It has the values that a run overwrote, and not whole rows.


def of_tables(tx: Transaction, oids: list[int]) -> list[Copy]:
    return find(tx, oids, MADE_BY_RESTORE) if are_recorded(tx) else []


@query
def are_recorded(tx: Transaction) -> bool:
    """`plan` needs no control schema."""


@query
def find(tx: Transaction, oids: list[int], comment: str) -> list[Copy]: ...
@query
def note_detached(tx: Transaction, partition: int, table: int) -> None: ...
