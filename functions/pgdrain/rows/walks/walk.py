"""What every walk provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import msgspec

from pgdrain.config.stored import Unreadable
from pgdrain.rows.plan import Bounds, Position, TablePlan
from pgdrain.rows.sample import Page, Sample
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.store import Transaction

DELETE_COST = 10  # Deleting a row takes about this many times as long as reading past it.


@dataclass(frozen=True)
class Chunk:
    """The rows that one batch reads."""

    condition: str
    end: Position
    is_last: bool
    tie: str | None = None  # set if more rows than fit a batch share this one value


class Walk(ABC):
    uses_index = False
    position_type: ClassVar[Any]

    def __init__(self, target: Target, plan: TablePlan) -> None:
        self.target, self.plan = target, plan

    def require_readable(self, position: Position) -> None:
        try:
            msgspec.convert(position, self.position_type)
        except msgspec.ValidationError:
            raise Unreadable(
                "A range's bounds or checkpoint cannot be read, so pgdrain does not act on it. "
                "Start a new run."
            ) from None

    def cost(self, page: Page) -> float:
        """The work on one sampled page, in rows deleted."""
        return float(page.expired + max(page.rows, 1) / DELETE_COST)

    @abstractmethod
    def split(self, tx: Transaction, table: Table, sample: Sample, most: int) -> Bounds:
        """Up to `most` disjoint ranges of about equal work, which leave no gap."""

    @abstractmethod
    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        """About `rows` rows on from a checkpoint, or a whole tie. At most `most` fit a batch."""

    def chunks(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, count: int
    ) -> list[Chunk]:
        """Up to `count` in a row, of under twice `rows` rows each, if one query can find them."""
        return []

    @abstractmethod
    def example(self) -> str:
        """A chunk's condition with placeholders, for people."""

    def note(self, rows: int, found: int) -> None:  # noqa: B027
        """Learns that a chunk of about `rows` rows held `found` expired ones."""
