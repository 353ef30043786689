"""The real `cdk` command on app.py, with real assets.

moto runs Lambdas in Docker, so here a subprocess stands in for Lambda. moto itself skips
schedules, alarms and policies, and checks no permission: the tests of the template cover those.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import boto3
import psycopg
import pytest
from moto.awslambda.models import LambdaFunction
from moto.cloudformation import cloudformation_backends
from moto.core.config import default_user_config
from moto.server import ThreadedMotoServer

from pgdrain_cli.sandbox.aws import ACCOUNT, REGION, isolated_environment
from tests.infra.runnable import CA, outdir, write_project
from tests.infra.templates import ROOT
from tests.infra.tls import PASSWORD, tls_postgres

pytestmark = pytest.mark.timeout(600)  # A cold cache downloads the wheels of two platforms.

RUNTIME = """
import importlib, json, pkgutil, sys
import digest, pgdrain
from types import SimpleNamespace

# Only `worker --listen` loads these, so the asset leaves out the library that they need.
for_listening = ("pgdrain.hosts.standalone.exporter", "pgdrain.hosts.standalone.listening")
for module in pkgutil.walk_packages(pgdrain.__path__, "pgdrain."):
    if module.name not in for_listening:
        importlib.import_module(module.name)
context = SimpleNamespace(get_remaining_time_in_millis=lambda: 300_000)
pkgutil.resolve_name(sys.argv[1])(json.load(sys.stdin), context)
"""


def cdk(*arguments, cwd=ROOT, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = shutil.which("cdk", path=path)
    assert command, "The cdk command is missing. `make test` installs it."
    return subprocess.run(
        [command, "--no-notices", "--no-color", *map(str, arguments)],
        cwd=cwd,
        env=os.environ | variables | {"PATH": path},
        capture_output=True,
        text=True,
    )


def test_the_example_synthesizes_for_arm_with_no_account(tmp_path):
    done = cdk("synth", "--quiet", "--output", tmp_path, CDK_HOME=str(tmp_path / "home"))
    assert done.returncode == 0, done.stderr
    assert "missing" not in json.loads((tmp_path / "manifest.json").read_text())  # No look-ups.
    (asset,) = tmp_path.glob("asset.*")
    assert list(asset.glob("psycopg_binary/*.cpython-313-aarch64-linux-gnu.so"))
    assert (asset / f"botocore-{metadata.version('botocore')}.dist-info").is_dir()
    assert (asset / "pgdrain/hosts/aws/credentials.py").is_file()
    assert not {"pgdrain_cli", "pgdrain_cdk", "rich", "bin"} & {p.name for p in asset.iterdir()}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[aws]\nworker = 8", "[aws] worker: unknown key. Did you mean workers?"),
        (
            '[jobs.a]\nhandler = "absent:run"\n[aws]\nhost = "h"\ndbname = "d"\n'
            'iam_user = "u"\niam_resource_id = "db-A"',
            "[jobs.a] handler needs the module absent",
        ),
    ],
    ids=["when read", "when bundled"],
)
def test_a_fault_in_the_config_is_one_message(tmp_path, text, message):
    (tmp_path / "other.toml").write_text(text)
    variables = {
        "PGDRAIN_CONFIG": str(tmp_path / "other.toml"),
        "CDK_OUTDIR": str(tmp_path / "out"),
    }
    done = subprocess.run(
        [sys.executable, ROOT / "app.py"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2
    assert done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr


@pytest.fixture
def account(monkeypatch, tmp_path):
    """A moto in this process, so that its Lambda can be replaced."""
    monkeypatch.setenv("MOTO_IAM_LOAD_MANAGED_POLICIES", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    port = server.get_host_and_port()[1]
    for name, value in isolated_environment(f"http://127.0.0.1:{port}").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("CDK_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MOTO_PORT", str(port))
    monkeypatch.setattr("moto.settings.moto_server_host", lambda: "http://127.0.0.1")
    monkeypatch.setitem(default_user_config, "lambda", {"use_docker": False})
    seen = SimpleNamespace(task=tmp_path / "task", runs=[])

    def invoke(function, body, *_):
        zipfile.ZipFile(io.BytesIO(function.code_bytes)).extractall(seen.task)
        own = {
            k: v.replace("/var/task", str(seen.task)) for k, v in function.environment_vars.items()
        }
        # Without site-packages, the asset is all that there is to import.
        done = subprocess.run(
            [sys.executable, "-S", "-c", RUNTIME, function.handler],
            input=body,
            cwd=seen.task,
            env=os.environ | own,
            capture_output=True,
            text=True,
        )
        event = json.loads(body)
        stack = cloudformation_backends[ACCOUNT][REGION].get_stack(event["StackId"])
        resource = stack.get_custom_resource(event["LogicalResourceId"])
        seen.runs.append((resource.is_created(), done.stdout + done.stderr))
        if not resource.is_created():  # moto ignores a failure, and the command would wait forever.
            resource.set_data({})
            stack.verify_readiness()

    monkeypatch.setattr(LambdaFunction, "invoke", invoke)
    yield seen
    server.stop()


def write_project_in_a_vpc(folder, port):
    ec2 = boto3.client("ec2")
    vpc = ec2.create_vpc(CidrBlock="10.0.0.0/16")["Vpc"]["VpcId"]
    login = json.dumps({"username": "app", "password": PASSWORD})
    subnet = ec2.create_subnet(VpcId=vpc, CidrBlock="10.0.0.0/24")["Subnet"]["SubnetId"]
    group = ec2.create_security_group(VpcId=vpc, GroupName="db", Description="db")["GroupId"]
    secret = boto3.client("secretsmanager").create_secret(Name="db", SecretString=login)
    return write_project(
        folder,
        stack_name="nightly",
        vpc_id=vpc,
        subnet_ids=[subnet],
        database_security_group_ids=[group],
        secret_arn=secret["ARN"],
        port=port,
    )


@pytest.mark.filterwarnings("ignore:Tried to parse .* not supported by moto")
@pytest.mark.skipif(sys.platform != "linux", reason="The asset's wheels are Linux's.")
def test_a_deploy_applies_the_config_with_the_uploaded_asset_over_verified_tls(
    account, tmp_path, tmp_path_factory
):
    with tls_postgres(CA) as postgres:
        out = ("--output", outdir(tmp_path_factory))
        variables = {"PGDRAIN_CONFIG": str(write_project_in_a_vpc(tmp_path, postgres.port))}
        bootstrap = cdk("bootstrap", f"aws://{ACCOUNT}/{REGION}", cwd=tmp_path)
        assert bootstrap.returncode == 0, bootstrap.stderr
        deploy = cdk("deploy", "--method=direct", "--require-approval=never", *out, **variables)
        assert deploy.returncode == 0, deploy.stderr
        ((answered_success, log),) = account.runs
        assert answered_success, log
        with psycopg.connect(postgres.dsn("app")) as connection:
            applied = connection.execute(
                "SELECT id, payload FROM pgdrain.cron_schedules"
            ).fetchall()

    assert applied == [("digest", {"subject": "{{resolve:ssm:é}}"})]
    assert "s3cr3t" not in log + deploy.stdout + deploy.stderr
    assert not (account.task / ".env").exists()
    # Flags of 1 mark a .pyc that Python uses without looking at its source's time.
    (compiled,) = account.task.glob("psycopg/__pycache__/__init__.*.pyc")
    assert compiled.read_bytes()[4] == 1

    (stack,) = boto3.client("cloudformation").describe_stacks(StackName="nightly")["Stacks"]
    assert stack["StackStatus"] == "CREATE_COMPLETE"
    (name,) = (o["OutputValue"] for o in stack["Outputs"] if "ControlFunction" in o["OutputKey"])
    control = boto3.client("lambda").get_function_configuration(FunctionName=name)
    assert control["Handler"] == "pgdrain.handlers.control.handler"
