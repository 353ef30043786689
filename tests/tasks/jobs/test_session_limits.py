"""The settings of a database or a role by which Postgres ends a session."""

import pytest

from tests.store.test_pooler import server_sessions
from tests.support.command import call
from tests.support.jobs import MARK
from tests.support.pgbouncer import pgbouncer

pytestmark = pytest.mark.slow

NAP = "pg_sleep(0.6)"
HANDLERS = """
    def busy(job):
        job.connection.execute("select pg_sleep(0.6)")

    def idle(job):
        time.sleep(0.6)
        with job.connection.transaction():
            time.sleep(0.6)
            mark(job)"""
WORK = {"sql": {"sql": f"select {NAP}"}, "busy": {"handler": "tasks:busy"}}
WORK["idle"] = {"handler": "tasks:idle"}


def limit(project, setting="transaction_timeout"):
    if setting == "transaction_timeout" and project.postgres.version < 17:
        pytest.skip("transaction_timeout came with PostgreSQL 17.")
    project.admin.execute(f"alter role app in database {project.database} set {setting} = 300")
    project.db.close()


@pytest.mark.parametrize("transaction", [True, False])
@pytest.mark.parametrize(
    ("setting", "work"),
    [
        ("transaction_timeout", "sql"),
        ("transaction_timeout", "idle"),
        ("idle_in_transaction_session_timeout", "idle"),
        ("idle_session_timeout", "idle"),
    ],
)
def test_a_job_gets_its_own_timeout(jobs, setting, work, transaction):
    jobs.handlers(HANDLERS)
    limit(jobs.project, setting)
    assert jobs.once(**WORK[work], transaction=transaction)["state"] == "complete"


def test_behind_a_pooler_a_jobs_transaction_is_free_of_the_limit_and_the_pool_is_not(jobs):
    limit(jobs.project)
    with pgbouncer(jobs.project.postgres) as port:
        jobs.connect_with(port=port)
        before = server_sessions(jobs.project)
        assert jobs.once(sql=f"{MARK}; select {NAP}")["state"] == "complete"
        assert jobs.once(sql="select 1", transaction=False)["state"] == "complete"
        assert server_sessions(jobs.project) == before


@pytest.mark.parametrize("work", WORK)
def test_behind_a_pooler_the_limit_costs_a_job_without_a_transaction_an_attempt(jobs, work):
    jobs.handlers(HANDLERS)
    limit(jobs.project)
    with pgbouncer(jobs.project.postgres) as port:
        jobs.connect_with(port=port)
        receipt = jobs.once(**WORK[work], transaction=False)
    assert receipt["state"] == "stalled"
    assert "SET transaction_timeout = 0" in receipt["last_error"]


def test_a_slow_apply_drain_and_restore_outlast_the_limit(project):
    project.table(expired=1, live=1)
    project.apply()
    project.sql(f"""
        create sequence naps;
        create function nap() returns trigger language plpgsql
            as $$ begin perform nextval('public.naps'), {NAP}; return null; end $$;
        create trigger nap after insert or delete on t for each row execute function nap();
        create trigger nap after insert on pgdrain.definitions
            for each row execute function nap()""")
    limit(project)
    project.policy(archive=str(project.folder / "archive"))
    assert project.run(workers=1)["rows_deleted"] == 1
    assert call(project, "restore", "p").returncode == 0
    assert project.rows("select count(*), (select last_value from naps) from t") == [(2, 3)]
