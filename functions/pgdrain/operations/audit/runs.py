"""Adds up the runs of a period, a page at a time, and finds when a policy was not kept up."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import Literal

from msgspec import Struct, field

from pgdrain.config import Policy
from pgdrain.control import RunState, history
from pgdrain.operations.audit.rules import Rule
from pgdrain.operations.history import PAGE
from pgdrain.store import Database
from pgdrain.tasks.drain import behind

MOST_NOTABLE = 10
Unit = Literal["day", "week", "month"]


class Bar(Struct):
    """The runs that began in one day, week or month."""

    complete: int = 0
    failed: int = 0
    rows: int = 0


class Gap(Struct):
    """A time in which a policy had no complete run."""

    start: datetime
    end: datetime

    @property
    def seconds(self) -> float:
        return (self.end - self.start).total_seconds()


class Tally(Struct):
    states: dict[str, int] = field(default_factory=Counter)
    rows_deleted: int = 0
    rows_scrubbed: int = 0
    child_rows: int = 0
    partitions_removed: int = 0
    rows_restored: int = 0
    keeps: dict[str, int] = field(default_factory=Counter)  # the runs that had each
    bars: dict[date, Bar] = {}
    last_complete_at: datetime | None = None
    lapses: list[Gap] = []  # the gaps that were longer than its `max_behind`, the latest first
    # Runs that failed, were cancelled or approved, left blocked rows, or restored rows.
    notable: list[history.Entry] = []
    notable_count: int = 0


class Runs(Struct):
    start: datetime  # of the period, or of pgdrain's work here if that is later
    unit: Unit
    policies: dict[str, Tally]


def tally(db: Database, policies: list[Rule], since: datetime, now: datetime) -> Runs:
    first = db.read(history.first_start) or now
    start = max(since, min([first, *(rule.versions[0].at for rule in policies)]))
    days = (now - start).days
    unit: Unit = "day" if days <= 92 else "week" if days <= 731 else "month"
    rules, tallies = {rule.name: rule for rule in policies}, defaultdict[str, Tally](Tally)
    gap_ends = dict.fromkeys(rules, now)
    for run in _entries(db, since):
        if run.rows_restored:
            restored = tallies[run.name.removeprefix("restore:")]
            restored.rows_restored += run.rows_restored + run.child_rows
            _note(restored, run)
        elif run.cutoff:
            _add(tallies[run.name], run, bar_of(max(run.started_at, start), unit))
            if run.name in rules and run.state is RunState.COMPLETE and run.full_cutoff:
                gap = Gap(max(run.slot, start), gap_ends[run.name])
                tallies[run.name].lapses += _lapses(rules[run.name], gap)
                gap_ends[run.name] = run.finished_at or now
    for name, rule in rules.items():
        tallies[name].lapses += _lapses(rule, Gap(start, gap_ends[name]))
    return Runs(start, unit, dict(tallies))


def bar_of(at: datetime, unit: Unit) -> date:
    """Its first day."""
    day = at.astimezone(UTC).date()
    return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[unit])


def _entries(db: Database, since: datetime) -> Iterator[history.Entry]:
    before = None
    while page := db.read(history.entries, None, since, before, PAGE, False):
        yield from page
        before = page[-1].run_id


def _add(tally: Tally, run: history.Entry, day: date) -> None:
    tally.states[run.state] += 1
    tally.keeps[run.keep or "unknown"] += 1
    tally.rows_deleted += run.rows_deleted
    tally.rows_scrubbed += run.rows_scrubbed
    tally.child_rows += run.child_rows
    tally.partitions_removed += run.partitions_removed
    bar = tally.bars.setdefault(day, Bar())
    bar.rows += run.rows_deleted + run.child_rows + run.rows_scrubbed
    bar.failed += run.state is RunState.FAILED
    if run.state is RunState.COMPLETE:
        bar.complete += 1
        tally.last_complete_at = tally.last_complete_at or run.finished_at
    if run.state in (RunState.FAILED, RunState.CANCELLED) or run.rows_blocked or run.approved_at:
        _note(tally, run)


def _note(tally: Tally, run: history.Entry) -> None:
    tally.notable_count += 1
    tally.notable += [run] * (tally.notable_count <= MOST_NOTABLE)


def _lapses(rule: Rule, gap: Gap) -> list[Gap]:
    """The part of the gap in which the policy was enabled, if that was longer than it allowed."""
    ends = [*(one.at for one in rule.versions[1:]), gap.end]
    stretches: list[tuple[Gap, float]] = []
    for version, end in zip(rule.versions, ends, strict=True):
        part = Gap(max(version.at, gap.start), min(end, gap.end))
        policy = version.read(Policy) if part.seconds > 0 else None
        if policy and policy.enabled and (allowed := behind.limit_of(policy)):
            if stretches and stretches[-1][0].end == part.start:
                earlier, allowed_before = stretches.pop()
                part.start, allowed = earlier.start, max(allowed, allowed_before)
            stretches.append((part, allowed))
    return [part for part, allowed in reversed(stretches) if part.seconds > allowed]
