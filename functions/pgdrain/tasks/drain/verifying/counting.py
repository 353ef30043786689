"""Counts one schema's table and its partitions, in batches that only read."""

import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import psycopg
from psycopg import errors

from pgdrain.config import Policy
from pgdrain.control.settings import Settings
from pgdrain.engine.batches.batcher import Batch, Batcher, Rejected
from pgdrain.engine.batches.halving import Halving, Part
from pgdrain.engine.batches.pace import Pacer
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.context import LastLook
from pgdrain.engine.endings import Failure, Wait
from pgdrain.engine.rules import Rules
from pgdrain.errors import Busy, Code, Refused
from pgdrain.rows.schemas import Scope
from pgdrain.rows.selection import BAD_DATA, Selection
from pgdrain.rows.table import locate
from pgdrain.rows.target import Target
from pgdrain.store import Database, brief, literal
from pgdrain.tables import catalog
from pgdrain.tasks.drain.planning import preflight
from pgdrain.tasks.drain.planning.times import PER_SECOND
from pgdrain.tasks.drain.verifying import census
from pgdrain.tasks.drain.verifying.bookmarks import Bookmark, Counting
from pgdrain.tasks.drain.verifying.census import SLOTS_ON_A_PAGE, Basis, Census, Count

SNAPSHOT_SECONDS = 5.0
STATISTICS_SECONDS = 11.0  # A session that falls idle reports its updates within 10 seconds.
_MOST_LISTED = 100
_FIRST_SLOTS, _MOST_SLOTS = 16 * SLOTS_ON_A_PAGE, 8192 * SLOTS_ON_A_PAGE
_TIMEOUTS = {"lock_timeout": "'2s'", "statement_timeout": "'5s'"}  # It keeps no writer waiting.


class OutOfTime(Exception):
    """The bookmark has moved on, and says where to go on."""


class _Rewritten(Exception):
    """The table in hand is gone, or every row of it has moved."""


class _Reader(Batcher[Batch]):
    oid = 0  # of the table in hand

    @property
    def tables(self) -> list[int]:
        return [self.oid]

    def give_up(self, rejected: Rejected) -> Wait | Failure:
        raise rejected.error


class Verifier(Halving[Batch, int]):
    """Its items are places, as `Census` counts them. A row whose time fails is counted as such."""

    _census: Census
    _here: Counting

    def __init__(
        self,
        db: Database,
        system: Settings,
        policy: Policy,
        scope: Scope,
        mark: Bookmark,
        stop_at: float,
    ) -> None:
        rules = Rules(pace=policy.pace, batch_rows=_MOST_SLOTS)
        size = BatchSize(rules, _FIRST_SLOTS, least=SLOTS_ON_A_PAGE)
        pacer, settings = Pacer(db, rules, size, LastLook()), scope.settings() | _TIMEOUTS
        self._reader = _Reader(pacer, system.limits_or_defaults, system, **settings)
        super().__init__(self._reader)
        self._batcher.rows_faults = BAD_DATA if policy.expression else ()
        self._policy, self._scope, self._mark, self._stop_at = policy, scope, mark, stop_at

    def count(self) -> None:
        label = ".".join(filter(None, [self._scope.schema, self._policy.table]))
        try:
            self._count()
        except (Wait, errors.LockNotAvailable, errors.QueryCanceled):
            raise Busy(f"{label} is locked, or too slow to read") from None
        except psycopg.Error as error:
            said = f"Trying the policy on {label} failed: {brief(error)} Mend that first."
            raise Refused(said, code=Code.PREFLIGHT_FAILED) from None

    def _count(self) -> None:
        policy, mark = self._policy, self._mark
        with self._batcher.transaction() as tx:
            checked = preflight.check(tx, policy, self._scope)
            target, tree = checked.target, checked.tree
            # Numbers in a wrong unit may lie in the partitions for times to come.
            alone = [*tree.by_rows, *(tree.pruned if policy.column_unit else [])]
            units = [(leaf, [leaf], False) for leaf in alone]
            units += [(*whole, policy.partitions == "detach") for whole in tree.whole]
            labels = {leaf.oid: unit.label for unit, leaves, _ in units for leaf in leaves}
            here = self._here = mark.in_schema = mark.in_schema or Counting(
                census.moves(tx, [*labels])
            )
        self._census, done = _census(policy, checked, mark.basis), set(here.done)
        for unit, leaves, is_detached_whole in units:
            for leaf in (leaf for leaf in leaves if leaf.oid not in done):
                self._reader.oid = leaf.oid
                while places := self._batcher.run(partial(self._places_left, leaf.oid)):
                    with suppress(_Rewritten):
                        self.through(places)
                here.in_partition += here.in_hand
                here.done.append(leaf.oid)
                here.oid, here.in_hand = 0, Count()
                if leaf is leaves[-1]:
                    found, here.in_partition = here.in_partition, Count()
                    if is_detached_whole and found.exempt:  # One such row keeps all of it attached.
                        found = Count(exempt=found.exempt + found.overdue)
                        here.held += [one.oid for one in leaves]
                    self._add(unit.label, found)
        is_certain = not here.total.is_clear or self._confirm(labels)
        said = census.in_words(policy, target, here.total)
        if said := said if is_certain else [*said, census.moved(target)]:
            mark.unverified[target.schema] = " ".join(said)

    def _places_left(self, oid: int, batch: Batch) -> range:
        here, table = self._here, locate(batch.tx, self._census.selection, oid)
        if not table or (here.oid, here.filenode) != (oid, table.filenode):
            here.oid, here.place, here.in_hand = oid, 0, Count()
            here.filenode = table.filenode if table else 0
        return range(
            here.place, catalog.size(batch.tx, oid).pages * SLOTS_ON_A_PAGE if table else 0
        )

    def fitting(self, items: Sequence[int], start: int) -> int:
        """Whole pages if it can, so that an update within a page hides no row."""
        rows = self.size.rows
        return rows - (items[start] + rows) % SLOTS_ON_A_PAGE if rows >= SLOTS_ON_A_PAGE else rows

    def act(self, batch: Batch, part: Part[int]) -> None:
        table = locate(batch.tx, self._census.selection, self._here.oid)
        if not table or table.filenode != self._here.filenode:
            raise _Rewritten
        end = part.items[-1] + 1
        self._note(end, self._census.between(batch.tx, table, part.items[0], end))

    def blame(self, item: int, rejected: Rejected) -> None:
        if not rejected.is_a_rows_fault:
            raise rejected.error
        self._note(item + 1, Count(failing=1))

    def _note(self, place: int, found: Count) -> None:
        self._here.place, self._here.in_hand = place, self._here.in_hand + found
        if time.monotonic() > self._stop_at:
            raise OutOfTime

    def _confirm(self, labels: dict[int, str]) -> bool:
        """An update can move a row to a page that is already counted. False if one may be missed.

        So a count of none is repeated in one snapshot. If that takes too long, the statistics must
        show that no row has moved.
        """
        began, found, here = time.monotonic(), {}, self._here
        with (
            self._batcher.transaction(snapshot_after="SELECT") as tx,
            suppress(errors.QueryCanceled, errors.LockNotAvailable),
        ):
            for oid in labels:
                if (left := began + SNAPSHOT_SECONDS - time.monotonic()) <= 0:
                    break
                with tx.limited(left):  # This also lets go of each partition's locks.
                    table = None if oid in here.held else locate(tx, self._census.selection, oid)
                    found[oid] = self._census.at_once(tx, table) if table else Count()
        for oid, count in found.items():
            self._add(labels[oid], count)
        if len(found) == len(labels) or not here.total.is_clear:
            return True
        time.sleep(max(began + STATISTICS_SECONDS - time.monotonic(), 0))
        with self._batcher.transaction() as tx:
            return here.moves is not None and census.moves(tx, [*labels]) == here.moves

    def _add(self, label: str, found: Count) -> None:
        tables = self._mark.tables
        if found.overdue and len(tables) < _MOST_LISTED:
            tables[label] = tables.get(label, 0) + found.overdue
        self._here.total += found


def _census(policy: Policy, checked: preflight.Checked, basis: Basis) -> Census:
    return Census(
        Selection.of(policy, checked.target),
        _oldest(policy, checked.target),
        census.misread(policy, checked.target, basis),
        census.surplus(policy, checked, basis),
    )


def _oldest(policy: Policy, target: Target) -> str:
    time, zone = f"min({target.time})", literal(policy.column_timezone)
    if unit := policy.column_unit:
        return f"pg_catalog.to_timestamp(({time}::numeric / {PER_SECOND[unit]})::float8)"
    return time if target.bound_type == "timestamptz" else f"{time}::timestamp AT TIME ZONE {zone}"
