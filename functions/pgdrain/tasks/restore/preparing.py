"""Checks that a restore can be done, before it changes anything, and then makes room for it."""

from collections.abc import Iterator
from typing import NamedTuple

import psycopg
from msgspec.structs import replace

from pgdrain.archive.fit import Mismatch
from pgdrain.errors import BadArgument, MissingPrivilege, first_few
from pgdrain.rows.shapes import Shape
from pgdrain.store import Database, Transaction, brief, listed, quoted, typed
from pgdrain.tasks.restore import destination, plain_tables, restores
from pgdrain.tasks.restore.destination import OR_INTO, CannotRestore, Destination
from pgdrain.tasks.restore.plan import Entry, Key, Restore, Segment

_FORMS = {
    "--map": "TABLE.OLD=NEW for a column, or OLD=NEW for a table",
    "--skip": "TABLE.COLUMN",
    "--label": "TABLE.COLUMN.OLD=NEW",
}


class Prepared(NamedTuple):
    spec: Restore  # with its keys as Postgres prints them
    segments: list[Segment]  # with their tables under --into
    retyped: list[str]  # the columns that have a new type
    not_empty: list[str]  # the tables of --into that have rows already


def prepare(db: Database, spec: Restore, segments: list[Segment], path: str) -> Prepared:
    if spec.keys:
        _require_joins(segments)
    if spec.into is not None:
        shapes = dict.fromkeys(entry.shape for one in segments for entry in one.entries)
        names = plain_tables.make(db, spec.into, shapes, any(one.tenant for one in segments))

        def named(entry: Entry) -> Entry:
            return replace(entry, into=names[plain_tables.source_of(entry.shape)])

        segments = [replace(one, entries=tuple(map(named, one.entries))) for one in segments]
    checks = _Checks(spec, segments)
    entries = {entry.shape: (one.source, entry) for one in segments for entry in one.entries}
    for source, entry in entries.values():
        with db.transaction(search_path=path) as tx:  # One for each, or the locks would not fit.
            checks.look_at(tx, entry, is_first=source == 0)
    checks.conclude(db)
    spec = replace(spec, keys=checks.keys or spec.keys)
    return Prepared(spec, segments, list(checks.retyped), list(checks.not_empty) * bool(spec.into))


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
    def __init__(self, spec: Restore, segments: list[Segment]) -> None:
        self._spec, self._is_of_tenants = spec, len({one.tenant for one in segments}) > 1
        # Among several runs, only one that has a key must fit. Its range will tell.
        self._must_fit = not spec.keys or len(spec.sources) == 1
        self._missing: list[Shape] = []
        self._mismatches: list[Mismatch] = []
        self._grants: dict[str, None] = {}
        self._used = {one for one in spec.choices.maps if one in spec.renamed}
        self._empty: set[str] = set()
        self.retyped: dict[str, None] = {}
        self.not_empty: dict[str, None] = {}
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
        else:
            self.not_empty[there.table.label] = None
        key = there.live(entry.shape.key) if entry.shape.is_own else None
        if key and not self.keys and all(len(key) == len(one) for one in self._spec.keys):
            self.keys = tuple(dict.fromkeys(_as_printed(tx, there, k) for k in self._spec.keys))

    def conclude(self, db: Database) -> None:
        if self._missing:
            names = first_few(list(dict.fromkeys(one.label for one in self._missing)), 20)
            each = " Restore each other schema with --schema NAME." * self._is_of_tenants
            raise CannotRestore(
                f"There is no table {names} to restore into. Create it, give its new name as in "
                f"--map {self._missing[0].name}=NEW, or {OR_INTO}.{each}"
            )
        choices = self._spec.choices
        for flag, given in zip(_FORMS, (choices.maps, choices.skips, choices.labels), strict=True):
            if unused := [one for one in given if one not in self._used and not self._spec.into]:
                raise BadArgument(
                    f"{flag}: {unused[0]} fits nothing. Write {_FORMS[flag]}, with NEW as it is "
                    "now and the rest as the archive has it."
                )
        if self._mismatches:
            raise destination.changed_since(self._mismatches)
        with db.transaction() as tx:
            if grants := [*filter(None, [destination.missing_temporary_grant(tx)]), *self._grants]:
                said = f"The role {tx.role} may not put these rows back. Have an administrator run:"
                raise MissingPrivilege(said, sql=" ".join(grants))
            for record in self._empty:
                restores.forget_rows(tx, record)


def _grants(there: Destination) -> Iterator[str]:
    lacking = ["SELECT"] * ("SELECT" not in there.table.privileges)
    if there.changed:
        names = listed(quoted(one.name) for one in there.written if not one.may_update)
        lacking += [f"UPDATE ({names})"] * bool(names)
    else:
        is_skipped = bool(there.shape.changed) and len(there.written) < len(there.shape.fields)
        lacking += ["INSERT"] * (not is_skipped and not all(c.may_insert for c in there.written))
    yield from there.table.grants(listed(lacking))


def _as_printed(tx: Transaction, there: Destination, key: Key) -> Key:
    columns = (there.fit.columns[name] for name in there.shape.key)
    values = (f"{typed(value, c.bare)}::text" for value, c in zip(key, columns, strict=True))
    try:
        return tuple(tx.one(list[str], f"SELECT ARRAY[{listed(values)}]") or [])
    except psycopg.DataError as error:
        raise BadArgument(f"--key: {brief(error)} Correct it.") from None
