"""The rights that `archive` gives the functions, and what it leaves alone."""

import re

import pytest
from msgspec.structs import replace

from pgdrain.config import parse
from pgdrain.errors import Refused
from pgdrain_cdk import PgdrainStack
from tests.infra.templates import (
    ARCHIVE_KEY,
    FUNCTIONS,
    POLICY,
    Template,
    config,
    flat,
    listed,
    new_app,
)

S3 = "arn:${AWS::Partition}:s3:::"
OBJECTS = {
    (action, S3 + place, None)
    for action in ("s3:GetObject", "s3:PutObject")
    for place in ("acme/db/größe/*", "all.of.it/*")
}
LISTINGS = {
    ("s3:ListBucket", S3 + "acme", "StringLike s3:prefix db/größe/*"),
    ("s3:ListBucket", S3 + "all.of.it", "StringLike s3:prefix *"),
}
EXPIRY = {
    ("s3:DeleteObject", S3 + "acme/db/größe/b/*", None),
    ("s3:DeleteObjectVersion", S3 + "acme/db/größe/b/*", None),
    ("s3:ListBucketVersions", S3 + "acme", "StringLike s3:prefix db/größe/b/*"),
}
KEY = {
    (action, ARCHIVE_KEY, "StringLike kms:ViaService s3.*.amazonaws.com")
    for action in ("kms:Decrypt", "kms:GenerateDataKey")
}


def rights(template, name, service):
    """Each (action, resource, condition) that a function has in one service."""
    found = set()
    for statement in template.statements(name):
        tests = statement.get("Condition", {}).items()
        condition = ", ".join(f"{test} {k} {v}" for test, on in tests for k, v in on.items())
        found |= {
            (action, flat(resource), condition or None)
            for action in listed(statement["Action"])
            for resource in listed(statement["Resource"])
            if action.startswith(f"{service}:")
        }
    return found


def test_the_worker_and_control_reach_only_the_prefixes_and_the_others_nothing(archiving):
    assert {name: rights(archiving, name, "s3") for name in FUNCTIONS} == {
        "worker": OBJECTS | EXPIRY,
        "control": OBJECTS | LISTINGS,
        "trigger": set(),
        "deploy": set(),
    }


def test_the_stack_has_no_other_right_in_s3(archiving):
    actions = set(re.findall(r'"(s3:[A-Z*][\w*]*)"', archiving.text))
    assert actions == {action for action, _, _ in OBJECTS | LISTINGS | EXPIRY}
    assert "NotAction" not in archiving.text


def test_the_stack_owns_no_bucket_and_no_key_that_a_destroy_could_take(archiving):
    kinds = {resource["Type"] for resource in archiving.resources.values()}
    assert [kind for kind in kinds if "S3" in kind or "KMS" in kind] == []


@pytest.mark.parametrize("name", FUNCTIONS)
def test_only_those_who_write_get_the_key_and_only_through_s3(archiving, name):
    writes = name in ("worker", "control")
    assert rights(archiving, name, "kms") == (KEY if writes else set())
    variable = archiving.environment(name).get("PGDRAIN_ARCHIVE_KEY_ARN")
    assert variable == (ARCHIVE_KEY if writes else None)


@pytest.mark.parametrize("name", ["worker", "control"])
def test_a_function_is_updated_only_once_it_has_its_rights(archiving, name):
    before = archiving.before(archiving.function_id(name))
    role = {"Ref": archiving.function(name)["Role"]["Fn::GetAtt"][0]}
    (policy,) = (
        i for i in archiving.ids("IAM::Policy") if role in archiving.properties(i)["Roles"]
    )
    assert policy in before


def test_an_archive_adds_one_policy_to_a_deployed_stack_and_replaces_nothing(archiving, proxy):
    # The logical id of a Lambda's permission holds the stack's name.
    plain, ids = (set(one.resources) - set(one.ids("::Permission")) for one in (proxy, archiving))
    assert plain <= ids
    (added,) = ids - plain
    assert added.startswith("PgdrainControlRoleDefaultPolicy")


def test_without_an_archive_there_is_no_right_in_s3(example):
    assert '"s3:' not in example.text
    assert "PGDRAIN_ARCHIVE_KEY_ARN" not in example.text


def test_each_policy_that_archives_to_a_folder_is_refused_by_name():
    places = {"near": "archive", "fine": "s3://acme/db", "far": "/mnt/archive"}
    policies = {name: POLICY | {"table": name, "archive": at} for name, at in places.items()}
    with pytest.raises(Refused, match=r"a Lambda keeps no folder\. Write s3://") as refusal:
        PgdrainStack(new_app(), config=config(policies=policies))
    assert sorted(re.findall(r"\[policies\.(\w+)\]", str(refusal.value))) == ["far", "near"]


@pytest.mark.parametrize("prefix", ["*", "a?", "${aws:username}", "{{resolve:ssm:x}}", "a/../b"])
def test_a_prefix_that_would_widen_the_rights_is_refused(prefix):
    with pytest.raises(Refused, match="will not do"):
        config(policies={"old": POLICY | {"archive": f"s3://acme/{prefix}"}})


def test_a_keys_alias_is_refused():
    with pytest.raises(Refused, match=r"archive_key_arn: .*not of an alias"):
        config(archive_key_arn="arn:aws:kms:us-east-1:123456789012:alias/archive")


def test_an_archive_must_fail_for_10_minutes_to_page_whatever_the_tick(template):
    alarm = template.alarm("archive-failing")
    assert (alarm["MetricName"], alarm["Threshold"]) == ("ArchivesFailing", 0)
    assert alarm["Period"] * alarm["EvaluationPeriods"] == 10 * 60


def test_only_a_subject_brings_the_rights_that_an_erasure_needs(tmp_path):
    policies = {"p": POLICY | {"archive": "s3://acme/db"}}
    subjects = {"user": {"table": "users", "ledger": "s3://acme/erasures"}}
    app = new_app(tmp_path)
    stack = PgdrainStack(
        app,
        config=replace(
            config(),
            **{
                key: getattr(parse({"policies": policies, "subjects": subjects}), key)
                for key in ("policies", "subjects")
            },
        ),
    )
    template = Template(app.synth(), stack)

    archive = {(action, S3 + "acme/db/*", None) for action in ("s3:GetObject", "s3:PutObject")}
    both = archive | {
        ("s3:ListBucket", S3 + "acme", "StringLike s3:prefix db/*"),
        ("s3:GetObject", S3 + "acme/erasures/user/*", None),
        ("s3:PutObject", S3 + "acme/erasures/user/*", None),
    }
    assert rights(template, "worker", "s3") == both | {
        ("s3:DeleteObject", S3 + "acme/db/p/*", None),
        ("s3:DeleteObjectVersion", S3 + "acme/db/p/*", None),
        ("s3:ListBucketVersions", S3 + "acme", "StringLike s3:prefix db/p/*"),
    }
    assert rights(template, "control", "s3") == both | {
        ("s3:ListBucketVersions", S3 + "acme", "StringLike s3:prefix erasures/user/*")
    }
