"""What a plan has found so far, so that planning can stop after any table and go on later."""

import time
from dataclasses import dataclass, field

import msgspec

from pgdrain.config import Policy
from pgdrain.planning.analysis import Analysis
from pgdrain.tables.sample import TimeBudget
from pgdrain.tables.target import Target


class TableResult(msgspec.Struct, frozen=True):
    analysis: Analysis | None = None  # of a table that is walked
    rows: int = 0  # of a table that is only counted


class Interrupted(Exception):
    """Planning stops here, and goes on later."""


@dataclass
class Progress:
    """A subclass may store the results, and may interrupt the plan."""

    statement_seconds: float = 15  # the most that one statement may take
    is_for_a_run: bool = False  # If so, the control schema is there.
    surveys: bool = True  # whether the plan is to be shown to a person
    policies: dict[str, Policy] | None = None  # of the config. A run reads the applied ones.
    budget: TimeBudget = field(default_factory=TimeBudget)
    target: Target | None = None
    tables: int = 0
    results: dict[int, TableResult] = field(default_factory=dict)  # by oid

    def begin(self, target: Target, tables: int) -> None:
        self.target, self.tables, self.results = target, tables, {}

    def keep(self, results: dict[int, TableResult]) -> None:
        self.results |= results

    def before_table(self) -> None:
        """May raise `Interrupted`."""


class TimeLimited(Progress):
    def __init__(self, seconds: float) -> None:
        super().__init__(is_for_a_run=True, surveys=False)
        self._stop_at = time.monotonic() + seconds

    def has_time(self) -> bool:
        return time.monotonic() < self._stop_at

    def before_table(self) -> None:
        if not self.has_time():
            raise Interrupted
