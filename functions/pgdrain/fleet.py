"""Does one thing in many databases at once, so that one which fails or hangs stops no other."""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from queue import Empty, SimpleQueue
from typing import TypeVar

from pgdrain.errors import Unreachable

AT_ONCE = 4
MOST_AT_ONCE = 16  # with those that are slow
SLOW_SECONDS = 1
T = TypeVar("T")
_CURRENT = ContextVar[str | None]("database", default=None)


def each(
    names: Iterable[str], work: Callable[[str], T], seconds: float = math.inf
) -> dict[str, T | Exception]:
    """The result or the error of each, in the order of the names.

    Work that should be quick has `seconds`. Others then begin beside one that is slow, and one that
    takes longer is left behind in its thread.
    """
    results: dict[str, T | Exception] = dict.fromkeys(names, silence(seconds))
    waiting, began = list(results), dict[str, float]()
    ended = SimpleQueue[tuple[str, T | Exception]]()

    def attempt(name: str) -> None:
        ended.put((name, in_turn([name], work)[name]))

    while waiting or began:
        now = time.monotonic()
        while waiting and (
            has_room(began.values()) if seconds < math.inf else len(began) < AT_ONCE
        ):
            began[name := waiting.pop(0)] = now
            start(name, attempt, name)
        try:
            name, result = ended.get(timeout=SLOW_SECONDS / 4)
            results[name] = result
            began.pop(name, None)
        except Empty:
            began = {name: at for name, at in began.items() if now < at + seconds}
    return results


def in_turn(names: Iterable[str], work: Callable[[str], T]) -> dict[str, T | Exception]:
    """The same in this thread, one after another."""
    results: dict[str, T | Exception] = {}
    for name in names:
        try:
            results[name] = work(name)
        except Exception as error:
            results[name] = error
    return results


def has_room(began: Iterable[float]) -> bool:
    """For one more, beside those that began at these monotonic times."""
    are_fresh = [time.monotonic() < at + SLOW_SECONDS for at in began]
    return sum(are_fresh) < AT_ONCE and len(are_fresh) < MOST_AT_ONCE


def silence(seconds: float) -> Unreachable:
    return Unreachable(
        f"The database has not answered for {seconds:.0f} seconds. Check its server."
    )


def start(name: str, work: Callable[[T], None], argument: T) -> threading.Thread:
    """The thread does not keep the process alive, because its database may never answer."""

    def run() -> None:
        with about(name):
            work(argument)

    (thread := threading.Thread(target=run, daemon=True)).start()
    return thread


@contextmanager
def about(name: str | None) -> Iterator[None]:
    """What this thread logs meanwhile is about that database."""
    token = _CURRENT.set(name)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def label(record: logging.LogRecord) -> bool:
    """A filter for a log's handler."""
    record.database = _CURRENT.get()
    return True
