import json
import socket
import traceback
import uuid

import boto3
import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from pgdrain.errors import Refused, Unreachable
from pgdrain.hosts.aws import credentials
from pgdrain.hosts.aws.credentials import conninfo
from tests.infra.tls import PASSWORD, authority, tls_postgres

LOGIN = {"username": "app", "password": PASSWORD}
FULL = LOGIN | {"host": "db.invalid", "port": 5432, "dbname": "game", "engine": "postgres"}
MISSING = "arn:aws:secretsmanager:us-east-1:123456789012:secret:{}-AbCdEf"


@pytest.fixture
def store(moto, monkeypatch):
    """Stores a secret's next value, and names the secret in the environment."""
    client = boto3.client("secretsmanager")
    arn = client.create_secret(Name=uuid.uuid4().hex)["ARN"]
    monkeypatch.setenv("PGDRAIN_SECRET_ARN", arn)
    return lambda value: client.put_secret_value(
        SecretId=arn, SecretString=value if isinstance(value, str) else json.dumps(value)
    )


@pytest.fixture
def variables(monkeypatch):
    def set_all(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"PGDRAIN_{name}", str(value))

    return set_all


@pytest.fixture(scope="module")
def secured():
    with tls_postgres(ca := authority()) as server:
        yield server.port, ca.pem


def settings(fresh=False):
    return conninfo_to_dict(conninfo(fresh))


def test_a_dsn_wins_and_needs_no_aws(variables):
    variables(DSN="postgresql://a@b/c", SECRET_ARN=MISSING.format("unused"))
    assert conninfo(False) == "postgresql://a@b/c"


def test_an_empty_environment_is_refused_with_the_three_ways_in():
    with pytest.raises(Refused, match="PGDRAIN_DSN, PGDRAIN_SECRET_ARN or PGDRAIN_IAM_USER"):
        conninfo(False)


@pytest.mark.slow
def test_a_full_secret_alone_reaches_a_plain_postgres(store, postgres, database):
    store(FULL | {"host": "127.0.0.1", "port": postgres.port, "dbname": database})
    with psycopg.connect(conninfo(False)) as connection:
        assert (connection.info.user, connection.info.dbname) == ("app", database)


def test_the_secret_is_cached_until_a_fresh_one_is_asked_for(store):
    store(FULL)
    assert settings()["password"] == PASSWORD
    store(FULL | {"password": "rotated"})
    assert settings()["password"] == PASSWORD
    assert settings(fresh=True)["password"] == "rotated"
    assert settings()["password"] == "rotated"


@pytest.mark.slow
def test_a_configured_proxy_wins_over_the_secrets_host(store, variables):
    store(FULL)
    variables(DB_HOST="proxy.invalid")
    assert (settings()["host"], settings()["dbname"]) == ("proxy.invalid", "game")


@pytest.mark.parametrize("key", ["host", "dbname"])
def test_a_missing_address_is_never_guessed(store, key):
    store(FULL | {key: ""})
    with pytest.raises(Refused, match=f"Set `{key}` in"):
        conninfo(False)


@pytest.mark.parametrize("text", ["hunter2", '"hunter2"', '{"pass": "hunter2"}', '{"a": hunter2'])
def test_a_secret_of_another_shape_is_refused_and_not_shown(store, text):
    store(text)
    with pytest.raises(Refused, match="not JSON with `username` and `password`") as refusal:
        conninfo(False)
    assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_secret_that_is_not_there_is_refused_by_name(moto, variables):
    variables(SECRET_ARN=MISSING.format("gone"))
    with pytest.raises(Refused, match=r"secret:gone-AbCdEf.*ResourceNotFound.*`secret_arn`"):
        conninfo(False)


@pytest.mark.slow
def test_no_way_to_secrets_manager_points_at_the_endpoint(variables, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{closed.getsockname()[1]}")
        monkeypatch.setattr(credentials, "_provider", credentials._provider.__wrapped__)
        variables(SECRET_ARN=MISSING.format("cut-off"))
        with pytest.raises(Unreachable, match="a NAT or a VPC endpoint"):
            conninfo(False)


def test_iam_authentication_signs_a_token_for_the_host_and_the_user(variables):
    variables(IAM_USER="drainer", DB_HOST="db.invalid", DB_NAME="game")
    found = settings()
    assert found["password"].startswith("db.invalid:5432/?Action=connect&DBUser=drainer&")
    assert "X-Amz-Signature=" in found["password"]
    assert (found["user"], found["sslmode"]) == ("drainer", "require")


@pytest.fixture
def verified(store, variables, secured, tmp_path):
    """A secret as RDS manages them, and the rest as the stack sets it."""
    port, pem = secured
    (bundle := tmp_path / "ca.pem").write_bytes(pem)
    store(LOGIN)
    variables(
        DB_HOST="localhost", DB_PORT=port, DB_NAME="app", SSLMODE="verify-full", CA_BUNDLE=bundle
    )
    return bundle


@pytest.mark.slow
def test_a_secret_that_rds_manages_logs_in_over_verified_tls(verified):
    with psycopg.connect(conninfo(False)) as connection:
        assert connection.pgconn.ssl_in_use


def test_a_server_that_another_authority_signed_is_not_trusted(verified):
    verified.write_bytes(authority().pem)
    with pytest.raises(psycopg.OperationalError, match="certificate verify failed"):
        psycopg.connect(conninfo(False))


def test_a_server_under_another_name_is_not_trusted(verified, variables):
    variables(DB_HOST="127.0.0.1")
    with pytest.raises(psycopg.OperationalError, match="does not match host name"):
        psycopg.connect(conninfo(False))
