"""How many rows the next batch reads, and how many batches go in one round trip."""

import math

from pgdrain.config import Policy
from pgdrain.draining.pace import FAST
from pgdrain.tables.plan import TablePlan

TARGET_SECONDS = 0.08  # With the checks around it, a transaction then takes about 100 ms.
TRIP_SECONDS = 0.05  # No further batch of a round trip begins after this long.
FAMILY_SHARE = 0.7  # Families vary in size, so a batch aims at this share of the most it may take.
_MOST_IN_A_TRIP = 32
_FASTEST_GROWTH = 4
_FIRST_ROWS = 100  # Nothing is known yet of what a row costs.
_FIRST_PLAIN_ROWS = 1000  # for neighbouring rows of a table that has no trigger or foreign key
_WAL_FOR_A_DELETE = 60  # bytes, besides the image of its page
# A batch grows while it reads live rows, and may then meet expired ones. This bounds by how many
# times it can then exceed the pace's WAL.
_MOST_EXCESS = 8


class BatchSize:
    def __init__(self, policy: Policy, plan: TablePlan, learnt: int | None = None) -> None:
        """`learnt` is the size that an earlier worker reached on this table."""
        rate = policy.max_rows_per_second
        self._most_read = policy.batch_rows
        self._wanted = max(rate * TARGET_SECONDS, 1) if rate else policy.batch_rows
        if policy.children or policy.unlink:
            self._wanted = min(self._wanted, max(policy.batch_rows * FAMILY_SHARE, 1))
        self._target, self._has_rate = TARGET_SECONDS, rate is not None
        self._wal_if_deleted = plan.row_bytes + _WAL_FOR_A_DELETE
        self._wal_for_each_read = float(self._wal_if_deleted)  # until it has been measured
        first = _FIRST_PLAIN_ROWS if plan.plain and plan.walk == "pages" else _FIRST_ROWS
        self._rows = min(learnt or first, self._wanted)
        self.pace = FAST
        self.fixed_seconds = 0.0  # that each statement takes before it locks any row
        self.most_deleted = min(policy.batch_rows, rate or policy.batch_rows)
        self.in_a_trip = 1

    @property
    def rows(self) -> int:
        wal_for_each = max(self._wal_for_each_read, self._wal_if_deleted / _MOST_EXCESS)
        return max(1, int(min(self._rows, self._most_read, self.pace.wal_bytes / wal_for_each)))

    def adapt(
        self, seconds: float, deleted: float, wal_bytes: float | None = None, was_full: bool = True
    ) -> None:
        """Learns from one batch of `rows` rows, or from the mean of several."""
        rows = self.rows
        if rows == 1:
            # If even one row is slow, the cost may be per statement, as with a statement trigger.
            # Allow longer batches, so that more rows share that cost.
            self._target = max(TARGET_SECONDS, 2 * seconds)
        if wal_bytes is None or not deleted:
            wal_bytes = deleted * self._wal_if_deleted
        if was_full or wal_bytes > self.pace.wal_bytes:
            self._wal_for_each_read = wal_bytes / rows
        target = self._target + self.fixed_seconds
        room = min(target / max(seconds, 1e-6), self._wanted / max(deleted, 1e-6))
        if was_full or room < 1:
            self._rows = rows * min(_FASTEST_GROWTH, room)
        if was_full:
            is_steady = self.rows < 2 * rows and not self._has_rate
            fitting = math.floor(TRIP_SECONDS / max(seconds, 1e-6) / 2)  # Commits take time too.
            self.in_a_trip = max(1, min(fitting, _MOST_IN_A_TRIP)) if is_steady else 1

    def shrink(self, factor: float = 0.5, down_to: int = 1) -> None:
        self._rows, self.in_a_trip = max(self.rows * factor, min(down_to, self.rows)), 1
