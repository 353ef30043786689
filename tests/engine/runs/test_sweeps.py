"""Another policy's deletes can move rows behind a walk. The run must still find them."""

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

ROWS = 3000
WAYS_TO_MOVE = {
    "foreign key": "alter table t add foreign key (owner) references owners on delete set null",
    "trigger": """
        create function disown() returns trigger language plpgsql as
            $$ begin update t set owner = null where owner = old.id; return null; end $$;
        create trigger disown after delete on owners for each row execute function disown()""",
    "cascade, then foreign key": """
        create table between_them (id int primary key references owners on delete cascade);
        insert into between_them select id from owners;
        alter table t add foreign key (owner) references between_them on delete set null""",
}


def drain_half_then_the_owners(project, link):
    project.sql(f"""
        create table owners as select 1 as id, '2020-01-01Z'::timestamptz as at;
        alter table owners add primary key (id);
        create table t as
            select g as id, 1 as owner, '2020-01-01Z'::timestamptz as at
            from generate_series(1, {ROWS}) g;
        {link}""")
    p = POLICY | {"walk": "pages", "batch_rows": 100}
    project.apply(policies={"p": p, "owners": POLICY | {"table": "owners"}})
    run_id = project.do("start", name="p")["run_id"]
    while project.receipt()["rows_deleted"] < ROWS / 2:
        assert Worker(project.db, WorkerContext(only_run=run_id)).work_on_next()
    project.admin.execute("vacuum t")  # Updated rows now find room behind the walk.
    assert project.run("owners")["rows_deleted"] == 1
    return project.run()


def sweeps(project):
    return project.value("select max(sweep) from pgdrain.ranges")


@pytest.mark.parametrize("way", WAYS_TO_MOVE)
def test_rows_that_another_policy_moved_behind_the_walk_are_found(project, way):
    receipt = drain_half_then_the_owners(project, WAYS_TO_MOVE[way])

    assert (receipt["state"], receipt["rows_deleted"]) == ("complete", ROWS)
    assert project.value("select count(*) from t") == 0
    assert project.value("select sum(rows_deleted) from pgdrain.ranges where sweep = 1") > 0


def test_a_table_that_nothing_can_move_is_walked_once(project):
    receipt = drain_half_then_the_owners(project, link="select")

    assert (receipt["rows_deleted"], sweeps(project)) == (ROWS, 0)


def test_a_policy_that_ran_before_the_run_began_costs_no_sweep(project):
    drain_half_then_the_owners(project, WAYS_TO_MOVE["foreign key"])
    project.sql(
        "insert into t values (1, null, '2020-01-01Z'); delete from pgdrain.ranges where run_id = 1"
    )
    project.travel("1 minute")

    assert (project.run()["rows_deleted"], sweeps(project)) == (1, 0)


def test_a_run_that_waits_for_a_sweep_does_not_use_up_its_deadline(project):
    project.table(expired=100, live=10)
    project.sql("create table u as table t")
    project.apply(policies={"p": POLICY, "q": POLICY | {"table": "u", "deadline": "1 minute"}})
    project.do("start", name="p")
    project.do("start", name="q")
    project.sql("update pgdrain.runs set holds_back = '{q}' where name = 'p'")
    project.tick()
    assert "run 1 sweeps its table" in project.receipt("q")["waiting_on"]

    project.travel("2 minutes")
    project.tick()

    assert project.run("p")["state"] == project.run("q")["state"] == "complete"
    assert project.receipt("q")["run_id"] == 2
