"""The Lambda that SQS feeds. It never publishes: Lambda would take that for a loop."""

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

from pgdrain.control.outbox import Message
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Quarantined, Worker
from pgdrain.errors import PgdrainError
from pgdrain.handlers.container import database, logger
from pgdrain.hosts.aws import metrics, queue
from pgdrain.store import schema

_DEPLOY_SECONDS = 120  # The time allowed between a deploy's migration and its new worker.


def handler(event: dict[str, Any], context: LambdaContext) -> PartialItemFailureResponse:
    own = WorkerContext(seconds_left=lambda: context.get_remaining_time_in_millis() / 1000)
    worker = Worker(database(), own)

    def handle(record: SQSRecord) -> None:
        try:
            message = msgspec.json.decode(record.body, type=Message)
            sent = (record.get("attributes") or {}).get("SentTimestamp")
            worker.handle(message, record.message_id, int(sent) / 1000 if sent else None)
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
            if isinstance(error, Quarantined | msgspec.DecodeError | RecursionError):
                queue.redeliver_soon(record.receipt_handle)
            raise

    processor = BatchProcessor(EventType.SQS, raise_on_entire_batch_failure=False)
    response = process_partial_response(event, handle, processor, context)
    if not response["batchItemFailures"]:
        # A job's own message may lie behind a long drain's. Failing here would undo the batch.
        with suppress(PgdrainError, psycopg.Error):
            while worker.work_on_next(jobs_only=True):
                pass
            if worker.has_worked:
                _go_on_until_the_next_tick(worker)
    metrics.report_work(worker.counters)
    return response


def _go_on_until_the_next_tick(worker: Worker) -> None:
    """A fast drain empties the queue long before a tick fills it again."""
    workers = int(os.environ.get("PGDRAIN_WORKERS", "4"))
    stop_at = time.monotonic() + int(os.environ.get("PGDRAIN_TICK_SECONDS", "60"))
    while time.monotonic() < stop_at and worker.work_on_unsent(workers):
        pass
