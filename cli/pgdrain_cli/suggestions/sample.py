"""Reads a few thousand rows from all over a table."""

from typing import NamedTuple

import psycopg

from pgdrain.store import Database, Transaction, listed
from pgdrain.tasks.drain.planning.times import TIMES
from pgdrain_cli.suggestions.schema import NUMBERS, Column, Table

_BYTES = 512 * 1024
_MOST_ROWS = 20_000
_FIRST_ROWS = 1000


class Sample(NamedTuple):
    """Empty if the table is, or if it is locked, or if this role may not read it."""

    rows: int = 0
    table_rows: int = 0  # estimated
    columns: dict[str, tuple[str | None, ...]] | None = None  # A time is in seconds since 1970.

    def values(self, column: Column) -> list[str]:
        return list(self.by_row(column).values())

    def by_row(self, column: Column) -> dict[int, str]:
        cells = (self.columns or {}).get(column.name, ())
        return {row: cell for row, cell in enumerate(cells) if cell is not None}


def take(db: Database, table: Table, columns: list[Column]) -> Sample:
    share = min(_BYTES / max(table.bytes, 1), 1.0)
    spread = f"TABLESAMPLE SYSTEM ({100 * share}) REPEATABLE (0) LIMIT {_MOST_ROWS}"
    try:
        with db.transaction(read_only=True, lock_timeout="'500ms'", statement_timeout="'5s'") as tx:
            rows = _read(tx, table, columns, spread)
            table_rows = round(len(rows) / share)
            if not rows and share < 1:  # A bloated table may keep all of its rows on a few pages.
                rows = _read(tx, table, columns, f"LIMIT {_FIRST_ROWS}")
    except psycopg.Error:
        return Sample()
    by_name = dict(zip((one.name for one in columns), zip(*rows, strict=True), strict=False))
    return Sample(len(rows), max(table_rows, len(rows)), by_name)


def is_all_null(db: Database, table: Table, column: Column) -> bool:
    """Looks beyond the sample. False if the table is too big to tell."""
    query = f"SELECT NOT EXISTS (SELECT FROM {table.label} WHERE {column.quoted} IS NOT NULL)"
    try:
        with db.transaction(read_only=True, lock_timeout="'500ms'", statement_timeout="'2s'") as tx:
            return bool(tx.one(bool, query))
    except psycopg.Error:
        return False


def _read(
    tx: Transaction, table: Table, columns: list[Column], which: str
) -> list[list[str | None]]:
    cells = listed(map(_as_text, columns))
    return tx.all(list[str | None], f"SELECT ARRAY[{cells}]::text[] FROM {table.label} {which}")


def _as_text(column: Column) -> str:
    name = column.quoted
    if column.type in TIMES:
        return f"extract(epoch FROM {name})::text"
    return f"{name}::text" if column.type in NUMBERS else f"left({name}::text, 100)"
