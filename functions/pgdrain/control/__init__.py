"""pgdrain's own tables as typed functions, and the states that those tables keep.

The SQL of each module is in the file beside it.
"""

from enum import StrEnum, auto


class RunState(StrEnum):
    HELD = auto()
    RUNNING = auto()
    DRAINING = auto()
    PAUSED = auto()
    STALLED = auto()
    COMPLETE = auto()
    FAILED = auto()
    CANCELLED = auto()
    SKIPPED = auto()


WORKING = (RunState.RUNNING, RunState.DRAINING)


class RangeState(StrEnum):
    PENDING = auto()
    QUEUED = auto()
    LEASED = auto()
    DONE = auto()
    QUARANTINED = auto()
