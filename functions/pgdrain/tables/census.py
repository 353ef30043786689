"""Counts a table's expired rows exactly, a few pages at a time, and by no index on their time."""

import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import msgspec
import psycopg
from psycopg import sql

from pgdrain.store import Transaction
from pgdrain.tables.holds.bearing import Holds
from pgdrain.tables.keys import Named
from pgdrain.tables.predicate import is_about_data
from pgdrain.tables.table import Table

SLOTS_ON_A_PAGE = 2048  # No page has more rows, even at the largest block size.
_FIRST_SLOTS, _MOST_SLOTS = 16 * SLOTS_ON_A_PAGE, 8192 * SLOTS_ON_A_PAGE
_TARGET_SECONDS = 0.1


class Count(msgspec.Struct, frozen=True):
    overdue: int = 0
    exempt: int = 0
    failing: int = 0  # rows for which the policy's `expression` raises an error
    oldest: datetime | None = None  # of the overdue rows


class _Found(NamedTuple):
    rows: int
    oldest: datetime | None


def total(counts: Iterable[Count]) -> Count:
    counts = list(counts)
    return Count(
        overdue=sum(one.overdue for one in counts),
        exempt=sum(one.exempt for one in counts),
        failing=sum(one.failing for one in counts),
        oldest=min((one.oldest for one in counts if one.oldest), default=None),
    )


class Census:
    """A place is a ctid as one number: its page times SLOTS_ON_A_PAGE, plus its item."""

    def __init__(self, as_instant: str) -> None:
        """`as_instant` is SQL that makes a timestamptz of the time `{}`."""
        self._as_instant, self._slots = as_instant, _FIRST_SLOTS

    def step(self, tx: Transaction, table: Table, place: int, end: int) -> tuple[int, Count]:
        """Counts some rows from `place` on, and returns where it stopped."""
        stop, started = min(place + self._slots, end), time.monotonic()
        rows = Named(
            [sql.SQL("ctid >= {}::tid AND ctid < {}::tid").format(*map(_tid, (place, stop)))]
        )
        tx.set(enable_seqscan="off")
        try:
            with tx.savepoint():
                count = self._count(tx, table, rows, is_one_row=stop - place == 1)
        except psycopg.Error as error:
            is_faulty = table.target.expression and is_about_data(error.sqlstate)
            if stop - place == 1 and is_faulty:
                return stop, Count(failing=1)
            if stop - place == 1 or not (
                is_faulty or isinstance(error, psycopg.errors.QueryCanceled)
            ):
                raise
            self._slots = max((stop - place) // 8, 1)
            return place, Count()
        # Only a batch that takes twice its time shrinks: under `keep_last`, much is a fixed cost.
        room = _TARGET_SECONDS / (time.monotonic() - started)
        if not 0.5 < room < 1:
            least = min(self._slots, SLOTS_ON_A_PAGE)
            self._slots = int(min(max(self._slots * min(room, 4), least), _MOST_SLOTS))
        return stop, count

    def _count(self, tx: Transaction, table: Table, rows: Named, is_one_row: bool) -> Count:
        oldest = sql.SQL(self._as_instant).format(sql.SQL("min({})").format(table.target.time))
        columns = sql.SQL("count(*) AS rows, {} AS oldest").format(oldest)
        (found,) = tx.all(_Found, table.select(columns, table.expired(rows)))
        exempt = 0
        if table.exempt:
            # An exempt row stays whatever its expression gives, so an error there is no fault.
            with (
                suppress(*[psycopg.DataError, psycopg.ProgrammingError] * is_one_row),
                tx.savepoint(),
            ):
                unexempted = replace(table, holds=Holds()).expired(rows)
                spared = sql.SQL("({})").format(table.exempt)
                (exempt,) = tx.all(int, table.select(sql.SQL("count(*)"), unexempted, spared))
        return Count(found.rows, exempt, 0, found.oldest)


def _tid(place: int) -> str:
    return "({},{})".format(*divmod(place, SLOTS_ON_A_PAGE))
