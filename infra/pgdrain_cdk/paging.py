"""The alarms in CloudWatch, and the topic through which they reach a person."""

from typing import cast

from aws_cdk import Annotations, Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_iam as iam
from aws_cdk import aws_sns as sns
from constructs import Construct

from pgdrain.config import Aws, Config
from pgdrain.signals import NAMESPACE, STACK_DIMENSION, Metric
from pgdrain_cdk.alarms import DEAD_LETTERS, MESSAGE_AGE, Alarm, alarms
from pgdrain_cdk.at_synth import at_synth
from pgdrain_cdk.queues import Queues

_KEY_ACTIONS = ["kms:Decrypt", "kms:GenerateDataKey*"]


def own_metric(scope: Construct, name: str, statistic: str, period: Duration) -> cloudwatch.Metric:
    return cloudwatch.Metric(
        namespace=NAMESPACE,
        metric_name=str(name),
        dimensions_map={STACK_DIMENSION: Stack.of(scope).stack_name},
        statistic=statistic,
        period=period,
    )


class Paging(Construct):
    def __init__(
        self, scope: Construct, id: str, config: Config, queues: Queues, topic: sns.ITopic | None
    ) -> None:
        super().__init__(scope, id)
        self._period = Duration.seconds(config.aws.tick.seconds)
        self._is_a_fleet = bool(config.databases)
        self._queue_of = {DEAD_LETTERS: queues.dead_letters, MESSAGE_AGE: queues.ranges}
        self.topic = topic or self._topic(config.aws)
        if topic or not config.aws.alarm_topic_arn:
            let_cloudwatch_publish(self, self.topic)
        for address in config.aws.alarm_emails:
            sns.Subscription(
                self,
                address,
                topic=self.topic,
                protocol=sns.SubscriptionProtocol.EMAIL,
                endpoint=address,
            )
        named = {f"{Stack.of(self).stack_name}-{alarm.name}": alarm for alarm in alarms(config)}
        self.alarm_names = list(named)
        self.alarms = [self._alarm(name, alarm) for name, alarm in named.items()]

    def _topic(self, aws: Aws) -> sns.ITopic:
        if aws.alarm_topic_arn:
            return sns.Topic.from_topic_arn(self, "Topic", aws.alarm_topic_arn)
        if not aws.alarm_emails:
            Annotations.of(self).add_warning_v2(
                "pgdrain:noAlarmTarget",
                "The alarms reach nobody. Set `alarm_emails` or `alarm_topic_arn` in [aws].",
            )
        # Not encrypted: CloudWatch cannot publish under alias/aws/sns, and alarms hold no data.
        return sns.Topic(self, "Topic", enforce_ssl=True)

    def _alarm(self, name: str, alarm: Alarm) -> cloudwatch.Alarm:
        comparison = cloudwatch.ComparisonOperator.GREATER_THAN_THRESHOLD
        if alarm.heartbeat:
            metric = own_metric(self, alarm.metric, "Sum", self._period)
            comparison = cloudwatch.ComparisonOperator.LESS_THAN_THRESHOLD
            missing = cloudwatch.TreatMissingData.BREACHING
        elif isinstance(alarm.metric, Metric):
            metric = own_metric(self, alarm.metric, "Maximum", self._period)
            # If the trigger stops reporting, the alarm must keep its state rather than clear.
            missing = cloudwatch.TreatMissingData.IGNORE
        else:
            queue = self._queue_of[alarm.metric]
            metric = queue.metric(alarm.metric, statistic="Maximum", period=self._period)
            missing = cloudwatch.TreatMissingData.NOT_BREACHING  # An idle queue reports nothing.
        made = cloudwatch.Alarm(
            self,
            alarm.name,
            alarm_name=name,
            alarm_description=alarm.description(Stack.of(self).stack_name, self._is_a_fleet),
            metric=metric,
            threshold=alarm.threshold,
            comparison_operator=comparison,
            evaluation_periods=alarm.periods,
            treat_missing_data=missing,
        )
        if alarm.heartbeat:
            # A new alarm would count the minutes before the stack existed as missed ticks.
            resource = cast(cloudwatch.CfnAlarm, made.node.default_child)
            resource.warm_up_configuration = cloudwatch.CfnAlarm.WarmUpConfigurationProperty(
                warm_up_period_duration_in_minutes=alarm.periods * self._period.to_minutes()
            )
        made.add_alarm_action(actions.SnsAction(self.topic))
        made.add_ok_action(actions.SnsAction(self.topic))
        return made


def let_cloudwatch_publish(scope: Construct, topic: sns.ITopic) -> None:
    """Or warns that it may not be able to."""

    def statement(actions: list[str], resource: str) -> iam.PolicyStatement:
        return iam.PolicyStatement(
            principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
            actions=actions,
            resources=[resource],
            conditions={"StringEquals": {"aws:SourceAccount": Stack.of(scope).account}},
        )

    def join_policy() -> None:
        # SNS's default policy already lets CloudWatch publish, and an explicit policy replaces it.
        # So add to the topic's policy only if it has one.
        if topic.node.try_find_child("Policy"):
            topic.add_to_resource_policy(statement(["sns:Publish"], topic.topic_arn))

    if not isinstance(topic, sns.Topic):
        Annotations.of(scope).add_warning_v2(
            "pgdrain:importedTopic",
            "`topic` is imported, so pgdrain cannot grant on it. Alarms reach nobody unless its "
            "policy, and its key's if it has one, let cloudwatch.amazonaws.com publish.",
        )
        return
    at_synth(topic, join_policy)  # Wait, because the app may still give the topic a policy.
    key = topic.master_key
    if key and not key.add_to_resource_policy(statement(_KEY_ACTIONS, "*")).statement_added:
        Annotations.of(scope).add_warning_v2(
            "pgdrain:importedTopicKey",
            "The key of `topic` is imported, so pgdrain cannot grant on it. Alarms reach nobody "
            f"unless its policy allows cloudwatch.amazonaws.com {' and '.join(_KEY_ACTIONS)}, "
            "which that of alias/aws/sns never does.",
        )
