"""The commits of the earlier releases, and the steps that the upgrade tests share."""

import json
from contextlib import contextmanager

import pytest

from pgdrain.store import schema
from tests.support.command import call
from tests.support.project import POLICY

FIRST, SECOND = "17fbbbc", "8118ff8"
second_only = pytest.mark.parametrize("old", [SECOND], indirect=True)

EXPIRED, LIVE = 600, 100
YEARLY = POLICY | {"batch_rows": 50, "walk": "key", "schedule": "@yearly"}


def make_due(project):
    project.sql("update pgdrain.cron_schedules set next_run_at = now()")


def count(project, table="t"):
    return project.value(f"select count(*) from {table}")


def upgrade(project):
    """Applies the same config with this code, which must find no change in it."""
    done = call(project, "apply", "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    applied = json.loads(done.stdout)
    assert applied["migrations"][-1] == schema.VERSION
    assert [applied[key] for key in ("added", "changed", "removed", "cancelled_runs")] == [[]] * 4


@contextmanager
def each_run_stops_after_a_batch(project):
    project.sql("""
        create function stop() returns trigger language plpgsql as $$ begin
            update pgdrain.runs set wait_until = now() + interval '1 hour', waiting_on = 'a test'
            where id = new.run_id and kind <> 'job';
            return null;
        end $$;
        create trigger stop after update of checkpoint, rows_deleted on pgdrain.ranges
            for each row execute function stop()""")
    yield
    project.sql("""
        drop function stop cascade;
        update pgdrain.runs set wait_until = null, waiting_on = null;
        update pgdrain.ranges set available_at = now()""")
