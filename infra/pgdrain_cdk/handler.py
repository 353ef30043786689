"""One Lambda function, with its own log group and IAM role."""

from dataclasses import dataclass
from typing import cast

from aws_cdk import Duration, RemovalPolicy
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from pgdrain.config import Aws
from pgdrain.errors import BadConfig
from pgdrain_cdk.asset import Asset
from pgdrain_cdk.login import Logins
from pgdrain_cdk.network import Network
from pgdrain_cdk.permissions import Right, packed, statement, waive

# The only retention periods, in days, that CloudWatch Logs accepts.
_LOG_DAYS = (1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731)
_LOG_DAYS_LONG = (1096, 1827, 2192, 2557, 2922, 3288, 3653)
_MOST_POLICIES = 10  # managed ones on a role, under IAM's default quota
_NETWORK_INTERFACE_ACTIONS = [
    "ec2:AssignPrivateIpAddresses",
    "ec2:CreateNetworkInterface",
    "ec2:DeleteNetworkInterface",
    "ec2:DescribeNetworkInterfaces",
    "ec2:DescribeSubnets",
    "ec2:UnassignPrivateIpAddresses",
]


@dataclass(frozen=True)
class Shared:
    """What the four functions have in common."""

    aws: Aws
    asset: Asset
    login: Logins
    network: Network | None
    environment: dict[str, str]


class Handler(Construct):
    """A function whose `id` names its module: "Worker" runs `pgdrain.handlers.worker`."""

    def __init__(self, scope: Construct, id: str, shared: Shared, timeout: int) -> None:
        super().__init__(scope, id)
        aws, network = shared.aws, shared.network
        self._is_a_fleets, self._rights = shared.login.is_a_fleet, list(shared.login.rights)
        self._waivers: dict[str, str] = {}
        self.logs = self._log_group(aws)
        self.function = lambda_.Function(
            self,
            "Function",
            description=f"pgdrain {id.lower()}",
            code=shared.asset.code,
            handler=f"pgdrain.handlers.{id.lower()}.handler",
            runtime=getattr(lambda_.Runtime, f"PYTHON_{aws.python_version.replace('.', '_')}"),
            architecture=(
                lambda_.Architecture.ARM_64
                if aws.architecture == "arm64"
                else lambda_.Architecture.X86_64
            ),
            memory_size=aws.memory_mb,
            timeout=Duration.seconds(timeout),
            environment=shared.environment,
            role=self._role(shared),
            log_group=self.logs,
            # Powertools writes JSON itself, and its metrics must reach the log as they are.
            logging_format=lambda_.LoggingFormat.TEXT,
            vpc=network.vpc if network else None,
            vpc_subnets=network.subnets if network else None,
            security_groups=network.security_groups if network else None,
        )
        waive(
            self.function,
            "AwsSolutions-L1",
            "The asset's wheels are built for one Python version, which [aws] chooses.",
        )

    def allow(self, resource_arn: str, *actions: str, like: tuple[str, str] | None = None) -> None:
        self._rights.append(right := Right(resource_arn, actions, like))
        if not self._is_a_fleets:
            self.function.add_to_role_policy(right.statement)

    def waive(self, rule: str, reason: str) -> None:
        """For a right that `allow` has given."""
        self._waivers[rule] = reason

    def finish(self) -> None:
        """A fleet's rights do not fit in a role's inline policies, so they go into managed ones."""
        role = cast(iam.Role, self.function.role)
        policies: list[Construct] = []
        for n, statements in enumerate(packed(self._rights) if self._is_a_fleets else (), 1):
            if n > _MOST_POLICIES:
                raise BadConfig(
                    "The rights on this fleet's secrets and archives are more than one IAM role "
                    "can hold. Shorten the archives' prefixes, or split the fleet over two stacks."
                )
            policies.append(one := iam.ManagedPolicy(self, f"Rights{n}", statements=statements))
            role.add_managed_policy(one)
        for rule, reason in self._waivers.items():
            for policy in policies or [cast(Construct, role.node.find_child("DefaultPolicy"))]:
                waive(policy, rule, reason)

    def _log_group(self, aws: Aws) -> logs.LogGroup:
        # Retain the logs, or the rollback of a failed first deploy would delete the reason for it.
        group = logs.LogGroup(self, "Logs", removal_policy=RemovalPolicy.RETAIN)
        wanted = aws.log_retention.seconds / 86_400
        days = next(days for days in _LOG_DAYS + _LOG_DAYS_LONG if days >= wanted)
        cast(logs.CfnLogGroup, group.node.default_child).retention_in_days = days
        return group

    def _role(self, shared: Shared) -> iam.Role:
        writing = statement(self.logs.log_group_arn, "logs:CreateLogStream", "logs:PutLogEvents")
        statements = [
            writing,
            *(right.statement for right in self._rights if not self._is_a_fleets),
        ]
        if shared.network:
            statements.append(statement("*", *_NETWORK_INTERFACE_ACTIONS))
        # Use an inline policy, so that the cdk-nag waiver does not cover an app's later grants.
        role = iam.Role(
            self,
            "Role",
            assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"),
            inline_policies={"Run": iam.PolicyDocument(statements=statements)},
        )
        if shared.network:
            waive(
                role,
                "AwsSolutions-IAM5[Resource::*]",
                "Lambda makes the function's network interfaces with this role, and asks for "
                "these actions on all resources.",
            )
        return role
