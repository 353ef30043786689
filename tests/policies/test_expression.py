"""A row's time as an `expression`, `column_unit = "ns"`, and the settings that SQL can read."""

import pytest

from tests.families.support import WALKS, exempt, ids, outcome
from tests.policies.support import apply, codes, notice, plan, policy, refusal, run
from tests.support import faults
from tests.support.command import call
from tests.support.waiting import wait_until

CUTOFF = "2025-06-01T00:00:00Z"
TASKS = """
    create table t (id int primary key, opened timestamptz, closed timestamptz);
    insert into t
    select g, case when g % 5 > 0 then '2020-01-01Z'::timestamptz + g * interval '1 s' end,
           case when g % 2 = 0 then now() end
    from generate_series(1, 3000) g;"""
LAST_SEEN = "coalesce(closed, opened)"
DOCUMENTS = """
    create table t (id int primary key, kind text, doc jsonb);
    insert into t select g, 'event', jsonb_build_object(
        'at', case when g % 100 = 0 then 'one day' when g > 900 then now()::text
                   else '2020-01-01' end)
    from generate_series(1, 1000) g;"""
IN_JSON = "(doc ->> 'at')::timestamptz"


@pytest.mark.parametrize("walk", WALKS)
def test_each_walk_takes_the_rows_whose_expression_is_old(project, walk):
    project.sql(f"{TASKS} create index on t (({LAST_SEEN}) desc)")

    receipt = run(
        project, expression="COALESCE( t.closed,t.opened ) -- a note", walk=walk, batch_rows=99
    )

    assert outcome(receipt) == ("complete", 1200, 0)
    assert [table["walk"] for table in receipt["tables"]] == [walk]
    assert ids(project) == [n for n in range(1, 3001) if n % 2 == 0 or n % 5 == 0]


def test_the_index_that_plan_prints_is_then_used(project):
    project.sql(f"{TASKS} update t set closed = now() where id > 20; create index on t (opened)")
    before = plan(project, expression=LAST_SEEN)
    assert before["walk"] == "pages"

    project.admin.execute(notice(before, "no_expiry_index")["sql"])

    after = plan(project, expression=LAST_SEEN)
    assert (after["walk"], after["notices"]) == ("expiry", [])


def test_an_index_on_another_expression_is_not_taken_for_its_own(project):
    project.sql(f"{TASKS} create index on t (coalesce(opened, closed))")

    assert refusal(project, expression=LAST_SEEN, walk="expiry").code == "bad_walk"


@pytest.mark.parametrize(
    "text",
    [
        "opened) < now() or true or (opened",
        "opened] is null or array[opened",
        "opened; delete from t",
        "opened, closed",
        "opened /* never closed",
        "max(opened)",
        "generate_series(opened, closed, '1 day')",
        "id > 0",
        "id::text",
        "id",
        "'2020-01-01Z'::timestamptz",
        "(select min(opened) from t)",
        "$1",
        "no_such_column",
    ],
)
def test_what_is_not_one_time_of_the_row_is_refused(project, text):
    project.sql(TASKS)

    found = refusal(project, expression=text)

    assert (found.code, "expression: " in found.text) == ("bad_expression", True)


@pytest.mark.parametrize("walk", ["key", "pages"])
@pytest.mark.parametrize("has_key", [True, False])
def test_a_row_whose_expression_fails_blocks_only_itself(project, walk, has_key):
    project.sql(DOCUMENTS + ("" if has_key else "alter table t drop constraint t_pkey"))

    receipt = run(project, expression=IN_JSON, walk=walk if has_key else "pages")

    assert outcome(receipt) == ("complete", 891, 10)
    assert ids(project) == [n for n in range(1, 1001) if n % 100 == 0 or n > 900]
    assert all("one day" in row["reason"] for row in receipt["blocked"])


def test_a_failing_row_is_not_blocked_if_it_would_stay_anyway(project):
    project.sql(f"{DOCUMENTS} update t set kind = 'note' where id in (100, 200)")
    keys = {"expression": IN_JSON, "where": "kind = 'event'"}
    apply(project, **keys)
    exempt(project, "t", "id", 300)

    warning = notice(plan(project, **keys), "expression_fails")

    assert "about 7 of the rows" in warning["text"]
    assert "one day" in warning["text"]
    assert outcome(project.run(approve=True)) == ("complete", 891, 7)


def test_a_table_whose_only_row_fails_still_lists_it(project):
    project.sql(f"{DOCUMENTS} delete from t where id <> 100")

    assert outcome(run(project, expression=IN_JSON)) == ("complete", 0, 1)


def test_a_lookup_that_finds_two_rows_blocks_the_row(project):
    project.sql("""
        create table t (id int primary key, tenant int, at timestamptz);
        create table terms (tenant int, keep interval);
        insert into t select g, g, '2020-01-01Z' from generate_series(1, 4) g;
        insert into terms values (1, '1 day'), (2, '1 day'), (2, '99 years'), (3, '99 years')""")

    receipt = run(project, expression="at + (select keep from terms where tenant = t.tenant)")

    assert outcome(receipt) == ("complete", 1, 1)
    assert ids(project) == [2, 3, 4]


def test_plan_shows_the_time_that_each_of_a_few_rows_gives(project):
    project.sql("""
        create table t (id bigint primary key);
        insert into t values (1577836800000 << 8), (4102444800000 << 8), (0)""")
    project.configure(policies={"p": policy(expression="id >> 8", column_unit="ms")})

    said = " ".join(call(project, "plan").stdout.split())

    assert "1577836800000 is 2020-01-01 00:00:00+00, before the cutoff" in said
    assert "4102444800000 is 2100-01-01 00:00:00+00, stays" in said
    assert "id=0: 0 is 1970-01-01 00:00:00+00, stays" in said


@pytest.mark.parametrize("keys", [{"where": "id <> 2"}, {"keep_last": 1}])
def test_an_old_example_that_the_policy_keeps_is_shown_to_stay(project, keys):
    project.sql("""
        create table t (id int primary key, at date);
        insert into t values (1, '2020-01-01'), (2, '2020-01-02')""")
    project.configure(policies={"p": policy(expression="at + 1", **keys)})

    said = call(project, "plan").stdout

    assert "id=1: 2020-01-02, before the cutoff" in said
    assert "id=2: 2020-01-03, stays although it is old" in said


def test_the_guards_for_numbers_apply(project):
    project.sql(
        "create table t as select 1577836800::bigint + g as n from generate_series(1, 50) g"
    )

    assert "before 1980" in refusal(project, expression="n + 0", column_unit="ms").text
    assert "years ahead" in refusal(project, expression="n * 1000", column_unit="s").text


@pytest.mark.parametrize("kind", ["bigint", "numeric"])
def test_nanoseconds_are_cut_at_the_nanosecond(project, kind):
    project.sql(f"""
        create table t (id int, at {kind});
        insert into t values (1, 1748736000000000000 - 1), (2, 1748736000000000000), (3, 0)""")
    apply(project, column_unit="ns")

    assert project.run(cutoff=CUTOFF)["rows_deleted"] == 1
    assert ids(project) == [2, 3]
    assert run(project, column_unit="ns", keep="900 years")["state"] == "complete"
    assert apply(project, column_unit="ns", keep="900 years")["changed"] == []


def test_a_run_fails_if_its_expression_comes_to_give_another_type(project):
    project.sql(TASKS)
    apply(project, expression="opened")
    project.do("start", name="p")
    project.sql("alter table t alter opened type timestamp")

    assert project.run()["reason_code"] == "table_changed"
    assert len(ids(project)) == 3000


def test_where_and_expression_read_the_runs_own_cutoff_and_slot(project):
    project.sql("""
        create table t (id int, at timestamptz, seen timestamptz);
        insert into t values (1, '2020-01-01Z', '2025-05-31Z'), (2, '2020-01-01Z', '2025-06-01Z'),
                             (3, null, '2020-01-01Z')""")
    where = "seen < current_setting('pgdrain.cutoff')::timestamptz"
    applied = apply(
        project,
        where=where,
        expression="coalesce(at, current_setting('pgdrain.slot')::timestamptz)",
    )
    slot = project.do("start", name="p", cutoff=CUTOFF)["slot"]
    project.sql("""
        create table noted (slot timestamptz);
        create function note() returns trigger language plpgsql as $$ begin
            insert into noted values (current_setting('pgdrain.slot')::timestamptz); return null;
        end $$;
        create trigger note after delete on t for each row execute function note()""")

    assert project.run()["rows_deleted"] == 1
    assert ids(project) == [2, 3]
    assert project.value("select slot = %s from noted", slot)
    assert "where_reads_clock" not in codes(applied)


THREADS = """
    create table t (id int primary key, at timestamptz);
    create table posts (t_id int references t on delete cascade, at timestamptz);
    insert into t values (1, '2020-01-01Z'), (2, '2020-01-01Z'); insert into posts table t"""
LAST_POST = "(select max(at) from posts where t_id = t.id)"


@pytest.mark.parametrize(
    "keys",
    [{"expression": LAST_POST}, {"where": f"{LAST_POST} < '2021-01-01Z'"}],
    ids=["expression", "where"],
)
def test_a_child_that_arrives_under_the_delete_keeps_its_parent(project, keys):
    project.sql(THREADS)
    apply(project, **keys)
    application = project.connect()
    application.execute("insert into posts values (1, now())")

    with faults.meanwhile(project.run) as receipt:
        wait_until(lambda: faults.waiting_for_a_lock(project))
        application.commit()

    assert outcome(receipt.result()) == ("complete", 1, 0)
    assert project.rows("select t_id from posts") == [(1,), (1,)]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"expression": LAST_POST, "children": ["posts"], "split_families": True}, "lose its time"),
        ({"expression": "coalesce(at, '2020-01-01')", "column_timezone": "Asia/Tokyo"}, "AT TIME"),
        ({"where": "at < current_setting('pgdrain.cutoff')"}, "::timestamptz"),
        ({"where": "at < current_setting('pgdrain.cutof')::date"}, '"pgdrain.cutof"'),
        ({"column": "coalesce(at, at)"}, "write `expression`"),
    ],
)
@pytest.mark.parametrize("is_partitioned", [False, True])
def test_a_likely_mistake_gets_its_own_cure(project, keys, words, is_partitioned):
    parts = "partition by list (id); create table t0 partition of t default"
    project.sql(THREADS.replace(";", f" {parts * is_partitioned};", 1))

    assert words in refusal(project, **keys).text
