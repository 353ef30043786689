"""The tables in which pgdrain has left rows of another.

They are those of `restore --into`, the partitions that it has detached, and those of `move_to`,
which a trigger of migration 0014 notes when a run is planned.
"""

from typing import NamedTuple

from pgdrain.store import Transaction, query


class Copy(NamedTuple):
    oid: int
    original: int
    columns: list[str]  # that the original has had
    has_changes: bool  # It has the values that a run overwrote, and not whole rows.


def of_tables(tx: Transaction, oids: list[int]) -> list[Copy]:
    return find(tx, oids) if are_recorded(tx) else []


@query
def are_recorded(tx: Transaction) -> bool:
    """`plan` needs no control schema."""


@query
def find(tx: Transaction, oids: list[int]) -> list[Copy]: ...
@query
def note(tx: Transaction, copy: int, original: int, has_changes: bool = False) -> None: ...
