"""Drains through the real handlers and moto's SQS, with a tick each minute and two warm workers.

It prints the receipt.
"""

import json
import multiprocessing
import os
import sys
import time
from typing import Any

import boto3

from pgdrain.handlers import trigger, worker
from pgdrain.operations import perform
from pgdrain.store import Database
from pgdrain_cli.sandbox import poller
from pgdrain_cli.sandbox.aws import create_queues, isolated_environment, moto_server

WORKERS, TICK_SECONDS = 2, 60


def work(url: str) -> None:
    sqs, context = boto3.client("sqs"), poller.LambdaContext
    while True:
        if event := poller.receive(sqs, url):
            response = worker.handler(event, context(360))  # type: ignore[arg-type]
            poller.acknowledge(sqs, url, event, response)
        else:
            time.sleep(0.05)


def drain(dsn: str, cutoff: str) -> dict[str, Any]:
    with Database(dsn) as db:
        began, ticks = time.monotonic(), 0
        perform(db, "start", {"name": "events", "cutoff": cutoff, "approve": True})
        while not db.connection().execute("select from pgdrain.runs where is_over").rowcount:
            if time.monotonic() >= began + ticks * TICK_SECONDS:
                trigger.handler({}, poller.LambdaContext(300))  # type: ignore[arg-type]
                ticks += 1
            time.sleep(0.02)
        receipt: dict[str, Any] = perform(db, "status", {"run": "events"})
        return receipt


if __name__ == "__main__":
    with moto_server() as moto:
        environment = isolated_environment(moto)
        os.environ.clear()
        os.environ.update(environment)
        url = create_queues(boto3.client("sqs"), "bench", visibility_seconds=2160).url
        os.environ.update(PGDRAIN_DSN=sys.argv[1], PGDRAIN_QUEUE_URL=url)
        os.environ.update(PGDRAIN_WORKERS=str(WORKERS))
        fork = multiprocessing.get_context("fork")
        workers = [fork.Process(target=work, args=[url], daemon=True) for _ in range(WORKERS)]
        for process in workers:
            process.start()
        time.sleep(1)  # Their clients take that long to make, which a warm container has done.
        result = drain(*sys.argv[1:])
        for process in workers:
            process.kill()
    print(json.dumps(result))
