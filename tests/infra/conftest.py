"""One app with a stack of each kind, synthesized once."""

from types import SimpleNamespace

import pytest
from aws_cdk import Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_sns as sns

from pgdrain_cdk import Pgdrain, PgdrainStack
from tests.infra.templates import ARCHIVE_KEY, POLICY, ROOT, Template, config, new_app
from tests.infra.tls import authority

AWKWARD = (
    "${Token[TOKEN.1]} #{Token[TOKEN.2]} {{resolve:secretsmanager:x}} ${AWS::Region} "
    '-1.888154589708815e+289 \\{{ "é" 日本 🙂 100%'
)


def private_config(folder):
    """Subnets with no NAT, a secret that RDS manages, and no default left alone."""
    (folder / "rds.pem").write_bytes(authority().pem)
    return config(
        folder,
        policies={"größe": POLICY | {"where": f"note <> '{AWKWARD}'", "deadline": "8 hours"}},
        jobs={
            "report": {
                "sql": "call report()",
                "timeout": "14 minutes",
                "deadline": "1 hour",
                "payload": {AWKWARD: {"a": {"b": AWKWARD}}, "n": -1.888154589708815e289},
            }
        },
        stack_name="private",
        region="eu-west-1",
        tags={"Team": "data eng"},
        vpc_id="vpc-0000000a",
        subnet_ids=["subnet-0000000a", "subnet-0000000b"],
        security_group_ids=["sg-0000000a", "sg-0000000b"],
        database_security_group_ids=["sg-0000000d"],
        endpoints=["sqs", "secretsmanager", "s3"],
        route_table_ids=["rtb-0000000a"],
        secret_arn="arn:aws:secretsmanager:eu-west-1:123456789012:secret:rds!db-1a2b-AbCdEf",
        secret_key_arn="arn:aws:kms:eu-west-1:123456789012:key/1a2b",
        host="game.abc.eu-west-1.rds.amazonaws.com",
        port=6432,
        dbname="game",
        ca_bundle="rds.pem",
        workers=16,
        tick="5 minutes",
        memory_mb=1024,
        architecture="x86_64",
        python_version="3.14",
        alarm_topic_arn="arn:aws:sns:eu-west-1:123456789012:oncall",
        log_retention="45 days",
    )


def proxy_config():
    return config(
        stack_name="proxy",
        secret_arn=None,
        iam_user="pgdrain",
        iam_resource_id="prx-0123abc",
        host="game.proxy-abc.us-east-1.rds.amazonaws.com",
        dbname="game",
    )


def archiving_config():
    """Two policies share a prefix, of which b expires. One has a whole bucket, and one none."""
    places = {"a": "s3://acme/db/größe/", "b": "s3://acme/db/größe", "c": "s3://all.of.it"}
    policies = {name: POLICY | {"table": name, "archive": url} for name, url in places.items()}
    policies["b"]["archive_keep"] = "30 days"
    return config(
        policies=policies | {"old": POLICY}, stack_name="archiving", archive_key_arn=ARCHIVE_KEY
    )


def host_stack(app):
    """Another team's stack, which brings its own VPC, database, secret and topic."""
    stack = Stack(app, "shop")
    isolated = ec2.SubnetType.PRIVATE_ISOLATED
    vpc = ec2.Vpc(
        stack, "Vpc", subnet_configuration=[ec2.SubnetConfiguration(name="a", subnet_type=isolated)]
    )
    vpc.add_gateway_endpoint("S3", service=ec2.GatewayVpcEndpointAwsService.S3)
    secret = secretsmanager.Secret(stack, "Secret", encryption_key=kms.Key(stack, "Key"))
    pgdrain = Pgdrain(
        stack,
        "Retention",
        config=ROOT / "pgdrain.toml",
        vpc=vpc,
        subnets=ec2.SubnetSelection(subnet_type=isolated),
        security_groups=[ec2.SecurityGroup(stack, "Jobs", vpc=vpc)],
        database=ec2.Connections(
            security_groups=[ec2.SecurityGroup(stack, "Database", vpc=vpc)],
            default_port=ec2.Port.tcp(5544),
        ),
        secret=secret,
        topic=sns.Topic(stack, "Oncall"),
    )
    pgdrain.worker.add_to_role_policy(
        iam.PolicyStatement(actions=["ses:SendEmail"], resources=["*"])
    )
    return stack


@pytest.fixture(scope="session")
def stacks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stacks")
    app = new_app(folder / "out")
    private = private_config(folder)
    own = {
        "example": PgdrainStack(app, config=ROOT / "pgdrain.toml"),
        "private": PgdrainStack(app, config=private),
        "proxy": PgdrainStack(app, config=proxy_config()),
        "archiving": PgdrainStack(app, config=archiving_config()),
    }
    made = own | {"shop": host_stack(app)}
    assembly = app.synth()
    templates = {name: Template(assembly, stack) for name, stack in made.items()}
    return SimpleNamespace(templates=templates, own=own, private_config=private)


@pytest.fixture
def example(stacks):
    return stacks.templates["example"]


@pytest.fixture
def private(stacks):
    return stacks.templates["private"]


@pytest.fixture
def proxy(stacks):
    return stacks.templates["proxy"]


@pytest.fixture
def archiving(stacks):
    return stacks.templates["archiving"]


@pytest.fixture
def shop(stacks):
    return stacks.templates["shop"]


@pytest.fixture(params=["example", "private", "proxy", "archiving", "shop"])
def template(request, stacks):
    return stacks.templates[request.param]
