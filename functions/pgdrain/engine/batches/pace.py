"""What each pace allows, and which of them applies now."""

import time

from pgdrain.control.meter import Measured
from pgdrain.engine.batches.listening import Care, Listener
from pgdrain.engine.batches.sizing import BatchSize, Pace
from pgdrain.engine.context import LastLook
from pgdrain.engine.rules import Rules
from pgdrain.monitoring import health
from pgdrain.store import Database

CHECK_SECONDS = 1  # between checks of the gates, and for other work
FAST = Pace(16 * 2**20)
BESIDE_OTHERS = Care(
    timetable="pgdrain.normal_turns",
    wal_bytes=(192 * 2**10, 256 * 2**10, 2 * 2**20),
    times_as_long=3,
    seconds_longer=0.0008,
    most_load=1,
    least_load=0.25,
    disk_share=1,
    longest_turn=0.2,
    turnover_seconds=30,
)
GENTLE = Care(
    timetable="pgdrain.gentle_turns",
    wal_bytes=(64 * 2**10, 64 * 2**10, 512 * 2**10),
    times_as_long=1.25,
    seconds_longer=0.0001,
    most_load=0.3,
    least_load=0.1,
    disk_share=0.15,
    longest_turn=2,
    turnover_seconds=300,
)
BESIDE_VACUUM = GENTLE._replace(most_load=0.25)


class Pacer:
    """Between batches, and never inside one: rests, and sets the pace of the next."""

    def __init__(
        self, db: Database, rules: Rules, size: BatchSize, last_look: LastLook, table: int = 0
    ) -> None:
        """`table` is the oid of the one that it works on, beside whose vacuum it slows down."""
        self.db, self.rules, self.size = db, rules, size
        self._last, self._table = last_look, table
        self._listener: Listener | None = None  # None at full speed

    @property
    def is_listening(self) -> bool:
        return self._listener is not None

    def before_batch(self, expected_rows: int) -> None:
        self._look()
        if self._listener and self._listener.turn_is_over:
            worked, whole = self._listener.end_turn(self._last.seen.buffer_bytes)
            time.sleep(max(whole - worked, 0))

    def after_batch(self, changed: int, seconds: float, measured: Measured) -> None:
        if self._listener:
            self._listener.note(seconds, changed, measured)

    def _look(self) -> None:
        """Sets the pace by what the server is doing, which it reads twice a second."""
        last, asked = self._last, self.rules.pace
        if time.monotonic() >= last.seen_at + CHECK_SECONDS / 2:
            last.seen_at, last.seen = time.monotonic(), self.db.read(health.activity)
        if self._table in last.seen.wraparound_vacuums:
            care = BESIDE_VACUUM
        elif asked == "gentle":
            care = GENTLE
        elif asked == "normal" and last.seen.others_work is not False:
            care = BESIDE_OTHERS
        else:
            self._listener, self.size.pace, self.db.is_gentle = None, FAST, False
            return
        self.db.is_gentle = care != BESIDE_OTHERS
        self._listener = last.listener(care)
        self.size.pace = Pace(self._listener.wal_bytes, takes_turns=self.db.is_gentle)
