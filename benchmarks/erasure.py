"""The section on `erase`. Its sizes are shares of `--rows`."""

import gzip
import json
import subprocess
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import archives, helpdesk
from benchmarks.contenders import SCRIPTS, Contender, Task
from benchmarks.lab import BenchmarkError, Figures, Lab, one
from benchmarks.sections import Options
from benchmarks.shapes import START, Dataset
from benchmarks.trial import compare, timed

SECTION = "erasure"
ONE, MANY, BY_HAND, REPACK = "one person", "many people", "by hand", "zcat into gzip"
IDLE, IDLE_PSQL = "start-up", "psql's start-up"
JOINS = {"by a key": "events.user_id = users.id", "by JSON": "doc ->> 'user' = users.id::text"}
_PEOPLE = 10_000  # who share the rows of `Events`
_ARCHIVING = """
[policies.events]
table = "events"
column = "created_at"
keep = "30 days"
archive = "archive"
pace = "fast"
"""


@dataclass(frozen=True)
class Events:
    """Each person's rows are spread over the whole table."""

    rows: int
    people: int = _PEOPLE

    @property
    def name(self) -> str:
        return f"people_{self.rows}_{self.people}"

    def statements(self) -> list[str]:
        return [
            f"create table users (id int primary key);"
            f" insert into users select generate_series(1, {self.people})",
            f"""create table events as
                select g::bigint as id, g % {self.people} + 1 as user_id,
                       '{START}'::timestamptz + g * interval '1 s' as created_at,
                       jsonb_build_object('user', g % {self.people} + 1, 'token', md5(g::text)) doc
                from generate_series(1, {self.rows}) g""",
            "alter table events add primary key (id); create index on events (user_id)",
            "vacuum (freeze, analyze)",
        ]


class _Erase(Contender):
    def read(self, output: str) -> Figures:
        requests = json.loads(output)["requests"]
        if {request["state"] for request in requests} != {"erased"}:
            raise BenchmarkError(f"Not all were erased: {output[:2000]}")
        counts = (n for r in requests for fates in r["tables"].values() for n in fates.values())
        return {"rows": sum(counts)}


def in_the_helpdesk(lab: Lab, options: Options) -> Figures:
    data = helpdesk.Helpdesk(max(options.rows // 2000, 10))
    many = data.users // 5

    def trial(name: str) -> Figures:
        people = {ONE: 1, BY_HAND: 1, MANY: many}.get(name, 0)
        with _project(lab, data, helpdesk.SUBJECT) as task:
            lab.warm(task.database)
            if name in (ONE, MANY):
                figures = _erase(task, range(1, people + 1))
            elif name == IDLE:
                figures = timed(_pgdrain(task, "erasures"), Contender(), task.folder, False)
            else:
                sql = helpdesk.BY_HAND.format(id=1) if people else "select"
                command = archives.shell(archives.psql(task, sql), [])
                figures = timed(command, Contender(), task.folder, False)
            with lab.connect(task.database) as admin:
                if (left := one(admin, helpdesk.CENSUS)) != (data.users - people, people + 1):
                    raise BenchmarkError(f"{name} left the addresses of {left[0]:,} users.")
        return figures

    trials = {name: partial(trial, name) for name in (ONE, BY_HAND, MANY, IDLE, IDLE_PSQL)}
    return {
        "users": data.users,
        "many": many,
        "contenders": compare("helpdesk", trials, options.repeats),
    }


def in_an_archive(lab: Lab, options: Options) -> Figures:
    """One archive serves all rounds, each of which takes another person out of it."""
    result: Figures = {"rows": options.rows}
    for key, rows in (("tenth", options.rows // 10), ("contenders", options.rows)):
        data = Events(rows, min(_PEOPLE, rows // 10))
        with _project(lab, data, _ARCHIVING) as task:
            subprocess.run(
                _pgdrain(task, "run", "events", "--approve"), check=True, capture_output=True
            )
            erased: list[int] = []
            trials = {
                name: partial(_from_files, task, on, erased, rows // data.people)
                for name, on in JOINS.items()
            }
            trials[REPACK] = partial(_repack, task)
            result[key] = compare(
                f"archive of {rows:,}", trials, options.repeats if key != "tenth" else 1
            )
            _check_files(task, erased, rows - len(erased) * (rows // data.people))
    return result


def of_a_large_customer(lab: Lab, options: Options) -> Figures:
    """One of two has half of all rows."""
    result: Figures = {"rows": options.rows // 5}
    for key, rows in (("tenth", options.rows // 25), ("whole", 2 * options.rows // 5)):
        with _project(lab, Events(rows, 2), _subject(JOINS["by a key"])) as task:
            result[key] = _erase(task, [1])
            with lab.connect(task.database) as admin:
                left = one(admin, "select count(*), min(user_id) from events")
        if left != (rows // 2, 2):
            raise BenchmarkError(f"{left[0]:,} of {rows:,} rows are left, and not half.")
    return result


def _subject(on: str) -> str:
    return f'[subjects.user]\ntable = "users"\nchildren = [{{ table = "events", on = "{on}" }}]\n'


def _from_files(task: Task, on: str, erased: list[int], rows: int) -> Figures:
    _apply(task, _subject(on) + _ARCHIVING)
    erased.append(7 + len(erased))
    if (figures := _erase(task, erased[-1:]))["rows"] != rows + 1:
        raise BenchmarkError(f"The request counts {figures['rows']:,} rows, and not {rows + 1:,}.")
    return figures


def _repack(task: Task) -> Figures:
    files = [task.folder / "repacked.gz", *task.folder.glob("archive/**/*.csv.gz")]
    command = archives.shell('out=$1; shift; gzip -dc "$@" | gzip -1 > "$out"', files)
    return timed(command, Contender(), task.folder, False)


def _check_files(task: Task, erased: Collection[int], rows: int) -> None:
    found, gone = 0, {str(id).encode() for id in erased}
    for path in task.folder.glob("archive/**/*.csv.gz"):
        with gzip.open(path) as file:
            owners = [line.split(b",", 2)[1] for line in file][1:]
        found += len(owners)
        if not gone.isdisjoint(owners):
            raise BenchmarkError(f"{path} still has a row of someone who was erased.")
    if found != rows:
        raise BenchmarkError(f"The archive has {found:,} rows, and not {rows:,}.")


@contextmanager
def _project(lab: Lab, data: Dataset, config: str) -> Iterator[Task]:
    with TemporaryDirectory() as folder, lab.copy(data) as database:
        _apply(task := Task(lab.server, database, "", Path(folder), lab.server.port), config)
        yield task


def _apply(task: Task, config: str) -> None:
    (task.folder / "pgdrain.toml").write_text(config)
    subprocess.run(_pgdrain(task, "apply"), check=True, capture_output=True)


def _pgdrain(task: Task, *words: str) -> list[str]:
    place = [f"--config={task.folder / 'pgdrain.toml'}", f"--dsn={task.dsn}"]
    return [str(SCRIPTS / "pgdrain"), *words, "--json", *place]


def _erase(task: Task, people: Collection[int]) -> Figures:
    command = _pgdrain(task, "erase", "user", "--yes", *map(str, people))
    return timed(command, _Erase(), task.folder, False)


MEASURES = {"helpdesk": in_the_helpdesk, "archive": in_an_archive, "customer": of_a_large_customer}
KEYS = {name: f"erase-{name}" for name in MEASURES}  # in the results


def parts(measures: Collection[str]) -> dict[str, Callable[[Lab, Options], Figures]]:
    return {KEYS[name]: measure for name, measure in MEASURES.items() if name in measures}
