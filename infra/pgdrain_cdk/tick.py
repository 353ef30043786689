"""What invokes the functions by the clock: the tick, and a daily call that keeps the others active.

Lambda deactivates a function after 14 idle days.
"""

import json

from aws_cdk import Duration, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_scheduler as scheduler
from aws_cdk import aws_sqs as sqs
from constructs import Construct

from pgdrain_cdk.permissions import statement

# Range ids start at 1, so the worker acknowledges this message as stale. `note` explains it to
# anyone who finds it in the DLQ.
_NO_RANGE = {"range_id": 0, "run_id": 0, "publication": 0, "note": "Keeps the worker active."}


class Tick(Construct):
    """A failed tick is not retried, because the next one does everything that it would have."""

    def __init__(self, scope: Construct, id: str, trigger: lambda_.Function, seconds: int) -> None:
        super().__init__(scope, id)
        # Scheduler invokes asynchronously, so Lambda's retries come on top of its own.
        trigger.configure_async_invoke(retry_attempts=0, max_event_age=Duration.seconds(seconds))
        invoke = statement(trigger.function_arn, "lambda:InvokeFunction")
        role = iam.Role(
            self,
            "Role",
            assumed_by=iam.ServicePrincipal(
                "scheduler.amazonaws.com",
                conditions={"StringEquals": {"aws:SourceAccount": Stack.of(self).account}},
            ),
            inline_policies={"Invoke": iam.PolicyDocument(statements=[invoke])},
        )
        minutes = seconds // 60
        scheduler.CfnSchedule(
            self,
            "Schedule",
            description="pgdrain's tick",
            schedule_expression=f"rate({minutes} minute{'s' * (minutes > 1)})",
            flexible_time_window=scheduler.CfnSchedule.FlexibleTimeWindowProperty(mode="OFF"),
            target=scheduler.CfnSchedule.TargetProperty(
                arn=trigger.function_arn,
                role_arn=role.role_arn,
                input=json.dumps({"scheduled_time": "<aws.scheduler.scheduled-time>"}),
                retry_policy=scheduler.CfnSchedule.RetryPolicyProperty(
                    maximum_retry_attempts=0, maximum_event_age_in_seconds=seconds
                ),
            ),
        )


class KeepAwake(Construct):
    """Invokes the functions daily, because Lambda fails the call that wakes an inactive one.

    That would fail a deploy: CloudFormation invokes the deploy function itself, so pgdrain cannot
    retry. For the worker, it would hide a range's message for the queue's visibility timeout. The
    trigger needs no daily call, because every tick invokes it.
    """

    def __init__(
        self,
        scope: Construct,
        id: str,
        *,
        deploy: lambda_.Function,
        control: lambda_.Function,
        queue: sqs.Queue,
    ) -> None:
        super().__init__(scope, id)
        send = events.RuleTargetInput.from_object
        # Use an EventBridge rule. It can have several targets, and the tick stays the stack's only
        # schedule in EventBridge Scheduler.
        events.Rule(
            self,
            "Daily",
            description="Keeps pgdrain's functions active",
            schedule=events.Schedule.rate(Duration.days(1)),
            targets=[
                targets.LambdaFunction(deploy, event=send({"RequestType": "KeepAwake"})),
                targets.LambdaFunction(
                    control, event=send({"operation": "schedule.list", "arguments": {}})
                ),
                # Go through the queue, because a direct call would bypass the `workers` limit.
                targets.SqsQueue(queue, message=send(_NO_RANGE)),
            ],
        )
