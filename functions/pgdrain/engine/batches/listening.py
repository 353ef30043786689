"""Learns from what batches cost how large they may be, and how much of the time they may run.

The application's commit waits for the commit of a batch that is under way. So a batch's commit
should take little longer than a tiny one, and batches should leave the disk free most of the time.
"""

import math
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from pgdrain.control.meter import Measured

TURN_SECONDS = 0.1  # of work, after which a worker books its next turn
_PAGE_BYTES = 8192
_COLD_BYTES_A_SECOND = 2**20  # Less reading than this is not worth a rest.
_RARE = 0.05  # Commits that take less of the time than this hardly meet the application's.
_RESTS_FROM = 3  # times the allowed length of a commit


class Care(NamedTuple):
    """What a pace leaves to the application."""

    timetable: str
    wal_bytes: tuple[int, int, int]  # for a batch: the least, the first and the most
    # A batch's commit may take this many times as long as a tiny one, or this much longer.
    times_as_long: float
    seconds_longer: float
    # A load is the share of the time in which any of the pace's workers is at work.
    most_load: float
    least_load: float
    disk_share: float  # of the time, in which the disk may be busy with the batches' commits
    # A turn counts as no longer than this, so that one run's slow statements hold up no other run.
    longest_turn: float
    turnover_seconds: float  # in which batches may read as much as shared buffers hold


@dataclass
class _Spent:
    """In the turn so far."""

    seconds: float = 0
    changed: int = 0
    commits: int = 0
    commit_seconds: float = 0
    bytes_read: int = 0


class Listener:
    """One worker's, for one pace."""

    def __init__(self, care: Care) -> None:
        self.care, self.wal_bytes = care, care.wal_bytes[1]
        self.why: str | None = None  # Set if it rests more than the pace always does.
        self._tiny_commits: deque[float] = deque(maxlen=300)
        self._turn = _Spent()

    def note_tiny_commit(self, seconds: float) -> None:
        self._tiny_commits.append(seconds)

    def note(self, seconds: float, changed: int, measured: Measured) -> None:
        turn = self._turn
        turn.seconds += seconds
        turn.changed += changed
        turn.commits += measured.commits
        turn.commit_seconds += measured.seconds
        turn.bytes_read += measured.bytes_read

    @property
    def turn_is_over(self) -> bool:
        return self._turn.seconds >= TURN_SECONDS

    def end_turn(self, buffer_bytes: int) -> tuple[float, float]:
        """The seconds that it has worked, and those that its next turn takes with its rest."""
        turn, self._turn = self._turn, _Spent()
        care = self.care
        usual = min(care.disk_share * turn.seconds / max(turn.commit_seconds, 1e-6), care.most_load)
        lower = [*self._for_commits(turn, usual), *self._for_reads(turn, buffer_bytes)]
        load, why = min([(usual, ""), *lower])
        load = max(load, care.least_load)
        self.why = f"{why}, so it rests {1 - load:.0%} of the time" if why else None
        worked = min(turn.seconds, care.longest_turn)
        return worked, worked / load

    def _for_commits(self, turn: _Spent, usual: float) -> list[tuple[float, str]]:
        """Slow commits make the batches smaller. If they are slow even so, the worker rests."""
        if not (turn.commits and self._tiny_commits):
            return []
        care, (least, _, most) = self.care, self.care.wal_bytes
        # A low figure, because the batches themselves may have slowed the others.
        tiny = sorted(self._tiny_commits)[len(self._tiny_commits) // 4]
        allowed = max(tiny * care.times_as_long, tiny + care.seconds_longer)
        room = allowed / max(commit := turn.commit_seconds / turn.commits, 1e-6)
        if turn.commit_seconds < _RARE * turn.seconds:
            room = math.inf
        was_least = self.wal_bytes == least
        step = min(max(math.sqrt(room), 0.5), 1.25)  # One slow commit must not count for much.
        self.wal_bytes = int(min(max(self.wal_bytes * step, least), most))
        why = f"commits take {commit * 1000:.1f} ms, where {tiny * 1000:.1f} ms is usual"
        load = _RESTS_FROM * room * usual
        return [(load, why)] if was_least and _RESTS_FROM * room < 1 else []

    def _for_reads(self, turn: _Spent, buffer_bytes: int) -> list[tuple[float, str]]:
        """Each page that it reads pushes another out of shared buffers."""
        if (rate := turn.bytes_read / turn.seconds) < _COLD_BYTES_A_SECOND:
            return []
        if turn.changed * _PAGE_BYTES < turn.bytes_read:
            return [(0, "it reads many pages from outside shared buffers and changes few rows")]
        load = buffer_bytes / self.care.turnover_seconds / rate
        return [(load, "it reads pages from outside shared buffers")]
