import json
import re
import subprocess
import sys

import pytest

from pgdrain.config import Config
from pgdrain.signals import NAMESPACE, STACK_DIMENSION, Metric
from pgdrain_cdk.alarms import alarms
from tests.infra.templates import config, flat

ALARMS = alarms(Config())
DASHBOARD_ONLY = {
    "RetentionLag",
    "RangesDone",
    "RowsDeleted",
    "RowsScrubbed",
    "BatchDuration",
    "LockWaits",
}
OF_ONE = set(Metric) - {Metric.DATABASES_DOWN}  # of a stack that serves one database
each_alarm = pytest.mark.parametrize("alarm", ALARMS, ids=lambda alarm: alarm.name)


def sustained(alarm):
    return alarm["Period"] * alarm["EvaluationPeriods"]


def test_each_signal_has_an_alarm_of_its_own(example):
    own = [alarm for alarm in example.all("::Alarm") if alarm["Namespace"] == NAMESPACE]
    assert sorted(alarm["MetricName"] for alarm in own) == sorted(OF_ONE - DASHBOARD_ONLY)
    for alarm in own:
        assert alarm["Dimensions"] == [
            {"Name": STACK_DIMENSION, "Value": example.environment("trigger")["PGDRAIN_STACK"]}
        ]


@each_alarm
def test_the_template_agrees_with_the_table(example, alarm):
    made = example.alarm(alarm.name)
    assert (made["MetricName"], made["Threshold"]) == (alarm.metric, alarm.threshold)
    assert (made["Period"], made["EvaluationPeriods"]) == (60, alarm.periods)
    assert made["AlarmDescription"] == alarm.description("pgdrain")
    assert not alarm.breached(alarm.threshold)
    above = alarm.breached(alarm.threshold + 1)
    assert made["ComparisonOperator"] == ("GreaterThanThreshold" if above else "LessThanThreshold")


@each_alarm
def test_a_description_gives_commands_for_this_stack_and_says_what_clears_it(alarm):
    longest_name = "s" * 128
    text = alarm.description(longest_name)
    commands = re.findall(r"`(pgdrain .*?)`", text)
    assert commands[0].startswith("pgdrain status")
    assert all(command.endswith(f" --stack {longest_name}") for command in commands)
    assert text.splitlines()[-1].startswith("Clears when ")
    assert len(text) <= 1024


def test_no_data_from_the_trigger_pages_once_and_clears_nothing(example):
    missing = {a["AlarmName"]: a["TreatMissingData"] for a in example.all("::Alarm")}
    assert missing.pop("pgdrain-no-tick") == "breaching"
    assert (
        missing.pop("pgdrain-dead-letters") == missing.pop("pgdrain-message-age") == "notBreaching"
    )
    assert set(missing.values()) == {"ignore"}


def test_one_slow_tick_does_not_page(template):
    alarm = template.alarm("no-tick")
    assert alarm["Period"] == int(template.environment()["PGDRAIN_TICK_SECONDS"])
    assert sustained(alarm) > template.function("trigger")["Timeout"] + alarm["Period"]


def test_a_new_stack_has_as_long_for_its_first_tick_as_for_any_other(template):
    alarm = template.alarm("no-tick")
    assert alarm["WarmUpConfiguration"] == {"WarmUpPeriodDurationInMinutes": sustained(alarm) / 60}
    assert alarm["TreatMissingData"] == "breaching"  # So it fires if that tick never comes.


def test_only_an_alarm_that_fires_on_no_data_starts_late(example):
    for alarm in example.all("::Alarm"):
        assert ("WarmUpConfiguration" in alarm) == (alarm["TreatMissingData"] == "breaching")


def test_one_dead_letter_pages(example):
    alarm = example.alarm("dead-letters")
    dead_letters = example.target(example.queue["RedrivePolicy"]["deadLetterTargetArn"])
    assert example.target(alarm["Dimensions"][0]["Value"]) == dead_letters
    assert (alarm["MetricName"], alarm["Threshold"]) == ("ApproximateNumberOfMessagesVisible", 0)


def test_a_killed_workers_message_behind_a_healthy_backlog_does_not_page(template):
    alarm = template.alarm("message-age")
    assert template.target(alarm["Dimensions"][0]["Value"]) == template.queue
    assert alarm["Threshold"] > 16 * 60 + template.queue["VisibilityTimeout"]


def test_a_skip_must_last_15_minutes_whatever_the_tick(template):
    assert sustained(template.alarm("schedule-skipped")) == 15 * 60


def test_30_minutes_with_no_checkpoint_and_2_hours_of_pause_page(example):
    assert example.alarm("no-checkpoint")["Threshold"] == 30 * 60
    assert example.alarm("long-pause")["Threshold"] == 2 * 3600


def test_a_drain_is_slow_at_three_quarters_of_the_longest_deadline(example, private):
    assert example.alarm("slow-drain")["Threshold"] == 15 * 3600
    assert private.alarm("slow-drain")["Threshold"] == 6 * 3600


def test_the_config_may_say_when_a_drain_is_slow():
    table = {alarm.name: alarm for alarm in alarms(config(slow_drain_after="90 min"))}
    assert table["slow-drain"].threshold == 5400
    assert "1 hour 30 minutes" in table["slow-drain"].meaning


def test_alarm_and_ok_both_reach_the_topic_and_its_subscribers(example):
    topic = {"Ref": example.ids("::Topic")[0]}
    assert all(a["AlarmActions"] == a["OKActions"] == [topic] for a in example.all("::Alarm"))
    assert example.one("Subscription") == {
        "Endpoint": "oncall@example.com",
        "Protocol": "email",
        "TopicArn": topic,
    }


def test_cloudwatch_can_publish_to_the_topic(example):
    assert "KmsMasterKeyId" not in example.one("::Topic")
    statements = example.one("TopicPolicy")["PolicyDocument"]["Statement"]
    (allow,) = (each for each in statements if each["Effect"] == "Allow")
    assert allow["Principal"] == {"Service": "cloudwatch.amazonaws.com"}
    assert allow["Action"] == "sns:Publish"


def test_an_existing_topic_is_used_and_left_alone(private):
    assert private.alarm("no-tick")["AlarmActions"] == ["arn:aws:sns:eu-west-1:123456789012:oncall"]
    assert private.ids("::Topic") == private.ids("TopicPolicy") == []


def test_alarms_that_reach_nobody_are_warned_of(proxy, example):
    assert "reach nobody" in proxy.warnings
    assert "reach nobody" not in example.warnings


def test_the_dashboard_shows_every_metric_and_alarm(example):
    body = flat(example.one("::Dashboard")["DashboardBody"])
    widgets = [widget["properties"] for widget in json.loads(body)["widgets"]]
    lines = [line for widget in widgets for line in widget.get("metrics", [])]
    own = {tuple(line[1:4]) for line in lines if line[0] == NAMESPACE}
    assert own == {(name, STACK_DIMENSION, "pgdrain") for name in OF_ONE - {"RetentionLag"}}
    assert [line[0]["expression"] for line in lines if isinstance(line[0], dict)] == [
        'SEARCH(\'{pgdrain,policy,service} MetricName="RetentionLag" service="pgdrain"\', '
        "'Maximum', 300)"
    ]
    assert len(widgets[0]["alarms"]) == len(ALARMS)


def test_a_graph_of_counts_a_minute_keeps_that_period_at_any_time_range(example):
    body = json.loads(flat(example.one("::Dashboard")["DashboardBody"]))
    assert body.get("periodOverride") == "inherit"
    widgets = [widget["properties"] for widget in body["widgets"]]
    rates = [widget for widget in widgets if "a minute" in widget.get("title", "")]
    assert {line[-1]["period"] for widget in rates for line in widget["metrics"]} == {60}


def test_the_table_can_be_read_without_starting_the_cdk():
    code = "import sys, pgdrain_cdk.alarms; print('jsii' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
