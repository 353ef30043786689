"""Lets each step of a tick, and each item in a step, fail alone and be seen."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import psycopg

from pgdrain.errors import PgdrainError, Unreachable
from pgdrain.store import brief

log = logging.getLogger(__name__)
_MOST_KEPT = 100


class Fault(msgspec.Struct):
    subject: str
    problem: str


class Faults:
    def __init__(self) -> None:
        self.found: dict[str, str] = {}  # each subject, and its problem

    @contextmanager
    def of(self, subject: str, errors: list[Exception] | None = None) -> Iterator[None]:
        """Notes an error, also in `errors`, and goes on. Only a lost database ends the tick."""
        try:
            yield
        except Unreachable:
            raise
        except Exception as error:
            self.note(subject, error)
            if errors is not None:
                errors.append(error)

    def note(self, subject: str, error: Exception) -> None:
        is_known = isinstance(error, PgdrainError | psycopg.Error)
        problem = describe(error)
        log.error("tick fault", extra={"subject": subject, "error": problem}, exc_info=not is_known)
        if len(self.found) < _MOST_KEPT:
            self.found[subject] = problem


def describe(error: Exception) -> str:
    """One line that Postgres can store."""
    if isinstance(error, psycopg.Error):
        return brief(error)
    said = str(error) if isinstance(error, PgdrainError) else f"{type(error).__name__}: {error}"
    return " ".join(storable(said[:1000]).split())


def storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "")
