"""The walks along an index that has other columns before the time, as (tenant, created_at) has."""

import itertools
from dataclasses import replace
from typing import TypedDict

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position, TablePlan
from pgdrain.rows.sample import Page, Sample
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.rows.walks.key import ExpiryWalk
from pgdrain.rows.walks.walk import Chunk, Walk
from pgdrain.store import Transaction

MOST_GROUPS = 1000
_FEW = 4  # Groups are named one by one if a chunk could hold this many times as many of them.


class _InGroup(TypedDict):
    group: str
    after: Values | None


class _OneGroupWalk(ExpiryWalk):
    def __init__(self, target: Target, plan: TablePlan, group: Values) -> None:
        super().__init__(target, plan)
        self._in_group = Key(target, plan.group).compare("=", group)

    def scope(self, table: Table) -> list[str]:
        return [self._in_group, *super().scope(table)]


class GroupedExpiryWalk(ExpiryWalk):
    """One range for each value of the index's first column."""

    position_type = _InGroup

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        inside = _OneGroupWalk(self.target, self.plan, [after["group"]])
        chunk = inside.chunk(tx, table, after["after"], None, rows, most)
        return replace(chunk, end=_InGroup(group=after["group"], after=chunk.end))

    def chunks(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, count: int
    ) -> list[Chunk]:
        inside = _OneGroupWalk(self.target, self.plan, [after["group"]])
        found = inside.chunks(tx, table, after["after"], None, rows, count)
        return [replace(one, end=_InGroup(group=after["group"], after=one.end)) for one in found]

    def example(self) -> str:
        return f"{Key(self.target, self.plan.group).names()} = $3 AND {super().example()}"


def ranges_of_groups(tx: Transaction, table: Table, group: Key, expiry: Key) -> Bounds | str:
    """Hops from value to value of the index's first column, or says why that would not do."""
    name, column, old = group.columns[0].name, group.indexed()[0], table.target.old()
    if table.has_row(tx, f"{column} IS NULL", old):
        return f"an old row has NULL in {name}"  # Postgres would sort those for each batch.

    def first(test: str, order: Key, *more: str) -> str:
        return (
            f"({table.select(column, f'{column} {test}', *more)} ORDER BY {order.order()} LIMIT 1)"
        )

    query = f"""WITH RECURSIVE pgdrain_groups (value) AS ({first("IS NOT NULL", group)} UNION ALL
        SELECT {first("> pgdrain_groups.value", group)} FROM pgdrain_groups WHERE value IS NOT NULL)
        SELECT value::text, {first("= pgdrain_groups.value", expiry, old)} IS NOT NULL AS has_old
        FROM pgdrain_groups WHERE value IS NOT NULL LIMIT {MOST_GROUPS + 1}"""
    if len(groups := tx.all(tuple[str, bool], query)) > MOST_GROUPS:
        return f"{name} has over {MOST_GROUPS:,} values"
    places = [_InGroup(group=value, after=None) for value, has_old in groups if has_old]
    return [(place, place) for place in places]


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
    """For `keep_last`, one group after another. Small groups share a batch.

    A batch must find the Nth newest row of each group that it touches. In this order it touches
    few. A large group is walked by its time.
    """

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
        inside = _OneGroupWalk(self.target, self.plan, group)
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
