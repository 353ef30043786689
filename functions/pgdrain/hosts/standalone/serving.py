"""What `pgdrain worker`, `pgdrain worker --once` and `pgdrain run` do."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

import psycopg

from pgdrain.archive import archives
from pgdrain.control import leases, runs, settings
from pgdrain.engine import settling
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.faults import Faults
from pgdrain.engine.scheduler import recovery
from pgdrain.engine.scheduler.tick import tick
from pgdrain.errors import Unreachable
from pgdrain.hosts.standalone.pool import POLL_SECONDS, WorkerPool
from pgdrain.store import Database, schema

log = logging.getLogger(__name__)
TICK_SECONDS = 1.0
_OUTAGE_SECONDS = 60  # `pgdrain run` waits this long for the database to come back.


def serve(
    db: Database,
    workers: int,
    context: WorkerContext,
    after_tick: Callable[[Database, bool], None] = lambda db, succeeded: None,
) -> None:
    """Ticks and works until told to stop, through any outage of the database."""
    db.once(schema.require)
    with WorkerPool(db, workers, context) as pool:
        while not context.stopping.is_set():
            faults, succeeded = Faults(), False
            with faults.of("the workers"):
                pool.raise_if_all_fail()
            try:
                _tick(db, faults)
                succeeded = True
            except (Unreachable, psycopg.OperationalError) as error:
                pool.forget_failures()
                log.warning("tick failed", extra={"error": str(error)})
            except schema.TooOld:
                raise
            except Exception:
                if not faults.found:  # No step ran: the control schema is gone.
                    raise
            after_tick(db, succeeded)
            context.stopping.wait(TICK_SECONDS)


def serve_once(db: Database, workers: int, context: WorkerContext) -> list[runs.FailedJob]:
    """Does what is due now, and returns the jobs that failed.

    It does not wait for a failed job's next attempt, or for a drain that has to wait.
    """
    with db.transaction() as tx:
        schema.require(tx)
        since = settings.get(tx).now
    faults, failed_step, was_idle = Faults(), None, False
    try:
        was_idle = not _tick(db, faults)
    except Exception as error:
        if isinstance(error, Unreachable) or not faults.found:
            raise
        failed_step = error
    if was_idle:
        return []
    _work_until_idle(db, workers, context, faults)
    if failed_step:
        raise failed_step
    return db.once(runs.jobs_failed_since, since)


def _work_until_idle(db: Database, workers: int, context: WorkerContext, faults: Faults) -> None:
    with WorkerPool(db, workers, context) as pool:
        while not context.stopping.is_set():
            pool.wait_for_a_change()
            pool.raise_if_all_fail()
            before = pool.activity()
            if before[0] == workers:  # All are busy, and settling thousands of runs is slow.
                continue
            settling.settle(db, faults=faults)
            with db.transaction() as tx:
                more = leases.coming_soon(tx) or archives.any_ends(tx)
            if not more and before == pool.activity() and not before[0]:
                return


def finish_run(
    db: Database, workers: int, context: WorkerContext, goes_on: Callable[[], bool]
) -> None:
    """Works on `context.only_run` for as long as `goes_on` says."""
    run_id = context.only_run
    assert run_id is not None
    if not goes_on():
        return
    reached_at = time.monotonic()
    try:
        with WorkerPool(db, workers, context) as pool:
            while not context.stopping.is_set():
                try:
                    with db.transaction(synchronous_commit="off") as tx:
                        runs.attend(tx, run_id)
                    pool.wait_for_a_change(TICK_SECONDS)
                    recovery.recover(db, Faults())
                    if not goes_on():
                        return
                    pool.raise_if_all_fail()
                    reached_at = time.monotonic()
                except (Unreachable, psycopg.OperationalError):
                    pool.forget_failures()
                    if time.monotonic() > reached_at + _OUTAGE_SECONDS:
                        raise
                    context.stopping.wait(POLL_SECONDS)
    finally:
        with suppress(Unreachable, psycopg.OperationalError), db.transaction() as tx:
            runs.leave(tx, run_id)


def _tick(db: Database, faults: Faults) -> bool:
    return tick(db, seconds=TICK_SECONDS, planning_seconds=0, faults=faults)
