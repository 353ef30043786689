"""Archives and restores through the real handlers, with moto's S3."""

import json

import pytest
from click.testing import CliRunner

from pgdrain_cli.main import pgdrain
from tests.support import faults
from tests.support.project import POLICY
from tests.support.waiting import wait_until

KEY = "arn:aws:kms:us-east-1:123456789012:key/3c4d"
SMALL_SPOOL = {"max_spool": "64 kB"}
MOST_BYTES_OF_A_BATCH = 35_000


@pytest.fixture
def through_stack(pipeline, monkeypatch):
    """Runs a command with `--stack`. Returns its exit code and its JSON."""
    pipeline.stand_in_for_lambda(monkeypatch)

    def run(*words):
        arguments = [*words, "--stack", "staging", "--json"]
        result = CliRunner().invoke(pgdrain, arguments, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout[result.stdout.index("{\n") :])

    return run


def rows(project):
    return project.rows("select id, body from t order by id")


def whole_rows(project):
    return project.rows("select t::text from t order by id")


def begin(pipeline, bucket, **keys):
    """Leaves a run with one range done. Returns the rows that the table had."""
    bucket.start_drain(pipeline.project, **keys)
    before = rows(pipeline.project)
    pipeline.tick()
    faults.work_once(pipeline)
    assert 0 < faults.expired_left(pipeline.project) < faults.EXPIRED
    return before


def test_a_run_archives_each_deleted_row_once_under_the_given_key(
    pipeline, project, bucket, monkeypatch
):
    monkeypatch.setenv("PGDRAIN_ARCHIVE_KEY_ARN", KEY)
    bucket.start_drain(project, database=SMALL_SPOOL)
    before = rows(project)
    receipt = pipeline.drain()

    faults.assert_drained(project, receipt)
    assert bucket.rows() + rows(project) == before
    assert bucket.manifest()["state"] == "complete"
    assert receipt["archive"]["pending_bytes"] == 0
    assert receipt["archive"]["files"] == len(bucket.names()) - 1 > 1
    for key in bucket.names():
        assert f"s3://{bucket.name}/{key}".startswith(receipt["archive"]["location"] + "/")
        head = bucket.s3.head_object(Bucket=bucket.name, Key=key)
        assert (head["ServerSideEncryption"], head["SSEKMSKeyId"]) == ("aws:kms", KEY)
    assert (pipeline.tick()["ArchivesFailing"], pipeline.depth()) == (0, 0)


def test_no_row_is_deleted_until_the_bucket_exists(pipeline, project, bucket):
    with bucket.gone():
        bucket.start_drain(project)
        before = rows(project)
        for _ in range(2):
            project.travel("1 minute")
            receipt = pipeline.turn()
            assert "its archive cannot be opened" in receipt["waiting_on"]
            assert "or create it" in receipt["waiting_on"]
        assert (rows(project), faults.attempts(project)) == (before, 0)
        assert pipeline.tick()["ArchivesFailing"] == 1

    project.travel("1 minute")
    faults.assert_drained(project, pipeline.drain())
    assert bucket.rows() + rows(project) == before
    assert pipeline.tick()["ArchivesFailing"] == 0


def test_while_s3_fails_the_drain_waits_at_max_spool_and_then_loses_nothing(
    pipeline, project, bucket
):
    before = begin(pipeline, bucket, database=SMALL_SPOOL)
    with bucket.gone():
        wait_until(lambda: pipeline.turn()["waiting_on"])
        left = faults.expired_left(project)
        project.travel("1 minute")
        receipt = pipeline.turn()
        assert faults.expired_left(project) == left > 0
        assert "the archive's spool is full (max_spool is 64 KB)" in receipt["waiting_on"]
        assert "NoSuchBucket" in receipt["waiting_on"]
        assert 64_000 <= receipt["archive"]["pending_bytes"] < 2**16 + MOST_BYTES_OF_A_BATCH
        assert (faults.attempts(project), pipeline.depth(pipeline.queues.dlq_url)) == (0, 0)

    project.travel("1 minute")
    assert pipeline.turn()["archive"]["error"] is None
    project.travel("1 minute")  # The drain looks at the spool again on the tick after that.
    faults.assert_drained(project, pipeline.drain())
    assert bucket.rows() + rows(project) == before


def test_after_a_tick_a_worker_finishes_the_archive_of_a_cancelled_run(
    pipeline, project, bucket, through_stack
):
    before = begin(pipeline, bucket)
    with bucket.gone():  # Otherwise the control function would finish it.
        _, receipt = through_stack("cancel", "p")
        assert (receipt["state"], receipt["archive"]["pending_bytes"] > 0) == ("cancelled", True)
        pipeline.work()
    assert (bucket.rows(), pipeline.depth()) == ([], 0)

    project.travel("1 minute")
    pipeline.tick()
    assert (bucket.rows(), pipeline.work()) == ([], 1)
    assert len(bucket.rows()) == receipt["rows_deleted"]
    assert sorted(bucket.rows() + rows(project)) == before
    assert bucket.manifest()["state"] == "cancelled"
    assert project.receipt()["archive"]["pending_bytes"] == 0
    assert (pipeline.tick()["ArchivesFailing"], pipeline.depth()) == (0, 0)


def test_a_restore_through_the_stack_returns_at_once_and_the_workers_do_it(
    pipeline, project, bucket, through_stack
):
    bucket.start_drain(project, database=SMALL_SPOOL, schedule="0 2 * * *")
    before = whole_rows(project)
    pipeline.drain()

    code, begun = through_stack("restore", "p")
    assert (code, begun["kind"], begun["schedule_disabled"]) == (0, "restore", True)
    assert (begun["rows_restored"], faults.expired_left(project)) == (0, 0)

    receipt = pipeline.drain(begun["run_id"])
    assert (receipt["state"], receipt["rows_restored"]) == ("complete", faults.EXPIRED)
    assert whole_rows(project) == before
    assert through_stack("status")[0] == 0


def test_a_check_through_the_stack_passes_until_a_file_is_damaged(
    pipeline, project, bucket, through_stack
):
    bucket.start_drain(project)
    location = pipeline.drain()["archive"]["location"]
    code, checked = through_stack("archive", "check", "p")
    assert (code, checked["rows"], checked["problems"]) == (0, {"public.t": faults.EXPIRED}, [])
    assert through_stack("archive", "check", "--from", location) == (code, checked)

    (key,) = (key for key in bucket.names() if key.endswith(".csv.gz"))
    bucket.s3.put_object(Bucket=bucket.name, Key=key, Body=bucket.read(key)[:-1])
    code, checked = through_stack("archive", "check", "p")
    assert (code, [one["file"] for one in checked["problems"]]) == (1, ["public.t/1.csv.gz"])


def test_a_run_that_leaves_its_folder_in_s3_takes_its_files_along_and_changes_none(
    pipeline, project, bucket
):
    before = begin(pipeline, bucket, database=SMALL_SPOOL)
    old = {key: bucket.read(key) for key in bucket.names()}
    assert len(old) > 1
    project.sql("select pgdrain.new_archive_folder(1)")

    faults.assert_drained(project, pipeline.drain())

    assert {key: bucket.read(key) for key in old} == old
    for key in old:
        bucket.s3.delete_object(Bucket=bucket.name, Key=key)
    assert bucket.rows() + rows(project) == before
    assert project.do("archive.check", run="p")["problems"] == []


def test_a_person_is_exported_and_erased_through_the_stack_beside_a_drain(
    pipeline, project, bucket, through_stack
):
    project.table(faults.EXPIRED, faults.LIVE)
    project.sql("""alter table t add body text default 'text';
        create table users (id int primary key); insert into users values (0), (1)""")
    user = {"table": "users", "children": [{"table": "t", "on": "t.id % 2 = users.id"}]}
    policy = POLICY | {"archive": f"s3://{bucket.name}/a", "batch_rows": 100}
    project.apply(policies={"p": policy}, subjects={"user": user})
    before = rows(project)
    project.do("start", name="p")
    pipeline.tick()
    faults.work_once(pipeline)
    assert 0 < faults.expired_left(project) < faults.EXPIRED

    _, index = through_stack("export", "user", "1", "--out", str(project.folder / "1.zip"))
    project.do("erase", subject="user", keys=["1"])
    assert [pipeline.drain(name)["state"] for name in ("erase:user", "p")] == ["complete"] * 2

    (exported,) = (one for one in index["tables"] if one["table"] == "public.t")
    assert exported["archived_rows"] and sum(list(exported.values())[2:]) == len(before) // 2
    assert sorted(bucket.rows() + rows(project)) == [row for row in before if row[0] % 2 == 0]
    assert through_stack("status", "erase:user")[0] == 0
