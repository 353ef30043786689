"""The section on `children`, `unlink` and exemptions. Its sizes are shares of `--rows`."""

import json
import sys
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.contenders import Contender, Pgdrain, Task
from benchmarks.family_shapes import Chain, Helpdesk, Orders, Remainder
from benchmarks.lab import BenchmarkError, Connection, Figures, Lab, one
from benchmarks.policy_shapes import ROWS_IN_A_SCHEMA, Tenants
from benchmarks.sections import PGDRAIN, Options
from benchmarks.shapes import Table, cutoff_at
from benchmarks.trial import compare, timed
from pgdrain.operations.exemptions import add as add_exemption
from pgdrain.store import Database

SECTION = "families"
_ON_ORDERS = ("children", "django", "growth")  # These share their trials.
MEASURES = (*_ON_ORDERS, "unlink", "exemptions", "holds", "tenants")
KEYS = ("orders", "unlink", "exemptions", "holds", "tenants")  # in the results

SQL, DJANGO, SMALL = "plain SQL", "Django", "pgdrain, a tenth"
DJANGO_LARGE = "Django, full size"
FIXED, EXEMPT = "pgdrain, nothing expired", "pgdrain, exemptions"
_FAST = {"pace": "fast"}
_MOST_KEPT = 100  # expired rows that are exempt

_DELETES = {
    "three DELETEs": """
        delete from notes using items, orders
        where notes.item_id = items.id and items.order_id = orders.id and {expired};
        delete from items using orders where items.order_id = orders.id and {expired};
        delete from orders where {expired}""",
    "one statement of CTEs": """
        with old_orders as (delete from orders where {expired} returning id),
             old_items as (delete from items using old_orders
                           where items.order_id = old_orders.id returning items.id)
        delete from notes using old_items where notes.item_id = old_items.id""",
}
_UNLINK_AND_DELETE = """
    update entries set previous_id = null
    where not {expired} and previous_id in (select id from entries where {expired});
    delete from entries where {expired}"""


@dataclass(frozen=True)
class PlainSql(Contender):
    statements: str  # psql sends them as one transaction.

    def prepare(self, task: Task) -> list[str]:
        tuned = "set jit = off; set work_mem = '256MB'; "  # So that no join spills to disk.
        sql = tuned + self.statements.format(expired=task.expired)
        return [str(task.server.program("psql")), "-X", "-d", task.dsn, "-c", sql]


class DjangoDelete(Contender):
    def prepare(self, task: Task) -> list[str]:
        script = str(Path(__file__).with_name("django_delete.py"))
        return [sys.executable, "-P", script, task.dsn, task.cutoff]


@dataclass(frozen=True)
class FamilyDrain(Pgdrain):
    exempt: Sequence[int] = ()  # ids
    exempt_in: Sequence[str] = ("events",)  # tables

    def prepare(self, task: Task) -> list[str]:
        command = super().prepare(task)
        values = [str(id) for id in self.exempt]
        with Database(task.dsn) as db:
            for table in self.exempt_in if values else ():
                add_exemption(db, table, "id", values, reason="Benchmark", by="benchmark")
        return command

    def read(self, output: str) -> Figures:
        receipt = json.loads(output)
        claimed = [receipt["rows_deleted"], *receipt["children"].values()]
        return {"rows_claimed": sum(claimed), "rows_unlinked": receipt["rows_unlinked"]}


def parts(measures: Collection[str]) -> dict[str, Callable[[Lab, Options], Figures]]:
    """What is measured together, by its key in the results."""
    found: dict[str, Callable[[Lab, Options], Figures]] = {}
    if any(measure in measures for measure in _ON_ORDERS):
        found["orders"] = partial(orders, measures=measures)
    alone = {"unlink": unlink, "exemptions": exemptions, "holds": holds, "tenants": tenants}
    return found | {name: measure for name, measure in alone.items() if name in measures}


def orders(lab: Lab, options: Options, measures: Collection[str]) -> Figures:
    large, small = Orders(options.rows // 10), Orders(options.rows // 100)
    ours = FamilyDrain(policy=_FAST | {"table": "orders", "children": ["items", "notes"]})
    result: Figures = {"orders": large.orders, "few_orders": small.orders}
    trials = {}  # The two sides of each ratio are neighbours.
    if "children" in measures:
        variants = {n: partial(trial, lab, small, 0.5, PlainSql(s)) for n, s in _DELETES.items()}
        tried = compare("tuning", variants, 1)
        result["sql"] = best = min(tried, key=lambda name: tried[name]["seconds"])
        trials[SQL] = partial(trial, lab, large, 0.5, PlainSql(_DELETES[best]))
    trials[PGDRAIN] = partial(trial, lab, large, 0.5, ours)
    if "django" in measures:
        trials[DJANGO_LARGE] = partial(trial, lab, large, 0.5, DjangoDelete())
    if "django" in measures or "growth" in measures:
        trials[SMALL] = partial(trial, lab, small, 0.5, ours)
    if "django" in measures:
        trials[DJANGO] = partial(trial, lab, small, 0.5, DjangoDelete())
    return result | {"contenders": compare("orders", trials, options.repeats)}


def unlink(lab: Lab, options: Options) -> Figures:
    live = options.rows // 1000
    run, expired = partial(trial, lab, Chain(7 * live)), 6 / 7
    ours = FamilyDrain(policy=_FAST | {"table": "entries", "unlink": ["entries.previous_id"]})
    trials = {
        SQL: partial(run, expired, PlainSql(_UNLINK_AND_DELETE)),
        PGDRAIN: partial(run, expired, ours),
        FIXED: partial(run, 0, ours),
    }
    return {"contenders": compare("unlink", trials, options.repeats)}


def exemptions(lab: Lab, options: Options) -> Figures:
    rows, values = options.rows, options.rows // 100
    kept = _spread(min(values // 10, _MOST_KEPT), 1, rows // 2)
    # Half of these are live rows, and half are no row.
    others = _spread(values - len(kept), rows // 2 + 2, rows)
    run = partial(trial, lab, Table(rows), 0.5)
    trials = {
        PGDRAIN: partial(run, FamilyDrain(policy=_FAST)),
        EXEMPT: partial(run, FamilyDrain(policy=_FAST, exempt=kept + others), kept),
    }
    return {"values": values, "contenders": compare("exemptions", trials, options.repeats)}


def holds(lab: Lab, options: Options) -> Figures:
    held = Helpdesk(options.rows, held=1000)
    holding = FamilyDrain(policy=_FAST, exempt=held.held_ids(), exempt_in=["customers"])
    trials = {
        PGDRAIN: partial(trial, lab, Helpdesk(options.rows), 0.5, FamilyDrain(policy=_FAST)),
        EXEMPT: partial(trial, lab, held, 0.5, holding),
    }
    return {"held": len(held.held_ids()), "contenders": compare("holds", trials, options.repeats)}


def tenants(lab: Lab, options: Options) -> Figures:
    """The policy covers the schemas whose number ends in 0. The first of them has a hold."""
    count = max(options.rows // 20_000, 20)
    others = [f"tenant_{n}.events" for n in range(count) if n % 10]

    def drain(held: list[str]) -> Figures:
        policy = _FAST | {"schemas": "tenant_*0"}
        contender = FamilyDrain(policy=policy, exempt=[1], exempt_in=["tenant_0.events", *held])
        with lab.copy(Tenants(count)) as database, TemporaryDirectory() as folder:
            task = Task(lab.server, database, cutoff_at(0.5), Path(folder), lab.server.port)
            command = contender.prepare(task)
            lab.warm(database)
            figures = timed(command, contender, task.folder, may_leave_rows=False)
        if figures["rows_claimed"] != (count - len(others)) * ROWS_IN_A_SCHEMA // 2 - 1:
            raise BenchmarkError(f"The receipt counts {figures['rows_claimed']:,} rows.")
        return figures | {"rows_deleted": figures["rows_claimed"]}

    trials = {PGDRAIN: partial(drain, []), EXEMPT: partial(drain, others)}
    return {"others": len(others), "contenders": compare("tenants", trials, options.repeats)}


def _spread(count: int, first: int, width: int) -> list[int]:
    return [first + n * width // count for n in range(count)]


def trial(
    lab: Lab,
    data: Orders | Chain | Helpdesk | Table,
    expired: float,
    contender: Contender,
    kept: Sequence[int] = (),
) -> Figures:
    """`kept` has the ids of a flat table's expired rows that must stay."""
    with lab.copy(data) as database, TemporaryDirectory() as folder:
        task = Task(lab.server, database, cutoff_at(expired), Path(folder), lab.server.port)
        command = contender.prepare(task)
        lab.warm(database)
        figures = timed(command, contender, task.folder, may_leave_rows=False)
        if isinstance(data, Table):
            stays = f"not {task.expired} or id = any(array{list(kept)}::bigint[])"
            remainders = [Remainder("events", f"select id from events where {stays}")]
        else:
            remainders = data.remainders(task.expired)
        with lab.connect(database) as admin:
            gone = sum(_check(lab, admin, data, remainder) for remainder in remainders)
    if (claimed := figures.get("rows_claimed", gone)) != gone:
        raise BenchmarkError(f"The receipt counts {claimed:,} rows, but {gone:,} went.")
    return figures | {"rows_deleted": gone}


def _check(
    lab: Lab, admin: Connection, data: Orders | Chain | Helpdesk | Table, left: Remainder
) -> int:
    """Returns how many rows went from the table."""
    census = f"select count(*), sum(hash_array(array[{left.columns}])) from"
    (before,) = lab.facts(data, f"select count(*) from {left.table}")
    wanted = lab.facts(data, f"{census} ({left.rows}) as remainder")
    if (found := one(admin, f"{census} {left.table}")) != wanted:
        raise BenchmarkError(
            f"The wrong rows are left in {left.table}: "
            f"it has {found[0]:,}, and {wanted[0]:,} should have stayed."
        )
    return int(before - found[0])
