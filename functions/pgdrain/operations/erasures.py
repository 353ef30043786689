"""`erase`, `erasures` and its subcommands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from pgdrain.archive import places
from pgdrain.archive.store import StoreError
from pgdrain.config import Subject, to_json
from pgdrain.control import runs, settings, subjects
from pgdrain.engine import gates
from pgdrain.engine.advice import Step
from pgdrain.engine.rules import Rules
from pgdrain.errors import BadArgument, Code, NotFound, Refused, nearest
from pgdrain.operations.lookup import control_tables, instant
from pgdrain.rows.schemas import Scope
from pgdrain.store import Database, Transaction
from pgdrain.tasks.erase.requests import admission, ledger, records
from pgdrain.tasks.erase.requests.ledger import Entry, Verdict
from pgdrain.tasks.erase.requests.people import Key, People
from pgdrain.tasks.erase.requests.records import MOST_AT_ONCE, Request, Working
from pgdrain.tasks.erase.tree import loading


class Shown(Request):
    next_step: Step | None


class BadKey(Struct):
    key: str
    reason: str


class Asked(Struct):
    requests: list[Shown]
    refused: list[BadKey]
    runs: list[int]  # that can work on them now


class InLedger(Struct):
    subject: str
    key: str
    recorded_at: datetime
    verdict: Verdict


class Replayed(Asked):
    entries: int
    people: list[InLedger]  # except those who are still erased
    problems: list[str]


def erase(
    db: Database,
    subject: str,
    keys: list[str],
    by: str | None = None,
    approve: bool = False,
    expected: dict[str, Any] | None = None,
) -> Asked:
    """`expected` is the subject as the config file has it."""
    with on_subject(db, subject, expected) as (tx, spec, path):
        people = People(tx, spec, loading.own_step(tx, spec))
        good, refused = sort_keys(people.read(tx, keys) if len(keys) <= MOST_AT_ONCE else None)
        records.take_turn(tx, waits=True)
        records.leave_ended_runs(tx, subject)
        ids = records.add(tx, subject, good, by)
        if approve:
            records.approve(tx, ids, by or tx.role)
        _begin(tx, subject, spec, path, people, by)
        return _asked(tx, ids, refused)


def list_all(db: Database, since: str | None = None, ids: list[int] | None = None) -> list[Shown]:
    start = instant(since, "--since") if since is not None else None
    with control_tables(db, read_only=True) as tx:
        return list(map(shown, records.listing(tx, ids, start)))


def cancel(
    db: Database, subject: str, key: str, by: str | None = None, force: bool = False
) -> Shown:
    """It also ends a request whose subject or key is wrong."""
    spellings, root = [key], None
    with suppress(Refused), on_subject(db, subject) as (tx, spec, _):
        people, root = People(tx, spec, loading.own_step(tx, spec)), spec.ledger
        spellings += [one.text for one in people.read(tx, [key])]
        records.take_turn(tx, waits=True)
        _admit(tx, subject, spec, people)  # An INSERT may have spelt the key in another way.
    with control_tables(db) as tx:
        if not (ids := records.open_ids(tx, subject, spellings)):
            raise NotFound(f"No request for {subject} {key} is open. `pgdrain erasures` lists all.")
        ended = [_cancel(tx, one, by or tx.role, force) for one in records.listing(tx, ids)]
        result = shown(records.listing(tx, ids)[0])
    if root and result.due_at and not result.begun_at:
        try:
            ledger.write(db, root, subject, ended, cancelled=True)
        except StoreError as error:
            said = "It is cancelled, but a backup could bring it back, for the ledger lacks that."
            raise StoreError(f"{said} {error}") from None
    return result


def _cancel(tx: Transaction, request: Request, by: str, force: bool) -> Working:
    said, is_stuck = (
        f"{by} cancelled it{', after it had begun' * bool(request.begun_at)}.",
        request.needs_a_person,
    )
    if ended := records.cancel(tx, request.id, said, is_stuck and force):
        return ended
    cure = "To leave the rest as it is, add --force." if is_stuck else "Let it finish."
    said = f"Request {request.id} has begun, and what it took is gone. {cure}"
    raise Refused(said, code=Code.WRONG_STATE)


def replay(db: Database, approve: bool = False, by: str | None = None) -> Replayed:
    with control_tables(db, read_only=True) as tx:
        roots = {name: one.ledger for name, (one, _) in subjects.readable(tx).items() if one.ledger}
    if not roots:
        raise NotFound("No subject that is applied here has a `ledger`. Run `pgdrain apply`.")
    result, ids = Replayed([], [], [], 0, [], []), list[int]()
    for name, root in roots.items():
        try:
            earlier = {at: to for of, at, to in db.read(places.earlier, True) if of == name}
            entries = ledger.read(db.read(ledger.place, root), name, earlier)
        except (StoreError, Refused) as error:
            result.problems.append(str(error))
            continue
        result.entries += sum(not one.is_cancelled for one in entries)
        for start in range(0, len(entries), MOST_AT_ONCE):
            with on_subject(db, name) as (tx, spec, path):
                people = People(tx, spec, loading.load(tx, spec).root)
                judged = list(ledger.judge(tx, name, people, entries[start : start + MOST_AT_ONCE]))
                result.people += [
                    InLedger(name, e.key, e.recorded_at, v)
                    for e, v in judged
                    if v is not Verdict.ERASED
                ]
                if approve:
                    ids += _repeat(tx, name, judged, by or tx.role)
                    _begin(tx, name, spec, path, people, by)
    asked = db.read(_asked, ids, [])
    result.requests, result.runs = asked.requests, asked.runs
    return result


def _repeat(tx: Transaction, name: str, judged: list[tuple[Entry, Verdict]], by: str) -> list[int]:
    records.take_turn(tx, waits=True)
    revived = (ledger.revived(tx, name, e) for e, verdict in judged if verdict is Verdict.CANCELLED)
    ids = [
        id
        for id in revived
        if id and records.cancel(tx, id, "The ledger has it as cancelled.", False)
    ]
    return ids + records.add_again(tx, name, [e for e, v in judged if v is Verdict.BACK], by)


@contextmanager
def on_subject(
    db: Database, name: str, expected: dict[str, Any] | None = None
) -> Iterator[tuple[Transaction, Subject, str]]:
    """A transaction under the subject's search path, which it gives too."""
    with control_tables(db) as tx:
        applied = {one.name: one for one in subjects.listing(tx)}
        if not (found := applied.get(name)):
            cure = f" Add [subjects.{name}] or enable it, and run `pgdrain apply`."
            hint = nearest(name, applied) or cure
            raise Refused(f"No subject named {name} has been applied.{hint}", code=Code.NOT_APPLIED)
        spec, now = found.read(), settings.get(tx).now
        if expected is not None and expected != to_json(spec):
            said = f"The file's {name} differs from the applied one. Run `pgdrain apply` first."
            raise Refused(said, code=Code.NOT_APPLIED)
        tx.set(**Scope(found.search_path, now, now).settings())
        yield tx, spec, found.search_path


def sort_keys(keys: list[Key] | None) -> tuple[list[str], list[BadKey]]:
    """The good ones, each once, and the others. None stands for too many."""
    if keys is None:
        raise BadArgument(
            f"That is over {MOST_AT_ONCE:,} keys. Split them, or INSERT the requests."
        )
    refused = [BadKey(one.text, one.fault) for one in keys if one.fault]
    if len(refused) == len(keys):
        said = (
            f"{refused[0].key[:80]}: {refused[0].reason}" if refused else "Give a KEY, or --file."
        )
        raise BadArgument(said)
    return list(dict.fromkeys(one.text for one in keys if not one.fault)), refused


def shown(request: Request) -> Shown:
    return Shown(**asdict(request), next_step=request.cure())


def _begin(
    tx: Transaction, name: str, spec: Subject, path: str, people: People, by: str | None
) -> None:
    _admit(tx, name, spec, people)
    admission.begin(tx, name, spec, path, by)


def _admit(tx: Transaction, name: str, spec: Subject, people: People) -> None:
    while new := records.new(tx, name):
        admission.admit(tx, spec, people, new)


def _asked(tx: Transaction, ids: list[int], refused: list[BadKey]) -> Asked:
    requests = records.listing(tx, ids)
    found = (runs.find(tx, id) for id in {one.run_id for one in requests if one.is_open} if id)
    working = [run for run in found if run and not run.is_over]
    may_work = [run.id for run in working if not gates.closed_at(Rules.of(run.spec), run.now)]
    return Asked(list(map(shown, requests)), refused, sorted(may_work))
