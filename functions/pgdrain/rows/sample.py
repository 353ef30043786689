"""Counts rows on a sample of a table's pages, because its statistics may be missing or stale."""

import random
import time
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
import psycopg

from pgdrain.rows import placeholders
from pgdrain.rows.keys import at_ctids
from pgdrain.rows.table import Table
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, enclosed, listed, literal, typed
from pgdrain.store.database import on_one_line
from pgdrain.tables import catalog

_TOO_FEW_ROWS = 1000
_MOST_TRIED = 50_000  # rows of one table, against the filters
_MOST_RANKED = 5000  # the same under `keep_last`, where each may take a search of its own
_SECONDS_FOR_EACH_TABLE = 0.02
# What trying a policy on some rows may raise, because an `expression` can fail for one of them.
HELD_FROM_ROWS = 10_000  # `hold_above` weighs only the tables that have more.
SLOW_OR_FAULTY = (psycopg.errors.QueryCanceled, psycopg.DataError, psycopg.ProgrammingError)
_MOST_PAGES_TRIED_BY_ROW = 32  # Each of their rows takes a statement of its own.
# `plan` needs no control schema, so this is no function. A setting carries its result out.
_TRY_EACH = """
declare
    one tid; found_rows int; good text[] := '{{}}'; failed int := 0; said text;
begin
    for one in execute {} loop
        begin
            execute {} using one;
            get diagnostics found_rows = row_count;
            if found_rows > 0 then good := good || one::text; end if;
        exception when data_exception or cardinality_violation or plpgsql_error then
            failed := failed + 1; said := coalesce(said, sqlerrm);
        end;
    end loop;
    perform pg_catalog.set_config(
        'pgdrain.tried', pg_catalog.json_build_array(good, failed, said)::text, true);
end"""
_RESULT = "SELECT pg_catalog.current_setting('pgdrain.tried')::json"


class Page(NamedTuple):
    """One page's counts of rows."""

    page: int
    rows: int
    old: int
    expired: float  # old, and let through by the filters
    times: int  # whose column holds a time at all
    early: int  # of those, the ones before 1980
    far: int  # and the ones 200 years after the cutoff
    ancient: int = 0  # whose timestamp or date lies before 1980
    stored: int = 0  # the bytes of the old rows' large values, if the table has much in TOAST
    finer: int = 0  # whose number would be a time from 1980 to 2100 in a finer unit


@dataclass(frozen=True)
class Sample:
    table_pages: int
    page_bytes: int
    pages: list[Page]
    is_exact: bool = True  # the filters were tried on every old row of these pages
    is_upper_bound: bool = False  # they were tried on none, so each old row counts as expired
    failing_rows: int = 0  # of the whole table, for which the policy's `expression` raises an error
    error: str = ""  # one of those errors

    def count(self, what: str) -> float:
        return float(sum(getattr(page, what) for page in self.pages))

    def estimate(self, what: str) -> int:
        return round(self.count(what) * self.table_pages / max(len(self.pages), 1))

    @property
    def is_whole(self) -> bool:
        return len(self.pages) == self.table_pages

    @property
    def rows_per_page(self) -> int:
        return max([1, *(page.rows for page in self.pages)])

    @property
    def row_bytes(self) -> int:
        stored = self.count("stored") / max(self.count("old"), 1)
        return max(self.page_bytes // self.rows_per_page, round(stored))


@dataclass
class TimeBudget:
    """The time that the tables of one plan may spend on filters, which can be very slow."""

    seconds: float = 1.5


def take(tx: Transaction, table: Table, most_pages: int, size: catalog.Size) -> Sample:
    """Counts every old row as expired. `apply_filters` corrects that."""
    total = size.pages
    sample = Sample(total, size.page_bytes, count_on(tx, table, spread(total, most_pages)))
    if not sample.is_whole and sample.count("rows") < min(_TOO_FEW_ROWS, most_pages):
        # A bloated table may keep all of its rows on a few pages.
        return Sample(total, size.page_bytes, count_on(tx, table, spread(total, 16 * most_pages)))
    return sample


def apply_filters(tx: Transaction, table: Table, sample: Sample, budget: TimeBudget) -> Sample:
    """Tries the filters on the sample's old rows, or on as many of them as there is time for."""
    if not (table.selection.filters or table.exempt) or not sample.count("old"):
        return sample
    old = _old_rows(tx, table, [page.page for page in sample.pages if page.old])
    budget.seconds = max(budget.seconds, 0) + _SECONDS_FOR_EACH_TABLE
    most = min(len(old), _MOST_RANKED if table.target.newest else _MOST_TRIED)
    for count in dict.fromkeys([most, min(most, 1000), min(most, 30)]):
        tried = {ctid: page for page, ctid in random.Random(0).sample(old, count)}
        if (found := _let_through(tx, table, list(tried), budget)) is None:
            continue
        if count == len(old):
            by_page = Counter(tried[ctid] for ctid in found)
            return replace(
                sample, pages=[p._replace(expired=by_page[p.page]) for p in sample.pages]
            )
        pages = [p._replace(expired=p.old * len(found) / count) for p in sample.pages]
        return replace(sample, pages=pages, is_exact=False)
    return replace(sample, is_exact=False, is_upper_bound=True)


def _let_through(
    tx: Transaction, table: Table, ctids: list[str], budget: TimeBudget
) -> list[str] | None:
    """The rows that the filters let through. None if half of the budget is not enough."""
    # In one WHERE clause, as in the DELETE, so that Postgres can make a subquery a join.
    query = table.select("ctid::text AS ctid", table.expired(at_ctids(ctids)))
    started = time.monotonic()
    try:
        with tx.limited(max(budget.seconds / 2, _SECONDS_FOR_EACH_TABLE)):
            return tx.all(str, query)
    except psycopg.errors.QueryCanceled:
        return None
    finally:
        budget.seconds -= time.monotonic() - started


def some_expired(tx: Transaction, table: Table, most: int) -> list[str]:
    """The ctids of up to `most` expired rows, from all over the table."""
    old = _old_rows(tx, table, pages_of(tx, table, 4 * most))
    tried = [ctid for _, ctid in random.Random(0).sample(old, min(len(old), 10 * most))]
    found = tx.all(str, table.select("ctid::text", table.expired(at_ctids(tried))))
    return random.Random(0).sample(found, min(len(found), most))


def _old_rows(tx: Transaction, table: Table, pages: list[int]) -> list[tuple[int, str]]:
    return tx.all(tuple[int, str], on_pages(table, pages, "ctid::text", table.selection.old()))


def on_pages(table: Table, pages: list[int], columns: str, *conditions: str, end: str = "") -> str:
    """A query that selects from each page in turn, with the page's number as its first column.

    OFFSET 0 keeps Postgres from making it a join, which would read the whole table.
    """
    query = table.select(columns, "ctid >= pgdrain_lo AND ctid < pgdrain_hi", *conditions)
    los, his = (literal([f"({page + step},0)" for page in pages]) for step in (0, 1))
    return (
        "SELECT pgdrain_page.number AS page, found.* FROM ROWS FROM"
        f" (pg_catalog.unnest({literal(pages)}::int8[]), pg_catalog.unnest({los}::tid[]),"
        f" pg_catalog.unnest({his}::tid[])) AS pgdrain_page (number, pgdrain_lo, pgdrain_hi),"
        f" LATERAL ({query} {end} OFFSET 0) found"
    )


def pages_of(tx: Transaction, table: Table, most: int) -> list[int]:
    return spread(catalog.size(tx, table.oid).pages, most)


def spread(total: int, most: int) -> list[int]:
    """One page from each of `most` equal stretches, the same ones each time."""
    if total <= most:
        return list(range(total))
    chance = random.Random(total)
    return [chance.randrange(total * i // most, total * (i + 1) // most) for i in range(most)]


def count_on(tx: Transaction, table: Table, pages: list[int]) -> list[Page]:
    stored = f"coalesce(sum({table.stored_bytes()}) FILTER (WHERE {table.target.old()}), 0)::bigint"
    columns = f"{_counts(table.target)}, {stored if table.toasted else 0} AS stored"
    return tx.all(Page, on_pages(table, pages, columns)) if pages else []


@lru_cache(maxsize=1)
def _counts(target: Target) -> str:
    """The same for every partition of a run."""
    counted = {"rows": "true", "old": target.old(), "expired": target.old()}
    counted |= dict.fromkeys(("early", "ancient", "finer"), "false")
    time, bound = target.time, typed(target.bound, target.bound_type)
    if target.floor is None:
        counted["times"], ahead = f"isfinite({time})", f"{bound} + interval '200 years'"
        counted["ancient"] = f"({time} < {placeholders.NO_TIME_BEFORE}) IS TRUE"
        if target.counts_from_1970 and not target.expires_placeholders:
            counted["early"] = f"{time} > {placeholders.ALL_BEFORE} AND {counted['ancient']}"
            counted["finer"] = f"{time} > '10001-01-01' AND isfinite({time})"
    else:
        floor = typed(target.floor, target.bound_type)  # It is ten years.
        counted["times"], ahead = f"{time} > 0", f"{bound} + 20.0 * {floor}"
        counted["early"] = f"{time} > 0 AND {time} < {floor}"
        finer = (f"{time} BETWEEN 1e{n} * {floor} AND 13e{n} * {floor}" for n in (3, 6, 9))
        counted["finer"] = " OR ".join(finer)
    counted["far"] = f"{counted['times']} AND {time} > {ahead}"
    return listed(f'count(*) FILTER (WHERE {test}) AS "{name}"' for name, test in counted.items())


def take_despite_errors(tx: Transaction, table: Table, size: catalog.Size) -> Sample:
    """For an `expression` that fails for some rows. Those, and filtered ones, are not old here."""
    pages, target = spread(size.pages, _MOST_PAGES_TRIED_BY_ROW), table.target
    each = f"SELECT ctid FROM ({on_pages(table, pages, 'ctid')}) sampled"
    one = table.select(target.time, "ctid = $1", *table.row_tests)
    tx.run_with_next(f"DO {literal(_TRY_EACH.format(literal(each), literal(one)))}")
    good, failed, said = tx.all(list[Any], _RESULT)[0]
    guarded = f"CASE WHEN {at_ctids(good)} THEN {enclosed(target.expression or '')} END"
    selection = replace(table.selection, target=msgspec.structs.replace(target, expression=guarded))
    counted = count_on(tx, replace(table, selection=selection), pages)
    failing = round(failed * size.pages / max(len(pages), 1))
    return Sample(
        size.pages, size.page_bytes, counted, False, failing_rows=failing, error=on_one_line(said)
    )
