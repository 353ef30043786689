"""What a reader should know first: the verdict, and each thing that stands out."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum, auto

from msgspec import Struct

from pgdrain.config import Subject
from pgdrain.control import RunState
from pgdrain.errors import Code, count, first_few
from pgdrain.operations.audit import Hold
from pgdrain.operations.audit.archives import Archives
from pgdrain.operations.status import Entry, Overview
from pgdrain_cli.report.facts import Described, Facts, Gathered, PolicyFacts, Result
from pgdrain_cli.report.words import KEYS, day, length, minute, of_a_change

_STOPPED = {
    RunState.FAILED: "has failed",
    RunState.HELD: "waits for a person's approval",
    RunState.PAUSED: "is paused",
    RunState.STALLED: "has stalled",
}
FOR_ENGINEERS = "The cause, for your engineers:"
_FAILURES = {
    "verify": "Its rows could not be counted.",
    "archives": "Its archives could not be listed.",
    "status": "It could not be checked whether pgdrain is at work here.",
}


class Level(StrEnum):
    """Only the first two bear on the verdict."""

    ATTENTION = auto()
    UNPROVEN = auto()
    EARLIER = auto()  # It happened in the period, and is over or was meant.
    LIMIT = auto()  # of what the records can show


class Verdict(StrEnum):
    HOLDS = auto()
    NOT_PROVEN = auto()
    NEEDS_ATTENTION = auto()


class Finding(Struct):
    level: Level
    text: str
    policy: str | None = None


def verdict(findings: Iterable[Finding]) -> Verdict:
    levels = {one.level for one in findings}
    if Level.ATTENTION in levels:
        return Verdict.NEEDS_ATTENTION
    return Verdict.NOT_PROVEN if Level.UNPROVEN in levels else Verdict.HOLDS


def find(gathered: Gathered) -> Iterator[Finding]:
    facts, status = gathered.facts, gathered.status
    entries = {one.name: one for one in status.policies} if status else {}
    yield from _of_the_database(facts, status)
    for policy in facts.policies:
        said = [*_of_today(policy), *_of_its_runs(policy)]
        said += [(Level.EARLIER, text) for text in _of_changes(policy, facts.since)]
        if policy.result not in (Result.SWITCHED_OFF, Result.REMOVED) and policy.name in entries:
            said += [(Level.ATTENTION, text) for text in _of_its_work(entries[policy.name])]
        yield from (Finding(level, text, policy.name) for level, text in said)
    for (operation, name), error in gathered.failures.items():
        yield Finding(
            Level.UNPROVEN, f"{_FAILURES[operation]} {FOR_ENGINEERS} {error}", name or None
        )
    for subject in facts.subjects:
        name = f"The erasure rule {subject.name}"
        for text in _of_changes(subject, facts.since):
            yield Finding(Level.EARLIER, f"{name}: {text}")
        if columns := first_few(subject.not_reached, 10):
            text = f"{name} does not follow these columns, which may name a person: {columns}."
            yield Finding(Level.LIMIT, text)
    yield from _of_erasures(facts)
    for hold in facts.holds:
        yield from _of_a_hold(hold)
    for one in facts.archives:
        yield from (Finding(level, text, one.policy) for level, text in _of_archives(one))


def _of_the_database(facts: Facts, status: Overview | None) -> Iterator[Finding]:
    is_idle = all(one.result in (Result.SWITCHED_OFF, Result.REMOVED) for one in facts.policies)
    if is_idle and all(one.is_removed for one in facts.subjects):
        yield Finding(Level.ATTENTION, "No rule is in force, so there is nothing to prove.")
    if status and status.paused:
        yield Finding(Level.ATTENTION, "All work is paused, so nothing is being removed.")
    for trouble in status.needs_a_person if status else ():
        if trouble.code == Code.ARCHIVE_FAILED:
            said = f"Writing {trouble.subject} is unfinished. {trouble.problem}"
            yield Finding(Level.ATTENTION, said)
        elif trouble.code == Code.SCHEDULE_OVERDUE:
            yield Finding(Level.ATTENTION, "A timetable is overdue, so pgdrain may not be running.")
    if facts.gone_to:
        yield Finding(
            Level.LIMIT,
            f"The records of runs that ended by {minute(facts.gone_to)} are gone, because they "
            "are kept for a limited time. The counts and charts begin there.",
        )
    if unrecorded := [
        one.name
        for one in [*facts.policies, *facts.subjects]
        if not one.changes or (not one.changes[0].role and one.changes[0].at > facts.since)
    ]:
        said = f"The changes to {first_few(unrecorded, 10)} are not on record for the whole period"
        yield Finding(Level.LIMIT, f"{said}, because an older pgdrain did not record them.")
    if off := [one.name for one in facts.policies if one.result is Result.SWITCHED_OFF]:
        yield Finding(
            Level.LIMIT, f"Rules that are switched off were not checked: {first_few(off, 10)}."
        )


def _of_today(policy: PolicyFacts) -> Iterator[tuple[Level, str]]:
    if tables := first_few(policy.copied_into):
        yield Level.LIMIT, f"The database may itself keep a copy of what is removed, in {tables}."
    if not (found := policy.verify):
        return
    if overdue := found.rows_overdue:
        oldest = f" The oldest dates from {day(found.oldest)}." if found.oldest else ""
        still = "is still there, and" if overdue == 1 else "are still there, and"
        yield Level.ATTENTION, f"{count(overdue, 'row')} {still} should be gone or wiped.{oldest}"
    if found.rows_failing:
        yield Level.UNPROVEN, f"The age of {count(found.rows_failing, 'row')} cannot be worked out."
    if unverified := found.unverified:
        names = first_few([one.schema for one in unverified])
        yield Level.UNPROVEN, f"The count is not complete in {names}: {unverified[0].why}"


def _of_its_work(entry: Entry) -> Iterator[str]:
    if entry.schedule and not entry.enabled:
        yield "Its timetable is suspended, so it does not run by itself."
    if entry.is_behind and entry.max_behind_seconds:
        yield f"It has had no complete run within the {length(entry.max_behind_seconds)} allowed."
    if (run := entry.last_run) and run.state in _STOPPED:
        said = f"Its latest run, number {run.run_id}, {_STOPPED[run.state]}."
        yield f"{said} {run.reason}" if run.reason else said


def _of_its_runs(policy: PolicyFacts) -> Iterator[tuple[Level, str]]:
    runs = policy.runs
    if runs.lapses:
        worst = max(runs.lapses, key=lambda one: one.seconds)
        others = f" It fell behind {len(runs.lapses):,} times in all." if runs.lapses[1:] else ""
        span = f"{length(worst.seconds)}, from {day(worst.start)} to {day(worst.end)}"
        yield Level.EARLIER, f"It had no complete run for {span}.{others}"
    if runs.rows_restored:
        said = f"A restore brought {count(runs.rows_restored, 'row')} back from its archive."
        left = sum(one.rows_blocked for one in runs.notable if one.rows_restored)
        yield Level.EARLIER, said + f" {count(left, 'row')} could not come back." * bool(left)


def _of_changes(rule: Described, since: datetime) -> Iterator[str]:
    """Those that bear on what is kept. Before a rule was first in force, none does."""
    was_on = was_ever_on = False
    for change in rule.changes:
        is_on, when = bool(change.config and change.config.get("enabled", True)), day(change.at)
        if was_ever_on and change.at >= since:
            if not change.role:
                yield f"It was edited without a record of who did it, by {when}."
            if was_on != is_on:
                ended = "switched off" if change.config else "removed"
                yield f"It was {'switched on again' if is_on else ended} on {when}."
            changed = [of_a_change(key, *v) for key, v in change.changed.items() if key in KEYS]
            yield from (f"{text.removesuffix('.')} on {when}." for text in changed)
        was_on, was_ever_on = is_on, was_ever_on or is_on


def _of_erasures(facts: Facts) -> Iterator[Finding]:
    changes, late = {one.name: one.changes for one in facts.subjects}, 0
    for one in facts.erasures:
        if one.needs_a_person or one.is_overdue:
            age = length((facts.now - one.requested_at).total_seconds())
            said = f"The erasure of {one.subject} {one.key}, requested {age} ago,"
            how = f"is not done. {FOR_ENGINEERS} {one.reason}" if one.reason else "is overdue."
            how = "waits for a legal hold to end." if one.state == "exempt" else how
            yield Finding(Level.ATTENTION, f"{said} {how}")
        elif one.state == "erased" and one.ended_at and one.due_at:
            then = [c for c in changes.get(one.subject, []) if c.config and c.at <= one.due_at]
            if rule := then and then[-1].read(Subject):
                late += (one.ended_at - one.due_at).total_seconds() > rule.max_behind.seconds
    if late:
        yield Finding(Level.EARLIER, f"{count(late, 'erasure')} took longer than the rule allows.")


def _of_a_hold(hold: Hold) -> Iterator[Finding]:
    is_lost = not hold.covers or any(place.is_stale for place in hold.covers)
    name = f"The legal hold “{hold.reason}” on {hold.table}"
    if hold.in_force and (is_lost or hold.cut_off):
        yield Finding(
            Level.ATTENTION,
            f"{name} has lost track of some of its rows, because tables were changed.",
        )
    if columns := [f"{one.table}.{one.column}" for one in hold.not_reached]:
        said = f"{name} does not follow these columns, whose rows the rules can still remove"
        yield Finding(Level.LIMIT, f"{said}: {first_few(columns, 10)}.")
    for lost in hold.given_up:
        said = f"{name} no longer covers {lost.table}, as {lost.by} decided on {day(lost.at)}."
        yield Finding(Level.EARLIER, said)


def _of_archives(archives: Archives) -> Iterator[tuple[Level, str]]:
    if archives.overdue:
        yield (
            Level.ATTENTION,
            f"The archives of {count(archives.overdue, 'run')} have expired, and are still there.",
        )
    if archives.missing:
        runs = count(len(archives.missing), "run")
        yield Level.EARLIER, f"The archives of {runs} are gone, and pgdrain did not remove them."
    if problems := archives.problems:
        yield Level.UNPROVEN, f"Some of its archives could not be read. {problems[0]}"
