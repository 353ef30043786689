"""Real servers on loopback, one of each for a pytest process, and a fresh database for a test."""

import atexit
import gc
import os
import socket
import uuid
from pathlib import Path

import boto3
import psycopg
import pytest
from hypothesis import HealthCheck, settings

from pgdrain.store import Database, schema
from pgdrain_cli.sandbox.aws import create_queues, isolated_environment, moto_server
from pgdrain_cli.sandbox.host import LOOPBACK
from pgdrain_cli.sandbox.programs import programs
from tests.support.postgres import Postgres

pytest_plugins = ["tests.support.fixtures"]


# The tests in these folders copy the control schema, because migrating is a tenth of their time.
BEGIN_MIGRATED = ("archive", "engine", "erase", "families", "holds", "policies", "tables", "tasks")

# The CDK, boto3 and the collected tests are millions of objects that live until the end, so
# looking through them for garbage only costs time.
gc.set_threshold(100_000)


def pytest_collection_finish():
    gc.freeze()


def isolate(endpoint):
    environment = isolated_environment(endpoint)
    for name in os.environ.keys() - environment.keys():
        del os.environ[name]
    os.environ.update(environment)


# Until a test asks for moto, AWS is a port that this process holds and never listens on.
closed_port = socket.socket()
closed_port.bind((LOOPBACK, 0))
atexit.register(closed_port.close)
isolate(f"http://{LOOPBACK}:{closed_port.getsockname()[1]}")

# Importing aws_cdk starts Node, and collection does that before any fixture runs.
NODE = programs("nodejs=22")
os.environ["PATH"] = f"{NODE}{os.pathsep}{os.environ.get('PATH', os.defpath)}"

settings.register_profile(
    "pgdrain",
    derandomize=True,
    deadline=None,
    print_blob=True,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("pgdrain")


@pytest.fixture(scope="session")
def node():
    """The bin folder of Node, which is on the PATH."""
    return NODE


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        with psycopg.connect(server.dsn(), autocommit=True) as admin:
            admin.execute("CREATE ROLE app LOGIN; CREATE ROLE other LOGIN")
        with psycopg.connect(server.dsn("template1"), autocommit=True) as template:
            template.execute("GRANT ALL ON SCHEMA public TO app, other")
        yield server


@pytest.fixture(scope="session")
def migrated(postgres):
    """The name of a template that has the control schema, with nothing applied."""
    with psycopg.connect(postgres.dsn(), autocommit=True) as admin:
        admin.execute("CREATE DATABASE migrated OWNER app")
    with Database(postgres.dsn("migrated", "app")) as db:
        db.once(schema.migrate)
    return "migrated"


@pytest.fixture
def database(postgres, request):
    """The name of a database that `app` owns, and that has no tables of an application."""
    name, template = f"test_{uuid.uuid4().hex[:12]}", "template1"
    folder = request.path.relative_to(Path(__file__).parent).parts[0]
    if folder in BEGIN_MIGRATED and not request.node.get_closest_marker("unmigrated"):
        template = request.getfixturevalue("migrated")
    # Copying files is quicker than the default of 15 and later, which logs every page.
    strategy = "STRATEGY file_copy" if postgres.version >= 15 else ""
    with psycopg.connect(postgres.dsn(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name} OWNER app TEMPLATE {template} {strategy}")
    yield name
    # A new connection, for the test may have restarted the server.
    with psycopg.connect(postgres.dsn(), autocommit=True) as admin:
        admin.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def moto():
    """moto's URL, at which every AWS client made from now on points."""
    with moto_server() as url:
        endpoints = {k: v for k, v in isolated_environment(url).items() if "AWS_ENDPOINT" in k}
        os.environ.update(endpoints)
        yield url


@pytest.fixture(scope="session")
def sqs(moto):
    return boto3.client("sqs", endpoint_url=moto)


@pytest.fixture
def queues(sqs):
    """Two receives, not five, so that a poison message reaches the DLQ in two seconds."""
    created = create_queues(sqs, uuid.uuid4().hex, visibility_seconds=300, max_receives=2)
    yield created
    for url in (created.url, created.dlq_url):
        sqs.delete_queue(QueueUrl=url)
