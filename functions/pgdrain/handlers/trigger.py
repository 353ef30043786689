"""The Lambda that EventBridge Scheduler wakes."""

import os
from contextlib import suppress
from typing import Any

import psycopg
from aws_lambda_powertools.utilities.typing import LambdaContext

from pgdrain.engine.scheduler.tick import tick
from pgdrain.errors import PgdrainError, Unreachable
from pgdrain.handlers.container import database, logger
from pgdrain.hosts.aws import metrics, queue
from pgdrain.snapshot import read
from pgdrain.store import schema


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, float]:
    """The event's time is only logged. What is due is judged by the database's clock."""
    db = database()
    try:
        tick(
            db,
            queue.send,
            workers=int(os.environ.get("PGDRAIN_WORKERS", "4")),
            seconds=int(os.environ.get("PGDRAIN_TICK_SECONDS", "60")),
        )
    except schema.TooOld:
        metrics.report_too_old()
        raise
    except Unreachable:
        raise
    except Exception:
        with suppress(PgdrainError, psycopg.Error):  # One bad step must not blind the alarms.
            metrics.report_tick(db.once(read), succeeded=False)
        raise
    snapshot = db.once(read)
    metrics.report_tick(snapshot)
    logger.info("tick", extra={"scheduled_time": event.get("scheduled_time")})
    return {metric.value: value for metric, value in snapshot.values.items()}
