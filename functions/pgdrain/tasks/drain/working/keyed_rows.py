"""Deletes rows by their keys. A row that cannot go is searched out, and blocks only itself."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pgdrain.control import batches, blocked_rows
from pgdrain.control.blocked_rows import New
from pgdrain.control.tally import NOTHING, Tally
from pgdrain.engine.batches.batcher import Rejected
from pgdrain.engine.batches.halving import Halving, Part
from pgdrain.engine.batches.sizing import TRIP_SECONDS
from pgdrain.engine.endings import Ending, Failure
from pgdrain.rows.actions import sharing
from pgdrain.rows.family import Effect
from pgdrain.rows.keys import CTID, Values
from pgdrain.rows.selection import filter_keys
from pgdrain.store import literal
from pgdrain.store.database import on_one_line
from pgdrain.tables import catalog
from pgdrain.tasks.drain.working import reasons, splitting
from pgdrain.tasks.drain.working.table_batcher import TableBatch, TableBatcher

_SEARCH_LOCK_TIMEOUT_MS = 10  # Locked rows get more time later, between the passes over them.
_TIMEOUT = "57014"
_SHORT_TIMEOUT_SECONDS = 0.25
_MOST_SLOW_IN_A_ROW = 20  # Then the table is slow, and not some of its rows.
_FEW_ENOUGH_TO_TRY_EACH = 32
_MOST_TRIED_AT_ONCE = 500


class _OneByOne(Part[Values]):
    """The server is to try each of these rows alone."""


class KeyedRows(Halving[TableBatch, Values]):
    """Its batches leave the range's checkpoint where it is."""

    def __init__(self, batcher: TableBatcher) -> None:
        super().__init__(batcher)
        self.batcher, self._key = batcher, batcher.key
        self._held_by_keys = 0  # rows that foreign keys have blocked since the run was last judged
        self._search_lock_timeout = str(min(_SEARCH_LOCK_TIMEOUT_MS, batcher.lock_timeout_ms))
        self._slow_in_a_row, self._why_slow = 0, ""

    def expired_keys(
        self,
        batch: TableBatch,
        condition: str,
        *,
        most: int | None = None,
        unfiltered: bool = False,
    ) -> list[Values]:
        """With `unfiltered`, it tests nothing that can be slow or fail, and so finds more rows."""
        table = batch.table
        old = [] if table.target.expression else [table.selection.old()]
        tests = [condition, *old] if unfiltered else [table.expired(condition)]
        query = table.select(self._key.as_text(), *tests)
        return batch.tx.all(Values, f"{query} LIMIT {literal(most)}")

    def try_part(self, part: Part[Values]) -> Sequence[Part[Values]]:
        enough = reasons.ENOUGH_TO_JUDGE
        try:
            return self._try_each(part) if isinstance(part, _OneByOne) else super().try_part(part)
        except Failure:
            enough = 1
            raise
        finally:
            if self._held_by_keys >= enough:
                self._held_by_keys = -10 * self._held_by_keys  # Each judgement takes a sample.
                judge = partial(reasons.stop_if_nearly_all_are_blocked, self.batcher)
                with suppress(Rejected, Ending):
                    self.batcher.attempt(judge)

    def _counted(self, *rows: New) -> list[New]:
        if not self.batcher.lease.retry:
            classes = reasons.FOREIGN_KEY_CLASSES
            self._held_by_keys += sum(row.error_class in classes for row in rows)
        return list(rows)

    def attempt(self, part: Part[Values]) -> None:
        whole = partial(super().attempt, part)
        if not self.batcher.policy.split_families or part.items[1:]:
            whole()
        elif blocked := splitting.in_parts(self.batcher, part.items[0], whole):
            self.batcher.block_alone(self._counted(blocked))
            return
        self._slow_in_a_row = 0

    def act(self, batch: TableBatch, part: Part[Values]) -> None:
        keys, is_one = list(part.items), len(part.items) == 1
        if part.after_timeout and not is_one:  # A single row gets the whole timeout.
            short = max(_SHORT_TIMEOUT_SECONDS, 2 * self.longest)
            short = min(short, self.batcher.limits.statement_timeout.seconds)
            batch.tx.set(statement_timeout=str(round(short * 1000)))
        if not part.is_first:
            batch.tx.set(lock_timeout=self._search_lock_timeout)
        # A rate limit must not block a family: one that is larger than a second's rows waits.
        most = self.batcher.policy.batch_rows if is_one else self.size.most_changed
        if sharing.links(batch.table):
            together = sharing.together(batch.table, self._key.among(keys), most)
            keys = self.expired_keys(batch, together) or keys
        if batch.table.may_keep_rows:
            tally = self._act_and_look(batch, keys, most)
        else:
            tally = batch.act(self._key.among(keys), most)
        batch.checkpoint(self.batcher.position, tally)

    def blame(self, item: Values, rejected: Rejected) -> None:
        policy = self.batcher.policy
        why = self._why_too_slow(item) if rejected.is_timeout else reasons.of(rejected, policy)
        self.batcher.block_alone(self._counted(New(item, rejected.error.sqlstate, why)))

    def narrow(self, part: Part[Values], rejected: Rejected) -> Sequence[Part[Values]]:
        """Halving takes several transactions for each bad row. This looks for a quicker way."""

        def search(batch: TableBatch) -> Sequence[Part[Values]]:
            link = reasons.violated_link(batch.tx, batch.table, rejected.error)
            if link and link.is_from_own and link.effect is Effect.BLOCKS:
                return replace(part, only_halves=True).split(2)
            if link and link.effect is not Effect.BLOCKS:  # The application has just added a child.
                return part.split(2)
            if link and (held := reasons.is_referred_to(batch.table, link)):
                among = self._key.among(part.items)
                found = self.expired_keys(batch, f"{among} AND {held}")
                known = set(map(tuple, found))
                others = [row for row in part.items if tuple(row) not in known]
                if len(others) < len(part.items):
                    return [one for one in (_OneByOne(found), Part(others)) if one.items]
            is_small = len(part.items) <= _FEW_ENOUGH_TO_TRY_EACH
            return [_OneByOne(part.items)] if is_small else part.split(2)

        with suppress(Rejected):
            return self.batcher.attempt(search)
        return part.split(2)

    def _try_each(self, part: Part[Values]) -> list[Part[Values]]:
        """Lists the rows that fail alone as blocked. The others are left for a further try."""
        batcher, policy, keys = self.batcher, self.batcher.policy, part.items[:_MOST_TRIED_AT_ONCE]

        def work(batch: TableBatch) -> list[Part[Values]]:
            tx, row = batch.tx, self._key.is_parameter()
            tx.set(lock_timeout=self._search_lock_timeout)
            act = batch.action.bounded(batch.table, row, policy.batch_rows, is_a_trial=True)
            batch.tried = len(tried := batches.try_each(tx, act, keys, TRIP_SECONDS))
            room = policy.max_blocked_rows - blocked_rows.count_in_range(tx, batcher.lease.range_id)
            blocked: list[New] = []
            others = []
            for key, (error_class, *said) in zip(keys, tried, strict=False):
                if not (error_class or "").startswith(batcher.rows_faults):
                    others.append(key)
                elif batcher.lease.retry or len(blocked) < max(room, 1):
                    why = reasons.explained(error_class, on_one_line(*said), policy)
                    blocked.append(New(key, error_class, why))
                else:  # These are listed first. The next batch then fails the range.
                    break
            batch.checkpoint(batcher.position)
            batcher.block(batch, self._counted(*blocked))
            rest = _OneByOne(part.items[len(blocked) + len(others) :])
            return [one for one in (rest, Part(others, False, only_halves=True)) if one.items]

        with suppress(Rejected):
            return batcher.attempt(work, len(keys))
        return [Part(part.items, False, only_halves=True)]

    def _act_and_look(self, batch: TableBatch, keys: list[Values], most: int) -> Tally:
        """A trigger or rule can keep a row without an error, so look which rows are still there."""
        by_ctid = self._key.columns == CTID
        if by_ctid:  # A row that was kept has moved, and the walk may meet it again.
            blocked_rows.forget_keys(batch.tx, self.batcher.lease.run_id, batch.table.oid, keys)
        before = after = self.expired_keys(batch, self._key.among(keys))
        if not before:
            return NOTHING
        tally = batch.act(self._key.among(before), most)
        if by_ctid:  # A trigger that updates the row that it keeps gives it a new ctid.
            name, ctids = batch.table.name, [ctid for (ctid,) in before]
            after = [[ctid] for ctid in catalog.current_ctids(batch.tx, name, ctids)]
        kept = self.expired_keys(batch, self._key.among(after))
        if batch.action.deletes and self._has_rewritten(batch, after, kept):
            batches.refuse(batch.tx, reasons.SOFT_DELETE)
        if kept and batch.action.sink and not batch.action.deletes:
            batches.refuse(batch.tx, reasons.NOT_SCRUBBED)  # The archive would not know its values.
        why = reasons.KEPT if batch.action.deletes else reasons.NOT_SCRUBBED
        self.batcher.block(batch, [New(key, None, why) for key in kept])
        # A rule reports its own statement's count.
        return Tally(min(tally.own, len(before) - len(kept)), tally.others)

    def _has_rewritten(self, batch: TableBatch, keys: list[Values], kept: list[Values]) -> bool:
        """Whether this transaction has left one of the rows in a form that is no longer expired."""
        is_ours = "pg_catalog.age(xmin) <= 0"
        query = batch.table.select(self._key.as_text(), self._key.among(keys), is_ours)
        return not {*map(tuple, batch.tx.all(Values, query))} <= {*map(tuple, kept)}

    def _why_too_slow(self, key: Values) -> str:
        batcher = self.batcher
        why = self._why_slow = self._why_slow or reasons.too_slow(batcher)
        if filters := filter_keys(batcher.policy):
            try:
                batcher.attempt(lambda batch: self.expired_keys(batch, self._key.among([key])))
            except Rejected as rejected:
                why = reasons.slow_filters(filters, batcher.limits) if rejected.is_timeout else why
        self._slow_in_a_row += 1
        if self._slow_in_a_row >= _MOST_SLOW_IN_A_ROW and not batcher.lease.retry:
            said = f"{_MOST_SLOW_IN_A_ROW} rows, one after another, were too slow. {why}"
            raise Failure(_TIMEOUT, said, is_final=True)
        return why
