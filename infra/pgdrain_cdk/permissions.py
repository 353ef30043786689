"""The roles' permissions, and exceptions to cdk-nag's rules for apps that run it."""

from typing import cast

from aws_cdk import Acknowledgment, Validations
from aws_cdk import aws_iam as iam
from constructs import Construct


def waive(construct: Construct, rule: str, reason: str) -> None:
    """Waives `rule` for the construct's own resource, but not for any that are added beneath it."""
    resource = cast(Construct, construct.node.default_child)
    Validations.of(resource).acknowledge(Acknowledgment(id=rule, reason=reason))


def statement(arn: str, *actions: str, like: dict[str, str] | None = None) -> iam.PolicyStatement:
    conditions = {"StringLike": like} if like else None
    return iam.PolicyStatement(actions=list(actions), resources=[arn], conditions=conditions)
