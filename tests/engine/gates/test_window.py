"""Outside its window a run waits, its deadline's clock stands still, and nobody is paged."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from pgdrain.config import parse
from pgdrain.cron.window import Window
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.errors import Refused
from tests.support import faults
from tests.support.command import call
from tests.support.faults import EXPIRED, LIVE, SMALL
from tests.support.project import POLICY

NOON = datetime(2040, 1, 1, 12, tzinfo=UTC)
at = datetime.fromisoformat


def go_to(project, hours):
    project.travel(NOON + timedelta(hours=hours) - project.value("select pgdrain.now()"))


def apply_at_noon(project, **keys):
    project.table(EXPIRED, LIVE)
    project.apply()
    go_to(project, 0)
    project.policy(**SMALL, window="22:00-02:00", keep="15 years", **keys)


def work(project, most=1000):
    worker = Worker(project.db, WorkerContext())
    return sum(1 for _ in zip(range(most), iter(worker.work_on_next, False), strict=False))


@pytest.mark.parametrize(
    ("text", "zone", "now", "opens"),
    [
        ("01:00-05:00", "UTC", "2026-01-01T01:00Z", None),
        ("01:00-05:00", "UTC", "2026-01-01T05:00Z", "2026-01-02T01:00Z"),
        ("22:00-06:00", "UTC", "2026-01-01T05:59Z", None),
        ("22:00-06:00", "UTC", "2026-01-01T12:00Z", "2026-01-01T22:00Z"),
        (" 9:30 \u2013 24:00", "Asia/Kathmandu", "2026-01-01T18:15Z", "2026-01-02T03:45Z"),
        ("02:30-04:00", "Europe/Berlin", "2026-03-29T00:00Z", "2026-03-29T01:00Z"),
    ],
)
def test_when_a_window_opens(text, zone, now, opens):
    assert Window(text).opens(at(now), zone) == (opens and at(opens))


@pytest.mark.parametrize(
    ("text", "says"),
    [("1-5", "24-hour clock"), ("01:00-25:00", "does not exist"), ("00:00-24:00", "all day")],
)
def test_a_bad_window_is_refused(text, says):
    with pytest.raises(Refused, match=f"window: .*{says}"):
        parse({"policies": {"p": POLICY | {"window": text}}})


def test_a_run_goes_on_over_several_nights_and_pages_nobody(project):
    apply_at_noon(project, schedule="0 * * * *", deadline="8 hours", max_behind="2 days")

    def is_quiet_at(hours):
        go_to(project, hours)
        project.tick()
        work(project)
        status = project.do("status")
        return not status["needs_a_person"] and not any(status["metrics"].values())

    assert is_quiet_at(1) and is_quiet_at(5) and is_quiet_at(9.9)
    assert faults.expired_left(project) == EXPIRED
    assert "closed until 2040-01-01 22:00 UTC" in project.receipt()["waiting_on"]
    assert "which waits because its window" in project.value(
        "select reason from pgdrain.runs where state = 'skipped' order by id desc limit 1"
    )

    go_to(project, 10.1)
    project.tick()
    assert work(project, most=2) == 2
    left = faults.expired_left(project)
    assert is_quiet_at(14) and is_quiet_at(30)
    assert 0 < left == faults.expired_left(project) < EXPIRED

    go_to(project, 34.1)
    project.tick()
    work(project)
    faults.assert_drained(project, project.receipt(1))


def test_run_is_refused_outside_the_window_unless_told_to_ignore_it(project):
    apply_at_noon(project)

    refused = call(project, "run", "p", "--json")
    assert (refused.returncode, json.loads(refused.stdout)["code"]) == (2, "outside_window")
    assert project.value("select count(*) from pgdrain.runs") == 0

    waiting = project.do("start", name="p")
    assert ("window" in waiting["waiting_on"], waiting["deadline"]) == (True, None)

    assert call(project, "run", "p", "--ignore-window").returncode == 0
    faults.assert_drained(project, project.receipt(waiting["run_id"]))


@pytest.mark.parametrize(
    ("schedule", "warns"), [("0 12 * * *", True), ("0 1 L * *", False), ("* * * * *", False)]
)
def test_a_plan_shows_the_window_and_warns_if_the_schedule_misses_it(project, schedule, warns):
    project.table(EXPIRED, LIVE)
    project.policy(window="01:00-05:00", timezone="Asia/Tokyo", schedule=schedule, pace="gentle")

    said = call(project, "plan").stdout

    assert "window    01:00-05:00 Asia/Tokyo" in said and "pace      gentle" in said
    assert ("fires only outside the window" in said) == warns
    assert project.value("select cron_expression from pgdrain.cron_schedules") == schedule
