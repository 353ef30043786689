"""Finds what an erasure would reach, and changes none of it, for a dry run or an export."""

import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pgdrain.config import Subject, to_json
from pgdrain.control import settings
from pgdrain.engine.batches.batcher import Batch, Batcher
from pgdrain.engine.batches.pace import Pacer
from pgdrain.engine.batches.sizing import BatchSize
from pgdrain.engine.context import LastLook
from pgdrain.engine.endings import Failure, Wait
from pgdrain.engine.rules import Rules
from pgdrain.errors import Busy, Code, PgdrainError
from pgdrain.rows.schemas import Scope
from pgdrain.store import Database, Transaction
from pgdrain.tasks.erase.purposes import why_not
from pgdrain.tasks.erase.requests.people import People
from pgdrain.tasks.erase.search import Found, Progress, Purpose, Search, parents, weights
from pgdrain.tasks.erase.search.archives import Archives, everywhere
from pgdrain.tasks.erase.search.folders import NOT_OURS
from pgdrain.tasks.erase.tree import PERSON, Place, Step, loading

_SECONDS_TO_WAIT = 10  # for a lock, or for a worker that is writing an archive


class Findings(Purpose):
    """They wait in a temporary file, because one customer may have millions of rows."""

    name = "look"

    def __init__(self, shows: bool) -> None:
        self.shows, self._rows = shows, sqlite3.connect("")
        self.keys: dict[int, str] = {}
        self.obstacles: dict[str, str] = {}  # for each key, why its erasure would not go ahead
        self.problems: dict[str, str] = {}  # for each archive that could not be searched
        self._rows.execute(
            "create table found (key, label, is_archived, row, step, fate, shown,"
            " primary key (key, label, is_archived, row, step))"
        )

    def close(self) -> None:
        self._rows.close()

    def take(self, tx: Transaction, step: Step, place: Place, found: list[Found]) -> None:
        about = place.label, bool(place.archive)
        rows = (
            (self.keys[f.request], *about, f.row, step.name, str(step.fate), f.shown) for f in found
        )
        self._rows.executemany("insert or ignore into found values (?, ?, ?, ?, ?, ?, ?)", rows)
        for one in found:
            if why := why_not(one.obstacle, place):
                self.obstacles.setdefault(self.keys[one.request], why[1])
            elif place.archive and not place.archive.is_own:
                said = f"It has rows in the archive {place.archive.folder}. {NOT_OURS}"
                self.obstacles.setdefault(self.keys[one.request], said)

    def cannot_reach(
        self, requests: list[int], location: str, why: str, passes: bool = False
    ) -> None:
        self.problems[location] = why

    def counts(self) -> dict[str, dict[str, dict[str, int]]]:
        """For each key, in the form of a request's `tables`."""
        counts: dict[str, dict[str, dict[str, int]]] = defaultdict(dict)
        query = "select key, label, is_archived, fate, count(*) from found group by 1, 2, 3, 4"
        for key, label, is_archived, fate, rows in self._rows.execute(query):
            counts[key].setdefault(label, {})[fate + "_in_archives" * is_archived] = rows
        return counts

    def rows(self) -> Iterator[tuple[str, bool, str]]:
        """Each row once, with its table and whether it is archived. The live ones come first."""
        return self._rows.execute(
            "select label, is_archived, min(shown) from found"
            " group by key, label, is_archived, row order by key, label, is_archived, row"
        )


class _Batcher(Batcher[Batch]):
    is_read_only = False  # It notes the parents that it finds, until it is done.


@contextmanager
def look(
    db: Database, subject: Subject, path: str, keys: list[str], shows: bool = False
) -> Iterator[Findings]:
    """`keys` are as `People.read` gives them."""
    system, rules = db.read(settings.get), Rules.of(to_json(subject))
    pacer = Pacer(db, rules, BatchSize(rules), LastLook())
    scope = Scope(path, system.now, system.now).settings()
    batcher = _Batcher(pacer, system.limits_or_defaults, system, **scope)
    with closing(Findings(shows)) as findings:
        with db.transaction(read_only=False, **scope) as tx:
            tree = loading.load(tx, subject)
            people, ids = (
                People(tx, subject, tree.root),
                parents.numbers_for_a_look(tx, len(keys) + 1),
            )
            findings.keys = dict(zip(ids[1:], keys, strict=True))
            parents.seed(
                tx, PERSON, {str(id): people.values(key) for id, key in findings.keys.items()}
            )
        search = Search(batcher, tree, ids[0], Progress())
        search.requests = ids[1:]
        try:
            _search(search, findings, subject)
        finally:
            db.once(parents.forget, ids[0], ids[1:])
        yield findings


def _search(search: Search, findings: Findings, subject: Subject) -> None:
    stop_at = None
    while True:
        try:
            search.notes_keys = Archives(search, findings).have_scrubs()
            everywhere(search, findings)
            for id, why in (
                () if findings.shows else weights.too_heavy(search, findings, subject.hold_above)
            ):
                findings.obstacles.setdefault(findings.keys[id], f"{why} It needs --approve.")
            return
        except Failure as failure:
            said = f"The database answered: {failure.message} Mend that, and try again."
            raise PgdrainError(said, code=Code.DATABASE_ERROR) from None
        except Wait as wait:
            stop_at = stop_at or time.monotonic() + _SECONDS_TO_WAIT
            if time.monotonic() > stop_at:
                raise Busy(wait.why) from None
            time.sleep(wait.seconds)
