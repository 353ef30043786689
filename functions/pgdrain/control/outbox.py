"""Which ranges need a message, and which have been sent one."""

from datetime import datetime
from typing import Annotated, NamedTuple

import msgspec

from pgdrain.store import Json, Transaction, query

Id = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
NO_RANGE = 0  # A message with this range asks for its run's chores.


class Message(msgspec.Struct, frozen=True):
    """What the queue carries. It only names a range: all authority is in the control tables."""

    range_id: Id
    run_id: Id
    publication: Id  # counts the times that the range was sent, so that an old message is stale
    database: str | None = None  # only in a fleet


class Demand(NamedTuple):
    id: int
    in_batches: bool
    queued: int
    pending: int
    claimed_lately: int


class Outgoing(NamedTuple):
    """A message's body. Workers read the first three fields, and a person in the DLQ the rest."""

    range_id: int
    run_id: int
    publication: int
    policy: str
    cutoff: datetime | None
    deadline: datetime
    lo: Json
    hi: Json


@query
def demand(tx: Transaction, seconds: float, jobs_only: bool) -> list[Demand]: ...
@query
def queue(tx: Transaction, run_ids: list[int], counts: list[int]) -> None: ...
@query
def unsent_ranges(tx: Transaction) -> list[Outgoing]: ...
@query
def mark_sent(tx: Transaction, ids: list[int], publications: list[int]) -> None: ...
@query
def recover_overdue(tx: Transaction, seconds: float) -> None: ...
@query
def about_runs(tx: Transaction, ids: list[int]) -> list[Outgoing]: ...
