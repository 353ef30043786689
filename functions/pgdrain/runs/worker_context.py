"""What the process that hosts a worker tells it, and what the worker reports back."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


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
    folder: Path | None = None  # where this machine keeps the jobs' handlers
    # Each worker asks once for each policy or job, so only one thread writes to the result.
    new_counters: Callable[[str], Counters] = lambda name: Counters()
