"""A project with the table `effects`, in which its jobs leave their marks."""

import textwrap
from datetime import UTC, datetime, timedelta

from psycopg.conninfo import make_conninfo

from pgdrain.engine import settling
from pgdrain.engine.context import WorkerContext
from pgdrain.engine.worker import Worker
from pgdrain.store import Database

MIDNIGHT = datetime(2040, 1, 1, tzinfo=UTC)
MARK = """insert into effects (slot, payload)
          values (current_setting('pgdrain.slot')::timestamptz,
                  current_setting('pgdrain.payload')::jsonb)"""
_HANDLERS = """\
import asyncio, os, pathlib, signal, subprocess, sys, threading, time
import psycopg
from psycopg.types.json import Jsonb

HERE = pathlib.Path(__file__).parent

def mark(job):
    job.connection.execute("insert into effects values (%s, %s)", [job.slot, Jsonb(job.payload)])

"""


def hour(n):
    return MIDNIGHT + timedelta(hours=n)


class Jobs:
    def __init__(self, project):
        self.project = project
        project.sql("create table effects (slot timestamptz, payload jsonb, n serial)")

    def connect_with(self, **changes):
        """Changes the DSN of pgdrain, but not that of the test."""
        self.project.db.close()
        self.project.dsn = make_conninfo(self.project.dsn, **changes)
        self.project.db = Database(self.project.dsn)

    def hourly(self, **keys):
        """Applies the job `j` at 00:10 on the day that `hour` counts from."""
        self.project.apply()
        self.go_to(hour(0))
        return self.define(**{"schedule": "@hourly"} | keys)

    def define(self, **keys):
        work = {} if "handler" in keys else {"sql": MARK}
        return self.project.apply(jobs={"j": work | keys})

    def handlers(self, source=""):
        """Writes tasks.py, which also has `mark`."""
        (self.project.folder / "tasks.py").write_text(_HANDLERS + textwrap.dedent(source))

    def go_to(self, instant, late=timedelta(minutes=10)):
        self.project.travel(instant + late - self.project.value("select pgdrain.now()"))

    def tick_at(self, instant, **late):
        self.go_to(instant, **late)
        self.project.tick()

    def make_due(self, schedule_id):
        due = "update pgdrain.cron_schedules set next_run_at = pgdrain.now() where id = %s"
        self.project.admin.execute(due, [schedule_id])

    def work(self, context=None):
        """One worker does all that waits."""
        with self.project.db.clone() as db:
            worker = Worker(db, context or WorkerContext())
            while worker.work_on_next():
                pass
            settling.settle(db)

    def once(self, **keys):
        """Gives the job `j` one attempt. Returns the receipt."""
        self.define(**{"max_attempts": 1} | keys)
        self.project.do("start", name="j")
        self.work()
        return self.project.receipt("j")

    def insert(self, schedule_id, **columns):
        """A schedule, as an application inserts it."""
        row = {"id": schedule_id, "type": "j", "cron_expression": "@hourly"} | columns
        marks = ", ".join(["%s"] * len(row))
        self.project.admin.execute(
            f"insert into pgdrain.cron_schedules ({', '.join(row)}) values ({marks})",
            list(row.values()),
        )

    def effects(self, column="slot"):
        return [row[0] for row in self.project.rows(f"select {column} from effects order by n")]

    def slots(self, schedule_id="j"):
        """Those that got a run."""
        query = "select slot from pgdrain.runs where schedule_id = %s and state <> 'skipped'"
        return sorted(row[0] for row in self.project.rows(query, schedule_id))

    def skipped(self):
        return self.project.rows(
            "select slot, last_slot, reason from pgdrain.runs where state = 'skipped' order by id"
        )

    def troubles(self):
        found = self.project.do("status")["needs_a_person"]
        return {trouble["subject"]: trouble["problem"] for trouble in found}

    def sleepers(self):
        return self.project.value(
            "select count(*) from pg_stat_activity"
            " where datname = current_database() and wait_event = 'PgSleep'"
        )
