"""Makes a typed function of each block of fixed SQL.

    @query
    def claim(tx: Transaction, id: int, lease: float) -> Claim | None: ...

In ranges.py, this runs the block `-- name: claim` of ranges.sql, with the arguments as its
parameters. The return type says how the result is read:

    list[T]     every row
    T | None    the first row, if there is one
    T           the first row, which must exist
    bool, int   if the SQL has no result columns: whether, or how many, rows it found or changed

T is a named tuple or a struct of columns, a plain tuple, or the type of the only column.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cache, cached_property, wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import (
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    TypeAlias,
    TypeVar,
    get_args,
    get_origin,
    get_type_hints,
)

import msgspec
from psycopg.types.json import Jsonb

from pgdrain.store import rows
from pgdrain.store.transaction import Transaction

Json: TypeAlias = object  # A jsonb value. What is stored may be damaged, so check it before use.
_JSON_OR_NONE = Json | None
P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S")


class Query:
    def __init__(self, declaration: Callable[..., Any]) -> None:
        self.declaration, self.name = declaration, declaration.__name__
        self.file = Path(inspect.getfile(declaration)).with_suffix(".sql")

    @cached_property
    def types(self) -> dict[str, Any]:
        """Of each parameter, and under "return" of the result."""
        return get_type_hints(self.declaration)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The type of each that the SQL names. `lease.token` is a field of the argument `lease`."""
        found = {}
        for name in re.findall(r"%\(([\w.]+)\)s", blocks(self.file)[self.name]):
            argument, _, field = name.partition(".")
            found[name] = kind = self.types[argument]
            if field:
                found[name] = get_type_hints((get_args(kind) or [kind])[0])[field]
        return found

    @cached_property
    def row_type(self) -> Any:
        result = self.types["return"]
        is_wrapped = get_origin(result) is list or isinstance(result, UnionType)
        return get_args(result)[0] if is_wrapped else result

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        """Of every argument after `tx`, in their order."""
        _, *arguments = inspect.signature(self.declaration).parameters.values()
        return {one.name: one.default for one in arguments}

    def text(
        self, tx: Transaction, args: tuple[Any, ...], kwargs: dict[str, Any], known: "_Literals"
    ) -> str:
        """The SQL with these arguments in it. Calls that share `known` quote each object once."""
        arguments = self._defaults | dict(zip(self._defaults, args, strict=False)) | kwargs
        literals = {}
        for name, kind in self.parameters.items():
            value = _value(arguments, name)
            if (key := (self, name, id(value))) not in known:
                known[key] = value, tx.literal(_param(value, kind))  # Its id then stays taken.
            literals[name] = known[key][1]
        return blocks(self.file)[self.name] % literals

    def read(self, result: rows.Cursor) -> Any:
        wanted = self.types["return"]
        if wanted is NoneType:
            return None
        if not (result.pgresult and result.pgresult.nfields):
            return wanted(result.rowcount)
        found = rows.read(result, self.row_type)
        if get_origin(wanted) is list:
            return found
        return None if not found and isinstance(wanted, UnionType) else found[0]


_Literals = dict[tuple[Query, str, int], tuple[object, str]]


@dataclass(frozen=True)
class Call(Generic[R]):
    """A query and its arguments, for `commit_each` or `run_with_next`."""

    query: Query
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def text(self, tx: Transaction, known: _Literals) -> str:
        return self.query.text(tx, self.args, self.kwargs, known)


QUERIES: dict[object, Query] = {}  # By function. A test prepares each against the migrated schema.


def query(
    declaration: Callable[Concatenate[Transaction, P], R],
) -> Callable[Concatenate[Transaction, P], R]:
    declared = Query(declaration)

    @wraps(declaration)
    def run(tx: Transaction, /, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = declared.read(tx.execute(declared.text(tx, args, kwargs, {})))
        return result

    QUERIES[run] = declared
    return run


def call(
    function: Callable[Concatenate[Transaction, P], R], /, *args: P.args, **kwargs: P.kwargs
) -> Call[R]:
    return Call(QUERIES[function], args, kwargs)


def run_with_next(tx: Transaction, one: Call[None]) -> None:
    """Saves a round trip. An error in this query is raised by the next one."""
    tx.run_with_next(one.text(tx, {}))


def commit_each(tx: Transaction, calls: list[Call[R]]) -> list[R]:
    """Runs queries that return rows, each with its COMMIT, in one round trip. This ends `tx`."""
    known: _Literals = {}
    results = tx.commit_each([one.text(tx, known) for one in calls])
    return [one.query.read(result) for one, result in zip(calls, results, strict=True)]


def commit_between(tx: Transaction, around: Call[S], calls: list[Call[R]]) -> tuple[S, list[R], S]:
    """The same, with one more query before the first call and again after the last COMMIT."""
    known: _Literals = {}
    results = tx.commit_each([one.text(tx, known) for one in calls], around.text(tx, known))
    queries = [around.query, *(one.query for one in calls), around.query]
    before, *between, after = [q.read(result) for q, result in zip(queries, results, strict=True)]
    return before, between, after


@cache
def blocks(file: Path) -> dict[str, str]:
    _, *parts = re.split(r"^-- name: (\w+)\n", file.read_text(encoding="utf-8"), flags=re.MULTILINE)
    texts = (re.sub(r"^--.*\n", "", text, flags=re.MULTILINE).strip() for text in parts[1::2])
    return dict(zip(parts[::2], texts, strict=True))


def _param(value: Any, annotation: Any) -> Any:
    if annotation is Json or get_origin(annotation) is Mapping:
        return Jsonb(msgspec.to_builtins(value))
    if annotation == _JSON_OR_NONE:
        return None if value is None else _param(value, Json)
    if isinstance(value, list):
        return [_param(item, None) for item in value]
    return value.value if isinstance(value, Enum) else value


def _value(arguments: dict[str, Any], name: str) -> Any:
    argument, _, field = name.partition(".")
    value = arguments[argument]
    return getattr(value, field) if field and value is not None else value
