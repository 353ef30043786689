"""One damaged or unknown thing in the control tables stops nothing else, and is seen."""

import psycopg
import pytest

from pgdrain.errors import Refused
from pgdrain.signals import Metric
from tests.support.command import call
from tests.support.project import POLICY

pytestmark = pytest.mark.slow

SCHEDULED = {"schedule": "@yearly", "batch_rows": 100}
DAMAGE = [
    """spec || '{"newer_key": true}'""",
    """spec || '{"deadline": "soon"}'""",
    """spec || '{"keep": 30}'""",
    """spec - 'table'""",
    """'{"enabled": true}'""",
]


@pytest.fixture
def two_policies(project):
    """The policy p on t will be damaged. The policy q on u must not notice."""
    project.table(expired=300, live=10)
    project.sql("create table u as table t")
    policies = {"p": POLICY | SCHEDULED, "q": POLICY | SCHEDULED | {"table": "u"}}
    project.apply(policies=policies, jobs={"j": {"sql": "select 1"}})


def counts(project):
    return project.rows("select (select count(*) from t), (select count(*) from u)")[0]


def troubles(project):
    return {one["subject"]: one["problem"] for one in project.do("status")["needs_a_person"]}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_definition_is_not_run_and_is_named(pipeline, project, two_policies, damage):
    project.sql(f"""
        update pgdrain.definitions set spec = {damage} where name = 'p';
        update pgdrain.cron_schedules set next_run_at = now()""")

    assert pipeline.drain("q")["state"] == "complete"

    assert counts(project) == (310, 10)
    assert "stored policy" in troubles(project)["policy p"]
    assert pipeline.tick()[Metric.SCHEDULES_INVALID] == 1
    with pytest.raises(Refused, match="stored policy"):
        project.run("p")
    assert call(project, "apply").returncode == 0
    assert project.run("p")["rows_deleted"] == 300


@pytest.mark.parametrize(
    "damage",
    [
        *(f"update pgdrain.runs set spec = {one}" for one in DAMAGE),
        f"update pgdrain.runs set planned_at = null, spec = {DAMAGE[0]}",
        "update pgdrain.runs set target = '7'",
        """update pgdrain.runs set target = target || '{"newer_key": 1}'""",
        "update pgdrain.leaves set plan = '{}'",
        """update pgdrain.ranges set lo = '{"a": 1}'""",
    ],
)
def test_a_damaged_run_fails_alone(pipeline, project, two_policies, damage):
    project.do("start", name="p")
    project.sql(f"""{damage};
        update pgdrain.ranges set state = 'leased', leased_at = now(), lease_expires_at = now()
        where id = 1""")
    project.do("start", name="q")

    assert pipeline.drain("q")["state"] == "complete"

    assert pipeline.drain("p")["state"] == "failed"
    assert "does not act on it" in troubles(project)["run 1 of p"]
    assert counts(project) == (310, 10)
    assert call(project, "status", "p").returncode == 1


def test_unknown_limits_stop_drains_but_no_job(pipeline, project, two_policies):
    project.do("start", name="p")
    project.do("start", name="j")
    project.sql("""update pgdrain.settings set limits = limits || '{"newer_key": 1}'""")

    with pytest.raises(Refused, match="newer_key"):
        pipeline.tick()
    pipeline.work()

    assert project.receipt("j")["state"] == "complete"
    assert counts(project) == (310, 310)
    assert "[database] section cannot be read" in project.receipt("p")["waiting_on"]


def fail_on(project, table, when):
    project.sql(f"""
        create function fail() returns trigger language plpgsql as $$ begin raise 'No.'; end $$;
        create trigger fail before {when} on pgdrain.{table[0]} for each row when ({table[1]})
            execute function fail()""")


@pytest.mark.parametrize(
    ("table", "when", "subject"),
    [
        (("runs", "new.name = 'p'"), "insert", "schedule p"),
        (("runs", "new.name = 'p' and new.state = 'complete'"), "update", "run 1"),
    ],
)
def test_an_item_that_fails_in_a_tick_is_counted_and_shown_until_it_is_mended(
    project, pipeline, two_policies, table, when, subject
):
    fail_on(project, table, when)
    project.sql(
        "update pgdrain.cron_schedules set next_run_at = now() - length(id) * interval '1 s'"
    )

    assert pipeline.drain("q")["state"] == "complete"
    assert pipeline.tick()[Metric.TICK_FAULTS] == 1
    assert "No." in troubles(project)[subject]

    project.sql("drop function fail cascade")
    assert pipeline.drain("p")["state"] == "complete"
    assert pipeline.tick()[Metric.TICK_FAULTS] == 0


def test_a_step_that_fails_leaves_the_later_steps_and_the_metrics(project, pipeline, two_policies):
    project.do("start", name="q")
    project.sql("""
        create function fail() returns trigger language plpgsql as $$ begin raise 'No.'; end $$;
        create trigger fail before update of drained_to on pgdrain.definitions
            for each statement execute function fail()""")

    with pytest.raises(psycopg.errors.RaiseException):
        pipeline.tick()

    assert pipeline.depth() > 0
    assert "No." in troubles(project)["following the clock"]
    assert any(record.get(Metric.TICK_FAULTS) in (1, [1]) for record in pipeline.emitted())


@pytest.mark.parametrize("time", ["infinity", "-infinity", "20000-01-01Z"])
def test_a_time_that_python_lacks_stops_no_command(project, two_policies, time):
    project.do("start", name="p")
    project.sql(f"""
        update pgdrain.runs set cutoff = '{time}', resumed_at = '{time}', slot = '{time}';
        update pgdrain.definitions set drained_to = '{time}' where name = 'q'""")

    for command in (["status"], ["status", "p"], ["apply"], ["cancel", "p"], ["run", "q"]):
        assert call(project, *command).stderr.count("The database answered") == 0

    assert project.receipt("p")["state"] == "cancelled"
    assert project.do("status")["policies"][1]["retention_lag_seconds"] < 60


@pytest.mark.parametrize("time", ["infinity", "-infinity", "2999-01-01Z"])
def test_a_run_with_a_damaged_cutoff_is_never_planned(project, pipeline, two_policies, time):
    project.connect().execute("lock table t")
    project.do("start", name="p")
    project.sql(f"update pgdrain.runs set cutoff = '{time}'")

    assert "Its cutoff is damaged" in pipeline.drain("p")["reason"]


def test_an_unknown_key_is_listed_once(project, two_policies):
    project.sql(f"""
        update pgdrain.definitions set spec = {DAMAGE[0]} where name = 'p';
        update pgdrain.cron_schedules set next_run_at = now() where id = 'p'""")
    project.tick()

    assert list(troubles(project)) == ["policy p"]
