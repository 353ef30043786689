"""The privileges that triggers need of the role that sets them off, as far as their sources tell.

It follows the functions that they call, and the triggers that their own writes set off.
"""

import re
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from pgdrain.store import Transaction, query
from pgdrain.tables import names

_NAME = r'(?:"[^"]+"|\w+)'
_DOTTED = rf"((?:{_NAME}\.)?{_NAME})"
_WRITE = re.compile(
    rf"(?i)\b(insert\s+into|delete\s+from|merge\s+into|update)\s+(?:only\s+)?{_DOTTED}"
)
_ITEM = rf"(?:only\s+)?{_DOTTED}(?:\s+(?:as\s+)?{_NAME})?\s*"
_READ = re.compile(rf"(?i)\b(?:from|join|using)\s+(?=((?:{_ITEM},\s*)*{_ITEM}))")
_CALL = re.compile(rf"({_NAME})\s*\(")
_SEQUENCE = re.compile(rf"(?i)\bnextval\s*\(\s*'{_DOTTED}'")
_SET = re.compile(rf"(?i)(?:\bset\b|,)\s*({_NAME}|\([^()]*\))\s*=")
_READS_ITS_TABLE = re.compile(r"(?i)\b(returning|on\s+conflict)\b")
_FURTHER_WRITE = re.compile(r"(?i)\b(?:do|then)\s+(insert|update|delete)\b")
_LOCKS = re.compile(r"(?i)\bfor\s+(no\s+key\s+|key\s+)?(update|share)\b")
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_MOST_FUNCTIONS = 200


class Change(NamedTuple):
    oid: int
    verb: str  # as in GRANT
    columns: tuple[str, ...] = ()  # that an UPDATE sets, if they are known


class Need(NamedTuple):
    """The names are quoted as SQL needs them."""

    privilege: str
    kind: str  # SCHEMA, TABLE, SEQUENCE or ROUTINE
    name: str
    is_held: bool


class Function(NamedTuple):
    oid: int
    source: str
    path: list[str]  # the schemas in which it finds a name, in order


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
    on = need.name if need.kind == "TABLE" else f"{need.kind} {need.name}"
    return f"GRANT {need.privilege} ON {on} TO {role};"


def inserted_into(source: str) -> list[str]:
    """The tables of its INSERTs and MERGEs, as it writes their names."""
    adds = ("insert", "merge")
    return [name for verb, name in _WRITE.findall(source) if verb.lower().startswith(adds)]


def functions_called(tx: Transaction, source: str) -> list[int]:
    """The users' own, without those that they call in turn."""
    return called(tx, [_folded(name) for name in _CALL.findall(source)])


class _Search:
    def __init__(self, tx: Transaction) -> None:
        self._tx, self._needs = tx, dict[Need, None]()
        self._fired, self._functions = set[Change](), list[Function]()

    def finish(self) -> list[Need]:
        for function in islice(self._functions, _MOST_FUNCTIONS):  # The list grows meanwhile.
            self.read(function.source, function.path)
        return list(self._needs)

    def fire(self, change: Change) -> None:
        if change not in self._fired:
            self._fired.add(change)
            self._add(set_off(self._tx, change.oid, change.verb, list(change.columns)))

    def read(self, source: str, path: list[str] | None) -> None:
        source = _COMMENT.sub("", source)
        for statement in source.split(";"):
            for found in _WRITE.finditer(statement):
                if oid := self._find(found[2], path):
                    self._write(oid, found[1].split()[0].upper(), statement[found.end() :])
            items = (item for found in _READ.finditer(statement) for item in found[1].split(","))
            for written in (re.findall(f"(?i){_ITEM}", item)[:1] for item in items):
                oid = self._find(written[0], path) if written else None
                for privilege in ["SELECT", *["UPDATE"] * bool(_LOCKS.search(statement))]:
                    self._need(oid, privilege)
        for name in _SEQUENCE.findall(source):
            self._need(self._find(name, path), "USAGE")
        called_here = functions_called(self._tx, source)
        self._needs |= dict.fromkeys(to_call(self._tx, called_here))
        self._add(called_here)

    def _write(self, oid: int, verb: str, rest: str) -> None:
        further = [word.upper() for word in _FURTHER_WRITE.findall(rest)]
        columns = tuple(map(_folded, re.findall(_NAME, " ".join(_SET.findall(rest)))))
        if verb != "INSERT" or _READS_ITS_TABLE.search(rest):
            self._need(oid, "SELECT")
        for write in further if verb == "MERGE" else [verb, *further]:
            change = Change(oid, write, columns if write == "UPDATE" else ())
            self._need(*change)
            self.fire(change)

    def _need(self, oid: int | None, privilege: str, columns: tuple[str, ...] = ()) -> None:
        if oid:
            self._needs |= dict.fromkeys(needed(self._tx, oid, privilege, list(columns)))

    def _add(self, oids: list[int]) -> None:
        known = {one.oid for one in self._functions}
        if new := [oid for oid in oids if oid not in known]:
            self._functions += run_as_the_caller(self._tx, new)

    def _find(self, written: str, path: list[str] | None) -> int | None:
        *schema, name = map(_folded, re.findall(_NAME, written))
        return relation(self._tx, name, schema or path)


def _folded(name: str) -> str:
    return max(names.spellings(name))  # Lower case sorts last.


@query
def set_off(tx: Transaction, oid: int, verb: str, columns: list[str]) -> list[int]:
    """The functions of the triggers that this change sets off."""


@query
def called(tx: Transaction, names: list[str]) -> list[int]:
    """The users' functions that have these names."""


@query
def run_as_the_caller(tx: Transaction, oids: list[int]) -> list[Function]:
    """Those of these that are not SECURITY DEFINER."""


@query
def to_call(tx: Transaction, oids: list[int]) -> list[Need]:
    """The use of their schemas, and EXECUTE on those that not everyone may call."""


@query
def relation(tx: Transaction, name: str, path: list[str] | None) -> int | None:
    """Without a `path`, it looks along the session's."""


@query
def needed(tx: Transaction, oid: int, privilege: str, columns: list[str]) -> list[Need]:
    """With the use of its schema and, for an INSERT, of the sequences in its defaults."""
