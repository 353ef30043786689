"""What a new exemption covers, so that a mistyped value or the wrong table is seen at once."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import takewhile

import psycopg
from msgspec import Struct

from pgdrain.config.stored import stored_policy
from pgdrain.control import definitions, settings
from pgdrain.control import subjects as applied_subjects
from pgdrain.errors import BadArgument, Code, Notice, Refused
from pgdrain.operations import subjects
from pgdrain.operations.lookup import session_search_path
from pgdrain.rows.family import Link
from pgdrain.rows.holds import bearing, exemptions
from pgdrain.rows.holds.reach import HELD, Reach
from pgdrain.rows.schemas import Schemas, Scope
from pgdrain.store import Database, Transaction, literal, quoted
from pgdrain.tables.catalog import FoundTable
from pgdrain.tables.likely import LikelyColumn, likely_columns, names_for
from pgdrain.tasks.drain.planning import preflight

_SECONDS = 2  # for the rows, again for those below them, and again for the policies


class Branch(Struct):
    table: str
    depth: int
    columns: str | None
    on: str | None
    rows: int | None


class Added(Struct):
    table: str
    column: str
    added: int
    already_exempt: int
    until: datetime | None
    only: bool
    rows: int | None = None  # These two are None if the rows cannot be counted quickly.
    unmatched: list[str] | None = None
    tree: list[Branch] = []
    not_reached: list[LikelyColumn] = []
    policies: list[str] | None = None  # None if not all could be checked
    other_policies: list[str] = []
    not_checked: list[str] = []
    notices: list[Notice] = []
    same_key: list[LikelyColumn] = []  # of `not_reached`, those that seem to have these values
    also: "list[Added]" = []


def add_rows(
    db: Database, result: Added, table: FoundTable, column_id: int, values: list[str]
) -> None:
    with suppress(psycopg.Error), db.transaction(read_only=True) as tx, tx.limited(_SECONDS):
        one = exemptions.in_force(tx, [column_id])[0]
        counting = (
            f"SELECT given.value, count(*) FROM unnest({literal(values)}::text[]) given (value)"
            f" JOIN {quoted(table.schema, table.name)} t ON t.{quoted(one.column)}::{one.type}"
            f" {one.equals} given.value::{one.type} GROUP BY 1"
        )
        met = dict(tx.all(tuple[str, int], counting))
        result.rows, result.unmatched = sum(met.values()), sorted(set(values) - met.keys())


def add_tree(db: Database, result: Added, table: FoundTable, column_id: int) -> None:
    """The tables that it flows down to, each once, and those that look as if it should."""
    path = session_search_path(db)
    now = db.read(settings.get).now
    with db.transaction(read_only=True, **Scope(path, now, now).settings()) as tx:
        reach = bearing.of_hold(tx, exemptions.in_force(tx, [column_id]))
        members, rows = reach.ways.members, None
        counting = f"SELECT member::bigint AS oid, count(*) AS rows FROM {HELD} GROUP BY 1"
        with suppress(psycopg.Error), tx.limited(_SECONDS):
            rows = dict(tx.all(tuple[int, int], f"{reach.closure(members)} {counting}"))
        result.not_reached = not_reached(tx, reach, exemptions.in_force(tx))
        links = [link for link in reach.ways.links if link.parent in reach.held]
        pairs = [link.pairs[0] for link in links if len(link.pairs) == 1]
        names = [pair.child for pair in pairs if pair.parent == result.column]
        names += names_for(table.name) if result.column == "id" else [result.column]
        result.same_key = [one for one in result.not_reached if one.column in names]
    for link, depth in _outline(reach):
        way, count = (
            link.key and link.key.columns,
            None if rows is None else rows.get(link.child, 0),
        )
        result.tree.append(Branch(members[link.child].label, depth, way, link.on, count))


def not_reached(
    tx: Transaction, reach: Reach, in_force: list[exemptions.InForce]
) -> list[LikelyColumn]:
    """The columns that look as if they lead to the held rows, and have no key, `on` or hold."""
    members = reach.ways.members
    likely = [one.column for some in reach.held.values() for one in some]
    links = [link for link in reach.ways.links if link.parent in reach.held]
    likely += [pair.child for link in links for pair in link.pairs]
    found = likely_columns(tx, {oid: one.name for oid, one in members.items()}, likely)
    known = {(one.label, one.column) for one in in_force}
    for link in reach.ways.links:
        known |= {(members[link.child].label, name) for name in reach.ways.columns_of(link)}
    return [one for one in found if (one.table, one.column) not in known]


def require_the_same_key(
    tx: Transaction, column_id: int, table: FoundTable, others: list[Added]
) -> None:
    """For `--also`. A column that is named for a table below has that table's keys."""
    members = bearing.of_hold(tx, exemptions.in_force(tx, [column_id])).ways.members.values()
    for below in (one for one in members if one.oid != table.oid):
        for other in (one for one in others if one.column in names_for(below.name)):
            raise BadArgument(
                f"--also: {other.table}.{other.column} seems to hold the keys of {below.label}, "
                f"and not those of {table.label}. Name that join with an `on` in a policy or "
                "subject, and holds flow along it."
            )


def add_subjects(db: Database, result: Added) -> None:
    """The grants without which an erasure cannot tell which rows are exempt."""
    for name, (subject, path) in db.read(applied_subjects.readable).items():
        notices = subjects.describe(db, name, subject, path).notices
        missing = (one for one in notices if one.code == Code.MISSING_PRIVILEGE)
        result.notices += [replace(one, policy=name) for one in missing]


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


def add_policies(db: Database, result: Added, column_ids: list[int], schema: str) -> None:
    """`schema` is the exempt table's."""
    with db.transaction(read_only=True) as tx:
        applied = definitions.listing(tx, "table")
        now, stop_at = settings.get(tx).now, time.monotonic() + _SECONDS
    bound: list[str] = []
    result.not_checked = [one.name for one in applied]
    for one in takewhile(lambda _: time.monotonic() < stop_at, applied):
        try:
            # Under `schemas`, that one. For a table that all of them share, any will do.
            covered = Schemas(db, policy := stored_policy(one.spec)).names
            own = schema if schema in covered else covered[0] or None
            scope = Scope(one.search_path, now, now, own)
            with db.transaction(read_only=True, **scope.settings()) as tx:
                found = preflight.check(tx, policy, scope).holds.in_force()
        except Refused as refusal:
            result.notices += [replace(refusal.notice, policy=one.name)] if one.enabled else []
        except psycopg.Error:
            break
        else:
            is_bound = any(each.id in column_ids for each in found)
            (bound if is_bound else result.other_policies).append(one.name)
        result.not_checked.remove(one.name)
    result.policies = bound if len(bound + result.other_policies) == len(applied) else None
