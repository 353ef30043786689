"""A drain's batches also lock their table, and check that it is still the one that was planned."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple, Self, TypeVar

from psycopg import errors

from pgdrain.config import Policy
from pgdrain.config.stored import stored_plan
from pgdrain.control import batches
from pgdrain.control.leases import Lease
from pgdrain.control.tally import UNLINKED, Tally
from pgdrain.engine.batches.batcher import Again, Batch, Rejected
from pgdrain.engine.batches.hold_guard import Guard, Writes
from pgdrain.engine.batches.range_batcher import GIVE_WAY_SECONDS, RangeBatcher
from pgdrain.engine.batches.sizing import FIRST_ROWS, BatchSize
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Failure, Wait
from pgdrain.engine.rules import Rules
from pgdrain.errors import Code, Refused
from pgdrain.rows import indexes
from pgdrain.rows.actions import Action, action_of
from pgdrain.rows.actions.remove_partition import RemovePartition
from pgdrain.rows.family import Effect, checks, joins
from pgdrain.rows.keys import Key
from pgdrain.rows.plan import TablePlan
from pgdrain.rows.schemas import Scope
from pgdrain.rows.selection import BAD_DATA, Selection
from pgdrain.rows.table import Table, locate
from pgdrain.rows.target import Target
from pgdrain.store import Json, Transaction, quoted
from pgdrain.tasks.drain.sinks import sink_of

_FIRST_PLAIN_ROWS = 1000  # for neighbouring rows of a table that has no trigger or foreign key
_WAL_FOR_A_DELETE = 60  # bytes, besides the image of its page
_CANNOT_BE_SENT = ("22021", "22P05")  # A byte has no form in UTF-8.
FAMILY_SHARE = 0.7  # Families vary in size, so a batch aims at this share of the most it may take.
T = TypeVar("T")


class TableGone(Exception):
    """The table was dropped or detached."""


class PlanOutdated(Exception):
    """An index has gone, a rewrite has given every row a new ctid, or the walk cannot go on.

    It has a text if the next plan must not use the expiry walk.
    """


class Known(NamedTuple):
    """A table that fits its plan for as long as the catalog has this version of it."""

    table: Table
    version: str
    lock: str  # the statement that locks it
    relids: list[int]  # the tables that the version covers
    family_locks: str | None
    guard: Guard

    @property
    def snapshot_after(self) -> str | None:
        """The locks to take first, if its batches must be REPEATABLE READ."""
        reads_first = self.guard.is_watching or self.table.changes
        return self.family_locks or (self.lock if reads_first else None)


class TableLock:
    """The table is locked before any row, so that a later lock timeout is known to be a row's."""

    def __init__(self, selection: Selection, plan: TablePlan, action: Action) -> None:
        self._selection, self._plan, self._action = selection, plan, action
        self.known: Known | None = None
        if plain := plan.plain:
            table = Table(self._selection, self._plan.oid, (plain.schema, plain.name))
            self._remember(table, plain.version)

    def look_up(self, tx: Transaction, as_planned: bool) -> Table:
        """Locks the table by its name, until the catalog agrees on that name under the lock."""
        self.known, oid = None, self._plan.oid
        table = locate(tx, self._selection, oid)
        while table is not None:
            tx.run_with_next(self._action.lock(table))
            version = batches.family_version(tx, _relids(table))
            before, table = table, locate(tx, self._selection, oid)
            if table and table == before and version:
                if as_planned:
                    if not self._fits_its_plan(tx, table):
                        raise PlanOutdated
                    self._remember(table, version)
                return table
        raise TableGone

    def _remember(self, table: Table, version: str) -> None:
        lock = self._action.lock(table)
        self.known = Known(table, version, lock, _relids(table), _family_locks(table), Guard())

    def _fits_its_plan(self, tx: Transaction, table: Table) -> bool:
        if table.filenode != self._plan.filenode:
            return False
        for column in self._plan.key:
            if column.identity and column.identity != table.identities.get(column.name):
                raise Refused(
                    f"The key column {column.name} of {self._plan.label} is no longer the one that "
                    "this run planned for, so its checkpoints mean nothing. Start a new run.",
                    code=Code.TABLE_CHANGED,
                )
        return indexes.still_fit(tx, table, self._plan)


def _relids(table: Table) -> list[int]:
    updated = [link.child for link in table.family.updating]
    moved_to = [one.oid for one in table.moves.values()]
    return [table.oid, *table.family.going, *updated, *moved_to, *table.holds.above]


def _family_locks(table: Table) -> str | None:
    """Locks every table that a batch names. None if it names only its own.

    Such a batch must see all of them in one snapshot, and fail if the application changes a row
    meanwhile. Otherwise a cascade would take a new child, uncounted and perhaps exempt. The same
    holds if the policy's own SQL may read that child. The locks come before the snapshot, so that
    it shows the catalog as it is.
    """
    family = table.family
    links = [*family.with_effect(Effect.UNLINKED), *checks.passed_through(family)]
    links += [link for change in table.changes for link in change.links]
    read = [*(family.members[link.child] for link in links), *table.holds.tables_read(family)]
    listed = family.with_effect(Effect.DELETED)
    acts_unseen = family.with_effect(Effect.CASCADED, Effect.REWRITTEN)
    written = [joins.table(family, link.child) for link in listed]
    written += [one.name for one in table.moves.values()]
    if not (written or read or (acts_unseen and table.selection.may_read_other_rows)):
        return None
    parent = quoted(table.target.schema, table.target.name)
    own = f"ONLY {table.name}" if table.bounds is None else parent
    modes = {
        "ROW EXCLUSIVE": [own, *written],
        "ACCESS SHARE": [joins.name_of(member) for member in read],
    }
    return "; ".join(
        f"LOCK TABLE {', '.join(dict.fromkeys(names))} IN {mode} MODE"
        for mode, names in modes.items()
        if names
    )


@dataclass
class TableBatch(Batch):
    table: Table
    action: Action
    guard: Guard
    expected: int

    def act(self, condition: str, most: int) -> Tally:
        """Applies the policy's action to the expired rows that meet the condition."""
        return self.run(self.action.bounded(self.table, condition, most), most)

    def run(self, statement: str, most: int) -> Tally:
        self.tried = self.expected  # A statement that fails does not say how far it came.
        table, family = self.table, self.table.family
        if table.may_write_anywhere:
            named = [table.oid, *(oid for one in family.members.values() for oid in one.tree)]
            with self.guard.around(self.tx, named) as own:
                _count(own, table, tally := self.action.run(self.tx, table, statement, most))
        else:
            tally = self.action.run(self.tx, table, statement, most)
        self.tried = tally.total
        return tally


def _count(own: Writes, table: Table, counts: Tally) -> None:
    family = table.family
    (own.updated if table.target.scrub else own.deleted)[table.holds.own[table.oid]] += counts.own
    own.deleted.update({oid: counts[family.members[oid].label] for oid in family.going})
    if len(unlinked := {link.child for link in family.with_effect(Effect.UNLINKED)}) == 1:
        own.updated[unlinked.pop()] += counts[UNLINKED]


class _TableIsLocked(Exception):
    """Who holds the lock can be asked only once the transaction has ended."""


class TableBatcher(RangeBatcher[TableBatch]):
    as_planned = True  # Without this, a batch works on the table even if it does not fit its plan.

    def __init__(self, turn: Turn, policy: Policy, before: Self | None) -> None:
        """What `before` has learnt of the same table carries over. Each batch checks it."""
        lease, self.policy = turn.lease, policy
        self.target = stored_plan(Target, lease.target)
        self.plan = plan = stored_plan(TablePlan, lease.plan)
        before = before if before and before.lease.leaf_id == lease.leaf_id else None
        size = before.size if before else _first_size(lease, policy, plan)
        scope = Scope(lease.search_path, lease.cutoff or lease.slot, lease.slot, lease.schema)
        super().__init__(turn, size, plan.oid, **scope.settings())
        self.rows_faults += BAD_DATA if policy.expression or policy.scrub else ()
        sink = kind(lease.run_id) if (kind := sink_of(policy)) else None
        self.action = action_of(policy, sink)
        if plan.goes_whole:
            briefly = turn.limits.max_lock_wait.seconds
            self.action = RemovePartition(plan.walk == "drop", briefly, sink)
        self.rows_faults += _CANNOT_BE_SENT if self.action.returns_rows else ()
        self.table_lock = TableLock(Selection.of(policy, self.target), plan, self.action)
        self.table_lock.known = (before and before.table_lock.known) or self.table_lock.known
        self.key, self.oids = Key(self.target, plan.key), (plan.oid, self.target.oid)

    def attempt(self, work: Callable[[TableBatch], T], expected_rows: int = 0) -> T:
        try:
            return super().attempt(work, expected_rows)
        except _TableIsLocked as locked:
            raise self.table_is_locked(*locked.args) from None

    def before_batch(self, expected_rows: int) -> None:
        if self.action.sink and (why := self.action.sink.before_batch(self.db, self.limits)):
            raise Wait(why, GIVE_WAY_SECONDS, is_shown=True, whole_run=True)
        if not self.as_planned:
            self.table_lock.known = None
        super().before_batch(expected_rows)

    @property
    def tables(self) -> list[int]:
        return known.relids if (known := self.table_lock.known) else []

    def transaction(self, snapshot_after: str | None = None) -> AbstractContextManager[Transaction]:
        known = self.table_lock.known
        return super().transaction(known and known.snapshot_after)

    def begin(self, tx: Transaction, expected_rows: int) -> TableBatch:
        known = self.table_lock.known
        try:
            begun = self.fence(tx, known.lock, known.relids) if known else self.fence(tx)
            is_known = known and known.version == begun.table_version
            table = known.table if known and is_known else self._look_up(tx, known)
        except errors.LockNotAvailable:
            if known and known.snapshot_after:
                label = f"{self.plan.label} or one of its family"
                raise _TableIsLocked(label, self.target.oid, *known.relids) from None
            raise _TableIsLocked(self.plan.label, *self.oids) from None
        except errors.SerializationFailure:  # `pause` or `exempt add` has touched the range.
            raise Again from None
        except (errors.UndefinedTable, errors.InvalidSchemaName, errors.InsufficientPrivilege):
            if not known:
                raise
            self.table_lock.known = None  # It has another name now, or is reached in another way.
            raise Again from None
        guard = self.table_lock.known.guard if self.table_lock.known else Guard()
        return TableBatch(tx, table, self.action, guard, expected_rows)

    def _look_up(self, tx: Transaction, outdated: Known | None) -> Table:
        if outdated and outdated.snapshot_after:  # A look-up needs READ COMMITTED.
            self.table_lock.known = None
            raise Again
        table = self.table_lock.look_up(tx, self.as_planned)
        self.size.fixed_seconds = sum(one.seconds_to_list for one in table.holds.reaches)
        if (now := self.table_lock.known) and now.snapshot_after:
            raise Again
        return table

    def give_up(self, rejected: Rejected) -> Wait | Failure:
        if isinstance(rejected.error, errors.LockNotAvailable):  # Callers deal with rows' locks.
            return self.table_is_locked(f"{self.plan.label} or one that `where` reads", *self.oids)
        return super().give_up(rejected)

    def note_committed(self, position: Json, at: datetime | None, own_rows: int) -> None:
        super().note_committed(position, at, own_rows)
        if self.action.deletes:
            self.counters.rows_deleted += own_rows
        else:
            self.counters.rows_scrubbed += own_rows


def _first_size(lease: Lease, policy: Policy, plan: TablePlan) -> BatchSize:
    """It begins where an earlier worker on this table has ended."""
    first = _FIRST_PLAIN_ROWS if plan.plain and plan.walk == "pages" else FIRST_ROWS
    return BatchSize(
        Rules.of(lease.spec),
        lease.batch_rows or first,
        wal_bytes=plan.row_bytes + _WAL_FOR_A_DELETE,
        share=FAMILY_SHARE if policy.children or policy.unlink else 1,
    )
