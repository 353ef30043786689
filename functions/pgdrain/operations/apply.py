"""`apply`: migrates the control schema and makes it match the config, all or nothing."""

from contextlib import suppress
from typing import Any

from pgdrain.config import Config, JobSpec, Policy, to_json
from pgdrain.config.models import KEYS_THAT_KEEP_THE_LAG
from pgdrain.config.stored import Unreadable, stored_spec
from pgdrain.control import definitions, runs, schedules, settings
from pgdrain.control.definitions import Definition
from pgdrain.control.states import Kind
from pgdrain.cron import Cron
from pgdrain.errors import Refused
from pgdrain.notices import Code, Notice
from pgdrain.operations import exemptions, publications
from pgdrain.operations.control import finish_archive, wait_for_batches
from pgdrain.operations.plan import described, scope_now, session_search_path
from pgdrain.planning import clashes, review
from pgdrain.runs import settling, states
from pgdrain.runs.faults import Faults
from pgdrain.store import Database, Json, Transaction, ledger, schema

Spec = Policy | JobSpec
_SECONDS_FOR_SCHEMAS = 5  # of one policy. A deploy must not wait for thousands.


def apply(db: Database, config: Config, *, check_unchanged: bool = True) -> dict[str, Any]:
    """A deploy passes `check_unchanged=False`, so that a rollback cannot be refused."""
    path = session_search_path(db)
    known = {} if check_unchanged else _accepted_before(db, config.policies)
    to_check = {n for n, p in config.policies.items() if p.enabled and known.get(n) != p}
    warnings = _preflight(db, config.policies, to_check, path)
    _settle(db)
    wanted: dict[str, Spec] = {**config.policies, **config.jobs}
    changes: dict[str, list[Any]] = {key: [] for key in ("added", "changed", "removed")}
    cancelled: list[int] = []
    with db.transaction(lock_timeout="'30s'", statement_timeout="'10min'") as tx:
        migrated = publications.migrate(tx, config.database.allow_publications)
        warnings += publications.warnings(tx, config.database.allow_publications)
        stored = {row.name: row for row in definitions.lock_all(tx)}
        before = {name: row.spec for name, row in stored.items() if row.kind == "policy"}
        if before != _as_stored(config.policies):
            settings.note_replaced(tx, before)
        for name in sorted(stored.keys() - wanted.keys()):
            changes["removed"].append(name)
            cancelled += _retire(tx, name, "It was removed from the config.")
            definitions.remove(tx, name)
        for name, spec in wanted.items():
            old = stored.get(name)
            if old is None or not is_same(tx, old, spec, path):
                changes["changed" if old else "added"].append(name)
                cancelled += _put(tx, name, spec, path, old)
        warnings += exemptions.bring_up_to_date(tx)
        _register_schedules(tx, wanted, stored)
        schedules.retry_invalid(tx, changes["added"] + changes["changed"])
        settings.apply(tx, to_json(config.database), str(config.folder) if config.folder else None)
    wait_for_batches(db, cancelled, and_jobs=False)
    for run_id in cancelled if config.folder else []:  # A deploy leaves this to the workers.
        finish_archive(db, run_id)
    return (
        changes | {"migrations": migrated, "cancelled_runs": cancelled} | review.in_words(warnings)
    )


def _settle(db: Database) -> None:
    """A run that is past its deadline has failed. A change to its policy must not cancel it."""
    with suppress(Refused):  # The control schema has another version.
        with db.transaction() as tx:
            if not ledger.find(tx).has_ledger:
                return
            schema.require(tx)
        settling.settle(db, faults=Faults())


def readable(definition: Definition) -> Spec | None:
    with suppress(Unreadable):
        return stored_spec(definition.kind, definition.spec)
    return None


def is_same(tx: Transaction, old: Definition, spec: Spec, path: str) -> bool:
    if old.search_path != path or not (stored := readable(old)):
        return False
    if isinstance(spec, Policy):
        return stored == spec
    # Postgres compares payloads: to Python, 1 is true, and 1e300 changes on its way through jsonb.
    return definitions.matches(tx, old.name, to_json(spec))


def _as_stored(policies: dict[str, Policy]) -> dict[str, Json]:
    return {name: to_json(policy) for name, policy in policies.items()}


def _accepted_before(db: Database, policies: dict[str, Policy]) -> dict[str, Spec]:
    with db.transaction() as tx:
        if not ledger.find(tx).has_ledger:
            return {}
        if settings.was_replaced(tx, _as_stored(policies)):
            return dict(policies)  # A rollback. Each run still has its own preflight.
        return {row.name: spec for row in definitions.listing(tx) if (spec := readable(row))}


def _preflight(
    db: Database, policies: dict[str, Policy], to_check: set[str], path: str
) -> list[Notice]:
    """A policy that is not in `to_check` is refused only if it would defeat one that is."""
    refusals, warnings = [], []
    checked = {name: policies[name] for name in sorted(to_check)}
    for name, policy in policies.items():
        if not (policy.enabled and checked):
            continue
        others = policies if name in checked else checked
        try:
            scope = scope_now(db, policy, path)
            if name in checked:
                found = described(db, policy, scope, others, True, _SECONDS_FOR_SCHEMAS)
                warnings += [Notice(**one).about(name) for one in found["notices"]]
            else:
                clashes.require_none(db, policy, scope, others, _SECONDS_FOR_SCHEMAS)
        except Refused as refusal:
            refusals.append(refusal.notice.about(name))
    if refusals:
        said = "\n  ".join(["Nothing was applied:", *map(str, refusals)])
        raise Refused(said, code=refusals[0].code, causes=refusals)
    return warnings


def _put(tx: Transaction, name: str, spec: Spec, path: str, old: Definition | None) -> list[int]:
    """Returns the runs that the change cancels."""
    kind: Kind = "policy" if isinstance(spec, Policy) else "job"
    before = readable(old) if old else None
    same_rows = old is not None and old.search_path == path and _picks(before) == _picks(spec)
    definitions.put(tx, name, kind, to_json(spec), path, same_rows)
    if not spec.enabled:
        return _retire(tx, name, "It was disabled in the config.")
    if old and old.kind == kind == "job":
        runs.follow_job(tx, name, to_json(spec), path)
        new_zone = before is None or before.timezone != spec.timezone
        schedules.restart_applications(tx, name, enabled_again=not old.enabled, new_zone=new_zone)
        return []
    return states.cancel_all(tx, name, "Its policy was changed.")


def _picks(spec: Spec | None) -> dict[str, Any]:
    stored = to_json(spec) if spec else {}
    return {key: value for key, value in stored.items() if key not in KEYS_THAT_KEEP_THE_LAG}


def _retire(tx: Transaction, name: str, reason: str) -> list[int]:
    runs.dismiss_all(tx, name)
    return states.cancel_all(tx, name, reason)


def _register_schedules(
    tx: Transaction, wanted: dict[str, Spec], stored: dict[str, Definition]
) -> None:
    now, names = settings.get(tx).now, []
    for name, spec in wanted.items():
        if spec.schedule is None:
            continue
        names.append(name)
        first = next(Cron(spec.schedule, spec.timezone).after(now))
        if not schedules.put(
            tx,
            name,
            payload=spec.payload if isinstance(spec, JobSpec) else None,
            schedule=spec.schedule,
            timezone=spec.timezone,
            enabled=spec.enabled,
            toggled=name in stored and stored[name].enabled != spec.enabled,
            next=first,
        ):
            raise Refused(
                f"Nothing was applied: an application's row in pgdrain.cron_schedules already has "
                f"the id {name}. Rename one of the two.",
                code=Code.BAD_SCHEDULE,
            )
        schedules.fill_next(tx, name, first)
    schedules.remove_others(tx, names)
