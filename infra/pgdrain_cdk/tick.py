"""The schedule that invokes the trigger."""

import json

from aws_cdk import Duration, Stack
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_scheduler as scheduler
from constructs import Construct

from pgdrain_cdk.permissions import statement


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
