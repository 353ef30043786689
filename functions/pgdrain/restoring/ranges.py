"""Works through one leased range of a restore.

A checkpoint is a segment's place in the plan, and how many of its batches are left. The batches go
back from the last to the first, so that no row comes before one that it refers to.
"""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from tempfile import TemporaryFile

import msgspec
import psycopg
from psycopg import errors

from pgdrain.archive import files
from pgdrain.archive.manifest import Damaged
from pgdrain.archive.stores import Missing, StoreError
from pgdrain.config import Duration, Limits, Policy
from pgdrain.config.stored import stored_plan, stored_restore
from pgdrain.control import batches, claims, exemptions, ranges, restores, waits
from pgdrain.control.batches import Outcome
from pgdrain.draining.batch import LOST_BATCHES, STOPS
from pgdrain.draining.sizing import BatchSize
from pgdrain.draining.throttle import LastCheck, Throttle
from pgdrain.errors import Refused
from pgdrain.restoring.batch import Batch, Fetched
from pgdrain.restoring.plan import Plan, Segment, missing_keys
from pgdrain.runs.endings import Ending, Failure, LeaseLost, Wait
from pgdrain.runs.worker_context import WorkerContext
from pgdrain.store import Database, Json, Transaction, brief
from pgdrain.tables.plan import TablePlan

_TARGET_SECONDS = 0.25  # An INSERT keeps nobody waiting, so a batch may be longer than a drain's.
_WAL_FOR_A_BYTE = 2
_SETTINGS = {
    "lock_timeout": "'1s'",
    "statement_timeout": "'2min'",
    "array_nulls": "on",
    "xmloption": "content",
}
_CURES = {
    "23503": "A row that they refer to is gone. Put that back first",
    "23505": "Another row has the same value. Change that row",
    "42501": "Grant that privilege to pgdrain's role",
}


@dataclass(frozen=True)
class _Lease:
    held: claims.Claim
    policy: Policy  # Only its pace counts.
    run_id: int
    seconds: float
    table_oid: int = 0

    def renew(self, tx: Transaction) -> claims.Held | None:
        return claims.renew(tx, self.held.range_id, self.held.token, self.seconds)


class RestoringRange:
    def __init__(
        self, db: Database, held: claims.Claim, limits: Limits, context: WorkerContext
    ) -> None:
        self._db, self._held, self._checkpoint_at = db, held, held.checkpoint_at
        self._restore, self._plan = stored_restore(held.spec), stored_plan(Plan, held.target)
        pacing = Policy(table="-", column="-", keep=Duration("1 day"), pace=self._restore.pace)
        self._lease = _Lease(held, pacing, held.run_id, held.seconds)
        self._size = BatchSize(pacing, TablePlan(0, self._plan.label, 0, "pages", ""))
        self._throttle = Throttle(db, self._lease, limits, context, self._size, LastCheck())
        self._most_bytes, self._may_copy_straight = 2.0**20, True

    def restore(self) -> Ending | None:
        """None if the range is done."""
        place, left = msgspec.convert(self._held.position, tuple[int, int | None])
        end, segments = msgspec.convert(self._held.hi, int), self._plan.segments
        try:
            for at in range(place, end):
                begins_a_run = at > place and segments[at].source != segments[at - 1].source
                if begins_a_run and self._has_found_every_key():  # Only keys have several runs.
                    with self._db.transaction() as tx:
                        return None if self._checkpoint(tx, (end, None), True, {}) else LeaseLost()
                if ending := self._segment(at, left if at == place else None, at + 1 == end):
                    return ending
        except (Refused, Missing) as error:  # The same command goes on, once a person has acted.
            return Failure(error.code, str(error), is_final=True)
        except StoreError as error:
            return Failure(error.code, str(error))
        return None

    def _segment(self, place: int, left: int | None, is_last: bool) -> Ending | None:
        segment, fetched = self._plan.segments[place], []
        with ExitStack() as stack:
            for table, file in segment.files:
                copy = stack.enter_context(TemporaryFile())
                members = files.fetch(self._restore.sources[segment.source], file, copy)
                fetched.append(Fetched(table, copy, members))
                with self._db.transaction() as tx:
                    if not self._lease.renew(tx):
                        return LeaseLost()
            if not (count := max(len(one.members) for one in fetched)):
                raise Damaged(f"The files of segment {place} are empty. Put good copies back.")
            left = count if left is None else left
            while left:
                if stop := self._throttle.before_batch(0):
                    return stop
                started = time.monotonic()
                outcome = self._attempt(segment, fetched, place, left, is_last)
                self._throttle.after_batch(0, time.monotonic() - started)
                if not isinstance(outcome, int):
                    return outcome
                left = outcome
        return None

    def _attempt(
        self, segment: Segment, fetched: list[Fetched], place: int, left: int, is_last: bool
    ) -> int | Ending:
        """Returns how many batches are left. If that is as many as before, it is to be repeated."""
        held, started = self._held, time.monotonic()
        first = self._first_of_next(fetched, left)
        settings = _SETTINGS | {"search_path": held.search_path}
        try:
            with self._db.transaction(read_only=False, **settings) as tx:
                takes_turns = self._size.pace.takes_turns
                begun = batches.begin(tx, held.range_id, held.token, takes_turns, None, [])
                if begun.outcome is Outcome.NO_TURN:
                    self._throttle.missed_its_turn()
                    return left
                if begun.outcome is not Outcome.OK or begun.checkpoint_at != self._checkpoint_at:
                    stop = STOPS.get(begun.outcome, LOST_BATCHES)
                    return stop if isinstance(stop, LeaseLost | Wait) else LOST_BATCHES
                batch = Batch(tx, held.run_id, self._restore, self._plan, segment, fetched)
                first, counts = batch.load(first, left, self._may_copy_straight)
                position = (place, first) if first else (place + 1, None)
                if not (now := self._checkpoint(tx, position, is_last and not first, +counts)):
                    return LeaseLost()
        except psycopg.Error as error:
            return self._after(error, left, left - first)
        self._checkpoint_at = now.checkpoint_at
        if begun.was_waiting:
            with self._db.transaction() as tx:
                waits.stop_waiting(tx, held.run_id)
        size = sum(m.csv_bytes for one in fetched for m in one.members[first:left])
        fitting = size * _TARGET_SECONDS / (time.monotonic() - started)
        self._most_bytes = max(min(fitting, 4 * max(self._most_bytes, size)), 1)
        return first

    def _first_of_next(self, fetched: list[Fetched], left: int) -> int:
        """Small batches share a transaction. One is never cut, because it holds whole families."""
        most = min(self._most_bytes, self._size.pace.wal_bytes / _WAL_FOR_A_BYTE)
        size = 0
        for first in reversed(range(left)):
            size += sum(m.csv_bytes for one in fetched for m in one.members[first : first + 1])
            if size > most and first < left - 1:
                return first + 1
        return 0

    def _has_found_every_key(self) -> bool:
        with self._db.transaction() as tx:
            return not missing_keys(self._restore, ranges.other_rows(tx, self._held.run_id))

    def _checkpoint(
        self, tx: Transaction, position: Json, done: bool, counts: Mapping[str, int]
    ) -> claims.Held | None:
        held, restore = self._held, self._restore
        lease = held.range_id, held.token, held.seconds
        if not (now := claims.checkpoint(tx, *lease, position, 0, done, None, counts)):
            tx.roll_back_at_the_end()
        elif done:
            restores.forget_parents(tx, held.run_id)
            missing = missing_keys(restore, ranges.other_rows(tx, held.run_id))
            keys = [key for key in restore.keys if key not in missing]
            found = {value for key in keys for value in (*key, restores.as_one(key))}
            if needless := [id for id, value in self._plan.exemptions if value not in found]:
                exemptions.remove(tx, needless, "pgdrain", "The archive does not have that key.")
        return now

    def _after(self, error: psycopg.Error, left: int, batches_tried: int) -> int | Ending:
        if isinstance(error, errors.LockNotAvailable | errors.DeadlockDetected):
            why = "another session holds a lock on a table or a row that it needs"
            return Wait(why, 1, is_shown=True)
        if isinstance(error, errors.UniqueViolation) and self._may_copy_straight:
            self._may_copy_straight = False
            return left
        if batches_tried > 1:  # The same key may have been archived twice.
            self._most_bytes = 0
            return left
        state = error.sqlstate or type(error).__name__
        cure = _CURES.get(state, "Change the table so that it takes them")
        if state == "23514" and not error.diag.constraint_name:
            cure = "Create the partition that they belong in"
        if state == "23503" and self._restore.keys:
            cure += ", or restore the whole run"
        cure += "" if self._restore.into else ", or restore with --into SCHEMA"
        is_final = state.startswith(("22", "23", "42", "P0"))
        return Failure(state, f"Some rows cannot be put back: {brief(error)} {cure}.", is_final)
