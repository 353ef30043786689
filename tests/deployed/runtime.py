"""One Lambda container: AWS's own runtime client, against a loopback Runtime API."""

import json
import os
import queue
import subprocess
import time
import uuid
import venv
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qs, unquote

import urllib3

from pgdrain_cli.sandbox.aws import isolated_environment
from pgdrain_cli.sandbox.poller import LambdaContext
from tests.deployed.loopback import serving
from tests.support.waiting import wait_until

MOST_BYTES = 6 * 2**20  # Of a response.
_CLIENT = ("awslambdaric", "runtime_client", "simplejson", "snapshot_restore_py")


def bare_python(folder):
    """An interpreter with no package but the runtime client, for a job's process too."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for spec in map(find_spec, _CLIENT):
        source = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (packages / source.name).symlink_to(source)
    return folder / "bin/python"


def _s3_call(request):
    """The action, and `bucket/key`. For a listing, the prefix stands in place of the key."""
    path, _, query = request.path.removeprefix("/").partition("?")
    if request.command == "GET" and "list-type" in (asked := parse_qs(query)):
        return "s3:ListBucket", f"{path}/{asked.get('prefix', [''])[0]}"
    return f"s3:{request.command.title()}Object{query}", unquote(path)


class Container(ExitStack):
    """Its AWS calls are kept in `calls` on their way to moto, and all it prints in `log`."""

    def __init__(self, python, task, function, variables, moto):
        super().__init__()
        self.calls, self._moto, self._timeout = [], moto, function["Timeout"]
        self._events, self._answers = queue.Queue(), queue.Queue()
        self._log = python.parents[1] / f"{uuid.uuid4()}.log"
        api = self.enter_context(serving(self._runtime_api))
        aws = isolated_environment(self.enter_context(serving(self._aws)))
        environment = {k: v for k, v in aws.items() if k.startswith(("AWS_", "BOTO_"))} | {
            "AWS_LAMBDA_RUNTIME_API": api.removeprefix("http://"),
            "AWS_EXECUTION_ENV": f"AWS_Lambda_{function['Runtime']}",
            "LAMBDA_TASK_ROOT": str(task),
            "PATH": os.defpath,
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self.process = subprocess.Popen(
            [python, "-m", "awslambdaric", function["Handler"]],
            cwd=task,
            env=environment | variables,
            stdout=self.enter_context(self._log.open("ab")),
            stderr=subprocess.STDOUT,
        )
        for ending in (lambda: self._events.put(None), self.process.wait, self.process.kill):
            self.callback(ending)

    @property
    def log(self):
        return self._log.read_text()

    def invoke_raw(self, payload, seconds=None):
        """Returns whether the function failed, and its response's body."""
        self._events.put((payload, seconds or self._timeout))
        wait_until(lambda: self._answers.qsize() or self.process.poll() is not None, timeout=150)
        assert self._answers.qsize(), self.log
        failed, body = self._answers.get()
        if len(body) > MOST_BYTES:
            return True, b'{"errorMessage": "Response payload size exceeded the maximum"}'
        return failed, body

    def invoke(self, event, seconds=None):
        failed, body = self.invoke_raw(json.dumps(event).encode(), seconds)
        assert not failed, self.log
        return json.loads(body)

    def _runtime_api(self, request):
        if not request.path.endswith("/next"):
            self._answers.put((request.path.endswith("/error"), request.body))
            return 202, {}, b""
        if not (waiting := self._events.get()):
            return None
        payload, seconds = waiting
        headers = {
            "Content-Type": "application/json",
            "Lambda-Runtime-Aws-Request-Id": uuid.uuid4(),
            "Lambda-Runtime-Deadline-Ms": int((time.time() + seconds) * 1000),
            "Lambda-Runtime-Invoked-Function-Arn": LambdaContext.invoked_function_arn,
        }
        return 200, headers, payload

    def _aws(self, request):
        service = request.headers["Authorization"].split("/")[3]
        if target := request.headers["X-Amz-Target"]:
            asked = json.loads(request.body)
            resource = asked.get("QueueUrl") or asked.get("SecretId")
            self.calls.append((f"{service}:{target.partition('.')[2]}", resource))
        elif service == "s3":
            self.calls.append(_s3_call(request))
        else:  # Another protocol, which no statement will match.
            self.calls.append((f"{service}:{request.command} {request.path}", None))
        headers = {k: v for k, v in request.headers.items() if k != "Host"}
        answer = urllib3.request(
            request.command, self._moto + request.path, body=request.body, headers=headers
        )
        kept = {name: answer.headers.get(name, "") for name in ("Content-Type", "ETag")}
        return answer.status, kept, answer.data
