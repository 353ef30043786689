"""The measures of the section on archives that have tables of their own."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import archives
from benchmarks.contenders import Contender, Pgdrain, Task
from benchmarks.families import PlainSql
from benchmarks.lab import BenchmarkError, Figures, Lab, one
from benchmarks.sections import Options
from benchmarks.shapes import Dataset, Table, cutoff_at

OURS, THEIRS = "pgdrain", "baseline"
_PARTITIONS = 4  # of which half have expired


@dataclass(frozen=True)
class With:
    """A table, and what is added to it once it is filled."""

    table: Table
    what: str
    more: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.what}_{self.table.name}"

    def statements(self) -> list[str]:
        return [*self.table.statements(), *self.more]


class CopyPartitions(Contender):
    def prepare(self, task: Task) -> list[str]:
        names = [f"events_{n}" for n in range(_PARTITIONS // 2)]
        copies = "; ".join(archives.psql(task, f"copy {name} to stdout csv") for name in names)
        drop = archives.psql(task, f"drop table {', '.join(names)}")
        return archives.shell(f'({copies}) | gzip -1 > "$1"; {drop}', [task.folder / "rows.csv.gz"])


class Whole(Pgdrain):
    def read(self, output: str) -> Figures:
        return {"partitions": len(json.loads(output)["partitions"])}


def stamped(lab: Lab, options: Options) -> Figures:
    """COPY leaves the stamps in its rows, so only pgdrain's are checked against the original."""
    stamp = """create function stamp() returns trigger language plpgsql
               as 'begin new.updates = 1; return new; end'"""
    trigger = "create trigger stamp before insert on events for each row execute function stamp()"

    def one_round(rows: int, compared: bool) -> dict[str, Figures]:
        data = With(Table(rows), "stamped", (stamp, trigger))
        mend = "update events set updates = 0 where updates = 1"
        found = archives.one_round(lab, data, copy_in=compared, after_copy_in=mend)
        return {OURS: found[archives.RESTORE]} | (
            {THEIRS: found[archives.COPY_IN]} if compared else {}
        )

    return _measure(one_round, options.rows, options)


def partitions(lab: Lab, options: Options) -> Figures:
    def check(task: Task, rows: int) -> None:
        files = sorted(task.folder.rglob("*.csv.gz"))
        archives.check_files(files, rows, headers=files[0].name != "rows.csv.gz")

    ours = Whole(policy={"pace": "fast", "archive": "archive", "partitions": "drop"})

    def one_round(rows: int, compared: bool) -> dict[str, Figures]:
        each = {OURS: ours} | ({THEIRS: CopyPartitions()} if compared else {})
        return _remove(lab, Table(rows, partitions=_PARTITIONS), each, check)

    return _measure(one_round, options.rows, options)


def move(lab: Lab, options: Options) -> Figures:
    past = ("create schema past", "create table past.events (like events, primary key (id))")
    statement = (
        "with gone as (delete from events where {expired} returning *)"
        " insert into past.events table gone"
    )
    ours = Pgdrain(policy={"pace": "fast", "move_to": "past"})

    def one_round(rows: int, compared: bool) -> dict[str, Figures]:
        data = With(Table(rows), "moved", past)

        def check(task: Task, rows: int) -> None:
            with lab.connect(task.database) as admin:
                found = one(admin, archives.CENSUS.replace("from events", "from past.events"))
            if found != lab.facts(data, f"{archives.CENSUS} where {task.expired}"):
                raise BenchmarkError(f"past.events has {found[0]:,} rows, and not those that went.")

        each = {OURS: ours} | ({THEIRS: PlainSql(statement)} if compared else {})
        return _remove(lab, data, each, check)

    return _measure(one_round, options.rows, options)


def _remove(
    lab: Lab, data: Dataset, each: Mapping[str, Contender], check: Callable[[Task, int], None]
) -> dict[str, Figures]:
    found = {}
    for name, contender in each.items():
        with TemporaryDirectory() as folder, lab.copy(data) as database:
            task = Task(lab.server, database, cutoff_at(0.5), Path(folder), lab.server.port)
            found[name] = archives.remove(lab, data, task, name, contender)
            check(task, found[name]["rows"])
    return found


def _measure(
    one_round: Callable[[int, bool], dict[str, Figures]], rows: int, options: Options
) -> Figures:
    """It also runs pgdrain once at a tenth of the rows, to show whether its memory grows."""
    rounds = [one_round(rows, True) for _ in range(options.repeats)]
    tenth = one_round(rows // 10, False)[OURS]["memory_mb"]
    return {"rows": rows, "contenders": archives.summary(rounds), "memory_mb_at_a_tenth": tenth}


MEASURES = {"stamped": stamped, "partitions": partitions, "move": move}
KEYS = {name: f"undo-{name}" for name in MEASURES}  # in the results


def parts(measures: list[str]) -> dict[str, Callable[[Lab, Options], Figures]]:
    return {KEYS[name]: measure for name, measure in MEASURES.items() if name in measures}
