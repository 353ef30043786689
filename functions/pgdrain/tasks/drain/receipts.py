"""A drain's own part of a receipt."""

from contextlib import suppress

import msgspec

from pgdrain.config.stored import Unreadable, stored_plan
from pgdrain.control import ranges
from pgdrain.control.runs import Run
from pgdrain.control.states import WORKING
from pgdrain.control.tally import UNLINKED
from pgdrain.engine.receipts import InSchema, Planning, Receipt, Removed, Summary, Walked
from pgdrain.monitoring import views
from pgdrain.notices import Notice
from pgdrain.rows.plan import TablePlan
from pgdrain.rows.target import Target
from pgdrain.store import Transaction
from pgdrain.tasks.drain import archiving, disk, run_schemas, table_plans


def summarize(tx: Transaction, run: Run, summary: Summary) -> None:
    summary.action = "scrub" if run.sets("scrub") else "delete"
    if run.sets("scrub"):
        summary.verb, summary.rows_scrubbed = "scrubbed", summary.rows
    else:
        summary.rows_deleted = summary.rows
    with suppress(Unreadable):  # Under `schemas`, only the tables that lost rows are listed.
        listed = {one.label: 0 for one in stored_plan(Target, run.target).children}
        summary.children = listed | summary.children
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
    receipt.disk = disk.report(tx, run, deleted, receipt.children)
    if run.sets("schemas"):
        receipt.schemas = [_in_schema(line, own) for line in run_schemas.lines(tx, run.id)]
        receipt.schemas_covered = (
            run.target.get("schemas") if isinstance(run.target, dict) else None
        )


def _in_schema(line: run_schemas.Line, own: str) -> InSchema:
    notice = msgspec.convert(line.refusal, Notice) if line.refusal else None
    counts = line.rows_blocked, line.ranges_quarantined
    return InSchema(line.name, *counts, str(notice) if notice else None, notice, **{own: line.rows})
