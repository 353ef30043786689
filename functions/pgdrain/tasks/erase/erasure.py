"""One run. It surveys its requests, and then erases in rounds until one finds nothing."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

import msgspec
import psycopg

from pgdrain.archive import held_rows
from pgdrain.archive.store import StoreError
from pgdrain.config import Subject
from pgdrain.engine.batches.batcher import Batch, Rejected
from pgdrain.engine.batches.range_batcher import RangeBatcher
from pgdrain.engine.context import Turn
from pgdrain.engine.endings import Failure, Wait
from pgdrain.errors import Refused
from pgdrain.rows.schemas import Scope
from pgdrain.store import Transaction
from pgdrain.tasks.erase import causes, traces
from pgdrain.tasks.erase.purposes import Changed, Erase, MustStop, Note, Survey
from pgdrain.tasks.erase.requests import ledger, records
from pgdrain.tasks.erase.requests.people import People
from pgdrain.tasks.erase.requests.records import State, Working
from pgdrain.tasks.erase.search import Progress, Search, parents, weights
from pgdrain.tasks.erase.search.archives import Archives, everywhere
from pgdrain.tasks.erase.search.tables import Tables
from pgdrain.tasks.erase.tree import PERSON, loading

MOST_ROUNDS = 12
_ROUNDS_FOR_LOCKS = 4
# No further attempt would get past an error of these classes.
_MISTAKES = ("0A", "22", "3F", "42", "54", "55000", "P0")
_KEEP_COMING = "New rows of the person keep coming. Stop what writes them."
_ENTANGLED = "A table in `ignore` refers to one of its rows, or they form a cycle. Cut that link."
_ANOTHER = (
    "The row that has this key now may be another person's, so pgdrain leaves it. If it is the "
    "same person, cancel this request and ask again."
)


class _Batcher(RangeBatcher[Batch]):
    rows_faults = (*RangeBatcher.rows_faults, "22", "44")

    def give_up(self, rejected: Rejected) -> Wait | Failure:
        """A `Failure` would keep the error's whole text."""
        if isinstance(ending := super().give_up(rejected), Wait):
            return ending
        raise rejected.error


class Erasure:
    def __init__(self, turn: Turn, name: str, subject: Subject) -> None:
        self._db, self._name, self._subject, lease = turn.db, name, subject, turn.lease
        self._run_id, scope = lease.run_id, Scope(lease.search_path, lease.slot, lease.slot)
        self._batcher = _Batcher(turn, None, 0, **scope.settings())
        self._progress = msgspec.convert(lease.position or {}, Progress)

    def work(self) -> None:
        while requests := self._requests():
            try:
                self._go_on(requests)
            except MustStop as stop:
                self._db.once(records.set_aside, stop.requests, stop.state, stop.reason)
            except Changed:
                continue
            except (Refused, StoreError, psycopg.Error) as error:
                code, ids = getattr(error, "sqlstate", None), [one.id for one in requests]
                if isinstance(error, psycopg.Error) and not (code or "").startswith(_MISTAKES):
                    raise Failure(code or "error", causes.in_words(error)) from None
                self._db.once(records.set_aside, ids, State.BLOCKED, causes.in_words(error))
        with suppress(Refused, StoreError, psycopg.DatabaseError):  # The erasure will report it.
            self._note_those_in_their_grace()
        self._batcher.run(self._end)

    def _requests(self) -> list[Working]:
        return self._db.read(records.of_run, self._run_id)

    def _end(self, batch: Batch) -> None:
        parents.forget(batch.tx, self._run_id, [])
        batch.checkpoint(None, done=True)

    def _note_those_in_their_grace(self) -> None:
        if not (requests := self._db.read(records.of_run, self._run_id, State.WAITING)):
            return
        if self._progress.is_surveyed:  # These are other parents than those of the cursors.
            self._progress.is_surveyed, self._progress.cursors = False, {}
        search = self._search()
        self._db.once(self._seed, requests)
        search.requests = [one.id for one in requests]
        everywhere(search, Note(search))

    def _search(self) -> Search:
        search = self._batcher.run(self._load)
        search.notes_keys = (
            self._db.read(parents.need_keys) or Archives(search, Note(search)).have_scrubs()
        )
        return search

    def _seed(self, tx: Transaction, requests: list[Working]) -> None:
        parents.seed(tx, PERSON, {str(one.id): self._people.values(one.key) for one in requests})

    def _go_on(self, requests: list[Working]) -> None:
        search, progress = self._search(), self._progress
        self._db.once(self._seed, requests)
        self._check_people(search)
        if not progress.is_surveyed:
            self._survey(search, {r.id for r in requests if not (r.approved_by or r.begun_at)})
        while search.requests:
            erase = Erase(search)
            if not progress.cursors:
                self._db.once(records.note_stuck, search.requests, None, None)
            Tables(search, erase).search()
            self._check_people(search)
            self._db.once(records.note_cleared, self._run_id, progress.round)
            Archives(search, erase).search()
            self._enter_in_ledger()
            search.requests = search.in_a_batch(partial(self._conclude, search, erase))
            self._begin_a_round()

    def _load(self, batch: Batch) -> Search:
        tx, progress = batch.tx, self._progress
        tx.set(statement_timeout="'30s'")
        search = Search(self._batcher, loading.load(tx, self._subject), self._run_id, progress)
        self._people = People(tx, self._subject, search.tree.root)
        holds, version = search.marks(tx)
        if holds != progress.holds:
            progress.is_surveyed, progress.cursors = False, {}
        progress.is_stale |= version != progress.version
        progress.holds, progress.version = holds, version
        search.save(batch)
        return search

    def _check_people(self, search: Search) -> None:
        """Sets aside each request whose key may mean another person by now."""

        def work(tx: Transaction) -> list[int]:
            people, requests = self._people, records.of_run(tx, self._run_id)
            seen = people.sightings(tx, [one.key for one in requests])
            there = [one for one in requests if one.key in seen]
            doubted = {one.id for one in there if people.may_be_another(one, seen[one.key])}
            # Once the tables were clear, only older archives are left, which cannot be another's.
            if stopped := doubted - {one.id for one in there if one.cleared_at and one.gone_at}:
                records.set_aside(tx, sorted(stopped), State.BLOCKED, _ANOTHER)
            if missing := [one.id for one in requests if not (one.key in seen or one.gone_at)]:
                records.note_gone(tx, missing, True)
            if back := [one.id for one in there if one.gone_at and one.id not in doubted]:
                records.note_gone(tx, back, False)
                records.note_found(tx, back, self._progress.round, None)
                self._progress.has_changed = True
            return [one.id for one in requests if one.id not in stopped]

        search.requests = search.in_a_batch(work)

    def _survey(self, search: Search, unweighed: set[int]) -> None:
        """Notes all parents, and sets aside the requests that must not begin."""
        everywhere(search, survey := Survey(search))
        most = self._subject.hold_above if unweighed else 1
        for id, why in weights.too_heavy(search, survey, most):
            if id in unweighed and id in search.requests:
                self._db.once(records.set_aside, [id], State.HELD, why)
                search.requests = [other for other in search.requests if other != id]
        self._progress.is_surveyed = True
        self._begin_a_round()

    def _begin_a_round(self) -> None:
        progress = self._progress
        progress.round, progress.cursors = progress.round + 1, {}
        progress.has_changed = progress.is_stale = False

    def _enter_in_ledger(self) -> None:
        if not (root := self._subject.ledger):
            return
        if new := [r for r in self._requests() if (r.begun_at or r.was_there) and not r.in_ledger]:
            ids = [one.id for one in new]
            try:
                ledger.write(self._db, root, self._name, new)
            except (StoreError, Refused) as error:
                self._db.once(records.note_stuck, ids, root, f"It is not in the ledger. {error}")
            else:
                self._db.once(records.note_in_ledger, ids)

    def _conclude(self, search: Search, erase: Erase, tx: Transaction) -> list[int]:
        """Ends each request that is clear or stuck, and returns those that need another round."""
        progress = self._progress
        if search.is_outdated(tx):
            raise Changed
        clear, rest, stuck = list[int](), list[int](), defaultdict(list)
        for one in records.of_run(tx, self._run_id):
            is_found = progress.is_stale or one.found_in >= progress.round
            passes = one.id in erase.passing
            may_help = progress.has_changed or progress.is_stale
            may_help |= passes and progress.round < _ROUNDS_FOR_LOCKS
            if is_found and may_help and progress.round < MOST_ROUNDS:
                rest.append(one.id)
            elif is_found or one.stuck_in:
                why = one.reason or (_KEEP_COMING if may_help else _ENTANGLED)
                stuck[State.WAITING if passes else State.BLOCKED, why].append(one.id)
            else:
                clear.append(one.id)
        for (state, why), ids in stuck.items():
            records.set_aside(tx, ids, state, why)
        if clear:
            tx.set(statement_timeout="'30s'")
            traces.remove(tx, clear, search.tree)
            held_rows.forget_others(tx, progress.holds)
            records.finish(tx, clear)
        return rest
