"""The SQS queue that hands ranges to workers."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import msgspec

from pgdrain.control.outbox import Outgoing
from pgdrain.errors import BadConnection

if TYPE_CHECKING:
    from mypy_boto3_sqs import SQSClient

log = logging.getLogger(__name__)
_MAX_BATCH_SIZE = 10
_MAX_BYTES = 16_384


def send(messages: Sequence[Outgoing], database: str | None = None) -> list[Outgoing]:
    """Returns the messages that SQS accepted. It answers 200 even when some entries failed."""
    taken = []
    for start in range(0, len(messages), _MAX_BATCH_SIZE):
        batch = {str(n): m for n, m in enumerate(messages[start : start + _MAX_BATCH_SIZE])}
        answer = _client().send_message_batch(
            QueueUrl=_url(),
            Entries=[{"Id": i, "MessageBody": _body(m, database)} for i, m in batch.items()],
        )
        taken += [batch[entry["Id"]] for entry in answer.get("Successful", [])]
        for entry in answer.get("Failed", []):
            about = {"range_id": batch[entry["Id"]].range_id, "code": entry["Code"]}
            log.warning("message not sent", extra=about)
    return taken


def redeliver_soon(receipt_handle: str, seconds: int = 1) -> None:
    """Shortens the visibility timeout of a message that has failed."""
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        _client().change_message_visibility(
            QueueUrl=_url(), ReceiptHandle=receipt_handle, VisibilityTimeout=seconds
        )
    except (BotoCoreError, ClientError) as error:  # The message still comes again, only later.
        log.warning("message not hastened", extra={"error": str(error)})


def _body(message: Outgoing, database: str | None = None) -> str:
    fields = ({"database": database} if database else {}) | message._asdict()
    body = msgspec.json.encode(fields)
    # `lo` and `hi` are keys from the user's table, so they can be anything. Replace them if SQS
    # might reject the body for its length or its characters.
    if len(body) > _MAX_BYTES or "\ufffe" in body.decode() or "\uffff" in body.decode():
        body = msgspec.json.encode(fields | dict.fromkeys(("lo", "hi"), "…"))
    return body.decode()


def _url() -> str:
    if url := os.environ.get("PGDRAIN_QUEUE_URL"):
        return url
    raise BadConnection("PGDRAIN_QUEUE_URL is not set. Set it to the range queue's URL.")


@cache
def _client() -> SQSClient:
    import boto3  # Imported late: a worker seldom needs boto3, which is most of a cold start.
    from botocore.config import Config

    timeouts = Config(connect_timeout=3, read_timeout=10, retries={"mode": "standard"})
    return boto3.Session().client("sqs", config=timeouts)
