"""The ways in which work on a range can end before the range is done."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import psycopg

from pgdrain.config.stored import Unreadable
from pgdrain.control import leases, waits
from pgdrain.engine import states
from pgdrain.engine.faults import storable
from pgdrain.engine.rules import Rules
from pgdrain.errors import Notice
from pgdrain.store import Transaction, brief

_LONGEST_BACKOFF = 3600.0


class Ending(Exception):
    """It is raised, so that the transaction in hand rolls back."""


@dataclass
class Wait(Ending):
    """Hand the range back. This costs no attempt."""

    why: str  # reads on from "waiting because"
    seconds: float = 0  # before the range may be claimed again
    is_shown: bool = False  # in `status`
    whole_run: bool = False  # the run's other ranges wait too
    is_scheduled: bool = False  # see Closed.is_scheduled in task.py


@dataclass
class Failure(Ending):
    """This attempt failed."""

    error_class: str
    message: str
    is_final: bool = False  # more attempts would not help

    @classmethod
    def of(cls, error: psycopg.Error, cure: str = "", is_final: bool = False) -> Self:
        said = f"{brief(error)} {cure}".rstrip()
        return cls(error.sqlstate or type(error).__name__, said, is_final)


class LeaseLost(Ending):
    """The range has gone to another worker."""


def release(tx: Transaction, held: leases.Lease, wait: Wait) -> None:
    if wait.is_shown:
        waits.wait(tx, held.run_id, wait.why, wait.seconds if wait.whole_run else 0)
    if wait.is_scheduled:
        states.wait_for_window(tx, [held.run_id])
    # The run's own wait holds the range back. Unlike the range's, it can be ended early.
    leases.release(tx, held, 0 if wait.whole_run else wait.seconds)


def fail(
    tx: Transaction,
    held: leases.Lease | leases.Expired,
    failure: Failure,
    message_id: str | None = None,
) -> bool:
    """Costs the range one attempt, and says whether that quarantined it."""
    rules = None  # If they are damaged, the next worker to claim it fails the run, and says why.
    with suppress(Unreadable):
        rules = Rules.of(held.spec)
    first_wait = (rules or Rules()).backoff.seconds
    seconds = min(first_wait * 2 ** min(held.attempts, 30), max(first_wait, _LONGEST_BACKOFF))
    error = Notice(failure.error_class, storable(failure.message[:2000]))
    failed = leases.release(tx, held, seconds, error)
    is_last = failure.is_final or bool(rules and held.attempts + 1 >= rules.max_attempts)
    if failed and is_last:
        leases.quarantine(tx, held.range_id, message_id)
    return failed and is_last
