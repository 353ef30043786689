"""`restore`: checks what it can beforehand, stops the policy, and creates the run."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Literal

import msgspec

from pgdrain.archive import archives
from pgdrain.archive.manifest import RUNNING, Table
from pgdrain.archive.store import Missing, StoreError
from pgdrain.config.models import Child, Policy, to_json
from pgdrain.control import definitions, history, runs, schedules, settings
from pgdrain.engine import states
from pgdrain.engine.receipts import Receipt
from pgdrain.errors import BadArgument, Code, Refused, first_few
from pgdrain.operations import control, exemptions, publications, sources
from pgdrain.operations.lookup import control_tables, find_run, session_search_path
from pgdrain.operations.receipt import extended
from pgdrain.rows.schemas import search_path
from pgdrain.store import Database, Transaction, quoted, schema
from pgdrain.tables import names
from pgdrain.tasks.drain.task import is_a_policy
from pgdrain.tasks.restore import restores
from pgdrain.tasks.restore.destination import CannotRestore, prepare
from pgdrain.tasks.restore.plan import Join, Plan, Restore
from pgdrain.tasks.restore.task import KIND, asked_of

MOST_KEYS = 1000
_MOST_NAMED = 5


class Begun(Receipt, kw_only=True):
    """With what was done before the run was created."""

    schedule_disabled: bool
    cancelled_runs: list[int]
    earlier_runs: list[int]
    exempted: list[dict[str, str]]
    retyped: list[str]
    is_partial: bool


def restore(
    db: Database,
    run: str | None = None,
    source: str | None = None,
    into: str | None = None,
    keys: list[str] | None = None,
    pace: Literal["gentle", "normal", "fast"] | None = None,
    by: str = "pgdrain",
    only_schema: str | None = None,
) -> Begun:
    """`run` may also be the id of a restore, which then goes on or is done again."""
    if earlier := _earlier_restore(db, run):
        found = [sources.find(db, None, place)[0] for place in earlier.sources]
        into, wanted, pace = earlier.into, earlier.keys, pace or earlier.pace
        only_schema = earlier.schema
    else:
        with _stopping_anyway(db, None if keys or into is not None else run):
            found = sources.find(db, run, source, every=bool(keys) or only_schema is not None)
        if only_schema is not None:
            found = _with_schema(found, only_schema)[: None if keys else 1]
        wanted = _read_keys(keys or [], _plan(found, only_schema))
    found = [sources.finished(db, one) for one in found] if earlier else found
    name, path = found[0].manifest.policy, session_search_path(db)
    plan = _plan(found, only_schema)
    with db.transaction(search_path=path) as tx:  # A refusal undoes all of this.
        if not schema.is_there(tx):
            publications.migrate(tx)
        policy, began = sources.applied_policy(tx, name), settings.get(tx).now
        spec = Restore(
            policy=name,
            sources=tuple(one.location for one in found),
            into=into,
            keys=wanted,
            joins=_joins(tx, policy, plan, path) if policy else (),
            schema=only_schema,
            pace=pace or (policy.pace if policy else "normal"),
        )
        spec, retyped = prepare(tx, spec, plan)
    exempted, earlier_runs, (is_disabled, cancelled) = [], [], (False, list[int]())
    if wanted and into is None:
        exempted = _exempt(db, spec, policy, plan.tables, by)
    elif into is None:
        is_disabled, cancelled = _stop_policy(db, name)
        found = [sources.finished(db, one) for one in found]  # It may have archived more meanwhile.
        plan = _plan(found, only_schema)
        others = [id for id in db.once(archives.with_rows, name) if id < found[0].manifest.run_id]
        earlier_runs = others[:_MOST_NAMED] if run == name else []
    return extended(
        control.settled_receipt(db, _run_for(db, spec, plan, path, began, by)),
        Begun,
        schedule_disabled=is_disabled,
        cancelled_runs=cancelled,
        earlier_runs=earlier_runs,
        exempted=exempted,
        retyped=retyped,
        is_partial=not wanted and found[0].manifest.state == RUNNING,
    )


@contextmanager
def _stopping_anyway(db: Database, run: str | None) -> Iterator[None]:
    """A mistaken policy must not go on deleting because its archive cannot be reached just now."""
    try:
        yield
    except StoreError as error:
        if run is None or isinstance(error, Missing):
            raise
        name = db.once(find_run, run).name if run.isdigit() else run
        if not any(_stop_policy(db, name)):
            raise
        raise StoreError(
            f"{error} Nothing is restored yet. So that {name} deletes no more, any unfinished run "
            "of it is now cancelled, and its schedule is disabled."
        ) from None


def _earlier_restore(db: Database, run: str | None) -> Restore | None:
    if not (run and run.isascii() and run.isdigit() and len(run) < 19):
        return None
    with control_tables(db) as tx:
        return asked_of(tx, int(run))


def _with_schema(found: list[sources.Source], name: str) -> list[sources.Source]:
    if having := [one for one in found if one.manifest.of_schema(name).tables]:
        return having
    known = sorted({t.schema for one in found for t in one.manifest.tables if t.is_own})
    raise BadArgument(
        f"--schema: the archive has no row from {name}. It has rows from "
        f"{first_few(known, _MOST_NAMED)}. Check the name and its letter case."
    )


def _plan(found: list[sources.Source], only_schema: str | None) -> Plan:
    manifests = tuple(one.manifest for one in found)
    if only_schema is not None:
        manifests = tuple(one.of_schema(only_schema) for one in manifests)
    tables = sorted((t for one in manifests for t in one.tables), key=lambda t: not t.is_own)
    others = len({table.schema for table in tables if table.is_own}) - 1
    more = f", and {others:,} more in other schemas" if others > 0 else ""
    return Plan(tables[0].label + more if tables else "", manifests)


def _read_keys(given: list[str], plan: Plan) -> tuple[tuple[str, ...], ...]:
    if not given:
        return ()
    own = [table for table in plan.tables if table.is_own]
    if len({table.schema for table in own}) > 1 and any(m.has_schemas for m in plan.manifests):
        raise BadArgument("--key: each schema has keys of its own. Name one with --schema.")
    if not (key := next((table.key for table in own if table.key), None)):
        raise CannotRestore(
            "--key: the policy's table has no key, or the archive has none of its rows. Restore "
            "with --into SCHEMA, and copy what you need from there."
        )
    if len(given) > MOST_KEYS or any("\0" in text or len(text) > 10_000 for text in given):
        raise BadArgument(f"--key: give at most {MOST_KEYS:,} keys, each short and without a NUL.")
    keys = [
        (text,) if len(key) == 1 else tuple(next(csv.reader(io.StringIO(text, newline="")), []))
        for text in given
    ]
    if wrong := [text for text, values in zip(given, keys, strict=True) if len(values) != len(key)]:
        said = f"--key: {wrong[0]} is not a whole key. Give {','.join(key)} as one line of CSV."
        raise BadArgument(said)
    return tuple(dict.fromkeys(keys))


def _joins(tx: Transaction, policy: Policy, plan: Plan, path: str) -> tuple[Join, ...]:
    joins, children = [], [one for one in policy.children if isinstance(one, Child)]
    covered = {table.schema for table in plan.tables if table.is_own and children}
    for first in sorted(covered) if policy.schemas else [None]:
        tx.set(search_path=search_path(path, first))
        for child in children:
            with suppress(Refused):
                own = names.find_table(tx, child.table)
                parent = names.find_table(tx, child.parent or policy.table)
                joins.append(Join((own.schema, own.name), (parent.schema, parent.name), child.on))
    tx.set(search_path=path)
    return tuple(joins)


def _exempt(
    db: Database, spec: Restore, policy: Policy | None, tables: list[Table], by: str
) -> list[dict[str, str]]:
    """Before the rows are back, so that no run can take them again."""
    done = []
    times = names.spellings(policy.column) if policy and policy.column else set()
    for table, key in dict.fromkeys((t.names, t.key) for t in tables if t.is_own and t.key):
        column = "id" if "id" in key else ([name for name in key if name not in times] or key)[-1]
        if keys := [one for one in spec.keys if len(one) == len(key)]:
            rest = dict(zip(key, map(list, zip(*keys, strict=True)), strict=True))
            place = quoted(*table), quoted(column), rest.pop(column)
            added = exemptions.add(db, *place, _reason(spec), by, only=True, rest_of_key=rest)
            done.append({"table": added.table, "column": column})
    return done


def _reason(spec: Restore) -> str:
    return f"Restored from the archive of {spec.policy}"


def _stop_policy(db: Database, name: str) -> tuple[bool, list[int]]:
    """So that it does not delete the rows again. Returns whether it was active, and its runs."""
    with db.transaction() as tx:
        definition, schedule = definitions.lock(tx, name), schedules.find(tx, name)
        if not (definition and is_a_policy(definition)):
            return False, []
        is_active = bool(schedule and schedule.is_active and schedule.type == name)
        if is_active:
            schedules.set_active(tx, name, False)
        cancelled = states.cancel_all(tx, name, "Its rows are being restored.", Code.CANCELLED)
    control.wind_up(db, cancelled)
    return is_active, cancelled


def _run_for(db: Database, spec: Restore, plan: Plan, path: str, began: datetime, by: str) -> int:
    """The unfinished restore of the same rows, or else a new one."""
    name, stored = restores.name_for(spec.policy), to_json(spec)
    with db.transaction() as tx:
        restores.lock(tx)
        if run_id := restores.unfinished(tx, name, stored):
            runs.lock(tx, run_id)
            states.replay(tx, run_id, None)
            return run_id
        rows = None if spec.keys else sum(manifest.own_rows for manifest in plan.manifests)
        placed = restores.exemptions_since(tx, _reason(spec), began) if spec.keys else []
        asked = {restores.as_one(key) for key in spec.keys}
        each = ((id, restores.as_one([value, *rest.values()])) for id, value, rest in placed)
        own = tuple((id, key) for id, key in each if key in asked)
        plan = msgspec.structs.replace(plan, exemptions=own)
        bounds = plan.bounds(by_key=bool(spec.keys))
        run_id = states.create_planned(tx, KIND, name, spec, bounds, plan, rows or 0, path)
        history.note_started(tx, [run_id], by)
    return run_id
