"""The deleted rows that are in no file yet. A segment is the batches that are written together."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import msgspec

from pgdrain.store import Json, Transaction, query


class New(NamedTuple):
    shape: Json
    rows: int
    data: bytes | bytearray


class Entry(NamedTuple):
    batch: int
    place: int
    shape: str  # as JSON
    rows: int
    bytes: int


def add(tx: Transaction, run_id: int, tables: Sequence[New]) -> None:
    """The data goes as a binary parameter, which costs neither side any quoting."""
    each = (
        (place, msgspec.json.encode(one.shape).decode(), one.rows, one.data)
        for place, one in enumerate(tables)
    )
    tx.connection.execute(
        "with batch as (select nextval('pgdrain.spool_batches'))"
        " insert into pgdrain.spool (run_id, batch, place, shape, rows, data)"
        " select %s, (table batch), place, shape::jsonb, rows, data from (values "
        + ", ".join(["(%s, %s::text, %s, %b)"] * len(tables))
        + ") given (place, shape, rows, data)",
        [run_id, *chain.from_iterable(each)],
    )


def read(tx: Transaction, run_id: int, segment: int) -> Iterator[tuple[int, int, bytes]]:
    """Each entry's batch, place and data, in order, with one at a time in memory."""
    return tx.connection.cursor(binary=True).stream(
        "select batch, place, data from pgdrain.spool where run_id = %s and segment = %s"
        " order by batch, place",
        [run_id, segment],
    )


@query
def unwritten_segment(tx: Transaction, run_id: int) -> int | None: ...
@query
def entries(
    tx: Transaction, run_id: int, segment: int | None, after: int = 0, most: int | None = None
) -> list[Entry]:
    """Without `segment`, those of the next `most` batches that are in none."""


@query
def unassigned(tx: Transaction, run_id: int) -> tuple[int, int, int]:
    """Of the batches that are in no segment: how many, their bytes, and their first tables."""


@query
def make_segment(tx: Transaction, run_id: int, batches: list[int]) -> int: ...
@query
def forget_segment(tx: Transaction, run_id: int, segment: int) -> None: ...
