"""`schedule list`, `enable`, `disable` and `backfill`."""

import itertools
from datetime import datetime, timedelta

from msgspec import Struct

from pgdrain.control import definitions, history, runs, schedules, settings
from pgdrain.engine import clocks, settling, states
from pgdrain.engine.faults import Faults
from pgdrain.engine.rules import Rules
from pgdrain.engine.scheduler import slots
from pgdrain.engine.task import task_of
from pgdrain.errors import BadArgument, NotFound, Refused, nearest
from pgdrain.operations.lookup import control_tables, instant, require_enabled, require_free
from pgdrain.store import Database, Transaction


class Created(Struct):
    run_id: int
    slot: datetime


class Backfilled(Struct):
    schedule: str
    created: list[Created]
    already_ran: list[datetime]


def list_all(db: Database) -> list[schedules.Listed]:
    with control_tables(db, read_only=True) as tx:
        by_name = {row.name: row for row in definitions.listing(tx)}
        return [_shown(row, by_name.get(row.type)) for row in schedules.listing(tx)]


def set_active(db: Database, name: str, active: bool) -> schedules.Listed:
    with control_tables(db) as tx:
        schedule = _find(tx, name)
        require_enabled(schedule.type, schedule.enabled or not active)
        definition = definitions.lock(tx, schedule.type)
        cron = slots.cron_of(schedule, definition) if active else None
        schedules.set_active(tx, name, active)
        if cron and not schedule.is_active:
            schedules.fill_next(tx, name, next(cron.after(settings.get(tx).now)))
        return _shown(_find(tx, name), definition)


def backfill(db: Database, name: str, since: str, until: str, by: str | None = None) -> Backfilled:
    """Creates a run for each slot from `since` to `until`, both included, that has not run."""
    first, last = instant(since, "--from"), instant(until, "--to")
    with control_tables(db) as tx:
        schedule = _find(tx, name)
        clocks.require_agreement(tx)
    settling.settle(db, faults=Faults())  # A run that is past its deadline gives up its slot.
    with db.transaction() as tx:
        definition = definitions.lock(tx, schedule.type)
        cron, system = slots.cron_of(schedule, definition), settings.get(tx)
        assert definition is not None  # `cron_of` refuses a schedule that has none.
        if task_of(definition.kind).in_batches:
            raise BadArgument(
                f"{name} is a policy, and one run covers all earlier slots. Use `start`."
            )
        require_enabled(definition.name, definition.enabled)
        if first > min(last, system.now):
            raise BadArgument("--from must lie in the past, and not after --to.")
        if system.trimmed_to and first <= system.trimmed_to:
            raise BadArgument(
                f"The history up to {system.trimmed_to:%Y-%m-%dT%H:%M:%SZ} has been trimmed, so "
                "pgdrain cannot tell which of those slots ran. Give a later --from."
            )
        ahead = cron.after(first - timedelta(microseconds=1))
        past = itertools.takewhile(lambda slot: slot <= min(last, system.now), ahead)
        wanted = list(itertools.islice(past, slots.MOST_SLOTS + 1))
        wanted = sorted({*wanted, *runs.slots_to_redo(tx, name, first, last)})
        if len(wanted) > slots.MOST_SLOTS:
            raise BadArgument(f"That is over {slots.MOST_SLOTS:,} slots. Backfill them in parts.")
        require_free(tx, definition)
        in_line = Rules.of(definition.spec).overlap != "allow"
        made = {
            s: states.create(tx, definition, s, schedule_id=name, in_line=in_line) for s in wanted
        }
        history.note_started(tx, list(filter(None, made.values())), by)
    created = [Created(run_id, slot) for slot, run_id in made.items() if run_id]
    return Backfilled(name, created, [slot for slot, run_id in made.items() if not run_id])


def _shown(
    schedule: schedules.Listed, definition: definitions.Definition | None
) -> schedules.Listed:
    if schedule.next_run_at is None or definition is None:  # No tick has checked it as it is now.
        try:
            slots.cron_of(schedule, definition)
        except Refused as refusal:
            schedule.error = str(refusal)
    return schedule


def _find(tx: Transaction, name: str) -> schedules.Listed:
    if schedule := schedules.find(tx, name):
        return schedule
    hint = nearest(name, (row.id for row in schedules.listing(tx)))
    said = f"There is no schedule {name}.{hint or ' `pgdrain schedule list` shows them.'}"
    raise NotFound(said)
