from datetime import timedelta

import pytest

from pgdrain.control import leases
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.scheduler.slots import MOST_SLOTS
from pgdrain.engine.worker import Worker
from pgdrain.errors import Refused
from tests.support.jobs import MARK, hour


def hours(first, last):
    return [hour(n) for n in range(first, last + 1)]


def backfill(jobs, first, last, name="j"):
    span = {"since": hour(first).isoformat(), "until": hour(last).isoformat()}
    return jobs.project.do("schedule.backfill", name=name, **span)


def test_slot_gets_one_run_however_often_it_is_ticked_or_made_due(jobs):
    jobs.hourly()
    jobs.project.tick()
    assert jobs.slots() == []
    jobs.tick_at(hour(1))
    for _ in range(2):  # While its run is open, and when it is over.
        jobs.project.admin.execute("update pgdrain.cron_schedules set next_run_at = %s", [hour(1)])
        jobs.project.tick()
        jobs.work()
    assert (jobs.effects(), jobs.skipped()) == ([hour(1)], [])
    times = "select last_run_at, next_run_at from pgdrain.cron_schedules"
    assert jobs.project.rows(times) == [(hour(1), hour(2))]


@pytest.mark.parametrize(
    ("catch_up", "ran", "last_missed"),
    [("latest", [hour(72)], [hour(71)]), ("all", hours(1, 72), []), ("none", [], [hour(72)])],
)
@pytest.mark.slow
def test_three_day_outage_runs_or_records_every_slot(jobs, catch_up, ran, last_missed):
    jobs.hourly(catch_up=catch_up)
    jobs.tick_at(hour(72))
    jobs.work()
    assert jobs.effects() == ran
    why = f'It was missed, and catch_up is "{catch_up}".'
    assert jobs.skipped() == [(hour(1), last, why) for last in last_missed]
    assert list(jobs.troubles()) == ([] if ran else ["schedule j"])

    jobs.tick_at(hour(73), late=timedelta())
    jobs.work()
    assert (jobs.effects(), jobs.troubles()) == ([*ran, hour(73)], {})


def test_catch_up_none_allows_for_two_late_ticks_and_no_more(jobs):
    jobs.hourly(catch_up="none")
    jobs.tick_at(hour(1), late=timedelta(seconds=120))
    jobs.work()
    jobs.tick_at(hour(2), late=timedelta(seconds=151))
    assert (jobs.slots(), [record[0] for record in jobs.skipped()]) == ([hour(1)], [hour(2)])


@pytest.mark.slow
def test_catching_up_is_bounded_and_records_what_it_leaves(jobs):
    jobs.hourly(catch_up="all")
    jobs.tick_at(hour(MOST_SLOTS + 5))
    assert jobs.slots() == hours(6, MOST_SLOTS + 5)
    assert [record[:2] for record in jobs.skipped()] == [(hour(1), hour(5))]


@pytest.mark.parametrize(
    ("overlap", "at_once", "ran"), [("skip", 1, 1), ("queue", 1, 3), ("allow", 3, 3)]
)
def test_overlap_decides_what_slots_do_while_a_run_is_not_over(jobs, overlap, at_once, ran):
    jobs.hourly(overlap=overlap)
    for slot in hours(1, 3):
        jobs.tick_at(slot)
    with jobs.project.db.transaction() as tx:  # The view is empty for code that gives no version.
        assert tx.execute("table pgdrain.working_runs").rowcount == at_once
    jobs.work()
    assert jobs.effects() == hours(1, ran)
    why = "It would overlap run 1, which is running."
    assert jobs.skipped() == [(slot, slot, why) for slot in hours(ran + 1, 3)]


def test_waiting_in_line_does_not_use_up_the_deadline(jobs):
    jobs.hourly(catch_up="all", deadline="30 minutes")
    jobs.tick_at(hour(3))
    for _ in range(3):
        jobs.project.travel("16 minutes")
        jobs.project.do("status")
        assert Worker(jobs.project.db, WorkerContext()).work_on_next()
    assert jobs.effects() == hours(1, 3)


def test_quarantined_run_does_not_block_the_next_slot_and_still_shows(jobs):
    fails_at_one = f"{MARK}; select 1 / (extract(hour from max(slot)) - 1) from effects"
    jobs.hourly(sql=fails_at_one, max_attempts=1)
    for slot in hours(1, 2):
        jobs.tick_at(slot)
        jobs.work()
    assert (jobs.effects(), list(jobs.troubles())) == ([hour(2)], ["run 1 of j"])


def test_backfill_runs_in_order_only_the_past_slots_that_have_not_run(jobs):
    jobs.hourly()
    jobs.tick_at(hour(3))
    jobs.work()
    made = backfill(jobs, -1, 9)
    assert made["already_ran"] == [hour(3).isoformat()]
    jobs.work()
    assert jobs.effects() == [hour(3), *hours(-1, 2)]
    assert backfill(jobs, -1, 9)["created"] == []


def test_backfill_refuses_by_name_and_changes_nothing(jobs):
    jobs.hourly()
    jobs.project.table(1, 1)
    policy = {"table": "t", "column": "at", "keep": "1 day", "schedule": "@daily"}
    job = {"sql": MARK, "schedule": "@hourly"}
    jobs.project.apply(policies={"p": policy}, jobs={"j": job, "off": job | {"enabled": False}})
    for arguments, says in [
        ((-2, -1, "p"), "is a policy"),
        ((-2, -1, "off"), "is disabled"),
        ((-2, -1, "of"), "Did you mean off"),
        ((-1, -2), "not after --to"),
        ((1, 2), "in the past"),
        ((-MOST_SLOTS, 0), "over 1,440 slots"),
    ]:
        with pytest.raises(Refused, match=says):
            backfill(jobs, *arguments)
    assert jobs.project.rows("select from pgdrain.runs") == []


def test_backfill_refuses_slots_whose_history_was_trimmed(jobs):
    jobs.hourly()
    jobs.tick_at(hour(1))
    jobs.work()
    jobs.tick_at(hour(24 * 401))
    with pytest.raises(Refused, match="trimmed"):
        backfill(jobs, 1, 2)


@pytest.mark.slow
def test_claiming_a_job_reads_few_rows_however_many_are_due(jobs):
    jobs.define()
    jobs.project.sql("""
        insert into pgdrain.cron_schedules (id, type, cron_expression, next_run_at)
        select 'tenant ' || g, 'j', '@yearly', now() from generate_series(1, 500) g""")
    jobs.project.tick()

    with jobs.project.db.transaction() as tx:
        # The check of the schema's version reads every migration, however many jobs are due.
        read = """select sum(seq_tup_read + idx_tup_fetch) from pg_stat_xact_user_tables
                  where relname <> 'migrations'"""
        (before,) = tx.connection.execute(read).fetchone()
        assert leases.next_job(tx, seconds_left=3600)
        (after,) = tx.connection.execute(read).fetchone()
    assert 0 < after - before < 15
