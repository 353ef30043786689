"""What an operator is told when a job goes wrong, and that the command it suggests works."""

import shlex
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.tasks.job import runner
from tests.support.command import call
from tests.support.jobs import MARK, hour
from tests.support.waiting import wait_until


def said(jobs, *arguments):
    result = call(jobs.project, *arguments)
    return result.returncode, " ".join((result.stdout + result.stderr).split())


def follow_advice(jobs):
    (trouble,) = jobs.project.do("status")["needs_a_person"]
    assert said(jobs, *shlex.split(trouble["next_step"]["command"])[1:])[0] == 0
    jobs.work()


@pytest.mark.slow
def test_failed_slot_is_cleared_by_its_backfill_and_by_no_other_run(jobs):
    jobs.hourly(deadline="5 minutes")
    jobs.tick_at(hour(1))
    jobs.project.travel("6 minutes")
    assert jobs.troubles()["run 1 of j"].startswith("It has failed. It passed its deadline")
    jobs.project.do("start", name="j")
    jobs.work()
    jobs.tick_at(hour(2))
    jobs.work()
    assert list(jobs.troubles()) == ["run 1 of j"]

    follow_advice(jobs)
    assert (jobs.troubles(), jobs.effects()[1:]) == ({}, [hour(2), hour(1)])
    again = jobs.project.do(
        "schedule.backfill", name="j", since="2040-01-01T01", until="2040-01-02"
    )
    assert again["created"] == []


def test_failed_slot_set_by_hand_is_backfilled_whatever_its_schedules_id(jobs):
    jobs.define(deadline="5 minutes")
    jobs.insert("Ann's team; 1", cron_expression="0 0 29 2 *")
    jobs.make_due("Ann's team; 1")
    jobs.project.tick()
    jobs.project.travel("6 minutes")
    follow_advice(jobs)
    assert (jobs.troubles(), jobs.effects() * 2) == ({}, jobs.slots("Ann's team; 1"))


def test_job_that_has_committed_does_not_fail_at_its_deadline(jobs, monkeypatch):
    jobs.define(deadline="5 minutes")
    jobs.project.do("start", name="j")
    with monkeypatch.context() as unconcluded:
        unconcluded.setattr("pgdrain.engine.settling.conclude", lambda *arguments: None)
        jobs.work()
        jobs.project.travel("6 minutes")
        jobs.work()
    assert jobs.project.receipt("j")["state"] == "complete"


def test_cancel_says_that_it_dismissed_a_failed_run(jobs):
    jobs.define(deadline="5 minutes")
    jobs.project.do("start", name="j")
    jobs.project.travel("6 minutes")
    assert "pgdrain start j" in said(jobs, "status", "1")[1]
    code, text = said(jobs, "cancel", "1")
    assert (code, "Dismissed 1 run." in text, "next" in text) == (0, True, False)
    assert (said(jobs, "status")[0], said(jobs, "status", "1")[0]) == (0, 1)


def test_slot_skipped_in_a_pause_of_everything_says_so_and_can_be_backfilled(jobs):
    jobs.hourly()
    jobs.project.do("pause")
    jobs.tick_at(hour(1))
    jobs.tick_at(hour(2))
    jobs.project.do("resume")
    assert jobs.troubles()["schedule j"].endswith("run 1, which is paused.")
    follow_advice(jobs)
    assert (jobs.troubles(), jobs.effects()) == ({}, [hour(1), hour(2)])


@pytest.mark.parametrize("left_leased", [False, True])
def test_run_that_nothing_attends_needs_a_person_after_ten_minutes(jobs, left_leased):
    jobs.define()
    jobs.project.do("start", name="j")
    if left_leased:
        jobs.project.sql("update pgdrain.ranges set state = 'leased', lease_expires_at = now()")
        assert "The process that worked on it has died" in jobs.troubles()["run 1 of j"]
    else:
        assert jobs.troubles() == {}
    jobs.project.travel("11 minutes")
    assert "nothing ticks" in jobs.troubles()["run 1 of j"].lower()
    jobs.project.tick()
    assert jobs.troubles() == {}


def test_status_counts_the_other_overdue_schedules(jobs):
    jobs.hourly()
    for name, due in {"a": hour(-1), "b": hour(0), "c": hour(5)}.items():
        jobs.insert(name, next_run_at=due)
    jobs.go_to(hour(2))
    assert jobs.troubles()["schedule a"].endswith("2 more are overdue.")


def test_start_of_an_applications_schedule_gives_its_own_cure(jobs):
    jobs.define()
    jobs.insert("team 1")
    with_config = said(jobs, "start", "team 1")
    (jobs.project.folder / "pgdrain.toml").unlink()
    assert with_config == said(jobs, "start", "team 1")
    assert (with_config[0], "schedule backfill 'team 1'" in with_config[1]) == (2, True)


def test_id_that_a_command_would_misread_is_refused(jobs):
    jobs.define()
    for name, rule in {"42": "not_all_digits", "-x": "start_with_a_hyphen"}.items():
        with pytest.raises(psycopg.errors.CheckViolation, match=rule):
            jobs.insert(name)


def test_stalled_run_says_when_its_payload_is_no_longer_its_schedules(jobs):
    jobs.define(sql="select 1 / 0", max_attempts=1)
    jobs.insert("team", payload='{"n": 0}')
    jobs.make_due("team")
    jobs.project.tick()
    jobs.work()
    assert jobs.project.receipt(1)["next_step"]["command"] == "pgdrain replay 1"
    jobs.project.sql("""update pgdrain.cron_schedules set payload = '{"n": 1}'""")
    assert "use the old one. To give this slot up: pgdrain cancel 1" in said(jobs, "status")[1]


def test_status_says_that_a_job_waits_to_retry(jobs):
    jobs.once(sql="select 1 / 0", max_attempts=2, backoff="1 hour")
    assert "waiting to retry" in said(jobs, "status")[1]


@pytest.mark.slow
def test_pause_says_which_job_it_waits_for_and_how_long(jobs):
    jobs.define(sql=f"select pg_advisory_xact_lock(1); {MARK}")
    jobs.project.do("start", name="j")
    with ThreadPoolExecutor() as threads, jobs.project.connect() as gate:
        gate.execute("select pg_advisory_xact_lock(1)")
        threads.submit(jobs.work)
        behind = "select from pg_stat_activity where %s = any(pg_blocking_pids(pid))"
        wait_until(lambda: jobs.project.rows(behind, gate.info.backend_pid))
        pause = jobs.project.spawn("pause", "--all")
        line = pause.stderr.readline()
        assert line.startswith("Waiting for run 1 of j, a job that has begun: at most ")
        assert pause.poll() is None
    assert (pause.wait(timeout=60), len(jobs.effects())) == (0, 1)


@pytest.mark.parametrize("ending", ["cancelled", "failed"])
def test_job_is_stopped_once_its_run_is_over(jobs, monkeypatch, ending):
    monkeypatch.setattr(runner, "_LOOK_SECONDS", 0.05)
    jobs.define(sql=f"{MARK}; select pg_sleep(90)", deadline="3 minutes")
    jobs.project.do("start", name="j")
    with ThreadPoolExecutor() as threads, jobs.project.db.clone() as db:
        working = threads.submit(Worker(db, WorkerContext()).work_on_next)
        wait_until(jobs.sleepers)
        if ending == "cancelled":
            jobs.project.do("cancel", run="j")
        else:
            jobs.project.travel("4 minutes")
        working.result(timeout=60)
    assert (jobs.project.receipt("j")["state"], jobs.sleepers(), jobs.effects()) == (ending, 0, [])
