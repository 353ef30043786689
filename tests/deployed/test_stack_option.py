"""`--stack`: the command, boto3, a loopback Invoke API and the control function."""

import json
import shlex
import socket
from types import SimpleNamespace

import boto3
import pytest

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.operations.version import version
from pgdrain_cli import remote
from pgdrain_cli.commands import status
from tests.deployed.loopback import serving
from tests.deployed.runtime import MOST_BYTES
from tests.support.command import call
from tests.support.project import POLICY

STACK = ("--stack", "game")
CONFIG = {
    "policies": {"p": POLICY | {"schedule": "0 2 * * *"}},
    "jobs": {
        "größe": {"sql": "select 1", "schedule": "0 0 * * *"},
        "bad": {"sql": "select 1/0", "max_attempts": 1},
    },
}
WORK = "(a worker takes one range)"
SESSION = [
    ("plan --cutoff 2021-01-01T00:00:00Z", 0),
    ("plan p --cutoff 2021-13-01", 2),
    ("status", 0),
    ("start bad", 0),
    (WORK, None),
    ("status bad", 1),
    ("replay bad --range 99", 2),
    ("replay bad", 0),
    ("cancel bad", 0),
    ("start größe --cutoff 2021-01-01", 2),
    ("start p", 1),
    ("status", 1),
    ("approve p", 0),
    ("approve p", 2),
    ("pause p", 0),
    ("status p", 1),
    ("resume p", 0),
    ("pause --all", 0),
    ("resume p", 1),
    ("resume --all", 0),
    ("cancel p", 0),
    ("status 99", 2),
    ("status \udcff", 1),
    ("schedule disable größe", 0),
    ("schedule list", 0),
    ("schedule enable größe", 0),
    ("schedule enable absent", 2),
    ("schedule backfill größe --from 2025-05-01T00:00:00Z --to 2025-05-03T00:00:00Z", 0),
    ("schedule backfill p --from 2025-05-01T00:00:00Z --to 2025-05-03T00:00:00Z", 2),
    ("schedule next '0 9 * * 1' --after 2025-05-01T00:00:00Z", 0),
]


@pytest.fixture(scope="session")
def outputs(deployment):
    """Gives moto the real stack's outputs, with each resource's logical id as its name."""
    named = {
        key: {"Value": output["Value"]["Ref"]}
        for key, output in deployment.template.json["Outputs"].items()
    }
    for name, shown in {"game": named, "other": {}}.items():
        body = {"Resources": {"Topic": {"Type": "AWS::SNS::Topic"}}, "Outputs": shown}
        boto3.client("cloudformation").create_stack(StackName=name, TemplateBody=json.dumps(body))


@pytest.fixture(autouse=True)
def invoke_api(stack, outputs, monkeypatch):
    """Setting `instead` makes it answer with that function.

    Until `asks_version` is set, the question for its version is not counted and never diverted.
    """
    api = SimpleNamespace(requests=0, instead=None, asks_version=False)
    path = f"/2015-03-31/functions/{stack.template.function_id('control')}/invocations"

    def invoke(request):
        if api.asks_version or json.loads(request.body)["operation"] != "version":
            api.requests += 1
            if api.instead:
                return api.instead(request)
        assert request.path == path
        failed, body = stack["control"].invoke_raw(request.body)
        return 200, {"X-Amz-Function-Error": "Unhandled"} if failed else {}, body

    remote._control_function.cache_clear()
    remote._require_up_to_date.cache_clear()
    with serving(invoke) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_LAMBDA", url)
        yield api
    remote._control_function.cache_clear()
    remote._require_up_to_date.cache_clear()


def play(project, *options):
    """The session, from one starting point and with the control tables' clock stopped."""
    project.admin.execute("drop schema if exists pgdrain cascade")
    project.apply(**CONFIG)
    project.admin.execute("""
        create or replace function pgdrain.now() returns timestamptz language sql stable
        as $$ select timestamptz '2025-06-01 12:00Z' $$;
        create or replace function pgdrain.worker_now() returns timestamptz language sql stable
        as 'select pgdrain.now()';
        update pgdrain.cron_schedules set next_run_at = '2025-06-02Z'""")
    for line, exit_code in SESSION:
        if line == WORK:
            assert Worker(project.db, WorkerContext()).work_on_next()
            continue
        done = call(project, *shlex.split(line), *options)
        assert done.returncode == exit_code, (line, done.stderr)
        # The commands that it suggests go through the stack too, which moves line ends.
        yield line, [" ".join(text.split()) for text in (done.stdout, done.stderr)]


@pytest.mark.parametrize("options", [(), ("--json",)], ids=["text", "json"])
def test_each_command_prints_and_exits_as_it_does_with_a_dsn(project, invoke_api, options):
    project.table(expired=12_000, live=0)
    project.sql("alter table t set (autovacuum_enabled = off); analyze t")
    direct = list(play(project, *options))
    assert invoke_api.requests == 0
    through = list(play(project, *options, *STACK))
    unsent = 2  # `schedule next` and the bad text
    comparisons = sum(line.startswith(("plan", "start")) for line, _ in SESSION)  # with the file
    assert invoke_api.requests == len(direct) - unsent + comparisons
    assert "pgdrain approve 2 --stack game" in str(through)
    for (line, expected), (_, texts) in zip(direct, through, strict=True):
        assert [text.replace(" --stack game", "") for text in texts] == expected, line


def test_watch_outlives_a_database_that_is_down(project, rds, monkeypatch):
    project.apply(jobs=CONFIG["jobs"])
    project.do("start", name="größe")
    between_frames = iter([rds.stop, lambda: (rds.start(), project.do("cancel", run="größe"))])
    monkeypatch.setattr(status, "time", SimpleNamespace(sleep=lambda _: next(between_frames)()))
    try:
        done = call(project, "status", "größe", "--watch", *STACK)
    finally:
        for step in between_frames:
            step()
    assert done.returncode == 0, done.stderr
    assert "The database cannot be reached" in done.stdout


def add_schedules(project, rows, type):
    project.apply(jobs=CONFIG["jobs"])
    project.sql(f"""
        insert into pgdrain.cron_schedules (id, type, cron_expression, next_run_at)
        select 'tenant ' || g, {type}, '0 0 * * *', now() from generate_series(1, {rows}) g""")


def test_a_result_over_lambdas_limit_arrives_whole(project):
    add_schedules(project, 28_000, "'größe'")
    done = call(project, "schedule", "list", "--json", *STACK)
    expected = project.do("schedule.list")
    assert len(json.dumps(expected, ensure_ascii=False)) > MOST_BYTES
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected


def test_a_result_too_large_even_when_compressed_is_explained(project):
    noise = "(select string_agg(encode(sha256(int4send(g * 1000 + n)), 'base64'), '')"
    add_schedules(project, 200, f"{noise} from generate_series(1, 900) n)")
    done = call(project, "schedule", "list", *STACK)
    assert done.returncode == 1
    assert "was carried out, but its result" in done.stderr


@pytest.mark.parametrize(
    ("name", "variables", "message"),
    [
        ("absent", {}, "There is no stack absent in us-east-1"),
        ("other", {}, "(CREATE_COMPLETE) holds 0 pgdrain deployments"),
        ("game", {"AWS_REGION": "eu-west-1"}, "There is no stack game in eu-west-1"),
        ("game", {"AWS_ACCESS_KEY_ID": None}, "Unable to locate credentials. Set AWS_PROFILE"),
        ("game", {"AWS_PROFILE": "absent"}, "(absent) could not be found. Set AWS_PROFILE"),
        ("game", {"AWS_REGION": None, "AWS_DEFAULT_REGION": None}, "specify a region. Set"),
    ],
    ids=["no stack", "another's", "another region", "no credentials", "no profile", "no region"],
)
def test_a_stack_that_cannot_be_found_is_refused(project, monkeypatch, name, variables, message):
    for key, value in variables.items():
        monkeypatch.setenv(key, value) if value else monkeypatch.delenv(key)
    done = call(project, "status", "--stack", name)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


NO_SUCH_OPERATION = {"error": "This pgdrain has no operation version.", "kind": "Refused"}


@pytest.mark.parametrize(
    "answer",
    [
        NO_SUCH_OPERATION,
        NO_SUCH_OPERATION | {"code": "wrong_version", "notices": []},
        {"result": version() | {"release": "0.1.10"}},
        {"result": version() | {"schema": version()["schema"] - 1}},
    ],
    ids=["first release", "second release", "lower release", "lower schema"],
)
@pytest.mark.parametrize("line", ["exempt add t id 1 --reason Audit", "start p", "plan", "verify"])
def test_an_older_stack_is_asked_for_nothing_but_its_version(project, invoke_api, answer, line):
    asked = set()

    def older(request):
        asked.add(json.loads(request.body)["operation"])
        return 200, {}, json.dumps(answer).encode()

    project.configure(**CONFIG)
    invoke_api.instead, invoke_api.asks_version = older, True
    done = call(project, *line.split(), "--json", *STACK)
    assert (done.returncode, json.loads(done.stdout)["code"]) == (2, "wrong_version")
    assert "Deploy first" in done.stderr
    assert asked == {"version"}


def test_a_newer_stack_is_used_and_asked_for_its_version_once(project, invoke_api):
    def newer(_):
        invoke_api.instead = None
        return 200, {}, json.dumps({"result": {"release": "10.0.0", "schema": 999}}).encode()

    project.apply(jobs=CONFIG["jobs"])
    invoke_api.instead, invoke_api.asks_version = newer, True
    assert call(project, "start", "größe", *STACK).returncode == 0
    assert invoke_api.requests == len(["version", "changes", "start"])


def test_the_connection_to_lambda_is_never_idle_for_as_long_as_a_nat_allows(project, monkeypatch):
    options, set_option = {}, socket.socket.setsockopt

    def record(self, level, name, value):
        options[level, name] = value
        set_option(self, level, name, value)

    monkeypatch.setattr(socket.socket, "setsockopt", record)
    call(project, "status", *STACK)
    assert options[socket.SOL_SOCKET, socket.SO_KEEPALIVE]
    assert options[socket.IPPROTO_TCP, socket.TCP_KEEPIDLE] < 350


def test_a_crashed_function_is_one_message(project, stack, invoke_api):
    def crash(request):
        failed, body = stack["control"].invoke_raw(request.body.replace(b'"run"', b'"newer"'))
        assert failed
        return 200, {"X-Amz-Function-Error": "Unhandled"}, body

    invoke_api.instead = crash
    done = project.pgdrain("status", "7", *STACK)
    assert (done.returncode, done.stdout) == (1, "")
    assert "The control function of game failed" in done.stderr
    assert "'newer'. See the function's log" in done.stderr


@pytest.mark.parametrize(
    ("code", "error", "cure"),
    [
        (403, "AccessDeniedException", "lambda:InvokeFunction"),
        (429, "TooManyRequestsException", "limit of running Lambdas"),
        (409, "CodeArtifactUserFailedException", "Lambda cannot start the function"),
        (502, "SubnetIPAddressLimitReachedException", "Lambda cannot start the function"),
        (None, "the connection is lost", "may have been carried out"),
    ],
)
def test_a_failed_call_names_its_cure_and_is_not_repeated(project, invoke_api, code, error, cure):
    invoke_api.instead = lambda _: code and (code, {"X-Amzn-ErrorType": error}, b"{}")
    done = call(project, "start", "p", *STACK)
    assert (done.returncode, invoke_api.requests) == (1, 1)
    assert cure in done.stderr


@pytest.fixture
def clock(monkeypatch):
    """The command's clock, which moves only when it sleeps."""
    clock = SimpleNamespace(now=0)
    clock.monotonic = lambda: clock.now
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(remote, "time", clock)
    return clock


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (502, "ResourceNotReadyException"),
        (502, "ENINotReadyException"),
        (500, "CodeArtifactUserPendingException"),
        (409, "CodeArtifactUserPendingException"),
        (409, "CodeArtifactUserDeletedException"),
        (409, "ResourceConflictException"),
    ],
)
def test_a_command_waits_for_an_inactive_function_and_runs_once(
    project, invoke_api, clock, code, error
):
    def waking(_):
        if clock.now >= 90:
            invoke_api.instead = None
        return code, {"X-Amzn-ErrorType": error}, b"{}"

    project.apply(jobs=CONFIG["jobs"])
    invoke_api.instead = waking
    done = call(project, "start", "größe", "--json", *STACK)
    assert done.returncode == 0, done.stderr
    assert done.stderr == (
        "Lambda is waking the control function of game. Waiting up to 10 minutes for it.\n"
    )
    assert json.loads(done.stdout)
    assert project.value("select count(*) from pgdrain.runs") == 1


def test_the_wait_for_a_function_that_never_wakes_ends_when_it_said(project, invoke_api, clock):
    invoke_api.instead = lambda _: (502, {"X-Amzn-ErrorType": "ResourceNotReadyException"}, b"{}")
    done = call(project, "start", "p", *STACK)
    assert (done.returncode, done.stdout, clock.now) == (1, "", 600)
    assert "did not wake in 10 minutes, so the command was not carried out" in done.stderr
    assert "Lambda console" in done.stderr


def test_a_call_that_is_lost_after_the_wait_is_not_repeated(project, invoke_api, clock):
    answers = [(502, {"X-Amzn-ErrorType": "ResourceNotReadyException"}, b"{}"), None]
    invoke_api.instead = lambda _: answers.pop(0)
    done = call(project, "start", "p", *STACK)
    assert (done.returncode, invoke_api.requests) == (1, 2)
    assert "may have been carried out" in done.stderr
