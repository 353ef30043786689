"""Code does no work on a control schema that is newer than it knows."""

import pytest

from tests.support import faults
from tests.support.waiting import wait_until
from tests.upgrade.support import EXPIRED, LIVE, YEARLY, count, make_due, upgrade

pytestmark = pytest.mark.slow


def applied(project, old):
    project.table(EXPIRED, LIVE)
    project.configure(policies={"p": YEARLY}, database=faults.PATIENT)
    old.succeeds("apply")


@pytest.mark.parametrize("command", ["worker", "run p"])
def test_a_process_in_mid_drain_deletes_nothing_more_and_meets_no_deadlock(project, old, command):
    applied(project, old)
    snag = faults.Snag(project)
    old.succeeds("start", "p")
    # Only one range can be claimed, so the other workers keep asking the control tables for work.
    project.sql("""
        update pgdrain.ranges set available_at = now() + interval '1 hour'
        where id > (select min(id) from pgdrain.ranges)""")
    process = old.spawn(*command.split(), "--workers", 3)
    snag.wait()

    with faults.meanwhile(release_once_others_wait, project, snag):
        upgrade(project)
    then = count(project)
    project.sql("update pgdrain.ranges set available_at = now()")
    said = let_it_try(project, process)

    assert "deadlock" not in said
    assert LIVE < count(project) == then < LIVE + EXPIRED
    assert count(project, "pgdrain.ranges where state = 'leased'") == 0
    assert faults.attempts(project) == 0
    faults.assert_drained(project, project.run())


def release_once_others_wait(project, snag):
    """`apply` waits for the batch, and the old process's other sessions wait for `apply`."""
    try:
        wait_until(lambda: len(faults.waiting_for_a_lock(project)) >= 3)
    finally:
        snag.release()


def let_it_try(project, process):
    """Waits until it has exited, or has asked for work for a second more. Returns its log."""
    since = project.value("select now()")
    is_late = f"application_name = 'pgdrain' and query_start > '{since}'::timestamptz + '1 s'"
    wait_until(lambda: process.poll() is not None or faults.sessions(project, is_late))
    process.terminate()
    return process.communicate(timeout=60)[1]


def test_its_handlers_and_commands_are_refused_and_its_messages_go_on(project, pipeline, old):
    applied(project, old)
    make_due(project)
    old.handler("trigger", {})
    event = pipeline.receive(batch_size=10)
    upgrade(project)

    failures = old.handler("worker", event)["batchItemFailures"]
    assert len(failures) == len(event["Records"]) > 0
    assert old.handler("trigger", {}) is None
    project.configure(policies={"p": YEARLY | {"keep": "1 second"}})
    refused = old.pgdrain("apply")
    assert (refused.returncode, "Upgrade pgdrain" in refused.stderr) == (2, True)
    project.configure(policies={"p": YEARLY})
    refused = old.pgdrain("run", "p")
    assert (refused.returncode, "Upgrade pgdrain" in refused.stderr) == (2, True)
    assert count(project) == EXPIRED + LIVE

    assert pipeline.handle(event) == {"batchItemFailures": []}
    assert count(project) < EXPIRED + LIVE
    faults.assert_drained(project, pipeline.drain())
