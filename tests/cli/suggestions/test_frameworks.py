"""Small likenesses of the frameworks' tables. `make frameworks` checks the real ones."""

import pytest

from pgdrain.store import Database

pytestmark = pytest.mark.slow

ODD = '"it\'s {dag_run}  ""odd"" \\ %s\n"'


def left(project, table, column="id"):
    return [row[0] for row in project.rows(f"select {column} from {table} order by 1")]


@pytest.mark.parametrize(("order", "schema"), [("execution_date", "flow"), ("run_after", ODD)])
def test_airflow_keeps_unfinished_runs_and_the_latest(project, init, drain_all, order, schema):
    project.sql(f"""
        create schema {schema}; set search_path = {schema};
        create table dag_run (id int primary key, dag_id text, run_type text, state text,
                              {order} date, end_date date, start_date date, run_id text);
        create table task_instance (id int references dag_run on delete cascade, dag_id text,
                                    run_id text, task_id text, state text, start_date date);
        create table log (id int, dttm timestamptz, event text, dag_id text);
        create table job (id int, state text, latest_heartbeat timestamptz, job_type text);
        create table dag_version as select now() as created_at;
        create table asset_event (id int, asset_id int, timestamp timestamptz);
        create table asset_dag_run_queue as select 2 as asset_id;
        insert into dag_run values
            (1, 'a', 'scheduled', 'success', '2020-01-01', '2020-06-01'), -- run again later
            (2, 'a', 'scheduled', 'running', '2020-01-02', '2020-01-02'),
            (3, 'a', 'scheduled', 'failed',  '2020-01-03', '2020-01-03'),
            (4, 'a', 'manual',    'success', '2020-01-04', '2020-01-04'),
            (5, 'a', 'scheduled', 'queued',  '2020-01-05', null),
            (6, 'b', 'scheduled', 'success', '2020-01-01', '2020-01-01'),
            (7, 'b', 'manual',    'success', '2020-01-02', now());
        insert into task_instance select id from dag_run;
        insert into log values (1, '2020-01-01'), (2, now());
        insert into job values (1, 'success', '2020-01-01'), (2, 'running', '2020-01-01');
        insert into asset_event values (1, 1, '2020-01-01'), (2, 2, '2020-01-01');
        reset search_path""")
    policies, _, passed_over = init()
    assert [one["framework"] for one in policies.values()] == ["Airflow"] * 4
    assert "Airflow keeps" in passed_over[f"{schema}.dag_version"]
    drain_all()
    for table in ("dag_run", "task_instance"):
        assert left(project, f"{schema}.{table}") == [2, 3, 5, 6, 7]
    for table in ("log", "job", "asset_event"):
        assert left(project, f"{schema}.{table}") == [2]


def test_a_name_alone_is_not_a_framework(project, init):
    project.sql("""
        create table log (dttm timestamptz, event text, dag_id text);
        create table django_session (expires_at timestamptz)""")
    policies, _, _ = init()
    assert [one["framework"] for one in policies.values()] == [None, None]


def test_django_and_celery_drain_under_the_printed_grants(project, say, drain_all):
    results = "django_celery_results"
    project.sql(f"""
        create table django_session (session_key int, expire_date timestamptz, session_data text);
        create table django_admin_log (id int, action_time timestamptz, object_repr text,
                                       action_flag int, change_message text);
        create table celery_taskmeta (id int, status text, date_done timestamp, task_id text,
                                      result text);
        insert into django_session values (1, now()), (2, now() + interval '1 day');
        insert into django_admin_log values (1, '2020-01-01'), (2, now());
        insert into celery_taskmeta values (1, 'FAILURE', '2020-01-01'), (2, 'RETRY', '2020-01-01');
        create table {results}_taskresult as table celery_taskmeta;
        create table {results}_groupresult as select id as group_id, date_done from celery_taskmeta;
        create table {results}_chordcounter as select 2 as group_id""")
    for grant in say("init", "--role", "other", "--json")["grants"]:
        if "pg_monitor" not in grant:  # A role's memberships would outlive this database.
            project.admin.execute(grant)
    project.db.close()
    project.db = Database(project.postgres.dsn(project.database, "other"))
    drain_all()
    assert left(project, "django_session", "session_key") == [2]
    assert left(project, f"{results}_groupresult", "group_id") == [2]
    for table in ("django_admin_log", "celery_taskmeta", f"{results}_taskresult"):
        assert left(project, table) == [2]


def test_procrastinate_jobs_go_by_their_last_event_in_any_schema(project, init, drain_all):
    project.sql("""
        create schema work; set search_path = work;
        create table procrastinate_jobs (id int primary key, status text, queue_name text,
                                         task_name text);
        create table procrastinate_events (
            job_id int references procrastinate_jobs on delete cascade, at timestamptz, type text);
        create table procrastinate_periodic_defers (job_id int references procrastinate_jobs);
        create function forget() returns trigger language plpgsql as $$ begin
            update procrastinate_periodic_defers set job_id = null where job_id = old.id;
            return old; end $$;
        create trigger forget before delete on procrastinate_jobs
            for each row execute function forget();
        insert into procrastinate_jobs values (1, 'succeeded'), (2, 'todo'), (3, 'failed'),
                                              (4, 'succeeded');
        insert into procrastinate_events select id, '2020-01-01' from procrastinate_jobs;
        insert into procrastinate_events values (3, now());
        insert into procrastinate_periodic_defers values (4);
        reset search_path""")
    policies, _, _ = init()
    assert [one["children"] for one in policies.values()] == [["work.procrastinate_events"]]
    drain_all()
    assert left(project, "work.procrastinate_events", "job_id") == [2, 3, 3, 4]
