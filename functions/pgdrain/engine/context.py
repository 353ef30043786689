"""What the process that hosts a worker tells it, and what the worker reports back."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pgdrain.config import Limits
from pgdrain.control.leases import Lease
from pgdrain.control.settings import Settings
from pgdrain.engine.batches.listening import Care, Listener
from pgdrain.monitoring.health import Activity
from pgdrain.store import Database

# A worker claims a job only if it has this much time left on top of the job's timeout.
SPARE_SECONDS = 10


@dataclass
class Counters:
    rows_deleted: int = 0
    rows_scrubbed: int = 0
    ranges_done: int = 0
    lock_waits: int = 0
    longest_batch_seconds: float = 0
    on_batch: Callable[[float], None] = lambda seconds: None


@dataclass(frozen=True)
class WorkerContext:
    stopping: threading.Event = field(default_factory=threading.Event)
    seconds_left: Callable[[], float] = lambda: math.inf
    only_run: int | None = None  # `pgdrain run` serves one run, and gives way to no other
    must_give_way: Callable[[], bool] = lambda: False  # to another database of the fleet
    # A tick or a command only plans, until this monotonic time. It leaves the rest to the workers.
    plans_until: float | None = None
    folder: Path | None = None  # where this machine keeps the jobs' handlers
    # Each worker asks once for each policy or job, so only one thread writes to the result.
    new_counters: Callable[[str], Counters] | None = None


@dataclass
class LastLook:
    """What a worker has learnt of the server, and when. It keeps that from range to range."""

    check_at: float = -math.inf  # when to ask the gates again
    timed_at: float = -math.inf  # a tiny commit
    seen_at: float = -math.inf
    seen: Activity = field(default_factory=lambda: Activity(None, [], 0))
    rate_binds: bool = False
    listener: Callable[[Care], Listener] = field(default_factory=lambda: cache(Listener))


@dataclass(frozen=True)
class Turn:
    """What a worker hands to a task, with the lease on one range."""

    db: Database
    lease: Lease
    context: WorkerContext
    settings: Settings
    limits: Limits
    counters: Counters
    last_look: LastLook
