"""Puts back all the rows that can go back, and searches out those that cannot."""

import time
from collections import Counter
from collections.abc import Collection
from contextlib import nullcontext, suppress
from itertools import accumulate

import psycopg

from pgdrain.archive.stage import LINE
from pgdrain.engine.batches.hold_guard import Writes
from pgdrain.tasks.restore import causes
from pgdrain.tasks.restore.changes import Undone
from pgdrain.tasks.restore.fates import Fates
from pgdrain.tasks.restore.putting import Inexact, OthersChanged, Putting
from pgdrain.tasks.restore.staging import Part, Staged
from pgdrain.tasks.restore.trigger_writes import Lessons

_SECONDS_TO_SEARCH = 0.4  # Then the rest waits for the next transaction.


class Settling:
    """Its tries are savepoints, because staging the rows anew for each would take long."""

    def __init__(self, staged: Staged, fates: Fates, lessons: Lessons, is_guarded: bool) -> None:
        """With `is_guarded`, no trigger may change an exempt row."""
        self._staged, self._fates = staged, fates
        self._lessons, self._is_guarded = lessons, is_guarded
        self.changed: set[int] = set()  # of the rows that had lost a link or a value
        self.later: set[int] = set()  # the rows that are left for another transaction

    def run(self, most_rows: int | None) -> None:
        """Without `most_rows`, it leaves nothing for later."""
        fates, was_asked = self._fates, False
        if most_rows and len(fates.put) > 2 * most_rows:
            rows = 0
            for group in fates.families():
                nodes = [node for family in group for node in family]
                self.later.update(nodes if rows >= most_rows else ())
                rows += len(nodes)
            fates.put -= self.later
        while fates.put:
            before = len(fates.put)
            try:
                undone = self._try(fates.put)
            except Inexact as inexact:
                fates.block(inexact.causes)
            except psycopg.Error as error:
                if not causes.is_a_rows_fault(error):
                    raise
                if not was_asked:
                    fates.block(causes.certain(self._staged, fates.put))
                if was_asked or len(fates.put) == before:
                    self._search(may_stop=bool(most_rows))
                if len(fates.put) == before:  # They fail only together.
                    fates.block(dict.fromkeys(fates.put, causes.of_error(error)))
                was_asked = True
            else:
                self.changed = set(undone.changed)
                fates.block({node: causes.gone(self._staged.part_of(node)) for node in undone.gone})
                return

    def _try(self, nodes: Collection[int]) -> Undone:
        staged, near = self._staged, dict[Part, str]()
        while True:
            watched = self._lessons.guard.around(
                staged.tx, [p.there.table.oid for p in staged.parts]
            )
            unwatched = nullcontext(Writes(Counter(), Counter()))
            with (
                suppress(OthersChanged),
                staged.tx.savepoint(),
                watched if self._is_guarded else unwatched as own,
            ):
                return Putting(staged, nodes, own, self._lessons, near).run()

    def _search(self, may_stop: bool) -> None:
        """Halves the families down to each that fails. All that it puts back is undone again."""
        fates, tx, groups = self._fates, self._staged.tx, list(self._fates.families())
        families = [family for group in groups for family in group]
        breaks = set(accumulate(map(len, groups)))
        for part in self._staged.parts:
            name = f"pgdrain_lines_{part.place}"
            tx.run(f"CREATE INDEX IF NOT EXISTS {name} ON {part.stage.name} ({LINE})")
        stop_at, blocked = time.monotonic() + _SECONDS_TO_SEARCH, len(fates.blocked)
        start, step = 0, max(len(families) // 2, 1)
        with tx.savepoint(undo=True):
            while start < len(families):
                is_late = time.monotonic() > stop_at and len(fates.blocked) > blocked
                if may_stop and is_late and start in breaks:
                    self.later.update(node for family in families[start:] for node in family)
                    fates.put -= self.later
                    return
                some = families[start : start + step]
                if self._passes(
                    [n for family in some for n in family if n in fates.put], len(some)
                ):
                    start, step = start + step, 2 * step
                elif len(some) == 1:
                    start += 1
                else:
                    step = len(some) // 2

    def _passes(self, nodes: list[int], families: int) -> bool:
        try:
            self._try(nodes)
        except Inexact as inexact:
            self._fates.block(inexact.causes)
            return False
        except psycopg.Error as error:
            if not causes.is_a_rows_fault(error):
                raise
            if families == 1:
                self._fates.block(dict.fromkeys(sorted(nodes), causes.of_error(error)))
            return False
        return True
