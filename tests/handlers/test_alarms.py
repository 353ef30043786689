"""The synthesized alarms and dashboard, held against what the real handlers print."""

import json
import re
import shlex

import pytest
from click.testing import CliRunner

from pgdrain.errors import PgdrainError, Unreachable
from pgdrain.signals import Metric
from pgdrain.store.schema import TooOld
from pgdrain_cdk import PgdrainStack
from pgdrain_cli.main import pgdrain
from tests.erase.support import shop
from tests.infra.templates import ROOT, Template, config, flat, new_app
from tests.support import faults
from tests.support.project import POLICY
from tests.support.waiting import wait_until

DAILY = "0 2 * * *"


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    app = new_app(tmp_path_factory.mktemp("out"))
    stack = PgdrainStack(app, config=config(stack_name="staging"))
    return Template(app.synth(), stack)


def own_alarms(template):
    return [alarm for alarm in template.all("::Alarm") if not alarm["Namespace"].startswith("AWS/")]


def series(pipeline):
    """Each (namespace, metric, dimensions) printed lately, with its values, as CloudWatch reads."""
    found = {}
    for record in pipeline.emitted():
        for directive in record["_aws"]["CloudWatchMetrics"]:
            for names in directive["Dimensions"]:
                dimensions = frozenset((name, record[name]) for name in names)
                for metric in directive["Metrics"]:
                    key = directive["Namespace"], metric["Name"], dimensions
                    found.setdefault(key, []).extend(record[metric["Name"]])
    return found


def read_by(alarm):
    dimensions = frozenset((each["Name"], each["Value"]) for each in alarm["Dimensions"])
    return alarm["Namespace"], alarm["MetricName"], dimensions


class OnCall:
    """Sees only what CloudWatch would, and types only what an alarm's description says."""

    def __init__(self, template, pipeline):
        self.template, self.pipeline, self.page = template, pipeline, None

    def firing(self, seen=None):
        """The alarms that one more tick breaches."""
        if seen is None:
            self.pipeline.emitted()
            self.pipeline.tick()
            seen = series(self.pipeline)
        names = [alarm["AlarmName"] for alarm in own_alarms(self.template) if breach(alarm, seen)]
        return {name.removeprefix(f"{self.template.name}-") for name in names}

    def is_paged_by(self, name, *also):
        """Returns what `status` says."""
        assert self.firing() == {name, *also}
        self.page = self.template.alarm(name)["AlarmDescription"]
        result = self.types("status")
        assert result.exit_code == 1, result.output
        return " ".join(result.output.split())

    def types(self, start):
        command = re.search(rf"`pgdrain ({start}[^`]*)`", self.page)[1]
        words = ["p" if word in ("RUN", "NAME") else word for word in shlex.split(command)]
        result = CliRunner().invoke(pgdrain, words, catch_exceptions=False)
        assert result.exit_code == 0 or start == "status", result.output
        return result

    def sees_it_clear(self):
        assert self.firing() == set()
        assert self.pipeline.project.do("status")["needs_a_person"] == []


def breach(alarm, seen):
    if (values := seen.get(read_by(alarm))) is None:
        return alarm["TreatMissingData"] == "breaching"
    value = {"Maximum": max, "Sum": sum}[alarm["Statistic"]](values)
    limit = alarm["Threshold"]
    verdicts = {"GreaterThanThreshold": value > limit, "LessThanThreshold": value < limit}
    return verdicts[alarm["ComparisonOperator"]]


@pytest.fixture
def on_call(template, pipeline, monkeypatch):
    (name,) = {template.environment(each)["PGDRAIN_STACK"] for each in ("trigger", "worker")}
    monkeypatch.setenv("PGDRAIN_STACK", name)
    pipeline.stand_in_for_lambda(monkeypatch)
    return OnCall(template, pipeline)


def test_handlers_emit_every_metric_that_is_read(template, on_call, pipeline, project):
    faults.start(project)
    receipt = pipeline.drain()
    seen = series(pipeline)

    read = {read_by(alarm) for alarm in own_alarms(template)}
    widgets = json.loads(flat(template.one("::Dashboard")["DashboardBody"]))["widgets"]
    for line in (line for widget in widgets for line in widget["properties"].get("metrics", [])):
        if isinstance(line[0], dict):
            search = re.search(r"\{(.*?)\} (.*?)'", line[0]["expression"])
            namespace, *names = search[1].split(",")
            terms = dict(re.findall(r'(\w+)="(.*?)"', search[2])) | {"policy": "p"}
            read.add((namespace, terms["MetricName"], frozenset((n, terms[n]) for n in names)))
        elif not line[0].startswith("AWS/"):
            namespace, metric, *pairs = (word for word in line if isinstance(word, str))
            read.add((namespace, metric, frozenset(zip(pairs[::2], pairs[1::2], strict=True))))

    assert read == seen.keys()
    by_name = {metric: values for (_, metric, _), values in seen.items()}
    assert by_name.keys() == set(Metric) - {Metric.DATABASES_DOWN}
    assert sum(by_name["RowsDeleted"]) == faults.EXPIRED
    assert sum(by_name["RangesDone"]) == receipt["ranges"]["total"]
    assert min(by_name["BatchDuration"]) > 0


def test_a_policys_name_is_escaped_to_the_ascii_that_cloudwatch_takes(pipeline, project):
    project.table(1, 1)
    project.apply(policies={"größe": POLICY})
    pipeline.tick()
    assert [each["policy"] for each in pipeline.emitted() if "policy" in each] == [r"gr\xf6\xdfe"]


def test_each_alarm_has_a_test_and_an_entry_in_the_runbook(template):
    runbook = (ROOT / "docs/runbook.md").read_text()
    names = {a["AlarmName"].removeprefix("staging-"): a for a in template.all("::Alarm")}
    assert set(re.findall(r"^### `(.*)`", runbook, re.MULTILINE)) == {*names, "database-down"}
    for name, alarm in names.items():
        if alarm in own_alarms(template):
            assert any(test.startswith(f"test_{name.replace('-', '_')}_") for test in globals())


def test_healthy_nights_page_nobody_and_bring_retention_up_to_date(on_call, pipeline, project):
    project.table(faults.EXPIRED, faults.LIVE)
    project.policy(schedule=DAILY)
    for _ in range(2):
        project.travel("1 day")
        behind = project.do("status")["policies"][0]["retention_lag_seconds"]
        assert on_call.firing() == set()
        assert pipeline.drain()["state"] == "complete"
        on_call.sees_it_clear()
        assert project.do("status")["policies"][0]["retention_lag_seconds"] < 86_400 <= behind


def test_no_tick_clears_once_the_database_can_be_reached(on_call, pipeline, project):
    faults.start(project)
    on_call.page = on_call.template.alarm("no-tick")["AlarmDescription"]
    project.admin.execute(f"revoke connect on database {project.database} from public, app")
    with pytest.raises(Unreachable):
        pipeline.tick()
    assert on_call.firing(series(pipeline)) == {"no-tick"}
    with pytest.raises(PgdrainError, match="permission denied for database"):
        on_call.types("status")

    project.admin.execute(f"grant connect on database {project.database} to app")
    on_call.sees_it_clear()


@pytest.mark.parametrize("cure", ["mend", "cancel"])
def test_tick_faults_clears_once_mended_or_given_up(on_call, pipeline, project, cure):
    faults.start(project)
    project.sql("""
        create function fail() returns trigger language plpgsql as $$ begin raise 'No.'; end $$;
        create trigger fail before update on pgdrain.runs for each row
            when (new.state = 'complete') execute function fail()""")
    while project.receipt()["ranges"]["done"] < project.receipt()["ranges"]["total"]:
        pipeline.tick()
        pipeline.work()
    assert "No." in on_call.is_paged_by("tick-faults")
    if cure == "mend":
        project.sql("drop function fail cascade")
    else:
        on_call.types("cancel")
    on_call.sees_it_clear()


@pytest.mark.parametrize("cure", ["cancel", "more workers"])
def test_slow_drain_clears_when_the_run_is_over(on_call, pipeline, project, monkeypatch, cure):
    faults.start(project)
    project.travel("15 hours 1 minute")
    pipeline.tick()
    faults.work_once(pipeline)
    assert "run 1 of p: It has used over 75% of its deadline" in on_call.is_paged_by("slow-drain")
    if cure == "cancel":
        on_call.types("cancel")
    else:
        monkeypatch.setenv("PGDRAIN_WORKERS", "16")
        pipeline.drain()
    on_call.sees_it_clear()


@pytest.mark.parametrize("cure", ["mend", "pause"])
def test_no_checkpoint_clears_with_a_checkpoint_or_a_pause(on_call, pipeline, project, cure):
    faults.start(project, batch_rows=50_000)
    (migration := project.connect()).execute("lock table t")
    pipeline.tick()
    pipeline.work()
    project.travel("29 minutes")
    assert on_call.firing() == set()
    project.travel("2 minutes")
    said = on_call.is_paged_by("no-checkpoint")
    assert "run 1 of p: It has made no checkpoint for 31 minutes" in said
    assert "lock on the table" in said
    if cure == "mend":
        migration.rollback()
        faults.work_once(pipeline)
        on_call.sees_it_clear()
    else:
        on_call.types("pause")
        assert on_call.firing() == set()


@pytest.mark.parametrize("cure", ["unlock", "disable"])
def test_schedule_overdue_clears_once_claimed_or_disabled(on_call, project, cure):
    project.table(10, 10)
    project.policy(schedule=DAILY)
    (careless := project.connect()).execute("select from pgdrain.cron_schedules for update")
    project.travel("1 day 16 minutes")
    assert "schedule p: It has been due" in on_call.is_paged_by("schedule-overdue")
    careless.rollback()
    if cure == "disable":
        on_call.types("schedule disable")
    on_call.sees_it_clear()


def test_schedule_skipped_clears_when_a_started_run_completes(on_call, pipeline, project):
    faults.start(project, schedule=DAILY)
    project.do("pause", run="p")
    project.travel("1 day")
    pipeline.tick()
    project.do("cancel", run="p")
    assert "It would overlap run 1" in on_call.is_paged_by("schedule-skipped")
    on_call.types("start")
    pipeline.drain()
    on_call.sees_it_clear()


@pytest.mark.parametrize("cure", ["mend", "disable"])
def test_schedule_invalid_clears_once_mended_or_disabled(on_call, project, cure):
    project.apply(jobs={"j": {"sql": "select"}})
    project.sql("""insert into pgdrain.cron_schedules (id, type, cron_expression)
                   values ('p', 'j', '61 * * * *')""")
    assert "schedule p:" in on_call.is_paged_by("schedule-invalid")
    if cure == "mend":
        project.sql(f"update pgdrain.cron_schedules set cron_expression = '{DAILY}'")
    else:
        on_call.types("schedule disable")
    on_call.sees_it_clear()


def test_quarantined_clears_with_a_replay(on_call, pipeline, project):
    faults.start(project, max_attempts=1)
    faults.poison(project, 300)
    pipeline.drain()
    assert "The archive is full" in on_call.is_paged_by("quarantined")
    faults.mend(project)
    on_call.types("replay")
    faults.assert_drained(project, pipeline.drain())
    on_call.sees_it_clear()


@pytest.mark.parametrize(("cure", "left"), [("approve", 0), ("cancel", 12_000)])
def test_run_held_clears_once_approved_or_cancelled(on_call, pipeline, project, cure, left):
    project.table(12_000, 10)
    project.policy(schedule=DAILY)
    project.travel("1 day")
    assert "hold_above is 0.9" in on_call.is_paged_by("run-held")
    on_call.types(cure)
    pipeline.drain()
    on_call.sees_it_clear()
    assert faults.expired_left(project) == left


@pytest.mark.parametrize("cure", ["start", "cancel"])
def test_run_failed_clears_with_one_command_after_two_bad_nights(on_call, pipeline, project, cure):
    project.table(10, 10)
    project.policy(schedule=DAILY)
    project.sql("alter table t rename at to stamp")
    for _ in range(2):
        project.travel("1 day")
        assert "It has failed. column" in on_call.is_paged_by("run-failed")
    project.sql("alter table t rename stamp to at")
    on_call.types(cure)
    pipeline.drain()
    on_call.sees_it_clear()


@pytest.mark.parametrize("cure", ["start", "cancel"])
def test_blocked_rows_clears_once_they_go_or_are_dismissed(on_call, pipeline, project, cure):
    project.table(10, 10)
    project.sql("create table child (id int references t); insert into child values (7)")
    project.apply(policies={"p": POLICY})
    project.run()
    assert "child_id_fkey" in on_call.is_paged_by("blocked-rows")
    project.sql("delete from child")
    on_call.types(cure)
    pipeline.drain()
    on_call.sees_it_clear()
    assert faults.expired_left(project) == (cure == "cancel")


def test_archive_failing_clears_once_the_bucket_is_back(on_call, pipeline, project, bucket):
    bucket.start_drain(project, database={"max_spool": "64 kB"})
    pipeline.tick()
    faults.work_once(pipeline)
    assert on_call.firing() == set()
    with bucket.gone():
        wait_until(lambda: pipeline.turn()["waiting_on"])
        said = on_call.is_paged_by("archive-failing")
        assert "the archive of run 1 of p" in said
        assert "NoSuchBucket" in said and "or create it" in said
        assert "safe in the spool" in said
        assert "Check that the bucket exists" in on_call.page
    project.travel("1 minute")
    pipeline.turn()
    on_call.sees_it_clear()
    project.travel("1 minute")
    faults.assert_drained(project, pipeline.drain())


def test_erasure_overdue_clears_with_a_cancel(on_call, pipeline, project):
    shop(project)
    project.do("pause")
    project.do("erase", subject="user", keys=["1"])
    project.travel("25 hours")
    assert "erasure-overdue" in on_call.firing()
    project.do("erasures.cancel", subject="user", key="1")
    assert "erasure-overdue" not in on_call.firing()


def test_erasure_stuck_clears_once_the_request_goes_on(on_call, pipeline, project):
    shop(project)
    project.sql("create table cards (owner int references users)")
    project.sql("insert into pgdrain.erasure_requests (subject, key) values ('user', 1)")
    pipeline.tick()
    faults.work_once(pipeline)
    assert "public.cards" in on_call.is_paged_by("erasure-stuck")
    project.travel("25 hours")
    assert "erasure-overdue" in on_call.firing()
    project.sql("drop table cards")
    faults.work_once(pipeline)
    on_call.sees_it_clear()
    assert project.value("select state from pgdrain.erasure_requests") == "erased"


@pytest.mark.parametrize(("which", "cure"), [({"run": "p"}, "resume RUN"), ({}, "resume --all")])
def test_long_pause_clears_with_a_resume(on_call, project, which, cure):
    faults.start(project)
    project.do("pause", **which)
    project.travel("119 minutes")
    assert on_call.firing() == set()
    project.travel("2 minutes")
    assert "It is paused" in on_call.is_paged_by("long-pause")
    on_call.types(cure)
    on_call.sees_it_clear()


def test_policy_behind_clears_once_a_disabled_schedule_has_caught_up(on_call, pipeline, project):
    project.table(faults.EXPIRED, faults.LIVE)
    project.policy(schedule=DAILY)
    project.sql("update pgdrain.cron_schedules set is_active = false")
    project.travel("67 hours")
    assert on_call.firing() == set()
    project.travel("2 hours")
    assert "Its schedule is disabled" in on_call.is_paged_by("policy-behind")
    on_call.types("schedule enable")
    on_call.types("start")
    assert pipeline.drain()["state"] == "complete"
    on_call.sees_it_clear()


def test_code_too_old_fires_although_no_tick_can_work(on_call, pipeline, project):
    project.apply()
    project.sql("insert into pgdrain.migrations values (999, 999)")
    with pytest.raises(TooOld):
        pipeline.tick()
    assert on_call.firing(series(pipeline)) == {"code-too-old", "no-tick"}
    project.sql("delete from pgdrain.migrations where version = 999")
    on_call.sees_it_clear()
