"""For `keep_last`: along an index such as (page_id, saved_at), one group after another.

A batch must find the Nth newest row of each group that it touches. In this order it touches few.
Small groups share a batch, and a large one is walked by its time.
"""

import itertools
from typing import TypedDict

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position, TablePlan
from pgdrain.rows.sample import Page, Sample
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.rows.walks.expiry import ExpiryWalk
from pgdrain.rows.walks.grouped import InOneGroup
from pgdrain.rows.walks.walk import Chunk, Walk
from pgdrain.store import Transaction

_FEW = 4  # Groups are named one by one if a chunk could hold this many times as many of them.


class _Place(TypedDict):
    group: Values | None  # All groups up to this one are done,
    after: Values | None  # but if this is set, that one is done only up to this time.


class _OverGroups(ExpiryWalk):
    """It counts live rows too. A search for old ones alone could pass any number of those."""

    @property
    def key(self) -> Key:
        return Key(self.target, self.plan.group)

    def scope(self, table: Table) -> list[str]:
        return [f"({self.key.names()}) IS NOT NULL"]

    def cost(self, page: Page) -> float:
        return float(page.rows)


class PerGroupWalk(Walk):
    uses_index = True
    position_type = _Place | None

    def __init__(self, target: Target, plan: TablePlan) -> None:
        super().__init__(target, plan)
        self._groups, self._is_sparse = _OverGroups(target, plan), True

    def note(self, rows: int, found: int) -> None:
        self._is_sparse = _FEW * found < rows

    def cost(self, page: Page) -> float:
        return self._groups.cost(page)

    def split(self, tx: Transaction, table: Table, sample: Sample, most: int) -> Bounds:
        cuts = [None, *self._groups.cuts(tx, table, sample, most), None]
        return list(itertools.pairwise(_Place(group=cut, after=None) for cut in cuts))

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        group, last = after["group"], hi and hi["group"]
        if after["after"] is None:
            ahead = self._groups.ahead(tx, table, self._groups.key.between(group, last), rows)
            if ahead is None or ahead.before:
                end = ahead.before if ahead else last
                condition = self._worth_a_look(
                    tx, table, self._groups.key.between(group, end), rows
                )
                return Chunk(condition, _Place(group=end, after=None), is_last=ahead is None)
            group = ahead.beyond
        inside = InOneGroup(self.target, self.plan, group)
        chunk = inside.chunk(tx, table, after["after"], None, rows, most)
        place = _Place(group=group, after=chunk.end)
        return Chunk(chunk.condition, place, chunk.is_last and group == last, chunk.tie)

    def _worth_a_look(self, tx: Transaction, table: Table, groups: str, rows: int) -> str:
        """After a first run, most groups have no more than N rows. Counting tells that cheaply."""
        newest, key = self.target.newest, self._groups.key
        if newest and newest.is_one_table and self._is_sparse:
            few = rows // (_FEW * (newest.rows + 1))
            counted = table.select(key.numbered(), groups)
            query = f"SELECT {key.numbered_as_text('each')} FROM ({counted}) each"
            query += f" GROUP BY {key.numbers('each')} HAVING count(*) > {newest.rows}"
            larger = tx.all(Values, f"{query} LIMIT {few + 1}")
            if len(larger) <= few:
                return key.among(larger) if larger else "false"
        return f"{groups} AND {self.target.old()}"

    def example(self) -> str:
        return self._groups.example()
