"""The application that works on other tables while a contender deletes."""

import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.lab import Figures, Lab

WRITES, READS = ("-N", "-R300"), ("-S", "-R2000")  # pgbench's options
_SECONDS_ALONE = 3  # before the contender starts. The first half second is left out.


@contextmanager
def running(lab: Lab, kind: tuple[str, ...], folder: Path, figures: Figures) -> Iterator[None]:
    """Adds its latency during the block to `figures`. That counts from when each was due."""
    options = ["-n", "-c8", *kind, "-T3600", "--log", lab.application_dsn()]
    lab.read_into_buffers("application")
    command = [str(lab.server.program("pgbench")), *options]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as pgbench:
        try:
            started = time.time()
            time.sleep(_SECONDS_ALONE)
            began = time.time()
            yield
            ended = time.time()
            time.sleep(0.3)  # For the transactions that were due and have not ended.
        finally:
            pgbench.send_signal(signal.SIGALRM)  # This ends it as -T does, with its log written.
    lines = [line.split() for log in folder.glob("pgbench_log*") for line in log.open()]
    done = [(int(f[4]) + (int(f[5]) - int(f[2])) / 1e6, int(f[2]) / 1000) for f in lines]
    alone = sorted(ms for due, ms in done if started + 0.5 < due < began - 0.1)
    during = sorted(ms for due, ms in done if began <= due <= ended) or alone
    for name, rank in {"p50": 0.5, "p95": 0.95, "max": 1}.items():
        figures[f"{name}_ms"] = _at(during, rank)
    figures["p95_alone_ms"] = _at(alone, 0.95)


def p95_alone(contenders: Figures) -> float:
    """One figure for all contenders, because a few seconds alone are too noisy to divide by."""
    return float(median(run["p95_alone_ms"] for run in contenders.values()))


def _at(ordered: list[float], rank: float) -> float:
    return ordered[round(rank * (len(ordered) - 1))]
