"""A worker's lease on one range of a policy's run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Self

from pgdrain.config import Policy
from pgdrain.config.stored import stored_plan, stored_policy
from pgdrain.control import claims
from pgdrain.control.batches import NOTHING, Counts
from pgdrain.store import Transaction
from pgdrain.tables.plan import Position, TablePlan
from pgdrain.tables.scope import Scope
from pgdrain.tables.target import Target


@dataclass(frozen=True)
class DrainLease:
    """Each method returns None, and changes nothing, once the range has gone to another worker."""

    range_id: int
    run_id: int
    token: int
    seconds: float
    scope: Scope
    policy: Policy
    target: Target
    plan_id: int
    plan: TablePlan
    is_retry: bool  # the range is a pass over the table's blocked rows
    is_sweep: bool
    rows_deleted: int
    lo: Position
    hi: Position
    position: Position  # its checkpoint when it was claimed
    checkpoint_at: datetime | None

    @classmethod
    def of(cls, claim: claims.Claim, policy: Policy | None = None) -> Self:
        """Raises `Unreadable` if what the run has stored is damaged."""
        return cls(
            range_id=claim.range_id,
            run_id=claim.run_id,
            token=claim.token,
            seconds=claim.seconds,
            scope=Scope(claim.search_path, claim.cutoff or claim.slot, claim.slot, claim.schema),
            policy=policy or stored_policy(claim.spec),
            target=stored_plan(Target, claim.target),
            plan=stored_plan(TablePlan, claim.plan),
            plan_id=claim.leaf_id or 0,
            is_retry=claim.retry > 0,
            is_sweep=claim.sweep > 0,
            rows_deleted=claim.rows_deleted,
            lo=claim.lo,
            hi=claim.hi,
            position=claim.position,
            checkpoint_at=claim.checkpoint_at,
        )

    @property
    def table_oid(self) -> int:
        return self.plan.oid

    def renew(self, tx: Transaction) -> claims.Held | None:
        return claims.renew(tx, self.range_id, self.token, self.seconds)

    def checkpoint(
        self,
        tx: Transaction,
        position: Position,
        counts: Counts = NOTHING,
        *,
        done: bool = False,
        outcome: str | None = None,
    ) -> claims.Held | None:
        lease = self.range_id, self.token, self.seconds
        return claims.checkpoint(tx, *lease, position, counts.own, done, outcome, counts.others)
