"""The record of each change to a policy or subject."""

from datetime import datetime
from typing import Any, NamedTuple

from pgdrain.store import Transaction, query


class Version(NamedTuple):
    kind: str
    name: str
    spec: dict[str, Any] | None  # None if it was removed
    search_path: str | None
    applied_at: datetime
    applied_by: str | None
    role: str | None  # None if an earlier release applied it, or if someone went around `apply`


@query
def note_applied(tx: Transaction, by: str | None) -> None:
    """Records each one that now differs from its latest version."""


@query
def note_edits(tx: Transaction) -> None:
    """The same for what was edited by hand, which `apply` must do before it overwrites that."""


@query
def listing(tx: Transaction) -> list[Version]:
    """By name, the oldest first. An edit by hand that no `apply` has met yet comes last."""
