"""Which columns a user's SQL reads, by the plan that Postgres makes of it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import psycopg

from pgdrain.store import Transaction, enclosed, query, quoted

_NAME = r'(?:"(?:[^"]|"")+"|[^\W\d][\w$]*)'
_TOKEN = re.compile(
    rf"'[^']*'|--[^\n]*|/\*.*?\*/|({_NAME}(?:\s*\.\s*(?:{_NAME}|\*))*)", flags=re.DOTALL
)
_SIDE = rf"\(?({_NAME}\.{_NAME})(?:\)::[\w ]+)?"
_EQUALITY = re.compile(rf"'[^']*'|\({_SIDE} = {_SIDE}\)")
_OWN = "pgdrain_judged"
# Without these, each condition stands in the plan as a filter, and no partial index hides one.
_NOT_USED = "indexscan indexonlyscan bitmapscan hashjoin mergejoin hashagg sort material memoize"
Column = tuple[str, str]  # an alias and a column, which is * for the whole row


class Row(NamedTuple):
    """A table of which the SQL is given one row."""

    oid: int
    schema: str
    name: str
    tree: list[int]  # itself and the tables under it


class Scanned(NamedTuple):
    alias: str
    oid: int
    whole: int  # the partitioned table at its top, or itself


@dataclass
class Reads:
    rows: list[Row]
    scanned: list[Scanned] = field(default_factory=list)  # by its subqueries
    columns: set[Column] = field(default_factory=set)
    compared: set[tuple[Column, Column]] = field(default_factory=set)  # by =, both ways round
    unplanned: set[str] = field(default_factory=set)  # the words of SQL that the plan does not show


def of(tx: Transaction, rows: list[Row], text: str, *, is_condition: bool) -> Reads:
    found = Reads(rows, unplanned={name for path in in_functions(tx, text) for name in path})
    try:
        plan = _explain(tx, rows, text, is_condition)
    except psycopg.ProgrammingError:  # It names a column of the row with the table's schema.
        found.unplanned |= words(text) | {row.name for row in rows}
        return found
    scans = []
    for node, texts in _nodes(plan):
        if "Relation Name" in node:
            scans.append((node["Alias"], node["Schema"], node["Relation Name"]))
        for shown in texts:
            for left, right in filter(all, _EQUALITY.findall(shown)):
                one, other = _columns(f"{left}, {right}")
                found.compared |= {(one, other), (other, one)}
            found.columns.update(_columns(_EQUALITY.sub("", shown)))
    if scans:
        found.scanned = scanned(tx, *map(list, zip(*scans, strict=True)))
    return found


def paths(text: str) -> list[tuple[str, ...]]:
    """Each name outside of strings and comments, split at its dots and folded as SQL does."""
    return [
        tuple(
            part[1:-1].replace('""', '"') if part[0] == '"' else part.lower()
            for part in re.findall(rf"{_NAME}|\*", dotted)
        )
        for dotted in _TOKEN.findall(text)
        if dotted
    ]


def words(text: str) -> set[str]:
    return {name for path in paths(text) for name in path}


def in_functions(tx: Transaction, text: str) -> set[tuple[str, ...]]:
    """The names in the users' functions that the text may call, at any depth."""
    found: set[tuple[str, ...]] = set()
    asked: set[tuple[str, ...]] = set()
    new = set(paths(text)) if "(" in text else set()
    while new:
        asked |= new
        schemas = sorted({path[-2] for path in new if path[1:]})
        bodies = function_bodies(tx, sorted({path[-1] for path in new}), schemas)
        found.update(path for body in bodies for path in paths(body))
        new = found - asked
    return found


def _explain(tx: Transaction, rows: list[Row], text: str, is_condition: bool) -> Any:
    given = ", ".join(
        f"{_OWN}_{n} AS MATERIALIZED (SELECT *, tableoid, ctid, xmin"
        f" FROM ONLY {quoted(row.schema, row.name)} WHERE false)"
        for n, row in enumerate(rows)
    )
    source = ", ".join(f"{_OWN}_{n} AS {quoted(row.name)}" for n, row in enumerate(rows))
    select = "SELECT FROM {1} WHERE {0}" if is_condition else "SELECT {0} FROM {1}"
    statement = f"WITH {given} {select.format(enclosed(text), source)}"
    with tx.savepoint(undo=True):
        tx.set(jit="off", **{f"enable_{kind}": "off" for kind in _NOT_USED.split()})
        return tx.explain(statement)


def _nodes(node: Any, hands_on: bool = False) -> Iterator[tuple[Any, list[str]]]:
    """Each node with its SQL. One that only hands rows on may list columns that nothing reads."""
    texts = []
    for key, value in node.items():
        if key.endswith(("Filter", "Cond", "Key", "Call")) or key == "Output":
            shown = value if isinstance(value, list) else [value]
            is_idle = hands_on and key == "Output"
            texts += [one for one in shown if not (is_idle and re.fullmatch(_SIDE, one))]
    yield node, texts
    for child in node.get("Plans", []):
        if not child.get("Subplan Name", "").startswith(f"CTE {_OWN}"):
            is_input = child["Parent Relationship"] in ("Outer", "Inner")
            merges = node["Node Type"] in ("SetOp", "Recursive Union")
            yield from _nodes(child, is_input and not merges)


def _columns(shown: str) -> list[Column]:
    return [(path[0], path[1]) for path in paths(shown) if path[1:]]


@query
def scanned(
    tx: Transaction, aliases: list[str], schemas: list[str], names: list[str]
) -> list[Scanned]: ...
@query
def function_bodies(tx: Transaction, names: list[str], schemas: list[str]) -> list[str]:
    """Of those with these names, in these schemas or on the search path."""
