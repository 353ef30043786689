"""Chooses how to walk one table, from its indexes and a sample."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import psycopg

from pgdrain.rows.indexes import Indexes, Other
from pgdrain.rows.keys import Columns, Key
from pgdrain.rows.plan import Bounds, WalkName
from pgdrain.rows.sample import Sample
from pgdrain.rows.table import Table
from pgdrain.rows.target import Newest
from pgdrain.rows.walks.groups import ranges_of_groups
from pgdrain.store import Transaction

_FEW_ROWS = 0.025  # Up to this share of scattered rows, the index beats reading every page.
_FEW_PAGES = 1 / 3
_SEARCH_SECONDS = 10  # for one search of an index. After that, the table is read page by page.
_MOST_BYTES_THROUGH_BRIN = 4 * 2**30
_LEAST_STRETCH = 32  # pages
_MOVES_ROWS = "this policy's deletes may update its other rows"
T = TypeVar("T")


class Choice(NamedTuple):
    walk: WalkName
    why: str
    expiry: Columns = ()
    other: Other | None = None  # the index, if it does not simply start with the expiry column
    is_filtered: bool = False
    group: Columns = ()
    bounds: Bounds | None = None  # if choosing has already found the ranges


@dataclass
class Chooser:
    tx: Transaction
    table: Table
    sample: Sample
    indexes: Indexes
    most_ranges: int
    rows_in_a_range: int
    has_a_btree: bool = False  # that leads to the expired rows, whether or not it is chosen
    _ruled_out: dict[str, str] = field(default_factory=dict)  # why, by the index's name

    def choose(self, asked: str, may_use_expiry: bool) -> Choice:
        if asked in ("key", "pages") and asked in self.indexes.walks:
            self.has_a_btree = any(self._expiry_walks())
            return Choice("key" if asked == "key" else "pages", "the policy asks for it")
        why = ""
        for choice, is_better in self._expiry_walks() if may_use_expiry else ():
            self.has_a_btree = True
            if asked == "expiry":
                return choice._replace(why="the policy asks for it")
            if asked == "auto" and is_better:
                return choice._replace(why=f"{choice.why}, so the index beats reading every page")
            why = f"{choice.why}, so reading them in order beats the index"
        if asked == "key":
            return Choice("pages", "this table has no index that the key walk can use")
        if (brin := self.indexes.brin) and may_use_expiry and asked == "auto":
            if (bounds := self._through_brin()) is not None:
                return Choice("pages", f"{brin}, a BRIN, shows which pages to read", bounds=bounds)
            why = f"{brin}, a BRIN, cannot narrow the search enough"
        return Choice("pages", why or self._why_no_index())

    def _why_no_index(self) -> str:
        if not (self.indexes.others and self.table.is_read_alone):
            return "it has no index that leads to the expired rows"
        other = self.indexes.others[0]
        why = (
            "it is partial, and `where` does not imply its condition"
            if other.is_partial
            else "it starts with columns that `where` does not fix"
        )
        return f"{other.name} cannot be used: {self._ruled_out.get(other.name, why)}"

    def _expiry_walks(self) -> Iterator[tuple[Choice, bool]]:
        """Each way through an index, and whether it beats reading every page."""
        if not self.table.is_read_alone:
            return
        if newest := self.table.target.newest:
            yield from self._group_by_group(newest)
        if self.indexes.expiry:
            why, is_better = self._spread("old")
            yield Choice("expiry", why, self.indexes.expiry), is_better
        if self.table.selection.narrowing() or self.table.target.expression:
            for other in filter(self._serves_the_filters, self.indexes.others):
                why, is_better = self._spread("expired", other)
                yield Choice("expiry", why, other.expiry, other, is_filtered=True), is_better
        if self.indexes.expiry or newest:
            return
        for other in self.indexes.others:
            if not other.group:
                continue
            if isinstance(bounds := self._groups(other), str):
                self._ruled_out[other.name] = bounds
            else:
                why, is_better = self._spread("old", other, visits=len(bounds))
                choice = Choice("expiry", why, other.expiry, other, False, other.group, bounds)
                yield choice, is_better

    def _group_by_group(self, newest: Newest) -> Iterator[tuple[Choice, bool]]:
        """In any other order, a batch may read N entries of the index for each of its rows."""
        table, target = self.table, self.table.target
        if not (other := next((one for one in self.indexes.others if one.group), None)):
            return
        nullable = [target.qualified(one.column) for one in newest.per if one.may_be_null]
        has_null = f"({' OR '.join(f'{name} IS NULL' for name in nullable)})"
        if target.moves_rows:
            self._ruled_out[other.name] = _MOVES_ROWS
        elif nullable and self._search(lambda: table.has_row(self.tx, has_null, target.old())) != 0:
            self._ruled_out[other.name] = "an old row may have NULL in a column of `per`"
        else:
            why = f"{other.name} holds each group's rows together"
            is_better = self.sample.count("old") * newest.rows > self.sample.count("rows")
            why += "" if is_better else ", but few rows are old"
            yield Choice("expiry", why, other.expiry, other, group=other.group), is_better

    def _spread(self, what: str, other: Other | None = None, visits: int = 1) -> tuple[str, bool]:
        """`visits` is how many times the walk may come to each page."""
        sample = self.sample
        rows = sample.count(what) / max(sample.count("rows"), 1)
        pages = sum(getattr(page, what) > 0 for page in sample.pages) / max(len(sample.pages), 1)
        found = f"{rows:.1%} of its rows are {what}, on {pages:.0%} of its pages"
        is_better = rows <= _FEW_ROWS or pages * visits <= _FEW_PAGES
        if other:
            joint = "and" if is_better else "but"
            found = f"{other.name} leads to its expired rows, {joint} {found}"
        return found, is_better

    def _serves_the_filters(self, other: Other) -> bool:
        """Whether Postgres would read the expired rows in order from this index."""
        table, order = self.table, Key(self.table.target, other.expiry).order()
        rows = table.select("", table.target.old(), *table.selection.narrowing())
        query = f"{rows} ORDER BY {order} LIMIT 1"
        node = self._search(lambda: self.tx.explain(query), enable_sort="off") or {}
        while node.get("Node Type") in ("Limit", "Nested Loop", "Result"):
            below = node.get("Plans", [])
            node = next((one for one in below if one["Parent Relationship"] == "Outer"), {})
        return node.get("Index Name") == other.name and "Index Cond" in node

    def _groups(self, other: Other) -> Bounds | str:
        if self.table.target.moves_rows:  # A row may change its group.
            return _MOVES_ROWS
        group, expiry = Key(self.table.target, other.group), Key(self.table.target, other.expiry)
        found = self._search(lambda: ranges_of_groups(self.tx, self.table, group, expiry))
        return f"searching it took over {_SEARCH_SECONDS} seconds" if found is None else found

    def _through_brin(self) -> Bounds | None:
        """Reads the old rows once through the index, to learn which stretches of pages hold any."""
        sample, old = self.sample, [page for page in self.sample.pages if page.old]
        share = len(old) / max(len(sample.pages), 1)
        lie_together = 2 * sum(page.old for page in old) >= sum(page.rows for page in old)
        size = share * sample.table_pages * sample.page_bytes
        if share > _FEW_PAGES or size > _MOST_BYTES_THROUGH_BRIN or not lie_together:
            return None
        if self.table.target.moves_rows:
            return None
        pages = max(_LEAST_STRETCH, -(-sample.table_pages // self.most_ranges))
        columns = f"(ctid::text::point)[0]::bigint / {pages} AS stretch, count(*)"
        query = f"{self.table.select(columns, self.table.target.old())} GROUP BY 1 ORDER BY 1"
        found = self._search(lambda: self.tx.all(tuple[int, int], query), enable_indexscan="off")
        return None if found is None else self._joined(found, pages)

    def _joined(self, stretches: list[tuple[int, int]], pages: int) -> Bounds:
        """Neighbouring stretches make one range, until that has enough rows."""
        totals = itertools.accumulate(rows for _, rows in stretches)
        ranges = itertools.groupby(
            zip(itertools.count(), (number for number, _ in stretches), totals),
            key=lambda one: (one[1] - one[0], one[2] // self.rows_in_a_range),
        )
        numbers = [[number for _, number, _ in some] for _, some in ranges]
        return [([some[0] * pages, 0], [(some[-1] + 1) * pages, 0]) for some in numbers]

    def _search(self, read: Callable[[], T], **settings: str) -> T | None:
        with suppress(psycopg.errors.QueryCanceled), self.tx.limited(_SEARCH_SECONDS):
            self.tx.set(enable_seqscan="off", **settings)
            return read()
        return None
