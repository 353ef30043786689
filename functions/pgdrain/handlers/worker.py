"""The Lambda that SQS feeds. It never publishes: Lambda would take that for a loop."""

import math
import os
import time
from contextlib import suppress
from typing import Any

import msgspec
import psycopg
from aws_lambda_powertools.utilities.batch import (
    BatchProcessor,
    EventType,
    process_partial_response,
)
from aws_lambda_powertools.utilities.batch.types import PartialItemFailureResponse
from aws_lambda_powertools.utilities.data_classes.sqs_event import SQSRecord
from aws_lambda_powertools.utilities.typing import LambdaContext

from pgdrain import fleet
from pgdrain.control.outbox import Message
from pgdrain.engine.batches.throttle import RANGE_SECONDS
from pgdrain.engine.context import Counters, WorkerContext
from pgdrain.engine.worker import Quarantined, Worker
from pgdrain.errors import NotFound, PgdrainError, Unreachable
from pgdrain.handlers.container import database, logger
from pgdrain.hosts.aws import members, metrics, queue
from pgdrain.store import schema

_DEPLOY_SECONDS = 120  # The time allowed between a deploy's migration and its new worker.
# Each message for a database that hangs would cost the others ten seconds of a worker.
SECONDS_TO_AVOID = 60
_avoided_until: dict[str | None, float] = {}
_MALFORMED = (msgspec.DecodeError, RecursionError, NotFound)


def handler(event: dict[str, Any], context: LambdaContext) -> PartialItemFailureResponse:
    is_shared, began = len(members.read().logins) > 1, time.monotonic()
    own = WorkerContext(
        seconds_left=lambda: context.get_remaining_time_in_millis() / 1000,
        must_give_way=lambda: is_shared and time.monotonic() > began + RANGE_SECONDS,
    )
    workers: dict[str | None, Worker] = {}

    def work(message: Message, record: SQSRecord) -> None:
        if is_shared and message.database is None:
            return  # It is the daily one, or from before the fleet. A tick sends its range again.
        name = members.read().resolve(message.database)
        if time.monotonic() < _avoided_until.get(name, -math.inf):
            raise Unreachable(f"The database {name} did not answer a moment ago.")
        if name not in workers:
            workers[name] = Worker(database(name), own)
        sent, asked_at = (record.get("attributes") or {}).get("SentTimestamp"), time.monotonic()
        try:
            with fleet.about(name):
                workers[name].handle(message, record.message_id, int(sent) / 1000 if sent else None)
        except Unreachable:
            if is_shared and (now := time.monotonic()) > asked_at + fleet.SLOW_SECONDS:
                _avoided_until[name] = now + SECONDS_TO_AVOID
            raise

    def handle(record: SQSRecord) -> None:
        try:
            work(msgspec.json.decode(record.body, type=Message), record)
        except schema.TooOld as error:
            # New code may be moments away, so the message comes once more. After that it is
            # acknowledged, to keep it from the DLQ. Its work is still in the control tables, and
            # a tick of the new code sends it again.
            logger.error("code too old", extra={"error": str(error)})
            if (record.get("attributes") or {}).get("ApproximateReceiveCount", "1") == "1":
                queue.redeliver_soon(record.receipt_handle, _DEPLOY_SECONDS)
                raise
        except Exception as error:
            about = {"message_id": record.message_id, "error": f"{type(error).__name__}: {error}"}
            logger.error("message failed", extra=about)
            if isinstance(error, (Quarantined, *_MALFORMED)):
                queue.redeliver_soon(record.receipt_handle)
            raise

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    response = process_partial_response(event, handle, processor, context)
    for name, worker in workers.items():
        if not response["batchItemFailures"]:
            # A job's own message may lie behind a long drain's. Failing here would undo the batch.
            with suppress(PgdrainError, psycopg.Error), fleet.about(name):
                while not own.must_give_way() and worker.work_on_next(jobs_only=True):
                    pass
                if worker.has_worked and not is_shared:  # It cannot see what waits in the others.
                    _go_on_until_the_next_tick(worker)
        metrics.report_work(worker.counters, name)
    if not workers:
        metrics.report_work(Counters())
    return response


def _go_on_until_the_next_tick(worker: Worker) -> None:
    """A fast drain empties the queue long before a tick fills it again."""
    workers = int(os.environ.get("PGDRAIN_WORKERS", "4"))
    stop_at = time.monotonic() + int(os.environ.get("PGDRAIN_TICK_SECONDS", "60"))
    while time.monotonic() < stop_at and worker.work_on_unsent(workers):
        pass
