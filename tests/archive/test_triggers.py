"""Triggers run in a restore, and yet each row ends as it was archived, or is blocked."""

import pytest

from pgdrain.tasks.restore import loader, ranges
from tests.archive.folders import archive, contents, counts, restore
from tests.families.support import THREE, ids
from tests.support.command import call

pytestmark = pytest.mark.slow

STAMPED = f"{THREE} alter table t add updated_at timestamptz default '2019-01-01Z'"


def trigger(project, when, body, table="t", name="act"):
    project.sql(f"""
        create function {name}() returns trigger language plpgsql as $$ begin {body}; end $$;
        create trigger {name} {when} on {table} for each row execute function {name}()""")


def reasons(receipt):
    return {tuple(row["key"].values()): row["reason"] for row in receipt["blocked"]}


def test_a_row_that_a_trigger_drops_or_rejects_blocks_only_itself(project):
    project.table(expired=300, live=0)
    archive(project)
    trigger(
        project,
        "before insert",
        """if new.id = 7 then return null; end if;
           if new.id in (100, 299) then raise 'Too old.' using errcode = 'U0001'; end if;
           return new""",
    )

    receipt = restore(project, exits=1)

    assert {key: why[:8] for key, why in reasons(receipt).items()} == {
        ("7",): "A trigge",
        ("100",): "Too old.",
        ("299",): "Too old.",
    }
    assert (receipt["rows_restored"], len(ids(project))) == (297, 297)


def test_rows_that_must_wait_for_a_later_transaction_are_not_staged(project, monkeypatch):
    project.table(expired=200, live=0)
    archive(project, batch_rows=10)
    trigger(project, "before insert", "return new")
    # Each transaction puts back 3 rows, and time alone would let a batch grow for ever.
    limits = {"FIRST_ROWS_UNDER_TRIGGERS": 3, "FASTEST_GROWTH": 1, "TARGET_SECONDS": 3600}
    for name, value in (limits | {"FIRST_BYTES": 1}).items():
        monkeypatch.setattr(ranges, f"_{name}", value)
    staged, stage = [], loader.Stage

    def counted(tx, place, rows, fit):
        staged.append(len(rows.lines))
        return stage(tx, place, rows, fit)

    monkeypatch.setattr(loader, "Stage", counted)

    assert restore(project)["rows_restored"] == 200
    assert 6 < max(staged) <= 10


@pytest.mark.parametrize("cure", ["skip", "grant"])
def test_a_stamp_that_no_update_can_mend_is_blocked_until_its_cure(project, cure):
    project.sql(STAMPED)
    before = contents(project)
    archive(project)
    trigger(project, "before insert or update", "new.updated_at = now(); return new")

    (why,) = set(reasons(restore(project, exits=1)).values())

    assert ids(project) == [3]
    if cure == "skip":
        assert "--skip t.updated_at" in why
        assert counts(restore(project, "p", "--skip", "t.updated_at")) == (2, 0)
        return
    if project.postgres.version < 15:
        pytest.skip("A parameter can be granted from PostgreSQL 15 on.")
    project.admin.execute(why.partition("run: ")[2])
    try:
        assert counts(restore(project)) == (2, 0)
    finally:
        project.admin.execute("revoke set on parameter session_replication_role from app")
    assert contents(project) == before


def test_a_repair_that_the_role_may_not_make_stops_with_its_grant(project):
    project.sql(STAMPED)
    archive(project)
    trigger(project, "before insert", "new.updated_at = now(); return new")
    project.sql("revoke update on t from app")

    stalled = restore(project, exits=1)

    project.admin.execute(stalled["last_error"].partition("run: ")[2])
    assert counts(restore(project)) == (2, 0)


def test_a_row_that_a_trigger_points_at_a_restored_one_is_not_taken_for_a_made_one(project):
    project.sql(f"""{THREE}
        create table latest (slot int primary key, t_id int not null references t);
        insert into latest values (1, 3)""")
    archive(project)
    trigger(
        project,
        "after insert",
        """insert into latest values (1, new.id) on conflict (slot) do update set t_id = new.id;
           return null""",
    )

    restore(project)

    assert project.rows("select slot from latest") == [(1,)]


def test_a_trigger_changes_no_exempt_row(project):
    project.sql(f"""{THREE}
        create table totals (id int primary key, n int);
        insert into totals values (1, 0), (2, 0)""")
    archive(project)
    trigger(project, "after insert", "update totals set n = n + 1 where id = new.id; return null")
    assert call(project, "exempt", "add", "totals", "id", 1, "--reason", "Case").returncode == 0

    found = reasons(restore(project, exits=1))

    assert list(found) == [("1",)] and "exempt row of public.totals" in found["1",]
    assert project.rows("table totals order by id") == [(1, 0), (2, 1)]


def test_each_tenants_trigger_sees_that_tenants_tables(project):
    project.sql("create table trail (op text)")
    for name in ("s1", "s2"):
        project.sql(f"""
            create schema {name}; set search_path = {name}; {THREE} create table trail (op text);
            set search_path = public""")
        trigger(
            project, "after insert", "insert into trail values (1); return null", f"{name}.t", name
        )
    archive(project, schemas="s*")

    restore(project)

    found = [project.value(f"select count(*) from {name}.trail") for name in ("public", "s1", "s2")]
    assert found == [0, 2, 2]


def test_many_rows_with_one_cause_block_no_others(project):
    project.table(expired=3000, live=0)
    project.sql("""
        create table people (id int primary key); insert into people select generate_series(0, 9);
        alter table t add person int references people, add note text;
        update t set person = id % 10, note = case when id % 10 <> 1 then 'a' end""")
    archive(project)
    project.sql("""
        delete from people where id = 0;
        alter table t alter note set not null, add check (person <> 2)""")

    receipt = restore(project, exits=1)

    assert (receipt["rows_restored"], receipt["rows_blocked"]) == (2100, 900)
    assert {row["error_class"] for row in receipt["blocked"]} == {"23502", "23503", "23514"}
    assert project.value("select min(person) from t") == 3


def test_a_blocked_row_of_a_tree_keeps_only_its_descendants_away(project):
    project.table(expired=30, live=0)
    project.sql("""
        alter table t add up int references t, add mail text;
        update t set up = case when id < 30 then id + 1 end, mail = 'm' || id;
        create unique index on t (upper(mail))""")
    archive(project)
    project.sql("insert into t values (99, now(), null, 'M10')")

    assert restore(project, exits=1)["rows_blocked"] == 10
    assert ids(project) == [*range(11, 31), 99]


@pytest.mark.parametrize(
    ("when", "body"),
    [
        ("after insert", "update t set n = n + 1 where id = new.other; return null"),
        ("before insert", "update t set n = 1 where id % 50 = new.id % 50 and n = 0; return new"),
    ],
    ids=["replies", "latest"],
)
def test_what_a_trigger_does_to_rows_of_other_batches_is_undone_without_a_key(project, when, body):
    project.sql("create table t (id int primary key, at timestamptz, other int, n int default 0)")
    trigger(project, when, body)
    project.sql("insert into t select g, '2020-01-01Z', g - 300 from generate_series(1, 600) g")
    before = contents(project)
    archive(project, batch_rows=100)

    assert counts(restore(project)) == (600, 0)
    assert contents(project) == before


def test_a_child_that_a_trigger_moves_from_a_live_table_is_kept(project):
    project.sql(f"""{THREE}
        create table notes (id serial primary key, t_id int references t, body text);
        create table pending (t_id int, body text)""")
    archive(project, children=["notes"])
    project.sql("insert into pending values (1, 'live')")
    trigger(
        project,
        "after insert",
        """with moved as (delete from pending where t_id = new.id returning *)
           insert into notes (t_id, body) table moved; return null""",
    )

    restore(project)

    assert project.rows("select t_id, body from notes") == [(1, "live")]


def test_rules_that_do_more_let_rows_and_links_back(project):
    project.sql(f"""{THREE}
        create table log (id int);
        create table invoices (id int primary key, t_id int references t on delete set null);
        insert into invoices values (1, 1);
        create rule a as on insert to t do also insert into log values (new.id);
        create rule b as on update to invoices do also insert into log values (new.id)""")
    before = contents(project, "t", "invoices")
    archive(project)

    restore(project)

    assert contents(project, "t", "invoices") == before


def test_a_scrub_whose_value_a_trigger_alters_is_not_made(project):
    project.sql(f"{THREE} alter table t add name text default 'Old'")
    trigger(project, "before update", "new.name = lower(new.name); return new")
    project.policy(
        scrub=[{"column": "name", "value": "GONE"}], archive="archive", archive_keep="1 day"
    )

    assert project.run()["rows_blocked"] == 2
    assert project.rows("select distinct name from t") == [("Old",)]


def test_a_row_without_a_key_is_found_again_although_the_run_stamped_it(project):
    project.sql(f"""{THREE}
        create table visits (t_id int references t on delete set null, n int, seen timestamptz);
        insert into visits values (1, 10), (2, 20)""")
    trigger(project, "before update", "new.seen = now(); return new", "visits")
    archive(project)

    restore(project)

    assert project.rows("select t_id, n from visits order by n") == [(1, 10), (2, 20)]
