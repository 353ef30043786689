"""What a finished run did to the disk, and what keeps vacuum from reusing the space."""

import shlex
from collections import Counter
from typing import Any

from pgdrain.control.runs import Run
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.store import Transaction
from pgdrain.tables import catalog
from pgdrain.tables.keys import CTID
from pgdrain.tables.plan import TablePlan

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


def report(
    tx: Transaction, run: Run, deleted: list[tuple[TablePlan, int]]
) -> dict[str, Any] | None:
    if not run.is_over or not any(rows for _, rows in deleted):
        return None
    holders = Monitor(tx).all(views.vacuum_holders, run.first_xid, run.finished_at)
    return {
        "reusable_bytes": sum(plan.row_bytes * rows for plan, rows in deleted),
        "note": _AFTER_A_SCRUB if run.sets("scrub") else _WHY,
        "reclaim": [] if run.sets("scrub") else _ways_to_reclaim(tx, deleted),
        "vacuum_held_by": [_HOLDERS[holder.kind].format(holder.name) for holder in holders],
    }


def _ways_to_reclaim(tx: Transaction, deleted: list[tuple[TablePlan, int]]) -> list[dict[str, Any]]:
    """For each table whose file is still the one that was drained, and is now largely empty."""
    rows, plans = Counter[int](), {plan.oid: plan for plan, _ in deleted}
    for plan, count in deleted:
        rows[plan.oid] += count
    large = [oid for oid, count in rows.most_common(_MOST_TABLES) if count >= _MANY_ROWS]
    found = []
    for file in catalog.files(tx, large, Monitor(tx).all(views.locked_tables)) if large else []:
        plan = plans[file.oid]
        freed = min(plan.row_bytes * rows[file.oid], file.bytes)
        if file.filenode == plan.filenode and freed >= _LARGE_SHARE * file.bytes > 0:
            repack = ["pg_repack", f"--dbname={file.database}", f"--table={plan.label}"]
            found.append(
                {
                    "table": plan.label,
                    "bytes": freed,
                    "sql": f"VACUUM (FULL, ANALYZE) {plan.label};",
                }
                | {"command": shlex.join(repack) if plan.key != CTID else None}
            )
    return found
