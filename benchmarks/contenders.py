"""The ways to remove the expired rows. Each is one command."""

import json
import subprocess
import sys
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from psycopg.conninfo import make_conninfo

from benchmarks.lab import CONTENDER, Figures
from pgdrain import config
from pgdrain.operations.apply import apply
from pgdrain.store import Database
from pgdrain_cli.sandbox.host import LOOPBACK
from pgdrain_cli.sandbox.postgres import Postgres

POLICY = {"table": "events", "column": "created_at", "keep": "30 days"}
SCANS = ("seqscan", "indexscan", "bitmapscan")
SCRIPTS = Path(sysconfig.get_path("scripts"))


@dataclass(frozen=True)
class Task:
    server: Postgres
    database: str
    cutoff: str
    folder: Path
    port: int  # the server's, or a relay's

    @property
    def dsn(self) -> str:
        return make_conninfo(self.server.dsn(self.database, CONTENDER), port=self.port)

    @property
    def expired(self) -> str:
        return f"created_at < '{self.cutoff}'"


class Contender:
    prints_its_sql = False  # Such output is thrown away, which is cheapest for the contender.

    def prepare(self, task: Task) -> list[str]:
        """Does any one-time setup, and returns the command to time."""
        raise NotImplementedError

    def read(self, output: str) -> Figures:
        return {}


@dataclass(frozen=True)
class PlainDelete(Contender):
    scan: str = "seqscan"  # the only one of SCANS that the planner may use

    def prepare(self, task: Task) -> list[str]:
        others = "".join(f"set enable_{scan} = off; " for scan in SCANS if scan != self.scan)
        delete = f"{others}set jit = off; delete from events where {task.expired}"
        return [str(task.server.program("psql")), "-X", "-d", task.dsn, "-c", delete]


@dataclass(frozen=True)
class LimitLoop(Contender):
    column: str
    most_seconds: float

    def prepare(self, task: Task) -> list[str]:
        script = str(Path(__file__).with_name("limit_loop.py"))
        arguments = [task.dsn, task.expired, self.column, str(self.most_seconds)]
        return [sys.executable, "-P", script, *arguments]

    def read(self, output: str) -> Figures:
        return {"stopped": "stopped" in output}


@dataclass(frozen=True)
class PgBatch(Contender):
    """It commits only on a write, so reading just one write's rows costs no extra commit."""

    batch_rows: int
    prints_its_sql = True

    def prepare(self, task: Task) -> list[str]:
        options = {
            "host": LOOPBACK,
            "port": task.server.port,
            "user": CONTENDER,
            "database": task.database,
            "table": "events",
            "where": task.expired,
            "action": "delete",
            "read_batch_size": max(self.batch_rows, 10_000),
            "write_batch_size": self.batch_rows,
        }
        words = [f"--{name}={value}" for name, value in options.items()]
        return [str(SCRIPTS / "pg_batch"), "--no_confirm", *words]


@dataclass(frozen=True)
class Pgdrain(Contender):
    workers: int = 2
    policy: dict[str, Any] = field(default_factory=dict)

    def prepare(self, task: Task) -> list[str]:
        keys = "".join(
            f"{k} = {_toml(v)}\n" for k, v in (POLICY | self.policy).items() if v is not None
        )
        (file := task.folder / "pgdrain.toml").write_text(f"[policies.events]\n{keys}")
        pgdrain = [str(SCRIPTS / "pgdrain")]
        place = [f"--config={file}", f"--dsn={task.dsn}"]
        subprocess.run([*pgdrain, "apply", *place], check=True, capture_output=True)
        return [
            *(*pgdrain, "run", "events", "--approve", "--json", *place),
            *(f"--cutoff={task.cutoff}", f"--workers={self.workers}"),
        ]

    def read(self, output: str) -> Figures:
        receipt = json.loads(output)
        walks = ", ".join(sorted({table["walk"] for table in receipt["tables"]}))
        # Rows that go with their partition are not counted.
        counted = {} if receipt["partitions"] else {"rows_claimed": receipt["rows_deleted"]}
        own = {"run_seconds": receipt["seconds"], "rows_blocked": receipt["rows_blocked"]}
        return {"walk": walks} | counted | own


class ThroughHandlers(Pgdrain):
    def prepare(self, task: Task) -> list[str]:
        super().prepare(task)
        script = str(Path(__file__).with_name("through_handlers.py"))
        return [sys.executable, "-P", script, task.dsn, task.cutoff]

    def read(self, output: str) -> Figures:
        return super().read(output.splitlines()[-1])  # The handlers' log comes first.


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {_toml(one)}' for key, one in value.items())}}}"
    return f"[{', '.join(map(_toml, value))}]" if isinstance(value, list) else json.dumps(value)


def apply_config(dsn: str, folder: Path, text: str) -> Path:
    file = folder / "pgdrain.toml"
    file.write_text(text)
    with Database(dsn) as db:
        apply(db, config.load(file))
    return file
