"""One page that shows the alarms, the progress of the drains and what slows them."""

from collections.abc import Sequence

from aws_cdk import Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from constructs import Construct

from pgdrain.signals import DATABASE_DIMENSION, NAMESPACE, POLICY_DIMENSION, STACK_DIMENSION, Metric
from pgdrain_cdk.handler import Handler
from pgdrain_cdk.paging import own_metric
from pgdrain_cdk.queues import Queues

_GRAPHS = {
    "Rows a minute": ("Sum", [Metric.ROWS_DELETED, Metric.ROWS_SCRUBBED]),
    "Ranges done and ticks, a minute": ("Sum", [Metric.RANGES_DONE, Metric.TICKS]),
    "Longest batch (ms)": ("Maximum", [Metric.BATCH_DURATION]),
    "Lock waits a minute": ("Sum", [Metric.LOCK_WAITS]),
    "Ages (seconds)": (
        "Maximum",
        [Metric.OLDEST_RANGE_AGE, Metric.CHECKPOINT_AGE, Metric.SCHEDULE_DELAY, Metric.PAUSE_AGE],
    ),
    "Needs a person": (
        "Maximum",
        [
            Metric.QUARANTINED_RANGES,
            Metric.RUNS_HELD,
            Metric.RUNS_FAILED,
            Metric.SCHEDULES_SKIPPED,
            Metric.SCHEDULES_INVALID,
            Metric.CODE_TOO_OLD,
            Metric.TICK_FAULTS,
            Metric.ARCHIVES_FAILING,
            Metric.POLICIES_BEHIND,
        ],
    ),
    "Blocked rows": ("Maximum", [Metric.BLOCKED_ROWS]),
    "Erasures in trouble": ("Maximum", [Metric.ERASURES_STUCK, Metric.ERASURES_OVERDUE]),
}


class Dashboard(Construct):
    def __init__(
        self,
        scope: Construct,
        id: str,
        alarm_names: Sequence[str],
        queues: Queues,
        handlers: Sequence[Handler],
        is_a_fleet: bool,
    ) -> None:
        super().__init__(scope, id)
        stack, minute = Stack.of(self), Duration.minutes(1)
        by = [DATABASE_DIMENSION] * is_a_fleet
        lag = self._each(Metric.RETENTION_LAG, "Maximum", *by, POLICY_DIMENSION)
        graphs = {"Behind retention, by policy (seconds)": [lag]}
        if is_a_fleet:
            graphs["Databases that are down"] = [self._each(Metric.DATABASES_DOWN, "Maximum", *by)]
            graphs["Rows in 5 minutes, by database"] = [self._each(Metric.ROWS_DELETED, "Sum", *by)]
        for title, (statistic, names) in _GRAPHS.items():
            graphs[title] = [own_metric(self, name, statistic, minute) for name in names]
        graphs["Messages"] = [
            queues.ranges.metric_approximate_number_of_messages_visible(label="waiting"),
            queues.ranges.metric_approximate_number_of_messages_not_visible(label="in flight"),
            queues.dead_letters.metric_approximate_number_of_messages_visible(label="in the DLQ"),
        ]
        graphs["Oldest message (seconds)"] = [
            queues.ranges.metric_approximate_age_of_oldest_message()
        ]
        graphs["Errors"] = [h.function.metric_errors(label=h.node.id) for h in handlers]
        graphs["Throttles"] = [h.function.metric_throttles(label=h.node.id) for h in handlers]
        # Refer to alarms by name. moto does not create them, and fails a stack that needs an ARN.
        alarms = [
            cloudwatch.Alarm.from_alarm_name(self, f"Alarm{n}", name)
            for n, name in enumerate(alarm_names)
        ]
        cloudwatch.Dashboard(
            self,
            "Dashboard",
            # Add the region: dashboard names are account-wide, but stack names are regional.
            dashboard_name=f"{stack.stack_name}-{stack.region}",
            default_interval=Duration.days(1),
            # Keep each graph's own period, or titles that say "a minute" would be wrong.
            period_override=cloudwatch.PeriodOverride.INHERIT,
            widgets=[
                [cloudwatch.AlarmStatusWidget(alarms=alarms, width=24, height=3)],
                [cloudwatch.TextWidget(markdown=self._log_links(handlers), width=24, height=1)],
                [cloudwatch.GraphWidget(title=t, left=m, width=8) for t, m in graphs.items()],
            ],
        )

    def _each(self, metric: Metric, statistic: str, *dimensions: str) -> cloudwatch.IMetric:
        """One line for each policy or database, however many there are."""
        schema = ",".join([NAMESPACE, *dimensions, STACK_DIMENSION])
        terms = f'MetricName="{metric}" {STACK_DIMENSION}="{Stack.of(self).stack_name}"'
        return cloudwatch.SearchExpression(
            expression=f"SEARCH('{{{schema}}} {terms}', '{statistic}', 300)",
            label=" ".join(f"${{PROP('Dim.{name}')}}" for name in dimensions),
        )

    def _log_links(self, handlers: Sequence[Handler]) -> str:
        page = f"/cloudwatch/home?region={Stack.of(self).region}#logsV2:log-groups/log-group"
        links = [f"[{h.node.id}]({page}/{h.logs.log_group_name})" for h in handlers]
        return "Logs: " + ", ".join(links)
