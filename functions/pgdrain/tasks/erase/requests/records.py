"""pgdrain.erasure_requests, and the counts of each request."""

from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec

from pgdrain.engine.advice import MEND, Step, keep_ticking, step
from pgdrain.errors import Code
from pgdrain.store import Json, Transaction, query

MOST_AT_ONCE = 10_000


class State(StrEnum):
    """docs/erasure.md says what each means."""

    NEW = auto()
    WAITING = auto()
    ERASING = auto()
    EXEMPT = auto()
    HELD = auto()
    BLOCKED = auto()
    INVALID = auto()
    ERASED = auto()
    NOT_FOUND = auto()
    REPEATED = auto()
    CANCELLED = auto()


class Request(msgspec.Struct):
    """As a person sees it."""

    id: int
    subject: str
    key: str
    state: State
    is_open: bool
    is_overdue: bool
    reason: str | None
    requested_by: str
    requested_at: datetime
    approved_by: str | None
    due_at: datetime | None
    begun_at: datetime | None
    ended_at: datetime | None
    run_id: int | None
    tables: dict[str, dict[str, int]]  # for each, its rows by their fate

    @property
    def needs_a_person(self) -> bool:
        return self.state in (State.EXEMPT, State.HELD, State.BLOCKED, State.INVALID)

    def cure(self) -> Step | None:
        code, which = (
            Code.ERASURE_STUCK,
            [self.subject, *["--"] * self.key.startswith("-"), self.key],
        )
        match self.state:
            case State.EXEMPT:
                return step(
                    code, "Tell the person that it must wait. For the holds", "exempt", "list"
                )
            case State.HELD:
                return step(code, "Check the key. If that is meant", "erase", "--approve", *which)
            case State.BLOCKED:
                return step(code, MEND, "erase", *which)
            case State.INVALID:
                return step(
                    code, "Ask again rightly, and end this one", "erasures", "cancel", *which
                )
            case State.ERASING if self.is_overdue:
                return step(Code.ERASURE_OVERDUE, "To see what it waits for", "status", self.run_id)
            case _:
                return keep_ticking(Code.ERASURE_OVERDUE) if self.is_overdue else None


class Working(NamedTuple):
    """As a run sees it."""

    id: int
    subject: str
    key: str
    reason: str | None
    requested_at: datetime
    approved_by: str | None
    begun_at: datetime | None
    found_in: int
    stuck_in: list[str]
    in_ledger: bool
    was_there: bool | None
    row_created: datetime | None
    traits: dict[str, str] | None
    gone_at: datetime | None
    cleared_at: datetime | None
    age: int  # of its last change, in transactions


class Trouble(NamedTuple):
    overdue: int
    stuck: int


@query
def take_turn(tx: Transaction, waits: bool) -> bool:
    """Those who check requests or begin runs take turns. False if another has it."""


@query
def add(tx: Transaction, subject: str, keys: list[str], by: str | None) -> list[int]:
    """Returns the open request of each key. One that was there already is tried again at once."""


@query
def add_again(tx: Transaction, subject: str, entries: Json, by: str | None) -> list[int]:
    """For those in a ledger."""


@query
def approve(tx: Transaction, ids: list[int], by: str) -> None: ...
@query
def has_work(tx: Transaction) -> list[str]:
    """The subjects with requests that are new or due, or whose run has ended without them."""


@query
def leave_ended_runs(tx: Transaction, subject: str) -> None: ...
@query
def refuse_all(tx: Transaction, subject: str, reason: str) -> None: ...
@query
def renew_unchecked(tx: Transaction, subject: str) -> None:
    """For those that were blocked before their keys could be read."""


@query
def new(tx: Transaction, subject: str, most: int = MOST_AT_ONCE) -> list[Working]: ...
@query
def admit(tx: Transaction, subject: str, found: Json, grace: str) -> None:
    """Each entry has the columns of a `Working`. One whose key has an open request is repeated."""


@query
def due(tx: Transaction, subject: str, most: int = MOST_AT_ONCE) -> list[int]:
    """Also those in their grace whose parents are not noted yet. They stay `waiting` in a run."""


@query
def give_to(tx: Transaction, ids: list[int], run_id: int) -> None: ...
@query
def of_run(tx: Transaction, run_id: int, state: State = State.ERASING) -> list[Working]: ...
@query
def set_aside(tx: Transaction, ids: list[int], state: State, reason: str) -> None:
    """For a hold, which can last for years, its parents are forgotten if they can be."""


@query
def note_found(tx: Transaction, ids: list[int], round: int, reason: str | None) -> None: ...
@query
def note_stuck(tx: Transaction, ids: list[int], location: str | None, reason: str | None) -> None:
    """Without a `location`, it forgets the earlier ones."""


@query
def add_counts(tx: Transaction, ids: list[int], counts: Json, round: int) -> int:
    """Returns how many of these requests are still being erased."""


@query
def note_gone(tx: Transaction, ids: list[int], is_gone: bool) -> None: ...
@query
def note_cleared(tx: Transaction, run_id: int, round: int) -> None: ...
@query
def note_in_ledger(tx: Transaction, ids: list[int]) -> None: ...
@query
def finish(tx: Transaction, ids: list[int]) -> None: ...
@query
def cancel(tx: Transaction, id: int, reason: str, even_if_begun: bool) -> Working | None: ...
@query
def open_counts(tx: Transaction) -> list[tuple[str, int]]:
    """Of each subject that is applied."""


@query
def follow_the_config(tx: Transaction, subject: str | None, grace: str | None) -> None:
    """Has the open requests tried again. Without a `subject`, those of all."""


@query
def listing(
    tx: Transaction,
    ids: list[int] | None = None,
    since: datetime | None = None,
    in_trouble: bool = False,
    most: int | None = None,
) -> list[Request]: ...
@query
def open_ids(tx: Transaction, subject: str, keys: list[str]) -> list[int]: ...
@query
def trouble(tx: Transaction) -> Trouble: ...
@query
def in_the_way(tx: Transaction, locations: list[str]) -> int | None:
    """A request whose rows a restore from these archives could bring back."""
