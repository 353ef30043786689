"""Runs wait outside their `window`."""

from datetime import datetime
from functools import cached_property

from pgdrain.control import settings
from pgdrain.cron import zone
from pgdrain.cron.window import Window
from pgdrain.engine.gates.base import Gate
from pgdrain.engine.rules import Rules
from pgdrain.engine.task import Closed


class OutsideWindow(Gate):
    def check(self, rules: Rules) -> Closed | None:
        return closed_at(rules, self._now) if rules.window else None

    @cached_property
    def _now(self) -> datetime:
        with self.db.transaction(read_only=True) as tx:
            return settings.get(tx).now


def closed_at(rules: Rules, now: datetime) -> Closed | None:
    if not rules.window or not (opens := Window(rules.window).opens(now, rules.timezone)):
        return None
    until = f"{opens.astimezone(zone(rules.timezone)):%Y-%m-%d %H:%M} {rules.timezone}"
    why = f"its window ({rules.window}) is closed until {until}"
    return Closed(why, (opens - now).total_seconds(), is_scheduled=True)
