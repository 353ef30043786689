"""The warnings about a policy that need no database."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from pgdrain.config import Policy
from pgdrain.cron import Cron
from pgdrain.cron.window import Window
from pgdrain.errors import Code, Notice
from pgdrain.rows import expressions


def config_warnings(policy: Policy) -> Iterator[Notice]:
    for key, text in (("where", policy.where), ("expression", policy.expression)):
        yield from expressions.clock_warnings(key, text or "")
    yield from _window_warnings(policy)
    yield from _max_behind_warnings(policy)


def _max_behind_warnings(policy: Policy) -> Iterator[Notice]:
    if not (policy.max_behind and policy.schedule):
        return
    gap = Cron(policy.schedule, policy.timezone).longest_gap()
    if policy.max_behind.seconds <= gap.total_seconds():
        yield Notice(
            Code.MAX_BEHIND_TOO_SHORT,
            "`max_behind` is no longer than the longest gap between the schedule's slots, so the "
            "policy would page someone even if every run succeeded. Raise it, or leave it out.",
        )


def _window_warnings(policy: Policy) -> Iterator[Notice]:
    if not (policy.window and policy.schedule):
        return
    window, slots = Window(policy.window), Cron(policy.schedule, policy.timezone)
    a_day_or_more = islice(slots.after(datetime.now(UTC)), 24 * 60)
    if not any(window.is_open(slot, policy.timezone) for slot in a_day_or_more):
        yield Notice(
            Code.SCHEDULE_OUTSIDE_WINDOW,
            f"The schedule fires only outside the window ({window}), so each run begins with a "
            "wait. Move the schedule to the window's start.",
        )
