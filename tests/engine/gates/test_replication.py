import psycopg
import pytest

from tests.support import faults
from tests.support.faults import EXPIRED, Snag, assert_drained, expired_left, meanwhile
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def health(project):
    return project.do("status")["database"]


def assert_it_waits(pipeline, cause):
    project, left = pipeline.project, expired_left(pipeline.project)
    for _ in range(2):
        project.travel("1 minute")
        pipeline.tick()
        pipeline.work()
    status = project.do("status")
    assert cause in status["runs"][0]["waiting_on"]
    assert cause in status["database"]["trouble"]
    assert expired_left(project) == left > 0
    assert (faults.attempts(project), pipeline.depth()) == (0, 0)


def assert_it_goes_on(pipeline):
    def is_over():
        pipeline.project.travel("1 minute")
        pipeline.tick()
        pipeline.work()
        return pipeline.project.receipt()["finished_at"]

    wait_until(is_over)
    assert_drained(pipeline.project, pipeline.project.receipt())


def test_the_drain_stops_while_a_replica_does_not_replay(own_server):
    pipeline, project = own_server, own_server.project
    faults.start(project, database={"max_replica_lag": "2 seconds"})
    with (
        project.postgres.replica() as replica,
        psycopg.connect(replica.dsn(project.database), autocommit=True) as standby,
    ):
        wait_until(lambda: project.rows("select from pg_stat_replication where state='streaming'"))
        assert health(project)["replica_lag_seconds"] is None
        assert "Unknown: replica lag. Grant pg_monitor" in project.pgdrain("status").stdout
        project.admin.execute("grant pg_monitor to app")
        wait_until(lambda: health(project)["replica_lag_seconds"] == 0)

        pipeline.tick()
        standby.execute("select pg_wal_replay_pause()")
        faults.work_once(pipeline)
        wait_until(lambda: project.tick() or health(project)["trouble"])
        assert_it_waits(pipeline, "the replica walreceiver lags")
        assert "because the replica walreceiver lags" in project.pgdrain("status").stdout

        project.policy(
            **faults.SMALL, database={"max_replica_lag": "2 s", "ignore_replicas": ["walreceiver"]}
        )
        assert health(project)["trouble"] is None
        project.policy(**faults.SMALL, database=faults.PATIENT | {"max_replica_lag": "2 seconds"})

        standby.execute("select pg_wal_replay_resume()")
        assert_it_goes_on(pipeline)
        wait_until(lambda: standby.execute("select count(*) from t").fetchone() == (faults.LIVE,))


def test_a_worker_stops_in_mid_range_when_a_slot_holds_too_much_wal(own_server):
    pipeline, project = own_server, own_server.project
    faults.start(project, database={"max_slot_wal": "20 MB"}, batch_rows=5)
    snag = Snag(project, row=3)
    pipeline.tick()
    with meanwhile(faults.work_once, pipeline):
        pid = snag.wait()
        project.admin.execute("select pg_create_physical_replication_slot('forgotten', true)")
        project.admin.execute("select pg_logical_emit_message(true, 'x', repeat('x', 25000000))")
        # A worker looks at the database's health once a second.
        aged = "select from pg_stat_activity where pid = %s and xact_start < now() - interval '1 s'"
        wait_until(lambda: project.rows(aged, pid))
        snag.release()

    assert expired_left(project) == EXPIRED - 5
    assert_it_waits(pipeline, "the replication slot forgotten holds")
    project.admin.execute("select pg_drop_replication_slot('forgotten')")
    assert_it_goes_on(pipeline)


def test_a_drain_waits_while_the_archiver_is_behind(own_server):
    pipeline, project = own_server, own_server.project

    def assert_backlog(size):
        wait_until(lambda: health(project)["archiver_backlog_bytes"] == size)

    faults.start(project, database={"max_archiver_backlog": "40 MB"})
    assert health(project)["archiver_backlog_bytes"] == 0
    project.admin.execute("alter system set archive_mode = on")
    project.admin.close()
    project.postgres.restart()
    assert "Unknown: WAL waiting to be archived. Grant" in project.pgdrain("status").stdout

    project.admin.execute("alter system set archive_command = 'exit 1'")
    project.admin.execute("select pg_reload_conf()")
    for _ in range(3):
        project.admin.execute("select pg_logical_emit_message(true, 'x', 'x'), pg_switch_wal()")
    assert_backlog(3 * 2**24)
    project.admin.execute("grant pg_monitor to app")
    assert_backlog(3 * 2**24)
    assert_it_waits(pipeline, "48 MB of WAL is waiting for the server's archive_command")

    project.admin.execute("revoke pg_monitor from app")
    project.admin.execute("alter system set archive_command = 'exit 0'")
    project.admin.close()
    project.postgres.restart()
    assert_backlog(0)
    assert_it_goes_on(pipeline)
