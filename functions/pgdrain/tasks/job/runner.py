"""Runs a leased job, and stops it if it times out, its run ends or the worker must stop."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import msgspec
import psycopg

from pgdrain.config import JobSpec
from pgdrain.control.leases import Lease
from pgdrain.engine import gates
from pgdrain.engine.context import SPARE_SECONDS, Turn, WorkerContext
from pgdrain.engine.endings import Failure, Wait
from pgdrain.errors import Unreachable
from pgdrain.store import Database
from pgdrain.tasks.job import abandoned, handler_process, jobs
from pgdrain.tasks.job.attempt import attempt, cause_of, complete, run_sql

_GRACE_SECONDS = 5  # A job gets this long to finish after the worker is told to stop.
_FORCE_AFTER_SECONDS = 2  # How long a job has to obey a request to stop before it is killed.
_LOOK_SECONDS = 1.0  # How often to check whether the job's run is over.
_RETRY_SECONDS = 10  # The delay before trying again if an earlier attempt's query will not end.

Step = Callable[[], object]
Supervise = Callable[[Step, Step, Step], None]


def run_job(turn: Turn, spec: JobSpec) -> None:
    db, lease, context = turn.db, turn.lease, turn.context
    # Check the gates again after the lease has committed. A `pause` that came before that commit
    # could not see the lease, so it did not wait for this job.
    db.once(gates.require_open, lease.run_id)
    if context.seconds_left() < spec.timeout.seconds + SPARE_SECONDS:
        raise Wait(f"no worker has had its timeout of {spec.timeout} left to run it", is_shown=True)
    workers_connection = db.connection()
    try:
        with _without_abandoned_queries(db, lease), _watching(db, lease.run_id) as over:
            supervise = partial(_supervise, spec, context, over)
            if spec.handler:
                folders = [str(one) for one in (context.folder, turn.settings.folder) if one]
                _in_a_process(db, lease, folders, context, supervise)
            else:
                _in_a_thread(db, lease, spec, supervise)
        if not spec.transaction:
            db.once(complete, lease)  # Use the worker's connection. A new one might be refused.
    except Unreachable as error:
        _fail_if_connections_are_refused(db, workers_connection)
        # An outage does not count toward `max_attempts`, so this could repeat for ever. Show the
        # reason in `status`, and wait between tries.
        why = f"its last try lost its connection to the database ({cause_of(error).rstrip('.')})"
        raise Wait(why, max(spec.backoff.seconds, 1), is_shown=True) from None


def _fail_if_connections_are_refused(db: Database, workers_connection: psycopg.Connection) -> None:
    """Fails the attempt if the worker's connection still works but a new one is refused.

    That is no outage, so it counts toward `max_attempts`. The test connection also reads a rotated
    secret again, which a handler's process cannot do.
    """
    try:
        with db.clone() as probe:
            probe.connection()
    except Unreachable as refusal:
        with contextlib.suppress(psycopg.Error):
            workers_connection.execute("SELECT")
            raise Failure(
                "connection",
                f"The database refused the job a connection: {cause_of(refusal)} A job needs "
                "one besides its worker's. At a connection limit, raise it or run fewer "
                "workers.",
            ) from None


@contextlib.contextmanager
def _without_abandoned_queries(db: Database, lease: Lease) -> Iterator[None]:
    """Ends what earlier attempts left running. If this attempt fails, ends its queries too."""
    if pid := abandoned.end_queries(db, lease):
        why = f"an earlier attempt's query still runs: end it with pg_terminate_backend({pid})"
        raise Wait(why, _RETRY_SECONDS, is_shown=True)
    try:
        yield
    except Exception:
        # If this cleanup fails, the next attempt repeats it.
        with contextlib.suppress(Unreachable, psycopg.Error):
            abandoned.end_queries(db, lease)
        raise


@contextlib.contextmanager
def _watching(db: Database, run_id: int) -> Iterator[threading.Event]:
    """Yields an event that is set once the run is over.

    The polling has its own thread, so that a slow database cannot delay the job's timeout.
    """
    over, done = threading.Event(), threading.Event()

    def watch() -> None:
        while not done.wait(_LOOK_SECONDS):
            with contextlib.suppress(Unreachable, psycopg.Error), db.transaction() as tx:
                if jobs.must_end(tx, run_id):
                    over.set()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(watch)
        try:
            yield over
        finally:
            done.set()


def _in_a_thread(db: Database, lease: Lease, spec: JobSpec, supervise: Supervise) -> None:
    with db.clone() as own:
        connection = own.connection()

        def hang_up() -> None:
            with socket.socket(fileno=os.dup(connection.fileno())) as line:
                line.shutdown(socket.SHUT_RDWR)

        work = partial(attempt, own, lease, spec, partial(run_sql, spec))
        supervise(work, partial(connection.cancel_safe, timeout=1), hang_up)


def _in_a_process(
    db: Database, lease: Lease, folders: list[str], context: WorkerContext, supervise: Supervise
) -> None:
    lifeline, held = os.pipe()
    # The result goes to a file. A pipe would not close until every process that the handler forked
    # had exited.
    with os.fdopen(lifeline), os.fdopen(held, "w"), tempfile.TemporaryFile() as results:
        request = handler_process.Request(db.conninfo(False), lease, folders, lifeline)
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", handler_process.__name__],
            stdin=subprocess.PIPE,
            stdout=results,
            pass_fds=[lifeline],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            # Only the worker gets Ctrl-C, and it decides when the job stops.
            start_new_session=True,
        )
        kill_all = partial(os.killpg, process.pid, signal.SIGKILL)

        def work() -> None:
            process.communicate(msgspec.json.encode(request))
            results.seek(0)
            if not (said := results.read()):
                with contextlib.suppress(OSError):
                    kill_all()  # Its child processes must not overlap with the next attempt.
                if context.stopping.is_set():  # systemd signals every process of a service.
                    raise Wait("the worker is stopping")
                raise Failure("exit", f"The handler's process {_ending(process.returncode)}.")
            if ending := msgspec.json.decode(said, type=handler_process.Result):
                raise handler_process.ENDINGS[ending[0]](*ending[1])

        supervise(work, process.terminate, kill_all)


def _ending(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = ", as happens when memory runs out" if -status == signal.SIGKILL else ""
    return f"was ended by signal {-status}{hint}"


def _supervise(
    spec: JobSpec, context: WorkerContext, over: threading.Event, work: Step, ask: Step, force: Step
) -> None:
    timeout_at = end_at = time.monotonic() + spec.timeout.seconds
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while wait([running], timeout=0.1).not_done:
            if context.stopping.is_set():
                end_at = min(end_at, time.monotonic() + _GRACE_SECONDS)
            if over.is_set():
                end_at = min(end_at, time.monotonic())
            if (late := time.monotonic() - end_at) >= 0:
                with contextlib.suppress(OSError, psycopg.OperationalError):
                    force() if late > _FORCE_AFTER_SECONDS else ask()
    if running.exception() and time.monotonic() >= end_at:
        if end_at < timeout_at:
            raise Wait("its run is over" if over.is_set() else "the worker is stopping")
        raise Failure("timeout", f"It ran past its timeout of {spec.timeout}, and was stopped.")
    running.result()
