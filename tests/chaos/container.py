"""The processes under test: the real handlers, with traps patched in around their commits.

`python -m tests.chaos.container FOLDER WORKERS [SABOTAGE]` keeps a trigger and some workers
running. It replaces a killed one by forking, which spares each the time of its imports.
"""

import os
import sys
import time
import traceback
from pathlib import Path

import boto3

from pgdrain.aws import queue
from pgdrain.draining import sizing
from pgdrain.draining.at_once import AtOnce
from pgdrain.draining.batch import Batches
from pgdrain.errors import Unreachable
from pgdrain.handlers import trigger, worker
from pgdrain.restoring.ranges import RestoringRange
from pgdrain.scheduler import recovery
from pgdrain_cli.sandbox import poller
from tests.chaos import traps
from tests.chaos.rig import OVERDUE_SECONDS
from tests.chaos.sabotage import SABOTAGE
from tests.support.sqs import poll_once

TICK_SECONDS = 0.25
DAWDLE_SECONDS = 0.15  # after each batch, so that a small table outlasts its faults


def tick(folder):
    send = queue.send

    def trapped(messages):
        traps.reach(folder, "before_send")
        sent = send(messages)
        traps.reach(folder, "after_send")
        return sent

    queue.send, recovery.MESSAGE_OVERDUE_SECONDS = trapped, OVERDUE_SECONDS
    while True:
        try:
            trigger.handler({}, poller.LambdaContext(300))
        except Unreachable as error:
            print(error, flush=True)
        time.sleep(TICK_SECONDS)


def work(folder, sqs):
    worked_on = []

    def trapped(batches, run):
        range_id, before = batches.lease.range_id, batches.rows_deleted
        traps.reach(folder, "before_batch", range_id)
        outcome = run()
        if batches.rows_deleted > before:
            committed(range_id)
        return outcome

    def trapped_restore(own, segment, fetched, place, left, is_last):
        traps.reach(folder, "before_batch", own._held.range_id)
        if (folder / "dawdle").exists():
            own._most_bytes = 1  # Each batch of the drain goes back in a transaction of its own.
        outcome = put_back(own, segment, fetched, place, left, is_last)
        if isinstance(outcome, int) and outcome < left:
            committed(own._held.range_id)
        return outcome

    def committed(range_id):
        worked_on.append(range_id)
        traps.reach(folder, "after_commit", range_id)
        if (folder / "dawdle").exists():
            time.sleep(DAWDLE_SECONDS)

    def handler(event, context):
        worked_on.clear()
        response = worker.handler(event, context)
        if worked_on:
            traps.reach(folder, "before_ack", worked_on[-1])
        return response

    attempt, trip = Batches.attempt, AtOnce.trip
    Batches.attempt = lambda own, *a, **k: trapped(own, lambda: attempt(own, *a, **k))
    AtOnce.trip = lambda own: trapped(own._batches, lambda: trip(own))
    put_back, RestoringRange._attempt = RestoringRange._attempt, trapped_restore
    sizing._MOST_IN_A_TRIP = 2  # More would end a range before a fault could land.
    while True:
        if not poll_once(sqs, os.environ["PGDRAIN_QUEUE_URL"], handler):
            time.sleep(0.1)


def fork(role):
    if pid := os.fork():
        return pid
    try:
        os.environ["PGAPPNAME"] = os.environ["AWS_SDK_UA_APP_ID"] = f"chaos-{os.getpid()}"
        role()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def main(folder, workers, sabotage=None):
    if sabotage:
        SABOTAGE[sabotage]()
    sqs = boto3.client("sqs")  # It has no connection yet, so each child can use its copy.
    roles = [lambda: tick(Path(folder))] + [lambda: work(Path(folder), sqs)] * int(workers)
    running = {fork(role): role for role in roles}
    while True:
        role = running.pop(os.wait()[0])
        running[fork(role)] = role


if __name__ == "__main__":
    main(*sys.argv[1:])
