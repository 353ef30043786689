"""A job needs a connection besides its worker's."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.store import Database
from tests.support.waiting import wait_until


def attempt(jobs, **keys):
    """One try, by a worker that is connected already. Returns the receipt."""
    jobs.define(**{"max_attempts": 1} | keys)
    jobs.project.do("start", name="j")
    Worker(jobs.project.db, WorkerContext()).work_on_next()
    return jobs.project.receipt("j")


@pytest.mark.slow
def test_run_ends_with_the_cause_and_the_cure_at_the_roles_limit(jobs):
    project = jobs.project
    jobs.define(max_attempts=2, backoff="0s")
    project.db.close()
    wait_until(lambda: not project.rows("select from pg_stat_activity where usename = 'app'"))
    project.admin.execute("alter role app connection limit 2")
    try:
        process = project.spawn("run", "j", "--workers", 1)
        said = " ".join("".join(process.communicate(timeout=60)).split())
    finally:
        project.admin.execute("alter role app connection limit -1")
    assert process.returncode == 1
    assert 'too many connections for role "app"' in said
    assert "fewer workers" in said


def test_handler_fails_at_the_databases_limit(jobs):
    jobs.handlers()
    jobs.define()
    jobs.project.sql("alter database THIS_DATABASE connection limit 1")
    receipt = attempt(jobs, handler="tasks:mark")
    assert receipt["state"] == "stalled"
    assert "too many connections for database" in receipt["last_error"]


@pytest.mark.slow
def test_job_fails_at_max_connections(jobs):
    jobs.define()
    with ExitStack() as held:
        with suppress(psycopg.OperationalError):
            while True:
                held.enter_context(psycopg.connect(jobs.project.dsn))
        receipt = attempt(jobs)
    assert (receipt["state"], receipt["errors"][0]["error_class"]) == ("stalled", "connection")
    assert "remaining connection slots" in receipt["last_error"]


def test_job_fails_when_a_proxy_takes_no_more_clients(jobs, proxy):
    jobs.define()
    proxy.room = 0
    assert "refused the job a connection" in attempt(jobs)["last_error"]


def test_refusal_costs_no_attempt_if_the_worker_is_cut_off_too(jobs, proxy):
    jobs.define(sql="select pg_sleep(600)", max_attempts=1, backoff="1 hour")
    jobs.project.do("start", name="j")
    worker = Worker(jobs.project.db, WorkerContext())
    with ThreadPoolExecutor() as threads:
        working = threads.submit(worker.work_on_next)
        wait_until(jobs.sleepers)
        proxy.room = 1  # The worker gets back in, and can record how the attempt ended.
        proxy.cut()
        working.result(timeout=60)
    assert jobs.project.rows("select state, attempts from pgdrain.ranges") == [("pending", 0)]


@pytest.mark.slow
def test_handler_that_was_given_a_stale_secret_runs_with_the_new_one_at_no_cost(jobs):
    project, secrets = jobs.project, [jobs.project.dsn]

    def secret(fresh):
        if fresh:
            secrets.append(project.dsn)
        return secrets[-1]

    jobs.handlers()
    project.db.close()
    project.db = Database(secret)
    jobs.define()
    secrets.append(make_conninfo(project.dsn, user="retired"))
    receipt = attempt(jobs, handler="tasks:mark")
    assert 'role "retired" does not exist' in receipt["waiting_on"]
    assert secrets[-1] == project.dsn
    project.travel("1 minute")
    jobs.work()
    assert project.receipt("j")["state"] == "complete"


def test_job_without_a_transaction_needs_no_further_connection_to_complete(jobs):
    close_the_door = f"alter database {jobs.project.database} connection limit 0"
    assert attempt(jobs, sql=close_the_door, transaction=False)["state"] == "complete"
