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

from pgdrain.archive import parked
from pgdrain.engine.batches import sizing
from pgdrain.engine.batches.range_batcher import RangeBatcher
from pgdrain.engine.scheduler import recovery
from pgdrain.errors import Unreachable
from pgdrain.handlers import trigger, worker
from pgdrain.hosts.aws import queue
from pgdrain.tasks.drain.working.on_server import OnServer
from pgdrain.tasks.restore import loader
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

    def trapped(batcher, run):
        range_id, before = batcher.lease.range_id, (batcher.own_rows, batcher.position)
        traps.reach(folder, "before_batch", range_id)
        outcome = run()
        has_restored = batcher.lease.kind == "restore" and batcher.position != before[1]
        if batcher.own_rows > before[0] or has_restored or batcher.lease.kind == "expiry":
            committed(range_id)
        return outcome

    def one_at_a_time(own, tx, batches, *more):
        """Each batch of the drain then goes back in a transaction of its own."""
        if batches.stop - batches.start > 1 and (folder / "dawdle").exists():
            raise loader.OneAtATime
        return load(own, tx, batches, *more)

    def step_of_a_partition(*arguments):
        traps.reach(folder, "before_batch")
        step(*arguments)
        committed(0)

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

    attempt, trip, load, step = (
        RangeBatcher.attempt,
        OnServer.trip,
        loader.Loader.load,
        parked._step,
    )
    RangeBatcher.attempt = lambda own, *a, **k: trapped(own, lambda: attempt(own, *a, **k))
    OnServer.trip = lambda own: trapped(own._batcher, lambda: trip(own))
    loader.Loader.load, parked._step = one_at_a_time, step_of_a_partition
    parked._MEMBER_BYTES = 2**15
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
