"""The query of an attempt that is over ends, also where no cancel request or hang-up arrives."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from pgdrain.tasks.job import abandoned, runner
from tests.store.test_pooler import server_sessions
from tests.support.jobs import hour
from tests.support.pgbouncer import pgbouncer
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

NAP = "select pg_sleep(600)"
# The first attempt sleeps, and each later one records how many sleep beside it.
NAP_ONCE = """do $$ begin
    if nextval('attempts') = 1 then perform pg_sleep(600); end if;
    insert into effects (n) select count(*) from pg_stat_activity
    where datname = current_database() and wait_event = 'PgSleep';
end $$"""
SLEEPER = "select {} from pg_stat_activity where datname = %s and wait_event = 'PgSleep'"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(runner, "_FORCE_AFTER_SECONDS", 0.1)
    monkeypatch.setattr(runner, "_LOOK_SECONDS", 0.05)


def work(jobs, kind, query):
    jobs.project.sql("create sequence attempts")
    jobs.handlers(f"def ask(job): job.connection.execute({query!r})")
    return {"sql": query} if kind == "sql" else {"handler": "tasks:ask"}


def kill_a_worker_in_mid_query(jobs):
    jobs.project.do("start", name="j")
    worker = jobs.project.spawn("worker", "--workers", 1)
    wait_until(jobs.sleepers)
    worker.kill()
    worker.communicate(timeout=60)
    # The proxy would keep its tick's transaction open, with whatever that has locked.
    jobs.project.admin.execute("""
        select pg_terminate_backend(pid, 10000) from pg_stat_activity
        where datname = current_database() and query like '/* pgdrain */%'""")


def let_the_lease_expire(jobs):
    jobs.project.travel("6 minutes")
    jobs.project.tick()


def cancel_in_mid_query(jobs):
    jobs.project.do("start", name="j")
    with ThreadPoolExecutor() as threads:
        working = threads.submit(jobs.work)
        wait_until(jobs.sleepers)
        jobs.project.do("cancel", run="j")
        working.result(timeout=60)


@pytest.mark.parametrize(("kind", "timeout"), [("sql", "200 ms"), ("handler", "2 seconds")])
def test_query_ends_at_the_timeout(jobs, proxy, kind, timeout):
    receipt = jobs.once(**work(jobs, kind, NAP), transaction=False, timeout=timeout)
    assert (receipt["errors"][0]["error_class"], jobs.sleepers()) == ("timeout", 0)


@pytest.mark.parametrize("transaction", [True, False])
@pytest.mark.parametrize("kind", ["sql", "handler"])
def test_query_ends_when_its_run_is_cancelled(jobs, proxy, kind, transaction):
    jobs.define(**work(jobs, kind, NAP), transaction=transaction)
    cancel_in_mid_query(jobs)
    assert jobs.sleepers() == 0


@pytest.mark.parametrize(
    "statement",
    [
        "cursor.executemany('select pg_sleep(%s)', [[0], [600]])",
        f"with cursor.copy('copy ({NAP}) to stdout') as rows: list(rows)",
        f"list(cursor.stream(b'{NAP}'))",
        f"cursor.execute('set application_name = mine; begin').execute(query='{NAP}')",
    ],
    ids=["executemany", "copy", "stream", "renamed"],
)
def test_query_ends_however_the_handler_sent_it(jobs, proxy, statement):
    jobs.handlers(f"""
        def ask(job):
            cursor = job.connection.cursor()
            {statement}""")
    jobs.define(handler="tasks:ask", transaction=False)
    cancel_in_mid_query(jobs)
    assert jobs.sleepers() == 0


@pytest.mark.parametrize("kind", ["sql", "handler"])
def test_query_of_a_killed_worker_ends_before_the_next_attempt(jobs, proxy, kind):
    jobs.define(**work(jobs, kind, NAP_ONCE), transaction=False, backoff="0s")
    kill_a_worker_in_mid_query(jobs)
    let_the_lease_expire(jobs)
    jobs.work()
    assert jobs.effects("n") == [0]


def test_query_of_a_killed_last_attempt_ends_before_the_next_run_and_no_other_does(jobs, proxy):
    project = jobs.project
    jobs.define(**work(jobs, "sql", NAP_ONCE), transaction=False, max_attempts=1)
    kill_a_worker_in_mid_query(jobs)
    mark = project.value(SLEEPER.format("query"), project.database).partition("do $$")[0]
    assert "lease 1" in mark
    with psycopg.connect(project.postgres.dsn("postgres", "app")) as in_another_database:
        others = {
            in_another_database: f"{mark}select",
            project.connect("other"): f"{mark}select",
            project.connect(autocommit=True): f"{mark}select",  # idle, as in a pool
            project.connect(): f"select '{mark}'",
            project.connect(): f"{mark.replace('lease 1', 'lease 10')}select",
        }
        for connection, query in others.items():
            connection.execute(query)
        let_the_lease_expire(jobs)
        project.do("cancel", run="j")
        project.do("start", name="j")
        jobs.work()
        assert jobs.effects("n") == [0]
        for connection in others:
            connection.execute("select")


def test_behind_pgbouncer_the_query_ends_and_the_pool_is_left_as_it_was(jobs):
    project = jobs.project
    with pgbouncer(project.postgres) as port:
        jobs.connect_with(port=port)
        before = server_sessions(project)
        jobs.define(**work(jobs, "sql", NAP_ONCE), transaction=False, backoff="0s")
        kill_a_worker_in_mid_query(jobs)
        let_the_lease_expire(jobs)
        jobs.work()
        assert jobs.effects("n") == [0]
        # The application, with no name of its own, gets a backend that the job has used.
        with psycopg.connect(project.dsn) as application:
            application.execute("select")
            assert jobs.once()["state"] == "complete"
            application.execute("select")
        assert server_sessions(project) == before


def test_live_attempt_of_the_same_job_is_left_alone(jobs, proxy):
    project = jobs.project
    jobs.hourly(**work(jobs, "sql", NAP_ONCE), transaction=False, overlap="allow", timeout="3h")
    jobs.tick_at(hour(1))
    project.spawn("worker", "--once", "--workers", 1)
    wait_until(jobs.sleepers)
    jobs.tick_at(hour(2))
    jobs.work()
    assert (jobs.effects("n"), jobs.sleepers()) == ([1], 1)


def test_next_attempt_waits_and_says_so_while_the_query_cannot_be_ended(jobs, proxy, monkeypatch):
    project = jobs.project
    monkeypatch.setattr(abandoned, "_WAIT_SECONDS", 0.1)
    project.admin.execute("revoke execute on function pg_terminate_backend from public")
    jobs.define(**work(jobs, "sql", NAP_ONCE), transaction=False, backoff="0s")
    kill_a_worker_in_mid_query(jobs)
    let_the_lease_expire(jobs)
    jobs.work()
    cure = f"pg_terminate_backend({project.value(SLEEPER.format('pid'), project.database)})"
    assert cure in project.receipt("j")["waiting_on"]
    assert jobs.effects() == []

    project.admin.execute(f"select {cure}")
    wait_until(lambda: not jobs.sleepers())
    project.travel("1 minute")
    jobs.work()
    assert jobs.effects("n") == [0]


def test_job_runs_with_a_warning_where_queries_cannot_be_seen(jobs, caplog):
    jobs.project.admin.execute("revoke select on pg_stat_activity from public")
    assert jobs.once()["state"] == "complete"
    assert "cannot look for abandoned queries" in caplog.messages
