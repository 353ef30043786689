"""`verify`: counts what a policy should have taken. It only reads, and stores nothing.

One call works for a limited time. If there is more to count, it returns a bookmark, which the next
call takes. So a table of any size can be verified through a stack's control function.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import psycopg
from psycopg import sql

from pgdrain.config import Policy
from pgdrain.config.stored import stored_policy
from pgdrain.control import definitions, runs, settings
from pgdrain.control.definitions import Definition
from pgdrain.errors import BadArgument, Busy, Refused
from pgdrain.notices import Code
from pgdrain.operations import verify_cutoff, verify_doubts
from pgdrain.operations.lookup import control_tables, unknown
from pgdrain.operations.verify_cutoff import Basis
from pgdrain.planning import preflight, schemas
from pgdrain.planning.boundary import PER_SECOND
from pgdrain.runs import clocks
from pgdrain.store import Database, Transaction, brief
from pgdrain.tables import catalog, census
from pgdrain.tables.census import Census, Count
from pgdrain.tables.predicate import Predicate
from pgdrain.tables.scope import Scope
from pgdrain.tables.table import locate
from pgdrain.tables.target import Target

SECONDS = 10
SNAPSHOT_SECONDS = 5.0
STATISTICS_SECONDS = 11.0  # A session that falls idle reports its updates within 10 seconds.
_MOST_LISTED = 100


class InSchema(msgspec.Struct):
    """How far the count of one schema's table and its partitions has come."""

    moves: int | None  # `census.moves` before the first row was counted
    done: list[int] = []  # the tables that are counted
    held: list[int] = []  # those of them that an exemption keeps attached
    oid: int = 0  # the table in hand,
    filenode: int = 0
    place: int = 0  # and where it stands, as `Census` counts
    in_hand: Count = Count()
    in_partition: Count = Count()  # of the tables that are counted in a partition to detach
    total: Count = Count()

    def so_far(self) -> Count:
        return census.total([self.total, self.in_partition, self.in_hand])


class Bookmark(msgspec.Struct):
    """How far the count has come. It is only data: the policy is read anew for each call."""

    applied_at: datetime
    basis: Basis
    schemas_done: list[str] = []
    in_schema: InSchema | None = None
    total: Count = Count()  # of the schemas that are done
    tables: dict[str, int] = {}  # the first that have overdue rows
    unverified: dict[str, str] = {}  # why, by schema

    def so_far(self) -> Count:
        return census.total([self.total, self.in_schema.so_far()]) if self.in_schema else self.total


def verify(
    db: Database, name: str | None = None, cutoff: str | None = None, bookmark: Any = None
) -> dict[str, Any]:
    """Without `name`, it only lists the policies to verify."""
    with control_tables(db, read_only=True) as tx:
        now = settings.get(tx).now
        clocks.require_agreement(tx)
        applied = {one.name: one for one in definitions.listing(tx)}
        if name is None:
            enabled = (n for n, one in applied.items() if one.kind == "policy" and one.enabled)
            return {"names": sorted(enabled)}
        if name not in applied:
            raise unknown(tx, name)
        policy = _policy_of(definition := applied[name])
        latest = runs.latest_cutoff(tx, now, str(policy.keep))
        if bookmark:
            mark = msgspec.convert(bookmark, Bookmark)
        else:
            basis = verify_cutoff.choose(tx, name, policy, now, cutoff)
            mark = Bookmark(definition.applied_at, basis)
    if mark.applied_at != definition.applied_at:
        raise Refused(f"{name} was applied anew just now. Try again.", code=Code.CONFIG_CHANGED)
    scope = Scope(definition.search_path, mark.basis.cutoff, mark.basis.slot)
    is_done = _Verifier(db, policy, mark, time.monotonic() + SECONDS).count(scope)
    found = mark.so_far()
    return {
        "policy": name,
        "cutoff": scope.cutoff,
        "run_id": mark.basis.run_id,
        "max_behind_seconds": mark.basis.max_behind,
        "seconds_uncovered": round(max((latest - scope.cutoff).total_seconds(), 0)),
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
            mark.total, mark.in_schema = mark.so_far(), None
            if time.monotonic() > self.stop_at:
                return False
        return True

    def _count_schema(self, scope: Scope) -> bool:
        policy, mark = self.policy, self.mark
        with self._reading(scope) as tx:
            checked = preflight.check(tx, policy, scope)
            target, tree = checked.target, checked.tree
            # Numbers in a wrong unit may lie in the partitions for times to come.
            alone = [*tree.by_rows, *(tree.pruned if policy.column_unit else [])]
            units = [(leaf, [leaf], False) for leaf in alone]
            units += [(*whole, policy.partitions == "detach") for whole in tree.whole]
            labels = {leaf.oid: unit.label for unit, leaves, _ in units for leaf in leaves}
            here = mark.in_schema = mark.in_schema or InSchema(_moves(tx, labels))
        counter, done = _census(policy, checked, mark.basis), set(here.done)
        for unit, leaves, is_detached_whole in units:
            for leaf in (leaf for leaf in leaves if leaf.oid not in done):
                while not self._step(scope, counter, here, leaf.oid):
                    if time.monotonic() > self.stop_at:
                        return False
                here.in_partition = census.total([here.in_partition, here.in_hand])
                here.done.append(leaf.oid)
                here.oid, here.in_hand = 0, Count()
                if leaf is leaves[-1]:
                    found, here.in_partition = here.in_partition, Count()
                    if is_detached_whole and found.exempt:  # One such row keeps all of it attached.
                        found = Count(exempt=found.exempt + found.overdue)
                        here.held += [one.oid for one in leaves]
                    self._add(here, unit.label, found)
        is_certain = not here.total.is_clear or self._confirm(scope, counter, here, labels)
        doubts = verify_doubts.in_words(policy, target, here.total)
        if not is_certain:
            doubts.append(verify_doubts.moved(target))
        if doubts:
            mark.unverified[target.schema] = " ".join(doubts)
        return True

    def _step(self, scope: Scope, counter: Census, here: InSchema, oid: int) -> bool:
        """One short transaction. True if the table is counted to its end."""
        with self._reading(scope) as tx:
            if not (table := locate(tx, counter.predicate, oid)):
                here.in_hand = Count()
                return True
            if (here.oid, here.filenode) != (oid, table.filenode):  # A rewrite moves every row.
                here.oid, here.filenode, here.place, here.in_hand = oid, table.filenode, 0, Count()
            if here.place >= (end := catalog.size(tx, oid).pages * census.SLOTS_ON_A_PAGE):
                return True
            here.place, found = counter.step(tx, table, here.place, end)
            here.in_hand = census.total([here.in_hand, found])
        return False

    def _confirm(
        self, scope: Scope, counter: Census, here: InSchema, labels: dict[int, str]
    ) -> bool:
        """An update can move a row to a page that is already counted. False if one may be missed.

        So a count of none is repeated in one snapshot. If that takes too long, the statistics must
        show that no row has moved.
        """
        began, found = time.monotonic(), {}
        with (
            self._reading(scope, snapshot_after="SELECT") as tx,
            suppress(psycopg.errors.QueryCanceled, psycopg.errors.LockNotAvailable),
        ):
            for oid in labels:
                if (left := began + SNAPSHOT_SECONDS - time.monotonic()) <= 0:
                    break
                with tx.limited(left):  # This also lets go of each partition's locks.
                    table = None if oid in here.held else locate(tx, counter.predicate, oid)
                    found[oid] = counter.at_once(tx, table) if table else Count()
        for oid, count in found.items():
            self._add(here, labels[oid], count)
        if len(found) == len(labels) or not here.total.is_clear:
            return True
        time.sleep(max(began + STATISTICS_SECONDS - time.monotonic(), 0))
        with self._reading(scope) as tx:
            return here.moves is not None and _moves(tx, labels) == here.moves

    def _add(self, here: InSchema, label: str, found: Count) -> None:
        tables = self.mark.tables
        if found.overdue and len(tables) < _MOST_LISTED:
            tables[label] = tables.get(label, 0) + found.overdue
        here.total = census.total([here.total, found])

    @contextmanager
    def _reading(self, scope: Scope, snapshot_after: str | None = None) -> Iterator[Transaction]:
        label = ".".join(filter(None, [scope.schema, self.policy.table]))
        try:
            with self.db.transaction(
                read_only=True,
                snapshot_after=snapshot_after,
                statement_timeout="'5s'",
                **scope.settings(),
            ) as tx:
                yield tx
        except (psycopg.errors.LockNotAvailable, psycopg.errors.QueryCanceled):
            raise Busy(f"{label} is locked, or too slow to read") from None
        except (psycopg.DataError, psycopg.ProgrammingError) as error:
            said = f"Trying the policy on {label} failed: {brief(error)} Mend that first."
            raise Refused(said, code=Code.PREFLIGHT_FAILED) from None


def _moves(tx: Transaction, tables: dict[int, str]) -> int | None:
    return census.moves(tx, list(tables), between_tables=len(tables) > 1)


def _census(policy: Policy, checked: preflight.Checked, basis: Basis) -> Census:
    return Census(
        Predicate.of(policy, checked.target),
        _as_instant(policy, checked.target),
        verify_doubts.misread(policy, checked.target, basis),
        verify_doubts.surplus(policy, checked, basis),
    )


def _as_instant(policy: Policy, target: Target) -> str:
    if policy.column_unit:
        return (
            f"pg_catalog.to_timestamp(({{}}::numeric / {PER_SECOND[policy.column_unit]})::float8)"
        )
    zone = sql.quote(policy.column_timezone)
    return "{}" if target.bound_type == "timestamptz" else f"{{}}::timestamp AT TIME ZONE {zone}"
