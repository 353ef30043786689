"""Under `split_families`, takes a family that is too large for one batch in parts.

Each part finds its rows anew from the root, so it tests the root again, and a child that has moved
to another parent stays. The last part is an ordinary batch, which takes the root.
"""

import time
from collections.abc import Callable
from contextlib import suppress

from psycopg import sql
from psycopg.errors import Error, QueryCanceled, RaiseException

from pgdrain.actions import sharing
from pgdrain.actions.archive import MOST_BYTES
from pgdrain.actions.delete_families import DeleteFamilies
from pgdrain.config import Policy
from pgdrain.control.batches import FAMILIES_TOO_LARGE, NOTHING, SHARED_CHILD, Counts, refuse
from pgdrain.control.blocked_rows import New
from pgdrain.draining import suspects
from pgdrain.draining.batch import Batch, Batches
from pgdrain.draining.outcomes import Rejected, Stop
from pgdrain.draining.sizing import FAMILY_SHARE, TARGET_SECONDS
from pgdrain.planning import blockers
from pgdrain.store import brief
from pgdrain.tables.family import joins
from pgdrain.tables.family.graph import ROOT, Effect
from pgdrain.tables.keys import Key, Values
from pgdrain.tables.plan import Position

_FIRST_ROWS = 100
_MOST_STUCK = 20  # rows that cannot go before the root does
_MOST_SLOW = 8
_SECONDS_TO_SEARCH = 2
_TOO_LARGE_TO_ARCHIVE = f"over {MOST_BYTES // 2**20} MB when compressed"
Outcome = Rejected | Stop | None


def in_parts(
    batches: Batches, key: Values, position: Position, whole: Callable[[], Outcome]
) -> Outcome | New:
    """Tries `whole`, which deletes the family, and takes parts off until that gets through.

    It returns the last try's outcome, or the row to list as blocked.
    """
    outcome, splitter, idle_rounds = whole(), _Splitter(batches, key, position), 0
    if _is_too_much(outcome) and (blocked := splitter.blocker()):
        return blocked
    while _is_too_much(outcome) and idle_rounds < 2:  # The first may only find the family's end.
        if not isinstance(deleted := splitter.delete_parts(), int):
            return deleted
        outcome, idle_rounds = whole(), 0 if deleted else idle_rounds + 1
    if _is_too_much(outcome) and (error := splitter.refusal):
        return New(key, error.sqlstate, f"A part of its family cannot go. {brief(error)}")
    return outcome


def why_too_large(policy: Policy) -> str:
    cure = "set split_families = true to delete its children first, in several transactions"
    if policy.split_families or not policy.children:
        cure = "remove some of the rows that refer to it, because what is left cannot be split"
    if policy.archive and not (policy.children or policy.unlink):
        return f"It is too large to archive, at {_TOO_LARGE_TO_ARCHIVE}. Remove it by hand."
    also = f", or {_TOO_LARGE_TO_ARCHIVE}" if policy.archive else ""
    return (
        f"Its family has more than {policy.batch_rows:,} rows (batch_rows){also}. "
        f"Raise batch_rows, or {cure}."
    )


def _is_too_much(outcome: Outcome) -> bool:
    return isinstance(outcome, Rejected) and (outcome.is_too_large or outcome.is_timeout)


def _rows_to_unlink(batch: Batch, root: sql.Composable) -> int:
    """At least this many refer to the root itself, so the last transaction must take them all."""
    table, family, counts = batch.table, batch.table.family, [0]
    for link in family.with_effect(Effect.UNLINKED):
        if link.parent == ROOT and link.child not in family.going:
            parents = table.select(sql.SQL(joins.columns(family, ROOT, [link])), root)
            rows = joins.refers_to(family, link, f"({batch.tx.render(parents)})")
            query = f"SELECT FROM {joins.source(family, link.child)} WHERE {rows}"
            counts.append(batch.tx.run(sql.SQL(f"{query} LIMIT {batch.lease.policy.batch_rows}")))
    return max(counts)


class _Splitter:
    """Numbers the family's listed rows, the nearest to the root first. A part skips some of them,
    and takes the next few with all that is below those."""

    def __init__(self, batches: Batches, key: Values, position: Position) -> None:
        assert isinstance(batches.action, DeleteFamilies)
        self._batches, self._action, self._key = batches, batches.action, key
        self._root = Key(batches.lease.target, batches.lease.plan.key).among([key])
        self._position, self._most = position, batches.size.most_deleted
        self._skip, self._take = 0, min(_FIRST_ROWS, self._most)
        self._stuck = self._slow = 0  # single rows that could not go, and those that timed out
        self._has_leapt = False
        self.refusal: Error | None = None  # by a trigger or a hold, which no batch_rows would cure

    def blocker(self) -> New | Stop | None:
        """What would keep the root in the end. Such a family must not lose any part."""

        def search(batch: Batch) -> New | None:
            table = batch.table
            for link in table.family.with_effect(Effect.BLOCKS):
                if link.child in table.family.going:
                    continue
                if not (held := suspects.is_referred_to(table, link)):
                    said = (
                        f"Its family is not split, because {blockers.named(link)} may refer to it. "
                        "Grant pgdrain's role SELECT on that table, and on those that lead to it."
                    )
                    return New(self._key, FAMILIES_TOO_LARGE, said)
                if batch.tx.run(table.select(sql.SQL(""), self._root, held)):
                    said = f"A row of {blockers.named(link)} refers to it or to its family."
                    return New(self._key, suspects.FOREIGN_KEY_CLASSES[0], said)
            if sharing.links(table):  # If this takes too long, each part is still checked.
                with suppress(QueryCanceled), batch.tx.limited(_SECONDS_TO_SEARCH):
                    if why := batch.tx.one(str, self._action.why_shared(table, self._root)):
                        return New(self._key, SHARED_CHILD, why)
            policy = batch.lease.policy
            if _rows_to_unlink(batch, self._root) >= policy.batch_rows:
                return New(self._key, FAMILIES_TOO_LARGE, why_too_large(policy))
            return None

        return self._batches.run(search)

    def delete_parts(self) -> int | Stop:
        """Goes on until no listed row is left after those that it skips. Returns how many went."""
        total = 0
        if self._has_leapt:  # It has gone past the end of a deep family, so step back.
            if not isinstance(size := self._batches.attempt(self._size), int):
                return 0 if isinstance(size, Rejected) else size
            self._take = max(int(FAMILY_SHARE * self._most), 1)
            self._skip = max(size - self._take, 0)
        while self._stuck <= _MOST_STUCK and self._slow <= _MOST_SLOW:
            started = time.monotonic()
            outcome = self._batches.attempt(self._delete, self._take)
            if isinstance(outcome, Counts):
                if not outcome.total:
                    break
                total += outcome.total
                self._adapt(outcome.total, time.monotonic() - started)
            elif not isinstance(outcome, Rejected):
                return outcome
            elif not (outcome.is_about_a_row or outcome.is_timeout):
                return self._batches.give_up(outcome)
            elif self._take > 1:
                self._take = max(self._take // (8 if outcome.is_timeout else 2), 1)
            elif _is_too_much(outcome):  # The rows below this one come later in the order.
                self._skip, self._has_leapt = 2 * self._skip + 1, True
                self._slow += outcome.is_timeout
            else:
                self._skip, self._stuck = self._skip + 1, self._stuck + 1
                if isinstance(outcome.error, RaiseException):
                    self.refusal = outcome.error
        return total

    def _delete(self, batch: Batch) -> Counts:
        if not batch.table.family.with_effect(Effect.DELETED):  # No key leads to this partition.
            return NOTHING
        part = self._action.part(batch.table, self._root, self._skip, self._take, self._most)
        counts = batch.run(part, self._most)
        root = batch.table.select(sql.SQL(""), batch.table.expired(self._root))
        if counts.total and not batch.tx.run(root):  # `where` may read them, or a trigger stamp it.
            refuse(batch.tx, "Deleting some of its children first would keep it from expiring.")
        batch.checkpoint(self._position, counts)
        return counts

    def _size(self, batch: Batch) -> int:
        return batch.tx.one(int, self._action.size(batch.table, self._root, self._skip)) or 0

    def _adapt(self, rows: int, seconds: float) -> None:
        # Slowness alone makes no part smaller: in a deep family, it is the search that takes long.
        room = min(4, FAMILY_SHARE * self._most / rows, max(TARGET_SECONDS / seconds, 1))
        self._take = max(round(self._take * room), 1)
