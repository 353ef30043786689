"""Searches the tables and their copies, for some parents at a time.

One query finds their children if it can do so quickly. Otherwise the table is read page by page.
"""

import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import psycopg

from pgdrain.engine.batches.batcher import Batch, Rejected
from pgdrain.engine.batches.halving import Halving, Part
from pgdrain.engine.batches.hold_guard import Guard
from pgdrain.engine.batches.sizing import TARGET_SECONDS
from pgdrain.store import Transaction, query
from pgdrain.tasks.erase.causes import in_words
from pgdrain.tasks.erase.search import Found, Obstacle, Purpose, Search, parents
from pgdrain.tasks.erase.search.histories import Histories
from pgdrain.tasks.erase.search.statements import Statements
from pgdrain.tasks.erase.tree import Fate

MOST_PARENTS = 10_000
MOST_ROWS = 100_000  # that one query may find
_FIRST_PAGES = 256
_MOST_IN_A_BATCH = 5000
_SECONDS_TO_SAVE = 0.25


class _Row(NamedTuple):
    relid: int
    tid: str
    parent: int


class Tables:
    def __init__(self, search: Search, purpose: Purpose) -> None:
        self._search, self._purpose, self._batcher = search, purpose, search.batcher
        self._guard, self._histories = Guard(), Histories(search.tree)
        self._saved_at = time.monotonic()

    def search(self) -> bool:
        """Follows each way from the parents that it has not yet been followed from, if any."""
        search, had_parents = self._search, False
        for sql in self._each_way():
            name = f"{zlib.crc32(f'{sql.step.name} {sql.way.name} {sql.place.label}'.encode()):08x}"
            after, last, page = search.progress.cursors.get(name, (0, 0, 0))
            while ids := search.parents([sql.way.parent], after, MOST_PARENTS, last):
                had_parents = True
                try:
                    self._follow(sql, ids, name, after, page if last else None)
                except (
                    psycopg.DataError
                ) as error:  # Some row makes an `on` or an `expression` fail.
                    said = f"{sql.place.label} cannot be searched. {in_words(error)}"
                    self._purpose.cannot_reach(search.requests, sql.place.label, said)
                after, last, page = search.progress.cursors[name] = ids[-1], 0, 0
            if last:  # Those parents' requests have left the run.
                search.progress.cursors[name], had_parents = (after, 0, 0), True
        return had_parents

    def _each_way(self) -> Iterator[Statements]:
        search, purpose = self._search, self._purpose
        for step in search.tree.steps if purpose.acts else search.tree.from_the_top:
            for place in search.tree.places(step):
                for way in place.ways(step) if purpose.wants(step, place) else ():
                    sql = Statements(search, purpose, step, way, place, search.exempt(step, place))
                    if sql.is_needed:
                        yield sql

    def _follow(
        self, sql: Statements, ids: list[int], name: str, after: int, page: int | None
    ) -> None:
        while page is None and (rows := self._find(sql, ids, None)) is not None:
            if not self._judge(sql, rows):
                return
        page, count, end = page or 0, _FIRST_PAGES, self._search.db.read(pages, sql.place.oid)
        while page < end and self._search.requests:
            self._search.progress.cursors[name] = after, ids[-1], page
            started = time.monotonic()
            rows = self._find(sql, ids, range(page, page + count))
            room = TARGET_SECONDS / (time.monotonic() - started)
            if rows is None:
                count = max(count // 8, 1)
            elif not self._judge(sql, rows):
                page, count = page + count, max(int(count * min(room, 4)), _FIRST_PAGES // 8)

    def _find(self, sql: Statements, ids: list[int], pages: range | None) -> list[_Row] | None:
        """None if that takes too long, or finds too many."""
        is_least = pages is not None and len(pages) == 1

        def work(batch: Batch) -> list[tuple[int, str, int, int]]:
            found = batch.tx.all(tuple[int, str, int, int], sql.find(ids, pages, MOST_ROWS + 1))
            if time.monotonic() > self._saved_at + _SECONDS_TO_SAVE:
                self._saved_at = time.monotonic()
                self._search.save(batch)
            return found

        try:
            rows = self._batcher.attempt(work)
        except Rejected as rejected:
            if rejected.is_timeout and not is_least:
                return None
            raise self._batcher.give_up(rejected) from None
        if len(rows) > MOST_ROWS and not is_least:
            return None
        # One parent is enough for each request, and a person's own row is noted more than once.
        once = {(relid, tid, request): _Row(relid, tid, id) for relid, tid, request, id in rows}
        return sorted(once.values(), key=lambda row: (row.relid, row.parent))

    def _judge(self, sql: Statements, rows: list[_Row]) -> bool:
        """Says whether rows that had to wait for others of these may be free now."""
        (judging := _Judging(sql, self._guard, self._histories)).through(rows)
        return judging.has_done and judging.has_left


class _Judging(Halving[Batch, _Row]):
    def __init__(self, sql: Statements, guard: Guard, histories: Histories) -> None:
        super().__init__(sql.search.batcher)
        self._sql, self._search, self._guard = sql, sql.search, guard
        self._histories = histories
        self.has_done = self.has_left = False

    def fitting(self, items: object, start: int) -> int:
        return min(self.size.rows, self.size.most_changed, _MOST_IN_A_BATCH)

    def act(self, batch: Batch, part: Part[_Row]) -> None:
        sql, tx = self._sql, batch.tx
        if sql.purpose.acts:
            found = self._change(tx, part.items)
        else:
            found = self._search.judge(tx, sql.judge(part.items), sql.notes_parents)
        done = _done(found)
        sql.purpose.take(tx, sql.step, sql.place, found)
        self._search.save(batch, done)
        self.has_done |= bool(done)
        self.has_left |= any(one.obstacle == Obstacle.LATER for one in found)

    def _change(self, tx: Transaction, rows: Sequence[_Row]) -> list[Found]:
        sql, step = self._sql, self._sql.step
        if step.sets_off_triggers:
            self._search.check_early(tx, sql.judge(rows[:1]))
        holds = self._guard.around(tx, step.table.tree) if self._search.has_holds else nullcontext()
        with self._histories.around(tx, step), holds as own:
            found = self._search.judge(tx, sql.judge(rows), sql.notes_parents)
            if done := _done(found):  # COMMIT would run them outside statement_timeout.
                tx.run_with_next("SET CONSTRAINTS ALL IMMEDIATE")
            if own:
                (own.deleted if step.fate is Fate.DELETED else own.updated)[sql.place.oid] += done
        return found

    def try_part(self, part: Part[_Row]) -> Sequence[Part[_Row]]:
        return super().try_part(part) if self._search.requests else []

    def blame(self, item: _Row, rejected: Rejected) -> None:
        requests = self._search.db.read(parents.requests, [item.parent])
        self._sql.purpose.reject(requests, self._sql.place, rejected)


def _done(found: list[Found]) -> int:
    return len({one.row for one in found if one.is_done})


@query
def pages(tx: Transaction, oid: int) -> int:
    """Of the largest among a table and those under it."""
