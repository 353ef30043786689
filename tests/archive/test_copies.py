"""A copy of the database leaves the original's folders alone, and one that moved loses no row."""

import json
import shutil
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.archive.folders import (
    SMALL_SPOOL,
    archive,
    archived_ids,
    counts,
    manifest_of,
    opened,
    padding,
    refusal,
    restore,
    work,
    work_until_idle,
)
from tests.families.support import THREE, ids
from tests.support import faults
from tests.support.command import call
from tests.support.postgres import Postgres
from tests.support.project import Project
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

ALL = list(range(1, faults.EXPIRED + 1))
KEYS = {"walk": "key", "batch_rows": 20}


def half_written(project):
    """Leaves a run with rows in files, in the spool and in the table. Returns its folder."""
    project.table(faults.EXPIRED, live=0)
    project.sql(padding(hashes=4))
    folder = opened(project, SMALL_SPOOL, **KEYS)
    while not ((now := project.receipt()["archive"])["files"] and now["pending_bytes"]):
        assert work(project)
    assert ids(project)
    return folder


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def location(project):
    return Path(project.receipt(1)["archive"]["location"])


def administer(server, statement):
    with psycopg.connect(server.dsn(), autocommit=True) as admin:
        admin.execute(statement)


def disconnect(project):
    project.db.close()
    project.admin.close()


@contextmanager
def other_database(project, options=""):
    name = f"{project.database}_copy"
    administer(project.postgres, f"create database {name} owner app {options}")
    try:
        with Project(project.postgres, name, project.folder) as copy:
            yield copy
    finally:
        administer(project.postgres, f"drop database {name} with (force)")


def template(project):
    disconnect(project)
    return other_database(project, f"template {project.database}")


@contextmanager
def dump(project):
    program = project.postgres.program
    text = subprocess.check_output([program("pg_dump"), project.dsn])
    with other_database(project) as copy:
        load = [program("psql"), "-qv", "ON_ERROR_STOP=1", copy.dsn]
        subprocess.run(load, input=text, check=True, capture_output=True)
        yield copy


class Snapshot(Postgres):
    """It has the original's system identifier, timeline and OIDs."""

    def __init__(self, original):
        super().__init__(original.version, original.settings)
        self._original = original

    def _create(self):
        self._run("pg_basebackup", f"--dbname={self._original.dsn()}", "--checkpoint=fast")


@contextmanager
def snapshot(project):
    with (
        Snapshot(project.postgres) as server,
        Project(server, project.database, project.folder) as copy,
    ):
        yield copy


@contextmanager
def failover(project):
    with project.postgres.replica() as server:
        administer(server, "select pg_promote()")
        with Project(server, project.database, project.folder) as copy:
            yield copy


def assert_all_come_back(project):
    assert project.run()["state"] == "complete"
    assert archived_ids(location(project)) == ALL
    assert call(project, "archive", "check", "p").returncode == 0
    assert counts(restore(project)) == (faults.EXPIRED, 0)


@pytest.mark.parametrize(
    ("copied", "is_first"),
    [(template, True), (template, False), (snapshot, True), (failover, False)],
)
def test_a_copy_and_its_original_each_finish_the_run_in_their_own_folder(project, copied, is_first):
    folder = half_written(project)
    with copied(project) as copy:
        copy.sql("update t set pad = 'masked'")
        if not is_first:
            project.run()
        before = files_in(folder)

        assert_all_come_back(copy)

        assert files_in(folder) == before
        assert location(copy).parent == folder.parent
    if is_first:
        project.run()
    assert (location(project), archived_ids(folder)) == (folder, ALL)
    assert counts(restore(project)) == (faults.EXPIRED, 0)
    assert project.rows("select from t where pad = 'masked'") == []


def test_a_loaded_dump_finishes_the_archive_of_the_run_that_it_cannot_go_on_with(project):
    folder = half_written(project)
    before, gone = files_in(folder), sorted({*ALL} - {*ids(project)})
    with dump(project) as moved:
        moved.run()  # The run fails, because its table is a new one.
        work_until_idle(moved)

        assert (files_in(folder), archived_ids(location(moved))) == (before, gone)
        restore(moved)
        assert ids(moved) == ALL


def test_a_copy_with_its_own_archive_writes_only_there(project):
    half_written(project)
    with template(project) as copy:
        project.run()
        before, gone = files_in(project.folder / "archive"), sorted({*ALL} - {*ids(copy)})

        copy.policy(SMALL_SPOOL, archive="staging", **KEYS)
        work_until_idle(copy)

        assert files_in(project.folder / "archive") == before
        assert location(copy).is_relative_to(project.folder / "staging")
        assert archived_ids(location(copy)) == gone


def test_a_copy_of_a_run_that_has_no_folder_yet_takes_another_name(project):
    project.sql(THREE)
    project.policy(archive="archive")
    project.do("start", name="p")
    with template(project) as copy:
        copy.run()
        project.run()
        assert location(copy) != location(project)


def test_a_name_finds_no_folder_of_a_copy_once_the_history_is_gone(project):
    half_written(project)
    with template(project) as copy:
        project.run()
        copy.sql("update t set pad = 'masked'")
        copy.run()
        copy.sql("insert into t values (600, '2020-01-01Z', 'masked')")
        copy.run()
    (location(project).with_name("2999-01-01-run-9-unreadable")).mkdir()
    (location(project).with_name("2999-01-01-run-9-unreadable") / "manifest.json").touch()
    project.admin.execute("delete from pgdrain.runs")

    assert counts(restore(project, "p", "--key", 600)) == (1, 0)
    assert counts(restore(project)) == (faults.EXPIRED - 1, 1)
    assert project.rows("select from t where pad = 'masked'") == []


def test_a_renamed_database_keeps_its_folder(project):
    with template(project) as first:
        folder = half_written(first)
        disconnect(first)
        administer(project.postgres, f"alter database {first.database} rename to renamed")
        with ExitStack() as stack:
            back = f"alter database renamed rename to {first.database}"
            stack.callback(administer, project.postgres, back)
            renamed = stack.enter_context(Project(project.postgres, "renamed", project.folder))
            assert_all_come_back(renamed)
            assert location(renamed) == folder


def test_a_server_that_crashed_keeps_its_folder(project):
    with snapshot(project) as own:
        folder = half_written(own)
        disconnect(own)
        own.postgres.restart("immediate")
        assert_all_come_back(own)
        assert list(folder.parent.iterdir()) == [folder]


def test_a_folder_with_no_owner_on_record_is_left_and_the_run_is_still_found_by_it(project):
    folder = half_written(project)
    project.admin.execute("update pgdrain.archives set owner = default, manifests = default")
    before = files_in(folder)

    project.run()

    assert (files_in(folder), archived_ids(location(project))) == (before, ALL)
    assert counts(restore(project, "--from", folder)) == (faults.EXPIRED, 0)


def test_a_moved_run_is_not_complete_while_an_earlier_file_is_missing(project):
    file = half_written(project) / "public.t/1.csv.gz"
    away = file.rename(project.folder / "away")
    with template(project) as moved:
        work_until_idle(moved)

        receipt = moved.receipt()
        assert receipt["state"] == "draining"
        assert f"{file} does not exist" in receipt["waiting_on"]
        away.rename(file)
        moved.travel("1 minute")
        assert_all_come_back(moved)


def test_what_was_restored_before_a_move_is_not_restored_again(project):
    project.sql("create table t as select timestamptz '2020-01-01Z' as at")
    archive(project)
    restore(project)
    project.sql("select pgdrain.new_archive_folder(1)")

    assert counts(restore(project)) == (0, 1)


def cure_in(said):
    return said.split("`")[1]


@pytest.mark.parametrize("name", ["public.t/1.csv.gz", "manifest.json"])
def test_other_bytes_stay_and_keep_the_rows_in_the_spool_until_the_cure(project, name):
    project.sql(THREE)
    folder = opened(project)
    (folder / "public.t").mkdir()
    (folder / name).write_text("another database's")
    before = files_in(folder)

    work_until_idle(project)

    receipt = project.receipt()
    assert (receipt["state"], receipt["archive"]["pending_bytes"] > 0) == ("draining", True)
    assert f"{name} holds other bytes" in receipt["archive"]["error"]
    project.sql(cure_in(receipt["archive"]["error"]))
    wait_until(lambda: work(project))
    assert counts(restore(project)) == (2, 0)
    assert files_in(folder) == before


def test_a_manifest_that_is_not_the_databases_own_is_refused_until_the_cure(project):
    half_written(project)
    project.run()
    folder = location(project)
    shorter = manifest_of(folder)
    shorter["tables"][0]["files"].pop()
    (folder / "manifest.json").write_text(json.dumps(shorter))

    checked = call(project, "archive", "check", "p")
    said = refusal(project, "restore", "p")

    assert (checked.returncode, "record of 600 row" in " ".join(checked.stderr.split())) == (
        1,
        True,
    )
    assert said == refusal(project, "restore", "--from", folder)
    assert ids(project) == []
    project.sql(cure_in(said))
    work_until_idle(project)
    shutil.rmtree(folder)
    assert counts(restore(project)) == (faults.EXPIRED, 0)
