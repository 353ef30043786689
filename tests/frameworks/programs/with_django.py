"""Fills, cleans or uses a Django database that has django-celery-results."""

import os
import sys
from datetime import timedelta
from urllib.parse import urlsplit

import django
from celery import Celery
from django.conf import settings
from django.core.management import call_command
from django.utils import timezone

STATES = ["SUCCESS", "FAILURE", "REVOKED", "SUCCESS", "PENDING", "STARTED", "RETRY"]
url = urlsplit(f"//{os.environ['DATABASE_ADDRESS']}")
place = {"HOST": url.hostname, "PORT": url.port, "USER": url.username, "NAME": url.path[1:]}
contrib = [f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "sessions")]
settings.configure(
    SECRET_KEY="only-for-this-check",
    DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **place}},
    INSTALLED_APPS=[*contrib, "django_celery_results"],
)
django.setup()
app = Celery(broker="memory://", backend="django-db")
app.conf.result_expires = timedelta(days=30)


def fill():
    from django.contrib.admin.models import LogEntry
    from django.contrib.auth.models import User
    from django.contrib.sessions.backends.db import SessionStore
    from django_celery_results.models import ChordCounter, GroupResult, TaskResult

    call_command("migrate", verbosity=0)
    for n in range(500):
        then = timezone.now() - timedelta(days=n, hours=12)
        user = User.objects.create(username=f"user{n}", date_joined=then)
        LogEntry.objects.create(user=user, action_time=then, object_repr="x", action_flag=1)
        session = SessionStore()
        session.set_expiry(then + timedelta(days=100))
        session.create()
        app.backend.store_result(f"task-{n}", None, STATES[n % len(STATES)])
        TaskResult.objects.filter(task_id=f"task-{n}").update(date_done=then)
        GroupResult.objects.create(group_id=f"group-{n}")
        GroupResult.objects.filter(group_id=f"group-{n}").update(date_done=then)
    ChordCounter.objects.create(group_id="group-50", sub_tasks="[]", count=1)


def clean():
    call_command("clearsessions")
    app.backend.cleanup()


def use():
    assert app.AsyncResult("task-0").state == "SUCCESS"
    print("Celery still reads a recent result.")


{"fill": fill, "clean": clean, "use": use}[sys.argv[1]]()
