"""Reasons for a run to wait between batches. To add one, write a `Gate` and list it in `GATES`.

The tick asks the gates before it publishes. A worker asks before its first batch, and then once a
second. A closed gate is stored on the run, where every batch sees it, and `status` shows it.
"""

from abc import ABC, abstractmethod
from datetime import datetime
from functools import cached_property

from pgdrain.config import Limits
from pgdrain.control import settings, waits
from pgdrain.cron import zone
from pgdrain.cron.window import Window
from pgdrain.engine import states
from pgdrain.engine.endings import Wait
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import Closed, task_of
from pgdrain.monitoring import health
from pgdrain.store import Database, Json, Transaction

MAY_NOT_WORK = "its run may not work now"
_COOL_DOWN_SECONDS = 5


class Gate(ABC):
    """Each instance serves one round of checks, so it may keep what it reads from the database."""

    def __init__(self, db: Database, limits: Limits) -> None:
        self.db, self.limits = db, limits

    @abstractmethod
    def check(self, rules: Rules) -> Closed | None:
        """None if the run may work. It is never called inside a transaction."""


class OutsideWindow(Gate):
    def check(self, rules: Rules) -> Closed | None:
        return closed_at(rules, self._now) if rules.window else None

    @cached_property
    def _now(self) -> datetime:
        return self.db.read(settings.get).now


def closed_at(rules: Rules, now: datetime) -> Closed | None:
    if not rules.window or not (opens := Window(rules.window).opens(now, rules.timezone)):
        return None
    until = f"{opens.astimezone(zone(rules.timezone)):%Y-%m-%d %H:%M} {rules.timezone}"
    why = f"its window ({rules.window}) is closed until {until}"
    return Closed(why, (opens - now).total_seconds(), is_scheduled=True)


class Unhealthy(Gate):
    """The limits under `[database]`: replicas, slots, the archiver and `wait_while`."""

    def check(self, rules: Rules) -> Closed | None:
        return Closed(self._trouble, _COOL_DOWN_SECONDS) if self._trouble else None

    @cached_property
    def _trouble(self) -> str | None:
        return health.check(self.db, self.limits).trouble


GATES: list[type[Gate]] = [OutsideWindow, Unhealthy]


class Gates:
    """All the gates, as they are at one moment. It may be asked about many runs."""

    def __init__(self, db: Database, limits: Limits) -> None:
        self._db, self._limits, self._gates = db, limits, [kind(db, limits) for kind in GATES]

    def first_closed(self, kind: str, spec: Json) -> Closed | None:
        rules = Rules.of(spec)
        shared = next(filter(None, (gate.check(rules) for gate in self._gates)), None)
        return shared or task_of(kind).closed(self._db, self._limits, spec)


def require_open(tx: Transaction, run_id: int) -> None:
    """Stops a run that is paused, held or over, or must wait, as pgdrain.working_runs tells.

    Each batch checks that, so that nothing commits once `pause` has returned. Jobs obey it too.
    """
    if not waits.may_work(tx, run_id):
        raise Wait(MAY_NOT_WORK)


def make_wait(tx: Transaction, run_ids: list[int], closed: Closed) -> None:
    waits.wait_all(tx, run_ids, closed.why, closed.seconds)
    if closed.is_scheduled:
        states.wait_for_window(tx, run_ids)
