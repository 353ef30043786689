"""How much space a policy would free for new rows, with that of its indexes and its children."""

from contextlib import suppress

import psycopg

from pgdrain.config import Policy
from pgdrain.rows.family import ROOT
from pgdrain.store import Database, Transaction, query
from pgdrain.tasks.drain.planning.planner import Plan
from pgdrain.tasks.drain.planning.survey import Survey


def freed_bytes(db: Database, policy: Policy, plan: Plan, survey: Survey) -> int | None:
    """None if a lock hides a table's size. Rows that stay in the database free nothing."""
    if policy.scrub or policy.move_to:
        return 0
    family, whole = plan.checked.family, max(plan.table_rows, 1)
    detached = sum(one.estimated_rows for one in plan.whole if one.walk != "drop")
    share = min((plan.expired_rows - detached) / whole, 1)
    with (
        suppress(psycopg.errors.LockNotAvailable),
        db.transaction(read_only=True, lock_timeout="500") as tx,
    ):
        tree = plan.checked.tree
        own = [*tree.by_rows, *tree.pruned, *(leaf for _, leaves in tree.whole for leaf in leaves)]
        freed = share * size(tx, [one.oid for one in own])[0]
        for member in {link.child for link in family.links if link.takes_the_child} - {ROOT}:
            total, rows = size(tx, family.members[member].tree)
            ways = (link for link in survey.rows if link.child == member and link.takes_the_child)
            counted = [n for link in ways if (n := survey.rows[link]) is not None]
            # Without a count, a child is taken to lose the same share as the policy's table.
            freed += total * (min(max(counted) / rows, 1) if counted and rows else share)
        return round(freed)
    return None


@query
def size(tx: Transaction, oids: list[int]) -> tuple[int, int]:
    """The bytes of these tables together, and their rows at the last ANALYZE."""
