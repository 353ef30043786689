"""What `plan` finds, chooses and says."""

import json

import pytest

from pgdrain.errors import Refused
from tests.support.command import call
from tests.support.project import POLICY


def plan(project, **keys):
    project.configure(policies={"p": POLICY | keys})
    return json.loads(call(project, "plan", "--json").stdout)["policies"][0]


def fill(project, expired, rows=100_000):
    project.sql(f"""
        create table t (id int primary key, at timestamptz);
        insert into t select g, case when {expired}
            then '2020-01-01Z'::timestamptz + g * interval '1 s' else now() end
        from generate_series(1, {rows}) g;
        create index on t (at)""")


@pytest.mark.parametrize(
    ("expired", "walk", "share"),
    [
        ("g <= 50000", "pages", 0.5),
        ("g % 2 = 0", "pages", 0.5),
        ("g % 100 = 0", "expiry", 0.01),
        ("g <= 20000", "expiry", 0.2),
    ],
)
def test_auto_takes_the_index_only_when_it_skips_most_of_the_table(project, expired, walk, share):
    fill(project, expired)

    found = plan(project)

    assert (found["walk"], found["share"]) == (walk, share)


@pytest.mark.unmigrated
def test_plan_changes_nothing_and_needs_no_apply(project):
    fill(project, "true", rows=100)

    assert plan(project)["estimated_rows"] == 100
    assert project.value("select count(*) from t") == 100
    assert project.value("select to_regnamespace('pgdrain') is null")


def test_the_sql_in_a_plan_runs_as_it_is_shown(project):
    fill(project, "g <= 60", rows=100)

    shown = plan(project, walk="pages", where="id > 10")["sql"]
    project.sql(f"prepare batch as {shown}; execute batch('(0,0)', '(1,0)')")

    assert project.value("select count(*) from t") == 50


@pytest.mark.parametrize("walk", ["pages", "key", "expiry"])
@pytest.mark.slow
def test_expired_rows_that_sit_together_are_shared_among_ranges(project, walk):
    fill(project, "g <= 10000")
    project.policy(walk=walk, batch_rows=5000)

    project.run()

    counts = [n for (n,) in project.rows("select rows_deleted from pgdrain.ranges")]
    assert sum(counts) == 10_000
    assert max(counts) <= 2500


def test_each_warning_comes_with_its_cure(project):
    project.sql("""
        create table t (id int primary key, at timestamptz);
        create table moves (id int primary key, t_id int references t on delete cascade);
        create table notes (move int references moves on delete cascade);
        create index on notes (move);
        create function f() returns trigger language plpgsql as 'begin return old; end';
        create trigger audit after delete on t for each row execute function f()""")

    found = plan(project, where="at < now()")

    said = "\n".join(found["warnings"])
    assert found["cascades"] == ["public.moves", "public.notes"]
    assert "CREATE INDEX CONCURRENTLY ON public.moves (t_id);" in said
    assert "ON public.notes" not in said
    assert 'CREATE INDEX CONCURRENTLY ON public.t ("at");' in said
    assert "trigger audit" in said
    assert "reads the clock" in said


@pytest.mark.parametrize(
    ("column", "value", "keys"),
    [("bigint", "253402300799", {"column_unit": "s"}), ("timestamptz", "'55000-01-01Z'", {})],
)
def test_values_that_all_lie_in_the_far_future_get_a_warning(project, column, value, keys):
    project.sql(f"create table t (at {column} primary key); insert into t values ({value})")

    assert "far future" in plan(project, **keys)["warnings"][0]


def test_a_sound_policy_gets_no_warning(project):
    fill(project, "g < 50", rows=100)

    assert plan(project, where="to_timestamp(id) is not null")["warnings"] == []


def test_a_partition_past_the_cutoff_is_never_touched(project):
    project.sql("""
        create table t (at timestamptz) partition by range (at);
        create table old partition of t for values from (minvalue) to ('2021-01-01Z');
        create table new partition of t for values from ('2100-01-01Z') to (maxvalue);
        insert into t values ('2020-01-01Z')""")
    project.connect().execute("lock table new")
    project.policy()

    assert project.run()["rows_deleted"] == 1


@pytest.mark.slow
def test_many_partitions_are_locked_a_few_at_a_time(project):
    project.sql("create table t (id int primary key, at timestamptz) partition by list (id)")
    for n in range(100):
        project.sql(f"create table t{n} partition of t for values in ({n})")
    project.sql("""
        insert into t select g, '2020-01-01Z' from generate_series(0, 99) g;
        create function count_locks() returns boolean language sql as $$
            select count(distinct relation) <= 2 * 20 from pg_locks
            where pid = pg_backend_pid() and relation::regclass::text ~ '^t[0-9]' $$""")

    project.policy(where="count_locks()")

    assert project.do("start", name="p")["estimated_rows"] == 100
    assert project.run()["rows_deleted"] == 100


@pytest.mark.slow
def test_approval_lasts_until_the_policy_changes(project):
    fill(project, "true", rows=12_000)
    refill = "insert into t select g, '2020-01-01Z' from generate_series(1, 12000) g"
    project.policy()
    assert project.run()["state"] == "held"
    project.do("approve", run="p")
    assert project.run()["rows_deleted"] == 12_000

    project.sql(refill)
    assert project.run()["state"] == "complete"

    project.sql(refill)
    project.policy(keep="29 days")
    assert project.run()["state"] == "held"


@pytest.mark.slow
def test_a_run_at_an_earlier_cutoff_does_not_lift_the_hold(project):
    fill(project, "true", rows=12_000)
    project.policy()

    assert project.run(cutoff="2020-01-01T00:00:10Z")["rows_deleted"] == 9
    assert project.run()["state"] == "held"


@pytest.mark.slow
def test_the_receipt_says_what_holds_vacuum_back(project):
    project.table(expired=5000, live=5000)
    project.policy()
    reader = project.connect()
    reader.execute("set transaction isolation level repeatable read; select from t")

    disk = project.run()["disk"]

    assert disk["reusable_bytes"] == pytest.approx(
        project.value("select pg_relation_size('t')") / 2, rel=0.1
    )
    assert [f"pid {reader.info.backend_pid}" in one for one in disk["vacuum_held_by"]] == [True]
    reader.rollback()
    assert project.receipt()["disk"]["vacuum_held_by"] == []


def test_a_not_null_that_is_not_valid_makes_no_key(project):
    if project.postgres.version < 18:
        pytest.skip("NOT NULL can be NOT VALID from PostgreSQL 18 on.")
    project.sql("""
        create table t (id int unique, at timestamptz);
        insert into t select nullif(g, 5), '2020-01-01Z' from generate_series(1, 900) g;
        alter table t add constraint later not null id not valid""")
    with pytest.raises(Refused, match="needs a primary key"):
        project.policy(walk="key")
    project.sql("""
        create function keep() returns trigger language plpgsql as $$ begin return old; end $$;
        create trigger keep before delete on t for each row execute function keep()""")
    project.policy(batch_rows=100)

    assert project.run()["rows_deleted"] == 900
