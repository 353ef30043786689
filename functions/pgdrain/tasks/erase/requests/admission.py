"""Takes the first look at new requests, and begins a run for those that are due."""

from contextlib import suppress

import psycopg

from pgdrain.config import Subject
from pgdrain.control import history, runs, subjects
from pgdrain.engine import states
from pgdrain.errors import Refused, nearest
from pgdrain.store import Transaction
from pgdrain.tasks.erase.causes import in_words
from pgdrain.tasks.erase.requests import records
from pgdrain.tasks.erase.requests.people import People
from pgdrain.tasks.erase.requests.records import State, Working
from pgdrain.tasks.erase.task import KIND, name_for
from pgdrain.tasks.erase.tree.loading import own_step


def see_to(tx: Transaction, name: str) -> None:
    """For a tick. While a subject's run works, its later requests gather for the next one."""
    records.leave_ended_runs(tx, name)
    applied = subjects.readable(tx)
    if name not in applied:
        said = f"No subject of this name has been applied.{nearest(name, applied)}"
        records.refuse_all(tx, name, said)
        return
    subject, path = applied[name]
    records.renew_unchecked(tx, name)
    if new := records.new(tx, name):
        try:
            with suppress(psycopg.errors.LockNotAvailable), tx.savepoint():
                tx.set(search_path=path, lock_timeout="100")
                admit(tx, subject, People(tx, subject, own_step(tx, subject)), new)
        except (Refused, psycopg.ProgrammingError, psycopg.DataError) as error:
            records.set_aside(tx, [one.id for one in new], State.BLOCKED, in_words(error))
        tx.set(search_path="pg_catalog", lock_timeout="'5s'")
    if not runs.count_unfinished(tx, name_for(name)):
        begin(tx, name, subject, path, "a request")


def admit(tx: Transaction, subject: Subject, people: People, new: list[Working]) -> None:
    each = list(zip(new, people.read(tx, [one.key for one in new]), strict=True))
    if bad := [(request.id, key.fault) for request, key in each if key.fault]:
        records.set_aside(tx, [id for id, _ in bad], State.INVALID, bad[0][1])
    good = [(request, key.text) for request, key in each if not key.fault]
    seen, found = people.sightings(tx, [key for _, key in good]), []
    for request, key in good:
        row = seen.get(key)
        row = None if row and people.has_come_since(request, row) else row
        about = {"row_created": row.created_at, "traits": row.traits} if row else {}
        found.append({"id": request.id, "key": key, "was_there": bool(row), **about})
    records.admit(tx, new[0].subject, found, str(subject.grace))


def begin(tx: Transaction, name: str, subject: Subject, path: str, by: str | None) -> None:
    if due := records.due(tx, name):
        target, bounds = {"label": subject.table}, [(None, None)]
        run_id = states.create_planned(tx, KIND, name_for(name), subject, bounds, target, 0, path)
        records.give_to(tx, due, run_id)
        history.note_started(tx, [run_id], by)
