"""`erase`, `erasures` and its subcommands."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from pgdrain.archive import stores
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
from pgdrain.tasks.erase.requests.ledger import Verdict
from pgdrain.tasks.erase.requests.people import Key, People
from pgdrain.tasks.erase.requests.records import MOST_AT_ONCE, Request, State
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
    erased_at: datetime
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
    with control_tables(db) as tx:
        spellings = [key]
        if applied := subjects.readable(tx).get(subject):
            with suppress(Refused):
                tx.set(search_path=applied[1])
                people = People(tx, applied[0], loading.own_step(tx, applied[0]))
                spellings += [one.text for one in people.read(tx, [key])]
        if not (ids := records.open_ids(tx, subject, spellings)):
            raise NotFound(f"No request for {subject} {key} is open. `pgdrain erasures` lists all.")
        for one in records.listing(tx, ids):
            is_stuck = one.needs_a_person and force
            said = f"{by or tx.role} cancelled it" + (
                ", after it had begun." if one.begun_at else "."
            )
            if not records.cancel(tx, one.id, said, is_stuck):
                cure = (
                    "To leave the rest as it is, add --force."
                    if one.needs_a_person
                    else "Let it finish."
                )
                raise Refused(
                    f"Request {one.id} has begun, and what it took is gone. {cure}",
                    code=Code.WRONG_STATE,
                )
        return shown(records.listing(tx, ids)[0])


def replay(db: Database, approve: bool = False, by: str | None = None) -> Replayed:
    with control_tables(db, read_only=True) as tx:
        folder = settings.get(tx).folder
        roots = {name: one.ledger for name, (one, _) in subjects.readable(tx).items() if one.ledger}
    if not roots:
        raise NotFound("No subject that is applied here has a `ledger`. Run `pgdrain apply`.")
    result, ids = Replayed([], [], [], 0, [], []), list[int]()
    for name, root in roots.items():
        try:
            entries = ledger.read(stores.resolved(root, folder), name)
        except (StoreError, Refused) as error:
            result.problems.append(str(error))
            continue
        result.entries += len(entries)
        for start in range(0, len(entries), MOST_AT_ONCE):
            with on_subject(db, name) as (tx, spec, path):
                people = People(tx, spec, loading.load(tx, spec).root)
                judged = list(ledger.judge(tx, name, people, entries[start : start + MOST_AT_ONCE]))
                result.people += [
                    InLedger(name, e.key, e.erased_at, v)
                    for e, v in judged
                    if v is not Verdict.ERASED
                ]
                if approve and (back := [e for e, verdict in judged if verdict is Verdict.BACK]):
                    records.take_turn(tx, waits=True)
                    ids += records.add_again(tx, name, back, by)
                    _begin(tx, name, spec, path, people, by)
    asked = db.read(_asked, ids, [])
    result.requests, result.runs = asked.requests, asked.runs
    return result


@contextmanager
def on_subject(
    db: Database, name: str, expected: dict[str, Any] | None = None
) -> Iterator[tuple[Transaction, Subject, str]]:
    """A transaction under the subject's search path, which it gives too."""
    with control_tables(db) as tx:
        applied = {one.name: one for one in subjects.listing(tx)}
        if not (found := applied.get(name)):
            hint = nearest(name, applied) or f" Add [subjects.{name}], and run `pgdrain apply`."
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
    while new := records.new(tx, name):
        admission.admit(tx, spec, people, new)
    admission.begin(tx, name, spec, path, by)


def _asked(tx: Transaction, ids: list[int], refused: list[BadKey]) -> Asked:
    requests = records.listing(tx, ids)
    working = (
        runs.get(tx, id) for id in {r.run_id for r in requests if r.state is State.ERASING} if id
    )
    may_work = [run.id for run in working if not gates.closed_at(Rules.of(run.spec), run.now)]
    return Asked(list(map(shown, requests)), refused, sorted(may_work))
