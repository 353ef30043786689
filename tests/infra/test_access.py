"""What each function may do, how it logs in, and what it can reach."""

import pytest

from pgdrain.hosts.aws.credentials import VARIABLES
from tests.infra.templates import FUNCTIONS, SECRET, flat

COMMON = {"logs:CreateLogStream", "logs:PutLogEvents", "secretsmanager:GetSecretValue"}
OWN = {
    "trigger": {"sqs:SendMessage"},
    "worker": {
        "sqs:ChangeMessageVisibility",
        "sqs:DeleteMessage",
        "sqs:GetQueueAttributes",
        "sqs:ReceiveMessage",
    },
    "deploy": set(),
    "control": set(),
}
each_function = pytest.mark.parametrize("name", FUNCTIONS)


@each_function
def test_a_function_may_do_only_its_own_work(example, name):
    allowed = example.allowed(name)
    anywhere = {action for action, resource in allowed.items() if resource == "*"}
    assert allowed.keys() - anywhere == COMMON | OWN[name]
    assert "ec2:CreateNetworkInterface" in anywhere
    assert all(action.startswith("ec2:") and "*" not in action for action in anywhere)
    assert all(example.target(allowed[action]) == example.queue for action in OWN[name])
    assert allowed["secretsmanager:GetSecretValue"] == SECRET
    own_log = example.function(name)["LoggingConfig"]["LogGroup"]["Ref"]
    assert allowed["logs:PutLogEvents"] == {"Fn::GetAtt": [own_log, "Arn"]}


def test_no_role_has_a_managed_policy(template):
    assert "ManagedPolicyArns" not in template.text


def test_only_this_accounts_scheduler_may_invoke_and_only_the_trigger(example):
    role = example.target(example.one("::Schedule")["Target"]["RoleArn"])
    (trust,) = role["AssumeRolePolicyDocument"]["Statement"]
    (statement,) = role["Policies"][0]["PolicyDocument"]["Statement"]
    assert trust["Principal"] == {"Service": "scheduler.amazonaws.com"}
    assert trust["Condition"] == {"StringEquals": {"aws:SourceAccount": {"Ref": "AWS::AccountId"}}}
    assert statement["Action"] == "lambda:InvokeFunction"
    assert example.target(statement["Resource"]) == example.function("trigger")


@each_function
def test_a_customers_key_decrypts_only_through_secrets_manager(private, name):
    (decrypt,) = (each for each in private.statements(name) if each["Action"] == "kms:Decrypt")
    assert decrypt["Resource"] == "arn:aws:kms:eu-west-1:123456789012:key/1a2b"
    assert decrypt["Condition"] == {
        "StringLike": {"kms:ViaService": "secretsmanager.*.amazonaws.com"}
    }


@each_function
def test_the_address_is_in_the_variables_that_the_credentials_module_reads(private, name):
    assert {key: private.environment(name)[variable] for key, variable in VARIABLES.items()} == {
        "host": "game.abc.eu-west-1.rds.amazonaws.com",
        "port": "6432",
        "dbname": "game",
        "sslmode": "verify-full",
        "sslrootcert": "/var/task/pgdrain-ca.pem",
    }


@each_function
def test_iam_authentication_allows_one_user_of_one_database_and_no_secret(proxy, name):
    allowed = proxy.allowed(name)
    assert allowed.keys() - OWN[name] == {
        "logs:CreateLogStream",
        "logs:PutLogEvents",
        "rds-db:connect",
    }
    assert flat(allowed["rds-db:connect"]) == (
        "arn:${AWS::Partition}:rds-db:${AWS::Region}:${AWS::AccountId}:dbuser:prx-0123abc/pgdrain"
    )
    assert proxy.environment(name)["PGDRAIN_IAM_USER"] == "pgdrain"
    assert "PGDRAIN_SECRET_ARN" not in proxy.environment(name)


def test_tls_is_verified_with_or_without_a_bundle(template):
    assert template.environment()["PGDRAIN_SSLMODE"] == "verify-full"


def test_only_rds_without_its_bundle_is_warned_of(example, private, proxy):
    assert "has no `ca_bundle`" in example.warnings
    assert "ca_bundle" not in proxy.warnings
    assert private.warnings == ""


def test_no_password_is_in_a_template_or_resolved_into_one(template):
    for trace in ("password", "pgdrain_dsn", "{{resolve:"):
        assert trace not in template.text.lower()


@each_function
def test_functions_run_in_the_named_subnets_and_groups(private, name):
    assert private.function(name)["VpcConfig"] == {
        "SecurityGroupIds": ["sg-0000000a", "sg-0000000b"],
        "SubnetIds": ["subnet-0000000a", "subnet-0000000b"],
    }


def test_the_database_lets_in_the_stacks_own_group_on_one_port(example):
    rule = example.one("SecurityGroupIngress")
    assert rule["GroupId"] == "sg-0123456789abcdef0"
    assert (rule["IpProtocol"], rule["FromPort"], rule["ToPort"]) == ("tcp", 5432, 5432)
    assert [rule["SourceSecurityGroupId"]] == example.function("worker")["VpcConfig"][
        "SecurityGroupIds"
    ]


def test_the_rule_follows_the_configured_port_and_group(private):
    rule = private.one("SecurityGroupIngress")
    assert (rule["SourceSecurityGroupId"], rule["FromPort"]) == ("sg-0000000a", 6432)


def test_subnets_with_no_nat_get_a_way_to_sqs_secrets_manager_and_s3(private, example):
    endpoints = {flat(each["ServiceName"]): each for each in private.all("VPCEndpoint")}
    assert endpoints.pop("com.amazonaws.eu-west-1.s3")["RouteTableIds"] == ["rtb-0000000a"]
    assert endpoints.keys() == {f"com.amazonaws.eu-west-1.{s}" for s in ("sqs", "secretsmanager")}
    for endpoint in endpoints.values():
        assert endpoint["PrivateDnsEnabled"]
        assert endpoint["SubnetIds"] == ["subnet-0000000a", "subnet-0000000b"]
        (rule,) = private.target(endpoint["SecurityGroupIds"][0])["SecurityGroupIngress"]
        assert (rule["CidrIp"], rule["FromPort"], rule["ToPort"]) == ("0.0.0.0/0", 443, 443)
    assert example.all("VPCEndpoint") == []


def test_with_no_vpc_there_is_no_network(proxy):
    assert "VpcConfig" not in proxy.text
    assert "ec2:" not in proxy.text.lower()
