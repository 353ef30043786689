"""The privileges that triggers need of the role that sets them off, as far as their sources tell.

It follows the functions that they call, and the triggers that their own writes set off.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from pgdrain.store import Transaction, query
from pgdrain.tables import names

_NAME = r'(?:"[^"]+"|\w+)'
_DOTTED = rf"((?:{_NAME}\.)?{_NAME})"
_USE = re.compile(rf"(?i)\b(insert\s+into|delete\s+from|update|from|join)\s+(?:only\s+)?{_DOTTED}")
_CALL = re.compile(rf"({_NAME})\s*\(")
_SEQUENCE = re.compile(rf"(?i)\bnextval\s*\(\s*'{_DOTTED}'")
_SET = re.compile(rf"(?i)(?:\bset\b|,)\s*({_NAME})\s*=")
_READS_ITS_TABLE = re.compile(r"(?i)\b(returning|on\s+conflict)\b")
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_MOST_FUNCTIONS = 200


class Change(NamedTuple):
    oid: int
    verb: str  # as in GRANT
    columns: tuple[str, ...] = ()  # that an UPDATE sets, if they are known


class Need(NamedTuple):
    """The names are quoted as SQL needs them."""

    privilege: str
    kind: str  # SCHEMA, TABLE or SEQUENCE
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
    search.read(source, None)
    return search.finish()


def grants(needs: Iterable[Need], role: str) -> list[str]:
    """For those that the connected role lacks."""
    return [grant(one, role) for one in needs if not one.is_held]


def grant(need: Need, role: str) -> str:
    return f"GRANT {need.privilege} ON {need.kind} {need.name} TO {role};".replace(
        " ON TABLE ", " ON ", 1
    )


class _Search:
    def __init__(self, tx: Transaction) -> None:
        self._tx, self._needs = tx, dict[Need, None]()
        self._fired, self._functions = set[Change](), list[tuple[str, str]]()

    def finish(self) -> list[Need]:
        for place, (source, schema) in enumerate(self._functions):  # The list grows meanwhile.
            if place < _MOST_FUNCTIONS:
                self.read(source, schema)
        return list(self._needs)

    def fire(self, change: Change) -> None:
        if change not in self._fired:
            self._fired.add(change)
            self._add(set_off(self._tx, change.oid, change.verb, list(change.columns)))

    def read(self, source: str, schema: str | None) -> None:
        source = _COMMENT.sub("", source)
        for found in _USE.finditer(source):
            if oid := self._find(found[2], schema):
                verb, rest = found[1].split()[0].upper(), source[found.end() :].split(";")[0]
                self._use(oid, "SELECT" if verb in ("FROM", "JOIN") else verb, rest)
        for written in _SEQUENCE.findall(source):
            self._need(self._find(written, schema), "USAGE")
        self._add(called(self._tx, [_folded(name) for name in _CALL.findall(source)]))

    def _use(self, oid: int, verb: str, rest: str) -> None:
        is_update = verb == "UPDATE" or bool(re.search(r"(?i)\bdo\s+update\b", rest))
        columns = tuple(map(_folded, _SET.findall(rest))) if is_update else ()
        if verb != "INSERT" or _READS_ITS_TABLE.search(rest):
            self._need(oid, "SELECT")
        for write in dict.fromkeys([verb, *["UPDATE"] * is_update]):
            change = Change(oid, write, columns if write == "UPDATE" else ())
            self._need(*change)
            self.fire(change)

    def _need(self, oid: int | None, privilege: str, columns: tuple[str, ...] = ()) -> None:
        self._needs |= dict.fromkeys(needed(self._tx, oid, privilege, list(columns)))

    def _add(self, functions: list[tuple[str, str]]) -> None:
        self._functions += [one for one in functions if one not in self._functions]

    def _find(self, written: str, schema: str | None) -> int | None:
        *qualifier, name = map(_folded, re.findall(_NAME, written))
        return relation(self._tx, qualifier[0] if qualifier else None, name, schema)


def _folded(name: str) -> str:
    return max(names.spellings(name))  # Lower case sorts last.


@query
def set_off(tx: Transaction, oid: int, verb: str, columns: list[str]) -> list[tuple[str, str]]:
    """The source and schema of each trigger's function, except those that run as their owner."""


@query
def called(tx: Transaction, names: list[str]) -> list[tuple[str, str]]:
    """The same of the users' functions that have these names."""


@query
def relation(tx: Transaction, schema: str | None, name: str, fallback: str | None) -> int | None:
    """Without a schema, it looks along the search path, and then in `fallback`."""


@query
def needed(tx: Transaction, oid: int | None, privilege: str, columns: list[str]) -> list[Need]:
    """With the use of its schema and, for an INSERT, of the sequences in its defaults."""
