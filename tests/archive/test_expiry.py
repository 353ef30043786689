"""Past `archive_keep` a run's files go, unless one of their rows is exempt."""

import json
import shutil
import uuid

import boto3
import pytest

from pgdrain.engine import settling
from tests.archive.folders import archive, refusal, work_until_idle
from tests.families.support import THREE
from tests.support.command import call
from tests.support.project import POLICY, Project

pytestmark = pytest.mark.slow

KEPT = {"archive": "archive", "archive_keep": "10 days"}
SHOP = """
    create table customers (id int primary key, name text);
    create table t (id int primary key, at timestamptz, customer int references customers);
    create table tickets (id int primary key, at timestamptz, t_id int references t);
    insert into customers values (1, 'first'), (2, 'second');
    insert into t values (1, '2020-01-01Z', 1), (3, now(), 2);
    insert into tickets values (1, '2020-01-01Z', 1), (3, now(), 3)"""


def after(project, interval=None):
    """Lets time pass, and the workers work. Returns the ids of the runs whose files are left."""
    if interval:
        project.travel(interval)
    project.tick()
    work_until_idle(project)
    settling.settle(project.db)
    return sorted(one["run_id"] for one in project.do("archive.list")["runs"])


def hold(project, verb, *what):
    done = call(project, "exempt", verb, *what, *["--reason", "Case"] * (verb == "add"))
    assert done.returncode == 0, done.stderr


def test_only_the_expired_runs_go_and_a_restore_says_so(project):
    project.sql(THREE)
    first = archive(project, archive_keep="10 days")
    assert after(project, "6 days") == [1]
    project.sql("insert into t values (4, '2020-01-01Z')")
    project.run()

    assert after(project, "5 days") == [2]

    assert not first.exists()
    assert project.receipt("expire:p")["expiry"]["runs_removed"] == [1]
    assert project.do("history")["runs"][0]["archived_rows_removed"] == 2
    assert "was removed on" in refusal(project, "restore", 1)
    assert "2  " in call(project, "archive", "list", "p").stdout
    assert "Did you mean p" in refusal(project, "archive", "list", "pp")


def test_an_archive_outlives_its_history_and_its_policy_and_still_expires(project):
    project.sql(THREE)
    project.policy(database={"history": "1 day"}, **KEPT)
    project.run()
    project.apply(database={"history": "1 day"})

    assert after(project, "3 days") == [1]
    assert project.rows("select from pgdrain.runs") == []
    assert after(project, "8 days") == []


def test_a_shorter_archive_keep_is_warned_of_and_waits_a_day(project):
    project.sql(THREE)
    archive(project)
    assert after(project, "30 days") == [1]

    applied = project.policy(**KEPT)

    assert "archives_expire" in [one["code"] for one in applied["notices"]]
    assert after(project, "23 hours") == [1]
    assert after(project, "2 hours") == []


@pytest.mark.parametrize(
    ("held", "migration", "left"),
    [
        (("tickets", "id", 1), "select", [1]),
        (("t", "id", 1), "select", [1, 2]),
        (("customers", "name", "first"), "select", [1, 2]),
        (("customers", "id", 1), "delete from customers where id = 1", [1, 2]),
        (("customers", "id", 1), "alter table t rename customer to buyer", [1, 2]),
        (("customers", "id", 2), "select", []),
    ],
    ids=["own value", "archived parent", "live ancestor", "gone ancestor", "renamed", "another's"],
)
def test_a_hold_keeps_each_archive_that_it_reaches_until_it_ends(project, held, migration, left):
    project.sql(SHOP)
    project.apply(policies={"q": POLICY | KEPT | {"table": "tickets"}, "p": POLICY | KEPT})
    project.run("q"), project.run("p")
    project.sql(migration)
    hold(project, "add", *held)

    assert after(project, "11 days") == left

    assert all(one["is_held"] for one in project.do("archive.list")["runs"])
    assert project.do("status")["needs_a_person"] == []
    runs = project.value("select count(*) from pgdrain.runs")
    assert (after(project), project.value("select count(*) from pgdrain.runs")) == (left, runs)
    hold(project, "remove", *held)
    assert after(project) == []


def test_a_scrubbed_value_stays_for_a_hold_on_its_live_row(project):
    project.sql(f"{SHOP}; alter table t add ip inet default '192.0.2.1'")
    archive(project, scrub=["ip"], archive_keep="10 days")
    hold(project, "add", "customers", "name", "first")

    assert after(project, "11 days") == [1]


def test_an_archive_whose_rows_cannot_be_judged_stays_and_needs_a_person(project):
    project.sql(SHOP)
    archive(project, table="tickets", archive_keep="10 days")
    project.sql("alter table tickets alter id type text using 'T' || id")
    hold(project, "add", "tickets", "id", "T1")

    assert after(project, "11 days") == [1]

    (blocked,) = project.receipt("expire:p")["blocked"]
    assert "cannot tell" in blocked["reason"]
    assert [one["code"] for one in project.do("status")["needs_a_person"]] == ["blocked_rows"]


def test_an_unfinished_restore_keeps_its_archive(project):
    project.sql(THREE)
    archive(project, archive_keep="10 days")
    run_id = project.do("restore", run="p", into="look")["run_id"]
    project.do("pause", run=str(run_id))

    assert after(project, "11 days") == [1]


def test_a_copy_removes_nothing_until_a_person_says_that_it_is_the_original(project):
    project.sql(THREE)
    folder, name = archive(project, archive_keep="10 days"), f"{project.database}_copy"
    project.db.close()
    project.admin.execute("""select pg_terminate_backend(pid, 5000) from pg_stat_activity
        where datname = current_database() and pid <> pg_backend_pid() and usename is not null""")
    project.admin.execute(f"create database {name} template {project.database} owner app")
    with Project(project.postgres, name, project.folder) as copy:
        assert after(copy, "11 days") == [1]
        assert copy.receipt("expire:p")["blocked"][0]["error_class"] == "not_adopted"

        adopted = json.loads(call(copy, "archive", "adopt", "p", "--json").stdout)

        assert [one["needs_adoption"] for one in adopted["runs"]] == [False]
        assert (after(copy), folder.exists()) == ([], False)
        assert copy.do("status")["needs_a_person"] == []
    project.admin.execute(f"drop database {name} with (force)")


def test_a_folder_on_another_machine_is_not_taken_for_removed(project):
    project.sql(THREE)
    archive(project, archive_keep="10 days")
    shutil.move(project.folder / "archive", project.folder / "away")

    after(project, "11 days")

    assert project.value("select removed_at from pgdrain.archive_folders") is None


@pytest.mark.parametrize("versioning", ["Enabled", None])
def test_no_version_is_left_in_s3_and_no_other_object_goes(project, moto, versioning):
    s3, bucket = boto3.client("s3"), uuid.uuid4().hex
    s3.create_bucket(Bucket=bucket)
    s3.put_object(Bucket=bucket, Key="old/p/notes.txt")
    if versioning:
        s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": versioning})
    project.sql(THREE)
    project.policy(**KEPT | {"archive": f"s3://{bucket}/old"})
    project.run()

    assert after(project, "11 days") == []

    left = s3.list_object_versions(Bucket=bucket)
    assert [one["Key"] for one in left["Versions"] + left.get("DeleteMarkers", [])] == [
        "old/p/notes.txt"
    ]


def tickets_and_t(project, own, **keys):
    """Applies p for the tickets, whose archive expires, and q for t."""
    policies = {"p": POLICY | KEPT | {"table": "tickets"} | own, "q": POLICY | keys}
    project.apply(policies=policies)


def test_a_scrubbed_value_stays_for_a_hold_that_reaches_its_archived_row(project):
    project.sql(f"{SHOP}; alter table tickets add ip text default '192.0.2.1'")
    tickets_and_t(project, {"scrub": ["ip"]}, children=["tickets"], **KEPT)
    project.run("p")
    project.run("q")
    hold(project, "add", "customers", "id", 1)

    assert after(project, "11 days") == [1, 2]


def test_a_hold_reaches_an_archive_through_a_moved_row(project):
    project.sql(f"""{SHOP}; alter table customers add label text;
        create schema past; create table past.t (like t)""")
    tickets_and_t(project, {}, move_to="past")
    project.run("p")
    project.run("q")
    hold(project, "add", "customers", "id", 1)

    assert after(project, "11 days") == [1]
    hold(project, "remove", "customers", "id", 1)
    hold(project, "add", "customers", "id", 2)
    assert after(project, "1 day") == []


def test_a_hold_reaches_an_archive_through_a_link_that_a_run_cut(project):
    project.sql(SHOP)
    tickets_and_t(project, {}, unlink=["tickets.t_id"], archive="archive")
    project.run("q")
    project.run("p")
    hold(project, "add", "t", "id", 1)

    assert after(project, "11 days") == [1, 2]


@pytest.mark.parametrize(
    ("migration", "held"),
    [
        ("alter table t add buyer int; alter table t drop customer", ["t", "buyer", 1]),
        ("create table u (like t including all); drop table t cascade", ["u", "id", 1]),
    ],
    ids=["column", "table"],
)
def test_an_archive_stays_if_a_migration_hides_whether_a_hold_reaches_it(project, migration, held):
    project.sql(f"{SHOP}; drop table tickets")
    archive(project, archive_keep="10 days")
    project.sql(migration)
    project.policy(table=held[0], **KEPT)
    hold(project, "add", *held)

    assert after(project, "11 days") == [1]
