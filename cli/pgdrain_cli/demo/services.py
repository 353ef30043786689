"""The demo's Postgres, moto and handler processes. All use loopback, and end with the demo."""

import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

import boto3
import psycopg

from pgdrain.store import Database
from pgdrain_cli.demo import container
from pgdrain_cli.sandbox.aws import create_queues, isolated_environment, moto_server
from pgdrain_cli.sandbox.guardian import Guardian, Process
from pgdrain_cli.sandbox.postgres import Postgres

WORKERS = 2
BUCKET = "game-archive"
_VISIBILITY_SECONDS = 3  # How long SQS waits to redeliver the killed worker's message.


@dataclass
class Services:
    postgres: Postgres
    sql: psycopg.Connection[Any]  # The demo's own connection, separate from pgdrain's.
    db: Database
    guardian: Guardian
    _running: list[Process] = field(default_factory=list)

    def start(self, role: Literal["trigger", "worker", "worker-to-kill"]) -> Process:
        self._running.append(self.guardian.spawn([sys.executable, "-Pm", container.__name__, role]))
        return self._running[-1]

    def kill(self, process: Process) -> int:
        """Kills the process with SIGKILL, and returns its exit code."""
        self._running.remove(process)
        process.send_signal(signal.SIGKILL)
        return process.wait()

    def require_running(self) -> None:
        for process in self._running:
            if (code := process.poll()) is not None:
                raise process.failure(f"ended with code {code} in mid-demo")


def find_note(process: Process, **wanted: object) -> dict[str, Any] | None:
    notes = re.findall(rf"(?m)^{container.NOTE}(.*)\n", process.output())
    return next((note for note in map(json.loads, notes) if wanted.items() <= note.items()), None)


@contextmanager
def set_up() -> Iterator[Services]:
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        moto = stack.enter_context(moto_server())
        # Replace the environment before any client is made, because libpq and boto3 read it.
        stack.callback(_replace_environment, dict(os.environ))
        _replace_environment(isolated_environment(moto))
        aws = boto3.Session()
        aws.client("s3", endpoint_url=moto).create_bucket(Bucket=BUCKET)
        sqs = aws.client("sqs", endpoint_url=moto)
        os.environ.update(
            PGDRAIN_DSN=postgres.dsn(),
            PGDRAIN_QUEUE_URL=create_queues(sqs, "ranges", _VISIBILITY_SECONDS).url,
            PGDRAIN_WORKERS=str(WORKERS),
        )
        yield Services(
            postgres,
            stack.enter_context(psycopg.connect(postgres.dsn(), autocommit=True)),
            stack.enter_context(Database(postgres.dsn())),
            stack.enter_context(Guardian()),
        )


def _replace_environment(variables: Mapping[str, str]) -> None:
    os.environ.clear()
    os.environ.update(variables)
