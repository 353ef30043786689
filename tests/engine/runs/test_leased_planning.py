"""Planning is work like any other: it has a lease, keeps its progress, and holds up no tick."""

import json

import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.scheduler.tick import tick
from pgdrain.engine.worker import Worker
from tests.support.command import call
from tests.support.faults import sessions
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

PARTS = 6


@pytest.fixture
def unplanned(project):
    """A run of p over six partitions, which a tick created and did not plan."""
    project.sql("create table t (id int, at timestamptz) partition by list (id)")
    for n in range(PARTS):
        project.sql(f"""
            create table t{n} partition of t for values in ({n});
            insert into t select {n}, '2020-01-01Z' from generate_series(1, 10)""")
    project.policy(schedule="* * * * *")
    project.sql("update pgdrain.cron_schedules set next_run_at = now()")
    tick(project.db, planning_seconds=0)
    project.sql("update pgdrain.cron_schedules set is_active = false")
    assert project.receipt()["ranges"]["total"] == 1  # That of its planning.


def take(project, **context):
    """Claims the planning. Returns a function that does it, or None."""
    worker = Worker(project.db, WorkerContext(**context))
    held = project.db.once(worker.claim_plan)
    return held and (lambda: worker.work_on_one(held))


def test_planning_that_is_cut_short_shows_its_progress_and_reads_no_table_twice(project, unplanned):
    for done in (1, 2):
        take(project, seconds_left=lambda: 0)()
        assert project.receipt()["planning"] == {"done": done, "total": PARTS}
    assert f"2 of {PARTS} tables" in call(project, "status", "p").stdout
    project.sql("""
        update pgdrain.planned_tables
        set found = jsonb_set(found, '{analysis,plan,why}', '"kept"')""")

    receipt = project.run()

    assert (receipt["rows_deleted"], receipt["planning"]) == (10 * PARTS, None)
    assert [table["why"] for table in receipt["tables"]].count("kept") == 2


def test_a_dead_planners_run_is_taken_over_when_its_lease_ends(project, unplanned):
    late = take(project)
    assert take(project) is None
    project.travel("1 minute")
    tick(project.db, planning_seconds=0)
    project.travel("1 second")

    assert Worker(project.db, WorkerContext()).work_on_next()
    ranges = project.receipt()["ranges"]["total"]
    late()

    assert project.receipt()["ranges"]["total"] == ranges > 0
    assert project.run()["rows_deleted"] == 10 * PARTS


def test_what_a_tick_has_no_time_to_plan_goes_to_a_worker_once(
    project, pipeline, unplanned, monkeypatch
):
    monkeypatch.setattr("pgdrain.handlers.trigger.PLANNING_SECONDS", 0)
    pipeline.tick()
    pipeline.tick()

    event = pipeline.receive(batch_size=10)
    assert [json.loads(record["body"])["range_id"] for record in event["Records"]] == [1]
    pipeline.acknowledge(event, pipeline.handle(event))
    assert pipeline.drain()["rows_deleted"] == 10 * PARTS


def test_a_where_that_never_ends_holds_up_neither_plan_nor_a_job(project):
    project.table(expired=20_000, live=10)
    project.sql("""
        create function endless(int) returns bool language plpgsql stable as
            $$ begin perform pg_sleep(3600); return true; end $$""")
    policy = {"table": "t", "column": "at", "keep": "1 day", "where": "endless(id)"}
    every_minute = {"schedule": "* * * * *"}
    applied = project.apply(
        policies={"p": policy | every_minute}, jobs={"j": {"sql": "select 1"} | every_minute}
    )
    assert any("too slow to try" in warning for warning in applied["warnings"])

    project.sql("update pgdrain.cron_schedules set next_run_at = now()")
    project.spawn("worker", "--workers", "1")

    wait_until(lambda: project.rows("select from pgdrain.runs where state = 'held'"))
    assert project.receipt("j")["state"] == "complete"
    assert "up to" in project.receipt("p")["reason"]
    wait_until(lambda: not sessions(project, "wait_event = 'PgSleep'"))


def test_a_refused_run_stays_for_a_command_that_has_joined_it(project, monkeypatch):
    project.table(expired=1, live=0)
    project.policy()
    plan, joined = Worker.work_on_one, []

    def after_another_start(worker, held):
        joined.append(project.do("start", name="p")["run_id"])
        project.sql("alter table t rename at to since")
        return plan(worker, held)

    monkeypatch.setattr(Worker, "work_on_one", after_another_start)

    assert call(project, "start", "p").returncode == 2
    assert project.receipt(*joined)["reason_code"] == "bad_column"


@pytest.mark.parametrize("rows", [500, 30_000], ids=["one range", "several"])
def test_rows_that_move_to_new_pages_while_a_planned_run_waits_still_go(project, rows):
    project.table(expired=rows, live=rows)
    project.policy(walk="pages")
    project.do("start", name="p")
    project.sql("update t set at = at")

    assert project.run()["rows_deleted"] == rows
