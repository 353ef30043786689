import json
import signal
from datetime import timedelta

import pytest

from tests.support.jobs import MARK, hour
from tests.support.project import POLICY
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

NEVER_SOON = "0 0 29 2 *"


def stop(process):
    process.send_signal(signal.SIGTERM)
    out, log = process.communicate(timeout=60)
    assert (process.returncode, "Traceback" in log) == (0, False), log
    return out, log


def test_two_workers_run_a_job_of_every_minute_once_a_slot_and_stop_cleanly(jobs):
    jobs.hourly(schedule="* * * * *", catch_up="all", overlap="queue")
    workers = [jobs.project.spawn("worker", "--json") for _ in range(2)]
    sessions = "select count(*) from pg_stat_activity where datname = current_database()"
    before = 2  # This test's own.
    wait_until(lambda: jobs.project.value(sessions) >= before + 2 * 3)
    for count in (1, 2, 3):
        jobs.project.travel("1 minute")
        wait_until(lambda count=count: len(jobs.effects()) >= count)
    outputs = [stop(worker) for worker in workers]
    ran = jobs.effects()
    assert ran == [hour(0) + timedelta(minutes=11 + n) for n in range(len(ran))]
    assert [json.loads(out)["needs_a_person"] for out, _ in outputs] == [[], []]
    log = [json.loads(line) for _, log in outputs for line in log.splitlines()]
    done = [line["job"] for line in log if line["message"] == "range done"]
    assert done == ["j"] * len(ran)


def test_sigterm_lets_a_short_job_end_and_hands_a_long_one_back_at_no_cost(jobs):
    config = {"short": "select pg_advisory_xact_lock(1)", "long": "select pg_sleep(600)"}
    jobs.project.apply(jobs={name: {"sql": f"{MARK}; {sql}"} for name, sql in config.items()})
    with jobs.project.connect() as gate:
        gate.execute("select pg_advisory_xact_lock(1)")
        for name in config:
            jobs.project.do("start", name=name)
        worker = jobs.project.spawn("worker", "--workers", 3)
        wait_until(lambda: jobs.project.value("select last_value from effects_n_seq") == 2)
        worker.send_signal(signal.SIGTERM)
    assert worker.wait(timeout=60) == 0
    ranges = jobs.project.rows("select state, attempts from pgdrain.ranges order by id")
    assert (ranges, len(jobs.effects()), jobs.sleepers()) == ([("done", 0), ("pending", 0)], 1, 0)


def test_worker_outlives_a_restart_in_mid_job_which_costs_no_attempt(jobs):
    jobs.handlers("""
        def slow_once(job):
            mark(job)
            if not (HERE / "restarted").exists():
                job.connection.execute("select pg_sleep(600)")""")
    keys = {"handler": "tasks:slow_once", "max_attempts": 1, "backoff": "0 seconds"}
    jobs.define(schedule=NEVER_SOON, **keys)
    jobs.make_due("j")
    worker = jobs.project.spawn("worker")
    wait_until(jobs.sleepers)
    (jobs.project.folder / "restarted").touch()
    jobs.project.postgres.stop()
    try:
        next(line for line in worker.stderr if "tick failed" in line)
    finally:
        jobs.project.postgres.start()
    jobs.project.admin.close()
    wait_until(lambda: jobs.project.receipt("j")["state"] == "complete")
    jobs.make_due("j")
    wait_until(lambda: len(jobs.effects()) == 2)
    stop(worker)
    assert jobs.effects() == jobs.slots()


def test_once_does_all_that_is_due_and_leaves_a_later_attempt(jobs):
    jobs.hourly()
    jobs.project.table(10, 10)
    hourly = {"schedule": "@hourly"}
    failing = hourly | {"sql": "select 1 / 0", "backoff": "1 hour"}
    jobs.project.apply(
        policies={"p": POLICY | hourly},
        jobs={"j": hourly | {"sql": MARK, "catch_up": "all"}, "failing": failing},
    )
    jobs.go_to(hour(5))
    result = jobs.project.pgdrain("worker", "--once")
    assert result.returncode == 0
    assert result.stdout.endswith(" of failing failed: division by zero. It will be tried again.\n")
    assert 'job="failing"' in result.stderr
    assert jobs.effects() == [hour(n) for n in range(1, 6)]
    assert jobs.project.receipt("p")["state"] == "complete"
    assert jobs.project.receipt("failing")["errors"][0]["attempts"] == 1


def test_only_worker_leaves_a_long_drain_for_a_due_job_and_comes_back(jobs):
    jobs.project.table(20_000, 0)
    slow = POLICY | {"max_rows_per_second": 2, "batch_rows": 200, "hold_above": 1}
    jobs.project.apply(policies={"p": slow}, jobs={"j": {"sql": MARK, "schedule": NEVER_SOON}})
    jobs.project.do("start", name="p")
    worker = jobs.project.spawn("worker", "--workers", 1)
    wait_until(lambda: jobs.project.receipt()["ranges"]["leased"])
    jobs.make_due("j")
    wait_until(jobs.effects)
    wait_until(lambda: jobs.project.receipt()["ranges"]["leased"])
    stop(worker)
    assert jobs.project.receipt()["ranges"]["done"] == 0


def test_jobs_die_with_their_killed_worker_and_their_retries_have_the_only_effect(jobs):
    nap = "select pg_sleep(600) from gate"
    jobs.handlers(f"def gated(job): mark(job); job.connection.execute('{nap}')")
    jobs.project.sql("create table gate as select")
    config = {
        "handler": {"handler": "tasks:gated"},
        "sql": {"sql": f"{MARK}; {nap}"},
        "bare": {"sql": nap, "transaction": False},
    }
    jobs.project.apply(jobs={name: keys | {"backoff": "0s"} for name, keys in config.items()})
    for name in config:
        jobs.project.do("start", name=name)
    worker = jobs.project.spawn("worker", "--workers", 3)
    wait_until(lambda: jobs.sleepers() == 3)
    worker.kill()
    worker.communicate(timeout=60)  # The handler holds its standard error open while it lives.
    wait_until(lambda: not jobs.sleepers())

    jobs.project.sql("delete from gate")
    jobs.project.travel("6 minutes")
    jobs.project.tick()
    jobs.work()
    assert jobs.effects("n") == [3, 4]


def test_worker_that_cannot_connect_at_its_start_exits_1(project):
    result = project.pgdrain("worker", "--dsn", project.postgres.dsn("absent"))
    assert (result.returncode, "Cannot reach the database" in result.stderr) == (1, True)
