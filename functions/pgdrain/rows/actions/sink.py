"""Where the old form of the rows goes, in the transaction that takes them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from pgdrain.config import Limits, Policy
from pgdrain.rows.shapes import Shape
from pgdrain.store import Database, Transaction


class OldRows(NamedTuple):
    """Some rows of one table, as COPY writes them."""

    shape: Shape
    rows: int
    csv: bytes


class Sink(ABC):
    key: ClassVar[str]  # of the policy, for messages

    def __init__(self, run_id: int) -> None:
        self.run_id = run_id

    @classmethod
    @abstractmethod
    def is_for(cls, policy: Policy) -> bool: ...

    @abstractmethod
    def keep(self, tx: Transaction, arriving: Iterator[OldRows]) -> None:
        """It must read them to their end before it uses the transaction."""

    def before_batch(self, db: Database, limits: Limits) -> str | None:
        """Called outside any transaction. It may say why the run must wait."""
        return None
