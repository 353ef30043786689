"""Knows a range's table, and checks under its lock that it is still the table that was planned."""

from typing import NamedTuple

from pgdrain.control import batches
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.rows import indexes
from pgdrain.rows.actions import Action
from pgdrain.rows.family import checks, joins
from pgdrain.rows.family.graph import Effect
from pgdrain.rows.plan import TablePlan
from pgdrain.rows.selection import Selection
from pgdrain.rows.table import Table, locate
from pgdrain.store import Transaction, quoted
from pgdrain.tasks.drain.working.hold_guard import Guard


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
        return self.family_locks or (self.lock if self.guard.is_watching else None)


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
    return [table.oid, *table.family.going, *updated, *table.holds.above]


def _family_locks(table: Table) -> str | None:
    """Locks every table that a batch names. None if it names only its own.

    Such a batch must see all of them in one snapshot, and fail if the application changes a row
    meanwhile. Otherwise a cascade would take a new child, uncounted and perhaps exempt. The same
    holds if the policy's own SQL may read that child. The locks come before the snapshot, so that
    it shows the catalog as it is.
    """
    family = table.family
    links = [*family.with_effect(Effect.UNLINKED), *checks.passed_through(family)]
    read = [*(family.members[link.child] for link in links), *table.holds.tables_read(family)]
    listed = family.with_effect(Effect.DELETED)
    acts_unseen = family.with_effect(Effect.CASCADED, Effect.REWRITTEN)
    if not (listed or read or (acts_unseen and table.selection.may_read_other_rows)):
        return None
    parent = quoted(table.target.schema, table.target.name)
    own = f"ONLY {table.name}" if table.bounds is None else parent
    modes = {
        "ROW EXCLUSIVE": [own, *(joins.table(family, link.child) for link in listed)],
        "ACCESS SHARE": [joins.name_of(member) for member in read],
    }
    return "; ".join(
        f"LOCK TABLE {', '.join(dict.fromkeys(names))} IN {mode} MODE"
        for mode, names in modes.items()
        if names
    )
