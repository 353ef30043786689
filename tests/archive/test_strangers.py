"""A restore gives no row another's children or links, and leaves none of its own behind."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from pgdrain.archive import manifest
from tests.archive.folders import archive, contents, counts, manifest_of, opened, refusal, restore
from tests.families.support import THREE, ids
from tests.support.command import call
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

INVOICES = f"""{THREE}
    create table invoices (id int primary key, buyer int references t,
                           clerk int references t on delete set null);
    insert into invoices values (1, 1, 1), (2, 1, 2), (3, 2, 3)"""


def test_links_come_back_unless_they_were_set_again(project):
    project.sql(INVOICES)
    archive(project, unlink=["invoices.buyer"])
    project.sql("update invoices set buyer = 3 where id = 2")

    told = restore(project)["restore"]

    assert project.rows("table invoices order by id") == [(1, 1, 1), (2, 3, 2), (3, 2, 3)]
    assert (told["links"], told["links_left_out"]) == (
        {"public.invoices": 4},
        {"public.invoices": 1},
    )


def test_a_row_that_took_the_key_gets_no_link_and_a_key_brings_only_its_own(project):
    project.sql(INVOICES)
    archive(project, unlink=["invoices.buyer"])
    project.sql("insert into t values (1, now())")

    restore(project, "p", "--key", 2)
    assert project.rows("table invoices order by id") == [(1, None, None), (2, None, 2), (3, 2, 3)]

    assert restore(project, exits=1)["rows_blocked"] == 1
    assert project.value("select count(*) from invoices where 1 in (buyer, clerk)") == 0


def test_a_scrub_is_undone_for_each_value_that_was_not_set_again(project):
    project.sql(
        f"{THREE} alter table t add ip inet default '192.0.2.1', add agent text default 'old'"
    )
    scrub = ["ip", {"column": "agent", "value": "unknown"}]
    folder = archive(project, scrub=scrub, archive_keep="1 day")
    project.sql("update t set agent = 'new' where id = 2")

    assert counts(restore(project, "p", "--into", "look")) == (2, 0)
    assert counts(restore(project)) == (2, 0)

    rows = project.rows("select host(ip), agent from t order by id")
    assert rows == [("192.0.2.1", "old"), ("192.0.2.1", "new"), ("192.0.2.1", "old")]
    assert project.value('select min("agent (after)") from look.t_scrubbed') == "unknown"
    (table,) = manifest_of(folder)["tables"]
    assert [column["name"] for column in table["columns"]] == ["id", "at", "ip", "agent"]


@pytest.mark.parametrize("is_in_the_history", [True, False])
def test_joined_children_go_to_no_stranger_once_the_policy_is_gone(project, is_in_the_history):
    project.sql(f"{THREE} create table notes (id int, owner int); insert into notes values (1, 1)")
    folder = archive(project, children=[{"table": "notes", "on": "notes.owner = t.id"}])
    project.sql("insert into t values (1, now())")
    project.apply()
    if not is_in_the_history:
        project.sql("drop schema pgdrain cascade")

    assert restore(project, "--from", folder, exits=1)["rows_restored"] == 1
    assert project.rows("table notes") == []


def test_into_keeps_the_same_key_of_two_tenants_apart(project):
    for name in "ab":
        project.sql(
            f"create schema s_{name}; set search_path = s_{name}; {THREE} reset search_path"
        )
    archive(project, schemas="s_*")

    for name in "ab":
        found = restore(project, "p", "--key", 1, "--into", "look", "--schema", f"s_{name}")
        assert counts(found) == (1, 0)

    assert (ids(project, "look.t"), ids(project, 'look."s_b.t"')) == ([1], [1])


def test_into_beside_the_id_of_a_restore_writes_no_live_table(project):
    project.sql(THREE)
    archive(project)
    run_id = restore(project)["run_id"]
    project.sql("delete from t")

    restore(project, run_id, "--into", "look")

    assert (ids(project), ids(project, "look.t")) == ([], [1, 2])


def test_twice_adds_nothing_after_the_table_is_rebuilt(project):
    project.sql(f"{THREE} alter table t drop constraint t_pkey")
    archive(project)
    restore(project)
    project.sql("create table u as table t; drop table t; alter table u rename to t")

    assert counts(restore(project)) == (0, 2)


@pytest.mark.parametrize("more", [[], ["--key", 1]], ids=["whole", "key"])
def test_a_family_that_went_over_two_runs_comes_back_whole(project, more):
    project.sql(f"""{THREE} delete from t where id = 2;
        create table lines (t_id int references t, n int);
        insert into lines select 1, g from generate_series(1, 40) g;
        create function stop() returns trigger language plpgsql as $$ begin
            if (select count(*) from lines) < 20 then raise 'Not yet.'; end if; return null; end $$;
        create trigger stop after delete on lines execute function stop()""")
    before = contents(project, "t", "lines")
    archive(project, children=["lines"], split_families=True, batch_rows=10)
    assert 0 < project.value("select count(*) from lines") < 40
    project.sql("drop function stop cascade")
    assert project.run()["rows_deleted"] == 1

    restore(project, "p", *more)

    assert contents(project, "t", "lines") == before


def test_a_key_gets_no_children_of_an_earlier_row_that_had_it(project):
    project.sql(f"""{THREE} create table lines (t_id int references t, n int);
        insert into lines select 1, g from generate_series(1, 25) g""")
    archive(project, children=["lines"], split_families=True, batch_rows=10)
    project.sql("insert into t values (1, '2021-01-01Z'); insert into lines values (1, 99)")
    project.run()

    restore(project, "p", "--key", 1, "--key", 2)

    assert (ids(project), project.rows("table lines")) == ([1, 2, 3], [(1, 99)])


def test_a_family_of_more_columns_than_one_select_has_comes_back(project):
    tables, columns = ["a", "b", "c"], ", ".join(f"c{n} bool default true" for n in range(600))
    project.sql(THREE)
    for name in tables:
        project.sql(
            f"create table {name} (id int references t, {columns}); insert into {name} values (1)"
        )
    before = contents(project, *tables)

    archive(project, children=tables)
    restore(project)

    assert contents(project, *tables) == before


def test_tenants_with_types_of_their_own_list_their_columns_once(project):
    for name in ("s1", "s2", '"S 3"'):
        project.sql(f"""create schema {name}; set search_path = {name}; {THREE}
            create type state as enum ('a'); alter table t add state state; reset search_path""")
    folder = archive(project, schemas=["s*", "S*"])

    assert sorted(len(one["columns"]) for one in manifest_of(folder)["tables"]) == [0, 0, 3]
    assert counts(restore(project)) == (6, 0)


def test_a_run_stops_before_its_manifest_is_too_large_to_read(project, monkeypatch):
    monkeypatch.setattr(manifest, "FULL_BYTES", 1000)
    project.table(expired=3000, live=0)
    project.sql("alter table t add pad text; update t set pad = md5(id::text) || md5((-id)::text)")
    opened(project, {"max_spool": "64 kB"}, batch_rows=50)

    stopped = project.run(workers=1)

    assert (stopped["state"], "Start a new run" in stopped["reason"]) == ("failed", True)
    assert counts(restore(project)) == (stopped["rows_deleted"], 0)
    assert len(ids(project)) == 3000


def test_a_byte_that_cannot_be_archived_blocks_only_its_row(project):
    name = f"{project.database}_ascii"
    project.admin.execute(
        f"create database {name} owner app encoding sql_ascii locale 'C' template template0"
    )
    dsn = project.postgres.dsn(name, "app")
    script = rf"{THREE} alter table t add name text; update t set name = E'\xfc' where id = 1"
    subprocess.run([project.postgres.program("psql"), "-qc", script, dsn], check=True)
    project.policy(archive="archive", enabled=False)
    project.configure(
        policies={"p": {"table": "t", "column": "at", "keep": "30 days", "archive": "archive"}}
    )

    call(project, "apply", "--dsn", dsn)
    done = call(project, "run", "p", "--dsn", dsn)

    project.admin.execute(f"drop database {name} with (force)")
    assert "deleted   1 row" in done.stdout and "blocked   1 row" in done.stdout


def test_a_link_goes_to_no_inheriting_table_with_the_same_key(project):
    project.sql(f"""{INVOICES};
        create table drafts (primary key (id)) inherits (invoices);
        insert into drafts values (1)""")
    before = contents(project, "only invoices", "drafts")
    archive(project, unlink=["invoices.buyer"])

    restore(project)

    assert contents(project, "only invoices", "drafts") == before


def test_a_scrubbed_value_goes_to_no_later_row_with_the_same_key(project):
    project.sql(f"{THREE} alter table t add phone text default 'old'")
    archive(project, scrub=["phone"], archive_keep="1 day")
    project.sql("delete from t where id = 1; insert into t values (1, now(), null)")

    assert [row["key"] for row in restore(project, exits=1)["blocked"]] == [{"id": "1"}]
    assert project.rows("select phone from t order by id") == [(None,), ("old",), ("old",)]


def test_a_key_cannot_be_skipped(project):
    project.sql(THREE)
    archive(project)

    assert "tells whose row it is" in refusal(project, "restore", "p", "--skip", "t.id")


def test_a_link_is_not_blocked_if_an_earlier_batch_brings_its_row_back(project):
    """Two workers can archive a row and its link at once, which makes an archive like this."""
    project.sql("""
        create table t (id int primary key, at timestamptz,
                        boss int references t on delete set null);
        create index on t (at); create index on t (boss);
        insert into t values (1, '2020-01-01Z', 2), (2, '2020-01-02Z', null)""")
    before = contents(project)
    with project.connect() as application:
        application.execute("select from t where id = 2 for update")
        folder = opened(project, batch_rows=1)
        with ThreadPoolExecutor() as pool:
            run = pool.submit(project.run, workers=1)
            wait_until(lambda: ids(project) == [2])
            application.execute("insert into t values (1, now(), 2)")
            application.commit()
            assert run.result()["rows_deleted"] == 2
    assert any(table["changed"] for table in manifest_of(folder)["tables"])
    project.sql("delete from t")

    assert restore(project)["rows_blocked"] == 0
    assert contents(project) == before


def test_a_split_family_may_have_any_column_names_and_values(project):
    project.sql(r"""
        create domain name_of as text not null;
        create table t (id int primary key, at timestamptz, label text, run_id int,
                        who name_of default 'a', body json default '{"a": "\u0000"}');
        create table parts (id int primary key, t_id int references t);
        insert into t values (1, '2020-01-01Z'), (2, '2020-01-01Z');
        insert into parts select g, 1 from generate_series(1, 30) g""")
    before = contents(project, "parts")
    archive(project, children=["parts"], split_families=True, batch_rows=5)

    restore(project, "p", "--key", 1)

    assert (ids(project), contents(project, "parts")) == ([1], before)


def test_a_live_row_with_the_key_stays_and_blocks_only_what_depends_on_the_old_one(project):
    project.sql(f"""{THREE}
        alter table t add code text unique; insert into t values (4, '2020-01-01Z', 'x');
        create table parts (t_id int references t); insert into parts values (2)""")
    archive(project, children=["parts"])
    project.sql("insert into t values (1, now(), null), (2, now(), null), (5, now(), 'x')")

    receipt = restore(project, exits=1)

    assert sorted(row["key"]["id"] for row in receipt["blocked"]) == ["2", "4"]
    assert receipt["restore"]["why_left_out"] == {"replaced": 1, "under_blocked": 1}
    assert restore(project, "p", "--key", 1, exits=1)["rows_blocked"] == 1
