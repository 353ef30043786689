"""Creates again the partitions that a run dropped."""

import time
from contextlib import suppress
from typing import NamedTuple

import psycopg

from pgdrain.errors import Busy
from pgdrain.rows.shapes import Partition, Shape
from pgdrain.store import Database, Transaction, listed, literal, query, quoted, typed
from pgdrain.tables import catalog
from pgdrain.tables.names import short_name
from pgdrain.tasks.restore.plan import Key, Segment

_TRIES_FOR_A_LOCK = 20


class Parent(NamedTuple):
    owner: str  # as SQL
    column: str  # by which it is partitioned
    type: str
    has_default: bool


def bring_back(db: Database, segments: list[Segment], keys: tuple[Key, ...]) -> list[str]:
    """Returns their names. It leaves out one whose rows another partition now takes."""
    dropped = {e.shape.partition: e.shape for one in segments for e in one.entries}
    created = (_soon(db, was, shape, keys) for was, shape in dropped.items() if was)
    return list(filter(None, created))


def _soon(db: Database, was: Partition, shape: Shape, keys: tuple[Key, ...]) -> str | None:
    for _ in range(_TRIES_FOR_A_LOCK):  # The application queues behind each try.
        with suppress(psycopg.errors.LockNotAvailable), db.transaction(lock_timeout="100") as tx:
            # If that fails, each row either finds another partition or is blocked.
            with suppress(psycopg.ProgrammingError, psycopg.DataError), tx.savepoint():
                return _create(tx, was, shape, keys)
            return None
        time.sleep(0.5)
    raise Busy(f"another session holds a lock on {'.'.join(was.parent)}, which needs a partition")


def _create(tx: Transaction, was: Partition, shape: Shape, keys: tuple[Key, ...]) -> str | None:
    table = catalog.find_table(tx, *was.parent)
    if not (table and (above := parent(tx, table.oid))) or above.has_default:
        return None
    if keys and above.column in shape.key:
        times = listed(typed(key[shape.key.index(above.column)], above.type) for key in keys)
        lo, hi = (typed(value, above.type) for value in was.bounds)
        within = f"(at < {lo}) IS NOT TRUE AND (at >= {hi}) IS NOT TRUE"
        if not tx.run(f"SELECT FROM unnest(ARRAY[{times}]) at WHERE {within}"):
            return None
    schema, name = was.names
    name = short_name(f"{name}_restored") if catalog.find_table(tx, schema, name) else name
    ends = zip(was.bounds, ("MINVALUE", "MAXVALUE"), strict=True)
    lo, hi = (word if value is None else literal(value) for value, word in ends)
    tx.run(
        f"CREATE TABLE {quoted(schema, name)} PARTITION OF {table.label}"
        f" FOR VALUES FROM ({lo}) TO ({hi});"
        f" ALTER TABLE {quoted(schema, name)} OWNER TO {above.owner}"
    )
    return f"{schema}.{name}"


@query
def parent(tx: Transaction, oid: int) -> Parent | None:
    """None unless the table is partitioned by a column."""
