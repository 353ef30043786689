"""`status`: one run's receipt, or everything at a glance. It only reads."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from pgdrain.config import Limits
from pgdrain.config.stored import Unreadable, stored_limits
from pgdrain.control import definitions, runs, settings
from pgdrain.monitoring import health, monitor
from pgdrain.operations import troubles
from pgdrain.operations.lookup import control_tables, find_run
from pgdrain.operations.receipt import receipt, summary
from pgdrain.runs import metrics
from pgdrain.store import Database, Transaction


def status(db: Database, run: str | None = None) -> dict[str, Any]:
    with control_tables(db, read_only=True) as tx:
        found = find_run(tx, run) if run is not None else None
    if found:
        return receipt(db, found.id)
    database = _database(db)
    with db.transaction(read_only=True) as tx:
        system, snapshot = settings.get(tx), metrics.read(tx)
        applied = definitions.with_schedules(tx)
        entries = [_entry(tx, row, snapshot) for row in applied]
        unfinished = [summary(tx, id) for id in runs.unfinished_ids(tx, troubles.MOST_LISTED)]
        return {
            "now": system.now,
            "paused": system.paused_at is not None,
            "last_tick": system.ticked_at,
            "policies": [entry for entry in entries if entry["kind"] == "policy"],
            "jobs": [entry for entry in entries if entry["kind"] == "job"],
            "runs": [one for one in unfinished if not one["finished_at"]],
            "database": database,
            "metrics": snapshot.values,
            "needs_a_person": troubles.find(tx, system, snapshot, applied, unfinished),
        }


def _database(db: Database) -> dict[str, Any]:
    limits = Limits()
    with db.transaction(read_only=True) as tx:
        unknown = monitor.unknown_signals(tx)
        with suppress(Unreadable):
            limits = stored_limits(settings.get(tx).limits)
    found = health.check(db, limits)
    return asdict(found) | {"unknown": found.unknown | unknown}


def _entry(
    tx: Transaction, row: definitions.WithSchedule, snapshot: metrics.Snapshot
) -> dict[str, Any]:
    is_on = row.enabled and row.is_active is not False
    latest = runs.latest_id(tx, row.name)
    return {
        "name": row.name,
        "kind": row.kind,
        "enabled": is_on,
        "schedule": row.cron_expression,
        "next_run_at": row.next_run_at if is_on else None,
        "last_run": summary(tx, latest) if latest else None,
        "drained_to": row.drained_to,
        "retention_lag_seconds": snapshot.retention_lags.get(row.name),
        "max_behind_seconds": snapshot.max_behind.get(row.name),
        "is_behind": row.name in snapshot.behind,
    }
