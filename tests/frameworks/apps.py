"""The checks of Django, Celery and Procrastinate."""

from functools import partial

from tests.frameworks.comparison import Check
from tests.frameworks.site import PROGRAMS

UNFINISHED = "status in ('PENDING', 'STARTED', 'RETRY') and date_done < now() - interval '30 days'"


def run(program, step, site):
    return site.program("python", PROGRAMS / program, step).strip()


def check(name, packages, **expected):
    steps = (partial(run, f"with_{name}.py", step) for step in ("fill", "clean"))
    afterwards = partial(run, f"with_{name}.py", "use")
    return Check(name, "apps", packages, *steps, afterwards=afterwards, **expected)


CHECKS = [
    check(
        "django",
        ["django", "django-celery-results"],
        tables={
            "django_session",
            "django_admin_log",
            "django_celery_results_taskresult",
            "django_celery_results_groupresult",
        },
        kept={
            "django_celery_results_taskresult": UNFINISHED,
            "django_celery_results_groupresult": "group_id = 'group-50'",
        },
        taken={"django_admin_log": "action_time < now() - interval '13 months'"},
    ),
    check(
        "celery",
        ["celery", "sqlalchemy"],
        tables={"celery_taskmeta", "celery_tasksetmeta"},
    ),
    check(
        "procrastinate",
        ["procrastinate"],
        tables={"procrastinate_jobs"},
        kept={
            "procrastinate_jobs": "id in (select job_id from procrastinate_periodic_defers)",
            "procrastinate_events": "job_id in (select job_id from procrastinate_periodic_defers)",
            "procrastinate_periodic_defers": "true",  # Its own cleanup rewrites this row.
        },
    ),
]
