"""A few rows with the time that the policy reads in each, so that a wrong unit is seen early."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import msgspec
import psycopg
from psycopg import sql

from pgdrain.config import Policy
from pgdrain.rows import sample
from pgdrain.rows.keys import Columns, Key, Values, at_ctids
from pgdrain.rows.sample import ON_PAGE
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, brief
from pgdrain.tables import catalog
from pgdrain.tasks.drain.planning.boundary import PER_SECOND

_ROWS = 5
_SECONDS_FOR_EACH = 1
_SECONDS_FOR_FILTERS = 0.2


class Example(msgspec.Struct):
    key: dict[str, str]
    value: str | None = None
    time: str | None = None  # None if the value is NULL, or a number that is no time
    is_old: bool = False
    error: str | None = None
    is_kept: bool = False  # although it is old, by `where`, `keep_last` or an exemption


class _Place(NamedTuple):
    ctid: str
    key: Values


class _Value(NamedTuple):
    value: str | None
    is_old: bool


def take(tx: Transaction, policy: Policy, table: Table, key: Columns) -> Iterator[Example]:
    pages = sample.spread(catalog.size(tx, table.oid).pages, 4 * _ROWS)
    columns = sql.SQL("ctid::text AS ctid, {}").format(Key(table.target, key).as_text())
    places = tx.all(_Place, sample.on_each_page(pages, table.select(columns, ON_PAGE)))
    time, old = table.target.time, table.selection.old()
    wanted = sql.SQL("{}::text AS value, {} AS is_old").format(time, old)
    for n in sorted({n * (len(places) - 1) // (_ROWS - 1) for n in range(_ROWS) if places}):
        named = dict(zip((column.name for column in key), places[n].key, strict=True))
        try:
            with tx.limited(_SECONDS_FOR_EACH):
                row = tx.one(_Value, table.select(wanted, at_ctids([places[n].ctid])))
        except (psycopg.DataError, psycopg.ProgrammingError, psycopg.errors.QueryCanceled) as error:
            yield Example(named, error=brief(error))
            continue
        if row:
            shown = row.value and _time(policy, row.value)
            is_kept = row.is_old and _is_kept(tx, table, places[n].ctid)
            yield Example(named, row.value, shown, row.is_old, is_kept=is_kept)


def _is_kept(tx: Transaction, table: Table, ctid: str) -> bool:
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS_FOR_FILTERS):
        return not tx.run(table.select(sql.SQL(""), table.expired(at_ctids([ctid]))))
    return False


def _time(policy: Policy, value: str) -> str | None:
    if not policy.column_unit:
        return value
    try:
        seconds = timedelta(seconds=float(value) / PER_SECOND[policy.column_unit])
        return (datetime(1970, 1, 1, tzinfo=UTC) + seconds).strftime("%Y-%m-%d %H:%M:%S+00")
    except (OverflowError, ValueError):
        return None
