"""Ranges (lo, hi] over an index on the expiry column, so that only old rows are read."""

import itertools
from typing import NamedTuple

from pgdrain.rows.keys import Key, Values
from pgdrain.rows.plan import Bounds, Position
from pgdrain.rows.sample import Page, Sample
from pgdrain.rows.table import Table
from pgdrain.rows.walks.key import KeyWalk
from pgdrain.rows.walks.walk import Chunk
from pgdrain.store import Transaction, listed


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

    def _condition(self, table: Table, lo: Position, hi: Position) -> str:
        return " AND ".join([self.key.between(lo, hi), *self.scope(table)])
