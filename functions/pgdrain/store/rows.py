"""Turns a query's result into typed rows."""

from datetime import UTC, datetime
from enum import EnumType
from functools import cache
from typing import Any, TypeVar, cast, get_origin, get_type_hints

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.rows import DictRow, dict_row

T = TypeVar("T")
Cursor = psycopg.ClientCursor[DictRow]
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9998, 1, 1, tzinfo=UTC)


class _ClampedTime(Loader):
    """Postgres has times that Python lacks, such as infinity. One must not fail a whole query.

    Every transaction asks for ISO, whatever style the session reports once it has ended.
    """

    def load(self, data: Buffer) -> datetime:
        text = bytes(data).decode()
        try:
            return min(max(datetime.fromisoformat(text), _EARLIEST), _LATEST)
        except ValueError:
            return _EARLIEST if text == "-infinity" or text.endswith("BC") else _LATEST


def cursor(connection: psycopg.Connection[Any]) -> Cursor:
    """It quotes parameters itself, which lets one message hold several statements."""
    made = psycopg.ClientCursor(connection, row_factory=dict_row)
    made.adapters.register_loader("timestamptz", _ClampedTime)
    return made


def read(result: Cursor, kind: type[T]) -> list[T]:
    """A named tuple or struct takes the columns that it names, and any other type the first."""
    if get_origin(kind) is tuple:
        return [cast(T, tuple(row.values())) for row in result.fetchall()]
    if not (fields := fields_of(cast(Any, kind))):
        return [next(iter(row.values())) for row in result.fetchall()]
    return [
        kind(*(t(row[name]) if isinstance(t, EnumType) else row[name] for name, t in fields))
        for row in result.fetchall()
    ]


@cache
def fields_of(kind: Any) -> list[tuple[str, Any]]:
    return list(get_type_hints(kind).items()) if hasattr(kind, "__match_args__") else []
