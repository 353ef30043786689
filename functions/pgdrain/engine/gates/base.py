"""What every gate provides."""

from abc import ABC, abstractmethod

from pgdrain.config import Limits
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import Closed
from pgdrain.store import Database


class Gate(ABC):
    """Each instance serves one round of checks, so it may keep what it reads from the database."""

    def __init__(self, db: Database, limits: Limits) -> None:
        self.db, self.limits = db, limits

    @abstractmethod
    def check(self, rules: Rules) -> Closed | None:
        """None if the run may work. It is never called inside a transaction."""
