"""The Lambda that EventBridge Scheduler wakes."""

import os
import random
from contextlib import suppress
from functools import partial
from typing import Any

import psycopg
from aws_lambda_powertools.utilities.typing import LambdaContext

from pgdrain import fleet, snapshot
from pgdrain.engine.faults import describe
from pgdrain.engine.scheduler.tick import PLANNING_SECONDS, tick
from pgdrain.errors import PgdrainError, Unreachable
from pgdrain.handlers.container import connect, database, logger
from pgdrain.hosts.aws import members, metrics, queue
from pgdrain.hosts.aws.metrics import Ticked
from pgdrain.signals import Metric
from pgdrain.store import Database, schema
from pgdrain.store.naming import Name

SECONDS_FOR_EACH = 30  # of a fleet's databases


def handler(event: dict[str, Any], context: LambdaContext) -> dict[str, float]:
    """The event's time is only logged. What is due is judged by the database's clock."""
    names = list(members.read().logins)
    values = _tick_each(names) if names else _tick_the_only_one()
    logger.info("tick", extra={"scheduled_time": event.get("scheduled_time")})
    return {metric.value: value for metric, value in values.items()}


def _tick_the_only_one() -> dict[Metric, float]:
    metrics.report_tick(ticked := _tick(database(), 1))
    if ticked.error:
        raise ticked.error
    assert ticked.snapshot
    return ticked.snapshot.values


def _tick_each(names: list[str]) -> dict[Metric, float]:
    # If very many hang, the same ones must not always stand before the others.
    each = {name: connect(name, Name(name)) for name in random.sample(names, len(names))}

    def work(name: str) -> Ticked:
        with each[name] as db:
            return _tick(db, len(names))

    found = fleet.each(each, work, SECONDS_FOR_EACH)
    ticks = {n: one if isinstance(one, Ticked) else Ticked(None, one) for n, one in found.items()}
    for name, (_, error) in ticks.items():
        if error:
            each[name].cut()
            with fleet.about(name):
                logger.error("tick failed", extra={"error": describe(error)})
    return metrics.report_ticks(ticks)


def _tick(db: Database, among: int) -> Ticked:
    """`among` is the number of databases that share the workers and the tick's time."""
    try:
        tick(
            db,
            partial(queue.send, database=db.name.own) if db.name.own else queue.send,
            workers=int(os.environ.get("PGDRAIN_WORKERS", "4")) / among,
            seconds=int(os.environ.get("PGDRAIN_TICK_SECONDS", "60")),
            planning_seconds=PLANNING_SECONDS / among,
        )
    except (schema.TooOld, Unreachable) as error:
        return Ticked(None, error)
    except Exception as error:
        with suppress(PgdrainError, psycopg.Error):  # One bad step must not blind the alarms.
            return Ticked(db.once(snapshot.read), error)
        return Ticked(None, error)
    return Ticked(db.once(snapshot.read))
