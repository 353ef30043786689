"""Takes ranges back from workers that died and from messages that never came."""

import logging

from pgdrain.control import leases, outbox
from pgdrain.engine import clocks, endings
from pgdrain.engine.faults import Faults
from pgdrain.monitoring import views
from pgdrain.store import Database, Transaction

log = logging.getLogger(__name__)
MESSAGE_OVERDUE_SECONDS = 600
_OVERDUE_TICKS = 4  # A healthy message may wait in the queue for two ticks.
_DIED = endings.Failure(
    "lease_expired",
    "Its worker made no progress before the lease ran out. Look in the worker's log for a crash, "
    "a timeout or a lack of memory.",
)


def recover(db: Database, faults: Faults, tick_seconds: float = 60) -> None:
    with db.transaction() as tx:
        expired = leases.expired(tx, None)
        if expired and clocks.disagreement(tx):
            return
    for seen in expired:
        with faults.of(f"run {seen.run_id}"), db.transaction() as tx:
            for lease in leases.expired(tx, seen.range_id):
                _take_back(tx, lease)
    db.once(outbox.recover_overdue, max(MESSAGE_OVERDUE_SECONDS, _OVERDUE_TICKS * tick_seconds))


def _take_back(tx: Transaction, lease: leases.Expired) -> None:
    """A lease that was lost to a restart or a failover costs no attempt."""
    outages = views.last_restart(tx) + views.last_failover(tx)
    if lease.blameless or any(outage and lease.leased_at <= outage for outage in outages):
        leases.release(tx, lease, seconds=0)
    else:
        endings.fail(tx, lease, _DIED)
    log.warning("lease expired", extra={"run_id": lease.run_id, "range_id": lease.range_id})
