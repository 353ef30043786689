"""The database's clock jumps, alone or with the worker's, and comes back."""

import json
from datetime import UTC, datetime

import pytest

from pgdrain.control import runs
from pgdrain.errors import PgdrainError, Refused
from pgdrain.operations.start import follow
from pgdrain.signals import Metric
from tests.support import faults
from tests.support.command import call
from tests.support.project import POLICY

JOB = {"j": {"sql": "select 1", "schedule": "@hourly"}}


def set_off(project, interval):
    """Moves the database's clock, and not the worker's."""
    project.admin.execute(f"""
        create or replace function pgdrain.now() returns timestamptz language sql stable
        as $$ select pg_catalog.statement_timestamp() + interval '{interval}' $$""")


def records(project):
    return [
        project.rows(f"table pgdrain.{name} order by id") for name in ("runs", "cron_schedules")
    ]


@pytest.mark.parametrize("error", ["10 years", "-10 years", "6 minutes"])
def test_a_tick_changes_nothing_while_the_clocks_disagree_and_then_goes_on(
    project, pipeline, error
):
    project.table(expired=10, live=10)
    project.policy(schedule="0 2 * * *")
    project.run()
    project.sql("""
        insert into t values (0, '2020-01-01Z');
        update pgdrain.cron_schedules set next_run_at = now()""")
    before = records(project)
    set_off(project, error)

    with pytest.raises(Refused, match="over 5 minutes apart"):
        pipeline.tick()

    assert records(project) == before
    assert any(record.get(Metric.TICK_FAULTS) in (1, [1]) for record in pipeline.emitted())
    assert [one["code"] for one in project.do("status")["needs_a_person"]] == ["clock_jump"]

    set_off(project, "4 minutes")
    assert [one["code"] for one in project.do("status")["needs_a_person"]] == ["clock_jump"]
    assert pipeline.drain()["rows_deleted"] == 1
    assert call(project, "status").returncode == 0


@pytest.mark.parametrize(
    "command",
    [
        "run p",
        "start p",
        "start j",
        "schedule backfill j --from 2020-01-01 --to 2020-01-02",
        "verify",
        "verify p",
        "worker --once",
    ],
)
def test_a_command_is_refused_with_both_times(project, command):
    project.table(expired=10, live=10)
    project.apply(policies={"p": POLICY}, jobs=JOB)
    set_off(project, "10 years")

    done = call(project, *command.split(), "--json")

    said, year = json.loads(done.stdout), datetime.now(UTC).year
    assert (done.returncode, said["code"]) == (2, "clock_jump")
    assert f"says {year + 10}-" in said["error"]
    assert f"says {year}-" in said["error"]
    assert project.rows("table pgdrain.runs") == []


def test_a_jump_in_the_middle_of_a_tick_makes_no_run_and_trims_none(project, monkeypatch):
    project.table(expired=10, live=10)
    project.policy(schedule="0 2 * * *")
    project.run()
    before = records(project)
    monkeypatch.setattr(
        "pgdrain.engine.scheduler.tick.follow_the_clock", lambda db: set_off(project, "10 years")
    )

    project.tick()

    assert records(project) == before


def test_a_run_that_ended_while_the_clock_was_behind_stays_in_the_history(project):
    run_id = faults.start(project)
    set_off(project, "-10 years")
    project.do("cancel", run="p")
    set_off(project, "0")

    project.tick()

    with project.db.transaction() as tx:
        assert runs.find(tx, run_id)


def test_a_run_in_progress_keeps_its_deadline_through_a_jump(project, pipeline):
    run_id = faults.start(project)
    set_off(project, "10 years")
    with pytest.raises(PgdrainError, match="keeps its checkpoints"):
        follow(project.db, run_id)
    project.do("pause", run="p")
    set_off(project, "0")

    project.do("resume", run="p")

    faults.assert_drained(project, pipeline.drain())


def test_what_was_applied_while_the_clock_was_ahead_is_dated_anew(project):
    project.table(expired=10, live=10)
    project.apply()
    set_off(project, "10 years")
    project.policy(schedule="0 2 * * *")
    set_off(project, "0")

    project.tick()
    project.tick()

    assert project.value("select next_run_at < now() + '1 day' from pgdrain.cron_schedules")
    assert project.value("select applied_at < now() from pgdrain.definitions")


def test_a_schedule_that_ran_while_the_clock_was_ahead_starts_again(project):
    project.apply(jobs=JOB)
    project.travel("10 years")
    project.tick()
    project.travel("-10 years")

    project.tick()

    (schedule,) = project.do("schedule.list")
    assert schedule["next_run_at"] == project.value(
        "select to_json(date_trunc('hour', now()) + interval '1 hour')"
    )


def test_a_run_whose_cutoff_came_from_a_wrong_clock_deletes_nothing(pipeline, project):
    project.table(faults.EXPIRED, faults.LIVE)
    project.policy()
    project.travel("10 years")
    project.do("start", name="p")
    project.travel("-10 years")

    receipt = pipeline.drain()

    assert (receipt["state"], receipt["rows_deleted"]) == ("failed", 0)
    assert "clock was ahead" in receipt["reason"]


@pytest.mark.parametrize(
    ("when", "shown"),
    [("2099-01-01Z", "2099-01-01"), ("20000-01-01Z", "past the year"), ("infinity", "past the")],
)
def test_a_schedule_set_far_past_its_next_slot_needs_a_person(project, when, shown):
    project.apply(jobs=JOB)
    assert call(project, "status").returncode == 0

    project.sql(f"update pgdrain.cron_schedules set next_run_at = '{when}'")

    status = call(project, "status")
    assert status.returncode == 1
    assert f"schedule j: Its next_run_at is {shown}" in status.stdout
