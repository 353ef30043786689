"""What `init` decides about one table, before any policy is planned."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any, NamedTuple

from pgdrain_cli.suggestions.schema import Table

AT_EXPIRY = "0 seconds"


class Basis(StrEnum):
    """The evidence that a table's rows stop mattering."""

    EXPIRY = auto()
    SOFT_DELETE = auto()
    FINISHED = auto()
    LOG = auto()
    NONE = auto()


@dataclass(frozen=True)
class Proposal:
    table: Table
    keys: dict[str, Any]  # The config keys that say which rows expire, and when.
    why: str
    basis: Basis = Basis.NONE  # A framework's needs none.
    question: str | None = None  # that a person must answer. With one, the table is doubtful.
    caution: str | None = None
    framework: str | None = None
    reads: tuple[Table, ...] = ()  # other tables that its `where` or `expression` reads

    @property
    def is_expiry(self) -> bool:
        """True if the time is when a row expires, not when it was created."""
        return bool(self.keys["keep"] == AT_EXPIRY)


class PassedOver(NamedTuple):
    table: Table
    why: str
