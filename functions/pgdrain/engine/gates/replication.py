"""Runs wait while a replica lags, or a replication slot holds too much WAL."""

from functools import cached_property

from pgdrain.engine.gates.base import Gate
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import Closed
from pgdrain.monitoring import health

_COOL_DOWN_SECONDS = 5


class Replication(Gate):
    def check(self, rules: Rules) -> Closed | None:
        return Closed(self._trouble, _COOL_DOWN_SECONDS) if self._trouble else None

    @cached_property
    def _trouble(self) -> str | None:
        return health.check(self.db, self.limits).trouble
