"""The section on fleets. All of their databases lie on one server."""

import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import SCRIPTS, Contender
from benchmarks.lab import CONTENDER, BenchmarkError, Figures, Lab, one
from benchmarks.sections import Options
from benchmarks.trial import compare, timed
from pgdrain.config.fleet import MAX_DATABASES
from pgdrain_cli.sandbox.host import LOOPBACK

SECTION = KEY = "fleet"
COMMANDS = {"An idle tick": ("worker", "--once"), "`status`": ("status", "--json")}
_SECONDS_TO_GIVE_UP = 120
_SCHEMA = "create table events (at timestamptz); create table ran (at timestamptz)"
_CONFIG = """
[policies.events]
table = "events"
column = "at"
keep = "30 days"
schedule = "0 0 29 2 *"

[jobs.note]
sql = "insert into ran values (clock_timestamp())"
schedule = "0 0 29 2 *"
"""


class _Status(Contender):
    def read(self, output: str) -> Figures:
        return {"answered": len(json.loads(output)["databases"])} if output.startswith("{") else {}


def measure(lab: Lab, options: Options, size: int = MAX_DATABASES) -> Figures:
    hanging = max(size // 20, 1)
    with _fleet(lab, size) as (folder, names):
        trials = {
            f"{what}, {len(some)}": partial(
                timed, _pgdrain(folder, some, *words), _Status(), folder, False
            )
            for what, words in COMMANDS.items()
            for some in (names[:1], names)
        }
        found = compare("fleet", trials, options.repeats)
        if (answered := found[f"`status`, {size}"]["answered"]) != size:
            raise BenchmarkError(f"Only {answered} databases answered.")
        with socket.create_server((LOOPBACK, 0), backlog=1024) as silent:
            dsn = f"postgresql://{LOOPBACK}:{silent.getsockname()[1]}/silent"
            hung = {name.upper(): dsn for name in names[:hanging]}
            command = _pgdrain(folder, names, "worker")
            with subprocess.Popen(
                command, env=os.environ | hung, stderr=subprocess.DEVNULL
            ) as worker:
                try:
                    late = [_latest_start(lab, names[hanging:]) for _ in range(options.repeats)]
                    memory = _peak_mb(worker.pid)
                finally:
                    worker.terminate()
    return {"size": size, "contenders": found, "hanging": hanging, "late": max(late), "mb": memory}


def _latest_start(lab: Lab, databases: list[str]) -> float:
    """Makes a job due in all of them at one instant. Returns the seconds until the last began."""
    with lab.connect() as admin:
        due: datetime = one(admin, "select now()")[0] + timedelta(seconds=1 + len(databases) / 30)
    for name in databases:
        with lab.connect(name) as admin:
            admin.execute("truncate ran")
            admin.execute(
                "update pgdrain.cron_schedules set next_run_at = %s where id = 'note'", [due]
            )
    give_up_at, starts = time.monotonic() + _SECONDS_TO_GIVE_UP, []
    for name in databases:
        with lab.connect(name) as admin:
            while not (began := one(admin, "select min(at) from ran")[0]):
                if time.monotonic() > give_up_at:
                    raise BenchmarkError(f"The job never ran in {name}.")
                time.sleep(0.2)
            starts.append((began - due).total_seconds())
    return float(max(starts))


def _peak_mb(pid: int) -> float:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) / 1024


@contextmanager
def _fleet(lab: Lab, size: int) -> Iterator[tuple[Path, list[str]]]:
    with TemporaryDirectory() as folder, ExitStack() as stack:
        names = [stack.enter_context(lab.copy(None)) for _ in range(size)]
        for name in names:
            os.environ[name.upper()] = lab.server.dsn(name, CONTENDER)
            stack.callback(os.environ.pop, name.upper())
            with lab.connect(name) as admin:
                admin.execute(f"set role {CONTENDER}; {_SCHEMA}")
        subprocess.run(_pgdrain(Path(folder), names, "apply"), check=True, capture_output=True)
        yield Path(folder), names


def _pgdrain(folder: Path, names: list[str], *words: str) -> list[str]:
    entries = "".join(f'[databases.{name}]\ndsn_env = "{name.upper()}"\n' for name in names)
    (config := folder / f"{len(names)}.toml").write_text(entries + _CONFIG)
    return [str(SCRIPTS / "pgdrain"), *words, f"--config={config}"]


def parts() -> dict[str, Callable[[Lab, Options], Figures]]:
    return {KEY: measure}
