"""Recognises the tables that frameworks.toml describes."""

import re
from fnmatch import fnmatchcase
from pathlib import Path

import msgspec

from pgdrain.tasks.drain.planning.times import TIMES
from pgdrain_cli.suggestions.proposal import PassedOver, Proposal
from pgdrain_cli.suggestions.schema import Schema, Table

_TABLE = re.compile(r"\{(\w+)\}")


class _Policy(msgspec.Struct, forbid_unknown_fields=True):
    table: str
    keys: dict[str, str]
    why: str
    columns: tuple[str, ...] = ()
    where: tuple[str, ...] = ()
    own_search_path: bool = False


class _Left(msgspec.Struct, forbid_unknown_fields=True):
    tables: list[str]
    why: str


class _Framework(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    signature: dict[str, tuple[str, ...]]
    policies: tuple[_Policy, ...] = ()
    leave: tuple[_Left, ...] = ()


def recognise(schema: Schema) -> dict[int, Proposal | PassedOver]:
    """The verdict on each table that belongs to a framework, by its oid."""
    data = Path(__file__).with_suffix(".toml").read_bytes()
    known = msgspec.toml.decode(data, type=dict[str, list[_Framework]])["frameworks"]
    namespaces: dict[str, dict[str, Table]] = {}
    for table in schema.tables.values():
        namespaces.setdefault(table.schema, {})[table.name] = table
    found: dict[int, Proposal | PassedOver] = {}
    for tables in namespaces.values():
        for framework in known:
            if all(_has(tables.get(name), its) for name, its in framework.signature.items()):
                found |= _verdicts(framework, tables)
    return found


def _has(table: Table | None, columns: tuple[str, ...]) -> bool:
    return table is not None and set(columns) <= {one.name for one in table.columns}


def _verdicts(framework: _Framework, tables: dict[str, Table]) -> dict[int, Proposal | PassedOver]:
    found: dict[int, Proposal | PassedOver] = {}
    for policy in framework.policies:
        if _has(tables.get(policy.table), policy.columns):
            found.setdefault(tables[policy.table].oid, _proposal(framework, policy, tables))
    for left in framework.leave:
        for table in tables.values():
            if any(fnmatchcase(table.name, pattern) for pattern in left.tables):
                found.setdefault(table.oid, PassedOver(table, left.why))
    return found


def _proposal(framework: _Framework, policy: _Policy, tables: dict[str, Table]) -> Proposal:
    table, keys = tables[policy.table], dict(policy.keys)
    keep = keys.pop("keep")
    if any(one.quoted == keys.get("column") and one.type == TIMES[1] for one in table.columns):
        keys["column_timezone"] = "UTC"
    if conditions := [one for one in policy.where if set(_TABLE.findall(one)) <= tables.keys()]:
        keys["where"] = " and ".join(conditions)
    reads = tuple(tables[name] for name in _TABLE.findall(" ".join(keys.values())))
    keys = {key: _TABLE.sub(lambda m: tables[m[1]].label, text) for key, text in keys.items()}
    # `schemas` puts the schema first in the search path. It would read a * as a pattern.
    if policy.own_search_path and table.schema != "public" and "*" not in table.schema:
        keys = {"table": table.quoted_name, "schemas": table.schema, **keys}
    return Proposal(table, keys | {"keep": keep}, policy.why, framework=framework.name, reads=reads)
