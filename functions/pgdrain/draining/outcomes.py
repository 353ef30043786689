"""What a batch returns when it does not get through. Its transaction has been rolled back."""

from dataclasses import dataclass

import psycopg

from pgdrain.control.batches import FAMILIES_TOO_LARGE, SHARED_CHILD
from pgdrain.control.blocked_rows import LOCK_CLASSES
from pgdrain.runs.endings import Failure, LeaseLost, Wait
from pgdrain.tables.predicate import is_about_data
from pgdrain.tables.target import Target


@dataclass(frozen=True)
class TableGone:
    """The table was dropped or detached."""


@dataclass(frozen=True)
class PlanOutdated:
    """An index has gone, a rewrite has given every row a new ctid, or the walk cannot go on."""

    why_not_expiry: str = ""  # set if the next plan must not use the expiry walk


# Work on the range cannot go on. Callers pass these up to `drain`.
Stop = Wait | Failure | LeaseLost | TableGone | PlanOutdated


@dataclass(frozen=True)
class Rejected:
    """Postgres refused a statement. The caller may try the same rows in another way."""

    error: psycopg.Error
    target: Target

    @property
    def is_timeout(self) -> bool:
        return isinstance(self.error, psycopg.errors.QueryCanceled)

    @property
    def is_about_a_lock(self) -> bool:
        return self.error.sqlstate in LOCK_CLASSES

    @property
    def is_too_large(self) -> bool:
        return self.error.sqlstate == FAMILIES_TOO_LARGE

    @property
    def needs_fewer_rows(self) -> bool:
        """Whether a batch of fewer rows is likely to get through."""
        return self.is_about_a_lock or self.is_too_large or self.error.sqlstate == SHARED_CHILD

    @property
    def is_about_a_row(self) -> bool:
        return is_the_rows_fault(self.error.sqlstate, self.target) or self.needs_fewer_rows


def is_the_rows_fault(sqlstate: str | None, target: Target) -> bool:
    """Class 23 is a constraint, P0 a trigger's RAISE, and 27 a trigger that changed the row."""
    if target.expression and is_about_data(sqlstate):
        return True
    return (sqlstate or "").startswith(("23", "27", "P0"))
