import json

import msgspec
import pytest

from pgdrain.config import parse
from pgdrain.errors import BadConfig
from pgdrain.hosts.aws.members import Members
from pgdrain_cdk import PgdrainStack, asset
from pgdrain_cdk.bundle import Bundle
from tests.infra.templates import FUNCTIONS, POLICY, SECRET, Template, flat, listed, new_app


def secret(n):
    return SECRET.replace("pgdrain", f"customer-{n}")


def synthesized(folder, size, policies=1, **own):
    entries = {f"d{n}": {"secret_arn": secret(n)} | own for n in range(size)}
    keys = POLICY | {"archive": "s3://acme/{database}", "archive_keep": "9 days"}
    config = parse({"databases": entries, "policies": {f"p{n}": keys for n in range(policies)}})
    stack = PgdrainStack(app := new_app(folder), config=config)
    return Template(app.synth(), stack)


def test_the_largest_fleet_has_one_queue_the_same_alarms_and_rights_by_name(tmp_path, monkeypatch):
    files = {}

    def bundle(*arguments):
        files.update((made := Bundle(*arguments))._own)
        return made

    monkeypatch.setattr(asset, "Bundle", bundle)
    small, large = synthesized(tmp_path / "a", 2), synthesized(tmp_path / "b", 100)

    for kind in ("::Alarm", "::Queue", "::Schedule", "::Function"):
        assert small.ids(kind) == large.ids(kind)
    assert large.alarm("database-down")["MetricName"] == "DatabasesDown"
    text = files[large.environment("worker")["PGDRAIN_FLEET"].removeprefix("/var/task/")]
    logins = msgspec.json.decode(text, type=Members).logins
    assert [one["PGDRAIN_SECRET_ARN"] for one in logins.values()] == list(map(secret, range(100)))
    assert logins["d0"]["PGDRAIN_CA_BUNDLE"].removeprefix("/var/task/") in files
    for name in FUNCTIONS:
        assert len(json.dumps(large.environment(name))) < 4096
        role = large.target(large.function(name)["Role"])
        documents = [large.target(one)["PolicyDocument"] for one in role["ManagedPolicyArns"]]
        statements = [one for document in documents for one in document["Statement"]]
        for one in statements:
            one["Resource"] = [
                flat(arn).replace("${AWS::Partition}", "aws") for arn in listed(one["Resource"])
            ]
        assert max(len(json.dumps(one, separators=(",", ":"))) for one in documents) <= 6144

        def granted(action, statements=statements):
            return {a for s in statements if action in listed(s["Action"]) for a in s["Resource"]}

        assert granted("secretsmanager:GetSecretValue") == set(map(secret, range(100)))
        deletable = {f"arn:aws:s3:::acme/d{n}/p0/*" for n in range(100) if name == "worker"}
        assert granted("s3:DeleteObject") == deletable


@pytest.mark.parametrize(
    ("size", "keys", "words"),
    [
        (2, {"host": "one.example", "dbname": "app"}, "is the same database as"),
        (2, {"moved_from": ["folder"]}, "moved_from: will not do"),
        (100, {"policies": 20}, "more than one IAM role can hold"),
    ],
)
def test_a_fleet_that_cannot_be_deployed_is_refused(tmp_path, size, keys, words):
    with pytest.raises(BadConfig, match=words):
        synthesized(tmp_path, size, **keys)
