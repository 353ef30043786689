"""Works through items in batches. One that fails is halved, down to the item that is to blame.

Each try is a batch of its own, so that no lock is held while the search goes on.
"""

import math
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

from pgdrain.engine.batches.batcher import B, Batcher, Rejected
from pgdrain.monitoring import views

K = TypeVar("K")


@dataclass(frozen=True)
class Part(Generic[K]):
    """The items of one try."""

    items: Sequence[K]
    is_first: bool = True  # It is no part of a try that failed.
    after_timeout: bool = False
    only_halves: bool = False  # Its items may depend on each other, so none is judged alone early.

    def split(self, parts: int) -> list[Self]:
        """Last first, for a stack."""
        step = math.ceil(len(self.items) / parts)
        starts = reversed(range(0, len(self.items), step))
        return [replace(self, items=self.items[n : n + step], is_first=False) for n in starts]


class Halving(ABC, Generic[B, K]):
    """It takes the items in their order, so a checkpoint may say how far it has come."""

    def __init__(self, batcher: Batcher[B]) -> None:
        self.size, self._batcher = batcher.size, batcher
        self.longest = 0.0  # of the tries that succeeded, in seconds

    @abstractmethod
    def act(self, batch: B, part: Part[K]) -> None:
        """Does the work, and checkpoints it."""

    @abstractmethod
    def blame(self, item: K, rejected: Rejected) -> None:
        """For an item that fails alone. Unless this raises an `Ending`, the others go on."""

    def fitting(self, items: Sequence[K], start: int) -> int:
        """How many of the items from `start` on go into the next batch."""
        return min(self.size.rows, self.size.most_changed)

    def narrow(self, part: Part[K], rejected: Rejected) -> Sequence[Part[K]]:
        """The tries that take the place of a failed one. The error may show a quicker way."""
        return part.split(2)

    def through(self, items: Sequence[K], *, timed_out: bool = False) -> None:
        """With `timed_out`, they are known to be too slow together."""
        start = 0
        while start < len(items):
            count = self.size.most_changed if timed_out else self.fitting(items, start)
            part, start = Part(items[start : start + count]), start + count
            stack = self._after_timeout(part) if timed_out else [part]
            while stack:
                stack += self.try_part(stack.pop())

    def try_part(self, part: Part[K]) -> Sequence[Part[K]]:
        """Returns the smaller tries that take its place, if any are needed."""
        try:
            self.attempt(part)
        except Rejected as rejected:
            if not (rejected.is_timeout or rejected.is_about_a_row):
                raise self._batcher.give_up(rejected) from None
            if rejected.is_about_a_lock:
                self._require_no_table_lock(rejected)
            if len(part.items) == 1:
                self.blame(part.items[0], rejected)
            elif rejected.is_timeout:
                return self._after_timeout(part)
            elif rejected.needs_fewer_rows or part.only_halves or part.after_timeout:
                return part.split(2)
            else:
                return self.narrow(part, rejected)
        return []

    def attempt(self, part: Part[K]) -> None:
        def work(batch: B) -> tuple[float, int]:
            started = time.monotonic()
            self.act(batch, part)
            return time.monotonic() - started, batch.reached.tally.total if batch.reached else 0

        seconds, changed = self._batcher.attempt(work, len(part.items))
        self.longest = max(self.longest, seconds)
        if part.is_first:
            self.size.adapt(seconds, changed)

    def _after_timeout(self, part: Part[K]) -> list[Part[K]]:
        """Each try that holds the slow item wastes a whole timeout, so split in 8 and not in 2."""
        if not part.after_timeout:
            self.size.shrink(1 / 8)
        return Part(part.items, after_timeout=True).split(8)

    def _require_no_table_lock(self, rejected: Rejected) -> None:
        """If a statement waited for a whole table, the run waits and no row is blamed."""
        self._batcher.counters.lock_waits += 1
        if re.search(r"\(\d+,\d+\)|pg_advisory_\w*lock", rejected.error.diag.context or ""):
            return  # It names a row's ctid, or a lock that is on no table.
        for oid, label in self._batcher.db.read(views.table_locks):
            raise self._batcher.table_is_locked(label, oid)
