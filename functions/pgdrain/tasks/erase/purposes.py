"""What a run does with the rows that it finds: first it surveys them, and then it erases them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from pgdrain.engine.batches.batcher import Rejected
from pgdrain.store import Transaction
from pgdrain.tasks.erase import causes
from pgdrain.tasks.erase.requests import records
from pgdrain.tasks.erase.requests.records import State
from pgdrain.tasks.erase.search import Found, Obstacle, Purpose, Search, owners
from pgdrain.tasks.erase.tree import PERSON, Fate, Place, Step

MOST_REJECTED = 100  # rows of one request in one round. Each costs several transactions.


class Changed(Exception):
    """The holds, the tables or the requests have changed. It undoes the batch in hand."""


@dataclass
class MustStop(Changed):
    requests: list[int]
    state: State
    reason: str


def why_not(obstacle: str | None, place: Place) -> tuple[State, str] | None:
    """For an obstacle that stops a whole request."""
    where = f"An archived row of {place.label}" if place.archive else f"A row of {place.label}"
    if obstacle == Obstacle.EXEMPT:
        return State.EXEMPT, f"{where} is exempt. The erasure goes on when that hold ends."
    if obstacle == Obstacle.SHARED:
        return State.BLOCKED, (
            f"{where} also belongs to someone who stays. If one of its keys only points at another "
            "row, put that column in `unlink`. If such a row should go with any one of its owners, "
            "list its table in `allow_shared`."
        )
    return None


class Note(Purpose):
    """It only notes the parents, which the application may delete before the grace is over."""

    def __init__(self, search: Search) -> None:
        self._search, self.name = search, "note"

    def wants(self, step: Step, place: Place) -> bool:
        needs_key = self._search.notes_keys and step.fate is not Fate.UNLINKED
        return bool(step.referred_to or place.afters is not None or needs_key)

    def take(self, tx: Transaction, step: Step, place: Place, found: list[Found]) -> None:
        pass

    def reject(self, requests: list[int], place: Place, rejected: Rejected) -> None:
        """The erasure itself meets that row again, and reports it."""

    def cannot_reach(
        self, requests: list[int], location: str, why: str, passes: bool = False
    ) -> None:
        """The same goes for this."""


class Survey(Note):
    """It changes nothing, so that a request which must wait does so before it has begun."""

    def __init__(self, search: Search) -> None:
        self._search, self.name = search, f"survey {search.progress.holds}"

    def wants(self, step: Step, place: Place) -> bool:
        search = self._search
        may_stop = search.exempt(step, place) or owners.is_shared(search.tree, step)
        return super().wants(step, place) or bool(may_stop)

    def take(self, tx: Transaction, step: Step, place: Place, found: list[Found]) -> None:
        for obstacle in (Obstacle.EXEMPT, Obstacle.SHARED):
            stopped = sorted({one.request for one in found if one.obstacle == obstacle})
            if stopped and (why := why_not(obstacle, place)):
                raise MustStop(stopped, *why)

    def reject(self, requests: list[int], place: Place, rejected: Rejected) -> None:
        raise MustStop(requests, State.BLOCKED, _rejection(place, rejected))

    def cannot_place(self, requests: list[int], location: str, why: str) -> None:
        raise MustStop(requests, State.BLOCKED, why)


class Erase(Survey):
    """One round."""

    acts = True

    def __init__(self, search: Search) -> None:
        self._search, self.name = search, "erase"
        self._rejected = Counter[int]()
        self.passing: set[int] = set()  # the requests whose trouble is likely to end by itself

    def wants(self, step: Step, place: Place) -> bool:
        return True

    def take(self, tx: Transaction, step: Step, place: Place, found: list[Found]) -> None:
        super().take(tx, step, place, found)
        round = self._search.progress.round
        if kept := sorted({one.request for one in found if not (one.is_done or one.obstacle)}):
            said = f"A trigger keeps a row of {place.label} as it is, or the row keeps changing."
            records.note_found(tx, kept, round, said)
        if later := sorted({one.request for one in found if one.obstacle}):
            records.note_found(tx, later, round, None)
        if taken := Counter((step, one.request) for one in found if one.is_done):
            self.count(tx, place, taken)
        if taken and step.name == PERSON and step.fate is Fate.DELETED and place.has is None:
            records.note_gone(tx, [request for _, request in taken], True)

    def count(self, tx: Transaction, place: Place, taken: Mapping[tuple[Step, int], int]) -> None:
        search, counts = self._search, Counter[tuple[int, str, str, bool]]()
        for (step, request), rows in taken.items():
            counts[request, place.label, step.fate, bool(place.archive)] += rows
        requests = sorted({request for _, request in taken})
        still_open = records.add_counts(
            tx, requests, [(*key, rows) for key, rows in counts.items()], search.progress.round
        )
        # The statement has locked its tables by now, so they cannot change before the commit.
        if still_open < len(requests) or search.is_outdated(tx):
            raise Changed
        search.progress.has_changed = True

    def reject(self, requests: list[int], place: Place, rejected: Rejected) -> None:
        search, said = self._search, _rejection(place, rejected)
        self._rejected.update(requests)
        if too_many := [one for one in requests if self._rejected[one] > MOST_REJECTED]:
            raise MustStop(too_many, State.BLOCKED, said)
        self.passing.update(requests if rejected.is_about_a_lock else ())
        search.db.once(records.note_found, requests, search.progress.round, said)

    def cannot_reach(
        self, requests: list[int], location: str, why: str, passes: bool = False
    ) -> None:
        self.passing.update(requests if passes else ())
        self._search.db.once(records.note_stuck, requests, location, why)


def _rejection(place: Place, rejected: Rejected) -> str:
    if rejected.is_about_a_lock:
        return f"Another session holds a lock on a row of {place.label}."
    return f"A row of {place.label} cannot be erased. {causes.in_words(rejected.error)}"
