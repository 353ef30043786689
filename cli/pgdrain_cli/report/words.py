"""Says what a policy or subject does, for a reader who knows no SQL."""

import calendar
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime
from typing import Any, TypeVar

from pgdrain.config import Policy, Subject
from pgdrain.config.entries import NewValue
from pgdrain.cron.syntax import for_croniter
from pgdrain.errors import count
from pgdrain_cli.render.text import listed

R = TypeVar("R", Policy, Subject)
Describe = Callable[[R], Iterator[str]]

# Those that bear on what is kept. Any other is a technical setting.
KEYS = {
    "keep": "The time for which rows are kept",
    "table": "The table",
    "column": "The time from which a row's age counts",
    "expression": "The formula for a row's time",
    "where": "The condition that a row must meet",
    "keep_last": "The number of newest rows that stay",
    "scrub": "The values that are wiped",
    "children": "The tables whose rows go too",
    "unlink": "The links that are cut",
    "schemas": "The groups of tables that it covers",
    "archive": "The place of the archive",
    "archive_keep": "The time for which the archive is kept",
    "move_to": "The place to which rows are moved",
    "max_behind": "The delay that is allowed",
    "per": "The groups whose newest rows stay",
    "partitions": "The way in which whole blocks of old rows go",
    "column_unit": "The unit of a row's time",
    "placeholder_times": "The treatment of times that stand for never",
    "grace": "The wait before an erasure",
    "ignore": "The tables that are left as they are",
}
_DEFAULTS = {"archive_keep": "no limit", "max_behind": "the default"}


def of_a_policy(policy: Policy) -> Iterator[str]:
    time = (
        f"the time in “{policy.column}”"
        if policy.column
        else f"the time given by “{policy.expression}”"
    )
    when = f"{policy.keep} after {time}" if policy.keep.seconds else f"once {time} has passed"
    rows = f"Rows of {policy.table}"
    if policy.patterns:
        rows += f", in each group of tables named {listed(policy.patterns, 'or')},"
    if policy.scrub:
        yield f"{rows} stay, but their {_columns(policy.scrub)} wiped {when}."
    elif policy.move_to:
        yield f"{rows} are moved to {policy.move_to} {when}. This rule does not delete them there."
    else:
        yield f"{rows} are deleted {when}."
    if policy.where:
        yield f"This covers only rows that meet the condition “{policy.where}”. All others stay."
    if policy.keep_last:
        groups = f" for each {listed(policy.per)}" if policy.per else ""
        yield f"It spares the newest {count(policy.keep_last, 'row')}{groups}, however old."
    yield from _of_relatives(policy)
    if policy.partitions == "detach":
        yield "Whole blocks of old rows are set aside as tables of their own, and are not deleted."
    if policy.archive:
        period = f"for {policy.archive_keep} more" if policy.archive_keep else "with no time limit"
        yield f"A copy of what is removed is kept in an archive {period}."
    if not policy.enabled:
        yield "It is switched off, so it removes nothing."
    else:
        yield f"It is set to run {_schedule(policy.schedule, policy.timezone)}."


def of_a_subject(subject: Subject) -> Iterator[str]:
    wait = f", after a wait of {subject.grace}" if subject.grace.seconds else ""
    stays = any(one.table == subject.table for one in subject.scrub)
    yield f"On request, one row of {subject.table} is {'anonymised' if stays else 'deleted'}{wait}."
    yield from _of_relatives(subject)
    for one in subject.scrub:
        yield f"Its rows of {one.table} stay, but their {_columns(one.columns)} wiped."
    if subject.ignore:
        yield f"Its rows of {listed(subject.ignore)} are deliberately left as they are."
    yield "The same is done in the archives."


def of_a_change(key: str, old: Any, new: Any) -> str:
    if key == "enabled":
        return "Switched on." if new else "Switched off."
    if key == "schedule":
        return f"It now runs {_schedule(new)}. Before, it ran {_schedule(old)}."
    what = KEYS.get(key, f"The technical setting {key}")
    if old and new and isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return f"{what} changed. {' '.join(_differences(old, new)) or 'Only their order is new.'}"
    before, after = (_value(one) or _DEFAULTS.get(key, "none") for one in (old, new))
    return f"{what} changed from {before} to {after}."


def day(at: date) -> str:
    at = at.astimezone(UTC) if isinstance(at, datetime) else at
    return f"{at.day} {calendar.month_abbr[at.month]} {at.year}"


def minute(at: datetime) -> str:
    return f"{day(at)}, {at.astimezone(UTC):%H:%M}"


def length(seconds: float) -> str:
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return count(round(seconds / size), unit)
    return count(round(seconds), "second") if seconds >= 1 else "under a second"


def _of_relatives(rule: Policy | Subject) -> Iterator[str]:
    if rule.children:
        yield f"The rows of {listed(dict.fromkeys(rule.child_tables))} that belong to it go too."
    if rule.unlink:
        yield f"Rows that point to it by {listed(rule.unlink)} stay, and lose that link."


def _columns(entries: tuple[str | NewValue, ...]) -> str:
    names = [one if isinstance(one, str) else one.column for one in entries]
    return f"{listed(names)} {'are' if names[1:] else 'is'}"


def _differences(old: Sequence[Any], new: Sequence[Any]) -> Iterator[str]:
    """It names each entry by its table or column, and leaves out the SQL that goes with it."""
    came = dict.fromkeys(_name(one) for one in new if one not in old)
    went = dict.fromkeys(_name(one) for one in old if one not in new)
    before, after = set(map(_name, old)), set(map(_name, new))
    for said, names in (
        ("Added", [name for name in came if name not in before]),
        ("Removed", [name for name in went if name not in after]),
        ("Defined anew", [name for name in came | went if name in before & after]),
    ):
        if names:
            yield f"{said}: {listed(names)}."


def _name(entry: Any) -> str:
    return str(entry.get("table") or entry.get("column") if isinstance(entry, dict) else entry)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return "(" + ", ".join(f"{key}: {_value(one)}" for key, one in value.items()) + ")"
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value))
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def _schedule(cron: str | None, zone: str = "") -> str:
    if cron is None:
        return "only when a person starts it"
    fields = for_croniter(cron)
    if fields == "* * * * *":
        return "every minute"
    if found := re.fullmatch(r"\*/(\d+) \* \* \* \*", cron):
        return f"every {count(int(found[1]), 'minute')}"
    if re.fullmatch(r"\d+ \* \* \* \*", fields):
        return "every hour"
    if found := re.fullmatch(r"(\d+) (\d+) (\*|\d+) \* (\*|\d)", fields):
        at = f"at {int(found[2]):02}:{int(found[1]):02} {zone}".strip()
        match found[3], found[4]:
            case "*", "*":
                return f"every day {at}"
            case "*", weekday:
                return f"every {calendar.day_name[int(weekday) - 1]} {at}"
            case day_of_month, "*":
                return f"on day {day_of_month} of each month {at}"
    return f"on the timetable “{cron}”"
