"""Policies, jobs and the database's limits, and the JSON in which the control tables keep them."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from pgdrain.config.aws import Aws
from pgdrain.config.entries import Child, Count, NewValue, Text, scrub_faults, table_of, too_many
from pgdrain.config.location import of_database
from pgdrain.config.section import Section
from pgdrain.config.subjects import Subject
from pgdrain.config.units import Duration, Size
from pgdrain.cron import Cron
from pgdrain.errors import Refused

MAX_PAYLOAD_BYTES = 65_536  # The constraint payload_is_at_most_64_kib says the same.
MAX_PAYLOAD_DEPTH = 32
MAX_PER = 4  # The SQL doubles in length with each of these columns that can be NULL.

EACH_SCHEMA = "{schema}"  # In `move_to`, this stands for the schema of the policy's table.

S = TypeVar("S", bound=msgspec.Struct)


class Scheduled(Section, frozen=True, kw_only=True):
    """What policies and jobs share."""

    kind: ClassVar[str]  # of its runs
    schedule: str | None = None
    timezone: str = "UTC"
    enabled: bool = True
    max_attempts: Count = 5
    deadline: Duration = Duration("20 hours")

    def faults(self) -> Iterator[tuple[str, str]]:
        if self.schedule is not None:
            try:
                Cron(self.schedule, self.timezone)
            except Refused as refusal:
                yield "schedule", str(refusal)
        if not self.deadline.seconds:
            yield "deadline", 'is zero, so every run would fail. The default is "20 hours".'


class Policy(Scheduled, frozen=True, kw_only=True):
    kind = "policy"

    table: Text
    column: Text | None = None
    keep: Duration
    expression: str | None = None
    schemas: Text | tuple[Text, ...] | None = None
    column_timezone: str = "UTC"
    column_unit: Literal["s", "ms", "us", "ns"] | None = None
    placeholder_times: Literal["keep", "expire"] = "keep"
    where: str | None = None
    keep_last: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    per: tuple[Text, ...] = ()
    scrub: tuple[Text | NewValue, ...] | None = None
    children: tuple[Text | Child, ...] = ()
    unlink: tuple[Text, ...] = ()
    allow_shared: tuple[Text, ...] = ()
    split_families: bool = False
    archive: str | None = None
    archive_keep: Duration | None = None
    move_to: Text | None = None
    allow_self_cascade: bool = False
    walk: Literal["auto", "key", "expiry", "pages"] = "auto"
    partitions: Literal["rows", "detach", "drop"] = "rows"
    pace: Literal["gentle", "normal", "fast"] = "normal"
    window: str | None = None
    max_behind: Duration | None = None
    batch_rows: Count = 50_000
    max_rows_per_second: Count | None = None
    max_blocked_rows: Annotated[int, Meta(ge=0, le=1_000_000)] = 1000
    hold_above: Annotated[float, Meta(ge=0, le=1)] = 0.9

    @property
    def patterns(self) -> tuple[str, ...]:
        """Those of `schemas`, however it is written."""
        return (self.schemas,) if isinstance(self.schemas, str) else self.schemas or ()

    def covers(self, schema: str) -> bool:
        return any(matches(pattern, schema) for pattern in self.patterns)

    @property
    def child_tables(self) -> list[str]:
        return list(map(table_of, self.children))

    @property
    def joined(self) -> list[Child]:
        """Every entry that has an `on`."""
        return [one for one in self.children if isinstance(one, Child)]

    @property
    def keeps_rows(self) -> bool:
        """Whether the rows that it takes live on somewhere else."""
        return bool(self.archive or self.move_to)

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from super().faults()
        yield from self._faults_of_one_key()
        yield from self._clashes()
        yield from self._faults_of_keeping()

    def _faults_of_one_key(self) -> Iterator[tuple[str, str]]:
        cures = {
            "where": "Write a condition, or remove the key to take all expired rows.",
            "expression": "Write SQL that gives a row's time, or use `column`.",
            "scrub": "List the columns to blank, or remove the key to delete the rows.",
            "schemas": 'Write a pattern such as "tenant_*", or remove the key.',
        }
        for key, cure in cures.items():
            value = getattr(self, key)
            if value == () or (isinstance(value, str) and not value.strip()):
                yield key, f"is empty. {cure}"
        for key in ("children", "unlink", "allow_shared", "scrub", "schemas"):
            yield from too_many(key, getattr(self, key))
        yield from too_many("per", self.per, MAX_PER)
        yield from scrub_faults(self.scrub or ())
        if self.max_behind is not None and not self.max_behind.seconds:
            yield "max_behind", 'is zero, so it would always be behind. Write one like "3 days".'

    def _clashes(self) -> Iterator[tuple[str, str]]:
        if self.column and self.expression:
            yield "expression", "takes the place of `column`. Keep one of the two."
        for key in ("where", "children", "unlink", "expression", "keep_last", "scrub"):
            if getattr(self, key) and self.partitions != "rows":
                yield (
                    "partitions",
                    f'"{self.partitions}" takes whole partitions, so it cannot obey `{key}`. '
                    f'Remove `{key}`, or set partitions = "rows".',
                )
        for key in ("children", "unlink"):
            if self.scrub and getattr(self, key):
                yield (
                    "scrub",
                    f"deletes no row, so it cannot obey `{key}`. Remove `{key}`. To scrub another "
                    "table too, give that table a policy of its own.",
                )
        if self.split_families and not self.children:
            yield "split_families", "has nothing to split. List `children`, or remove this key."
        if self.per and not self.keep_last:
            yield "per", "only forms the groups for `keep_last`. Add that key, or remove this one."

    def _faults_of_keeping(self) -> Iterator[tuple[str, str]]:
        if self.archive_keep and not self.archive:
            yield "archive_keep", "says how long `archive` lasts. Add that key, or remove this one."
        if self.archive_keep and not self.archive_keep.seconds:
            yield "archive_keep", "is zero, so nothing could be undone. Remove `archive` instead."
        if self.scrub and self.archive and not self.archive_keep:
            cure = 'Say for how long, as in archive_keep = "14 days", or remove `archive`.'
            yield "scrub", f"removes values, and `archive` would keep them for ever. {cure}"
        if not self.move_to:
            return
        if self.archive:
            yield "move_to", "takes the place of `archive`. Keep one of the two."
        if self.scrub:
            yield "move_to", "is for rows that go, and `scrub` leaves its rows. Remove one of them."
        if self.partitions == "drop":
            cure = 'Set partitions = "rows", or "detach" to keep each old partition as a table.'
            yield "partitions", f'"drop" would not move the rows to `move_to`. {cure}'
        if self.schemas and EACH_SCHEMA not in self.move_to:
            cure = f'Give each a schema of its own, as in "past_{EACH_SCHEMA}".'
            yield "move_to", f"would mix the rows of all `schemas`. {cure}"


# A complete run's cutoff still holds after a change to these keys. A change to any other may bring
# in older rows that earlier runs left, so the retention lag then starts afresh.
KEYS_THAT_KEEP_THE_LAG = {
    *Scheduled.__struct_fields__,
    *("keep", "walk", "partitions", "batch_rows", "max_rows_per_second", "max_blocked_rows"),
    *("hold_above", "allow_self_cascade", "pace", "window", "split_families", "archive"),
    *("max_behind", "allow_shared", "archive_keep", "move_to"),
}


class JobSpec(Scheduled, frozen=True, kw_only=True):
    kind = "job"

    sql: Text | None = None
    handler: Text | None = None
    payload: dict[str, Any] = msgspec.field(default_factory=dict)
    timeout: Duration = Duration("5 minutes")
    backoff: Duration = Duration("2 seconds")
    transaction: bool = True
    overlap: Literal["skip", "queue", "allow"] = "skip"
    catch_up: Literal["latest", "all", "none"] = "latest"

    def faults(self) -> Iterator[tuple[str, str]]:
        yield from super().faults()
        if (self.sql is None) == (self.handler is None):
            yield "sql", "a job needs either `sql` or `handler`. Give exactly one."
        if self.handler and not re.fullmatch(r"\w+(\.\w+)*:\w+", self.handler):
            yield "handler", f'"{self.handler}" is not module:function, as in "digest:send".'
        if not 0 < self.timeout.seconds <= 7 * 86_400:
            yield "timeout", "must be more than zero and at most 7 days."
        if fault := _payload_fault(self.payload):
            yield "payload", fault


class Limits(Section, frozen=True):
    """The `[database]` section."""

    max_replica_lag: Duration = Duration("30 seconds")
    ignore_replicas: tuple[str, ...] = ()
    max_slot_wal: Size = Size("10 GB")
    max_archiver_backlog: Size = Size("1 GB")
    wait_while: str | None = None
    max_spool: Size = Size("256 MB")
    max_lock_wait: Duration = Duration("100 ms")
    statement_timeout: Duration = Duration("2 seconds")
    lease: Duration = Duration("30 seconds")
    history: Duration = Duration("400 days")  # A yearly audit then finds its whole year.
    allow_publications: tuple[Text, ...] = ()

    def faults(self) -> Iterator[tuple[str, str]]:
        if not 0.2 <= self.statement_timeout.seconds <= 20:
            yield "statement_timeout", "must be from 200 ms to 20 seconds."
        if self.wait_while is not None and not self.wait_while.strip():
            yield "wait_while", "is empty. Write a query that gives a boolean, or remove the key."
        if self.max_spool.bytes < 2**16:
            yield "max_spool", "must be at least 64 kB."
        if not 1 <= self.lease.seconds <= 600:
            yield "lease", "must be from 1 second to 10 minutes."
        if self.history.seconds < 86_400:
            yield "history", "must be at least 1 day."


class Member(msgspec.Struct, frozen=True):
    """One database of a fleet."""

    limits: Limits
    was: str | None = None  # the name under which it may still answer
    dsn_env: str | None = None
    aws: Aws = Aws()  # with its own login


class Config(msgspec.Struct, frozen=True):
    policies: dict[str, Policy] = msgspec.field(default_factory=dict)
    jobs: dict[str, JobSpec] = msgspec.field(default_factory=dict)
    database: Limits = Limits()
    aws: Aws = Aws()
    folder: Path | None = None  # Where the file lies; handlers are looked up from there.
    subjects: dict[str, Subject] = msgspec.field(default_factory=dict)
    databases: dict[str, Member] = msgspec.field(default_factory=dict)  # empty unless a fleet
    # The databases of each policy, job and subject that is not for all of them.
    only_in: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)

    def for_database(self, name: str) -> "Config":
        """The config of one of the fleet's databases, as if it were alone."""

        def own(named: dict[str, S], key: str = "") -> dict[str, S]:
            return {
                n: replace(one, **{key: of_database(at, name)})
                if (at := getattr(one, key, None))
                else one
                for n, one in named.items()
                if name in self.only_in.get(n, [name])
            }

        member, subjects = self.databases[name], own(self.subjects, "ledger")
        policies = own(self.policies, "archive")
        return Config(policies, own(self.jobs), member.limits, member.aws, self.folder, subjects)

    @property
    def each(self) -> "list[Config]":
        """The config of each database, even where there is only one."""
        return [self.for_database(name) for name in self.databases] or [self]

    @property
    def places(self) -> dict[str, str]:
        """Each policy's `archive` and each subject's `ledger`."""
        archives = {name: one.archive for name, one in self.policies.items() if one.archive}
        return archives | {name: one.ledger for name, one in self.subjects.items() if one.ledger}

    @property
    def enabled_subjects(self) -> dict[str, Subject]:
        """Only `plan` knows of the others."""
        return {name: one for name, one in self.subjects.items() if one.enabled}

    @property
    def definitions(self) -> dict[str, Scheduled]:
        return {**self.policies, **self.jobs}

    def to_apply(self) -> dict[str, Any]:
        """The sections that the database stores, as JSON."""
        subjects = {name: to_json(subject) for name, subject in self.enabled_subjects.items()}
        members = {
            n: {"limits": to_json(m.limits), "was": m.was} for n, m in self.databases.items()
        }
        optional = {"subjects": subjects, "databases": members, "only_in": self.only_in}
        return {
            "policies": {name: to_json(policy) for name, policy in self.policies.items()},
            "jobs": {name: to_json(job) for name, job in self.jobs.items()},
            "database": to_json(self.database),
        } | {key: section for key, section in optional.items() if section}


def matches(pattern: str, schema: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), schema, re.DOTALL))


def to_json(section: Section) -> dict[str, Any]:
    """A policy leaves out the keys that it does not use, so that SQL can ask whether it has one."""
    plain: dict[str, Any] = json.loads(msgspec.json.encode(section, enc_hook=str))
    if isinstance(section, Policy | Subject):
        return {key: value for key, value in plain.items() if value not in (None, [])}
    return plain


def from_json(kind: type[S], stored: dict[str, Any]) -> S:
    return msgspec.convert(stored, kind, dec_hook=lambda unit, text: unit(text))


def _payload_fault(payload: dict[str, Any]) -> str | None:
    level: list[Any] = [payload]
    for _ in range(MAX_PAYLOAD_DEPTH):
        inside = [item.values() if isinstance(item, dict) else item for item in level]
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
    if level:
        return f"is nested more than {MAX_PAYLOAD_DEPTH} deep. Flatten it."
    try:
        text = json.dumps(payload, ensure_ascii=False, allow_nan=False)
    except (TypeError, ValueError):
        return "holds a date, a time, inf or nan, which JSON cannot carry. Put it in quotes."
    if "\\u0000" in text.replace("\\\\", ""):
        return "holds a NUL character, which Postgres cannot store. Remove it."
    if (size := len(text.encode())) > MAX_PAYLOAD_BYTES:
        return (
            f"is {size:,} bytes as JSON, and the limit is {MAX_PAYLOAD_BYTES:,}. "
            "Keep the data in a table, and pass its key."
        )
    return None
