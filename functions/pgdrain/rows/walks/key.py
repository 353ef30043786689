"""Keyset ranges (lo, hi] over a unique index. A position is the key's values as text."""

import itertools
from typing import Any, ClassVar, NamedTuple

from psycopg import sql

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position
from pgdrain.rows.sample import ON_PAGE, Sample, on_each_page
from pgdrain.rows.table import Table
from pgdrain.rows.walks.walk import Chunk, Walk
from pgdrain.store import Transaction


class _FirstKey(NamedTuple):
    page: int
    key: Values


class KeyWalk(Walk):
    uses_index = True
    position_type: ClassVar[Any] = Values | None

    @property
    def key(self) -> Key:
        return Key(self.target, self.plan.key)

    def scope(self, table: Table) -> list[sql.Composable]:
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
        return Chunk(self.key.between(after, end), end, end == hi)

    def example(self) -> sql.Composable:
        return sql.SQL("({0}) > ($1) AND ({0}) <= ($2)").format(self.key.names())

    def nth(
        self,
        tx: Transaction,
        table: Table,
        n: int,
        *where: sql.Composable,
        descending: bool = False,
    ) -> Values | None:
        """The key of the nth row. Callers count one batch from a checkpoint, so OFFSET is cheap."""
        return tx.one(
            Values,
            sql.SQL("SELECT {} FROM ({} ORDER BY {} OFFSET {} LIMIT 1) nth").format(
                self.key.numbered_as_text("nth"),
                table.select(self.key.numbered(), *self.scope(table), *where),
                self.key.order(descending=descending),
                n,
            ),
        )

    def cuts(
        self, tx: Transaction, table: Table, sample: Sample, most: int, last: Values | None = None
    ) -> list[Values]:
        """Keys that the table really holds, in order, at about equal steps of work."""
        if most == 1:
            return []
        costs = {page.page: self.cost(page) for page in sample.pages}
        below = [self.key.compare("<", last)] if last else []
        hidden = [sql.SQL("({}) IS TRUE").format(one) for one in [*self.scope(table), *below]]
        # The columns get names of our own: a user's may be called "page" or "key".
        columns = sql.SQL(", ").join([self.key.as_text(), self.key.numbered()])
        first = table.select(columns, ON_PAGE, *hidden) + sql.SQL(" LIMIT 1")
        order = sql.SQL(", ").join(sql.Identifier(f"k{n}") for n in range(len(self.key.columns)))
        rows = tx.all(
            _FirstKey,
            sql.SQL("SELECT page, key FROM ({}) sampled ORDER BY {}").format(
                on_each_page(list(costs), first), order
            ),
        )
        step, spent = sum(costs[row.page] for row in rows) / most, 0.0
        cuts: list[Values] = []
        for row in rows:
            if spent >= step and row.key not in cuts[-1:]:
                cuts.append(row.key)
                spent = 0.0
            spent += costs[row.page]
        return cuts[: most - 1]
