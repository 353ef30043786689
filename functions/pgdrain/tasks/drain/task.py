"""A policy's run: it freezes a cutoff, is planned into ranges, and takes the rows in them.

Planning and working are imported only when they are needed, because most commands need neither.
"""

import logging
from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING

import msgspec

from pgdrain.archive import archives, writer
from pgdrain.config import Limits, Policy
from pgdrain.control import blocked_rows, leases, ranges, runs
from pgdrain.control.definitions import Definition
from pgdrain.engine.context import Turn
from pgdrain.engine.receipts import Receipt, Summary
from pgdrain.engine.task import Closed, Task
from pgdrain.errors import Code, Notice, Refused, first_few
from pgdrain.store import Database, Json, Transaction
from pgdrain.tasks.drain import archiving, receipts, run_schemas, sweeping

if TYPE_CHECKING:
    from pgdrain.tasks.drain.working.table_batcher import TableBatcher

log = logging.getLogger(__name__)
_RETRIES_OF_LOCKED_ROWS = 3


class Drain(Task[Policy]):
    spec_type, noun, verb = Policy, "policy", "deleted"
    _last: "TableBatcher | None" = None  # of the range that this worker has last finished

    def cutoff(self, tx: Transaction, spec: Json, slot: datetime) -> datetime:
        return runs.latest_cutoff(tx, slot, str(self.read(spec).keep))

    def why_not_now(self, tx: Transaction, name: str) -> Notice | None:
        if back := archives.whole_restore(tx, name):
            return Notice(
                Code.WRONG_STATE,
                f"Run {back} is restoring rows of {name}, and a new run could take them again. "
                f"Let it finish, or run `pgdrain cancel {back}`.",
            )
        return None

    def work(self, turn: Turn) -> None:
        from pgdrain.tasks.drain.planning import freezing
        from pgdrain.tasks.drain.working import one_range, table_batcher

        lease, last, self._last = turn.lease, self._last, None
        policy = last.policy if last and last.lease.spec == lease.spec else self.read(lease.spec)
        if not lease.is_planned:
            freezing.plan(turn, policy)
            return
        try:
            one_range.drain(batcher := table_batcher.TableBatcher(turn, policy, last))
            self._last = batcher
        except Refused as refusal:
            if not lease.schema:
                raise
            log.warning("schema refused", extra={"run_id": lease.run_id, "schema": lease.schema})
            with turn.db.transaction() as tx:  # Each other range of the schema meets the same one.
                if leases.checkpoint(tx, lease, lease.position, done=True):
                    run_schemas.refuse(tx, lease.run_id, lease.schema, refusal.notice)

    def closed(self, db: Database, limits: Limits, spec: Json) -> Closed | None:
        return archiving.full_spool(db, limits, self.read(spec))

    def chores(self, tx: Transaction, limits: Limits) -> list[int]:
        return archives.due(tx, writer.segment_bytes(limits))

    def do_chore(
        self, db: Database, run_id: int, limits: Limits, goes_on: Callable[[], bool]
    ) -> bool:
        return writer.write(db, run_id, limits, goes_on=goes_on)

    def settle(self, tx: Transaction, run: runs.Run, totals: ranges.Totals) -> bool:
        goes_on = totals.quarantined or sweeping.go_on(tx, run) or _retries(tx, run, totals.retries)
        if not goes_on:
            _require_no_schema_refused(tx, run.id)
        return archiving.is_whole(tx, run, is_drained=not goes_on)

    def summarize(self, tx: Transaction, run: runs.Run, summary: Summary) -> None:
        receipts.summarize(tx, run, summary)

    def detail(self, tx: Transaction, run: runs.Run, receipt: Receipt) -> None:
        receipts.detail(tx, run, receipt)


def _retries(tx: Transaction, run: runs.Run, so_far: int) -> bool:
    """Adds another pass over the blocked rows, if that is worth it."""
    blocked = blocked_rows.totals(tx, run.id)
    most = _RETRIES_OF_LOCKED_ROWS if blocked.any_locked else 1
    if not (blocked.rows and (so_far < most or ranges.freed_in_retry(tx, run.id, so_far))):
        return False
    ranges.add_retries(tx, run.id, so_far + 1, min(so_far, most) if blocked.any_locked else 0)
    return True


def _require_no_schema_refused(tx: Transaction, run_id: int) -> None:
    if refused := run_schemas.refusals(tx, run_id):
        names, first = [name for name, _ in refused], msgspec.convert(refused[0][1], Notice)
        some = f"s {first_few(names)} were" if names[1:] else f" {names[0]} was"
        raise Refused(
            f"The schema{some} refused, and any other is done. The cause in {names[0]}: "
            f"{first.text}",
            code=Code.SCHEMAS_REFUSED,
            sql=first.sql,
        )


def is_a_policy(definition: Definition) -> bool:
    return definition.kind == Policy.kind
