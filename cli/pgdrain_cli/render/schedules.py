"""What the `schedule` commands print."""

from collections.abc import Iterator
from datetime import datetime

from pgdrain.control.schedules import Listed
from pgdrain.errors import count
from pgdrain.operations.schedules import Backfilled
from pgdrain_cli.render.text import moment, table, wrapped


def listing(schedules: list[Listed]) -> Iterator[str]:
    if not schedules:
        yield "There are no schedules. Give a policy or job a `schedule`, and apply the config."
        return
    rows = [[s.id, s.cron_expression[:24], s.timezone[:24], _next(s)] for s in schedules]
    yield from table([["SCHEDULE", "CRON", "ZONE", "NEXT RUN (UTC)"], *rows])
    for schedule in schedules:
        if schedule.error:
            yield from wrapped(f"{schedule.id} is invalid: {schedule.error}", "", "  ")


def one(schedule: Listed) -> Iterator[str]:
    return listing([schedule])


def backfilled(result: Backfilled) -> Iterator[str]:
    yield from wrapped(
        f"Created {count(len(result.created), 'run')} of {result.schedule} for the workers. "
        f"{count(len(result.already_ran), 'slot')} had run already."
    )


def _next(schedule: Listed) -> str:
    if not (schedule.is_active and schedule.enabled):
        return "disabled"
    if schedule.error:
        return "invalid"
    if schedule.next_run_at == "infinity":
        return "never"
    at = schedule.next_run_at
    return moment(datetime.fromisoformat(at)) if at else "set at next tick"
