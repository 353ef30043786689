"""What a finished run did to the disk, and what keeps vacuum from reusing the space."""

import shlex
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from pgdrain.control.runs import Run
from pgdrain.monitoring import views
from pgdrain.monitoring.monitor import Monitor
from pgdrain.store import Transaction
from pgdrain.tables import catalog
from pgdrain.tables.keys import CTID
from pgdrain.tables.plan import TablePlan

_Table = TypeVar("_Table")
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


class _Freed(NamedTuple):
    """The space that a run left empty in one table's file."""

    label: str
    bytes: int
    file_bytes: int
    has_key: bool
    database: str


def report(
    tx: Transaction, run: Run, deleted: list[tuple[TablePlan, int]], children: dict[str, int]
) -> dict[str, Any] | None:
    if not run.is_over or not any(rows for _, rows in deleted):
        return None
    holders = Monitor(tx).all(views.vacuum_holders, run.first_xid, run.finished_at)
    in_own = [] if run.sets("scrub") else list(_in_own_tables(tx, deleted))
    in_children = list(_in_children(tx, run, children))
    largest = sorted(in_own + in_children, key=lambda one: -one.bytes)
    return {
        "reusable_bytes": sum(plan.row_bytes * rows for plan, rows in deleted)
        + sum(one.bytes for one in in_children),
        "note": _AFTER_A_SCRUB if run.sets("scrub") else _WHY,
        "reclaim": [_way(one) for one in largest if one.bytes >= _LARGE_SHARE * one.file_bytes > 0],
        "vacuum_held_by": [_HOLDERS[holder.kind].format(holder.name) for holder in holders],
    }


def _lost_many(rows: Counter[_Table]) -> list[_Table]:
    return [table for table, count in rows.most_common(_MOST_TABLES) if count >= _MANY_ROWS]


def _in_own_tables(tx: Transaction, deleted: list[tuple[TablePlan, int]]) -> Iterator[_Freed]:
    """For each table whose file is still the one that was drained."""
    rows, plans = Counter[int](), {plan.oid: plan for plan, _ in deleted}
    for plan, count in deleted:
        rows[plan.oid] += count
    if not (large := _lost_many(rows)):
        return
    for file in catalog.files(tx, large, Monitor(tx).all(views.locked_tables)):
        if file.filenode == (plan := plans[file.oid]).filenode:
            freed = min(plan.row_bytes * rows[file.oid], file.bytes)
            yield _Freed(plan.label, freed, file.bytes, plan.key != CTID, file.database)


def _in_children(tx: Transaction, run: Run, rows: dict[str, int]) -> Iterator[_Freed]:
    """No sample of a child was taken, so its space goes by the share of its rows that went."""
    if not (large := _lost_many(Counter(rows))):
        return
    for file in catalog.child_files(tx, large, run.first_xid, Monitor(tx).all(views.locked_tables)):
        gone = rows[file.label]
        freed = file.bytes * gone // max(gone + file.live_rows, file.analyzed_rows)
        yield _Freed(file.label, freed, file.bytes, file.has_key, file.database)


def _way(freed: _Freed) -> dict[str, Any]:
    repack = ["pg_repack", f"--dbname={freed.database}", f"--table={freed.label}"]
    return {
        "table": freed.label,
        "bytes": freed.bytes,
        "sql": f"VACUUM (FULL, ANALYZE) {freed.label};",
        "command": shlex.join(repack) if freed.has_key else None,
    }
