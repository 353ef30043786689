"""Keyset ranges (lo, hi] over an index. A position is the index's values as text.

The key walk follows a unique index. The expiry walk follows the time's, and so reads only old rows.
"""

import itertools
from typing import Any, ClassVar, NamedTuple

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position
from pgdrain.rows.sample import Page, Sample, on_pages
from pgdrain.rows.table import Table
from pgdrain.rows.walks.walk import Chunk, Walk
from pgdrain.store import Transaction, listed


class KeyWalk(Walk):
    uses_index = True
    position_type: ClassVar[Any] = Values | None

    @property
    def key(self) -> Key:
        return Key(self.target, self.plan.key)

    def scope(self, table: Table) -> list[str]:
        """What narrows the part of the index that is walked."""
        return []

    def split(self, tx: Transaction, table: Table, sample: Sample, most: int) -> Bounds:
        last = self.nth(tx, table, 0, descending=True)
        if last is None:
            return []
        return list(itertools.pairwise([None, *self.cuts(tx, table, sample, most, last), last]))

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        end = self.nth(tx, table, rows - 1, self.key.between(after, hi)) or hi
        return Chunk(self._condition(table, after, end), end, end == hi)

    def chunks(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, count: int
    ) -> list[Chunk]:
        """A chunk ends at every nth row, and takes in that row's ties.

        So an end counts only if the next one differs, which shows that its ties are few.
        """
        key = self.key
        columns = f"{key.numbered()}, row_number() OVER (ORDER BY {key.order()} ROWS CURRENT ROW) n"
        ordered = table.select(columns, *self.scope(table), key.between(after, hi))
        ordered += f" ORDER BY {key.order()} LIMIT {rows * (count + 1)}"
        query = f"SELECT {key.numbered_as_text('each')} FROM ({ordered}) each"
        ends = tx.all(Values, f"{query} WHERE n % {rows} = 0 ORDER BY n")
        usable = itertools.takewhile(lambda two: two[0] != two[1], itertools.pairwise(ends))
        return [
            Chunk(self._condition(table, start, end), end, is_last=False)
            for start, end in itertools.pairwise([after, *(end for end, _ in usable)])
        ]

    def _condition(self, table: Table, lo: Position, hi: Position) -> str:
        return " AND ".join([self.key.between(lo, hi), *self.scope(table)])

    def example(self) -> str:
        return f"({self.key.names()}) > ($1) AND ({self.key.names()}) <= ($2)"

    def nth(
        self, tx: Transaction, table: Table, n: int, *where: str, descending: bool = False
    ) -> Values | None:
        """The key of the nth row. Callers count one batch from a checkpoint, so OFFSET is cheap."""
        row = self.nth_row(table, n, *where, descending=descending)
        return tx.one(Values, f"SELECT {self.key.numbered_as_text('nth')} FROM ({row}) nth")

    def nth_row(self, table: Table, n: int, *where: str, descending: bool = False) -> str:
        rows = table.select(self.key.numbered(), *self.scope(table), *where)
        return f"{rows} ORDER BY {self.key.order(descending=descending)} OFFSET {n} LIMIT 1"

    def cuts(
        self, tx: Transaction, table: Table, sample: Sample, most: int, last: Values | None = None
    ) -> list[Values]:
        """Keys that the table really holds, in order, at about equal steps of work."""
        costs = {page.page: cost for page in sample.pages if (cost := self.cost(page))}
        if most == 1 or not costs:
            return []
        below = [self.key.compare("<", last)] if last else []
        hidden = [f"({one}) IS TRUE" for one in [*self.scope(table), *below]]
        # The columns get names of our own: a user's may be called "page" or "key".
        columns = f"{self.key.as_text()}, {self.key.numbered()}"
        firsts = on_pages(table, list(costs), columns, *hidden, end="LIMIT 1")
        query = f"SELECT page, key FROM ({firsts}) sampled ORDER BY {self.key.numbers('sampled')}"
        rows = tx.all(tuple[int, Values], query)
        step, spent = sum(costs[page] for page, _ in rows) / most, 0.0
        cuts: list[Values] = []
        for page, key in rows:
            if spent >= step and key not in cuts[-1:]:
                cuts.append(key)
                spent = 0.0
            spent += costs[page]
        return cuts[: most - 1]


class Ahead(NamedTuple):
    beyond: Values  # the value of the first row past a batch
    before: Values | None  # the last value that is smaller


class ExpiryWalk(KeyWalk):
    """A key walk whose values repeat, and whose last range ends at the cutoff."""

    @property
    def key(self) -> Key:
        return Key(self.target, self.plan.expiry)

    def scope(self, table: Table) -> list[str]:
        return [self.target.old(), *(table.selection.narrowing() if self.plan.is_filtered else [])]

    def cost(self, page: Page) -> float:
        return float(page.expired if self.plan.is_filtered else page.old)

    def split(self, tx: Transaction, table: Table, sample: Sample, most: int) -> Bounds:
        return list(itertools.pairwise([None, *self.cuts(tx, table, sample, most), None]))

    def chunk(
        self, tx: Transaction, table: Table, after: Position, hi: Position, rows: int, most: int
    ) -> Chunk:
        ahead = self.ahead(tx, table, self.key.between(after, hi), rows)
        if ahead is None:
            return Chunk(self._condition(table, after, hi), hi, is_last=True)
        # Stop short of that value: a b-tree cannot seek within ties, so they go together.
        tied = self.key.compare("=", ahead.beyond)
        is_crowded = not ahead.before and self.nth(tx, table, most, tied)
        end = ahead.before or ahead.beyond
        return Chunk(
            self._condition(table, after, end), end, end == hi, end[0] if is_crowded else None
        )

    def ahead(self, tx: Transaction, table: Table, rest: str, rows: int) -> Ahead | None:
        key = self.key
        smaller = f"({listed(key.indexed())}) < ({key.numbers('pgdrain_beyond')})"
        before = self.nth_row(table, 0, rest, smaller, descending=True)
        return tx.one(
            Ahead,
            f"SELECT {key.numbered_as_text('pgdrain_beyond')} AS beyond, (SELECT"
            f" {key.numbered_as_text('pgdrain_before')} FROM ({before}) pgdrain_before)"
            f" AS before FROM ({self.nth_row(table, rows, rest)}) pgdrain_beyond",
        )
