import pytest

from tests.support import faults
from tests.support.faults import EXPIRED, SMALL, Snag, assert_drained, expired_left, meanwhile
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def test_retries_a_resume_and_a_replay_all_keep_the_cutoff(pipeline, project):
    faults.start(project, max_attempts=2)
    cutoff = project.receipt()["cutoff"]
    # One in every range: at the cutoff itself, so any later boundary would take them.
    project.admin.execute("update t set at = %s where mod(id, 10) = 5", [cutoff])
    faults.poison(project, 300)
    project.do("pause", run="p")
    project.travel("40 days")
    project.do("resume", run="p")
    assert pipeline.drain()["state"] == "stalled"
    project.travel("40 days")
    faults.mend(project)
    project.do("replay", run="p")

    receipt = pipeline.drain()

    assert (receipt["state"], receipt["cutoff"]) == ("complete", cutoff)
    assert (receipt["rows_deleted"], expired_left(project)) == (EXPIRED * 9 // 10, 0)
    assert project.value("select count(*) from t where at = %s", cutoff) == 70


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda project: project.policy(**SMALL, keep="100 years"), "was changed"),
        (lambda project: project.policy(**SMALL, where="id < 0"), "was changed"),
        (lambda project: project.policy(**SMALL, enabled=False), "was disabled"),
        (lambda project: project.apply(policies={}), "was removed"),
    ],
    ids=["keep", "where", "disabled", "removed"],
)
def test_no_row_goes_once_apply_has_cancelled_a_run(pipeline, project, change, reason):
    run_id, snag = faults.start(project), Snag(project)
    pipeline.tick()
    with meanwhile(pipeline.work):
        snag.wait()
        with meanwhile(change, project) as applied:
            wait_until(lambda: faults.waiting_for_a_lock(project))
            snag.release()
        left = expired_left(project)

    assert applied.result()["cancelled_runs"] == [run_id]
    receipt = pipeline.drain(run_id)
    assert receipt["state"] == "cancelled"
    assert reason in receipt["reason"]
    assert 0 < left == expired_left(project) < EXPIRED
    faults.assert_exact_so_far(project, run_id)
    assert pipeline.depth() == 0


def test_applying_the_same_policy_with_other_limits_leaves_its_run_alone(pipeline, project):
    faults.start(project)
    assert project.policy(**SMALL, database={"max_replica_lag": "5 s"})["cancelled_runs"] == []
    assert_drained(project, pipeline.drain())


def test_a_deadline_ends_a_run_at_a_commit(pipeline, project):
    faults.start(project, deadline="1 hour")
    snag = Snag(project)
    pipeline.tick()
    with meanwhile(pipeline.work):
        snag.wait()
        project.travel("61 minutes")
        snag.release()

    receipt = project.receipt()
    assert receipt["state"] == "failed"
    assert "deadline of 1 hour" in receipt["reason"]
    assert 20 <= receipt["rows_deleted"] <= SMALL["batch_rows"]
    faults.assert_exact_so_far(project)
    assert (faults.attempts(project), pipeline.depth()) == (0, 0)


@pytest.mark.parametrize("which", [{"run": "p"}, {}], ids=["one", "all"])
def test_a_pause_stops_the_deadlines_clock_and_does_not_reset_it(project, which):
    faults.start(project, deadline="1 hour")
    project.travel("40 minutes")
    project.do("pause", **which)
    project.travel("3 days")
    project.tick()
    project.do("resume", **which)

    project.travel("10 minutes")
    assert project.receipt()["state"] == "running"
    project.travel("11 minutes")
    assert project.receipt()["state"] == "failed"


def test_a_hold_stops_the_deadlines_clock(project):
    project.table(expired=12_000, live=10)
    project.policy(deadline="1 hour")
    assert project.do("start", name="p")["state"] == "held"
    project.travel("3 days")
    project.tick()
    project.do("approve", run="p")

    receipt = project.run()
    assert (receipt["run_id"], receipt["state"], receipt["rows_deleted"]) == (1, "complete", 12_000)
