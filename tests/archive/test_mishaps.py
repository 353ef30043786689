"""A restore says what it left out, and keeps to this database's archives."""

import shutil

import pytest

from pgdrain.errors import Refused
from tests.archive.folders import archive, counts, obstruct, opened, refusal, restore, work
from tests.families.support import BOTH, THREE, TREE, ids
from tests.support import faults
from tests.support.command import call

pytestmark = pytest.mark.slow


def test_a_child_that_clashes_blocks_its_family_until_there_is_room(project):
    project.sql(TREE)
    archive(project, children=BOTH)
    project.sql("insert into parts values (11, 3)")

    first = restore(project, exits=1)

    (blocked,) = first["blocked"]
    assert (blocked["key"], "public.parts" in blocked["reason"]) == ({"id": "1"}, True)
    assert first["restore"]["children_left_out"] == {"public.parts": 2, "public.marks": 2}
    assert (ids(project), ids(project, "marks")) == ([2, 3], [21, 22, 31, 32])
    project.sql("delete from parts where id = 11")
    assert restore(project)["children"] == {"public.parts": 2, "public.marks": 2}


def test_a_name_never_means_the_archive_of_another_database(project):
    project.sql(THREE)
    file = archive(project) / "manifest.json"
    project.sql("drop schema pgdrain cascade")
    project.policy(archive="archive")
    ours = file.read_text()

    file.write_text(ours.replace('"origins"', '"other"'))
    assert "--from" in refusal(project, "restore", "p")

    file.write_text(ours)
    assert counts(restore(project)) == (2, 0)


def test_the_policy_is_stopped_even_if_its_archive_cannot_be_finished(project):
    project.table(faults.EXPIRED, live=1)
    obstruct(opened(project, batch_rows=20, schedule="0 1 * * *"))
    work(project)

    done = call(project, "restore", "p")

    assert (done.returncode, "now cancelled" in " ".join(done.stderr.split())) == (1, True)
    assert project.receipt()["state"] == "cancelled"
    assert not project.value("select is_active from pgdrain.cron_schedules")


@pytest.mark.parametrize("loss", ["folder", "file", "column"])
def test_a_key_comes_back_whatever_became_of_older_runs(project, loss):
    project.sql(f"{THREE} alter table t add note text")
    older = archive(project)
    project.sql("alter table t drop note; insert into t values (4, '2020-01-01Z')")
    archive(project)
    if loss != "column":
        shutil.rmtree(older if loss == "folder" else older / "public.t")

    assert counts(restore(project, "p", "--key", "04")) == (1, 0)
    assert [one["value"] for one in project.do("exempt.list")] == ["4"]


def test_a_table_without_a_key_that_was_emptied_is_filled_again(project):
    project.sql(THREE)
    archive(project)
    restore(project, "p", "--into", "look")
    project.sql("truncate look.t")

    assert counts(restore(project, "p", "--into", "look")) == (2, 0)


def test_no_drain_starts_beside_its_restore(project):
    project.sql(THREE)
    archive(project, schedule="@daily")
    project.do("restore", run="p")

    with pytest.raises(Refused, match="could take them again"):
        project.do("start", name="p")
    project.sql("update pgdrain.cron_schedules set is_active = true, next_run_at = now()")
    project.tick()

    later = project.rows("select state, reason from pgdrain.runs where id > 2")
    assert [(state, "is restoring" in why) for state, why in later] == [("skipped", True)]


def test_one_refusal_has_every_missing_grant(project):
    project.sql(TREE)
    archive(project, children=BOTH)
    project.sql("""revoke insert on t, parts, marks from app;
        revoke temporary on database THIS_DATABASE from public, app""")

    project.admin.execute(refusal(project, "restore", "p").split("run: ")[1])

    assert counts(restore(project)) == (2, 0)
