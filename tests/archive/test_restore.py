"""A restore brings back what went, overwrites nothing, and adds nothing the second time."""

import pytest

from tests.archive.folders import (
    SMALL_SPOOL,
    archive,
    contents,
    counts,
    manifest_of,
    opened,
    padding,
    refusal,
    restore,
    segments,
    work,
)
from tests.families.support import BOTH, THREE, TREE, ids, left
from tests.support import faults
from tests.support.command import call
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

# The family of row 1 is too large for a batch of 10, and its lines have no key.
LARGE = f"""{THREE}
    create table lines (t_id int references t, n int);
    insert into lines select 1, g from generate_series(1, 25) g;
    insert into lines values (2, 1), (3, 1)"""
SPLIT = {"children": ["lines"], "split_families": True, "batch_rows": 10}


def in_segments(project, keyless=False):
    """Archives 60 rows in several segments. Returns the table's contents before that."""
    project.table(expired=60, live=0)
    project.sql(padding() + "alter table t drop constraint t_pkey" * keyless)
    before = contents(project)
    assert len(segments(archive(project, SMALL_SPOOL, batch_rows=10))) > 1
    return before


def test_identities_keep_their_values_and_generated_and_new_columns_are_filled(project):
    project.sql("""
        create table t (id int generated always as identity primary key, at timestamptz,
            price int, gross int generated always as (price + 1) stored);
        insert into t (at, price) values ('2020-01-01Z', 10), ('2020-01-01Z', 20)""")
    archive(project)
    project.sql("""
        alter table t drop gross, add gross int generated always as (price + 2) stored,
            add region text not null default 'eu', alter price type bigint""")

    assert counts(restore(project)) == (2, 0)
    found = project.rows("select id, gross, region from t order by id")
    assert found == [(1, 12, "eu"), (2, 22, "eu")]


def test_tables_that_refer_to_each_other_come_back(project):
    project.sql(f"""{TREE}
        alter table t add best int references marks; update t set best = 10 * id + 1;
        alter table t alter best set not null""")
    before = contents(project, "t", *BOTH)

    archive(project, children=BOTH)

    assert ids(project, "marks") == [31, 32]
    assert counts(restore(project)) == (2, 0)
    assert contents(project, "t", *BOTH) == before


def test_rows_that_refer_to_other_batches_and_segments_come_back(project):
    project.table(expired=60, live=0)
    project.sql(f"""{padding()}
        alter table t add next int references t;
        update t set next = id + 7 where id <= 53""")
    before = contents(project)

    folder = archive(project, SMALL_SPOOL, walk="key", batch_rows=10)

    assert ids(project) == []
    assert len(segments(folder)) > 1
    assert counts(restore(project, "p", "--workers", 3)) == (60, 0)
    assert contents(project) == before


@pytest.mark.parametrize("has_key", [True, False])
def test_a_second_restore_adds_nothing_to_a_family_without_keys(project, has_key):
    project.sql(f"""{THREE}
        create table notes (owner int); insert into notes values (1), (1), (2), (3);
        create table tags (id int {"references t" * has_key}); insert into tags values (2), (2);
        {"" if has_key else "alter table t drop constraint t_pkey"}""")
    before = contents(project, "t", "notes", "tags")
    tags = "tags" if has_key else {"table": "tags", "on": "tags.id = t.id"}
    folder = archive(project, children=[{"table": "notes", "on": "owner = t.id"}, tags])

    assert counts(restore(project)) == (2, 0)
    assert counts(restore(project)) == (0, 2)
    assert contents(project, *before) == before

    project.apply(policies={})
    assert counts(restore(project, "--from", folder)) == (0, 2)
    assert contents(project, *before) == before


def test_a_split_family_comes_back_once(project):
    project.sql(f"{LARGE}; alter table lines add id serial; {padding('lines', 128)}")
    before = contents(project, "t", "lines")
    assert len(segments(archive(project, SMALL_SPOOL, **SPLIT))) > 1

    assert restore(project)["children"] == {"public.lines": 26}
    assert counts(restore(project)) == (0, 2)
    assert contents(project, *before) == before


def test_a_row_whose_key_or_unique_value_is_taken_is_blocked_with_its_children(project):
    project.sql(f"""{TREE}
        alter table t add name text unique; insert into t values (4, '2020-01-01Z');
        update t set name = 'n' || id""")
    archive(project, children=BOTH)
    project.sql("insert into t values (1, now(), 'newcomer'), (9, now(), 'n2')")

    receipt = restore(project, exits=1)

    assert counts(receipt) == (1, 0)
    assert [row["key"] for row in receipt["blocked"]] == [{"id": "1"}, {"id": "2"}]
    found = project.rows("select id, name from t order by id")
    assert found == [(1, "newcomer"), (3, "n3"), (4, "n4"), (9, "n2")]
    assert left(project, BOTH) == {"parts": [31, 32], "marks": [31, 32]}


def test_a_row_that_took_the_key_of_a_split_family_does_not_get_its_children(project):
    project.sql(f"{LARGE}; alter table lines add id serial primary key; {padding('lines', 128)}")
    archive(project, SMALL_SPOOL, **SPLIT)
    project.sql("insert into t values (1, now())")

    receipt = restore(project, exits=1)

    assert (*counts(receipt), receipt["rows_blocked"]) == (1, 0, 1)
    assert project.rows("select t_id, count(*) from lines group by 1 order by 1") == [
        (2, 1),
        (3, 1),
    ]


def test_a_name_means_the_latest_run_with_rows_and_its_schedule_is_disabled(project):
    project.sql(THREE)
    project.policy(archive="archive", schedule="@daily")
    assert "No run of p in this database has archived" in refusal(project, "restore", "p")
    project.run(cutoff="2020-01-01T12:00:00Z")
    project.run()
    project.run()

    done = call(project, "restore", "p")

    assert ids(project) == [2, 3]
    assert "pgdrain schedule enable p" in done.stderr
    assert project.value("select is_active from pgdrain.cron_schedules") is False
    assert counts(restore(project, 1)) == (1, 0)


def test_a_run_that_is_not_over_is_cancelled_and_its_spool_comes_back(project):
    project.table(faults.EXPIRED, live=0)
    folder = opened(project, **faults.SMALL)
    work(project)
    deleted = project.receipt()["rows_deleted"]

    receipt = restore(project)

    assert 0 < receipt["rows_restored"] == deleted < faults.EXPIRED
    assert receipt["cancelled_runs"] == [1]
    assert manifest_of(folder)["state"] == "cancelled"
    assert ids(project) == list(range(1, faults.EXPIRED + 1))


def test_into_makes_plain_tables_once_and_touches_nothing_else(project):
    project.sql(f"""{TREE}
        create schema other; create table other.t (t_id int references public.t);
        insert into other.t values (1); create schema used; create table used.parts ()""")
    archive(project, children=[*BOTH, "other.t"], schedule="@daily")

    assert counts(restore(project, "p", "--into", "look")) == (2, 0)
    assert counts(restore(project, "p", "--into", "look")) == (0, 2)

    assert ids(project, 'look."public.t"') == [1, 2]
    assert project.rows('table look."other.t"') == [(1,)]
    assert ids(project, "look.marks") == [11, 12, 21, 22]
    assert ids(project) == [3]
    assert project.value("select is_active from pgdrain.cron_schedules")
    for schema in ["used", "public", "pgdrain", "pg_temp", "", "x" * 64]:
        assert "Name another schema" in refusal(project, "restore", "p", "--into", schema)


def test_a_worker_that_stops_leaves_a_restore_that_the_same_command_finishes(project):
    before = in_segments(project, keyless=True)
    run_id = project.do("restore", run="p")["run_id"]
    work(project)
    some = ids(project)
    assert 0 < project.receipt(run_id)["rows_restored"] == len(some) < 60
    assert "restore:p" in call(project, "status").stdout

    assert call(project, "pause", run_id).returncode == 0
    assert not work(project)
    assert restore(project, exits=1)["state"] == "paused"
    assert ids(project) == some
    call(project, "resume", run_id)

    receipt = restore(project)
    assert (receipt["run_id"], *counts(receipt)) == (run_id, 60, 0)
    assert contents(project) == before


def test_a_new_restore_after_a_cancelled_one_adds_only_the_rest(project):
    in_segments(project, keyless=True)
    run_id = project.do("restore", run="p")["run_id"]
    work(project)
    some = len(ids(project))
    project.do("cancel", run=str(run_id))
    assert not work(project)

    assert counts(restore(project)) == (60 - some, some)
    assert ids(project) == list(range(1, 61))


def test_a_restore_survives_a_lost_connection_and_a_column_added_meanwhile(project):
    in_segments(project, keyless=True)
    snag = faults.Snag(project, row=0)
    project.sql("""
        create trigger snag_insert after insert on t for each row when (new.id = 30)
            execute function snag()""")
    migration = project.connect(autocommit=True)

    def interfere():
        pid = snag.wait()
        change = "alter table t add region text not null default 'eu'"
        with faults.meanwhile(migration.execute, change):
            wait_until(lambda: faults.waiting_for_a_lock(project))
            project.value("select pg_terminate_backend(%s)", pid)
            snag.release()

    with faults.meanwhile(interfere):
        receipt = restore(project, "p", "--workers", 1)

    assert counts(receipt) == (60, 0)
    assert project.rows("select id, region from t order by 1") == [(n, "eu") for n in range(1, 61)]


def test_keys_bring_back_their_families_from_any_run_and_are_exempt(project):
    project.sql(f"""{TREE}
        insert into t values (4, '2020-01-01Z');
        create table notes (owner int); insert into notes values (1), (1), (2), (4)""")
    children = [*BOTH, {"table": "notes", "on": "owner = t.id"}]
    project.policy(archive="archive", children=children, schedule="@daily")
    project.run(cutoff="2020-01-01T12:00:00Z")
    project.run()

    assert counts(restore(project, "p", "--key", 1, "--key", 2)) == (2, 0)
    assert counts(restore(project, "p", "--key", 1)) == (0, 1)

    assert project.value("select is_active from pgdrain.cron_schedules")
    assert project.run()["rows_deleted"] == 0
    assert (ids(project), ids(project, "marks")) == ([1, 2, 3], [11, 12, 21, 22, 31, 32])
    assert project.rows("table notes order by 1") == [(1,), (1,), (2,)]


def test_a_key_archived_twice_comes_back_in_its_newer_form_after_history_is_trimmed(project):
    project.sql(f"{TREE} alter table t add note text default 'first'")
    archive(project, children=BOTH)
    project.sql(
        "insert into t values (1, '2020-01-01Z', 'second'); insert into parts values (19, 1)"
    )
    project.run()
    project.travel("410 days")
    project.tick()
    assert project.rows("select from pgdrain.runs") == []

    restore(project, "p", "--key", 1)

    assert project.rows("select note from t where id = 1") == [("second",)]
    assert ids(project, "parts") == [19, 31, 32]


def test_a_composite_key_is_a_line_of_csv_and_a_missing_one_is_reported(project):
    project.sql("""
        create table t (shop text, id int, at timestamptz, primary key (shop, id));
        insert into t values ('a,"b', 1, '2020-01-01Z'), ('c', 1, '2020-01-01Z')""")
    archive(project)
    assert "shop,id" in refusal(project, "restore", "p", "--key", "c")
    assert "integer" in refusal(project, "restore", "p", "--key", "c,one")
    assert "--key" in refusal(project, "restore", "p", "--key", "c\n,1")
    assert project.do("exempt.list") == []

    receipt = restore(project, "p", "--key", '"a,""b",01', "--key", "c,2", exits=1)

    assert receipt["restore"]["keys_not_found"] == [["c", "2"]]
    assert project.rows("select shop, id from t") == [('a,"b', 1)]


def test_a_key_brings_back_a_split_family_and_a_whole_restore_then_adds_only_the_rest(project):
    project.sql(f"{LARGE}; alter table lines add id serial; {padding('lines', 128)}")
    before = contents(project, "t", "lines")
    archive(project, SMALL_SPOOL, **SPLIT)

    assert restore(project, "p", "--key", 1)["children"] == {"public.lines": 25}
    assert restore(project, "p", "--key", 1)["children"] == {}
    assert ids(project) == [1, 3]

    assert restore(project)["children"] == {"public.lines": 1}
    assert contents(project, *before) == before


def test_a_key_and_then_everything_go_into_another_schema_once(project):
    project.sql(TREE)
    archive(project, children=BOTH)

    restore(project, "p", "--into", "look", "--key", 2)
    assert ids(project, "look.marks") == [21, 22]
    assert project.do("exempt.list") == []

    restore(project, "p", "--into", "look")
    assert (ids(project, "look.t"), ids(project, "look.marks")) == ([1, 2], [11, 12, 21, 22])


def test_a_unique_index_on_an_expression_or_on_some_rows_overwrites_nothing(project):
    project.sql(f"""{THREE}
        alter table t add mail text, add is_open bool default false;
        update t set mail = 'a' || id;
        create unique index on t (mail) where is_open; create unique index on t (lower(mail))""")
    archive(project)
    project.sql("insert into t values (9, now(), 'A1', true)")

    (blocked,) = restore(project, exits=1)["blocked"]

    assert (blocked["key"], blocked["error_class"]) == ({"id": "1"}, "23505")
    assert ids(project) == [2, 3, 9]
    project.sql("update t set mail = 'z' where id = 9")
    assert counts(restore(project)) == (1, 1)


def test_a_key_that_is_not_in_the_archive_does_not_hold_a_live_row(project):
    project.sql(THREE)
    archive(project)

    assert restore(project, "p", "--key", 3, exits=1)["restore"]["keys_not_found"] == [["3"]]
    assert project.do("exempt.list") == []


def test_a_restore_waits_for_a_lock_no_longer_than_a_drain_does(project):
    project.table(expired=10, live=0)
    archive(project)
    project.sql("""
        create table seen (lock_timeout text);
        create function note() returns trigger language plpgsql as $$ begin
            insert into seen select current_setting('lock_timeout'); return null;
        end $$;
        create trigger note after insert on t execute function note()""")

    assert restore(project)["rows_restored"] == 10
    assert project.rows("select distinct * from seen") == [("100ms",)]
