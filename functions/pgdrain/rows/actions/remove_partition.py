"""Detaches or drops a partition whose every row has expired."""

from collections.abc import Iterator

from psycopg import errors

from pgdrain.control.tally import NOTHING, Tally
from pgdrain.rows import copies, placeholders
from pgdrain.rows.actions.delete import Delete
from pgdrain.rows.actions.sinks import Sink
from pgdrain.rows.family import Family
from pgdrain.rows.partitions import Age, ages_of, bounds_of
from pgdrain.rows.shapes import Partition
from pgdrain.rows.table import Table, locate_all, members_of
from pgdrain.store import Transaction, quoted
from pgdrain.tables import catalog

_SECONDS_TO_SEARCH = 15  # in a partition to detach, which cannot go by rows instead
_TOO_LARGE = "it is too large to be searched at once for rows that must stay"


class Stays(Exception):
    """The partition cannot go whole, for this reason."""


class BoundsChanged(Exception):
    """The partition may now hold live rows."""


class RemovePartition(Delete):
    """It locks its table as a delete does. It counts no rows, because it reads none."""

    def __init__(self, drops: bool, max_lock_wait: float = 0, sink: Sink | None = None) -> None:
        super().__init__(sink if drops else None)
        self._drops, self._max_lock_wait = drops, max_lock_wait

    def statements(self, parent: str, partition: str) -> list[str]:
        detach = f"ALTER TABLE {parent} DETACH PARTITION {partition}"
        return [detach, f"DROP TABLE {partition}"] if self._drops else [detach]

    def run(self, tx: Transaction, table: Table, statement: str, most: int) -> Tally:
        # The batch's lock on the partition keeps its bound and its parent as they are now.
        found = catalog.partition(tx, table.oid, table.target.column)
        age = ages_of(tx, table.target, {table.oid: found.bound}).get(table.oid)
        if not (found.split_by_expiry and age and age.all_expired):
            raise BoundsChanged
        parent = quoted(found.parent_schema, found.parent_name)
        if self.sink and tx.connection.info.parameter_status("server_encoding") == "SQL_ASCII":
            raise Stays("in SQL_ASCII, a row may have bytes that cannot be archived")
        if why := _why_it_stays(tx, table, age, parent, self._drops, self._max_lock_wait):
            raise Stays(why)
        detach, *drop = self.statements(parent, table.name)
        tx.run(detach)
        with tx.savepoint(undo=bool(self.sink)):  # For a sink, this only shows that it will work.
            for text in drop:
                tx.run(text)
        if self.sink:
            names = found.parent_schema, found.parent_name
            self.sink.keep_table(tx, table, Partition(table.names, names, bounds_of(found.bound)))
        if not self._drops:
            copies.note(tx, table.oid, table.target.oid)
        return NOTHING


def _why_it_stays(
    tx: Transaction, table: Table, age: Age, parent: str, drop: bool, briefly: float
) -> str | None:
    """Searches for a row that must stay. If it finds none, nobody can add one until the commit.

    The first search holds up no other session. The second does, so it gets only `briefly` seconds.
    """
    if not (searches := list(_searches(tx, table, age))):
        return None

    def search(seconds: float) -> str | None:
        with tx.limited(seconds):
            return next((why for query, why in searches if tx.run(query)), None)

    try:
        if why := search(briefly if drop else _SECONDS_TO_SEARCH):
            return why
    except errors.QueryCanceled:
        if not drop:
            raise
        return _TOO_LARGE
    try:
        with tx.savepoint():  # An error frees the locks.
            tx.run(f"LOCK ONLY {parent}, {table.name} IN ACCESS EXCLUSIVE MODE")
            if why := search(briefly):
                raise Stays(why)
    except Stays as stays:
        return str(stays)
    except errors.QueryCanceled:
        return _TOO_LARGE if drop else None  # A detached partition keeps all of its rows.
    return None


def _searches(tx: Transaction, table: Table, age: Age) -> Iterator[tuple[str, str]]:
    members = members_of(tx, table.oid, table.target.column)
    leaves = locate_all(tx, table.selection, [one.oid for one in members if one.kind == "r"])
    for leaf in filter(None, leaves):
        # Only its own rows count: Postgres removes no partition that another table's rows refer to.
        is_held = leaf.holds.condition(Family(), leaf.oid, quoted(table.target.name))
        tests = {"it holds an exempt row": f"({is_held})"} if is_held else {}
        if age.may_have_placeholders:
            tests['it holds a time that means "never"'] = placeholders.is_one(table.target.time)
        for why, test in tests.items():
            yield leaf.select("", test) + " LIMIT 1", why
