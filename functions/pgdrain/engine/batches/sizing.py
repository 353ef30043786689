"""How many rows the next batch reads, and how many batches go in one round trip."""

import math
from typing import NamedTuple

from pgdrain.engine.rules import Rules

TARGET_SECONDS = 0.08  # With the checks around it, a transaction then takes about 100 ms.
TRIP_SECONDS = 0.05  # No further batch of a round trip begins after this long.
FIRST_ROWS = 100  # Nothing is known yet of what a row costs.
_MOST_IN_A_TRIP = 32
_FASTEST_GROWTH = 4
# A batch grows while it reads live rows, and may then meet expired ones. This bounds by how many
# times it can then exceed the pace's WAL.
_MOST_EXCESS = 8
# The server reports only its whole WAL. A slow statement would be charged with all that others
# wrote meanwhile, and no smaller batch would lower that. WAL at this rate is flushed as it comes.
_OTHERS_WAL_A_SECOND = 64 * 2**20
_SHORT_SECONDS = 0.005


class Pace(NamedTuple):
    # An application's commit waits until all earlier WAL is on disk. So the WAL that one batch
    # writes before it commits sets the delay that the application can meet.
    wal_bytes: int
    takes_turns: bool = False  # one batch at a time, among all those that take turns


class BatchSize:
    """It steers by time, by the WAL that the pace allows, and by the rules' own limits."""

    def __init__(
        self,
        rules: Rules,
        first: float = FIRST_ROWS,
        *,
        wal_bytes: float = 0,  # for each row that is changed, until that has been measured
        share: float = 1,  # of `batch_rows`, at which it aims
        seconds: float = TARGET_SECONDS,
        least: int = 1,  # Slowness alone makes no batch smaller than this.
    ) -> None:
        rate, self._most_read = rules.max_rows_per_second, rules.batch_rows
        self._wanted = max(min((rate or math.inf) * seconds, rules.batch_rows * share), 1)
        self._seconds = self._target = seconds
        self._has_rate, self._least = rate is not None, least
        self._wal_if_changed = self._wal_for_each_read = wal_bytes
        self._rows = min(first, self._wanted)
        self.pace = Pace(2**40)  # A `Pacer` sets it before each batch.
        self.fixed_seconds = 0.0  # that each statement takes before it locks any row
        self.most_changed = min(rules.batch_rows, rate or rules.batch_rows)
        self.in_a_trip = 1

    @property
    def rows(self) -> int:
        wal_for_each = max(self._wal_for_each_read, self._wal_if_changed / _MOST_EXCESS, 1e-6)
        return max(1, int(min(self._rows, self._most_read, self.pace.wal_bytes / wal_for_each)))

    def adapt(
        self, seconds: float, changed: float, wal_bytes: float | None = None, was_full: bool = True
    ) -> None:
        """Learns from one batch of `rows` rows, or from the mean of several."""
        rows = self.rows
        if rows <= self._least:
            # If even this few are slow, the cost may be per statement, as with a statement trigger.
            # Allow longer batches, so that more rows share that cost.
            self._target = max(self._seconds, 2 * seconds)
        least = changed * self._wal_if_changed
        if wal_bytes is None or not changed:
            wal_bytes = least
        elif seconds > _SHORT_SECONDS:
            wal_bytes = max(wal_bytes - (seconds - _SHORT_SECONDS) * _OTHERS_WAL_A_SECOND, least)
        if was_full or wal_bytes > self.pace.wal_bytes:
            self._wal_for_each_read = wal_bytes / rows
        target = self._target + self.fixed_seconds
        room = min(target / max(seconds, 1e-6), self._wanted / max(changed, 1e-6))
        if was_full or room < 1:
            self._rows = max(rows * min(_FASTEST_GROWTH, room), min(rows, self._least))
        if was_full:
            is_steady = self.rows < 2 * rows and not self._has_rate
            fitting = math.floor(TRIP_SECONDS / max(seconds, 1e-6) / 2)  # Commits take time too.
            self.in_a_trip = max(1, min(fitting, _MOST_IN_A_TRIP)) if is_steady else 1

    def shrink(self, factor: float = 0.5, down_to: int = 1) -> None:
        self._rows, self.in_a_trip = max(self.rows * factor, min(down_to, self.rows)), 1
