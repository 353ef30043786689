"""What a finished run did to the disk, and what keeps vacuum from reusing the space."""

import shlex
from collections import Counter

from pgdrain.control.runs import Run
from pgdrain.engine.receipts import Disk, Reclaim
from pgdrain.monitoring import views
from pgdrain.rows.keys import CTID
from pgdrain.rows.plan import TablePlan
from pgdrain.store import Transaction
from pgdrain.tables import catalog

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
