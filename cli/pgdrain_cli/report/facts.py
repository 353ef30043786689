"""Gathers one database's facts. A part that cannot be read is noted, and stops no other."""

from collections.abc import Callable
from datetime import date, datetime
from enum import StrEnum, auto
from typing import TypeVar

from msgspec import Struct

from pgdrain.config import Policy, Subject
from pgdrain.errors import PgdrainError
from pgdrain.operations.audit import Audit, Hold
from pgdrain.operations.audit.archives import Archives
from pgdrain.operations.audit.rules import Rule, Version
from pgdrain.operations.audit.runs import Tally, Unit, bar_of
from pgdrain.operations.status import Overview
from pgdrain.operations.verify import Verified
from pgdrain.tasks.erase.requests.records import Request
from pgdrain_cli.invocation import Invocation
from pgdrain_cli.report import words
from pgdrain_cli.verifying import verified

T = TypeVar("T")


class Result(StrEnum):
    """Of a policy, today. The worst comes first."""

    DOES_NOT_HOLD = auto()
    NOT_PROVEN = auto()
    HOLDS = auto()
    SWITCHED_OFF = auto()
    REMOVED = auto()


class Change(Version):
    words: list[str]


class Described(Struct, kw_only=True):
    """A policy or subject. One that was removed is described as it last was."""

    name: str
    table: str | None
    words: list[str]
    changes: list[Change]

    @property
    def is_removed(self) -> bool:
        return not (self.changes and self.changes[-1].config)


class PolicyFacts(Described):
    earlier_tables: list[str]  # that it covered in the period
    copied_into: list[str]  # by its triggers
    keep: str | None
    result: Result
    verify: Verified | None
    runs: Tally


class SubjectFacts(Described):
    not_reached: list[str]


class Facts(Struct):
    dbname: str
    now: datetime
    since: datetime
    gone_to: datetime | None
    first_bar: date
    unit: Unit
    policies: list[PolicyFacts]
    subjects: list[SubjectFacts]
    holds: list[Hold]
    erasures: list[Request]
    archives: list[Archives]


class Gathered(Struct):
    facts: Facts
    status: Overview | None
    failures: dict[tuple[str, str], str]  # why each operation failed, and for which policy


def gather(call: Invocation, since: str | None) -> Gathered:
    audit, failures = call.perform("audit", Audit, since=since), dict[tuple[str, str], str]()

    def attempt(operation: str, name: str, work: Callable[[], T]) -> T | None:
        try:
            return work()
        except PgdrainError as error:
            failures[operation, name] = str(error)
            return None

    def policy(rule: Rule) -> PolicyFacts:
        config = rule.versions[-1].config if rule.versions else None
        is_on = bool(config and config.get("enabled"))
        found = attempt("verify", rule.name, lambda: verified(call, rule.name)) if is_on else None
        last = _last(rule, Policy)
        return PolicyFacts(
            name=rule.name,
            table=last.table if last else None,
            earlier_tables=[
                one.changed["table"][0]
                for one in rule.versions
                if "table" in one.changed and one.at >= audit.since
            ],
            copied_into=audit.copied_into.get(rule.name, []) if is_on else [],
            keep=str(last.keep) if last else None,
            words=list(words.of_a_policy(last)) if last else [],
            changes=_changes(rule, Policy, words.of_a_policy),
            result=_result(found) if is_on else Result.SWITCHED_OFF if config else Result.REMOVED,
            verify=found,
            runs=audit.runs.policies[rule.name],
        )

    def archives(name: str) -> Archives | None:
        asked = {"policy": name, "since": audit.since.isoformat()}
        return attempt("archives", name, lambda: call.perform("audit.archives", Archives, **asked))

    status = attempt("status", "", lambda: call.perform("status", Overview))
    # One that an earlier release removed has only its runs.
    rules = {name: Rule(name, []) for name in audit.runs.policies}
    rules |= {rule.name: rule for rule in audit.policies}
    policies = sorted(
        map(policy, rules.values()), key=lambda p: (list(Result).index(p.result), p.name)
    )
    facts = Facts(
        *(audit.dbname, audit.now, audit.since, audit.gone_to),
        first_bar=bar_of(audit.runs.start, audit.runs.unit),
        unit=audit.runs.unit,
        policies=policies,
        subjects=[_subject(one, audit.not_reached.get(one.name, [])) for one in audit.subjects],
        holds=audit.holds,
        erasures=audit.erasures,
        archives=list(filter(None, map(archives, audit.with_archives))),
    )
    return Gathered(facts, status, failures)


def _result(found: Verified | None) -> Result:
    if found and found.holds:
        return Result.HOLDS
    return Result.DOES_NOT_HOLD if found and found.rows_overdue else Result.NOT_PROVEN


def _subject(rule: Rule, not_reached: list[str]) -> SubjectFacts:
    last = _last(rule, Subject)
    return SubjectFacts(
        not_reached=not_reached,
        name=rule.name,
        table=last.table if last else None,
        words=list(words.of_a_subject(last)) if last else [],
        changes=_changes(rule, Subject, words.of_a_subject),
    )


def _last(rule: Rule, kind: type[words.R]) -> words.R | None:
    return next((one.read(kind) for one in reversed(rule.versions) if one.config), None)


def _changes(rule: Rule, kind: type[words.R], describe: words.Describe[words.R]) -> list[Change]:
    """The rule's first form is spelt out only where a later one has replaced it."""
    changes, last = list[Change](), _last(rule, kind)
    for one in rule.versions:
        if not one.config:
            said = ["Removed."]
        elif not (form := one.read(kind)):
            said = ["Stored in a form that cannot be read."]
        elif one.changed:
            said = [words.of_a_change(key, *values) for key, values in one.changed.items()]
        else:
            said = ["Added."] if one.role else ["In force in this form."]
            said += describe(form) if form != last else []
        changes.append(Change(one.at, one.by, one.role, one.config, one.changed, said))
    return changes
