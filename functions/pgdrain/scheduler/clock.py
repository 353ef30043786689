"""Undoes what was written while the database's clock was ahead, once it has come back."""

import logging

from pgdrain.control import clock
from pgdrain.runs import states
from pgdrain.runs.clocks import MARGIN
from pgdrain.store import Database

log = logging.getLogger(__name__)


def follow(db: Database) -> None:
    """After a step back of less than MARGIN, it is enough to wait."""
    with db.transaction() as tx:
        for schedule in clock.restart_schedules(tx, MARGIN):
            log.warning("schedule was ahead of the clock", extra={"schedule": schedule})
        states.fail_created_ahead(tx, MARGIN)
        clock.expire_leases(tx, MARGIN)
        clock.forget_drained_to(tx, MARGIN)
        clock.redate_definitions(tx, MARGIN)
