"""How hard a worker may press, given its run's `pace` and what else the server is doing."""

import time

from pgdrain.engine.batches.sizing import BatchSize, Pace
from pgdrain.engine.context import LastLook
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import activity
from pgdrain.store import Database

CHECK_SECONDS = 1  # between checks of the gates, of the server's activity, and for other work
FAST = Pace(16 * 2**20)
BESIDE_OTHERS = Pace(2**20)
GENTLE = Pace(512 * 2**10, takes_turns=True)
BESIDE_VACUUM = GENTLE._replace(rest=3)


class Pacer:
    """Between batches, and never inside one: rests, and sets the pace of the next."""

    def __init__(
        self, db: Database, rules: Rules, size: BatchSize, last_look: LastLook, table: int = 0
    ) -> None:
        """`table` is the oid of the one that it works on, beside whose vacuum it slows down."""
        self.db, self.rules, self.size = db, rules, size
        self._last_look, self._table, self._rest = last_look, table, 0.0

    def before_batch(self, expected_rows: int) -> None:
        time.sleep(self._rest)
        self._look()
        self._rest = 0

    def after_batch(self, changed: int, seconds: float) -> None:
        self._rest = max(self._rest, seconds * self.size.pace.rest)

    def _look(self) -> bool:
        """Reads what the server is doing, unless it has just done so. Says whether it read."""
        last, asked = self._last_look, self.rules.pace
        if is_due := time.monotonic() >= last.at + CHECK_SECONDS:
            last.at, last.seen = time.monotonic(), self.db.read(activity.read)
        if self._table in last.seen.wraparound_vacuums:
            self.size.pace = BESIDE_VACUUM
        elif asked == "gentle":
            self.size.pace = GENTLE
        else:
            self.size.pace = BESIDE_OTHERS if asked == "normal" and last.seen.others_work else FAST
        return is_due
