"""What a drain in trouble shows."""

import logging

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support import faults
from tests.support.command import call
from tests.support.waiting import wait_until


def test_status_shows_a_quarantined_ranges_bounds_and_checkpoint(project):
    project.table(300, 300)
    project.sql("""
        create function fault() returns trigger language plpgsql as
            $$ begin raise 'Full.' using errcode = 'disk_full'; end $$;
        create trigger fault after delete on t for each row when (old.id = 250)
            execute function fault()""")
    project.policy(max_attempts=1, batch_rows=100, walk="key")
    (error,) = project.run()["errors"]
    (lo,), (hi,) = error["lo"], error["hi"]
    project.sql("""update pgdrain.ranges set checkpoint = '["249"]' where state = 'quarantined'""")
    text = " ".join(call(project, "status", "p").stdout.split())
    assert f"the rows of public.t with id above {lo} and up to {hi}" in text
    assert "is done up to 249." in text


@pytest.mark.slow
def test_a_wait_on_a_table_lock_is_logged_once(project, caplog, monkeypatch):
    project.table(10, 10)
    project.policy()
    project.do("start", name="p")
    project.connect().execute("lock table t")
    monkeypatch.setattr(logging.getLogger("pgdrain.engine.worker"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("pgdrain.engine.worker"), "propagate", False)
    worker = Worker(project.db, WorkerContext())
    with caplog.at_level(logging.INFO, "pgdrain.engine.worker"):
        for _ in range(3):
            assert worker.work_on_next()
            project.travel("2 seconds")
    assert caplog.messages.count("range released") == 1


@pytest.mark.slow
def test_a_run_whose_process_died_needs_a_person(project):
    faults.start(project)
    snag = faults.Snag(project)
    process = project.spawn("run", "p")
    snag.wait()
    assert call(project, "status").returncode == 0

    process.kill()
    process.wait()
    snag.release()
    wait_until(
        lambda: not faults.sessions(project, "application_name = 'pgdrain' and state <> 'idle'")
    )
    project.travel("11 seconds")

    status = call(project, "status")
    assert status.returncode == 1
    assert "The process that worked on it has died" in status.stdout
    assert "pgdrain run p" in status.stdout
    assert call(project, "status", "p").returncode == 1
    assert project.receipt()["next_step"]["command"] == "pgdrain run p"
    assert project.receipt()["seconds_left"] is None


@pytest.mark.slow
def test_a_run_that_succeeds_says_nothing_of_an_earlier_failure(project):
    faults.start(project, max_attempts=1)
    faults.poison(project, 300)
    assert "The archive is full" in call(project, "run", "p").stdout
    faults.mend(project)

    done = call(project, "run", "p")

    assert done.returncode == 0
    assert "archive" not in done.stdout + done.stderr


def test_plan_draws_a_cascade_and_warns_of_it_once(project):
    project.table(10, 10)
    project.sql("create table tickets (id int primary key references t on delete cascade)")
    project.policy()

    drawn, warned = call(project, "plan").stdout.split("  warning", 1)

    assert (drawn.count("tickets"), warned.count("tickets")) == (1, 1)


@pytest.mark.slow
def test_worker_once_names_the_jobs_that_failed_and_exits_with_zero(project):
    every_minute = {"schedule": "* * * * *", "max_attempts": 1}
    project.apply(
        jobs={
            "good": {"sql": "select 1"} | every_minute,
            "bad": {"sql": "select 1/0"} | every_minute,
        }
    )
    project.sql("update pgdrain.cron_schedules set next_run_at = now()")

    done = project.pgdrain("worker", "--once")

    assert done.returncode == 0
    assert "bad" in done.stdout
    assert "division by zero" in done.stdout
    assert "good" not in done.stdout


@pytest.mark.parametrize(
    ("change", "is_kept"), [({"where": "id > 0"}, False), ({"batch_rows": 7}, True)]
)
def test_retention_lag_forgets_earlier_runs_when_the_policy_picks_other_rows(
    project, change, is_kept
):
    project.table(10, 10)
    project.policy(where="id > 5")
    cutoff = project.run()["cutoff"]

    project.policy(**{"where": "id > 5"} | change)

    (policy,) = project.do("status")["policies"]
    assert policy["drained_to"] == (cutoff if is_kept else None)
