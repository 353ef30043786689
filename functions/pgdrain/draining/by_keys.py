"""Deletes rows by their keys. A row that cannot go is searched out, and blocks only itself."""

import math
import re
import time
from functools import partial
from typing import NamedTuple

from psycopg import sql

from pgdrain.actions import sharing
from pgdrain.control import batches as server
from pgdrain.control import blocked_rows
from pgdrain.control.batches import NOTHING, Counts
from pgdrain.control.blocked_rows import New
from pgdrain.draining import slowness, splitting, suspects
from pgdrain.draining.batch import Batch, Batches
from pgdrain.draining.outcomes import Rejected, Stop, is_the_rows_fault
from pgdrain.draining.sizing import TRIP_SECONDS
from pgdrain.draining.suspects import FOREIGN_KEY_CLASSES
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.runs.endings import Failure, Wait
from pgdrain.store import brief
from pgdrain.store.database import on_one_line
from pgdrain.tables import catalog
from pgdrain.tables.family.graph import Effect
from pgdrain.tables.keys import CTID, Key, Values
from pgdrain.tables.plan import Position
from pgdrain.tables.predicate import filter_keys

_SEARCH_LOCK_TIMEOUT_MS = 10  # Locked rows get more time later, between the passes over them.
_TIMEOUT = "57014"
_SHORT_TIMEOUT_SECONDS = 0.25
_MOST_SLOW_IN_A_ROW = 20  # Then the table is slow, and not some of its rows.
_FEW_ENOUGH_TO_TRY_EACH = 32
_MOST_TRIED_AT_ONCE = 500
_KEPT = "A trigger or rule kept the row."
_NOT_SCRUBBED = (
    "A trigger or rule kept the row from taking its new values. If it changes them, as by folding "
    "their case, give each `value` in the form that it produces."
)
_SOFT_DELETE = (
    "A trigger or rule turns its delete into a change, after which the row would no longer count "
    "as expired. Make that trigger let pgdrain's role delete."
)
_LOCKED = "The application holds a lock on the row, or on one that refers to it."
_CHANGED_BY_A_TRIGGER = "27000"
_LEAVE_IT_TO_THE_TRIGGER = (
    "If a trigger deletes a table's rows, take that table out of `children`. If it cuts a link, "
    "take that column out of `unlink`."
)


class _Try(NamedTuple):
    keys: list[Values]
    is_first: bool = True
    after_timeout: bool = False  # it is part of a try that timed out
    one_by_one: bool = False  # the server is to try each row alone
    only_halves: bool = False  # its rows may depend on each other, so none is judged alone early


def _split(whole: _Try, parts: int) -> list[_Try]:
    """Last first, for a stack."""
    step = math.ceil(len(whole.keys) / parts)
    starts = reversed(range(0, len(whole.keys), step))
    return [whole._replace(keys=whole.keys[n : n + step], is_first=False) for n in starts]


class ByKeys:
    """Each try is a batch of its own, so that no lock is held while the search goes on."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self._size, self._lease = batches, batches.size, batches.lease
        self._key = Key(self._lease.target, self._lease.plan.key)
        self._table = self._lease.run_id, self._lease.plan.oid
        self._search_lock_timeout_ms = min(_SEARCH_LOCK_TIMEOUT_MS, batches.lock_timeout_ms)
        self._longest = 0.0  # of the tries that succeeded, in seconds
        self._slow_in_a_row, self._why_slow = 0, ""
        self._held_by_keys = 0  # rows that foreign keys have blocked since the run was last judged

    def expired_keys(
        self,
        batch: Batch,
        condition: sql.Composable,
        *,
        most: int | None = None,
        unfiltered: bool = False,
    ) -> list[Values]:
        """With `unfiltered`, it tests nothing that can be slow or fail, and so finds more rows."""
        table = batch.table
        old = [] if table.target.expression else [table.predicate.old()]
        tests = [condition, *old] if unfiltered else [table.expired(condition)]
        query = table.select(self._key.as_text(), *tests)
        return batch.tx.all(Values, sql.SQL("{} LIMIT {}").format(query, most))

    def delete(
        self, keys: list[Values], position: Position, *, timed_out: bool = False
    ) -> int | Stop:
        """Deletes these rows or lists them as blocked. The checkpoint stays at `position`.

        With `timed_out`, they are known to be too slow together. Returns how many went.
        """
        before, start = self._batches.rows_deleted, 0
        while start < len(keys):
            most = self._size.most_deleted
            some = keys[start : start + (most if timed_out else min(most, self._size.rows))]
            start += len(some)
            stack = self._after_timeout(some) if timed_out else [_Try(some)]
            while stack:
                smaller = self._try(stack.pop(), position)
                if isinstance(smaller, list | Failure):
                    self._judge(at_once=isinstance(smaller, Failure))
                if not isinstance(smaller, list):
                    return smaller
                stack += smaller
        return self._batches.rows_deleted - before

    def retry_blocked(self) -> Stop | None:
        """One pass over the table's blocked rows, latest first: children tend to follow parents."""
        position, most, done = self._lease.position, 0, False

        def read(batch: Batch) -> list[blocked_rows.Blocked]:
            return blocked_rows.below(batch.tx, *self._table, position, most)

        def advance(batch: Batch) -> None:
            blocked_rows.forget_passed(batch.tx, *self._table, position, self._lease.lo)
            batch.checkpoint(position, done=done)

        while not done:
            most = min(max(self._size.rows, 1000), self._size.most_deleted)
            if not isinstance(rows := self._batches.run(read), list):
                return rows
            if not isinstance(deleted := self.delete([row.key for row in rows], position), int):
                return deleted
            position, done = rows[-1].id if rows else position, len(rows) < most
            if stop := self._batches.run(advance):
                return stop
        return None

    def _judge(self, at_once: bool) -> None:
        if self._held_by_keys >= (1 if at_once else suspects.ENOUGH_TO_JUDGE):
            self._held_by_keys = -10 * self._held_by_keys  # Each judgement takes a sample.
            self._batches.attempt(suspects.stop_if_nearly_all_are_blocked)

    def _try(self, one: _Try, position: Position) -> list[_Try] | Stop:
        """Returns the smaller tries that take its place, if any are needed."""
        if one.one_by_one:
            return self._try_each(one, position)
        whole = partial(self._delete, one, position)
        may_split = self._lease.policy.split_families and len(one.keys) == 1
        outcome = (
            splitting.in_parts(self._batches, one.keys[0], position, whole)
            if may_split
            else whole()
        )
        if isinstance(outcome, New):
            return self._block_row(one.keys, position, outcome.error_class, outcome.reason) or []
        if outcome is None:
            self._slow_in_a_row = 0
            return []
        if not isinstance(outcome, Rejected):
            return outcome
        if outcome.is_timeout:
            if len(one.keys) > 1:
                return self._after_timeout(one.keys, shrink=not one.after_timeout)
            return self._block_slow_row(one.keys, position) or []
        if not outcome.is_about_a_row:
            return self._batches.give_up(outcome)
        if outcome.is_about_a_lock and (wait := self._table_lock_behind(outcome)):
            return wait
        if len(one.keys) > 1:
            is_by_halves = outcome.needs_fewer_rows or one.only_halves or one.after_timeout
            return _split(one, 2) if is_by_halves else self._narrow(one, outcome)
        return self._block_row(one.keys, position, outcome.error.sqlstate, self._why(outcome)) or []

    def _why(self, rejected: Rejected) -> str:
        if rejected.is_too_large:
            return splitting.why_too_large(self._lease.policy)
        return (
            _LOCKED
            if rejected.is_about_a_lock
            else self._explained(rejected.error.sqlstate, brief(rejected.error))
        )

    def _explained(self, error_class: str | None, message: str) -> str:
        policy = self._lease.policy
        is_ours = error_class == _CHANGED_BY_A_TRIGGER and (policy.children or policy.unlink)
        return f"{message} {_LEAVE_IT_TO_THE_TRIGGER}" if is_ours else message

    def _narrow(self, one: _Try, rejected: Rejected) -> list[_Try] | Stop:
        """Halving takes several transactions for each bad row. This looks for a quicker way."""

        def search(batch: Batch) -> list[_Try]:
            link = suspects.violated_link(batch.tx, batch.table, rejected.error)
            if link and link.is_from_own and link.effect is Effect.BLOCKS:
                return _split(one._replace(only_halves=True), 2)
            if link and link.effect is not Effect.BLOCKS:  # The application has just added a child.
                return _split(one, 2)
            if link and (held := suspects.is_referred_to(batch.table, link)):
                among = self._key.among(one.keys)
                found = self.expired_keys(batch, sql.SQL("{} AND {}").format(among, held))
                known = set(map(tuple, found))
                others = [row for row in one.keys if tuple(row) not in known]
                if len(others) < len(one.keys):
                    tries = [_Try(found, False, one_by_one=True), _Try(others)]
                    return [each for each in tries if each.keys]
            is_small = len(one.keys) <= _FEW_ENOUGH_TO_TRY_EACH
            return [one._replace(one_by_one=True)] if is_small else _split(one, 2)

        outcome = self._batches.attempt(search)
        return _split(one, 2) if isinstance(outcome, Rejected) else outcome

    def _try_each(self, one: _Try, position: Position) -> list[_Try] | Stop:
        """Lists the rows that fail alone as blocked. The others are left for a further try."""
        lease, keys = self._lease, one.keys[:_MOST_TRIED_AT_ONCE]

        def work(batch: Batch) -> list[_Try] | Failure:
            batch.tx.set(lock_timeout=str(self._search_lock_timeout_ms))
            row, most = self._key.is_parameter(), lease.policy.batch_rows
            act = batch.tx.render(batch.action.trial(batch.table, row, most))
            batch.tried = len(tried := server.try_each(batch.tx, act, keys, TRIP_SECONDS))
            room = lease.policy.max_blocked_rows - blocked_rows.count_in_range(
                batch.tx, lease.range_id
            )
            blocked: list[New] = []
            others = []
            for key, found in zip(keys, tried, strict=False):
                if not is_the_rows_fault(found.error_class, lease.target):
                    others.append(key)
                elif lease.is_retry or len(blocked) < max(room, 1):
                    why = self._explained(
                        found.error_class, on_one_line(found.message, found.detail)
                    )
                    blocked.append(New(key, found.error_class, why))
                else:  # These are listed first. The next batch then fails the range.
                    break
            batch.checkpoint(position)
            rest = one._replace(keys=one.keys[len(blocked) + len(others) :])
            tries = [rest, _Try(others, False, only_halves=True)]
            return self._list_as_blocked(batch, blocked) or [each for each in tries if each.keys]

        outcome = self._batches.attempt(work, len(keys))
        if isinstance(outcome, Rejected):
            return [_Try(one.keys, False, only_halves=True)]
        return outcome

    def _after_timeout(self, keys: list[Values], shrink: bool = True) -> list[_Try]:
        """Each try that holds the slow row wastes a whole timeout, so split in 8 and not in 2."""
        if shrink:
            self._size.shrink(1 / 8)
        return _split(_Try(keys, after_timeout=True), 8)

    def _delete(self, one: _Try, position: Position) -> Rejected | Stop | None:
        def work(batch: Batch) -> tuple[float, int] | Failure:
            if one.after_timeout and len(one.keys) > 1:  # A single row gets the whole timeout.
                short = max(_SHORT_TIMEOUT_SECONDS, 2 * self._longest)
                short = min(short, self._batches.limits.statement_timeout.seconds)
                batch.tx.set(statement_timeout=str(round(short * 1000)))
            if not one.is_first:
                batch.tx.set(lock_timeout=str(self._search_lock_timeout_ms))
            started = time.monotonic()
            # A rate limit must not block a family: one that is larger than a second's rows waits.
            most = self._size.most_deleted if one.keys[1:] else self._lease.policy.batch_rows
            keys = one.keys
            if sharing.links(batch.table):
                together = sharing.together(batch.table, self._key.among(keys), most)
                keys = self.expired_keys(batch, together) or keys
            if batch.table.may_keep_rows:
                counts = self._delete_and_look(batch, keys, most)
            else:
                counts = batch.act(self._key.among(keys), most)
            if isinstance(counts, Failure):
                return counts
            seconds = time.monotonic() - started
            batch.checkpoint(position, counts)
            return seconds, counts.total

        if not isinstance(outcome := self._batches.attempt(work, len(one.keys)), tuple):
            return outcome
        seconds, deleted = outcome
        self._longest = max(self._longest, seconds)
        if one.is_first:
            self._size.adapt(seconds, deleted)
        return None

    def _delete_and_look(self, batch: Batch, keys: list[Values], most: int) -> Counts | Failure:
        """A trigger or rule can keep a row without an error, so look which rows are still there."""
        by_ctid = self._key.columns == CTID
        if by_ctid:  # A row that was kept has moved, and the walk may meet it again.
            blocked_rows.forget_keys(batch.tx, *self._table, keys)
        before = after = self.expired_keys(batch, self._key.among(keys))
        if not before:
            return NOTHING
        counts = batch.act(self._key.among(before), most)
        if by_ctid:  # A trigger that updates the row that it keeps gives it a new ctid.
            name, ctids = batch.table.name.as_string(), [ctid for (ctid,) in before]
            after = [[ctid] for ctid in catalog.current_ctids(batch.tx, name, ctids)]
        kept = self.expired_keys(batch, self._key.among(after))
        if batch.action.deletes and self._has_rewritten(batch, after, kept):
            server.refuse(batch.tx, _SOFT_DELETE)
        why = _NOT_SCRUBBED if batch.table.target.scrub else _KEPT
        if too_many := self._list_as_blocked(batch, [New(key, None, why) for key in kept]):
            return too_many
        # A rule reports its own statement's count.
        return counts._replace(own=min(counts.own, len(before) - len(kept)))

    def _has_rewritten(self, batch: Batch, keys: list[Values], kept: list[Values]) -> bool:
        """Whether this transaction has left one of the rows in a form that is no longer expired."""
        is_ours = sql.SQL("pg_catalog.age(xmin) <= 0")
        query = batch.table.select(self._key.as_text(), self._key.among(keys), is_ours)
        return not {*map(tuple, batch.tx.all(Values, query))} <= {*map(tuple, kept)}

    def _block_slow_row(self, keys: list[Values], position: Position) -> Stop | None:
        lease, limits = self._lease, self._batches.limits
        why = self._why_slow = self._why_slow or slowness.explain(self._batches.db, lease, limits)
        if keys_of_filters := filter_keys(lease.policy):
            read = self._batches.attempt(lambda b: self.expired_keys(b, self._key.among(keys)))
            if isinstance(read, Stop):
                return read
            if isinstance(read, Rejected) and read.is_timeout:
                why = slowness.of_filters(keys_of_filters, limits)
        self._slow_in_a_row += 1
        if self._slow_in_a_row >= _MOST_SLOW_IN_A_ROW and not lease.is_retry:
            said = f"{_MOST_SLOW_IN_A_ROW} rows, one after another, were too slow. {why}"
            return Failure(_TIMEOUT, said, is_final=True)
        return self._block_row(keys, position, _TIMEOUT, why)

    def _block_row(
        self, keys: list[Values], position: Position, error_class: str | None, why: str
    ) -> Stop | None:
        def work(batch: Batch) -> Failure | None:
            batch.checkpoint(position)
            return self._list_as_blocked(batch, [New(key, error_class, why) for key in keys])

        return self._batches.run(work)

    def _list_as_blocked(self, batch: Batch, rows: list[New]) -> Failure | None:
        if not rows:
            return None
        range_id, most = self._lease.range_id, self._lease.policy.max_blocked_rows
        blocked_rows.add(batch.tx, *self._table, range_id, rows)
        if not self._lease.is_retry:
            self._held_by_keys += sum(row.error_class in FOREIGN_KEY_CLASSES for row in rows)
        if self._lease.is_retry or blocked_rows.count_in_range(batch.tx, range_id) <= most:
            return None
        return Failure(
            rows[-1].error_class or "kept",
            f"More than {most:,} rows of this range are blocked (max_blocked_rows). Free them, or "
            "raise that limit, apply it and start a new run. "
            f"The last one: {rows[-1].reason}",
            is_final=True,
        )

    def _table_lock_behind(self, rejected: Rejected) -> Wait | None:
        """If a cascade or trigger waited for a whole table, the run waits and no row is blamed."""
        self._batches.counters.lock_waits += 1
        if re.search(r"\(\d+,\d+\)", rejected.error.diag.context or ""):  # It names a row's ctid.
            return None
        with self._batches.db.transaction() as tx:
            lock = Monitor(tx).one(views.table_locks)
        return self._batches.table_is_locked(lock.name, lock.oid) if lock else None
