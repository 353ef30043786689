"""The signs that a table's rows last, and the signs that they only record what happened."""

from collections.abc import Iterator
from dataclasses import dataclass

from pgdrain_cli.suggestions import expiry, times, words
from pgdrain_cli.suggestions.sample import Sample
from pgdrain_cli.suggestions.schema import TEXTS, Column, Schema, Table
from pgdrain_cli.suggestions.times import Meaning, Time

_MANY_ROWS = 1000
_MANY_TIMES_LARGER = 20
_MANY_REFERRERS = 3


def named(table: Table, key: str) -> list[Column]:
    """The columns that are on one of the lists in words.toml."""
    return [one for one in table.columns if words.bare(one.name) in words.listed("columns", key)]


@dataclass(frozen=True)
class Evidence:
    schema: Schema
    table: Table
    kind: words.Kind
    sample: Sample
    times: list[Time]  # the best first
    is_work: bool

    def of_lasting(self) -> Iterator[str]:
        """Each is a clause that starts in lower case. One is enough to pass the table over."""
        table, is_unknown = self.table, self.kind in (words.Kind.UNKNOWN, words.Kind.PART)
        if self.kind in (words.Kind.LOG, words.Kind.BUSINESS):
            return
        is_short_lived = words.has_word(words.Kind.SHORT_LIVED, table.name)
        if is_short_lived and self.times[0].meaning is Meaning.EXPIRY:
            return
        for column in named(table, "lasting"):
            yield f"it has the column {column.quoted}"
        naming = named(table, "naming")
        for column in naming:
            values = self.sample.values(column)
            # Without values to go by, a log may have one such column, as the name of an event.
            is_own = len(set(values)) > self.sample.rows / 2
            is_own |= not values and (is_unknown or len(naming) > 1)
            if (column.name,) in table.unique_keys or (is_own and column.type in TEXTS):
                yield f"each row has its own {column.quoted}"
        if is_unknown:
            yield from self._of_keys()
            yield from self._of_referrers()
            touched = expiry.first(self.times, Meaning.TOUCHED)
            is_dated_by_itself = self.is_work or self.times[0].meaning is Meaning.EXPIRY
            is_edited = touched and expiry.is_edited(self.times[0], touched, self.sample)
            if touched and is_edited and not is_dated_by_itself:
                yield f"{touched.column.quoted} shows that its rows are edited"

    def of_a_log(self) -> Iterator[str]:
        """Each is a clause that starts in lower case. A policy needs one."""
        best = self.times[0]
        if self.kind in (words.Kind.LOG, words.Kind.LIKELY_LOG):
            yield "its name is that of a log"
        if self.is_work:
            yield "its rows are pieces of work that finish"
        if self.kind is words.Kind.BUSINESS:
            yield "its name is that of dated business records"
        if best.meaning is Meaning.EXPIRY:
            yield "its rows have an expiry time"
        if best.meaning is Meaning.PARTITION_KEY:
            yield "it is partitioned by time"
        if len(typical := named(self.table, "log")) > 1:
            yield f"it has a log's columns ({', '.join(one.quoted for one in typical[:3])})"
        if best.meaning is Meaning.HAPPENED:
            yield f"{best.column.quoted} says when something happened"
        if self.sample.table_rows >= _MANY_ROWS and best.is_spread:
            how = "in the order of their times" if best.is_in_order else "at many different times"
            yield f"its rows are many, and were added {how}"
        if best.meaning is Meaning.CREATED and not self.table.unique_keys:
            yield "it has no key by which a row could be looked up"

    def _of_keys(self) -> Iterator[str]:
        pointers = {name for key in self.schema.keys_from[self.table.oid] for name in key.columns}
        for key in filter(None, self.table.unique_keys):
            if set(key) <= pointers:
                yield "its rows extend or link the rows of other tables"
            elif len(key) == 1 and self._is_a_name(self.table.column(key[0])):
                yield f"each row has its own {self.table.column(key[0]).quoted}"

    def _is_a_name(self, column: Column) -> bool:
        """Whether a unique column holds text that people chose, and not a generated id."""
        is_id = words.bare(column.name).endswith(("id", "key", "token", "hash", "ref"))
        return column.type in TEXTS and not is_id and self.times[0].meaning is not Meaning.EXPIRY

    def _of_referrers(self) -> Iterator[str]:
        table, keys = self.table, self.schema.keys_into[self.table.oid]
        others = {k.child: self.schema.tables[k.child] for k in keys if k.child != table.oid}
        for other in others.values():
            kind = words.kind_of(other.name)
            if kind is words.Kind.PART:
                continue
            if times.is_dated(other) and kind is not words.Kind.LASTING:
                yield f"the dated rows of {other.label} refer to it"
            elif other.bytes > _MANY_TIMES_LARGER * max(table.bytes, 8192):
                yield f"the far larger {other.label} refers to it"
        if len(others) >= _MANY_REFERRERS:
            yield f"{len(others)} tables refer to it"
