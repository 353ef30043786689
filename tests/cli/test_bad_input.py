"""Each slip gets one message that names its cause, its exit code, and changes nothing."""

import json

import pytest

from pgdrain_cli.sandbox.host import free_port
from tests.support.command import call
from tests.support.project import POLICY


@pytest.fixture(autouse=True)
def table(project):
    project.table(expired=10, live=10)


@pytest.mark.parametrize("command", ["apply", "plan"])
@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"table": "tt"}, "Did you mean public.t?"),
        ({"column": "att"}, "Did you mean at?"),
        ({"column": "id"}, "column_unit"),
        ({"keep": "30 dys"}, 'unknown unit "dys"'),
        ({"wher": "true"}, "Did you mean where?"),
        ({"schedule": "0 25 * * *"}, "25"),
        ({"table": "pg_class", "column": "relpages"}, "not an application's table"),
    ],
)
def test_a_bad_policy_is_refused_with_nothing_changed(project, command, keys, said):
    project.configure(policies={"good": POLICY, "p": POLICY | keys})

    done = call(project, command)

    assert done.returncode == 2
    assert said in " ".join((done.stdout + done.stderr).split())
    assert project.value("select to_regnamespace('pgdrain') is null and count(*) = 20 from t")


@pytest.mark.parametrize("command", ["apply", "plan", "run p", "start p", "status", "worker"])
def test_a_database_that_is_down_needs_a_person(project, command):
    project.configure(policies={"p": POLICY})
    dsn = f"postgresql://app:s3cret@127.0.0.1:{free_port()}/game"

    done = project.pgdrain(*command.split(), "--dsn", dsn, "--json")

    assert done.returncode == json.loads(done.stdout)["exit_code"] == 1
    assert done.stderr.startswith("Cannot reach the database")
    assert done.stderr.count("\n") == 1
    assert "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "dsn",
    [
        "postgresql://app:x@s3cret@127.0.0.1/game",
        "postgresql://127.0.0.1:s3cret/x@127.0.0.1/game",
        "postgresql://app:s3cret%zz@127.0.0.1/game",
        "host=127.0.0.1 password=x s3cret",
        "postgresql+psycopg://app:s3cret@127.0.0.1/game",
    ],
)
def test_a_malformed_dsn_is_never_echoed(project, dsn):
    done = call(project, "status", "--dsn", dsn)

    assert done.returncode == 2
    assert "DSN" in done.stderr
    assert "s3cret" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("run pp", "Did you mean p?"),
        ("status --dsn postgresql+psycopg2://127.0.0.1/app", "names a driver"),
        ("run p --cutoff yesterday", "--cutoff"),
        ("verify --cutoff yesterday", "--cutoff"),
        ("run p --stack game", "pgdrain start"),
        ("status 99", "no run 99"),
        ("status 99999999999999999999", "no run"),
        ("status p", "no run yet"),
        ("pause", "--all"),
        ("plan --config nowhere.toml", "nowhere.toml"),
        ("plan --config .", "Cannot read"),
    ],
)
def test_a_bad_argument_is_refused(project, command, said):
    project.policy()

    done = call(project, *command.split())

    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
    assert project.value("select count(*) from pgdrain.runs") == 0


def test_a_usage_error_is_still_one_json_value(project):
    done = call(project, "run", "p", "--workers", "0", "--json")

    assert done.returncode == json.loads(done.stdout)["exit_code"] == 2
    assert "--workers" in done.stderr


def test_run_before_apply_says_to_apply(project):
    project.configure(policies={"p": POLICY})

    done = call(project, "run", "p")

    assert done.returncode == 2
    assert "pgdrain apply" in done.stderr


@pytest.mark.parametrize("command", ["run", "start"])
def test_a_file_that_differs_from_the_applied_policy_is_refused(project, command):
    project.policy()
    project.configure(policies={"p": POLICY | {"keep": "100 years"}})

    done = call(project, command, "p")

    assert done.returncode == 2
    assert "keep" in done.stderr
    assert project.value("select count(*) from t") == 20


@pytest.mark.slow
def test_another_cutoff_is_refused_while_a_run_is_unfinished(project):
    project.policy()
    started = json.loads(call(project, "start", "p", "--json").stdout)

    assert call(project, "run", "p", "--cutoff", "2021-01-01").returncode == 2
    finished = json.loads(call(project, "run", "p", "--json").stdout)
    assert (finished["run_id"], finished["cutoff"]) == (started["run_id"], started["cutoff"])
