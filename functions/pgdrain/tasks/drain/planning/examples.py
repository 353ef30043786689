"""A few rows with the time that the policy reads in each, so that a wrong unit is seen early."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from pgdrain.config import Policy
from pgdrain.rows import sample
from pgdrain.rows.keys import Columns, Key, Values, at_ctids
from pgdrain.rows.table import Table
from pgdrain.store import Transaction, brief
from pgdrain.tasks.drain.planning.times import PER_SECOND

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


def take(tx: Transaction, policy: Policy, table: Table, key: Columns) -> Iterator[Example]:
    columns = f"ctid::text, {Key(table.target, key).as_text()}"
    query = sample.on_pages(table, sample.pages_of(tx, table, 4 * _ROWS), columns)
    places = tx.all(tuple[int, str, Values], query)
    wanted = f"{table.target.time}::text AS value, {table.selection.old()} AS is_old"
    for n in sorted({n * (len(places) - 1) // (_ROWS - 1) for n in range(_ROWS) if places}):
        _, ctid, values = places[n]
        named = dict(zip((column.name for column in key), values, strict=True))
        try:
            with tx.limited(_SECONDS_FOR_EACH):
                rows = tx.all(tuple[str | None, bool], table.select(wanted, at_ctids([ctid])))
        except sample.SLOW_OR_FAULTY as error:
            yield Example(named, error=brief(error))
            continue
        for value, is_old in rows:
            is_kept = is_old and _is_kept(tx, table, ctid)
            yield Example(named, value, value and _time(policy, value), is_old, is_kept=is_kept)


def _is_kept(tx: Transaction, table: Table, ctid: str) -> bool:
    with suppress(*sample.SLOW_OR_FAULTY), tx.limited(_SECONDS_FOR_FILTERS):
        return not table.has_row(tx, table.expired(at_ctids([ctid])))
    return False


def _time(policy: Policy, value: str) -> str | None:
    if not policy.column_unit:
        return value
    try:
        seconds = timedelta(seconds=float(value) / PER_SECOND[policy.column_unit])
        return (datetime(1970, 1, 1, tzinfo=UTC) + seconds).strftime("%Y-%m-%d %H:%M:%S+00")
    except (OverflowError, ValueError):
        return None
