"""Finds the definition, run or instant that an operator names."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from pgdrain.config import Duration
from pgdrain.control import definitions, runs, schedules
from pgdrain.engine.task import task_of
from pgdrain.errors import BadArgument, Code, NotFound, Refused, nearest
from pgdrain.store import Database, Transaction, schema
from pgdrain.tables import catalog


@contextmanager
def control_tables(db: Database, *, read_only: bool = False) -> Iterator[Transaction]:
    with db.transaction(read_only=read_only) as tx:
        schema.require(tx)
        yield tx


def lock_definition(tx: Transaction, name: str) -> definitions.Definition:
    if definition := definitions.lock(tx, name):
        return definition
    if (schedule := schedules.find(tx, name)) and not schedule.from_config:
        raise only_a_schedule(name, schedule.type)
    raise unknown(tx, name)


def only_a_schedule(name: str, job: str) -> Refused:
    return BadArgument(
        f"{name} is an application's schedule for the job {job}. To run it now, set its row's "
        "next_run_at to now(). For past slots, use "
        f"`pgdrain schedule backfill {shlex.quote(name)} --from ISO --to ISO`."
    )


def find_run(tx: Transaction, reference: str) -> runs.Run:
    """By its id, or the latest of a policy, job or schedule."""
    if reference.isascii() and reference.isdigit():
        if len(reference) < 19 and (run := runs.find(tx, int(reference))):
            return run
        said = f"There is no run {reference}. `pgdrain status` shows the recent ones."
    elif latest := runs.latest_id(tx, reference):
        return runs.get(tx, latest)
    elif any(row.name == reference for row in definitions.listing(tx)):
        said = f"{reference} has no run yet. `pgdrain start {reference}` creates one."
    elif schedules.find(tx, reference):
        said = f"{reference} has no run yet. `pgdrain schedule list` shows when it is due."
    else:
        raise unknown(tx, reference)
    raise NotFound(said)


def instant(text: str, flag: str) -> datetime:
    """An ISO 8601 instant. Without an offset it is in UTC, as everything here is."""
    try:
        read = datetime.fromisoformat(text.strip().upper())
        read = read.astimezone(UTC) if read.tzinfo else read.replace(tzinfo=UTC)
        if 100 <= read.year <= 9000:
            return read
    except (ValueError, OverflowError):
        pass
    said = f'{flag}: "{text}" is not an instant. Write it like 2025-06-01T00:00:00Z.'
    raise BadArgument(said)


def unknown(tx: Transaction, name: str) -> Refused:
    hint = nearest(name, (row.name for row in definitions.listing(tx)))
    return Refused(
        f"No policy or job named {name} has been applied.{hint or ' Run `pgdrain apply` first.'}",
        code=Code.NOT_APPLIED,
    )


def choose_cutoff(asked: str | None, latest: datetime, keep: Duration) -> datetime:
    chosen = latest if asked is None else instant(asked, "--cutoff")
    if chosen > latest:
        raise BadArgument(
            f'--cutoff {asked} takes in rows that keep = "{keep}" protects. Give '
            f"{latest:%Y-%m-%dT%H:%M:%SZ} or earlier, or leave it out."
        )
    return chosen


def session_search_path(db: Database) -> str:
    with db.transaction(read_only=True, search_path=None) as tx:
        return catalog.search_path(tx)


def require_enabled(name: str, is_enabled: bool) -> None:
    if not is_enabled:
        said = f"{name} is disabled in the config. Set enabled = true there, and apply it."
        raise Refused(said, code=Code.DISABLED, config="enabled = true")


def require_free(tx: Transaction, definition: definitions.Definition) -> None:
    if why := task_of(definition.kind).why_not_now(tx, definition.name):
        raise Refused(why.text, code=why.code)
