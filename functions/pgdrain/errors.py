"""Errors, warnings and their codes. Each message names the cause and the cure.

A program reads the code, so that it never has to read the English.
"""

import difflib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum, auto


class Code(StrEnum):
    """These are public: docs/reference.md lists them. Add new ones, and never rename one."""

    # Warnings about a policy
    NO_EXPIRY_INDEX = auto()
    UNINDEXED_FOREIGN_KEY = auto()
    BLOCKED_BY_KEY = auto()
    JOIN_WITHOUT_KEY = auto()
    CASCADE = auto()
    ON_DELETE_SET = auto()
    DELETE_TRIGGER = auto()
    THROUGH_PARENT = auto()
    WHERE_READS_CLOCK = auto()
    WHERE_IS_SLOW = auto()
    FAR_FUTURE = auto()
    NO_TIMES = auto()
    PLACEHOLDER_TIME = auto()
    LARGE_OBJECTS = auto()
    HYPERTABLE = auto()
    SCHEDULE_OUTSIDE_WINDOW = auto()
    MAX_BEHIND_TOO_SHORT = auto()
    EXPRESSION_FAILS = auto()
    NO_KEEP_LAST_INDEX = auto()
    UPDATE_TRIGGER = auto()
    SCRUB_MAY_CLASH = auto()
    SCHEMAS_UNCHECKED = auto()
    PATTERN_UNMATCHED = auto()
    ARCHIVES_EXPIRE = auto()

    # Refusals of a policy
    BAD_TABLE = auto()
    BAD_COLUMN = auto()
    BAD_WHERE = auto()
    BAD_EXPRESSION = auto()
    BAD_KEEP_LAST = auto()
    BAD_SCRUB = auto()
    BAD_SCHEMAS = auto()
    BAD_CHILDREN = auto()
    BAD_UNLINK = auto()
    EXEMPT_COLUMN_GONE = auto()
    EXEMPT_TABLE_GONE = auto()
    EXEMPT_WAY_GONE = auto()
    BAD_ARCHIVE = auto()
    BAD_MOVE_TO = auto()
    BAD_WALK = auto()
    BAD_PARTITIONS = auto()
    MISSING_PRIVILEGE = auto()
    ROW_SECURITY = auto()
    SELF_CASCADE = auto()
    NO_REPLICA_IDENTITY = auto()
    READS_SHARED_TABLE = auto()
    POLICIES_CLASH = auto()
    PUBLICATION = auto()
    PREFLIGHT_FAILED = auto()

    # Refusals of a subject
    KEY_NOT_COVERED = auto()
    BAD_SUBJECT = auto()

    # Errors of a command
    BAD_CONFIG = auto()
    BAD_SCHEDULE = auto()
    BAD_ARGUMENT = auto()
    BAD_CONNECTION = auto()
    NOT_FOUND = auto()
    NOT_APPLIED = auto()
    DISABLED = auto()
    WRONG_STATE = auto()
    OUTSIDE_WINDOW = auto()
    WRONG_VERSION = auto()
    WRONG_DATABASE = auto()
    NOT_TRIED = auto()
    UNREADABLE = auto()
    UNREACHABLE = auto()
    READ_ONLY = auto()
    BUSY = auto()
    DATABASE_ERROR = auto()
    AWS_ERROR = auto()
    ARCHIVE_FAILED = auto()
    ARCHIVE_DAMAGED = auto()
    CANNOT_RESTORE = auto()
    NOT_ADOPTED = auto()
    ERROR = auto()

    # Why a run is held, or has ended
    HOLD_ABOVE = auto()
    DEADLINE = auto()
    TABLE_CHANGED = auto()
    SCHEMAS_REFUSED = auto()
    ROWS_KEEP_MOVING = auto()
    CLOCK_JUMP = auto()
    CANCELLED = auto()
    CONFIG_CHANGED = auto()
    SUPERSEDED = auto()

    # What needs a person
    RUN_HELD = auto()
    RUN_PAUSED = auto()
    RUN_FAILED = auto()
    RUN_UNATTENDED = auto()
    QUARANTINED = auto()
    BLOCKED_ROWS = auto()
    NO_CHECKPOINT = auto()
    SLOW_DRAIN = auto()
    WAIT_WHILE = auto()
    BEHIND = auto()
    TICK_FAULT = auto()
    SCHEDULE_OVERDUE = auto()
    SCHEDULE_SKIPPED = auto()
    SCHEDULE_INVALID = auto()
    SCHEDULE_FAR_AHEAD = auto()
    ERASURE_STUCK = auto()
    ERASURE_OVERDUE = auto()


@dataclass(frozen=True)
class Notice:
    code: str
    text: str  # If there is `sql`, this ends by introducing it.
    sql: str | None = None  # statements that cure it
    config: str | None = None  # a line of the config that cures it
    policy: str | None = None  # set where one list covers several policies

    def __str__(self) -> str:
        return f"{self.text} {self.sql}" if self.sql else self.text

    def about(self, policy: str, section: str = "policies") -> "Notice":
        """For a list that covers several policies."""
        return replace(self, text=f"[{section}.{policy}] {self.text}", policy=policy)


def first_few(names: Sequence[str], most: int = 3) -> str:
    """For a message: "a, b, c and 7 more"."""
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(names[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class PgdrainError(Exception):
    """Needs a person."""

    exit_code = 1
    code: str = Code.ERROR

    def __init__(
        self,
        message: object = "",
        *more: object,
        code: str | None = None,
        sql: str | None = None,
        config: str | None = None,
        causes: Iterable[Notice] = (),
    ) -> None:
        """`causes` are the separate notices that a message sums up."""
        self.code = code or self.code
        self.notice = Notice(self.code, str(message), sql, config)
        self.notices = list(causes) or [self.notice]
        super().__init__(str(self.notice) if sql else message, *more)

    def as_json(self) -> dict[str, object]:
        notices = list(map(asdict, self.notices))
        return {"error": str(self), "code": self.code, "notices": notices}


class Refused(PgdrainError):
    """Bad input, or something unsafe. Nothing was changed."""

    exit_code = 2


class BadConfig(Refused):
    code = Code.BAD_CONFIG


class BadSchedule(Refused):
    code = Code.BAD_SCHEDULE


class BadArgument(Refused):
    code = Code.BAD_ARGUMENT


class BadConnection(Refused):
    """The settings that name the database, its login or the queue cannot be used."""

    code = Code.BAD_CONNECTION


class BadChildren(Refused):
    code = Code.BAD_CHILDREN


class MissingPrivilege(Refused):
    code = Code.MISSING_PRIVILEGE


class NotFound(Refused):
    code = Code.NOT_FOUND


class Unreachable(PgdrainError):
    """The database cannot be reached, or the connection to it was lost."""

    code = Code.UNREACHABLE


class WrongDatabase(Unreachable):
    """Another one answers at its address. A command is refused, and a worker takes it as down."""

    exit_code, code = 2, Code.WRONG_DATABASE


class NotTried(PgdrainError):
    """For one database of a fleet, because of what happened in another."""

    code = Code.NOT_TRIED


class Busy(PgdrainError):
    """A table cannot be read just now."""

    code = Code.BUSY

    def __init__(self, cause: str) -> None:
        super().__init__(f"Nothing was changed, because {cause}. Try again when that has passed.")
        self.cause = cause


def closest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def nearest(word: str, known: Iterable[str]) -> str:
    """A hint to append to a message about an unknown word; empty if nothing is close."""
    close = closest(word, known)
    return f" Did you mean {close}?" if close else ""
