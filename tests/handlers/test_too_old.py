"""Messages that reach a worker which is older than the control schema."""

import pytest

from pgdrain.handlers import worker
from tests.support import faults
from tests.support.waiting import wait_until

MIGRATE = "insert into pgdrain.migrations values (999, 999)"
UPGRADE = "delete from pgdrain.migrations where version = 999"  # as if the new code had arrived


@pytest.fixture(autouse=True)
def queued(pipeline, project, monkeypatch):
    monkeypatch.setattr(worker, "_DEPLOY_SECONDS", 0)
    faults.start(project)
    pipeline.tick()
    project.sql(MIGRATE)


def test_a_message_waits_for_the_new_code_of_a_deploy(pipeline, project):
    messages = pipeline.depth()
    event = pipeline.receive()
    pipeline.acknowledge(event, pipeline.handle(event))
    project.sql(UPGRADE)
    assert pipeline.work() == messages
    faults.assert_drained(project, pipeline.drain())


def test_old_code_that_stays_loses_no_work_and_leaves_the_dlq_empty(pipeline, project):
    wait_until(lambda: not pipeline.work() and not pipeline.depth())
    assert pipeline.depth(pipeline.queues.dlq_url) == 0
    assert (faults.expired_left(project), faults.attempts(project)) == (faults.EXPIRED, 0)
    project.sql(UPGRADE)
    project.travel("11 minutes")
    faults.assert_drained(project, pipeline.drain())
