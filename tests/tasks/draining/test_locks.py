import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support import faults
from tests.support.faults import EXPIRED, Snag, assert_drained, expired_left, meanwhile
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def first_pass(pipeline):
    """Works every range once, and leaves the retries of blocked rows for later ticks."""
    pipeline.tick()
    pipeline.work()
    return pipeline.project.receipt()


@pytest.mark.parametrize("walk", ["key", "pages"])
def test_locked_rows_stop_no_others_and_the_renewed_one_stays(pipeline, project, walk):
    faults.start(project, walk=walk)
    application = project.connect()
    application.execute("select from t where id = 100 for update")
    application.execute("update t set at = now() where id = 400")

    assert first_pass(pipeline)["rows_blocked"] == 2
    assert project.rows("select id from t where id <= %s order by 1", EXPIRED) == [(100,), (400,)]

    application.commit()
    receipt = pipeline.drain()
    assert (receipt["state"], receipt["rows_blocked"]) == ("complete", 0)
    assert (receipt["rows_deleted"], faults.attempts(project)) == (EXPIRED - 1, 0)
    assert project.rows("select id from t where id <= %s", EXPIRED) == [(400,)]


def test_a_row_renewed_after_the_delete_began_stays(pipeline, project):
    project.table(EXPIRED, faults.LIVE)
    # Holds the DELETE between taking its snapshot and reaching the first row.
    project.sql("""
        create table snag as select;
        create function snag() returns trigger language plpgsql as $$ begin
            while exists (select from snag) loop perform pg_sleep(0.02); end loop;
            return null;
        end $$;
        create trigger snag before delete on t for each statement execute function snag()""")
    project.policy(database=faults.PATIENT, **faults.SMALL)
    project.do("start", name="p")
    with meanwhile(first_pass, pipeline):
        wait_until(lambda: faults.sessions(project, "wait_event = 'PgSleep'"))
        project.sql("update t set at = now() where id = 5; delete from snag")

    assert pipeline.drain()["rows_deleted"] == EXPIRED - 1
    assert project.rows("select id from t where id <= %s", EXPIRED) == [(5,)]


def test_a_row_that_stays_locked_is_listed_with_its_reason(pipeline, project):
    faults.start(project)
    project.connect().execute("select from t where id = 100 for update")

    receipt = pipeline.drain()

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", EXPIRED - 1)
    (row,) = receipt["blocked"]
    assert (row["key"], row["error_class"]) == ({"id": "100"}, "55P03")
    assert "application holds a lock" in row["reason"]


@pytest.mark.parametrize(
    ("table", "mode"),
    [("t", "access exclusive"), ("t", "share"), ("child", "access exclusive"), ("child", "share")],
)
def test_a_lock_on_a_whole_table_is_a_throttle(pipeline, project, table, mode):
    project.table(EXPIRED, faults.LIVE)
    project.sql("""
        create table child (id int primary key references t on delete cascade);
        insert into child select id from t""")
    project.policy(max_attempts=1, max_blocked_rows=0)
    project.do("start", name="p")
    migration = project.connect()
    migration.execute(f"lock table {table} in {mode} mode")

    for _ in range(2):
        receipt = first_pass(pipeline)

    assert (receipt["state"], receipt["rows_deleted"], receipt["rows_blocked"]) == ("running", 0, 0)
    assert receipt["waiting_on"].endswith(f"a lock on the table public.{table}")
    assert project.do("status")["runs"][0]["waiting_on"] == receipt["waiting_on"]
    assert (faults.attempts(project), pipeline.depth()) == (0, 0)
    assert sum(record.get("LockWaits", [0])[0] for record in pipeline.emitted()) > 0

    migration.rollback()
    assert_drained(project, pipeline.drain())
    assert project.value("select count(*) from child") == faults.LIVE


def test_a_locked_child_row_blocks_its_parent_though_another_table_is_locked(pipeline, project):
    faults.start(project)
    project.sql("""
        create table child (id int primary key references t on delete cascade);
        insert into child select id from t;
        create table unrelated ()""")
    project.connect().execute("select from child where id = 100 for update; lock table unrelated")

    assert first_pass(pipeline)["rows_blocked"] == expired_left(project) == 1


def test_the_drain_gives_way_when_the_application_waits_on_its_locks(pipeline, project):
    faults.start(project, database={"max_lock_wait": "20 ms"})
    snag, application = Snag(project), project.connect(autocommit=True)
    pipeline.tick()
    with meanwhile(faults.work_once, pipeline):
        snag.wait()
        with meanwhile(application.execute, "update t set at = at where id = 20"):
            waited = "select from pg_locks where pid = %s and waitstart < now() - interval '30 ms'"
            wait_until(lambda: project.rows(waited, application.info.backend_pid))
            snag.release()

    receipt = project.receipt()
    assert f"application query (pid {application.info.backend_pid}) waited" in receipt["waiting_on"]
    project.travel("-1 minute")  # The cool-down lasts, however slow this machine is.
    assert first_pass(pipeline)["rows_deleted"] == receipt["rows_deleted"] < EXPIRED

    project.travel("2 minutes")
    assert_drained(project, pipeline.drain())
    assert faults.attempts(project) == 0


def test_a_reader_in_the_way_of_a_drop_is_named_and_the_whole_run_waits_ever_longer(project):
    project.sql("create table t (at timestamptz) partition by range (at)")
    for year in range(2015, 2021):
        project.sql(f"""create table t{year} partition of t
                        for values from ('{year}-01-01Z') to ('{year + 1}-01-01Z')""")
    project.policy(partitions="drop")
    project.do("start", name="p")
    reader = project.connect()
    reader.execute("set application_name = 'monthly report'; table t")
    worker, waits = Worker(project.db, WorkerContext()), []

    for _ in range(8):
        assert worker.work_on_next()
        waits.append(project.value("select lock_backoff from pgdrain.runs").total_seconds())
        project.travel("-1 minute")  # However slow this machine is, the wait is not over.
        project.sql("update pgdrain.ranges set available_at = '2020-01-01Z'")
        assert not worker.work_on_next()
        project.travel("3 minutes")

    assert waits == [1, 2, 4, 8, 16, 32, 60, 60]
    holder = f"pid {reader.info.backend_pid}, role app, application monthly report"
    assert holder in project.receipt()["waiting_on"]
    reader.rollback()
    assert len(project.run()["partitions"]) == 6


def test_a_wait_for_an_advisory_lock_is_not_blamed_on_a_locked_table(pipeline, project):
    faults.start(project)
    project.sql("""
        create function guard() returns trigger language plpgsql
            as 'begin perform pg_advisory_xact_lock(old.id); return old; end';
        create trigger guard after delete on t for each row when (old.id = 100)
            execute function guard();
        create table unrelated ()""")
    project.connect().execute("select pg_advisory_xact_lock(100); lock table unrelated")

    assert first_pass(pipeline)["rows_blocked"] == expired_left(project) == 1


def test_the_refresh_of_a_view_that_a_trigger_reads_blocks_no_row(pipeline, project):
    faults.start(project)
    project.sql("""
        create materialized view totals as select 1;
        grant select on totals to public;
        create function look() returns trigger language plpgsql
            as 'begin perform from totals; return old; end';
        create trigger look after delete on t for each row execute function look()""")
    project.connect().execute("refresh materialized view totals")

    receipt = first_pass(pipeline)

    assert receipt["waiting_on"].endswith("a lock on the table public.totals")
    assert receipt["rows_blocked"] == 0
