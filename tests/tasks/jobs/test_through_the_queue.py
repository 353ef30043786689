"""Jobs through the Lambda handlers and SQS."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from pgdrain.engine.scheduler.tick import tick
from pgdrain.hosts.aws import queue
from tests.support.jobs import MARK, hour
from tests.support.project import POLICY
from tests.support.sqs import redrive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_job_of_every_minute_is_enqueued_and_has_one_effect_despite_repeats(jobs, pipeline):
    jobs.hourly(schedule="* * * * *")
    slots = [hour(1) + timedelta(minutes=n) for n in range(3)]
    for slot in slots:
        jobs.go_to(slot, late=timedelta())
        pipeline.tick()
        pipeline.tick()
        assert pipeline.depth() == 1
        event = pipeline.receive()
        pipeline.handle(event)
        pipeline.acknowledge(event, pipeline.handle(event))
    assert (jobs.effects(), pipeline.depth()) == (slots, 0)


def test_failing_job_reaches_the_dlq_alone_and_a_redrive_runs_it(jobs, pipeline):
    jobs.project.sql("create table divisor as select 0 as n")
    keys = {"schedule": "@hourly", "max_attempts": 2, "backoff": "10 minutes"}
    failing = keys | {"sql": f"select 1 / n from divisor; {MARK}", "payload": {"late": True}}
    jobs.hourly()
    jobs.project.apply(jobs={"j": failing, "sound": keys | {"sql": MARK}})
    for minutes in (0, 20):
        jobs.go_to(hour(1), late=timedelta(minutes=minutes))
        pipeline.tick()
        pipeline.work()
    assert jobs.project.receipt("j")["errors"][0]["attempts"] == 2
    wait_until(lambda: not pipeline.work() and pipeline.depth(pipeline.queues.dlq_url))
    assert jobs.effects("payload") == [{}]

    jobs.project.sql("update divisor set n = 1")
    assert redrive(pipeline.sqs, pipeline.queues) == 1
    pipeline.work()
    assert jobs.project.rows("select slot, payload from effects where n > 1") == [
        (hour(1), {"late": True})
    ]
    assert jobs.troubles() == {}


def test_job_that_no_lambda_has_time_for_says_so(jobs, pipeline):
    jobs.define(timeout="1 hour")
    jobs.project.do("start", name="j")
    pipeline.tick()
    pipeline.work()
    assert "timeout of 1 hour" in jobs.project.receipt("j")["waiting_on"]
    assert jobs.effects() == []


def test_job_due_during_a_long_drain_runs_before_a_second_tick(jobs, pipeline):
    """The only worker is inside a range that takes minutes, with more queued before the job."""
    jobs.hourly()
    jobs.project.table(20_000, 0)
    slow = POLICY | {"max_rows_per_second": 2, "batch_rows": 200, "hold_above": 1}
    jobs.project.apply(policies={"p": slow}, jobs={"j": {"sql": MARK, "schedule": "@hourly"}})
    jobs.project.do("start", name="p")
    pipeline.tick()
    first = pipeline.receive()
    with ThreadPoolExecutor() as threads:
        working = threads.submit(pipeline.handle, first)
        try:
            wait_until(lambda: jobs.project.receipt()["ranges"]["leased"])
            jobs.make_due("j")
            # A trigger has a connection of its own.
            tick(jobs.project.db, queue.send)
            jobs.project.travel("15 seconds")
            wait_until(jobs.effects)
            assert jobs.project.receipt()["ranges"]["done"] == 0
        finally:
            jobs.project.do("cancel", run="p")
    assert working.result() == {"batchItemFailures": []}
