"""An archive holds each row whose delete committed once, and no other row."""

import pytest

from tests.archive.folders import (
    SMALL_SPOOL,
    archive,
    archived,
    archived_ids,
    contents,
    manifest_of,
    opened,
    padding,
    refusal,
    restore,
    segments,
)
from tests.families.support import BOTH, THREE, TREE, WALKS, exempt, forest, ids, keeping, left
from tests.support import faults
from tests.support.project import POLICY
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("walk", WALKS)
def test_blocked_exempt_and_spared_rows_are_not_archived(project, walk):
    project.table(expired=60, live=5)
    project.sql(f"""
        create index on t (at);
        create table pins (id int references t); insert into pins values (7);
        create table late (id int references t deferrable initially deferred);
        insert into late values (29);
        {keeping("t", "old.id = 41") if walk != "expiry" else "insert into pins values (41)"}""")
    project.policy(archive="archive")
    exempt(project, "t", "id", 18)

    folder = archive(project, walk=walk, batch_rows=20)

    assert ids(project) == [7, 18, 29, 41, *range(61, 66)]
    assert archived_ids(folder) == sorted({*range(1, 61)} - {7, 18, 29, 41})


def test_a_family_that_stays_leaves_no_row_in_the_archive(project):
    forest(project, expired=12, live=2)
    project.sql(f"""
        create table pins (id int references marks); insert into pins values (31);
        {keeping("t", "old.id = 5")}""")
    tables = ["t", *BOTH]
    before = left(project, tables)
    project.policy(archive="archive", children=BOTH)
    exempt(project, "marks", "id", 82)

    folder = archive(project, children=BOTH, batch_rows=20)

    assert ids(project) == [3, 5, 8, 13, 14]
    for table in tables:
        assert sorted(archived_ids(folder, table) + ids(project, table)) == before[table]


def test_a_small_spool_gives_several_segments_and_the_receipt_counts_their_files(project):
    forest(project, expired=40, live=2)
    project.sql(padding("marks"))
    before = contents(project, "t", *BOTH)

    folder = archive(project, SMALL_SPOOL, children=BOTH, batch_rows=25)

    files, shown = list(folder.glob("*/*")), project.receipt()["archive"]
    assert len(segments(folder)) > 1
    assert (shown["files"], shown["bytes"]) == (len(files), sum(f.stat().st_size for f in files))
    assert archived_ids(folder) == list(range(1, 41))
    assert manifest_of(folder)["state"] == "complete"
    assert project.do("archive.check", run="p")["problems"] == []
    assert restore(project)["children"] == {"public.parts": 80, "public.marks": 80}
    assert contents(project, "t", *BOTH) == before


def test_partitions_with_their_own_column_order_lie_under_the_table_and_go_back(project):
    project.sql("""
        create table t (id int, at timestamptz, note text, primary key (id, at))
            partition by range (at);
        create table t_a partition of t for values from (minvalue) to ('2020-01-03Z');
        create table t_b (note text, gone int, at timestamptz not null, id int not null);
        alter table t_b drop gone; alter table t attach partition t_b default;
        create table kids (id int, at timestamptz, foreign key (id, at) references t)
            partition by hash (id);
        create table kids_a partition of kids for values with (modulus 2, remainder 0);
        create table kids_b partition of kids for values with (modulus 2, remainder 1);
        insert into t select g, '2020-01-01Z'::timestamptz + g * interval '1 day', 'n' || g
        from generate_series(0, 4) g;
        insert into kids select id, at from t""")
    before = contents(project, "t_a", "t_b", "kids_a", "kids_b")

    folder = archive(project, children=["kids"])

    assert sorted(path.name for path in folder.glob("public.*")) == ["public.kids", "public.t"]
    assert sorted(row["note"] for row in archived(folder)) == [f"n{n}" for n in range(5)]
    restore(project)
    restore(project)
    assert contents(project, *before) == before


def test_an_inheritance_child_keeps_its_extra_columns_and_gets_its_own_rows_back(project):
    project.sql(f"""{THREE}
        create table heir (extra text) inherits (t);
        insert into heir values (1, '2020-01-01Z', 'same id'), (9, '2020-01-01Z', 'own id')""")
    before = contents(project, "only t", "heir")

    folder = archive(project)

    assert archived_ids(folder) == [1, 2]
    assert sorted(row["extra"] for row in archived(folder, "heir")) == ["own id", "same id"]
    assert restore(project)["rows_restored"] == 4
    assert restore(project)["rows_restored"] == 0
    assert contents(project, *before) == before


def test_odd_names_stay_inside_the_folder_and_come_back(project):
    own, child = '"../s %s"."T.{0}/é"', '"../s %s"."k\'""; --"'
    project.sql(f"""
        create schema "../s %s";
        create table {own} ("i,""d" int primary key, at timestamptz, "a\nb %(x)s" text, "$1" int);
        create table {child} ("select" int references {own}, "\\." text);
        insert into {own} values (1, '2020-01-01Z', 'x', 1), (2, '2020-01-01Z', 'y', 2);
        insert into {child} values (1, 'one'), (2, 'two')""")
    before = contents(project, own, child)

    folder = archive(project, table=own, children=[child])

    assert {path.parent.parent for path in project.folder.rglob("*.gz")} == {folder}
    assert sorted(row["a\nb %(x)s"] for row in archived(folder, "T.{0}/é")) == ["x", "y"]
    assert restore(project, "p", "--into", 'o"dd %s')["rows_restored"] == 2
    assert restore(project, "p", "--key", 2)["rows_restored"] == 1
    assert restore(project)["rows_restored"] == 1
    assert contents(project, own, child) == before


@pytest.mark.parametrize(
    ("table", "change", "column", "values"),
    [
        ("t", "add mood text default 'new'", "mood", {None, "new"}),
        ("t", "drop note", "note", {"old", None}),
        ("kids", "add mood text default 'new'", "mood", {None, "new"}),
    ],
)
def test_columns_that_change_in_mid_run_are_archived_as_they_were(
    project, table, change, column, values
):
    project.table(expired=60, live=0)
    project.sql("alter table t add note text default 'old'")
    if children := [table] * (table != "t"):
        project.sql("create table kids (id int references t); insert into kids select id from t")
    project.sql("""
        create function await_migration() returns trigger language plpgsql as $$ begin
            while not exists (select from pg_locks where not granted) loop
                perform pg_sleep(0.02);
            end loop;
            return null;
        end $$;
        create trigger await_migration after delete on t for each row when (old.id = 3)
            execute function await_migration()""")
    folder = opened(project, faults.PATIENT, children=children, walk="key", batch_rows=20)

    with faults.meanwhile(project.run, workers=1) as run:
        wait_until(lambda: faults.sessions(project, "wait_event = 'PgSleep'"))
        project.sql(f"alter table {table} {change}")

    assert run.result()["state"] == "complete"
    assert archived_ids(folder, table) == list(range(1, 61))
    assert {row.get(column) for row in archived(folder, table)} == values
    restore(project, "p", "--into", "look")
    assert ids(project, f"look.{table}") == list(range(1, 61))
    assert {value for (value,) in project.rows(f"select {column} from look.{table}")} == values


def test_a_cascade_that_appears_in_mid_run_deletes_nothing_unseen(project):
    project.sql(THREE)
    opened(project)
    project.sql("create table kids (id int references t on delete cascade)")
    project.sql("insert into kids values (1)")

    assert project.run()["state"] != "complete"
    assert (ids(project), ids(project, "kids")) == ([1, 2, 3], [1])


def test_what_would_delete_rows_unseen_is_refused(project):
    project.sql(f"""{TREE}
        create table deep (id int references marks on delete cascade);
        create table ruled (like t);
        create rule quiet as on delete to ruled do also notify gone""")
    for keys, words in [
        ({"children": BOTH}, ["deep", "children"]),
        ({"table": "ruled"}, ["rule quiet", "trigger"]),
    ]:
        project.configure(policies={"p": POLICY | {"archive": "archive"} | keys})
        said = refusal(project, "run", "p") + refusal(project, "apply")
        assert all(word in said for word in words), said
    assert ids(project) == [1, 2, 3]


def test_a_location_that_is_neither_a_folder_nor_in_s3_is_refused(project):
    project.sql(THREE)
    for place in [
        "",
        " ",
        "~/a",
        "gs://b/a",
        "s3://",
        "s3:/b",
        "s3://UP/a",
        "s3://bkt/../a",
        "a\0",
    ]:
        project.configure(policies={"p": POLICY | {"archive": place}})
        assert "archive" in refusal(project, "apply"), place


def test_nothing_is_deleted_until_the_archive_can_be_written(project):
    project.sql(THREE)
    (project.folder / "archive").touch()
    project.policy(archive="archive")

    said = refusal(project, "run", "p")

    assert "cannot be written" in said
    assert "Nothing was deleted" in said
    assert ids(project) == [1, 2, 3]
    (project.folder / "archive").unlink()
    assert archived_ids(archive(project)) == [1, 2]
