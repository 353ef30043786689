"""What stops a restore is named with its cure, and the cure works."""

import json

import pytest

from tests.archive.folders import archive, counts, refusal, restore
from tests.families.support import BOTH, THREE, TREE, ids
from tests.support.command import call

pytestmark = pytest.mark.slow


def stopped(project):
    """What `restore p` says when it stops at a batch."""
    done = call(project, "restore", "p")
    assert done.returncode == 1, done.stdout + done.stderr
    return " ".join(done.stdout.split())


def test_a_missing_privilege_is_refused_with_the_grant_that_mends_it(project):
    project.sql(TREE)
    archive(project, children=BOTH, schedule="@daily")
    project.sql("revoke insert on marks from app")

    refused = json.loads(call(project, "restore", "p", "--json").stdout)

    assert (refused["code"], refused["exit_code"]) == ("missing_privilege", 2)
    assert ids(project) == [3]
    assert project.value("select is_active from pgdrain.cron_schedules")
    project.admin.execute(refused["notices"][0]["sql"])
    assert counts(restore(project)) == (2, 0)


def test_a_table_that_cannot_take_the_rows_is_refused_until_it_is_mended(project):
    project.sql(f"{THREE} alter table t add note text default 'kept'")
    archive(project)
    for change, words, cure in [
        ("t rename to u", ["no table public.t", "Create it"], "u rename to t"),
        ("t drop note", ["column note", "--skip t.note", "--into"], "t add note text"),
        (
            "t add n int not null default 0; alter table t alter n drop default",
            ["column n ", "Give it a default"],
            "t alter n set default 5",
        ),
    ]:
        project.sql(f"alter table {change}")
        said = refusal(project, "restore", "p")
        assert all(word in said for word in words), said
        project.sql(f"alter table {cure}")

    restore(project, "p", "--map", "t.note=note")
    assert project.rows("select note, n from t where id < 3") == [("kept", 5)] * 2


@pytest.mark.parametrize(
    ("change", "words", "cure"),
    [
        (
            "drop table t_old",
            ["no partition", "Create one"],
            "create table t_again partition of t default",
        ),
        ("delete from shops", ["public.shops", "is gone"], "insert into shops values (7)"),
        (
            "alter table t add constraint small check (id < 1)",
            ["constraint small"],
            "alter table t drop constraint small",
        ),
    ],
    ids=["partition", "parent", "check"],
)
def test_rows_that_cannot_go_back_are_blocked_until_the_cause_is_mended(
    project, change, words, cure
):
    project.sql("""
        create table shops (id int primary key); insert into shops values (7);
        create table t (id int, at timestamptz, shop int references shops) partition by range (at);
        create table t_old partition of t for values from (minvalue) to ('2021-01-01Z');
        insert into t values (1, '2020-01-01Z', 7), (2, '2020-01-01Z', 7)""")
    archive(project)
    project.sql(change)

    said = stopped(project)

    assert all(word in said for word in [*words, "pgdrain restore 2"]), said
    assert ids(project) == []
    project.sql(cure)
    receipt = restore(project, 2)
    assert (receipt["rows_blocked"], *counts(receipt)) == (0, 2, 0)
    assert project.do("status")["needs_a_person"] == []


def test_a_damaged_or_missing_file_is_found_and_loads_nothing_until_it_is_put_back(project):
    project.sql(TREE)
    file = archive(project, children=BOTH) / "public.marks/1.csv.gz"
    good = file.read_bytes()
    flipped = good[:-12] + bytes([good[-12] ^ 1]) + good[-11:]

    for bad in [flipped, good[:-1], good + good, b"", None]:
        file.unlink() if bad is None else file.write_bytes(bad)
        checked = call(project, "archive", "check", "p", "--json")
        (problem,) = json.loads(checked.stdout)["problems"]
        assert (checked.returncode, problem["file"]) == (1, "public.marks/1.csv.gz")
        if bad in (flipped, None):
            assert ("Put a good copy" if bad else "put the file back") in stopped(project)
            assert ids(project) == [3]

    file.write_bytes(good)
    assert "intact" in call(project, "archive", "check", "p").stdout
    assert counts(restore(project)) == (2, 0)
