import json
import re
import tomllib
from pathlib import Path

import pytest

from pgdrain.errors import Refused
from tests.support import faults
from tests.support.faults import SMALL, assert_drained, expired_left
from tests.support.sqs import redrive

pytestmark = pytest.mark.slow


def stall(pipeline, *rows):
    """Drains t until the ranges of these rows are quarantined, and their messages in the DLQ."""
    faults.start(pipeline.project, max_attempts=2)
    faults.poison(pipeline.project, *rows)
    receipt = pipeline.drain()
    assert receipt["state"] == "stalled"
    faults.work_until_dead_letters(pipeline, len(rows))
    return receipt


def test_a_poison_range_reaches_the_dlq_alone_and_a_redrive_completes_the_run(pipeline, project):
    receipt = stall(pipeline, 300)

    ranges, (error,) = receipt["ranges"], receipt["errors"]
    assert ranges["done"] == ranges["total"] - 1 > 1
    assert (error["error_class"], error["attempts"]) == ("53100", 2)
    assert "The archive is full" in error["error"]
    (letter,) = faults.peek_dead_letters(pipeline)
    body = json.loads(letter["body"])
    assert (body["policy"], body["range_id"]) == ("p", error["range_id"])
    assert (body["lo"], body["hi"]) == (error["lo"], error["hi"])
    left = project.rows("select min(id), max(id) from t where at < '2021-01-01Z'")[0]
    assert int(error["lo"][0]) < left[0] <= 300 <= left[1] <= int(error["hi"][0])
    faults.assert_exact_so_far(project)

    faults.mend(project)
    assert redrive(pipeline.sqs, pipeline.queues) == 1
    pipeline.work()

    assert_drained(project, project.receipt())
    assert project.receipt()["cutoff"] == receipt["cutoff"]
    assert pipeline.depth() == pipeline.depth(pipeline.queues.dlq_url) == 0


def test_a_quarantined_range_keeps_its_checkpoint_and_replay_goes_on_from_it(project):
    faults.start(project, max_attempts=1, batch_rows=5)
    (hi,) = project.value("select hi from pgdrain.ranges order by id limit 1")
    faults.poison(project, int(hi))
    (error,) = project.run()["errors"]
    first_left = project.value("select min(id) from t")
    assert error["checkpoint"] == [str(first_left - 1)]

    # Only a walk that began again from the range's start would meet this row.
    project.sql("insert into t values (1, '2020-01-01Z')")
    faults.mend(project)
    project.do("replay", run="p")

    assert project.run()["state"] == "complete"
    assert project.rows("select id from t where at < '2021-01-01Z'") == [(1,)]


def test_a_redrive_before_the_mend_gets_fresh_attempts_and_returns_to_the_dlq(pipeline, project):
    stall(pipeline, 300)
    redrive(pipeline.sqs, pipeline.queues)
    pipeline.work()
    assert [(e["state"], e["attempts"]) for e in project.receipt()["errors"]] == [("pending", 1)]

    assert pipeline.drain()["state"] == "stalled"
    faults.work_until_dead_letters(pipeline)


def test_replay_reopens_one_range_alone_and_its_dead_letter_then_does_nothing(pipeline, project):
    first, second = stall(pipeline, 100, 500)["errors"]
    faults.mend(project)

    assert project.do("replay", run="p", range_id=first["range_id"])["reopened"] == 1
    assert pipeline.drain()["errors"] == [second]
    assert project.rows("select id from t where id in (100, 500)") == [(500,)]

    assert redrive(pipeline.sqs, pipeline.queues) == 2
    assert pipeline.work() == 2
    assert_drained(project, project.receipt())
    assert pipeline.depth() == 0


def test_a_redrive_after_keep_was_raised_deletes_nothing(pipeline, project):
    run_id = stall(pipeline, 300)["run_id"]
    faults.mend(project)
    left = expired_left(project)
    project.policy(**SMALL, keep="100 years")

    redrive(pipeline.sqs, pipeline.queues)
    assert pipeline.work() == 1
    with pytest.raises(Refused, match="cancelled, so it cannot be replayed"):
        project.do("replay", run=str(run_id))

    assert pipeline.drain()["state"] == "cancelled"
    assert expired_left(project) == left > 0
    assert pipeline.depth() == pipeline.tick()["QuarantinedRanges"] == 0


def test_a_redrive_during_a_pause_waits_for_the_resume(pipeline, project):
    stall(pipeline, 300)
    faults.mend(project)
    left = expired_left(project)
    project.do("pause")

    redrive(pipeline.sqs, pipeline.queues)
    pipeline.work()
    assert (expired_left(project), pipeline.depth()) == (left, 0)

    project.do("resume")
    assert_drained(project, pipeline.drain())


def test_a_range_quarantined_without_a_message_gets_one_for_the_dlq(pipeline, project):
    faults.start(project, max_attempts=1)
    faults.poison(project, 300)
    assert project.run()["state"] == "stalled"

    pipeline.tick()
    pipeline.tick()
    faults.work_until_dead_letters(pipeline)
    faults.mend(project)

    assert redrive(pipeline.sqs, pipeline.queues) == 1
    assert_drained(project, pipeline.drain())


def test_a_stalled_run_lets_the_next_slot_run_and_is_cancelled_by_its_success(pipeline, project):
    stalled = faults.start(project, max_attempts=1, schedule="0 2 * * *")
    faults.poison(project, 300)
    assert project.run()["state"] == "stalled"
    faults.mend(project)

    project.travel("1 day")
    later = pipeline.drain()

    assert (later["state"], expired_left(project)) == ("complete", 0)
    assert project.receipt(stalled)["reason"] == f"Run {later['run_id']} completed in its place."


def test_replay_names_what_it_cannot_find(project):
    run_id = faults.start(project)
    with pytest.raises(Refused, match=f"Run {run_id} has no quarantined range 77"):
        project.do("replay", run="p", range_id=77)


def test_the_runbooks_rehearsal_ends_as_it_says(pipeline, project):
    page = (Path(__file__).parents[3] / "docs/runbook.md").read_text()
    page = page.partition("## Rehearsal in staging")[2]
    script, policy = (re.search(rf"```{kind}\n(.*?)```", page, re.S)[1] for kind in ("sql", "toml"))
    project.sql(script)
    policies = tomllib.loads(policy)["policies"]
    del policies["rehearsal"]["max_rows_per_second"]
    project.apply(policies=policies)
    project.do("start", name="rehearsal")
    assert pipeline.drain("rehearsal")["ranges"]["quarantined"] == 1

    project.sql("drop trigger fault on rehearsal")
    project.do("replay", run="rehearsal")

    assert pipeline.drain("rehearsal")["rows_deleted"] == 300_000
    assert project.value("select count(*) from rehearsal") == 100_000


def test_a_second_copy_of_a_poison_message_is_no_redrive(pipeline, project):
    faults.start(project, max_attempts=1, batch_rows=5000)
    faults.poison(project, 1)
    pipeline.tick()
    first = pipeline.receive()
    pipeline.sqs.send_message(QueueUrl=pipeline.queues.url, MessageBody=first["Records"][0]["body"])
    pipeline.acknowledge(first, pipeline.handle(first))
    leases = project.value("select token from pgdrain.ranges")
    assert project.receipt()["ranges"]["quarantined"] == 1

    faults.work_until_dead_letters(pipeline, 2)

    assert project.value("select token from pgdrain.ranges") == leases
    assert project.receipt()["state"] == "stalled"
