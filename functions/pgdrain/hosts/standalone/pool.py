"""The worker threads of one process."""

import logging
import threading
import time
from typing import Self

import psycopg

from pgdrain.engine.context import WorkerContext
from pgdrain.engine.faults import describe
from pgdrain.engine.worker import Worker
from pgdrain.errors import Code, PgdrainError, Unreachable
from pgdrain.store import Database

log = logging.getLogger(__name__)
POLL_SECONDS = 0.25
_FAILING_SECONDS = 15  # that all workers may fail, while the database can be reached
_SECONDS_AFTER_A_FAILURE = 1


class WorkerPool:
    """Worker threads, each with its own connection. Leaving stops them at their next commit."""

    def __init__(self, db: Database, workers: int, context: WorkerContext) -> None:
        self._context = context
        self._changed, self._lock = threading.Event(), threading.Lock()
        self._busy = self._worked = 0
        self._failing: dict[Worker, tuple[float, Exception]] = {}  # since when, and how
        self._threads = [
            threading.Thread(target=self._work, args=[db.clone()], daemon=True)
            for _ in range(workers)
        ]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._context.stopping.set()
        for thread in self._threads:
            thread.join()

    def activity(self) -> tuple[int, int]:
        """How many workers are busy, and how many ranges they have handled."""
        with self._lock:
            return self._busy, self._worked

    def raise_if_all_fail(self) -> None:
        with self._lock:
            failing = list(self._failing.values())
        if len(failing) < len(self._threads):
            return
        since, error = max(failing, key=lambda one: one[0])
        if time.monotonic() > since + _FAILING_SECONDS:
            cure = (
                "Each worker needs a connection of its own. Free some connections, or raise the "
                "connection limit of the role or the server. "
            )
            raise PgdrainError(
                f"No worker has been able to work for {_FAILING_SECONDS} seconds. "
                f"{cure if isinstance(error, Unreachable) else ''}"
                f"The last error: {describe(error)}",
                code=Code.UNREACHABLE if isinstance(error, Unreachable) else Code.ERROR,
            )

    def forget_failures(self) -> None:
        """For an outage of the database, which is no fault of the workers."""
        with self._lock:
            self._failing.clear()

    def wait_for_a_change(self, seconds: float = POLL_SECONDS) -> None:
        self._changed.wait(seconds)
        self._changed.clear()

    def _work(self, db: Database) -> None:
        with db:
            worker, worked = Worker(db, self._context), True
            while not self._context.stopping.is_set():
                was_working, worked = worked, self._work_on_next(worker)
                if not worked:
                    if was_working:
                        self._changed.set()
                    self._context.stopping.wait(POLL_SECONDS)

    def _work_on_next(self, worker: Worker) -> bool:
        worked = False
        failure: Exception | None = None
        with self._lock:
            self._busy += 1
            since, _ = self._failing.pop(worker, (time.monotonic(), None))
        try:
            worked = worker.work_on_next(goes_on=True)
        except (PgdrainError, psycopg.Error) as error:
            failure = error
            log.warning("worker waiting", extra={"error": str(error)})
        except Exception as error:  # If the thread died, the process would tick but never work.
            failure = error
            log.exception("worker failed")
        with self._lock:
            self._busy -= 1
            self._worked += worked
            if failure:
                self._failing[worker] = since, failure
        if failure:
            self._context.stopping.wait(_SECONDS_AFTER_A_FAILURE)
        return worked
