"""Under `split_families`, takes a family that is too large for one batch in parts.

Each part finds its rows anew from the root, so it tests the root again, and a child that has moved
to another parent stays. The last part is an ordinary batch, which takes the root.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from psycopg.errors import Error, QueryCanceled, RaiseException

from pgdrain.control.batches import FAMILIES_TOO_LARGE, SHARED_CHILD, refuse
from pgdrain.control.blocked_rows import New
from pgdrain.engine.batches.batcher import Rejected
from pgdrain.engine.batches.sizing import FIRST_ROWS, TARGET_SECONDS, BatchSize
from pgdrain.engine.rules import Rules
from pgdrain.rows.actions import sharing
from pgdrain.rows.actions.delete import DeleteFamilies
from pgdrain.rows.actions.family_statement import FamilyStatement
from pgdrain.rows.family import ROOT, Effect, joins
from pgdrain.rows.keys import Values
from pgdrain.store import brief
from pgdrain.tasks.drain.planning import blockers
from pgdrain.tasks.drain.working import reasons
from pgdrain.tasks.drain.working.table_batcher import FAMILY_SHARE, TableBatch, TableBatcher

_MOST_STUCK = 20  # rows that cannot go before the root does
_MOST_SLOW = 8
_SECONDS_TO_SEARCH = 2


def in_parts(batcher: TableBatcher, key: Values, whole: Callable[[], None]) -> New | None:
    """Tries `whole`, which deletes the family, and takes parts off until that gets through.

    It returns the row to list as blocked, or raises the last try's `Rejected`.
    """
    splitter, idle_rounds = _Splitter(batcher, key), 0
    for round_ in count():
        try:
            whole()
            if round_:
                batcher.run(splitter.note_end)
            break
        except Rejected as rejected:
            # The first idle round may only have found the family's end.
            if not _is_too_much(rejected) or (idle_rounds == 2 and not splitter.refusal):
                raise
        if idle_rounds == 2 and (error := splitter.refusal):
            return New(key, error.sqlstate, f"A part of its family cannot go. {brief(error)}")
        if round_ == 0 and (blocked := batcher.run(splitter.blocker)):
            return blocked
        idle_rounds = 0 if splitter.delete_parts() else idle_rounds + 1
    return None


def _is_too_much(rejected: Rejected) -> bool:
    return rejected.is_too_large or rejected.is_timeout


def _rows_to_unlink(batch: TableBatch, root: str, most: int) -> int:
    """At least this many refer to the root itself, so the last transaction must take them all."""
    table, family, counts = batch.table, batch.table.family, [0]
    for link in family.with_effect(Effect.UNLINKED):
        if link.parent == ROOT and link.child not in family.going:
            parents = table.select(joins.columns(family, ROOT, [link]), root)
            rows = joins.refers_to(family, link, f"({parents})")
            query = f"SELECT FROM {joins.source(family, link.child)} WHERE {rows}"
            counts.append(batch.tx.run(f"{query} LIMIT {most}"))
    return max(counts)


class _Splitter:
    """Numbers the family's listed rows, the nearest to the root first. A part skips some of them,
    and takes the next few with all that is below those."""

    def __init__(self, batcher: TableBatcher, key: Values) -> None:
        assert isinstance(batcher.action, DeleteFamilies)
        self._batcher, self._action, self._key = batcher, batcher.action, key
        self._root, self._most = batcher.key.among([key]), batcher.size.most_changed
        self._skip, self._take = 0, self._size_from(FIRST_ROWS)
        self._stuck = self._slow = 0  # single rows that could not go, and those that timed out
        self._has_leapt = False
        self.refusal: Error | None = None  # by a trigger or a hold, which no batch_rows would cure

    def blocker(self, batch: TableBatch) -> New | None:
        """What would keep the root in the end. Such a family must not lose any part."""
        table, policy = batch.table, self._batcher.policy
        for link in table.family.with_effect(Effect.BLOCKS):
            if link.child in table.family.going:
                continue
            if not (held := reasons.is_referred_to(table, link)):
                said = (
                    f"Its family is not split, because {blockers.named(link)} may refer to it. "
                    "Grant pgdrain's role SELECT on that table, and on those that lead to it."
                )
                return New(self._key, FAMILIES_TOO_LARGE, said)
            if table.has_row(batch.tx, self._root, held):
                said = f"A row of {blockers.named(link)} refers to it or to its family."
                return New(self._key, reasons.FOREIGN_KEY_CLASSES[0], said)
        if sharing.links(table):  # If this takes too long, each part is still checked.
            with suppress(QueryCanceled), batch.tx.limited(_SECONDS_TO_SEARCH):
                if why := batch.tx.one(str, FamilyStatement(table).why_shared(self._root)):
                    return New(self._key, SHARED_CHILD, why)
        if _rows_to_unlink(batch, self._root, policy.batch_rows) >= policy.batch_rows:
            return New(self._key, FAMILIES_TOO_LARGE, reasons.too_large(policy))
        return None

    def delete_parts(self) -> int:
        """Goes on until no listed row is left after those that it skips. Returns how many went."""
        total = 0
        if self._has_leapt:  # It has gone past the end of a deep family, so step back.
            self._take = self._size_from(self._most)
            try:
                self._skip = max(self._batcher.attempt(self._count) - self._take.rows, 0)
            except Rejected:
                return 0
        while self._stuck <= _MOST_STUCK and self._slow <= _MOST_SLOW:
            started = time.monotonic()
            try:
                rows = self._batcher.attempt(self._delete, self._take.rows)
            except Rejected as rejected:
                self._take_less(rejected)
                continue
            if not rows:
                break
            total += rows
            # Slowness makes no part smaller: in a deep family, it is the search that takes long.
            self._take.adapt(min(time.monotonic() - started, TARGET_SECONDS), rows)
        return total

    def _take_less(self, rejected: Rejected) -> None:
        if not (rejected.is_about_a_row or rejected.is_timeout):
            raise self._batcher.give_up(rejected)
        if self._take.rows > 1:
            self._take.shrink(1 / 8 if rejected.is_timeout else 1 / 2)
        elif _is_too_much(rejected):  # The rows below this one come later in the order.
            self._skip, self._has_leapt = 2 * self._skip + 1, True
            self._slow += rejected.is_timeout
        else:
            self._skip, self._stuck = self._skip + 1, self._stuck + 1
            if isinstance(rejected.error, RaiseException):
                self.refusal = rejected.error

    def _delete(self, batch: TableBatch) -> int:
        if not batch.table.family.with_effect(Effect.DELETED):  # No key leads to this partition.
            return 0
        part = self._action.part(batch.table, self._root, self._skip, self._take.rows, self._most)
        tally = batch.run(part, self._most)
        root = batch.table.select("", batch.table.expired(self._root))
        if tally.total and not batch.tx.run(root):  # `where` may read them, or a trigger stamp it.
            refuse(batch.tx, "Deleting some of its children first would keep it from expiring.")
        if self._action.sink and tally.total:
            self._action.sink.note_part(batch.tx, batch.table, self._root)
        batch.checkpoint(self._batcher.position, tally)
        return tally.total

    def note_end(self, batch: TableBatch) -> None:
        if self._action.sink:
            self._action.sink.note_part(batch.tx, batch.table, self._root)
            batch.checkpoint(self._batcher.position)

    def _count(self, batch: TableBatch) -> int:
        return batch.tx.one(int, FamilyStatement(batch.table).size(self._root, self._skip)) or 0

    def _size_from(self, first: int) -> BatchSize:
        return BatchSize(Rules(batch_rows=self._most), first, share=FAMILY_SHARE)
