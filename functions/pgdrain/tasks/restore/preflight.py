"""What a restore can check before it changes any row."""

import msgspec
import psycopg

from pgdrain.archive.manifest import Table
from pgdrain.errors import BadArgument
from pgdrain.store import Transaction, brief, listed, typed
from pgdrain.tasks.restore import destination, restores
from pgdrain.tasks.restore.destination import CannotRestore, Destination
from pgdrain.tasks.restore.plan import Plan, Restore


def prepare(tx: Transaction, spec: Restore, plan: Plan) -> tuple[Restore, list[str]]:
    """Returns the restore with its keys as Postgres prints them, and the columns of a new type."""
    tables = list({msgspec.structs.replace(one, files=()): None for one in plan.tables})
    if spec.into is not None:
        destination.make_plain_tables(tx, spec.into, tables, by_key=bool(spec.keys))
    places = [(table, destination.find(tx, table, spec.into, tables)) for table in tables]
    destination.require_access(tx, places)
    for table, there in places:
        is_joined = table.parents or any(join.table == table.names for join in spec.joins)
        if spec.keys and not (table.is_own or is_joined):
            raise CannotRestore(
                f"--key: only the policy's `on` tells which rows of {table.label} belong to the "
                "key. Apply the policy here, or restore everything with --into SCHEMA."
            )
        if len(plan.manifests) == 1:  # Among several runs, only one that has a key must fit.
            there.require_columns(table)
        if not tx.run(f"SELECT FROM {there.name} LIMIT 1"):
            restores.forget_files(tx, there.table.oid)
    if spec.keys:
        table, there = next(
            (t, d) for t, d in places if t.is_own and len(t.key) == len(spec.keys[0])
        )
        keys = dict.fromkeys(_as_printed(tx, table, there, key) for key in spec.keys)
        spec = msgspec.structs.replace(spec, keys=tuple(keys))
    retyped = (name for table, there in places for name in there.retyped(table))
    return spec, list(dict.fromkeys(retyped))


def _as_printed(
    tx: Transaction, table: Table, there: Destination, key: tuple[str, ...]
) -> tuple[str, ...]:
    if not {*table.key} <= there.columns.keys():
        there.require_columns(table)
    values = (typed(v, there.columns[n].type) for v, n in zip(key, table.key, strict=True))
    try:
        query = f"SELECT ARRAY[{listed(f'{value}::text' for value in values)}]"
        return tuple(tx.one(list[str], query) or [])
    except psycopg.DataError as error:
        raise BadArgument(f"--key: {brief(error)} Correct it.") from None
