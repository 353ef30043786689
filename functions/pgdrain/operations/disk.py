"""What a finished run did to the disk, and what keeps vacuum from reusing the space."""

from typing import Any

from pgdrain.control.runs import Run
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.store import Transaction
from pgdrain.tables.plan import TablePlan

_HOLDERS = {
    "transaction": "an old transaction (pid {}): let it end, or terminate it",
    "replica": "a query on a replica with hot_standby_feedback (walsender pid {}): let it end",
    "slot": "the replication slot {}: let its consumer catch up, or drop it",
    "prepared": "the prepared transaction {}: commit it or roll it back",
}
_WHY = (
    "DELETE only marks rows as dead, so the file did not shrink. Vacuum makes their space "
    "reusable for new rows, and returns only empty pages at the file's end. To shrink the file, "
    "use pg_repack or VACUUM FULL."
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
        "vacuum_held_by": [_HOLDERS[holder.kind].format(holder.name) for holder in holders],
    }
