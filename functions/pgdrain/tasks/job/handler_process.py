"""Runs a job's Python handler in a subprocess, so that a hang or an exit affects only that job."""

import contextlib
import importlib
import inspect
import math
import os
import signal
import sys
import threading
import traceback
from dataclasses import astuple
from functools import partial
from typing import Any

import msgspec
import psycopg

from pgdrain.config import JobSpec
from pgdrain.config.stored import read_stored
from pgdrain.control.leases import Lease
from pgdrain.engine.endings import Ending, Failure, Wait
from pgdrain.errors import Unreachable
from pgdrain.job import Job
from pgdrain.store import Database
from pgdrain.tasks.job.attempt import attempt, cause_of


class Request(msgspec.Struct):
    """Arrives on standard input, which keeps the password out of `ps`."""

    conninfo: str
    lease: Lease
    folders: list[str]
    # The read end of a pipe that the worker holds open. End of file means that the worker died.
    lifeline: int


# What ended an attempt travels as one of these names and its arguments, or else as null.
ENDINGS: dict[str, type[Exception]] = {"failure": Failure, "wait": Wait, "outage": Unreachable}
Result = tuple[str, tuple[Any, ...]] | None


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    spec = read_stored(JobSpec, request.lease.spec, "stored job")
    # Exit soon after the timeout even if the worker is frozen and cannot enforce it.
    signal.alarm(math.ceil(spec.timeout.seconds) + 5)
    threading.Thread(target=_die_with_worker, args=[request.lifeline], daemon=True).start()
    results = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Send what the handler prints to the log, so that it cannot corrupt the result.
    sys.path[:0] = request.folders
    results.write(msgspec.json.encode(_result(request, spec)))
    results.close()
    os._exit(0)  # Exit without waiting for threads that the handler left running.


def _die_with_worker(lifeline: int) -> None:
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)  # Kills this process's group: itself and what it started.


def _result(request: Request, spec: JobSpec) -> Result:
    try:
        with Database(request.conninfo) as db:
            attempt(db, request.lease, spec, partial(_call, spec.handler or ""))
    except Failure as failure:
        return "failure", astuple(failure)
    except Ending:
        return "wait", ("its run is over, or its lease is lost",)
    except Unreachable as error:
        return "outage", (cause_of(error),)
    except psycopg.Error as error:
        return "failure", astuple(Failure.of(error))
    except BaseException as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if _is_user_code(frame.filename, request.folders)]
        frame = (own or frames)[-1]
        said = f"The handler raised {error!r:.1000} at {frame.filename}:{frame.lineno}."
        return "failure", (type(error).__name__, said)
    return None


def _is_user_code(file: str, folders: list[str]) -> bool:
    return file.startswith(tuple(folders)) and "site-packages" not in file


def _call(handler: str, job: Job) -> None:
    signal.signal(signal.SIGTERM, partial(_on_sigterm, os.getpid(), job))
    result = _find(handler)(job)
    if inspect.iscoroutine(result):
        import asyncio

        asyncio.run(result)
    elif inspect.isgenerator(result) or inspect.isasyncgen(result):
        said = f"The handler {handler} is a generator, so none of it ran. Remove its `yield`."
        raise Failure("generator", said, is_final=True)


def _find(handler: str) -> Any:
    module, name = handler.split(":")
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        cure = "It is looked up from the config file's folder."
        if (top := module.split(".")[0]) in sys.stdlib_module_names:
            cure = f"Python has a module {top} of its own. Rename yours."
        said = f"The handler {handler} cannot be imported: {error!r:.1000}. {cure}"
        raise Failure("ImportError", said) from None


def _on_sigterm(pid: int, job: Job, number: int, frame: object) -> None:
    """Cancels the running query and exits. Otherwise Postgres would finish it, holding locks."""
    if os.getpid() == pid:  # Processes that the handler forks inherit this signal handler.
        signal.signal(number, signal.SIG_IGN)  # The worker keeps sending SIGTERM.
        with contextlib.suppress(psycopg.Error):
            job.connection.cancel_safe(timeout=1)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


if __name__ == "__main__":
    main()
