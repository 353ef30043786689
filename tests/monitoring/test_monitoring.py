"""Monitoring views and functions that a managed database refuses, or fills in its own way."""

import os
import signal
import subprocess

import psycopg
import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support import faults
from tests.support.command import call
from tests.support.faults import assert_drained
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

VIEWS = ["pg_stat_replication", "pg_replication_slots", "pg_locks", "pg_stat_activity"]
FUNCTIONS = ["pg_postmaster_start_time()", "pg_last_xact_replay_timestamp()"]


def become_aurora(project, readers="('reader', 'x', 20, now())"):
    """Aurora has no WAL to replay, so it refuses the question, and lists its readers itself."""
    project.admin.execute(f"""
        alter function pg_last_xact_replay_timestamp rename to as_on_plain_postgres;
        create function pg_catalog.pg_last_xact_replay_timestamp() returns timestamptz
        language plpgsql as $$ begin
            raise feature_not_supported using message = 'Not supported for Aurora.';
        end $$;
        create table instances (server_id text, session_id text, replica_lag_in_msec float,
                                last_update_timestamp timestamptz);
        insert into instances values ('writer', 'MASTER_SESSION_ID', null, now()), {readers};
        create function pg_catalog.aurora_replica_status() returns setof instances
        language sql security definer as 'table public.instances'""")


def lose_a_worker(project):
    project.sql("""
        update pgdrain.ranges
        set state = 'leased', leased_at = now(), lease_expires_at = now()
        where id = (select min(id) from pgdrain.ranges)""")


def health(project):
    return project.do("status")["database"]


def test_aurora_recovers_an_expired_lease_and_says_what_it_cannot_know(pipeline, project):
    faults.start(project)
    become_aurora(project)
    lose_a_worker(project)

    assert_drained(project, pipeline.drain())

    assert health(project)["unknown"] == {"time of the last failover": "Not supported for Aurora."}
    assert health(project)["replica_lag_seconds"] == 0.02
    assert "Unknown: time of the last failover" in call(project, "status").stdout
    assert project.do("status")["needs_a_person"] == []


def test_an_aurora_reader_stops_drains_while_it_lags_but_not_once_it_is_gone(project):
    faults.start(project)
    become_aurora(project, readers="('reader', 'x', 90000, now())")
    assert Worker(project.db, WorkerContext()).work_on_next()
    assert "the replica reader lags by 90 s" in project.receipt()["waiting_on"]
    assert faults.expired_left(project) == faults.EXPIRED

    project.admin.execute("update instances set last_update_timestamp = now() - interval '1 hour'")
    project.travel("1 minute")

    assert health(project)["gone_replicas"] == ["reader"]
    assert_drained(project, project.run())


def test_with_every_signal_refused_all_work_goes_on(pipeline, project):
    project.admin.execute(f"""
        revoke select on {", ".join(VIEWS)} from public;
        revoke execute on function {", ".join(FUNCTIONS)} from public""")
    faults.start(project, database={"max_lock_wait": "1 ms"})
    lose_a_worker(project)

    assert_drained(project, pipeline.drain())

    assert health(project)["unknown"].keys() == {
        *("replica lag", "WAL held by slots", "lock waits", "lock holders"),
        *("other sessions' activity", "anti-wraparound vacuums", "what holds vacuum back"),
        *("time of the last restart", "time of the last failover"),
    }
    assert health(project)["replica_lag_seconds"] is health(project)["slot_wal_bytes"] is None
    assert call(project, "status").returncode == call(project, "plan").returncode == 0
    project.apply(jobs={"j": {"sql": "select 1"}})
    assert project.run("j")["state"] == "complete"


def test_a_logical_consumer_that_has_stopped_reading_is_no_replica(own_server):
    project, server = own_server.project, own_server.project.postgres
    project.admin.execute("alter system set wal_level = logical")
    project.admin.execute("alter system set max_wal_senders = 4")
    project.admin.close()
    server.restart()
    project.admin.execute("grant pg_monitor to app")
    project.admin.execute("create publication everything for all tables")
    project.admin.execute("select pg_create_logical_replication_slot('cdc', 'pgoutput')")
    options = ["-o", "proto_version=1", "-o", "publication_names=everything", "-f", os.devnull]
    read = [server.program("pg_recvlogical"), "-d", server.dsn("game"), "-S", "cdc", "--start"]
    with subprocess.Popen([*read, *options, "-s", "1"]) as consumer:
        try:
            wait_until(
                lambda: project.rows("select from pg_stat_replication where reply_time < now()")
            )
            consumer.send_signal(signal.SIGSTOP)
            database = {"max_replica_lag": "1 second", "allow_publications": ["everything"]}
            faults.start(project, database=database)
            silent = "select from pg_stat_replication where reply_time < now() - interval '2 s'"
            wait_until(lambda: project.rows(silent))

            assert (health(project)["replica_lag_seconds"], health(project)["trouble"]) == (0, None)
            assert_drained(project, project.run())
        finally:
            consumer.kill()


@pytest.mark.parametrize("is_frozen", [True, False])
def test_a_frozen_replica_lags_and_an_idle_one_does_not(own_server, is_frozen):
    project = own_server.project
    project.admin.execute("grant pg_monitor to app")
    faults.start(project, database={"max_replica_lag": "1 second"})
    with (
        project.postgres.replica() as replica,
        psycopg.connect(replica.dsn(), autocommit=True) as standby,
    ):
        standby.execute("alter system set wal_receiver_status_interval = '1h'")
        standby.execute("select pg_reload_conf()")
        wait_until(
            lambda: project.rows("select from pg_stat_replication where replay_lsn=sent_lsn")
        )
        (receiver,) = standby.execute("select pid from pg_stat_wal_receiver").fetchone()
        os.kill(receiver, signal.SIGSTOP if is_frozen else signal.SIGCONT)
        try:
            silent = "select from pg_stat_replication where reply_time < now() - interval '2 s'"
            wait_until(lambda: project.rows(silent))
            project.sql("create table written as select")
            if is_frozen:
                trouble = wait_until(lambda: health(project)["trouble"])
                assert "the replica walreceiver has not answered for" in trouble
            else:
                wait_until(lambda: health(project)["replica_lag_seconds"] == 0)
        finally:
            os.kill(receiver, signal.SIGCONT)
        wait_until(lambda: health(project)["trouble"] is None)
