"""Whether this process still ticks. Asking never touches the database, so it cannot hang."""

import time

STALE_SECONDS = 30  # A tick is due every second.


class Health:
    def __init__(self) -> None:
        self.ticks = 0  # that succeeded
        self.is_too_old = False  # for the control schema
        self._last: tuple[float, bool] | None = None  # when a tick ended, and if it succeeded

    def note_tick(self, succeeded: bool) -> None:
        self.ticks += succeeded
        self._last = time.monotonic(), succeeded

    def problem(self) -> str | None:
        """Anyone who reaches the port can read this, so the error itself is left to the log."""
        if self.is_too_old:
            return "This pgdrain is older than the control schema. Upgrade it, and restart."
        if self._last is None:
            return "No tick has ended yet."
        ended_at, succeeded = self._last
        if (seconds := time.monotonic() - ended_at) > STALE_SECONDS:
            return f"No tick has ended for {seconds:,.0f} seconds. Check the database, or restart."
        return None if succeeded else "The last tick failed. The worker's log says why."
