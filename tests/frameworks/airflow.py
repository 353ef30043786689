"""The checks of Airflow 2 and 3. One real DAG run is copied into a history of 200 days."""

from datetime import UTC, datetime, timedelta
from functools import partial

from tests.frameworks.comparison import Check

# The DAG `dormant` stopped 100 days ago, so its latest run is old.
HISTORY = """
create temp view history as
select n, dag_id, 'run_' || n as run_id, 1000 + n + 1000 * (dag_id = 'dormant')::int as id,
       now() - (n - 0.5) * interval '1 day' as at,
       case when n % 50 = 25 then 'running' when n % 9 = 0 then 'failed'
            else 'success' end as state,
       case when n % 7 = 0 then 'manual' else 'scheduled' end as run_type
from generate_series(1, 200) n, unnest(array['daily', 'dormant']) dag_id
where dag_id = 'daily' or n >= 100;

create temp view changes as
select id, jsonb_build_object(
    'dag_id', dag_id, 'run_id', run_id, 'dag_run_id', id, 'state', state, 'run_type', run_type,
    'external_trigger', run_type = 'manual', 'execution_date', at, 'logical_date', at,
    'run_after', at, 'start_date', at, 'timestamp', at,
    'end_date', case when state <> 'running' then at + interval '1 minute' end) as changed
from history;

insert into dag_run select copy.* from dag_run t, changes c,
    jsonb_populate_record(t, changed || jsonb_build_object('id', c.id)) copy;
insert into task_instance select copy.* from task_instance t, changes,
    jsonb_populate_record(
        t, changed || jsonb_build_object('id', md5(changed::text || t.task_id))) copy;
insert into xcom select copy.* from xcom t, changes, jsonb_populate_record(t, changed) copy;
insert into {thing}_event select copy.* from {thing}_event t, changes c,
    jsonb_populate_record(t, changed || jsonb_build_object('id', c.id)) copy;
insert into dagrun_{thing}_event (dag_run_id, event_id) select id, id from history;
insert into log (dttm, dag_id, event) select at, dag_id, state from history;
insert into job (job_type, state, latest_heartbeat) select 'SchedulerJob', state, at from history;
"""
EXPIRING = {
    2: "insert into session (session_id, expiry) select n, now() + (n + 0.5) * interval '1 day'",
    3: "insert into revoked_token (jti, exp) select n, now() + (n + 0.5) * interval '1 day'",
}
OLD = "< now() - interval '90 days'"
RUNNING = f"select id from dag_run where state = 'running' and start_date {OLD}"
OF_KEPT_RUNS = (
    "(dag_id, run_id) in (select dag_id, run_id from dag_run"
    f" where id in ({RUNNING}) or (dag_id, run_id) = ('dormant', 'run_100'))"
)


def fill(major, thing, site):
    site.program("airflow", "db", "migrate")
    site.program("airflow", "dags", "reserialize")
    run_the_dag(site)
    site.sql(HISTORY.format(thing=thing))
    site.sql(f"{EXPIRING[major]} from generate_series(-200, 10) n")


def clean(site):
    cutoff = (datetime.now(UTC) - timedelta(days=90)).isoformat()
    options = ["--clean-before-timestamp", cutoff, "--skip-archive", "--yes"]
    site.program("airflow", "db", "clean", *options)


def run_the_dag(site):
    succeeded = "select count(*) from task_instance where state = 'success'"
    (before,) = site.sql(succeeded)
    site.program("airflow", "dags", "test", "daily")
    assert site.sql(succeeded) == [before + 2], "The DAG's two tasks did not both succeed."
    return "`airflow dags test` still runs the DAG."


def check(major, thing, expiring, taken):
    return Check(
        f"airflow{major}",
        f"airflow{major}",
        ["apache-airflow"],
        partial(fill, major, thing),
        clean,
        tables={"dag_run", "log", "job", f"{thing}_event", expiring},
        kept={
            "dag_run": f"id in ({RUNNING})",
            "task_instance": OF_KEPT_RUNS,
            "xcom": OF_KEPT_RUNS,
            "job": f"state = 'running' and latest_heartbeat {OLD}",
            f"{thing}_event": f"id in ({RUNNING})",
            f"dagrun_{thing}_event": f"event_id in ({RUNNING})",
        },
        # `db clean` has one cutoff for all tables, so it keeps these for 90 days after they expire.
        taken={expiring: taken},
        afterwards=run_the_dag,
    )


CHECKS = [
    check(2, "dataset", "session", f"expiry < now() and not expiry {OLD}"),
    check(3, "asset", "revoked_token", f"exp < now() - interval '1 day' and not exp {OLD}"),
]
