"""Counts a table's expired rows exactly, on some of its pages, by no index on their time.

Some rows are neither overdue nor in order. One of those is enough to prove nothing.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import psycopg
from msgspec.structs import astuple

from pgdrain.config import Policy
from pgdrain.errors import count
from pgdrain.rows.filters.keep_last import KeepLast
from pgdrain.rows.holds.bearing import Holds
from pgdrain.rows.keys import Named, between_ctids
from pgdrain.rows.selection import Selection, is_about_data
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, enclosed, query, typed
from pgdrain.tasks.drain.planning.preflight import Checked
from pgdrain.tasks.drain.planning.times import PER_SECOND, YEAR_1980, boundary

SLOTS_ON_A_PAGE = 2048  # No page has more rows, even at the largest block size.
_MOST_FOR_A_FLAG = 10_000  # Even a count of days since 1970 is larger.


class Basis(msgspec.Struct, frozen=True):
    cutoff: datetime
    slot: datetime  # of a run that would have this cutoff
    run_id: int | None = None  # the run whose cutoff it is
    max_behind: int | float | None = None  # in seconds, if that has set the cutoff
    # Under `keep_last`, rows that were written from this transaction on came after the last run.
    first_xid: str | None = None
    # That run had this policy and this cutoff, and took every row that was surplus then.
    was_clean: bool = False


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
def moves(tx: Transaction, oids: list[int]) -> int | None:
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
                if not (table.target.expression and is_about_data(error.sqlstate)):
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


def _rows(tx: Transaction, table: Table, *conditions: str) -> int:
    return tx.all(int, table.select("count(*)", *conditions))[0]


def misread(policy: Policy, target: Target, basis: Basis) -> str | None:
    """True for a number that is no time in `column_unit`, but would be one in another unit.

    The usual ways to write "never", such as 0 and the year 9999, are no time in any unit.
    """
    if policy.column_unit is None:
        return None
    own, soon = PER_SECOND[policy.column_unit], (basis.slot + timedelta(days=366)).timestamp()
    spans = [(_MOST_FOR_A_FLAG, YEAR_1980 * own)]
    spans += [
        (YEAR_1980 * n, min(int(soon) * n, 2**63 - 1)) for n in PER_SECOND.values() if n > own
    ]
    ends = ([typed(str(end), target.bound_type) for end in span] for span in spans)
    return " OR ".join(f"({target.time} >= {lo} AND {target.time} < {hi})" for lo, hi in ends)


def surplus(policy: Policy, checked: Checked, basis: Basis) -> Surplus | None:
    """Under `keep_last`, a row that came after the run does not make one that it kept overdue.

    Such a row has a time after the slot, and was written after the run began. But so was a row
    with a time in the future that has been updated since. Only the run's record tells the two
    apart: if it left no surplus row, one that has not changed since was then among the newest.
    """
    target, selection = checked.target, Selection.of(policy, checked.target)
    if not (target.newest and basis.first_xid):
        return None
    # A row has only the low 32 bits of its transaction's id.
    xmin, first = target.qualified("xmin"), int(basis.first_xid)
    is_written_since = (
        f"(({xmin}::text::bigint - {first}) & 4294967295) < (SELECT pg_catalog.pg_snapshot_xmax("
        f"pg_catalog.pg_current_snapshot())::text::bigint - {first})"
    )
    slot = boundary(policy, target.type, basis.slot)
    counts = f"({target.time} < {typed(slot.bound, slot.type)} OR NOT {is_written_since})"
    if where := policy.where and enclosed(policy.where):
        # The first may lead to a partial index. CASE keeps an expression from the other rows.
        counts = f"{where} AND CASE WHEN {where} THEN {counts} END"
    filters = (KeepLast(counts) if isinstance(f, KeepLast) else f for f in selection.filters)
    certain = replace(selection, filters=tuple(filters))
    is_known = basis.was_clean and not (checked.where_reads or checked.expression_reads)
    return Surplus(certain, is_written_since if is_known else "true")


def in_words(policy: Policy, target: Target, found: Count) -> list[str]:
    said = []
    if found.misread:
        said.append(
            f'Read as "{policy.column_unit}", {target.time_label} lies before 1980 or thousands of '
            f"years ahead in {count(found.misread, 'row')}, which no run would take. Correct "
            "column_unit or those rows, or leave them out with `where`."
        )
    if found.undecided:
        said.append(
            f"`keep_last` no longer keeps {count(found.undecided, 'row')}, and pgdrain cannot tell "
            "whether that was so at the last run. Run the policy, and verify again."
        )
    return said


def moved(target: Target) -> str:
    return (
        f"Rows of {target.label} may have been updated during the count, which can hide one, and "
        f"the table is too large to search in one snapshot. Index {target.time_label}, or verify "
        "while nothing updates the table."
    )
