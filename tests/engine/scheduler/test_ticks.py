"""The trigger handler: slots, and the outbox."""

import json
import os
import signal
import subprocess
import sys
from datetime import timedelta

import pytest

from pgdrain.hosts.aws import queue
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

TICK = """
import os, signal, sys
from pgdrain.hosts.aws import queue
from pgdrain.handlers.trigger import handler

def send(messages, send=queue.send):
    if sys.argv[1] == "after":
        send(messages)
    os.kill(os.getpid(), signal.SIGKILL)

if sys.argv[1] != "never":
    queue.send = send
handler({"scheduled_time": "2026-01-01T00:00:00Z"}, None)
"""


@pytest.fixture
def slot(project):
    """A policy's nightly slot, which is due."""
    project.table(expired=3000, live=1000)
    project.policy(schedule="0 0 * * *", batch_rows=500)
    return project.value(
        "update pgdrain.cron_schedules set next_run_at = next_run_at - interval '1 day'"
        " returning next_run_at"
    )


def tick_in_a_process(dies="never"):
    return subprocess.Popen([sys.executable, "-c", TICK, dies], env=os.environ)


def assert_drained_once(pipeline, slot):
    receipt = pipeline.drain()
    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 3000)
    assert pipeline.project.rows("select min(id), count(*) from t") == [(3001, 1000)]
    runs = pipeline.project.rows("select slot, cutoff from pgdrain.runs")
    assert runs == [(slot, slot - timedelta(days=30))]


def test_a_tick_delivered_twice_makes_one_run_and_sends_each_range_once(pipeline, slot):
    pipeline.tick(slot.isoformat())
    pipeline.tick(slot.isoformat())

    assert pipeline.depth() == pipeline.project.receipt()["ranges"]["total"]
    assert_drained_once(pipeline, slot)


@pytest.mark.parametrize("claimed_time", ["2001-01-01T00:00:00Z", "2099-01-01T00:00:00Z"])
def test_a_late_tick_takes_its_cutoff_from_the_slot(pipeline, slot, claimed_time):
    pipeline.tick(claimed_time)

    assert_drained_once(pipeline, slot)


def test_racing_triggers_make_one_run(pipeline, slot):
    gate = pipeline.project.connect("postgres")
    gate.execute("lock table pgdrain.cron_schedules")
    triggers = [tick_in_a_process() for _ in range(2)]
    waiting = "select count(*) = 2 from pg_locks where not granted"
    # A trigger that waits for long gives up, so release them after the first, if need be.
    wait_until(lambda: pipeline.project.value(waiting) or any(t.poll() for t in triggers))
    gate.rollback()

    assert 0 in [trigger.wait() for trigger in triggers]
    assert pipeline.project.value("select count(*) from pgdrain.leaves") == 1
    assert_drained_once(pipeline, slot)


@pytest.mark.parametrize("dies", ["before", "after"])
def test_a_crash_on_either_side_of_the_send_loses_no_range(pipeline, slot, dies):
    assert tick_in_a_process(dies).wait() == -signal.SIGKILL
    assert (pipeline.depth() > 0) == (dies == "after")

    assert_drained_once(pipeline, slot)


def test_a_send_that_partly_fails_loses_no_range(pipeline, slot, monkeypatch):
    client, rejected = queue._client(), []
    really_send = client.send_message_batch

    def reject_every_other(QueueUrl, Entries):
        rejected.extend(Entries[1::2])
        failed = [
            {"Id": e["Id"], "Code": "InternalError", "SenderFault": False} for e in Entries[1::2]
        ]
        return really_send(QueueUrl=QueueUrl, Entries=Entries[::2]) | {"Failed": failed}

    with monkeypatch.context() as patch:
        patch.setattr(client, "send_message_batch", reject_every_other)
        pipeline.tick()
    pipeline.work()

    assert pipeline.project.receipt()["ranges"]["queued"] == len(rejected) > 0
    assert_drained_once(pipeline, slot)


def test_an_empty_queue_with_a_range_not_checkpointed_is_not_complete(pipeline, slot):
    pipeline.tick()
    pipeline.acknowledge(pipeline.receive(), None)
    pipeline.work()
    pipeline.tick()

    receipt = pipeline.project.receipt()
    assert pipeline.depth() == 0
    assert receipt["state"] == "draining"
    assert receipt["ranges"]["done"] == receipt["ranges"]["total"] - 1

    pipeline.project.travel("11 minutes")
    receipt = pipeline.drain(receipt["run_id"])
    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 3000)


def test_a_message_tells_a_reader_what_it_is_for(pipeline, slot):
    pipeline.tick()

    body = json.loads(pipeline.receive()["Records"][0]["body"])

    assert body["policy"] == "p"
    assert body["cutoff"].startswith((slot - timedelta(days=30)).date().isoformat())
    assert {"run_id", "range_id", "lo", "hi", "deadline"} <= body.keys()


def test_a_policy_refused_at_its_slot_fails_its_run_with_the_reason(pipeline, slot):
    pipeline.project.sql("alter table t drop column at")

    assert pipeline.tick()["RunsFailed"] == 1
    assert "has no column at" in pipeline.project.receipt()["reason"]


def test_a_table_that_is_locked_at_its_slot_is_planned_by_a_later_tick(pipeline, slot):
    migration = pipeline.project.connect()
    migration.execute("lock table t")
    pipeline.tick()
    assert "lock" in pipeline.project.receipt()["waiting_on"]

    migration.rollback()
    pipeline.project.travel("2 seconds")
    pipeline.tick()
    assert pipeline.project.receipt()["ranges"]["total"]

    assert_drained_once(pipeline, slot)
