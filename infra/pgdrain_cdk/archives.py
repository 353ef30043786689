"""The functions' rights on the archives. The buckets are the user's.

Only the worker may delete, and only the runs of a policy that has `archive_keep`.
"""

from collections.abc import Iterator
from typing import cast

from aws_cdk import Stack, Token
from constructs import Construct

from pgdrain.config import Config
from pgdrain.config.location import in_s3
from pgdrain_cdk.handler import Handler
from pgdrain_cdk.permissions import waive


def archive_faults(config: Config) -> Iterator[str]:
    for name, policy in config.policies.items():
        if policy.archive and not in_s3(policy.archive):
            yield (
                f"[policies.{name}] archive: a Lambda keeps no folder. Write s3://bucket/prefix, "
                "or use `pgdrain worker` in place of the stack."
            )


def allow_archives(config: Config, worker: Handler, control: Handler) -> None:
    """Both write and read. The control function also lists a policy's runs."""
    places = {place for one in config.policies.values() if (place := in_s3(one.archive or ""))}
    for bucket, prefix in sorted(places):
        inside = f"{prefix}/*" if prefix else "*"
        for handler in (worker, control):
            why = "Each run writes new objects under the archive's prefix."
            _allow_objects(handler, bucket, inside, why, "s3:GetObject", "s3:PutObject")
        control.allow(_arn(control, bucket), "s3:ListBucket", like={"s3:prefix": inside})
    for name, policy in config.policies.items():
        if policy.archive_keep and (place := in_s3(policy.archive or "")):
            bucket, inside = place[0], f"{place[1]}/{name}/*".lstrip("/")
            why = "Expiry removes each of the policy's runs when its archive_keep has passed."
            _allow_objects(worker, bucket, inside, why, "s3:DeleteObject", "s3:DeleteObjectVersion")
            worker.allow(_arn(worker, bucket), "s3:ListBucketVersions", like={"s3:prefix": inside})
    if places and (key := config.aws.archive_key_arn):
        for handler in (worker, control):
            through_s3 = {"kms:ViaService": "s3.*.amazonaws.com"}
            handler.allow(key, "kms:Decrypt", "kms:GenerateDataKey", like=through_s3)
            handler.function.add_environment("PGDRAIN_ARCHIVE_KEY_ARN", key)


def _arn(handler: Handler, bucket: str) -> str:
    return f"arn:{Stack.of(handler).partition}:s3:::{bucket}"


def _allow_objects(handler: Handler, bucket: str, inside: str, why: str, *actions: str) -> None:
    handler.allow(f"{_arn(handler, bucket)}/{inside}", *actions)
    partition = Stack.of(handler).partition
    # An app may have the CDK write the partition out, and cdk-nag's finding then does so too.
    in_findings = "<AWS::Partition>" if Token.is_unresolved(partition) else partition
    assert handler.function.role is not None
    waive(
        cast(Construct, handler.function.role.node.find_child("DefaultPolicy")),
        f"AwsSolutions-IAM5[Resource::arn:{in_findings}:s3:::{bucket}/{inside}]",
        why,
    )
