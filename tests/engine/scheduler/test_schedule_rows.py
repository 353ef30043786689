"""pgdrain.cron_schedules, as `apply`, applications and operators use it."""

import re
from datetime import timedelta
from pathlib import Path

import psycopg
import pytest

from pgdrain.errors import Refused
from tests.support.command import call
from tests.support.jobs import MARK, hour

ALL = "select * from pgdrain.cron_schedules order by id"


def update(jobs, change):
    jobs.project.sql(f"update pgdrain.cron_schedules set {change}")


def test_apply_again_changes_no_row_of_its_own_an_operators_or_an_applications(jobs):
    jobs.hourly()
    jobs.insert("tenant")
    update(jobs, "is_active = false, next_run_at = '2039-01-01Z'")
    before = jobs.project.rows(ALL)
    again = jobs.define(schedule="@HOURLY")
    assert (again["added"], again["changed"], jobs.project.rows(ALL)) == ([], [], before)
    jobs.define(schedule="@hourly", timeout="1 minute")
    assert jobs.project.rows(ALL) == before


def test_apply_replaces_what_a_newer_pgdrain_stored(jobs):
    jobs.project.table(1, 1)
    jobs.project.policy()
    jobs.project.sql("""update pgdrain.definitions set spec = spec || '{"walk": "newer"}'""")
    assert jobs.project.policy()["changed"] == ["p"]


def test_apply_removes_only_its_own_rows_and_the_orphans_show_at_once(jobs):
    jobs.hourly()
    jobs.insert("tenant")
    jobs.project.tick()
    jobs.project.apply()
    (orphan,) = jobs.project.do("schedule.list")
    assert orphan["id"] == "tenant"
    assert "names no job" in orphan["error"]
    assert "names no job" in jobs.troubles()["schedule tenant"]


def test_apply_refuses_whole_a_name_that_an_applications_row_has(jobs):
    jobs.hourly()
    jobs.insert("tenant")
    with pytest.raises(Refused, match="already has the id tenant"):
        jobs.project.apply(jobs={"tenant": {"sql": MARK, "schedule": "@daily"}})
    assert jobs.project.rows("select name from pgdrain.definitions") == [("j",)]


@pytest.mark.parametrize("by", ["sql", "command", "config"])
@pytest.mark.parametrize("ticks_meanwhile", [True, False])
def test_disabled_schedule_makes_no_run_and_none_for_the_gap(jobs, by, ticks_meanwhile):
    def switch(on):
        if by == "sql":
            update(jobs, f"is_active = {on}")
        elif by == "config":
            jobs.define(schedule="@hourly", catch_up="all", enabled=on)
        else:
            for name in ("j", "tenant"):
                jobs.project.do("schedule.set_active", name=name, active=on)

    jobs.hourly(catch_up="all")
    jobs.insert("tenant")
    switch(False)
    (jobs.tick_at if ticks_meanwhile else jobs.go_to)(hour(5))
    switch(True)
    jobs.project.tick()
    jobs.tick_at(hour(6))
    assert (jobs.slots(), jobs.slots("tenant"), jobs.skipped()) == ([hour(6)], [hour(6)], [])


def test_edited_expression_starts_from_now(jobs):
    jobs.hourly(catch_up="all")
    jobs.insert("tenant")
    jobs.go_to(hour(5))
    update(jobs, "cron_expression = '0 */2 * * *' where id = 'tenant'")
    jobs.define(schedule="0 */2 * * *", catch_up="all")
    jobs.tick_at(hour(7))
    assert jobs.slots() == jobs.slots("tenant") == [hour(6)]


def test_row_follows_its_jobs_zone_unless_it_has_its_own(jobs):
    jobs.hourly()
    jobs.insert("follows", cron_expression="0 12 * * *")
    jobs.insert("own", cron_expression="0 12 * * *", timezone="Europe/Berlin")
    jobs.project.tick()
    jobs.define(timezone="Asia/Tokyo")
    for slot in (hour(3), hour(12)):
        jobs.tick_at(slot)
        jobs.work()
    assert (jobs.slots("follows"), jobs.slots("own")) == ([hour(3)], [hour(11)])


def test_bad_rows_show_before_and_after_a_tick_and_stop_no_other(jobs):
    jobs.hourly()
    jobs.project.table(1, 1)
    policy = {"table": "t", "column": "at", "keep": "1 day"}
    jobs.project.apply(policies={"p": policy}, jobs={"j": {"sql": MARK}})
    bad = {
        "words": ({"cron_expression": "every day"}, "2 fields"),
        "never": ({"cron_expression": "0 0 30 2 *"}, "never fires"),
        "long": ({"cron_expression": "1," * 50_000}, "too long"),
        "zone": ({"timezone": "../Mars"}, "not a time zone"),
        "type": ({"type": "nope"}, "names no job"),
        "policy": ({"type": "p"}, "names no job"),
        "p": ({}, "another id"),
    }
    for name, (columns, _) in bad.items():
        jobs.insert(name, **columns)
    jobs.insert("sound")
    jobs.go_to(hour(1))
    for _ in range(2):
        troubles = jobs.troubles()
        listed = {row["id"]: row["error"] for row in jobs.project.do("schedule.list")}
        assert len(troubles) == len(bad)
        for name, (_, says) in bad.items():
            assert says in troubles[f"schedule {name}"]
            assert says in listed[name]
        jobs.project.tick()
    assert jobs.project.rows("select schedule_id from pgdrain.runs") == [("sound",)]


def test_bad_row_works_once_it_is_mended_or_its_job_is_applied(jobs):
    jobs.hourly()
    jobs.insert("typo", cron_expression="0 * * *")
    jobs.insert("early", type="k")
    jobs.project.tick()
    update(jobs, "cron_expression = '0 * * * *' where id = 'typo'")
    jobs.project.apply(jobs={"j": {"sql": MARK}, "k": {"sql": MARK}})
    jobs.tick_at(hour(1))
    assert (jobs.slots("typo"), jobs.slots("early"), jobs.troubles()) == ([hour(1)], [hour(1)], {})


@pytest.mark.parametrize(
    ("value", "ran"),
    [
        ("'-infinity'", [hour(0)]),
        ("'0044-03-15 BC'", [hour(0)]),
        ("'2040-01-01 00:05Z'", [hour(0) + timedelta(minutes=5)]),
        ("null", []),
        ("'infinity'", []),
        ("'12000-01-01'", []),
    ],
)
def test_any_next_run_at_can_be_shown_and_ticked(jobs, value, ran):
    jobs.hourly()
    update(jobs, f"next_run_at = {value}, last_run_at = {value}")
    for _ in range(2):
        assert "@hourly" in call(jobs.project, "schedule", "list").stdout
        assert "NEXT RUN" in call(jobs.project, "status").stdout
        jobs.project.tick()
    is_never_due = value == "'infinity'"
    assert (jobs.slots(), list(jobs.troubles())) == (ran, ["schedule j"] if is_never_due else [])


def test_row_that_an_application_holds_locked_delays_only_itself(jobs):
    jobs.hourly()
    jobs.insert("tenant")
    with jobs.project.connect() as application:
        application.execute("update pgdrain.cron_schedules set payload = '1' where id = 'tenant'")
        jobs.tick_at(hour(1))
        assert (jobs.slots(), jobs.slots("tenant")) == ([hour(1)], [])
    jobs.project.tick()
    assert jobs.slots("tenant") == [hour(1)]


def test_manuals_grants_let_an_application_keep_schedules_and_nothing_else(jobs):
    manual = (Path(__file__).parents[3] / "docs/jobs.md").read_text()
    grants, use = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    jobs.hourly()
    jobs.project.apply(jobs={"weekly_digest": {"sql": MARK}})
    jobs.project.sql(grants.replace("my_app", "other"))
    application = jobs.project.connect("other", autocommit=True)
    application.execute(use)
    application.execute("update pgdrain.cron_schedules set is_active = true")
    jobs.tick_at(hour(24 * 7))
    jobs.work()
    assert jobs.effects("payload") == [{"template": "weekly", "team": 42}]
    for forbidden in ("cron_schedules set from_config = true", "definitions set spec = '{}'"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            application.execute(f"update pgdrain.{forbidden}")
