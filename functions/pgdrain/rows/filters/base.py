"""What every filter provides."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

from pgdrain.config import Policy
from pgdrain.errors import Notice
from pgdrain.rows.target import Target
from pgdrain.store import Transaction


class Candidates(NamedTuple):
    """The old rows that one statement looks at. They all lie in the table `oid`."""

    oid: int
    source: str  # for a FROM clause
    condition: str


class Filter(ABC):
    """Its condition is joined to the cutoff's with AND, so it can only spare rows.

    The estimate, every batch and `plan`'s SQL all use it. Make each filter a frozen dataclass.
    Planning refuses a policy that has a filter and takes whole partitions.
    """

    key: ClassVar[str]  # of the policy, for messages

    @classmethod
    @abstractmethod
    def of(cls, policy: Policy) -> Self | None:
        """None if the policy does not use this filter."""

    def check(self, tx: Transaction, target: Target) -> list[Notice]:
        """Called before each plan. Raises `Refused` if it cannot be used, and returns warnings."""
        return []

    def condition(self, target: Target) -> str | None:
        """True for the rows that may go. `target.qualified` names a column of the row."""
        return None

    def among(self, target: Target, rows: Candidates) -> str | None:
        """The same, for a filter that can judge many rows together at less cost."""
        return None
