"""The errors that a user can cause. Each message names the cause and the cure."""

import difflib
from collections.abc import Iterable
from dataclasses import asdict

from pgdrain.notices import Code, Notice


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
