"""The functions' rights on the archives. The buckets are the user's.

Only the worker may delete: the runs of a policy that has `archive_keep` or, if the config has a
subject, the files that an erasure replaces.
"""

from collections.abc import Iterator

from aws_cdk import Stack, Token

from pgdrain.config import Config
from pgdrain.config.location import canonical, in_s3
from pgdrain_cdk.handler import Handler


def archive_faults(config: Config) -> Iterator[str]:
    places = {f"[policies.{n}] archive": one.archive for n, one in config.policies.items()}
    places |= {f"[subjects.{n}] ledger": one.ledger for n, one in config.enabled_subjects.items()}
    for key, place in places.items():
        if place and not in_s3(place):
            yield (
                f"{key}: a Lambda keeps no folder. Write s3://bucket/prefix, "
                "or use `pgdrain worker` in place of the stack."
            )


def allow_archives(config: Config, worker: Handler, control: Handler) -> None:
    for one in config.each:
        _allow_archives(one, worker, control)
        _allow_ledgers(one, worker, control)
        for place in one.aws.moved_from:
            _allow_an_earlier_place(place, worker, control)
    if config.places and (key := config.aws.archive_key_arn):
        for handler in (worker, control):
            through_s3 = "kms:ViaService", "s3.*.amazonaws.com"
            handler.allow(key, "kms:Decrypt", "kms:GenerateDataKey", like=through_s3)
            handler.function.add_environment("PGDRAIN_ARCHIVE_KEY_ARN", key)


def _allow_an_earlier_place(place: str, worker: Handler, control: Handler) -> None:
    """Its archives can still be restored, erased from and expired, and its ledger read."""
    bucket, prefix = in_s3(canonical(place)) or ("", "")
    inside, why = f"{prefix}/*".lstrip("/"), "The database's earlier archives and ledger lie there."
    for handler in (worker, control):
        _allow_objects(handler, bucket, inside, why, "s3:GetObject", "s3:PutObject")
        listing = "s3:ListBucket", "s3:ListBucketVersions"
        handler.allow(_arn(handler, bucket), *listing, like=("s3:prefix", inside))
    _allow_objects(worker, bucket, inside, why, "s3:DeleteObject", "s3:DeleteObjectVersion")


def _allow_archives(config: Config, worker: Handler, control: Handler) -> None:
    """Both write and read. The control function lists a policy's runs, as an erasure does."""
    places = {place for one in config.policies.values() if (place := in_s3(one.archive or ""))}
    for bucket, prefix in sorted(places):
        inside = f"{prefix}/*" if prefix else "*"
        for handler in (worker, control):
            why = "Each run writes new objects under the archive's prefix."
            _allow_objects(handler, bucket, inside, why, "s3:GetObject", "s3:PutObject")
        for handler in (control, worker) if config.enabled_subjects else (control,):
            handler.allow(_arn(handler, bucket), "s3:ListBucket", like=("s3:prefix", inside))
    for name, policy in config.policies.items():
        if (policy.archive_keep or config.enabled_subjects) and (
            place := in_s3(policy.archive or "")
        ):
            bucket, inside = place[0], f"{place[1]}/{name}/*".lstrip("/")
            why = "Expiry removes the policy's old runs, and an erasure the files that it replaces."
            _allow_objects(worker, bucket, inside, why, "s3:DeleteObject", "s3:DeleteObjectVersion")
            worker.allow(_arn(worker, bucket), "s3:ListBucketVersions", like=("s3:prefix", inside))


def _allow_ledgers(config: Config, worker: Handler, control: Handler) -> None:
    """The worker records erasures, and the control function cancellations. Neither may delete."""
    found = [
        (name, at)
        for name, one in config.enabled_subjects.items()
        if (at := in_s3(one.ledger or ""))
    ]
    for name, (bucket, prefix) in found:
        inside, why = f"{prefix}/{name}/*".lstrip("/"), "Each erasure adds an object to the ledger."
        for handler in (worker, control):
            _allow_objects(handler, bucket, inside, why, "s3:GetObject", "s3:PutObject")
        control.allow(_arn(control, bucket), "s3:ListBucketVersions", like=("s3:prefix", inside))


def _arn(handler: Handler, bucket: str) -> str:
    return f"arn:{Stack.of(handler).partition}:s3:::{bucket}"


def _allow_objects(handler: Handler, bucket: str, inside: str, why: str, *actions: str) -> None:
    handler.allow(f"{_arn(handler, bucket)}/{inside}", *actions)
    partition = Stack.of(handler).partition
    # An app may have the CDK write the partition out, and cdk-nag's finding then does so too.
    in_findings = "<AWS::Partition>" if Token.is_unresolved(partition) else partition
    handler.waive(f"AwsSolutions-IAM5[Resource::arn:{in_findings}:s3:::{bucket}/{inside}]", why)
