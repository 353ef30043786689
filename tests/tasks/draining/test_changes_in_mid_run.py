"""The table changes between one range and the next."""

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker

PARTITIONED = """
    create table t (id int, at timestamptz) partition by range (at);
    create table t2020 partition of t for values from ('2020-01-01Z') to ('2021-01-01Z');
    create table t2021 partition of t for values from ('2021-01-01Z') to ('2022-01-01Z');
    insert into t values (1, '2020-06-01Z'), (2, '2021-06-01Z')"""


def begin(project, **policy):
    """Starts a run, and works on its first range."""
    project.policy(batch_rows=200, **policy)
    project.do("start", name="p")
    assert Worker(project.db, WorkerContext()).work_on_next()
    assert project.receipt()["state"] in ("running", "draining")


@pytest.mark.parametrize("walk", ["pages", "key"])
@pytest.mark.parametrize("rewrite", ["vacuum full t", "cluster t using t_pkey"])
@pytest.mark.slow
def test_a_rewritten_table_is_planned_again(project, walk, rewrite):
    project.table(expired=4000, live=1000)
    begin(project, walk=walk)

    project.admin.execute(rewrite)
    receipt = project.run(workers=3)

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 4000)
    assert project.rows("select min(id), count(*) from t") == [(4001, 1000)]
    assert len(receipt["tables"]) == 2


@pytest.mark.parametrize(
    "change",
    [
        "alter table t rename to old; create table t as table old",
        "alter table t rename at to was; alter table t add at timestamptz default '2000-01-01Z'",
        "alter table t alter at type timestamp",
        "alter table t rename id to was; alter table t add id int not null default 0",
    ],
)
def test_a_name_that_comes_to_mean_something_else_fails_the_run(project, change):
    project.table(expired=4000, live=1000)
    begin(project)
    project.sql(change)
    before = project.value("select count(*) from t")

    receipt = project.run()

    assert receipt["state"] == "failed"
    assert "no longer the one" in receipt["reason"]
    assert project.value("select count(*) from t") == before


@pytest.mark.parametrize("partitions", ["rows", "drop"])
def test_a_partition_that_was_detached_keeps_its_rows(project, partitions):
    project.sql(PARTITIONED)
    begin(project, partitions=partitions)

    project.sql("alter table t detach partition t2021")

    assert project.run()["state"] == "complete"
    assert project.value("select count(*) from t2021") == 1


def test_a_partition_that_was_renamed_is_still_drained(project):
    project.sql(PARTITIONED)
    begin(project)

    project.sql("alter table t2021 rename to other; create table t2021 as table other")

    assert project.run()["rows_deleted"] == 2
    assert project.value("select count(*) from t2021") == 1


def test_a_partition_whose_bound_has_grown_is_not_dropped(project):
    project.sql(PARTITIONED)
    begin(project, partitions="drop")
    project.sql("""
        alter table t detach partition t2021;
        alter table t attach partition t2021 for values from ('2021-01-01Z') to (maxvalue);
        insert into t values (3, now())""")

    receipt = project.run()

    assert receipt["state"] == "stalled"
    assert project.value("select count(*) from t where id = 3") == 1


def test_a_trigger_added_to_the_parent_fires_from_then_on(project):
    project.sql(PARTITIONED)
    begin(project)
    project.sql("""
        create table archive (like t);
        create function keep() returns trigger language plpgsql as
            $$ begin insert into archive table gone; return null; end $$;
        create trigger keep after delete on t referencing old table as gone execute function keep()
    """)

    project.run()

    assert project.rows("select id from archive") == [(2,)]


def test_a_cascade_into_the_table_that_was_added_since_planning_fails_the_run(project):
    project.table(expired=4000, live=1000)
    begin(project)
    project.sql("""
        alter table t add parent int references t on delete cascade;
        update t set parent = 4000 where id > 4000""")

    receipt = project.run()

    assert receipt["state"] == "failed"
    assert "allow_self_cascade" in receipt["reason"]
    assert project.value("select count(*) from t where id > 4000") == 1000


@pytest.mark.slow
def test_batches_shrink_until_slow_rows_fit_the_timeout(project):
    project.table(expired=60, live=0)
    project.sql("""
        create function slow() returns trigger language plpgsql as
            $$ begin perform pg_sleep(0.02); return old; end $$;
        create trigger slow after delete on t for each row execute function slow()""")
    project.policy(database={"statement_timeout": "500 ms"})

    receipt = project.run()

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", 60)
    assert project.value("select sum(attempts) from pgdrain.ranges") == 0


@pytest.mark.slow
def test_a_lock_on_a_table_that_where_reads_costs_no_attempt(project):
    project.table(expired=4000, live=0)
    project.sql("create table holds (id int)")
    begin(project, where="id not in (select id from holds)", max_attempts=1)
    migration = project.connect()
    migration.execute("lock table holds")

    assert Worker(project.db, WorkerContext()).work_on_next()
    assert "`where` reads" in project.receipt()["waiting_on"]

    migration.rollback()
    assert project.run()["rows_deleted"] == 4000
