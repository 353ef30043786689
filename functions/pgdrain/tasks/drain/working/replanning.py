"""When a table's plan stops fitting in mid-run, a new one takes over in the same transaction."""

from pgdrain.control import blocked_rows, ranges
from pgdrain.rows.sample import TimeBudget
from pgdrain.rows.table import Table
from pgdrain.store import Transaction
from pgdrain.tasks.drain import table_plans
from pgdrain.tasks.drain.planning.analysis import analyze, facts_of
from pgdrain.tasks.drain.working.table_batcher import TableBatch, TableBatcher


def replan(batcher: TableBatcher, why_not_expiry: str) -> None:
    lease, plan, batcher.as_planned = batcher.lease, batcher.plan, False
    plan_id = lease.leaf_id or 0

    def work(batch: TableBatch) -> None:
        # Several workers may get here at once. They can wait long, because they hold no row.
        batch.tx.set(lock_timeout="'15s'", statement_timeout="'15s'")
        table_plans.lock(batch.tx, plan_id)
        if not table_plans.planned_since(batch.tx, lease.run_id, plan.oid, plan_id):
            # The new walk meets the blocked rows again.
            blocked_rows.forget_table(batch.tx, lease.run_id, plan.oid)
            plan_again(batcher, batch.tx, batch.table, plan.label, why_not_expiry)
        ranges.supersede(batch.tx, lease.run_id, plan_id)
        batch.checkpoint(lease.position, done=True)

    batcher.run(work)


def plan_again(batcher: TableBatcher, tx: Transaction, table: Table, label: str, why: str) -> None:
    (facts,), lease = facts_of(tx, [table], versions={}), batcher.lease
    found = analyze(tx, batcher.policy, facts, label, 0.5, TimeBudget(), why)
    table_plans.add(tx, lease.run_id, [(found.plan, found.bounds)], replaces=lease.leaf_id or 0)
