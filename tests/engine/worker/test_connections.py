import json
import uuid

import boto3
import psycopg
import pytest
from psycopg.conninfo import make_conninfo

from pgdrain.errors import PgdrainError, Unreachable
from pgdrain.hosts.standalone import pool
from pgdrain_cli.sandbox.host import LOOPBACK
from tests.support import faults
from tests.support.faults import EXPIRED, Snag, assert_drained, expired_left, meanwhile
from tests.support.project import Project
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


def terminate(project, pids):
    assert pids
    project.rows("select pg_terminate_backend(pid, 30000) from unnest(%s::int[]) pid", pids)


def test_a_connection_that_died_between_invocations_is_replaced_unnoticed(pipeline, project):
    faults.start(project)
    pipeline.tick()
    terminate(project, faults.sessions(project))
    assert faults.work_once(pipeline) == {"batchItemFailures": []}
    assert expired_left(project) < EXPIRED

    terminate(project, faults.sessions(project))
    assert_drained(project, pipeline.drain())


def test_a_backend_terminated_in_mid_batch_costs_no_attempt(pipeline, project):
    faults.start(project, max_attempts=1)
    snag = Snag(project)
    pipeline.tick()
    with meanwhile(faults.work_once, pipeline) as response:
        terminate(project, [snag.wait()])
    snag.release()

    assert response.result() == {"batchItemFailures": []}
    assert (expired_left(project), project.receipt()["ranges"]["leased"]) == (EXPIRED, 0)
    assert_drained(project, pipeline.drain())


def test_a_crash_in_mid_batch_costs_no_attempt(own_server):
    pipeline, project = own_server, own_server.project
    faults.start(project, max_attempts=1)
    snag = Snag(project)
    pipeline.tick()
    with meanwhile(faults.work_once, pipeline) as response:
        snag.wait()
        project.postgres.stop("immediate")
    assert len(response.result()["batchItemFailures"]) == 1
    with pytest.raises(Unreachable):
        pipeline.tick()

    project.postgres.start()
    project.admin.close()
    snag.release()
    project.travel("11 minutes")
    assert_drained(project, pipeline.drain())


def test_a_failover_in_mid_batch_costs_no_attempt(own_server, monkeypatch):
    pipeline, project = own_server, own_server.project
    faults.start(project, max_attempts=1)
    snag = Snag(project)
    with (
        project.postgres.replica() as replica,
        Project(replica, project.database, project.folder) as promoted,
    ):
        hosts, ports = f"{LOOPBACK},{LOOPBACK}", f"{project.postgres.port},{replica.port}"
        both = make_conninfo(project.dsn, host=hosts, hostaddr=hosts, port=ports)
        monkeypatch.setenv("PGDRAIN_DSN", both)
        pipeline.tick()
        with meanwhile(faults.work_once, pipeline):
            snag.wait()
            wait_until(lambda: promoted.rows("select from pgdrain.ranges where state = 'leased'"))
            project.postgres.stop("immediate")

        # Until the promotion, the address leads to a server that cannot write.
        assert len(faults.work_once(pipeline)["batchItemFailures"]) == 1
        with pytest.raises(Unreachable, match="read-only"):
            pipeline.tick()

        assert promoted.value("select pg_promote()")
        promoted.sql("delete from snag")
        promoted.travel("11 minutes")
        pipeline.project = promoted
        assert_drained(promoted, pipeline.drain())


def test_a_kept_connection_to_a_demoted_primary_is_dropped(pipeline, project):
    faults.start(project, max_attempts=1)
    pipeline.tick()
    alter = f"alter database {project.database} set default_transaction_read_only = "
    project.admin.execute(alter + "on")
    terminate(project, faults.sessions(project))
    assert len(faults.work_once(pipeline)["batchItemFailures"]) == 1

    project.admin.execute(alter + "off")  # Only a new connection sees this.
    project.travel("11 minutes")
    assert_drained(project, pipeline.drain())


@pytest.mark.parametrize("user", ["first", "second"], ids=["one-user", "alternating-users"])
def test_a_drain_goes_on_across_a_rotation_of_the_secret(own_server, monkeypatch, user):
    pipeline, project = own_server, own_server.project
    server, secrets = project.postgres, boto3.client("secretsmanager")
    project.admin.execute("create role first login password 'old' in role app")
    project.admin.execute("create role second login in role app")
    rules = server.data / "pg_hba.conf"
    rules.write_text("host all first,second all scram-sha-256\n" + rules.read_text())
    project.admin.execute("select pg_reload_conf()")

    def is_refused(password):
        try:
            psycopg.connect(server.dsn(project.database, "first"), password=password).close()
        except psycopg.OperationalError:
            return True

    def login(name, password):
        place = {"host": LOOPBACK, "port": server.port, "dbname": project.database}
        return json.dumps(place | {"username": name, "password": password})

    wait_until(lambda: is_refused("wrong"))
    arn = secrets.create_secret(Name=uuid.uuid4().hex, SecretString=login("first", "old"))["ARN"]
    monkeypatch.delenv("PGDRAIN_DSN")
    monkeypatch.setenv("PGDRAIN_SECRET_ARN", arn)
    faults.start(project, max_attempts=1)
    snag = Snag(project, row=300)
    pipeline.tick()
    with meanwhile(pipeline.work):
        pid = snag.wait()
        project.admin.execute(f"alter role {user} password 'new'")
        if user == "second":
            project.admin.execute("alter role first nologin")
        secrets.put_secret_value(SecretId=arn, SecretString=login(user, "new"))
        assert is_refused("old")
        terminate(project, [pid])
        snag.release()

    assert pipeline.depth() == 0  # No message failed.
    assert_drained(project, pipeline.drain())


def test_workers_that_get_no_connection_end_the_run_command_with_the_cause(project, monkeypatch):
    monkeypatch.setattr(pool, "_FAILING_SECONDS", 0.5)
    faults.start(project)
    limit = f"alter database {project.database} connection limit"
    project.admin.execute(f"{limit} 1")

    with pytest.raises(PgdrainError, match=r"Each worker needs a connection.*too many connections"):
        project.run()

    project.admin.execute(f"{limit} -1")
    assert_drained(project, project.run())
