"""Reads the sources of triggers and rules: what each writes, reads and calls."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from pgdrain.store import Transaction, query, quoted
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
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_EXECUTE = re.compile(r"(?i)\bexecute\b")
# What a source may put around its table's name: in 'history_' || name, %I_history and history.%I.
_PREFIX = re.compile(r"(\w+_)(?:'|%)")
_SUFFIX = re.compile(r"(?:'|%(?:\d\$)?[Is])(_\w+)")
_SCHEMA = re.compile(r"(\w+)\.(?:'|%)")


class Change(NamedTuple):
    oid: int
    verb: str  # as in GRANT
    columns: tuple[str, ...] = ()  # that an UPDATE sets, if they are known


class Write(NamedTuple):
    table: str  # as the source spells it
    verb: str
    columns: tuple[str, ...]
    reads_its_table: bool


class Function(NamedTuple):
    oid: int
    source: str
    path: list[str] | None  # the schemas in which it finds a name, if not the session's
    runs_as_its_owner: bool = False
    language: str = "sql"

    @property
    def statements(self) -> list[str]:
        return _COMMENT.sub("", self.source).split(";")

    @property
    def builds_its_sql(self) -> bool:
        return any(map(_EXECUTE.search, self.statements))


class Trigger(NamedTuple):
    """A rule counts as one."""

    name: str
    function: Function
    has_old_table: bool
    condition: str  # its WHEN


class _Found(NamedTuple):
    name: str
    function: int
    rule: str  # its definition, if it is one
    schema: str
    table: str
    arguments: list[str]
    has_old_table: bool
    condition: str


def set_off(tx: Transaction, change: Change) -> Iterator[Trigger]:
    """Where one builds an INSERT, its source gets a plain one for each table that it may mean."""
    found = reacting(tx, change.oid, change.verb, list(change.columns))
    known = {f.oid: f for f in functions(tx, [one.function for one in found])} if found else {}
    for one in found:
        function = known.get(one.function) or Function(0, one.rule, None, runs_as_its_owner=True)
        if function.builds_its_sql and "insert" in function.source.lower():
            inserts = "".join(f"\n; insert into {name}" for name in _guesses(one, function.source))
            path = [*(function.path or ()), one.schema]
            function = function._replace(source=function.source + inserts, path=path)
        yield Trigger(one.name, function, one.has_old_table, one.condition)


def writes(statement: str) -> Iterator[Write]:
    for found in _WRITE.finditer(statement):
        verb, rest = found[1].split()[0].upper(), statement[found.end() :]
        further = [word.upper() for word in _FURTHER_WRITE.findall(rest)]
        columns = tuple(map(_folded, re.findall(_NAME, " ".join(_SET.findall(rest)))))
        reads = verb != "INSERT" or bool(_READS_ITS_TABLE.search(rest))
        for one in further if verb == "MERGE" else [verb, *further]:
            yield Write(found[2], one, columns if one == "UPDATE" else (), reads)


def reads(statement: str) -> Iterator[str]:
    for found in _READ.finditer(statement):
        for item in found[1].split(","):
            yield from re.findall(f"(?i){_ITEM}", item)[:1]


def sequences(statement: str) -> list[str]:
    return _SEQUENCE.findall(statement)


def called(tx: Transaction, function: Function) -> list[Function]:
    """The users' functions that it calls itself."""
    spelt = [_folded(name) for one in function.statements for name in _CALL.findall(one)]
    return functions(tx, oids) if (oids := spelt and with_names(tx, spelt)) else []


def find(tx: Transaction, spelt: str, function: Function) -> int | None:
    *schema, name = map(_folded, re.findall(_NAME, spelt))
    return relation(tx, name, schema or function.path)


def _guesses(trigger: _Found, source: str) -> Iterator[str]:
    yield from (one for one in trigger.arguments if re.fullmatch(_DOTTED, one))
    spellings = [
        *(prefix + trigger.table for prefix in _PREFIX.findall(source)),
        *(trigger.table + suffix for suffix in _SUFFIX.findall(source)),
    ]
    yield from map(quoted, spellings)
    for schema in set(_SCHEMA.findall(source)) - {trigger.schema}:
        yield from (f"{schema}.{quoted(name)}" for name in [trigger.table, *spellings])


def _folded(name: str) -> str:
    return max(names.spellings(name))  # Lower case sorts last.


@query
def reacting(tx: Transaction, oid: int, verb: str, columns: list[str]) -> list[_Found]: ...
@query
def with_names(tx: Transaction, names: list[str]) -> list[int]: ...
@query
def functions(tx: Transaction, oids: list[int]) -> list[Function]: ...
@query
def relation(tx: Transaction, name: str, path: list[str] | None) -> int | None:
    """Without a `path`, it looks along the session's."""
