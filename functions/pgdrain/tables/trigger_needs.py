"""The privileges that triggers need of the role that sets them off, as far as their sources tell.

It follows the functions that they call, and the triggers that their own writes set off.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pgdrain.store import Transaction, query
from pgdrain.tables import trigger_sources as sources
from pgdrain.tables.trigger_sources import Change, Function

_LOCKS = re.compile(r"(?i)\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b")


class Need(NamedTuple):
    """The names are quoted as SQL needs them."""

    privilege: str
    kind: str  # SCHEMA, TABLE, SEQUENCE or ROUTINE
    name: str
    is_held: bool


def of_changes(tx: Transaction, changes: Iterable[Change]) -> list[Need]:
    """What the triggers of these changes need."""
    search = _Search(tx)
    for change in changes:
        search.fire(change)
    return search.finish()


def of_source(tx: Transaction, source: str) -> list[Need]:
    """What some SQL needs, such as the statements that an error quotes."""
    search = _Search(tx)
    search.add([Function(0, source, None)])
    return search.finish()


def grants(needs: Iterable[Need], role: str) -> list[str]:
    """For those that the connected role lacks."""
    return [grant(one, role) for one in needs if not one.is_held]


def grant(need: Need, role: str) -> str:
    on = need.name if need.kind == "TABLE" else f"{need.kind} {need.name}"
    return f"GRANT {need.privilege} ON {on} TO {role};"


class _Search:
    def __init__(self, tx: Transaction) -> None:
        self._tx, self._needs = tx, dict[Need, None]()
        self._fired, self._functions = set[Change](), list[Function]()

    def finish(self) -> list[Need]:
        for function in self._functions:  # The list grows meanwhile.
            for statement in function.statements:
                self._read(statement, function)
            if called := sources.called(self._tx, function):
                self._needs |= dict.fromkeys(to_call(self._tx, [one.oid for one in called]))
                self.add(called)
        return list(self._needs)

    def fire(self, change: Change) -> None:
        if change not in self._fired:
            self._fired.add(change)
            self.add(one.function for one in sources.set_off(self._tx, change))

    def add(self, functions: Iterable[Function]) -> None:
        for one in functions:
            if not (one.runs_as_its_owner or one in self._functions):
                self._functions.append(one)

    def _read(self, statement: str, function: Function) -> None:
        for write in sources.writes(statement):
            if oid := sources.find(self._tx, write.table, function):
                if write.reads_its_table:
                    self._need(oid, "SELECT")
                self._need(oid, write.verb, write.columns)
                self.fire(Change(oid, write.verb, write.columns))
        for name in sources.reads(statement):
            oid = sources.find(self._tx, name, function)
            for privilege in ["SELECT", *["UPDATE"] * bool(_LOCKS.search(statement))]:
                self._need(oid, privilege)
        for name in sources.sequences(statement):
            self._need(sources.find(self._tx, name, function), "USAGE")

    def _need(self, oid: int | None, privilege: str, columns: tuple[str, ...] = ()) -> None:
        if oid:
            self._needs |= dict.fromkeys(needed(self._tx, oid, privilege, list(columns)))


@query
def to_call(tx: Transaction, oids: list[int]) -> list[Need]:
    """The use of their schemas, and EXECUTE on those that not everyone may call."""


@query
def needed(tx: Transaction, oid: int, privilege: str, columns: list[str]) -> list[Need]:
    """With the use of its schema and, for an INSERT, of the sequences in its defaults."""
