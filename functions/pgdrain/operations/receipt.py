"""A run's receipt: what it did, what is left, and what a person should do. It only reads."""

from contextlib import suppress
from datetime import timedelta
from typing import Any

from pgdrain.config.stored import Unreadable, stored_plan, stored_restore
from pgdrain.control import (
    archives,
    blocked_rows,
    planning,
    ranges,
    run_schemas,
    runs,
    settings,
    table_plans,
)
from pgdrain.control.batches import UNLINKED
from pgdrain.control.runs import Run
from pgdrain.control.states import WORKING, RunState
from pgdrain.control.table_plans import STAYS_ATTACHED
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.notices import Code
from pgdrain.operations import advice, disk
from pgdrain.planning import review
from pgdrain.restoring.plan import LEFT_OUT, PRESENT, RESTORED, missing_keys
from pgdrain.runs import states
from pgdrain.runs.schemas import notice_of
from pgdrain.store import Database, Transaction
from pgdrain.tables.plan import TablePlan
from pgdrain.tables.target import Target

MOST_LISTED = 1000
QUIET = timedelta(minutes=10)  # With no tick or checkpoint for this long, a run is unattended.
_IN_LINE = "an earlier run is not over"
_NOT_A_RESTORE: dict[str, Any] = {"rows_restored": 0, "rows_present": 0, "restore": None}
_RANGE_COUNTS = ("total", "done", "quarantined", "pending", "queued", "leased")


def receipt(db: Database, run_id: int) -> dict[str, Any]:
    with db.transaction(read_only=True) as tx:
        run, totals = _as_of_now(tx, run_id)
        plans = []
        for row in table_plans.of_run(tx, run_id):
            with suppress(Unreadable):  # The run's reason says so, once a worker has met it.
                plans.append((stored_plan(TablePlan, row.plan), row))
        by_oid = {plan.oid: plan for plan, _ in plans}
        blocked = blocked_rows.first(tx, run_id, MOST_LISTED)
        found = _summary(tx, run, totals)
        deleted = [(plan, row.rows_deleted) for plan, row in plans]
        return found | {
            "table": run.target.get("label") if isinstance(run.target, dict) else None,
            "tables": [
                {"table": plan.label, "walk": plan.walk, "why": plan.why}
                | _own_rows(run, row.rows_deleted)
                for plan, row in plans
                if not plan.goes_whole
            ],
            "partitions": [
                {"table": plan.label, "outcome": row.outcome, "estimated_rows": plan.estimated_rows}
                for plan, row in plans
                if row.outcome and row.outcome != STAYS_ATTACHED
            ],
            **_schemas(tx, run),
            "partitions_exempt": [p.label for p, row in plans if row.outcome == STAYS_ATTACHED],
            "blocked": [_blocked(row, by_oid[row.relid]) for row in blocked if row.relid in by_oid],
            "errors": [row._asdict() for row in ranges.in_error(tx, run_id, MOST_LISTED)],
            **review.in_words([notice_of(one) for one in run.warnings]),
            "disk": disk.report(tx, run, deleted, found["children"]),
        }


def summary(tx: Transaction, run_id: int) -> dict[str, Any]:
    """The part of a receipt whose size does not grow with the run."""
    return _summary(tx, *_as_of_now(tx, run_id))


def _as_of_now(tx: Transaction, run_id: int) -> tuple[Run, ranges.Totals]:
    run, totals = runs.get(tx, run_id), ranges.totals(tx, run_id)
    return states.as_of_now(run, totals), totals


def _summary(tx: Transaction, run: Run, totals: ranges.Totals) -> dict[str, Any]:
    errors, system = ranges.in_error(tx, run.id, most=1), settings.get(tx)
    all_paused = system.paused_at is not None and run.state in WORKING
    should_work = run.state in WORKING and not all_paused
    signs_of_life = [at for at in (system.ticked_at, totals.worked_at) if at]
    is_quiet = not totals.alive and all(run.now - at > QUIET for at in signs_of_life)
    is_quiet = is_quiet and not run.attended_until and not (run.opens_at or run.now) > run.now
    is_abandoned = should_work and not is_ticking(system) and _its_process_died(run, totals)
    seconds = ((run.finished_at or run.now) - run.created_at).total_seconds()
    blocked = blocked_rows.totals(tx, run.id).rows
    ended_badly = run.state is RunState.FAILED or (run.state is RunState.COMPLETE and blocked > 0)
    archive = archives.find(tx, run.id) if run.sets("archive") else None
    found = {
        "run_id": run.id,
        "policy": run.name,
        "kind": run.kind,
        "schedule": run.schedule_id,
        "state": RunState.PAUSED if all_paused else run.state,
        "reason": "Everything is paused." if all_paused else run.reason,
        "reason_code": Code.RUN_PAUSED if all_paused else run.reason_code,
        "reason_sql": run.reason_sql,
        "waiting_on": _waiting_on(run, archive),
        "slowed_by": _vacuum_in_the_way(tx, run) if should_work else None,
        "unattended": is_abandoned or (should_work and is_quiet),
        "abandoned": is_abandoned,
        "planning": _planning(tx, run),
        "cleared": ended_badly and not run.needs_person,
        "last_error": errors[0].error if errors else None,
        "slot": run.slot,
        "last_slot": run.last_slot,
        "cutoff": run.cutoff,
        "started_at": run.created_at,
        "finished_at": run.finished_at,
        "deadline": None if run.is_over or run.stopped_at else run.deadline_at,
        "seconds": round(seconds, 3),
        "action": None if run.kind != "policy" else "scrub" if run.sets("scrub") else "delete",
        **_own_rows(run, totals.rows_deleted),
        **(counts := _restored(tx, run) if run.kind == "restore" else _family(tx, run)),
        "archive": _shown(archive) if archive else None,
        "rows_blocked": blocked,
        "estimated_rows": run.estimated_rows,
        "ranges": {name: getattr(totals, name) for name in _RANGE_COUNTS},
    }
    if run.kind == "restore":
        totals = totals._replace(rows_deleted=counts["rows_restored"] + counts["rows_present"])
    pace = _pace(run, totals, is_idle=bool(found["unattended"] or found["waiting_on"]))
    return found | pace | {"next_step": advice.next_step(tx, found, all_paused)}


def _own_rows(run: Run, rows: int) -> dict[str, int]:
    """A range counts the rows that its action took, whichever action that is."""
    return {"rows_deleted": 0, "rows_scrubbed": 0} | {
        "rows_scrubbed" if run.sets("scrub") else "rows_deleted": rows
    }


def _schemas(tx: Transaction, run: Run) -> dict[str, Any]:
    if not run.sets("schemas"):
        return {"schemas": None, "schemas_covered": None}
    lines = []
    for line in run_schemas.lines(tx, run.id):
        refusal = notice_of(line.refusal) if line.refusal else None
        lines.append(
            {"schema": line.name, **_own_rows(run, line.rows), "rows_blocked": line.rows_blocked}
            | {"ranges_quarantined": line.ranges_quarantined}
            | {"refusal": refusal and str(refusal), "notice": refusal and refusal.as_json()}
        )
    covered = run.target.get("schemas") if isinstance(run.target, dict) else None
    return {"schemas": lines, "schemas_covered": covered}


def _family(tx: Transaction, run: Run) -> dict[str, Any]:
    children = {}
    with suppress(Unreadable):  # Under `schemas`, only the tables that lost rows are listed.
        children = {one.label: 0 for one in stored_plan(Target, run.target).children}
    counts = ranges.other_rows(tx, run.id) if run.sets("children") or run.sets("unlink") else {}
    unlinked = counts.pop(UNLINKED, 0)
    return {"children": children | counts, "rows_unlinked": unlinked} | _NOT_A_RESTORE


def _restored(tx: Transaction, run: Run) -> dict[str, Any]:
    counts, asked = ranges.other_rows(tx, run.id), None
    with suppress(Unreadable):
        spec = stored_restore(run.spec)
        left_out = {
            k.removeprefix(LEFT_OUT): n for k, n in counts.items() if k.startswith(LEFT_OUT)
        }
        asked = {
            "from": spec.sources,
            "into": spec.into,
            "keys_not_found": missing_keys(spec, counts),
            "children_left_out": left_out,
        }
    return {
        "children": {k: n for k, n in counts.items() if "." in k and not k.startswith(LEFT_OUT)},
        "rows_unlinked": 0,
        "rows_restored": counts.get(RESTORED, 0),
        "rows_present": counts.get(PRESENT, 0),
        "restore": asked,
    }


def _shown(archive: archives.Archive) -> dict[str, Any]:
    """A run that has deleted nothing may have no folder."""
    shown = {name: getattr(archive, name) for name in ("files", "bytes", "pending_bytes", "error")}
    return {"location": archive.location if archive.opened_at or archive.error else None} | shown


def is_ticking(system: settings.Settings) -> bool:
    gap = timedelta(seconds=3 * system.tick_seconds + 7) if system.tick_seconds else QUIET
    return bool(system.ticked_at and system.now - system.ticked_at <= gap)


def _its_process_died(run: Run, totals: ranges.Totals) -> bool:
    """A process that is stopped hands back its leases and leaves the run. A dead one cannot."""
    if until := run.attended_until:
        if until > run.now:
            return False
        if not (totals.worked_at and totals.worked_at > until):
            return True
    if run.planner_expires_at and not run.planned_at:
        return run.planner_expires_at <= run.now
    return bool(totals.leased and not totals.alive)


def _waiting_on(run: Run, archive: archives.Archive | None) -> str | None:
    if run.is_over:
        return None
    if run.held_back_by:
        return (
            f"run {run.held_back_by} sweeps its table, and the triggers or foreign keys that this "
            "run's deletes set off might move rows there"
        )
    if archive and archive.is_drained and archive.error:
        return f"its last rows are not archived yet. {archive.error.rstrip('.')}"
    return _IN_LINE if run.in_line else run.waiting_on


def _vacuum_in_the_way(tx: Transaction, run: Run) -> str | None:
    for table in Monitor(tx).all(views.wraparound_vacuums) if run.kind == "policy" else []:
        if table_plans.is_unfinished(tx, run.id, table.oid):
            return f"an anti-wraparound vacuum is on {table.name}"
    return None


def _planning(tx: Transaction, run: Run) -> dict[str, int] | None:
    """How many of its tables have been looked at."""
    if run.planned_at or run.is_over or not run.tables_to_plan:
        return None
    done = (run_schemas.count if run.sets("schemas") else planning.count_results)(tx, run.id)
    return {"done": min(done, run.tables_to_plan), "total": run.tables_to_plan}


def _pace(run: Run, totals: ranges.Totals, *, is_idle: bool) -> dict[str, float | None]:
    # An estimate can fall short, so it never claims more than 99%.
    by_rows = min(totals.rows_deleted / run.estimated_rows, 0.99) if run.estimated_rows else 0
    by_ranges = totals.done / max(totals.total, 1)
    progress = 1.0 if run.state is RunState.COMPLETE else by_rows or by_ranges
    until = run.finished_at or run.stopped_at or run.now
    seconds = (until - run.created_at - run.stopped_for).total_seconds()
    is_moving = not (run.is_over or run.stopped_at or is_idle) and progress > 0
    return {
        "progress": round(progress, 4),
        "rows_per_second": round(totals.rows_deleted / seconds) if seconds > 0 else None,
        "seconds_left": round(seconds * (1 - progress) / progress) if is_moving else None,
    }


def _blocked(row: blocked_rows.Blocked, plan: TablePlan) -> dict[str, Any]:
    key = dict(zip((column.name for column in plan.key), row.key, strict=False))
    return {"table": plan.label, "key": key, "error_class": row.error_class, "reason": row.reason}
