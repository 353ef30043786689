"""A drain's own part of a receipt, including what it did to the disk."""

import shlex
from collections import Counter
from contextlib import suppress

import msgspec

from pgdrain.config.stored import Unreadable, stored_plan
from pgdrain.control import WORKING, ranges
from pgdrain.control.runs import Run
from pgdrain.control.tally import UNLINKED
from pgdrain.engine.receipts import (
    Disk,
    InSchema,
    Planning,
    Receipt,
    Reclaim,
    Removed,
    Summary,
    Walked,
)
from pgdrain.errors import Notice
from pgdrain.monitoring import views
from pgdrain.rows.keys import CTID
from pgdrain.rows.plan import TablePlan
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tables import catalog
from pgdrain.tasks.drain import archiving, run_schemas, table_plans

_MANY_ROWS, _LARGE_SHARE, _MOST_TABLES = 10_000, 0.25, 100
_HOLDERS = {
    "transaction": "an old transaction (pid {}): let it end, or terminate it",
    "replica": "a query on a replica with hot_standby_feedback (walsender pid {}): let it end",
    "slot": "the replication slot {}: let its consumer catch up, or drop it",
    "prepared": "the prepared transaction {}: commit it or roll it back",
}
_WHY = (
    "DELETE only marks rows as dead, so the file did not shrink. Vacuum makes their space "
    "reusable for new rows, and returns only empty pages at the file's end."
)
_AFTER_A_SCRUB = (
    "UPDATE writes a new version of each row. The old values stay in the file until vacuum has "
    "removed the old versions, and in WAL and backups for as long as you keep those."
)


def summarize(tx: Transaction, run: Run, summary: Summary) -> None:
    summary.action = "scrub" if run.sets("scrub") else "delete"
    if run.sets("scrub"):
        summary.verb, summary.rows_scrubbed = "scrubbed", summary.rows
    else:
        summary.rows_deleted = summary.rows
    with suppress(Unreadable):  # Under `schemas`, only the tables that lost rows are listed.
        listed = {one.label: 0 for one in stored_plan(Target, run.target).children}
        summary.children = listed | summary.children
    if run.sets("move_to") and isinstance(run.spec, dict):
        summary.moved_to = run.spec["move_to"]
    if run.sets("unlink"):
        summary.rows_unlinked = ranges.tally(tx, run.id)[UNLINKED]
    if run.tables_to_plan and not (run.planned_at or run.is_over):
        done = run_schemas.count(tx, run.id, run.sets("schemas"))
        summary.planning = Planning(min(done, run.tables_to_plan), run.tables_to_plan)
    for oid, label in views.wraparound_vacuums(tx) if summary.state in WORKING else []:
        if table_plans.is_unfinished(tx, run.id, oid):
            summary.slowed_by = f"an anti-wraparound vacuum is on {label}"
    archiving.summarize(tx, run, summary)
    if run.held_back_by:
        summary.waiting_on = (
            f"run {run.held_back_by} sweeps its table, and the triggers or foreign keys that this "
            "run's deletes set off might move rows there"
        )


def detail(tx: Transaction, run: Run, receipt: Receipt) -> None:
    own, deleted = f"rows_{receipt.verb}", []
    for row in table_plans.of_run(tx, run.id):
        with suppress(Unreadable):  # The run's reason says so, once a worker has met it.
            deleted.append((plan := stored_plan(TablePlan, row.plan), row.rows_deleted))
            if row.outcome == table_plans.STAYS_ATTACHED:
                receipt.partitions_exempt.append(plan.label)
            elif row.outcome:
                receipt.partitions.append(Removed(plan.label, row.outcome, plan.estimated_rows))
            elif not plan.goes_whole:
                rows = {own: row.rows_deleted}
                receipt.tables.append(Walked(plan.label, plan.walk, plan.why, **rows))
    receipt.disk = _disk(tx, run, deleted, receipt.children)
    if run.sets("schemas"):
        receipt.schemas = [_in_schema(line, own) for line in run_schemas.lines(tx, run.id)]
        receipt.schemas_covered = (
            run.target.get("schemas") if isinstance(run.target, dict) else None
        )


def _in_schema(line: run_schemas.Line, own: str) -> InSchema:
    notice = msgspec.convert(line.refusal, Notice) if line.refusal else None
    counts = line.rows_blocked, line.ranges_quarantined
    return InSchema(line.name, *counts, str(notice) if notice else None, notice, **{own: line.rows})


def _disk(
    tx: Transaction, run: Run, deleted: list[tuple[TablePlan, int]], children: dict[str, int]
) -> Disk | None:
    if not run.is_over or not any(rows for _, rows in deleted):
        return None
    holders = views.vacuum_holders(tx, run.first_xid, run.finished_at)
    own, plans = Counter[int](), {plan.oid: plan for plan, _ in deleted}
    for plan, rows in [] if run.sets("scrub") else deleted:
        own[plan.oid] += rows
    oids = [oid for oid, rows in own.most_common(_MOST_TABLES) if rows >= _MANY_ROWS]
    labels = [t for t, rows in Counter(children).most_common(_MOST_TABLES) if rows >= _MANY_ROWS]
    reusable, reclaim = sum(plan.row_bytes * rows for plan, rows in deleted), []
    locked = views.locked_tables(tx) if oids or labels else []
    for file in catalog.files(tx, oids, labels, run.first_xid, locked) if oids or labels else []:
        if file.oid in oids:
            plan = plans[file.oid]  # A new file has no empty space.
            most = file.bytes if file.filenode == plan.filenode else 0
            freed = min(plan.row_bytes * own[file.oid], most)
            file = file._replace(label=plan.label, has_key=plan.key != CTID)
        else:  # No sample of a child was taken, so its space goes by the share that went.
            gone = children[file.label]
            freed = file.bytes * gone // max(gone + file.live_rows, file.analyzed_rows)
            reusable += freed
        if freed >= _LARGE_SHARE * file.bytes > 0:
            reclaim.append(_way(file, freed))
    return Disk(
        reusable,
        _AFTER_A_SCRUB if run.sets("scrub") else _WHY,
        sorted(reclaim, key=lambda one: -one.bytes),
        [_HOLDERS[kind].format(name) for kind, name in holders],
    )


def _way(file: catalog.File, freed: int) -> Reclaim:
    repack = shlex.join(["pg_repack", f"--dbname={file.database}", f"--table={file.label}"])
    vacuum = f"VACUUM (FULL, ANALYZE) {file.label};"
    return Reclaim(file.label, freed, vacuum, repack if file.has_key else None)
