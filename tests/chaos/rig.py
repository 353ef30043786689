"""What a fault can get hold of: the processes under test, the database, the queue and S3."""

import json
import os
import sys
import uuid
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import boto3

from pgdrain_cli.sandbox.aws import create_queues
from pgdrain_cli.sandbox.guardian import Guardian
from tests.chaos.s3_proxy import Proxy
from tests.chaos.traps import ServerTrap, Trap
from tests.support.waiting import wait_until

WORKERS = 3
VISIBILITY_SECONDS = 3
OVERDUE_SECONDS = 4  # A lost message is replaced after this long, in place of ten minutes.


class Missed(Exception):
    """The drain had moved on, so the fault did not land and does not count."""


class Rig:
    def __init__(self, project, sqs, queues, proxy, folder, containers):
        self.project, self.sqs, self.queues = project, sqs, queues
        self.proxy, self.folder, self._containers = proxy, folder, containers
        self.run_id, self.late_requests = None, []

    @cached_property
    def s3(self):
        """It goes straight to moto, so that no fault meets it."""
        return boto3.client("s3", endpoint_url=self.sqs.meta.endpoint_url)

    def is_draining(self):
        if (code := self._containers.poll()) is not None:
            raise self._containers.failure(f"ended with code {code}")
        state = self.project.value("select state from pgdrain.runs where id = %s", self.run_id)
        return state in ("running", "draining")

    def begin(self, operation, **arguments):
        """Starts a run, over which the workers dawdle until `hurry` or `finish`."""
        (self.folder / "dawdle").touch()
        self.run_id = self.project.do(operation, **arguments)["run_id"]

    def hurry(self):
        (self.folder / "dawdle").unlink(missing_ok=True)

    def finish(self):
        self.hurry()
        with suppress(AssertionError):  # A run that never ends is judged as not complete.
            wait_until(lambda: not self.is_draining(), timeout=180)
        while self.late_requests:
            (request := self.late_requests.pop()).released.set()
            wait_until(request.ended.is_set)

    def range(self, range_id):
        """Its state and publication."""
        query = "select state, publication from pgdrain.ranges where id = %s"
        return self.project.rows(query, range_id)[0]

    def wait_for(self, found, still_possible=lambda: True):
        """The first true value of `found()`. A slow run may take its time, but not stand still."""

        def look():
            if not (value := found()) and not (self.is_draining() and still_possible()):
                raise Missed
            return value

        while True:
            before = self.project.receipt(self.run_id)["rows"]
            with suppress(AssertionError):
                return wait_until(look, timeout=120)
            receipt = self.project.receipt(self.run_id)
            assert receipt["rows"] > before, f"The run stands still: {receipt}"

    @contextmanager
    def trap(self, name):
        trap = ServerTrap(self.project) if name == "before_commit" else Trap(self.folder, name)
        try:
            yield trap
        finally:
            trap.remove()

    @contextmanager
    def hold(self, point, still_possible=lambda: True):
        """The next process to reach the point, which goes on when the block ends."""
        with self.trap(point) as trap:
            yield self.wait_for(trap.held, still_possible)

    @contextmanager
    def hold_request(self, point, ending):
        """The next request to S3 for a key with that ending, which goes on when the block ends."""
        with self.proxy.catching(point, ending, most=1) as caught:
            yield self.wait_for(lambda: caught)[0]

    def take_messages(self, least=1, most=1):
        """Messages that their ranges are waiting for, which no worker can see for now."""

        def awaited(message):
            body = json.loads(message["Body"])
            if not body["range_id"]:  # It asks for an archive to be written.
                return False
            return self.range(body["range_id"]) == ("queued", body["publication"])

        def receive():
            answer = self.sqs.receive_message(QueueUrl=self.queues.url, MaxNumberOfMessages=most)
            messages = list(filter(awaited, answer.get("Messages", [])))
            return messages if len(messages) >= least else None

        return self.wait_for(receive)


@contextmanager
def rigged(project, sqs, sabotage=None):
    queues = create_queues(sqs, f"chaos-{uuid.uuid4().hex[:12]}", VISIBILITY_SECONDS)
    with Proxy(sqs.meta.endpoint_url) as proxy, Guardian() as guardian:
        folder = guardian.folder / "traps"
        folder.mkdir()
        command = [sys.executable, "-m", "tests.chaos.container", folder, str(WORKERS)]
        environment = os.environ | {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "AWS_ENDPOINT_URL_S3": proxy.url,
            "PGDRAIN_DSN": project.dsn,
            "PGDRAIN_QUEUE_URL": queues.url,
            "PGDRAIN_TICK_SECONDS": "1",
            "PGDRAIN_WORKERS": str(WORKERS),
        }
        containers = guardian.spawn(command + ([sabotage] if sabotage else []), environment)
        yield Rig(project, sqs, queues, proxy, folder, containers)
    for url in (queues.url, queues.dlq_url):
        sqs.delete_queue(QueueUrl=url)
