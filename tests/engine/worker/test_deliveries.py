"""The worker handler: messages that repeat, lie or are malformed, and leases that are lost."""

import json
import os
import subprocess
import sys

import pytest

from pgdrain.engine.batches.throttle import Throttle

pytestmark = pytest.mark.slow

WORK = """
import json, sys
from pgdrain.handlers.worker import handler
from pgdrain_cli.sandbox.poller import LambdaContext
handler(json.load(sys.stdin), LambdaContext(360))
"""


@pytest.fixture(autouse=True)
def published(pipeline):
    pipeline.project.table(expired=3000, live=1000)
    pipeline.project.policy(batch_rows=500)
    pipeline.project.do("start", name="p")
    pipeline.tick()


def counts(project):
    return project.value("select count(*) from t"), project.receipt()["rows_deleted"]


def test_redelivery_after_commit_deletes_nothing(pipeline):
    event = pipeline.receive()
    pipeline.handle(event)
    # Expired rows where that range was, which a second walk would find.
    pipeline.project.admin.execute("vacuum t")
    pipeline.project.sql("insert into t select -g, '2020-01-01Z' from generate_series(1, 9) g")
    assert pipeline.project.value("select max(ctid) < '(1,0)' from t where id < 0")
    before = counts(pipeline.project)

    assert pipeline.handle(event) == {"batchItemFailures": []}
    assert counts(pipeline.project) == before
    assert before[1] > 0


def test_a_worker_that_lost_its_lease_commits_nothing(pipeline, monkeypatch):
    project, before_batch = pipeline.project, Throttle.before_batch

    def lose_the_lease(throttle, expected_rows):
        assert before_batch(throttle, expected_rows) is None
        project.travel("1 minute")
        project.tick()
        # Another worker has claimed it since, so only the token tells the two apart.
        project.admin.execute("""
            update pgdrain.ranges set state = 'leased', token = token + 1,
                lease_expires_at = pgdrain.now() + interval '30 s' where token = 1""")

    monkeypatch.setattr(Throttle, "before_batch", lose_the_lease)

    assert pipeline.handle(pipeline.receive()) == {"batchItemFailures": []}
    assert counts(project) == (4000, 0)
    assert project.rows("select state, token from pgdrain.ranges where token > 0") == [
        ("leased", 2)
    ]


@pytest.mark.parametrize(
    "body",
    [
        "not json",
        "[]",
        '{"range_id": "1; drop table t", "run_id": 1, "publication": 1}',
        '{"range_id": 99999999999999999999, "run_id": 1, "publication": 1}',
        '{"x": ' + "[" * 100_000,
    ],
    ids=["text", "list", "sql", "huge id", "deep"],
)
def test_a_malformed_message_fails_alone(pipeline, body):
    event = pipeline.receive(batch_size=3)
    event["Records"][1]["body"] = body

    response = pipeline.handle(event)

    assert response == {"batchItemFailures": [{"itemIdentifier": event["Records"][1]["messageId"]}]}
    assert pipeline.project.receipt()["ranges"]["done"] == 2


def test_a_message_has_no_authority(pipeline):
    while event := pipeline.receive():
        (record,) = event["Records"]
        lies = {"cutoff": "2099-01-01T00:00:00Z", "hi": [9999, 0], "where": "true or true"}
        record["body"] = json.dumps(json.loads(record["body"]) | lies)
        pipeline.acknowledge(event, pipeline.handle(event))

    assert counts(pipeline.project) == (1000, 3000)


def test_a_message_for_a_range_that_is_gone_is_acknowledged(pipeline):
    event = pipeline.receive()
    event["Records"][0]["body"] = '{"range_id": 424242, "run_id": 1, "publication": 1}'

    assert pipeline.handle(event) == {"batchItemFailures": []}
    assert counts(pipeline.project) == (4000, 0)


def test_every_message_fails_while_the_database_is_down(pipeline, monkeypatch):
    event = pipeline.receive(batch_size=2)
    monkeypatch.setenv("PGDRAIN_DSN", pipeline.project.postgres.dsn("no_such_database"))

    assert len(pipeline.handle(event)["batchItemFailures"]) == 2


def test_logs_are_json_and_carry_the_run_and_the_range(pipeline):
    event = pipeline.receive()
    named = json.loads(event["Records"][0]["body"])

    printed = subprocess.check_output(
        [sys.executable, "-c", WORK], input=json.dumps(event), env=os.environ, text=True
    )

    (done,) = [r for r in map(json.loads, printed.splitlines()) if r.get("message") == "range done"]
    assert (done["run_id"], done["range_id"]) == (named["run_id"], named["range_id"])
