"""The roles' permissions, and exceptions to cdk-nag's rules for apps that run it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

from aws_cdk import Acknowledgment, Validations
from aws_cdk import aws_iam as iam
from constructs import Construct

_POLICY_CHARACTERS = 5800  # IAM takes 6,144 in a managed policy, and this leaves room for tokens.
_AROUND_A_STATEMENT = 220  # its actions, its condition's key and its punctuation


class Right(NamedTuple):
    arn: str
    actions: tuple[str, ...]
    like: tuple[str, str] | None = None  # a condition's key and its pattern

    @property
    def statement(self) -> iam.PolicyStatement:
        return statement(self.arn, *self.actions, like=dict([self.like]) if self.like else None)


def packed(rights: Iterable[Right]) -> Iterator[list[iam.PolicyStatement]]:
    """The statements of as few policies as it takes. Every ARN and prefix is still named."""
    groups = defaultdict[tuple[tuple[str, ...], str | None, tuple[str, str] | None], list[str]](
        list
    )
    for arn, actions, like in dict.fromkeys(rights):
        if like and like[0] == "s3:prefix":
            groups[actions, arn, None].append(like[1])
        else:
            groups[actions, None, like].append(arn)
    policy, room = list[iam.PolicyStatement](), _POLICY_CHARACTERS
    for (actions, bucket, like), items in groups.items():
        while items:
            some, room = list[str](), room - _AROUND_A_STATEMENT
            while items and (room := room - len(items[0]) - 3) > 0:
                some.append(items.pop(0))
            pattern = {"s3:prefix": some} if bucket else dict([like]) if like else None
            policy += [
                iam.PolicyStatement(
                    actions=list(actions),
                    resources=[bucket] if bucket else some,
                    conditions={"StringLike": pattern} if pattern else None,
                )
                for _ in some[:1]
            ]
            if items:
                yield policy
                policy, room = [], _POLICY_CHARACTERS
    yield from [policy] if policy else []


def waive(construct: Construct, rule: str, reason: str) -> None:
    """Waives `rule` for the construct's own resource, but not for any that are added beneath it."""
    resource = cast(Construct, construct.node.default_child)
    Validations.of(resource).acknowledge(Acknowledgment(id=rule, reason=reason))


def statement(arn: str, *actions: str, like: dict[str, str] | None = None) -> iam.PolicyStatement:
    conditions = {"StringLike": like} if like else None
    return iam.PolicyStatement(actions=list(actions), resources=[arn], conditions=conditions)
