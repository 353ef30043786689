"""The section on `archive` and `restore`. Its sizes are shares of `--rows`."""

import gzip
import json
import shlex
import shutil
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import SCRIPTS, Contender, Pgdrain, Task
from benchmarks.lab import BenchmarkError, Figures, Lab, one, say
from benchmarks.sections import Options
from benchmarks.shapes import SPAN, START, Dataset, Table, cutoff_at
from benchmarks.trial import WAL, medians, timed

SECTION = "archives"
_ON_FLAT = ("drain", "restore", "memory")  # These share their trials.
MEASURES = (*_ON_FLAT, "wide")
KEYS = ("archive", "wide-archive")  # in the results

DRAIN, RESTORE = "pgdrain run", "pgdrain restore"
COPY_OUT, COPY_IN = "COPY into gzip", "zcat into COPY"
WIDE_MB = 5
_FOLDER = "archive"  # in the task's
CENSUS = "select count(*), sum(hash_record_extended(events, 0)) from events"


@dataclass(frozen=True)
class Wide:
    """Rows that do not compress. One more stays live."""

    expired: int

    @property
    def name(self) -> str:
        return f"wide_{self.expired}"

    def statements(self) -> list[str]:
        # The rows can share their noise, because gzip looks back only 32 kB.
        return [
            """create table events (
                id bigint primary key, created_at timestamptz not null, payload bytea not null)""",
            "alter table events alter payload set storage external",
            f"""with noise as materialized (
                    select string_agg(sha512(int4send(n)), '') as bytes
                    from generate_series(1, {WIDE_MB * 2**20 // 64}) as n)
                insert into events
                select g, case when g <= {self.expired} then '{START}'::timestamptz
                               else '{START + SPAN}' end, int4send(g) || bytes
                from noise, generate_series(1, {self.expired + 1}) as g""",
            "create index events_expiry on events (created_at)",
            "vacuum (freeze, analyze) events",
        ]


class CopyOut(Contender):
    def prepare(self, task: Task) -> list[str]:
        delete = f"delete from events where {task.expired} returning *"
        copy = psql(task, f"copy ({delete}) to stdout csv")
        return shell(f'{copy} | gzip -1 > "$1"', [task.folder / "rows.csv.gz"])


@dataclass(frozen=True)
class CopyIn(Contender):
    files: Sequence[Path]
    afterwards: str | None = None  # SQL that is not timed

    def prepare(self, task: Task) -> list[str]:
        copy = psql(task, "copy events from stdin (format csv, header)")
        return shell(f'for file; do gzip -dc "$file" | {copy}; done', self.files)


class Restore(Contender):
    def prepare(self, task: Task) -> list[str]:
        place = [f"--config={task.folder / 'pgdrain.toml'}", f"--dsn={task.dsn}"]
        return [str(SCRIPTS / "pgdrain"), "restore", "events", "--json", "--workers=2", *place]

    def read(self, output: str) -> Figures:
        return {"rows_claimed": json.loads(output)["rows_restored"]}


def psql(task: Task, sql: str) -> str:
    program = str(task.server.program("psql"))
    return shlex.join([program, "-Xq", "-d", task.dsn, "-c", "set jit = off", "-c", sql])


def shell(script: str, files: Sequence[Path]) -> list[str]:
    bash = shutil.which("bash") or "/bin/bash"
    return [bash, "-e", "-o", "pipefail", "-c", script, "bash", *map(str, files)]


def parts(measures: Collection[str]) -> dict[str, Callable[[Lab, Options], Figures]]:
    """What is measured together, by its key in the results."""
    found: dict[str, Callable[[Lab, Options], Figures]] = {}
    if chosen := [measure for measure in _ON_FLAT if measure in measures]:
        found["archive"] = partial(flat, measures=chosen)
    return found | ({"wide-archive": wide} if "wide" in measures else {})


def flat(lab: Lab, options: Options, measures: Sequence[str]) -> Figures:
    compared = "drain" in measures or "restore" in measures
    run = partial(
        one_round,
        lab,
        Table(options.rows),
        restore="restore" in measures or "memory" in measures,
        copy_out=compared,
        copy_in="restore" in measures,
    )
    rounds = [run() for _ in range(options.repeats if compared else 1)]
    result: Figures = {"measures": measures, "rows": options.rows, "contenders": summary(rounds)}
    if "memory" in measures:
        few = options.rows // 10
        result["tenth"] = {"rows": few, "contenders": summary([one_round(lab, Table(few))])}
    return result


def wide(lab: Lab, options: Options) -> Figures:
    data = Wide(max(options.rows // 100_000, 1))
    return {"rows": data.expired, "contenders": summary([one_round(lab, data)])}


def summary(rounds: Sequence[dict[str, Figures]]) -> dict[str, Figures]:
    found = {}
    for name in rounds[0]:
        taken = [each[name] for each in rounds]
        found[name] = medians(taken) | {
            "all_wal_mb": [run["wal_mb"] for run in taken],
            "memory_mb": max(run["memory_mb"] for run in taken),
        }
    return found


def one_round(
    lab: Lab,
    data: Dataset,
    *,
    restore: bool = True,
    copy_out: bool = False,
    copy_in: bool = False,
    after_copy_in: str | None = None,
) -> dict[str, Figures]:
    """Each side deletes from a copy of its own, and then loads pgdrain's files back into it."""
    found = {}
    with TemporaryDirectory() as folder:
        with lab.copy(data) as database:
            task = Task(lab.server, database, cutoff_at(0.5), Path(folder), lab.server.port)
            ours = Pgdrain(policy={"pace": "fast", "archive": _FOLDER})
            found[DRAIN] = remove(lab, data, task, DRAIN, ours)
            files = sorted(
                (task.folder / _FOLDER).rglob("*.csv.gz"),
                key=lambda file: int(file.name.removesuffix(".csv.gz")),
            )
            check_files(files, found[DRAIN]["rows"], headers=True)
            if restore:
                found[RESTORE] = put_back(lab, data, task, RESTORE, Restore())
        if copy_out or copy_in:
            with lab.copy(data) as database:
                task = Task(lab.server, database, task.cutoff, task.folder, task.port)
                found[COPY_OUT] = remove(lab, data, task, COPY_OUT, CopyOut())
                check_files([task.folder / "rows.csv.gz"], found[COPY_OUT]["rows"], headers=False)
                if copy_in:
                    found[COPY_IN] = put_back(
                        lab, data, task, COPY_IN, CopyIn(files, after_copy_in)
                    )
    return found


def remove(lab: Lab, data: Dataset, task: Task, name: str, contender: Contender) -> Figures:
    return _step(lab, data, task, name, contender, f"not {task.expired}")


def put_back(lab: Lab, data: Dataset, task: Task, name: str, contender: Contender) -> Figures:
    with lab.connect(task.database) as admin:
        admin.execute("vacuum events")  # So that it does not matter who deleted the rows.
    return _step(lab, data, task, name, contender, "true")


def _step(
    lab: Lab, data: Dataset, task: Task, name: str, contender: Contender, wanted: str
) -> Figures:
    """Afterwards the table must have just those of the original rows that are `wanted`."""
    began = time.monotonic()
    command = contender.prepare(task)
    lab.warm(task.database)
    with lab.connect(task.database) as admin:
        (wal,) = one(admin, WAL)
        figures = timed(command, contender, task.folder, may_leave_rows=False)
        figures["wal_mb"] = (one(admin, WAL)[0] - wal) / 2**20
        if isinstance(contender, CopyIn) and contender.afterwards:
            admin.execute(contender.afterwards)
        found = one(admin, CENSUS)
    if found != (right := lab.facts(data, f"{CENSUS} where {wanted}")):
        raise BenchmarkError(
            f"{name} left the wrong rows: the table has {found[0]:,}, and should have {right[0]:,}"
            f"{' with another checksum' if found[0] == right[0] else ''}."
        )
    (rows,) = lab.facts(data, f"select count(*) from events where {task.expired}")
    if (claimed := figures.get("rows_claimed", rows)) != rows:
        raise BenchmarkError(f"The receipt of {name} counts {claimed:,} rows, not {rows:,}.")
    spent = time.monotonic() - began
    say(f"{data.name}: {name}: {figures['seconds']:.2f} s ({spent:.1f} s with setup and check)")
    return figures | {"rows": rows}


def check_files(files: Sequence[Path], gone: int, headers: bool) -> None:
    """No value in these tables has a line break, so a line is a row."""
    rows = -len(files) if headers else 0
    for file in files:
        with gzip.open(file) as lines:
            while chunk := lines.read(2**20):
                rows += chunk.count(b"\n")
    if rows != gone:
        raise BenchmarkError(f"The files hold {rows:,} rows, but {gone:,} went.")
