"""What a new exemption covers, so that a mistyped value or the wrong table is seen at once."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

import psycopg
from psycopg import sql

from pgdrain.config import Policy
from pgdrain.config.stored import stored_policy
from pgdrain.control import definitions, exemptions, settings
from pgdrain.errors import Refused
from pgdrain.operations.plan import session_search_path
from pgdrain.planning import preflight, schemas
from pgdrain.store import Database
from pgdrain.tables.catalog import FoundTable
from pgdrain.tables.family.graph import Link, mentioned
from pgdrain.tables.holds import loading, unkeyed
from pgdrain.tables.holds.reach import HELD, Reach
from pgdrain.tables.scope import Scope

_SECONDS = 2  # for the rows, again for those below them, and again for the policies


class _Met(NamedTuple):
    value: str
    rows: int


class _Rows(NamedTuple):
    oid: int
    rows: int


def rows_covered(
    db: Database, table: FoundTable, column_id: int, values: list[str]
) -> dict[str, Any]:
    """Both results are None if the rows cannot be counted quickly."""
    query = sql.SQL(
        "SELECT given.value, count(*) AS rows FROM unnest({values}::text[]) given (value)"
        " JOIN {table} t ON t.{column}::{type} {equals} given.value::{type} GROUP BY 1"
    )
    with suppress(psycopg.Error), db.transaction(read_only=True) as tx, tx.limited(_SECONDS):
        one = exemptions.in_force(tx, [column_id])[0]
        counting = query.format(
            values=values,
            table=sql.Identifier(table.schema, table.name),
            column=sql.Identifier(one.column),
            type=sql.SQL(one.type),
            equals=sql.SQL(one.equals),
        )
        met = dict(tx.all(_Met, counting))
        return {"rows": sum(met.values()), "unmatched": sorted(set(values) - met.keys())}
    return {"rows": None, "unmatched": None}


def tree(db: Database, column_id: int) -> dict[str, Any]:
    """The tables that it flows down to, each once, and those that look as if it should."""
    path = session_search_path(db)
    with db.transaction(read_only=True) as tx:
        now = settings.get(tx).now
    with db.transaction(read_only=True, **Scope(path, now, now).settings()) as tx:
        reach = loading.of_hold(tx, exemptions.in_force(tx, [column_id]))
        members, rows = reach.ways.members, None
        counting = f"SELECT member::bigint AS oid, count(*) AS rows FROM {HELD} GROUP BY 1"
        with suppress(psycopg.Error), tx.limited(_SECONDS):
            rows = dict(tx.all(_Rows, sql.SQL(f"{reach.closure(members)} {counting}")))
        likely = [name for one in members.values() for name in _names_for(one.name)]
        likely += [one.column for some in reach.held.values() for one in some]
        links = [link for link in reach.ways.links if link.parent in reach.held]
        likely += [pair.child for link in links for pair in link.pairs]
        known = {(one.label, one.column) for some in reach.held.values() for one in some}
        for link in reach.ways.links:
            child = members[link.child]
            columns = mentioned(child, link.on) if link.on else [one.child for one in link.pairs]
            known |= {(child.label, name) for name in columns}
        unreached = [one for one in unkeyed.columns(tx, list(members), likely) if one not in known]
    return {
        "tree": [
            {
                "table": members[link.child].label,
                "depth": depth,
                "columns": link.key.columns if link.key else None,
                "on": link.on,
                "rows": None if rows is None else rows.get(link.child, 0),
            }
            for link, depth in _outline(reach)
        ],
        "not_reached": [one._asdict() for one in unreached],
    }


def _outline(reach: Reach) -> Iterator[tuple[Link, int]]:
    """Each table stands under the one that gives its shortest way from a held table."""
    queue, below = list(reach.held), defaultdict(list)
    for table in queue:  # The list grows meanwhile.
        for link in reach.ways.links:
            if link.parent == table and link.child not in queue:
                queue.append(link.child)
                below[table].append(link)
    stack = [(link, 1) for table in reach.held for link in reversed(below[table])]
    while stack:
        link, depth = stack.pop()
        yield link, depth
        stack += [(one, depth + 1) for one in reversed(below[link.child])]


def _names_for(table: str) -> list[str]:
    """What a column that refers to the table may be called."""
    stems = {table, table.removesuffix("s"), table.removesuffix("es"), re.sub("ies$", "y", table)}
    return [f"{stem}_id" for stem in stems]


def policies_bound(db: Database, column_id: int, schema: str) -> dict[str, Any]:
    """`schema` is the exempt table's. `policies` is None if not all could be checked."""
    with db.transaction(read_only=True) as tx:
        applied = [one for one in definitions.listing(tx) if one.kind == "policy"]
        now, stop_at = settings.get(tx).now, time.monotonic() + _SECONDS
    bound: list[str] = []
    unbound: list[str] = []
    refusals, unchecked = [], {one.name for one in applied}
    for one in takewhile(lambda _: time.monotonic() < stop_at, applied):
        try:
            policy = stored_policy(one.spec)
            scope = Scope(one.search_path, now, now, _likeliest_schema(db, policy, schema))
            with db.transaction(read_only=True, snapshot_after=None, **scope.settings()) as tx:
                found = preflight.check(tx, policy, scope).holds.in_force()
        except Refused as refusal:
            refusals += [replace(refusal.notice, policy=one.name)] if one.enabled else []
        except psycopg.Error:
            break
        else:
            (bound if any(each.id == column_id for each in found) else unbound).append(one.name)
        unchecked.remove(one.name)
    return {
        "policies": sorted(bound) if len(bound + unbound) == len(applied) else None,
        "other_policies": sorted(unbound),
        "not_checked": sorted(unchecked),
        "notices": [notice.as_json() for notice in refusals],
    }


def _likeliest_schema(db: Database, policy: Policy, own: str) -> str | None:
    """Under `schemas`, the exempt table's own. For a table that all of them share, any will do."""
    covered = [one.schema for one in schemas.find(db, policy)] if policy.schemas else []
    return own if own in covered else next(iter(covered), None)
