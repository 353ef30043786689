"""`status`: one run's receipt, or everything at a glance. It only reads."""

from datetime import datetime

from msgspec import Struct

from pgdrain import snapshot as metrics
from pgdrain.control import definitions, runs, settings
from pgdrain.engine.receipts import Receipt, Summary
from pgdrain.monitoring import health, views
from pgdrain.operations import troubles
from pgdrain.operations.lookup import control_tables, find_run
from pgdrain.operations.receipt import receipt, summary
from pgdrain.signals import Metric
from pgdrain.store import Database, Transaction
from pgdrain.tasks.drain.task import is_a_policy
from pgdrain.tasks.erase.requests import records


class Entry(Struct):
    """A policy or a job."""

    name: str
    kind: str
    enabled: bool
    schedule: str | None
    next_run_at: datetime | None
    last_run: Summary | None
    drained_to: datetime | None
    retention_lag_seconds: float | None
    max_behind_seconds: float | None
    is_behind: bool


class Overview(Struct):
    now: datetime
    paused: bool
    last_tick: datetime | None
    policies: list[Entry]
    jobs: list[Entry]
    subjects: dict[str, int]  # the open requests of each
    runs: list[Summary]
    database: health.Health
    metrics: dict[Metric, int | float]
    needs_a_person: list[troubles.Trouble]


def status(db: Database, run: str | None = None) -> Receipt | Overview:
    with control_tables(db, read_only=True) as tx:
        found = find_run(tx, run) if run is not None else None
    if found:
        return receipt(db, found.id)
    with db.transaction(read_only=True) as tx:
        unknown, limits = views.unknown_signals(tx), settings.get(tx).limits_or_defaults
    database = health.check(db, limits)
    database.unknown.update(unknown)
    with db.transaction(read_only=True) as tx:
        system, snapshot = settings.get(tx), metrics.read(tx)
        applied = definitions.with_schedules(tx)
        unfinished = [summary(tx, id) for id in runs.unfinished_ids(tx, troubles.MOST_LISTED)]
        return Overview(
            now=system.now,
            paused=system.paused_at is not None,
            last_tick=system.ticked_at,
            policies=[_entry(tx, row, snapshot) for row in applied if is_a_policy(row)],
            jobs=[_entry(tx, row, snapshot) for row in applied if not is_a_policy(row)],
            subjects=dict(records.open_counts(tx)),
            runs=[one for one in unfinished if not one.finished_at],
            database=database,
            metrics=snapshot.values,
            needs_a_person=[
                *troubles.of_the_gates(database),
                *troubles.find(tx, system, snapshot, applied, unfinished),
            ],
        )


def _entry(tx: Transaction, row: definitions.WithSchedule, snapshot: metrics.Snapshot) -> Entry:
    is_on = row.enabled and row.is_active is not False
    latest = runs.latest_id(tx, row.name)
    return Entry(
        name=row.name,
        kind=row.kind,
        enabled=is_on,
        schedule=row.cron_expression,
        next_run_at=row.next_run_at if is_on else None,
        last_run=summary(tx, latest) if latest else None,
        drained_to=row.drained_to,
        retention_lag_seconds=snapshot.retention_lags.get(row.name),
        max_behind_seconds=snapshot.max_behind.get(row.name),
        is_behind=row.name in snapshot.behind,
    )
