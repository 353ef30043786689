"""The real handlers, between real Postgres and moto's SQS."""

import json
import threading
import time

from pgdrain.errors import PgdrainError
from pgdrain.handlers import control, trigger, worker
from pgdrain_cli import remote
from pgdrain_cli.sandbox import poller


class Pipeline:
    def __init__(self, project, sqs, queues, capsys):
        self.project, self.sqs, self.queues, self._capsys = project, sqs, queues, capsys

    def tick(self, scheduled_time="2026-01-01T00:00:00Z"):
        """Returns the values of the tick's metrics."""
        return trigger.handler({"scheduled_time": scheduled_time}, poller.LambdaContext(300))

    def receive(self, batch_size=1):
        return poller.receive(self.sqs, self.queues.url, batch_size)

    def handle(self, event, seconds=360):
        """Runs the worker without acknowledging. Returns its response."""
        return worker.handler(event, poller.LambdaContext(seconds))

    def acknowledge(self, event, response):
        poller.acknowledge(self.sqs, self.queues.url, event, response)

    def work(self):
        """Delivers messages until none is visible. Returns how many."""
        delivered = 0
        while event := self.receive():
            self.acknowledge(event, self.handle(event))
            delivered += 1
        return delivered

    def stand_in_for_lambda(self, monkeypatch):
        """Sends `--stack` to the control handler, for moto can invoke one only with Docker."""

        container = threading.Lock()  # It takes one event at a time.

        def ask(stack, event):
            with container:
                return control.handler(json.loads(json.dumps(event)), poller.LambdaContext(60))

        monkeypatch.setattr(remote, "_ask", ask)
        monkeypatch.setattr(remote, "_require_up_to_date", remote._require_up_to_date.__wrapped__)

    def control(self, operation, arguments):
        event = json.loads(json.dumps({"operation": operation, "arguments": arguments}))
        answer = control.handler(event, poller.LambdaContext(60))
        if "error" in answer:
            raise PgdrainError(answer["error"])
        return answer["result"]

    def turn(self, run="p"):
        """Ticks once, and delivers what is visible. Returns the run's receipt."""
        self.tick()
        self.work()
        return self.project.receipt(run)

    def drain(self, run="p", most_ticks=30):
        """Ticks and works until the run stops. Returns its receipt."""
        # Ticks can be so quick that all of them fit into one short wait of the run.
        give_up_at = time.monotonic() + 10
        while (most_ticks := most_ticks - 1) >= 0 or time.monotonic() < give_up_at:
            if (receipt := self.turn(run))["state"] not in ("running", "draining"):
                return receipt
        raise AssertionError(f"still going after every tick: {receipt}")

    def depth(self, url=None):
        """Messages in the queue, visible or not."""
        names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self.sqs.get_queue_attributes(QueueUrl=url or self.queues.url, AttributeNames=names)
        return sum(int(found["Attributes"][name]) for name in names)

    def emitted(self):
        """The embedded-metric records printed since the last call."""
        lines = self._capsys.readouterr().out.splitlines()
        return [json.loads(line) for line in lines if line.startswith('{"_aws"')]
