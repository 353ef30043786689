"""Checks that a restore can be done, before it changes anything, and then makes room for it."""

import time
from collections.abc import Iterator
from contextlib import suppress

import psycopg
from msgspec.structs import replace

from pgdrain.archive.fit import Mismatch
from pgdrain.errors import BadArgument, Busy, MissingPrivilege, first_few
from pgdrain.rows.shapes import Partition, Shape
from pgdrain.store import Database, Transaction, brief, listed, literal, quoted, typed
from pgdrain.tables import catalog
from pgdrain.tasks.restore import destination, plain_tables, restores
from pgdrain.tasks.restore.destination import OR_INTO, CannotRestore, Destination
from pgdrain.tasks.restore.plan import Entry, Key, Restore, Segment

_TRIES_FOR_A_LOCK = 20


def prepare(
    db: Database, spec: Restore, segments: list[Segment], path: str
) -> tuple[Restore, list[Segment], list[str]]:
    """Returns the restore with its keys as Postgres prints them, the segments with their tables
    under --into, and the columns that have a new type."""
    if spec.keys:
        _require_joins(segments)
    if spec.into is not None:
        shapes = dict.fromkeys(entry.shape for one in segments for entry in one.entries)
        names = plain_tables.make(db, spec.into, shapes, any(one.tenant for one in segments))

        def named(entry: Entry) -> Entry:
            return replace(entry, into=names[plain_tables.source_of(entry.shape)])

        segments = [replace(one, entries=tuple(map(named, one.entries))) for one in segments]
    # Among several runs, only one that has a key must fit. Its range tells, when it comes to it.
    checks = _Checks(spec, must_fit=not spec.keys or len(spec.sources) == 1)
    for source, entry in {
        e.shape: (one.source, e) for one in segments for e in one.entries
    }.values():
        with db.transaction(search_path=path) as tx:  # One for each, or the locks would not fit.
            checks.look_at(tx, entry, is_first=source == 0)
    checks.conclude(db)
    return replace(spec, keys=checks.keys or spec.keys), segments, list(checks.retyped)


def _require_joins(segments: list[Segment]) -> None:
    for segment in segments:
        joined = {join.table for join in segment.joins}
        for shape in (entry.shape for entry in segment.entries):
            if not (shape.is_own or shape.parents or shape.names in joined):
                raise CannotRestore(
                    f"--key: only the policy's `on` tells which rows of {shape.label} belong to "
                    "the key. Apply the policy here, or restore everything with --into SCHEMA."
                )


class _Checks:
    def __init__(self, spec: Restore, must_fit: bool) -> None:
        self._spec, self._must_fit = spec, must_fit
        self._missing: list[Shape] = []
        self._mismatches: list[Mismatch] = []
        self._grants: dict[str, None] = {}
        self._used: set[str] = set()
        self._empty: set[str] = set()
        self.retyped: dict[str, None] = {}
        self.keys: tuple[Key, ...] = ()

    def look_at(self, tx: Transaction, entry: Entry, is_first: bool) -> None:
        try:
            there = destination.find(tx, entry, self._spec)
        except destination.NoTable:
            self._missing += [entry.shape] if is_first or self._spec.keys else []
            return
        self._mismatches += there.fit.mismatches if self._must_fit and is_first else []
        self._used |= there.fit.used
        self.retyped |= dict.fromkeys(there.fit.retyped)
        if grants := list(_grants(there)):
            self._grants |= dict.fromkeys(grants)
        elif not tx.run(f"SELECT FROM {there.only} LIMIT 1"):
            self._empty.add(there.record)
        key = there.live(entry.shape.key) if entry.shape.is_own else None
        if key and not self.keys and all(len(key) == len(one) for one in self._spec.keys):
            self.keys = tuple(dict.fromkeys(_as_printed(tx, there, k) for k in self._spec.keys))

    def conclude(self, db: Database) -> None:
        if self._missing:
            names = first_few(list(dict.fromkeys(one.label for one in self._missing)), 20)
            each = ", restore each other schema with --schema NAME" * self._is_of_tenants()
            raise CannotRestore(
                f"There is no table {names} to restore into. Create it{each}, or {OR_INTO}."
            )
        choices = self._spec.choices
        for flag, given in (
            ("--map", choices.maps),
            ("--skip", choices.skips),
            ("--label", choices.labels),
        ):
            if unused := [one for one in given if one not in self._used and not self._spec.into]:
                said = f"{flag}: {unused[0]} fits no table."
                cure = (
                    "Write TABLE and OLD or COLUMN as the archive has them, and NEW as it is now."
                )
                raise BadArgument(f"{said} {cure}")
        if self._mismatches:
            raise destination.changed_since(self._mismatches)
        with db.transaction() as tx:
            if grants := [*filter(None, [destination.missing_temporary_grant(tx)]), *self._grants]:
                said = f"The role {tx.role} may not put these rows back. Have an administrator run:"
                raise MissingPrivilege(said, sql=" ".join(grants))
            for record in self._empty:
                restores.forget_rows(tx, record)

    def _is_of_tenants(self) -> bool:
        return self._spec.schema is None and any(one.is_own for one in self._missing)


def _grants(there: Destination) -> Iterator[str]:
    lacking = ["SELECT"] * ("SELECT" not in there.table.privileges)
    if there.changed:
        names = listed(quoted(one.name) for one in there.written if not one.may_update)
        lacking += [f"UPDATE ({names})"] * bool(names)
    elif not there.shape.changed or there.fit.columns.keys() > {
        c.name for c in there.shape.columns
    }:
        lacking += ["INSERT"] * (not all(one.may_insert for one in there.written))
    yield from there.table.grants(listed(lacking))


def _as_printed(tx: Transaction, there: Destination, key: Key) -> Key:
    columns = (there.fit.columns[name] for name in there.shape.key)
    values = (f"{typed(value, c.bare)}::text" for value, c in zip(key, columns, strict=True))
    try:
        return tuple(tx.one(list[str], f"SELECT ARRAY[{listed(values)}]") or [])
    except psycopg.DataError as error:
        raise BadArgument(f"--key: {brief(error)} Correct it.") from None


def bring_back_partitions(db: Database, segments: list[Segment]) -> list[str]:
    """Creates those that the run dropped, unless another now takes their rows. Returns them."""
    dropped = dict.fromkeys(e.shape.partition for one in segments for e in one.entries)
    return [".".join(one.names) for one in dropped if one and _bring_back(db, one)]


def _bring_back(db: Database, was: Partition) -> bool:
    lo, hi = (
        w if v is None else literal(v)
        for v, w in zip(was.bounds, ("MINVALUE", "MAXVALUE"), strict=True)
    )
    create = (
        f"CREATE TABLE {quoted(*was.names)} PARTITION OF {quoted(*was.parent)}"
        f" FOR VALUES FROM ({lo}) TO ({hi})"
    )
    for _ in range(_TRIES_FOR_A_LOCK):  # The application queues behind each try.
        with suppress(psycopg.errors.LockNotAvailable), db.transaction(lock_timeout="100") as tx:
            parent = catalog.find_table(tx, *was.parent)
            if not parent or destination.has_default_partition(tx, parent.oid):
                return False
            # If that fails, each row either finds another partition or is blocked.
            with suppress(psycopg.ProgrammingError, psycopg.DataError), tx.savepoint():
                tx.run(create)
                return True
            return False
        time.sleep(0.5)
    raise Busy(f"another session holds a lock on {'.'.join(was.parent)}, which needs a partition")
