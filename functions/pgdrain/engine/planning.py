"""Has a claimed run planned. This is leased work, which another worker can take up."""

import logging
from collections.abc import Callable
from contextlib import suppress

import psycopg

from pgdrain.control import planning, waits
from pgdrain.engine import states
from pgdrain.engine.faults import describe
from pgdrain.engine.task import task_of
from pgdrain.errors import Busy, Refused, Unreachable
from pgdrain.notices import Code, Notice
from pgdrain.store import Database

log = logging.getLogger(__name__)


def make_plan(
    db: Database, run: planning.Claim, goes_on: Callable[[], bool], most_seconds: float = 0
) -> None:
    reason = None
    try:
        task_of(run.kind).plan(db, run, goes_on, most_seconds)
    except Busy as busy:
        db.once(waits.wait, run.id, busy.cause, seconds=1)
    except (Unreachable, psycopg.OperationalError):
        raise
    except Refused as refusal:
        reason = refusal.notice
    except Exception as error:
        log.exception("unexpected error", extra={"run_id": run.id})
        reason = Notice(Code.ERROR, describe(error))
    finally:
        with suppress(Unreachable), db.transaction() as tx:  # Otherwise the lease runs out.
            if reason:
                states.move(tx, states.FAIL, run.id, reason=reason)
            planning.release(tx, run)
