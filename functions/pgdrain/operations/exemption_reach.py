"""What a new exemption covers, so that a mistyped value or the wrong table is seen at once."""

import time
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
from pgdrain.planning import preflight, schemas
from pgdrain.store import Database
from pgdrain.tables.catalog import FoundTable
from pgdrain.tables.scope import Scope

_SECONDS = 2  # for the rows, and again for the policies


class _Met(NamedTuple):
    value: str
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
        one = next(one for one in exemptions.in_force(tx) if one.id == column_id)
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


def policies_bound(db: Database, column_id: int, schema: str) -> dict[str, Any]:
    """`schema` is the exempt table's. `policies` is None if not all could be checked."""
    with db.transaction(read_only=True) as tx:
        applied = [one for one in definitions.listing(tx) if one.kind == "policy"]
        now, stop_at = settings.get(tx).now, time.monotonic() + _SECONDS
    bound, refusals, checked = [], [], 0
    for one in takewhile(lambda _: time.monotonic() < stop_at, applied):
        try:
            policy = stored_policy(one.spec)
            scope = Scope(one.search_path, now, now, _likeliest_schema(db, policy, schema))
            with db.transaction(read_only=True, snapshot_after=None, **scope.settings()) as tx:
                found = preflight.check(tx, policy, scope).exemptions()
        except Refused as refusal:
            refusals += [replace(refusal.notice, policy=one.name)] if one.enabled else []
        except psycopg.Error:
            break
        else:
            checked += 1
            bound += [one.name] if any(each.id == column_id for each in found) else []
    return {
        "policies": sorted(bound) if checked == len(applied) else None,
        "notices": [notice.as_json() for notice in refusals],
    }


def _likeliest_schema(db: Database, policy: Policy, own: str) -> str | None:
    """Under `schemas`, the exempt table's own. For a table that all of them share, any will do."""
    covered = [one.schema for one in schemas.find(db, policy)] if policy.schemas else []
    return own if own in covered else next(iter(covered), None)
