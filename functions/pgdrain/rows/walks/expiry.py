"""Ranges (lo, hi] over an index on the expiry column, so that only old rows are read."""

import itertools
from typing import NamedTuple

from psycopg import sql

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position
from pgdrain.rows.sample import Page, Sample
from pgdrain.rows.table import Table
from pgdrain.rows.walks.key import KeyWalk
from pgdrain.rows.walks.walk import Chunk
from pgdrain.store import Transaction


class Ahead(NamedTuple):
    beyond: Values  # the value of the first row past a batch
    before: Values | None  # the last value that is smaller


class ExpiryWalk(KeyWalk):
    """A key walk whose values repeat, and whose last range ends at the cutoff."""

    @property
    def key(self) -> Key:
        return Key(self.target, self.plan.expiry)

    def scope(self, table: Table) -> list[sql.Composable]:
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

    def ahead(self, tx: Transaction, table: Table, rest: sql.Composable, rows: int) -> Ahead | None:
        key, scope = self.key, [*self.scope(table), rest]
        beyond = sql.SQL(", ".join(f"pgdrain_beyond.k{n}" for n in range(len(key.columns))))
        indexed = sql.SQL(", ").join(key.indexed(column) for column in key.columns)
        smaller = sql.SQL("({}) < ({})").format(indexed, beyond)
        query = sql.SQL(
            "SELECT {} AS beyond,"
            " (SELECT {} FROM ({} ORDER BY {} LIMIT 1) pgdrain_before) AS before"
            " FROM ({} ORDER BY {} OFFSET {} LIMIT 1) pgdrain_beyond"
        ).format(
            key.numbered_as_text("pgdrain_beyond"),
            key.numbered_as_text("pgdrain_before"),
            table.select(key.numbered(), *scope, smaller),
            key.order(descending=True),
            table.select(key.numbered(), *scope),
            key.order(),
            rows,
        )
        return tx.one(Ahead, query)

    def _condition(self, table: Table, lo: Position, hi: Position) -> sql.Composed:
        return sql.SQL(" AND ").join([self.key.between(lo, hi), *self.scope(table)])
