"""`apply`: migrates the control schema and makes it match the config, all or nothing."""

from collections.abc import Container
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

import psycopg
from msgspec import Struct

from pgdrain.archive import owners, places, records
from pgdrain.archive.store import StoreError
from pgdrain.config.models import (
    KEYS_THAT_KEEP_THE_LAG,
    Config,
    JobSpec,
    Scheduled,
    to_json,
)
from pgdrain.config.section import Section
from pgdrain.control import definitions, ranges, runs, schedules, settings, versions
from pgdrain.control import subjects as applied_subjects
from pgdrain.cron import Cron
from pgdrain.engine import settling, states
from pgdrain.engine.faults import Faults
from pgdrain.errors import Code, Notice, Refused, count
from pgdrain.monitoring import wait_while
from pgdrain.operations import changes, exemptions, publications, subjects
from pgdrain.operations.control import wind_up
from pgdrain.operations.lookup import session_search_path
from pgdrain.operations.plan import scope_now
from pgdrain.store import Database, Transaction, naming, schema
from pgdrain.tasks.drain.planning import clashes
from pgdrain.tasks.drain.planning.description import describe
from pgdrain.tasks.drain.task import is_a_policy
from pgdrain.tasks.erase.requests import ledger

_SECONDS_FOR_SCHEMAS = 5  # of one policy. A deploy must not wait for thousands.

InFleet = Literal["joined", "renamed", "cloned", "left"]


class Applied(Struct):
    added: list[str]
    changed: list[str]
    removed: list[str]
    database: list[str]  # the keys of that section which have changed
    fleet: InFleet | None
    migrations: list[int]
    cancelled_runs: list[int]
    warnings: list[str]
    notices: list[Notice]


def apply(
    db: Database, config: Config, *, check_unchanged: bool = True, by: str | None = None
) -> Applied:
    """A deploy passes `check_unchanged=False`, so that a rollback cannot be refused."""
    return store(db, config, check(db, config, check_unchanged), by)


def check(db: Database, config: Config, check_unchanged: bool) -> list[Notice]:
    """Returns the warnings."""
    with suppress(psycopg.errors.InsufficientPrivilege):  # `store` says which one is missing.
        db.name.require(db.read(naming.stored))
        db.once(schema.refuse_a_newer_one_if_any)  # The refusal of a policy would hide this.
    path = session_search_path(db)
    known = {} if check_unchanged else db.once(_accepted_before, config)
    to_check = {name for name, one in _checked_sections(config).items() if known.get(name) != one}
    warnings = _preflight(db, config, to_check, path)
    if check_unchanged or not db.once(_has_had_wait_while, config.database.wait_while):
        warnings += wait_while.check(db, config.database)
    return warnings


def store(
    db: Database,
    config: Config,
    found_before: list[Notice],
    by: str | None,
    fleet: Container[str] = (),
    lasts: bool = True,
) -> Applied:
    """Without `lasts`, it undoes everything at the end, and so only shows that it would work.

    `fleet` has the names of all databases. One that has had another of these is a clone.
    """
    path, warnings = session_search_path(db), list(found_before)
    _settle(db)
    with db.transaction(lock_timeout="'30s'", statement_timeout="'10min'") as tx:
        if not lasts:
            tx.roll_back_at_the_end()
        migrated = publications.migrate(tx, config.database.allow_publications)
        in_fleet = _change_of_name(naming.take(tx, db.name), db.name.own, fleet)
        places_before = places.present(tx)
        warnings += publications.warnings(tx, config.database.allow_publications)
        stored, stored_subjects = definitions.lock_all(tx), applied_subjects.listing(tx)
        versions.note_edits(tx)
        before = {row.name: row.spec for row in stored if is_a_policy(row)}
        before |= {row.name: row.spec for row in stored_subjects}
        if before != _checked_as_json(config):
            settings.note_replaced(tx, before)
        found = changes.differences(tx, stored, config.definitions, path)
        cancelled = [run_id for one in found for run_id in _carry_out(tx, one, path)]
        of_subjects = subjects.differences(stored_subjects, config.enabled_subjects, path)
        cancelled += subjects.store(tx, of_subjects, path)
        versions.note_applied(tx, by)
        warnings += exemptions.bring_up_to_date(tx)
        warnings += [_soon_removed(*one) for one in records.follow_the_config(tx)]
        _register_schedules(tx, config.definitions, {row.name: row for row in stored})
        schedules.retry_invalid(tx, [one.name for one in found if one.new])
        limits = changes.of_limits(tx, config.database)
        settings.apply(tx, to_json(config.database), str(config.folder) if config.folder else None)
        moves = places.note_moves(tx, places_before)
        if in_fleet == "cloned":
            places.disown(tx, owners.route(tx))
    if lasts and config.folder and in_fleet != "cloned":  # A deploy has no rights on S3.
        warnings += [said for old, new in moves if old.is_ledger for said in _carry(old, new)]
    if lasts:  # A deploy leaves the archives to the workers.
        (wind_up if config.folder else ranges.wait_for_batches)(db, cancelled)
    added, changed, removed = changes.sorted_out([*found, *of_subjects], path)
    return Applied(
        *(added, list(changed), removed),
        database=list(limits),
        fleet=in_fleet,
        migrations=migrated,
        cancelled_runs=cancelled,
        warnings=list(map(str, warnings)),
        notices=warnings,
    )


def _change_of_name(old: str | None, new: str | None, fleet: Container[str]) -> InFleet | None:
    if old == new:
        return None
    if old and new:
        return "cloned" if old in fleet else "renamed"
    return "joined" if new else "left"


def _carry(old: places.Place, new: places.Place) -> list[Notice]:
    try:
        ledger.carry_over(old.root, new.root, old.name)
    except (StoreError, Refused) as error:
        said = f"Its ledger could not be copied from {old.root}, so keep that folder. {error}"
        return [Notice(Code.ARCHIVE_FAILED, said).about(old.name, "subjects")]
    return []


def _soon_removed(policy: str, runs: int, at: datetime) -> Notice:
    said = (
        f"Under this archive_keep, the archives of {count(runs, 'earlier run')} will be removed "
        f"for good at {at:%Y-%m-%d %H:%M} UTC, except any with an exempt row. If that is not "
        "meant, correct it before then."
    )
    return Notice(Code.ARCHIVES_EXPIRE, said).about(policy)


def _settle(db: Database) -> None:
    """A run that is past its deadline has failed. A change to its policy must not cancel it."""
    with suppress(Refused):  # The control schema has another version.
        if db.once(schema.is_there):
            settling.settle(db, faults=Faults())


def _checked_sections(config: Config) -> dict[str, Section]:
    return {**config.policies, **config.enabled_subjects}


def _checked_as_json(config: Config) -> dict[str, Any]:
    return {name: to_json(one) for name, one in _checked_sections(config).items()}


def _accepted_before(tx: Transaction, config: Config) -> dict[str, Section]:
    if not schema.find_ledger(tx).has_ledger:
        return {}
    if settings.was_replaced(tx, _checked_as_json(config)):
        return _checked_sections(config)  # A rollback. Each run still checks its own.
    known = {row.name: spec for row in definitions.listing(tx) if (spec := changes.readable(row))}
    return {**known, **{name: one for name, (one, _) in applied_subjects.readable(tx).items()}}


def _has_had_wait_while(tx: Transaction, query: str | None) -> bool:
    return schema.find_ledger(tx).has_ledger and settings.has_had_wait_while(tx, query)


def _preflight(db: Database, config: Config, to_check: set[str], path: str) -> list[Notice]:
    """A policy that is not in `to_check` is refused only if it would defeat one that is."""
    refusals, warnings, policies = list[Notice](), list[Notice](), config.policies
    checked = {n: policies[n] for n in sorted(to_check & policies.keys()) if policies[n].enabled}
    for name, policy in policies.items():
        if not (policy.enabled and checked):
            continue
        others = policies if name in checked else checked
        try:
            scope = scope_now(db, policy, path)
            if name in checked:
                found = describe(db, name, policy, scope, others, True, _SECONDS_FOR_SCHEMAS)
                warnings += [one.about(name) for one in found.notices]
            else:
                clashes.require_none(db, policy, scope, others, _SECONDS_FOR_SCHEMAS)
        except Refused as refusal:
            refusals.append(refusal.notice.about(name))
    for name in sorted(to_check & config.enabled_subjects.keys()):
        plan = subjects.describe(db, name, config.enabled_subjects[name], path)
        (refusals if plan.refusal else warnings).extend(
            n.about(name, "subjects") for n in plan.notices
        )
    if refusals:
        said = "\n  ".join(["Nothing was applied:", *map(str, refusals)])
        raise Refused(said, code=refusals[0].code, causes=refusals)
    return warnings


def _carry_out(tx: Transaction, change: changes.Difference, path: str) -> list[int]:
    """Returns the runs that the change cancels."""
    (name, old, new), before = change, change.before
    if new:
        same_rows = old is not None and old.search_path == path and _picks(before) == _picks(new)
        definitions.put(tx, name, new.kind, to_json(new), path, same_rows)
    else:
        definitions.remove(tx, name)
    if not (new and new.enabled):
        runs.dismiss_all(tx, name)
    if why := change.why_runs_end:
        return states.cancel_all(tx, name, why)
    assert old and new
    runs.follow_job(tx, name, to_json(new), path)
    new_zone = before is None or before.timezone != new.timezone
    schedules.restart_applications(tx, name, enabled_again=not old.enabled, new_zone=new_zone)
    return []


def _picks(spec: Scheduled | None) -> dict[str, Any]:
    stored = to_json(spec) if spec else {}
    return {key: value for key, value in stored.items() if key not in KEYS_THAT_KEEP_THE_LAG}


def _register_schedules(
    tx: Transaction, wanted: dict[str, Scheduled], stored: dict[str, definitions.Definition]
) -> None:
    now, names = settings.get(tx).now, []
    for name, spec in wanted.items():
        if spec.schedule is None:
            continue
        names.append(name)
        first = next(Cron(spec.schedule, spec.timezone).after(now))
        payload = spec.payload if isinstance(spec, JobSpec) else None
        toggled = name in stored and stored[name].enabled != spec.enabled
        if not schedules.put(tx, name, spec, payload, toggled, first):
            raise Refused(
                f"Nothing was applied: an application's row in pgdrain.cron_schedules already has "
                f"the id {name}. Rename one of the two.",
                code=Code.BAD_SCHEDULE,
            )
        schedules.fill_next(tx, name, first)
    schedules.remove_others(tx, names)
