"""What the catalog says about a change's effects: triggers, publications and moved rows.

Each is about deleting from the tables or, with `updated`, about updating them.
"""

from typing import NamedTuple

from pgdrain.store import Transaction, query


class Trigger(NamedTuple):
    kind: str  # "trigger" or "rule"
    name: str


@query
def published_without_identity(
    tx: Transaction, oids: list[int], updated: bool = False
) -> str | None: ...
@query
def triggers(tx: Transaction, oids: list[int], updated: bool = False) -> list[Trigger]: ...
@query
def can_move_rows(
    tx: Transaction, own: list[int], others: list[int], updated: bool
) -> list[int]: ...
@query
def violated(tx: Transaction, schema: str, table: str, name: str) -> int | None: ...
