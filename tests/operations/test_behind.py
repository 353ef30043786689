"""`max_behind`, as `status` reports it."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from pgdrain.config import Duration, parse
from pgdrain.errors import BadConfig
from tests.support.command import call
from tests.support.project import POLICY

DAILY = "0 2 * * *"
RUNBOOK = (Path(__file__).parents[2] / "docs/runbook.md").read_text()


@pytest.fixture
def project(project):
    project.table(3, 3)
    return project


def behind(project):
    """The problem and the next command of each policy that is behind."""
    status = project.do("status")
    found = {
        one["subject"].removeprefix("policy "): (one["problem"], one["next_step"]["command"])
        for one in status["needs_a_person"]
        if one["code"] == "behind"
    }
    assert status["metrics"]["PoliciesBehind"] == len(found)
    assert {one["name"] for one in status["policies"] if one["is_behind"]} == found.keys()
    return found


def go_to(project, moment):
    seconds = project.value("select extract(epoch from %s::timestamptz - pgdrain.now())", moment)
    project.travel(f"{seconds} seconds")


def test_the_key_cannot_be_zero():
    with pytest.raises(BadConfig, match="max_behind: is zero"):
        parse({"policies": {"p": POLICY | {"max_behind": "0 days"}}})


def test_the_defaults_are_those_in_the_runbook(project):
    rows = re.findall(r"^\| `(0 .*)` \|.*\| (.*) \|$", RUNBOOK, re.MULTILINE)
    assert len(rows) == 4
    project.apply(policies={f"p{n}": POLICY | {"schedule": row[0]} for n, row in enumerate(rows)})
    limits = [one["max_behind_seconds"] for one in project.do("status")["policies"]]
    assert limits == [Duration(limit).seconds for _, limit in rows]


def test_a_new_policy_counts_from_when_it_was_applied_and_fails_the_command(project):
    project.policy(schedule=DAILY, deadline="1 hour")
    assert call(project, "schedule", "disable", "p").returncode == 0
    project.travel("48 hours 59 minutes")
    assert call(project, "status").returncode == 0
    project.travel("2 minutes")
    assert behind(project)["p"] == (
        "It is 2 days 1 hour 1 minute behind, and max_behind is 2 days 1 hour. Its schedule is "
        "disabled.",
        "pgdrain schedule enable p",
    )
    done = call(project, "status")
    assert (done.returncode, "2 d, too far" in done.stdout) == (1, True)
    project.run()
    assert behind(project) == {}


def test_only_an_enabled_policy_with_a_schedule_or_a_limit_can_be_behind(project):
    policies = {
        "off": {"schedule": DAILY, "max_behind": "1 day", "enabled": False},
        "manual": {},
        "limited": {"max_behind": "1 day"},
        "leap": {"schedule": "0 0 29 2 *"},
        "patient": {"schedule": DAILY, "max_behind": "8 years"},
        "daily": {"schedule": DAILY},
    }
    project.apply(policies={name: POLICY | keys for name, keys in policies.items()})
    project.travel("7 years")
    commands = {name: command for name, (_, command) in behind(project).items()}
    assert commands == {"limited": "pgdrain start limited", "daily": "pgdrain worker"}


@pytest.mark.parametrize("history", ["kept", "trimmed"])
@pytest.mark.parametrize("day", ["2041-02-28", "2041-03-31"])
def test_the_end_of_a_month_does_not_put_a_keep_in_months_behind(project, day, history):
    project.policy(keep="1 month", max_behind="2 days")
    go_to(project, f"{day} 02:00Z")
    project.run()
    if history == "trimmed":
        project.sql("delete from pgdrain.runs")
    project.travel("47 hours")
    assert behind(project) == {}
    project.travel("2 hours")
    assert "It is 2 days 1 hour behind" in behind(project)["p"][0]


def test_an_edit_neither_pages_at_once_nor_hides_a_policy_that_is_behind(project):
    project.policy(keep="1 year", max_behind="2 days")
    project.run()
    project.travel("1 day")
    project.policy(keep="30 days", max_behind="2 days")
    assert behind(project) == {}
    project.travel("2 days")
    project.policy(keep="30 days", max_behind="60 hours", batch_rows=10)
    assert "It is 3 days behind" in behind(project)["p"][0]
    project.policy(keep="30 days", max_behind="60 hours", where="id > 0")
    assert behind(project) == {}


def test_a_run_with_an_earlier_cutoff_leaves_a_policy_new(project):
    project.policy(max_behind="2 days")
    assert project.run(cutoff="2020-01-01T00:00:02Z")["state"] == "complete"
    assert behind(project) == {}
    project.travel("3 days")
    assert "It is 3 days behind" in behind(project)["p"][0]


def test_a_window_that_the_run_waits_for_is_named(project):
    opens = datetime.now(UTC) + timedelta(hours=5)
    project.policy(window=f"{opens:%H}:00-{opens:%H}:05", max_behind="1 hour")
    project.do("start", name="p")
    project.tick()
    project.travel("2 hours")
    problem, command = behind(project)["p"]
    assert ("window, which may be too short" in problem, command) == (True, "pgdrain apply")


def test_the_cause_follows_what_happens_to_the_run(project):
    project.policy(schedule="0 0 29 2 *", max_behind="1 ms")

    def after(operation, **arguments):
        project.do(operation, **arguments)
        problem, command = behind(project)["p"]
        return problem.split(". ")[1].rstrip("."), command.removeprefix("pgdrain ")

    project.tick()
    assert after("status") == ("No recent slot has had a complete run", "start p")
    assert after("start", name="p") == ("Run 1 is still working", "status 1")
    assert after("pause", run="p") == ("Run 1 is paused", "resume 1")
    assert after("cancel", run="p") == ("Run 1 was cancelled", "start p")
    assert after("pause") == ("Everything is paused", "resume --all")


def test_a_damaged_policy_stops_nothing_and_is_watched_if_its_limit_can_be_read(project):
    damage = {
        "unknown_key": '{"zzz": 1, "keep": []}',
        "bad_limit": '{"max_behind": {"a": 1}}',
        "bad_schedule": '{"schedule": 7}',
        "bad_zone": '{"timezone": null}',
        "bad_deadline": '{"deadline": "soon"}',
        "sound": "{}",
    }
    project.apply(policies=dict.fromkeys(damage, POLICY | {"schedule": DAILY}))
    project.run("unknown_key")
    for name, keys in damage.items():
        project.sql(f"update pgdrain.definitions set spec = spec || '{keys}' where name = '{name}'")
    project.travel("3 days")
    commands = {name: command for name, (_, command) in behind(project).items()}
    assert commands == {"unknown_key": "pgdrain apply", "sound": "pgdrain worker"}
