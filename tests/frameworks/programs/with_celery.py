"""Fills, cleans or uses the tables of Celery's SQLAlchemy backend."""

import os
import sys
from datetime import timedelta

import psycopg
from celery import Celery

STATES = ["SUCCESS", "FAILURE", "REVOKED", "SUCCESS", "PENDING", "STARTED", "RETRY"]
address = os.environ["DATABASE_ADDRESS"]
app = Celery(broker="memory://", backend=f"db+postgresql+psycopg://{address}")
app.conf.result_expires = timedelta(days=30)


def fill():
    for n in range(200):
        app.backend.store_result(f"task-{n}", None, STATES[n % len(STATES)])
        app.GroupResult(f"group-{n}", [app.AsyncResult(f"task-{n}")]).save()
    with psycopg.connect(f"postgresql://{address}") as connection:
        for table in ("celery_taskmeta", "celery_tasksetmeta"):
            connection.execute(
                f"update {table} set date_done = date_done - (id - 0.5) * interval '1 day'"
            )


def use():
    assert app.AsyncResult("task-0").state == "SUCCESS"
    print("Celery still reads a recent result.")


{"fill": fill, "clean": app.backend.cleanup, "use": use}[sys.argv[1]]()
