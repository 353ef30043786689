"""`restore`: checks what it can beforehand, stops the policy, and creates the run."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import Literal

from msgspec.structs import replace

from pgdrain.archive import archives
from pgdrain.archive.fit import Choices
from pgdrain.archive.manifest import RUNNING
from pgdrain.archive.store import Missing, StoreError
from pgdrain.config.models import Policy, to_json
from pgdrain.control import definitions, history, runs, schedules, settings
from pgdrain.engine import states
from pgdrain.engine.receipts import Receipt
from pgdrain.errors import BadArgument, Code, Notice, first_few
from pgdrain.operations import control, exemptions, publications, sources
from pgdrain.operations.lookup import control_tables, find_run, session_search_path
from pgdrain.operations.receipt import extended
from pgdrain.operations.sources import Source
from pgdrain.store import Database, quoted, schema
from pgdrain.tables import names
from pgdrain.tasks.drain.task import is_a_policy
from pgdrain.tasks.erase.requests import records as erasure_records
from pgdrain.tasks.restore import destination, joins, partitions, preparing, restores
from pgdrain.tasks.restore.destination import CannotRestore
from pgdrain.tasks.restore.plan import Key, Restore, Target, bounds_of, renamed, segments_of
from pgdrain.tasks.restore.task import KIND, asked_of

MOST_KEYS = 1000
_MOST_NAMED = 5
_SEGMENTS_AT_ONCE = 50
_WHY_CANCELLED = "Its rows are being restored."


class Begun(Receipt, kw_only=True):
    """With what was done before the run was created."""

    schedule_disabled: bool
    cancelled_runs: list[int]
    earlier_runs: list[int]
    exempted: list[dict[str, str]]
    retyped: list[str]
    partitions_created: list[str]
    not_empty: list[str]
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
    maps: list[str] | None = None,
    skips: list[str] | None = None,
    labels: list[str] | None = None,
    accept_changes: bool = False,
) -> Begun:
    """`run` may also be the id of a restore, which then goes on or is done again.

    Whatever is given beside that id replaces what that restore was asked.
    """
    if into is not None and (maps or skips or labels):
        said = (
            "--into gives the rows as they were archived, so it takes no --map, --skip or --label."
        )
        raise BadArgument(f"{said} Leave those out.")
    asked = Restore(policy="", sources=())
    if earlier := _earlier_restore(db, run):
        asked, places = earlier, earlier.sources[: None if earlier.keys else 1]
        found = [sources.finished(db, sources.find(db, None, place)[0]) for place in places]
    else:
        with _stopping_anyway(db, None if keys or into is not None else run):
            found = sources.find(db, run, source, every=bool(keys) or only_schema is not None)
    if (tenant := asked.schema if only_schema is None else only_schema) is not None:
        found = _with_schema(found, tenant)[: None if keys or asked.keys else 1]
    was, name, path = asked.choices, found[0].manifest.policy, session_search_path(db)
    with db.transaction() as tx:
        if not schema.is_there(tx):
            publications.migrate(tx)
        policy, began = sources.applied_policy(tx, name), settings.get(tx).now
    spec = Restore(
        policy=name,
        sources=(),
        into=asked.into if into is None else into,
        keys=_read_keys(keys, found) if keys else asked.keys,
        schema=tenant,
        choices=Choices(
            (*(maps or ()), *was.maps),
            (*(skips or ()), *was.skips),
            (*was.labels, *(labels or ())),
            accept_changes or was.accepts_changes,
        ),
        pace=pace or (earlier or policy or asked).pace,
    )
    planned = _Planned(db, spec, found, policy, path)
    exempted, earlier_runs, (is_disabled, cancelled) = [], [], (False, list[int]())
    if spec.keys and spec.into is None:
        exempted = _exempt(db, planned, policy, by)
    elif spec.into is None:
        is_disabled, cancelled = _stop_policy(db, name)
        if (whole := sources.finished(db, found[0])) != found[0]:  # It archived more meanwhile.
            planned = _Planned(db, spec, found := _with_schema([whole], tenant), policy, path)
        others = [id for id in db.once(archives.with_rows, name) if id < found[0].manifest.run_id]
        earlier_runs = others[:_MOST_NAMED] if run == name else []
    created = [] if spec.into else partitions.bring_back(db, planned.segments, planned.spec.keys)
    return extended(
        control.settled_receipt(db, _run_for(db, planned, path, began, by)),
        Begun,
        schedule_disabled=is_disabled,
        cancelled_runs=cancelled,
        earlier_runs=earlier_runs,
        exempted=exempted,
        retyped=planned.retyped,
        partitions_created=created,
        not_empty=planned.not_empty,
        is_partial=not spec.keys and found[0].manifest.state == RUNNING,
    )


class _Planned:
    """It raises `Refused` unless the tables can take the rows."""

    def __init__(
        self, db: Database, spec: Restore, found: list[Source], policy: Policy | None, path: str
    ) -> None:
        spec, found = _with_parts(db, spec, found)
        self.manifests = [one.manifest for one in found]
        self.is_one_range = bool(spec.keys or spec.split)
        maps = () if spec.into else spec.choices.maps
        segments, of_tables = renamed(segments_of(self.manifests, self.is_one_range), maps)
        spec = replace(spec, sources=tuple(one.location for one in found), renamed=(*of_tables,))
        policies = [*filter(None, [policy]), *db.once(sources.frozen_policies, found)]
        prepared = preparing.prepare(db, spec, joins.added_to(db, segments, policies, path), path)
        self.spec, self.segments, self.retyped, self.not_empty = prepared

    @property
    def label(self) -> str:
        tables = sorted(self.manifests[0].tables, key=lambda table: not table.is_own)
        others = len({table.schema for table in tables if table.is_own}) - 1
        more = f", and {others:,} more in other schemas" if others > 0 else ""
        return tables[0].label + more if tables else ""


def _with_parts(db: Database, spec: Restore, found: list[Source]) -> tuple[Restore, list[Source]]:
    """Adds the earlier runs that took parts of a family, and left the rest to a later one."""
    latest = found[0].manifest
    is_ours = db.once(sources.is_in_the_record, found[0])
    left = db.once(archives.split_before, spec.policy, latest.run_id) if is_ours else []
    oldest = min((run_id for run_id, _ in left), default=latest.run_id)
    if left and not spec.keys:
        every = sources.find(db, spec.policy, None, every=True)
        before = [one for one in every if oldest <= one.manifest.run_id < latest.run_id]
        found = [found[0], *(_of_schema(one, spec.schema) for one in before)]
        spec = replace(spec, split=tuple(dict.fromkeys(tuple(key) for _, key in left)))
    each = enumerate((one.manifest for one in found), 1)  # Format 1 kept no record of its parts.
    places = [
        n for n, one in each if one.split_families and (one.run_id >= oldest or one.format == 1)
    ]
    return replace(spec, with_parts=max(places, default=0)), found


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


def _of_schema(source: Source, name: str | None) -> Source:
    return source if name is None else source._replace(manifest=source.manifest.of_schema(name))


def _with_schema(found: list[Source], name: str | None) -> list[Source]:
    each = (_of_schema(one, name) for one in found)
    if having := [one for one in each if one.manifest.tables or name is None]:
        return having
    known = sorted({t.schema for one in found for t in one.manifest.tables if t.is_own})
    raise BadArgument(
        f"--schema: the archive has no row from {name}. It has rows from "
        f"{first_few(known, _MOST_NAMED)}. Check the name and its letter case."
    )


def _read_keys(given: list[str], found: list[Source]) -> tuple[Key, ...]:
    own = [table for one in found for table in one.manifest.tables if table.is_own]
    if len({table.schema for table in own}) > 1 and any(one.manifest.has_schemas for one in found):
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


def _exempt(
    db: Database, planned: _Planned, policy: Policy | None, by: str
) -> list[dict[str, str]]:
    """Before the rows are back, so that no run can take them again."""
    done, spec = [], planned.spec
    own = {e.shape: e for one in planned.segments for e in one.entries if e.shape.is_own}
    tables: dict[tuple[tuple[str, str], Key], None] = {}
    for entry in own.values():
        if key := db.once(destination.find, entry, spec).live(entry.shape.key):
            tables[entry.shape.names, key] = None
    times = names.spellings(policy.column) if policy and policy.column else set()
    for table, key in tables:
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
        cancelled = states.cancel_all(tx, name, _WHY_CANCELLED, Code.CANCELLED)
    control.wind_up(db, cancelled)
    return is_active, cancelled


def _run_for(db: Database, planned: _Planned, path: str, began: datetime, by: str) -> int:
    """The unfinished restore of the same rows, or else a new one."""
    spec, segments = planned.spec, planned.segments
    name, stored = restores.name_for(spec.policy), to_json(spec)
    with db.transaction(idle_in_transaction_session_timeout="'1min'") as tx:
        restores.lock(tx)
        if not (spec.keys or spec.into) and definitions.lock(
            tx, spec.policy
        ):  # One may have begun.
            states.cancel_all(tx, spec.policy, _WHY_CANCELLED, Code.CANCELLED)
        run_id = restores.unfinished(tx, name, stored)
        if run_id and (before := asked_of(tx, run_id)) and before.renamed != spec.renamed:
            why = Notice(Code.SUPERSEDED, "Another restore goes on, under the tables' new names.")
            states.move(tx, states.CANCEL, run_id, reason=why)
        elif run_id:
            runs.lock(tx, run_id)
            restores.change_spec(tx, run_id, stored)
            states.replay(tx, run_id, None)
            return run_id
        if request := erasure_records.in_the_way(tx, list(spec.sources)):
            raise CannotRestore(
                f"The erasure of request {request} is not done, and this restore could bring its "
                "rows back. Let it finish first. `pgdrain erasures` shows how far it is."
            )
        rows = 0 if spec.keys else planned.manifests[0].own_rows
        placed = restores.exemptions_since(tx, _reason(spec), began) if spec.keys else []
        asked = {restores.as_one(key) for key in spec.keys}
        each = ((id, restores.as_one([value, *rest.values()])) for id, value, rest in placed)
        own = tuple((id, key) for id, key in each if key in asked)
        bounds = list(bounds_of(segments, planned.is_one_range))
        target = Target(planned.label, own)
        run_id = states.create_planned(tx, KIND, name, spec, bounds, target, rows, path)
        for start in range(0, len(segments), _SEGMENTS_AT_ONCE):
            restores.add_segments(tx, run_id, start, segments[start : start + _SEGMENTS_AT_ONCE])
        history.note_started(tx, [run_id], by)
    return run_id
