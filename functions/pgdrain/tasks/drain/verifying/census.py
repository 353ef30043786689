"""Counts a table's expired rows exactly, on some of its pages, by no index on their time."""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
import psycopg
from msgspec.structs import astuple

from pgdrain.rows.holds.bearing import Holds
from pgdrain.rows.keys import Named, between_ctids
from pgdrain.rows.selection import Selection, is_about_data
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, query

SLOTS_ON_A_PAGE = 2048  # No page has more rows, even at the largest block size.


class Count(msgspec.Struct, frozen=True):
    overdue: int = 0
    exempt: int = 0
    failing: int = 0  # rows for which the policy's `expression` raises an error
    misread: int = 0  # rows whose number is in another unit
    undecided: int = 0  # rows beyond `keep_last` that may or may not be overdue
    oldest: datetime | None = None  # of the overdue rows

    def __add__(self, other: "Count") -> "Count":
        *numbers, times = zip(astuple(self), astuple(other), strict=True)
        added: list[Any] = [*map(sum, numbers), min(filter(None, times), default=None)]
        return Count(*added)

    @property
    def is_clear(self) -> bool:
        return not (self.overdue or self.failing or self.misread or self.undecided)


class Surplus(NamedTuple):
    """How to judge the rows that `keep_last` does not keep now."""

    certain: Selection  # takes those that are overdue
    is_undecided: str  # for one of the others


@query
def moves(tx: Transaction, oids: list[int], between_tables: bool) -> int | None:
    """A number that grows when a row of these tables changes its page. None if it is not kept."""


@dataclass
class Census:
    """A place is a ctid as one number: its page times SLOTS_ON_A_PAGE, plus its item."""

    selection: Selection
    oldest: str  # SQL for the earliest time of some rows, as a timestamptz
    is_misread: str | None
    surplus: Surplus | None

    def between(self, tx: Transaction, table: Table, place: int, end: int) -> Count:
        rows = Named(between_ctids(divmod(place, SLOTS_ON_A_PAGE), divmod(end, SLOTS_ON_A_PAGE)))
        tx.set(enable_seqscan="off")
        exempt = _exempt(tx, table, rows, is_one_row=end - place == 1)
        return self._count(tx, table, rows) + Count(exempt=exempt)

    def at_once(self, tx: Transaction, table: Table) -> Count:
        """Counts all but the exempt rows of a whole table, through an index if there is one."""
        tx.set(enable_seqscan="off")
        # An index needs the bare expression, which may fail for a row that stays anyway.
        for rows in (table.target.old(), Named("true")):
            try:
                with tx.savepoint():
                    return self._count(tx, table, rows)
            except psycopg.Error as error:
                if not _is_faulty(table, error):
                    raise
        return Count(failing=1)

    def _count(self, tx: Transaction, table: Table, rows: str) -> Count:
        def among(condition: str) -> tuple[int, datetime | None]:
            query = table.select(f"count(*), {self.oldest} AS oldest", condition)
            return tx.all(tuple[int, datetime | None], query)[0]

        (overdue, oldest), undecided = among(expired := table.expired(rows)), 0
        if overdue and self.surplus:
            certain = replace(table, selection=self.surplus.certain).expired(rows)
            overdue, oldest = among(certain)
            undecided = _rows(
                tx, table, expired, f"({certain}) IS NOT TRUE", self.surplus.is_undecided
            )
        misread = self._misread(tx, table, rows)
        return Count(overdue, misread=misread, undecided=undecided, oldest=oldest)

    def _misread(self, tx: Transaction, table: Table, rows: str) -> int:
        if self.is_misread is None:
            return 0
        if isinstance(rows, Named):  # As in `Table.expired`, only these rows meet the expression.
            return _rows(tx, table, rows, table.only_for(rows, self.is_misread))
        return _rows(tx, table, *table.row_tests, f"({self.is_misread})")


def _exempt(tx: Transaction, table: Table, rows: Named, is_one_row: bool) -> int:
    if table.exempt:
        # An exempt row stays whatever its expression gives, so an error there is no fault.
        with suppress(*[psycopg.DataError, psycopg.ProgrammingError] * is_one_row), tx.savepoint():
            unexempted = replace(table, holds=Holds()).expired(rows)
            return _rows(tx, table, unexempted, f"({table.exempt})")
    return 0


def _is_faulty(table: Table, error: psycopg.Error) -> bool:
    return bool(table.target.expression) and is_about_data(error.sqlstate)


def _rows(tx: Transaction, table: Table, *conditions: str) -> int:
    return tx.all(int, table.select("count(*)", *conditions))[0]
