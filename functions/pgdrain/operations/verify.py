"""`verify`: counts what a policy should have taken. It only reads, and stores nothing.

One call works for a limited time. If there is more to count, it returns a bookmark, which the next
call takes. So a table of any size can be verified through a stack's control function.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from pgdrain.config import Policy
from pgdrain.config.stored import stored_policy
from pgdrain.control import definitions, history, runs, settings
from pgdrain.control.definitions import Definition
from pgdrain.errors import BadArgument, Busy, Refused
from pgdrain.notices import Code
from pgdrain.operations.lookup import control_tables, unknown
from pgdrain.operations.plan import choose_cutoff
from pgdrain.planning import preflight, schemas
from pgdrain.planning.boundary import PER_SECOND, boundary
from pgdrain.store import Database, Transaction, brief
from pgdrain.tables import catalog, census
from pgdrain.tables.census import Census, Count
from pgdrain.tables.filters.keep_last import KeepLast
from pgdrain.tables.predicate import Predicate
from pgdrain.tables.scope import Scope
from pgdrain.tables.table import locate
from pgdrain.tables.target import Target, cast, enclosed

SECONDS = 10
_MOST_LISTED = 100


class Bookmark(msgspec.Struct):
    """How far the count has come. It is only data: the policy is read anew for each call."""

    applied_at: datetime
    cutoff: datetime
    slot: datetime
    run_id: int | None
    schemas_done: list[str] = []
    done: list[int] = []  # the tables of the schema in hand that are counted
    oid: int = 0  # the table in hand,
    filenode: int = 0
    place: int = 0  # and where it stands, as `Census` counts
    in_hand: Count = Count()
    in_partition: Count = Count()  # of the tables that are counted in a partition to detach
    total: Count = Count()
    tables: dict[str, int] = {}  # the first that have overdue rows
    unverified: dict[str, str] = {}  # why, by schema


def verify(
    db: Database, name: str | None = None, cutoff: str | None = None, bookmark: Any = None
) -> dict[str, Any]:
    """Without `name`, it only lists the policies to verify."""
    with control_tables(db, read_only=True) as tx:
        applied = {one.name: one for one in definitions.listing(tx)}
        if name is None:
            enabled = (n for n, one in applied.items() if one.kind == "policy" and one.enabled)
            return {"names": sorted(enabled)}
        if name not in applied:
            raise unknown(tx, name)
        policy = _policy_of(definition := applied[name])
        now = settings.get(tx).now
        latest = runs.latest_cutoff(tx, now, str(policy.keep))
        if bookmark:
            mark = msgspec.convert(bookmark, Bookmark)
        elif cutoff is None and (run := _run_to_verify(tx, name, latest)):
            mark = Bookmark(definition.applied_at, run.cutoff, run.slot, run.id)
        else:
            mark = Bookmark(definition.applied_at, choose_cutoff(cutoff, latest, policy), now, None)
    if mark.applied_at != definition.applied_at:
        raise Refused(f"{name} was applied anew just now. Try again.", code=Code.CONFIG_CHANGED)
    scope = Scope(definition.search_path, mark.cutoff, mark.slot)
    is_done = _Verifier(db, policy, mark, time.monotonic() + SECONDS).count(scope)
    found = census.total([mark.total, mark.in_partition, mark.in_hand])
    return {
        "policy": name,
        "cutoff": mark.cutoff,
        "run_id": mark.run_id,
        "seconds_uncovered": round(max((latest - mark.cutoff).total_seconds(), 0)),
        "rows_overdue": found.overdue,
        "rows_exempt": found.exempt,
        "rows_failing": found.failing,
        "oldest": found.oldest,
        "tables": [{"table": label, "rows_overdue": rows} for label, rows in mark.tables.items()],
        "unverified": [{"schema": schema, "why": why} for schema, why in mark.unverified.items()],
        "bookmark": None if is_done else msgspec.to_builtins(mark),
    }


def _policy_of(definition: Definition) -> Policy:
    if definition.kind != "policy":
        raise BadArgument(f"{definition.name} is a job, and only a policy can be verified.")
    return stored_policy(definition.spec)


def _run_to_verify(tx: Transaction, name: str, latest: datetime) -> history.Complete | None:
    """The last complete one, unless `keep` has been lengthened since."""
    run = history.last_complete(tx, name)
    return run if run and run.cutoff <= latest else None


@dataclass(frozen=True)
class _Verifier:
    db: Database
    policy: Policy
    mark: Bookmark
    stop_at: float

    def count(self, scope: Scope) -> bool:
        """False if time ran out. Each call makes some progress first."""
        if not self.policy.schemas:
            return self._count_schema(scope)
        mark, done = self.mark, set(self.mark.schemas_done)
        for one in (one for one in schemas.find(self.db, self.policy) if one.schema not in done):
            try:
                schemas.require_usable(self.policy, one)
                if not self._count_schema(scope._replace(schema=one.schema)):
                    return False
            except (Refused, Busy) as error:
                mark.unverified[one.schema] = error.cause if isinstance(error, Busy) else str(error)
            mark.schemas_done.append(one.schema)
            mark.done, mark.oid, mark.in_hand = [], 0, Count()
            if time.monotonic() > self.stop_at:
                return False
        return True

    def _count_schema(self, scope: Scope) -> bool:
        with self._reading(scope) as tx:
            checked = preflight.check(tx, self.policy, scope)
        mark, tree, predicate = self.mark, checked.tree, self._predicate(checked.target)
        counter, done = Census(_as_instant(self.policy, checked.target)), set(self.mark.done)
        units = [(leaf, [leaf], False) for leaf in tree.by_rows]
        units += [(*whole, self.policy.partitions == "detach") for whole in tree.whole]
        for unit, leaves, is_detached_whole in units:
            for leaf in (leaf for leaf in leaves if leaf.oid not in done):
                while not self._step(scope, predicate, counter, leaf.oid):
                    if time.monotonic() > self.stop_at:
                        return False
                mark.in_partition = census.total([mark.in_partition, mark.in_hand])
                mark.done.append(leaf.oid)
                mark.oid, mark.in_hand = 0, Count()
                if leaf is leaves[-1]:
                    self._add(unit.label, is_detached_whole)
        return True

    def _step(self, scope: Scope, predicate: Predicate, counter: Census, oid: int) -> bool:
        """One short transaction. True if the table is counted to its end."""
        mark = self.mark
        with self._reading(scope) as tx:
            if not (table := locate(tx, predicate, oid)):
                mark.in_hand = Count()
                return True
            if (mark.oid, mark.filenode) != (oid, table.filenode):  # A rewrite moves every row.
                mark.oid, mark.filenode, mark.place, mark.in_hand = oid, table.filenode, 0, Count()
            if mark.place >= (end := catalog.size(tx, oid).pages * census.SLOTS_ON_A_PAGE):
                return True
            mark.place, found = counter.step(tx, table, mark.place, end)
            mark.in_hand = census.total([mark.in_hand, found])
        return False

    def _add(self, label: str, is_detached_whole: bool) -> None:
        mark, found = self.mark, self.mark.in_partition
        if is_detached_whole and found.exempt:  # One exempt row keeps all of it attached.
            found = Count(exempt=found.exempt + found.overdue)
        if found.overdue and len(mark.tables) < _MOST_LISTED:
            mark.tables[label] = found.overdue
        mark.total, mark.in_partition = census.total([mark.total, found]), Count()

    def _predicate(self, target: Target) -> Predicate:
        """Under `keep_last`, a row that came after the run cannot make one that it kept overdue."""
        predicate = Predicate.of(self.policy, target)
        if not (target.newest and self.mark.run_id):
            return predicate
        slot = boundary(self.policy, target.type, self.mark.slot)
        was_there = sql.SQL("{} < {}").format(target.time, cast(slot.bound, slot.type)).as_string()
        counts = (
            f"{enclosed(self.policy.where)} AND {was_there}" if self.policy.where else was_there
        )
        filters = (KeepLast(counts) if isinstance(f, KeepLast) else f for f in predicate.filters)
        return replace(predicate, filters=tuple(filters))

    @contextmanager
    def _reading(self, scope: Scope) -> Iterator[Transaction]:
        label = ".".join(filter(None, [scope.schema, self.policy.table]))
        try:
            with self.db.transaction(
                read_only=True, snapshot_after=None, statement_timeout="'5s'", **scope.settings()
            ) as tx:
                yield tx
        except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
            raise Busy(f"{label} is locked, or too slow to read") from None
        except (psycopg.DataError, psycopg.ProgrammingError) as error:
            said = f"Trying the policy on {label} failed: {brief(error)} Mend that first."
            raise Refused(said, code=Code.PREFLIGHT_FAILED) from None


def _as_instant(policy: Policy, target: Target) -> str:
    if policy.column_unit:
        return (
            f"pg_catalog.to_timestamp(({{}}::numeric / {PER_SECOND[policy.column_unit]})::float8)"
        )
    zone = sql.quote(policy.column_timezone)
    return "{}" if target.bound_type == "timestamptz" else f"{{}}::timestamp AT TIME ZONE {zone}"
