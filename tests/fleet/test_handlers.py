"""One trigger, one queue and one worker function for three databases."""

import json
from contextlib import contextmanager

import boto3
import pytest
from psycopg.conninfo import conninfo_to_dict

from pgdrain.config import parse
from pgdrain.handlers import deploy, trigger, worker
from pgdrain.hosts.aws import members
from pgdrain_cdk.apply import config_text
from tests.support import faults
from tests.support.project import POLICY
from tests.support.waiting import wait_until

MORE = "insert into t select g, '2020-01-01Z' from generate_series(10, {}) g"


@pytest.fixture
def stack(fleet, pipeline, monkeypatch, tmp_path_factory):
    """Calling it gives the functions other addresses."""

    def serve(**dsns):
        every = {name: one.dsn for name, one in fleet.projects.items()} | dsns
        logins = {name: {"PGDRAIN_DSN": dsn} for name, dsn in every.items() if dsn}
        (file := tmp_path_factory.mktemp("asset") / "f").write_text(json.dumps({"logins": logins}))
        monkeypatch.setenv(members.VARIABLE, str(file))

    serve()
    pipeline.stand_in_for_lambda(monkeypatch)
    return serve


@contextmanager
def down(fleet, project):
    admin, name = fleet.eu.admin, project.database
    admin.execute(f"alter database {name} allow_connections false")
    ours = "from pg_stat_activity where datname = %s and usename = 'app'"
    admin.execute(f"select pg_terminate_backend(pid, 9000) {ours}", [name])
    yield
    admin.execute(f"alter database {name} allow_connections true")


def states(fleet):
    return [one.receipt()["state"] for one in fleet.projects.values()]


def test_counts_are_exact_although_one_goes_down_in_mid_drain(fleet, pipeline, stack):
    for one, rows in zip(fleet.projects.values(), (1009, 2009, 3009), strict=True):
        one.sql(MORE.format(rows) + "; analyze t")
    fleet.apply(policies={"p": POLICY | faults.SMALL})
    assert fleet.call("start", "p", "--all-databases", "--stack", "s").returncode == 0
    pipeline.tick()
    while not fleet.us.receipt()["rows_deleted"]:
        faults.work_once(pipeline)
    assert fleet.us.receipt()["state"] in ("running", "draining")

    def turn():
        pipeline.work()
        return pipeline.tick()

    with down(fleet, fleet.us):
        wait_until(lambda: turn() and fleet.values()[::2] == [2, 2])
        pipeline.emitted()
        assert [pipeline.tick()[name] for name in ("DatabasesDown", "Ticks")] == [1, 1]
        downs = {r.get("database") for r in pipeline.emitted() if "DatabasesDown" in r}
        assert downs == {"us", None}
        assert fleet.values()[1] > 2
        done = fleet.call("status", "--stack", "s")
        assert (done.returncode, "It failed in us" in done.stdout) == (1, True)
    fleet.us.travel("2 hours")
    wait_until(lambda: turn() and states(fleet) == ["complete"] * 3)

    assert [one.receipt()["rows_deleted"] for one in fleet.projects.values()] == [1003, 2003, 3003]
    assert (fleet.values(), pipeline.tick()["DatabasesDown"]) == ([2] * 3, 0)


def test_one_that_hangs_does_not_use_up_the_tick(fleet, pipeline, stack, silent_dsn, monkeypatch):
    fleet.apply()
    fleet.call("start", "p", "--all-databases")
    stack(eu=silent_dsn)
    monkeypatch.setattr(trigger, "SECONDS_FOR_EACH", 4)

    assert pipeline.tick()["DatabasesDown"] == 1
    pipeline.work()

    assert fleet.values() == [5, 2, 2]


def test_a_worker_waits_only_once_for_one_that_hangs(
    fleet, pipeline, stack, silent_dsn, monkeypatch
):
    fleet.apply()
    fleet.call("start", "p", "--database", "eu")
    pipeline.tick()
    event = pipeline.receive()
    monkeypatch.setattr(worker, "_avoided_until", {})

    for seconds in (2, 600):
        stack(eu=silent_dsn.replace("=600", f"={seconds}"))
        assert pipeline.handle(event)["batchItemFailures"]


def test_each_database_logs_in_with_its_own_secret(fleet, pipeline, monkeypatch, tmp_path):
    fleet.apply()
    logins, client = {}, boto3.client("secretsmanager")
    for name, one in fleet.projects.items():
        fields = conninfo_to_dict(one.dsn) | {"username": "app", "password": "unused"}
        secret = client.create_secret(Name=one.database, SecretString=json.dumps(fields))
        logins[name] = {"PGDRAIN_SECRET_ARN": secret["ARN"]}
    (file := tmp_path / "fleet.json").write_text(json.dumps({"logins": logins}))
    monkeypatch.setenv(members.VARIABLE, str(file))

    assert pipeline.tick()["DatabasesDown"] == 0
    assert fleet.values("select ticked_at is not null from pgdrain.settings") == [True] * 3


def test_a_redrive_reopens_the_range_in_its_own_database(fleet, pipeline, stack):
    fleet.apply(jobs={"j": {"sql": "select 1 / (count(*) - 5) from t", "max_attempts": 1}})
    fleet.call("start", "j", "--database", "us", "--database", "ap")
    pipeline.tick()
    events = [pipeline.receive() for _ in range(2)]
    assert all(pipeline.handle(event)["batchItemFailures"] for event in events)
    (body,) = (b for event in events if '"database":"us"' in (b := event["Records"][0]["body"]))
    for one in (fleet.us, fleet.ap):
        one.sql("delete from t")
        one.travel("10 minutes")

    pipeline.sqs.send_message(QueueUrl=pipeline.queues.url, MessageBody=body)
    pipeline.handle(next(e for e in iter(pipeline.receive, None) if e not in events))

    wait_until(lambda: pipeline.work() >= 0 and fleet.us.receipt("j")["state"] == "complete")
    assert fleet.ap.receipt("j")["state"] == "stalled"


@pytest.mark.parametrize(
    ("named", "others", "left", "fails"),
    [(None, {}, 5, False), (None, {"us": None, "ap": None}, 2, False), ("gone", {}, 5, True)],
)
def test_a_message_without_a_name_means_the_only_one(
    fleet, pipeline, stack, named, others, left, fails
):
    fleet.apply()
    fleet.call("start", "p", "--database", "eu")
    pipeline.tick()
    (record,) = (event := pipeline.receive())["Records"]
    body = json.loads(record["body"]) | {"database": named}
    record["body"] = json.dumps({key: value for key, value in body.items() if value is not None})
    stack(**others)

    assert bool(pipeline.handle(event)["batchItemFailures"]) is fails
    assert fleet.values()[0] == left


def test_a_deploy_applies_to_all_and_its_rollback_undoes_a_rename(fleet, stack, monkeypatch):
    def update(new, old):
        def properties(entries):
            entries = {name: {"dsn_env": name} | keys for name, keys in entries.items()}
            return {"Config": config_text(parse({"databases": entries, "policies": {"p": POLICY}}))}

        both = {"ResourceProperties": properties(new), "OldResourceProperties": properties(old)}
        stack_id = "arn:aws:cloudformation:us-east-1:123456789012:stack/shop/1"
        return deploy._apply({"RequestType": "Update", "StackId": stack_id} | both, 60)

    names = "select name from pgdrain.settings"
    first, renamed = {"eu": {}, "us": {}, "ap": {}}, {"eu": {}, "west": {"was": "us"}}
    stack(west=fleet.us.dsn)

    assert update(first, {}) is None
    assert fleet.eu.rows("select applied_by from pgdrain.versions") == [
        ("a deploy of the stack shop",)
    ]
    assert "Nothing was applied.\n[databases.west]" in update(renamed | {"west": {}}, first)
    assert (update(renamed, first), fleet.values(names)) == (None, ["eu", "west", "ap"])
    assert (update(first, renamed), fleet.values(names)) == (None, ["eu", "us", "ap"])
    assert (update({}, first), fleet.values(names)) == (None, [None, "us", "ap"])
