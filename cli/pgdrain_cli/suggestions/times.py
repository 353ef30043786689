"""Finds the columns that hold times, and tells what each time means."""

import math
import re
import statistics
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from enum import IntEnum, auto
from itertools import chain, pairwise

from pgdrain.tasks.drain.planning.times import PER_SECOND, TIMES
from pgdrain_cli.suggestions import words
from pgdrain_cli.suggestions.sample import Sample
from pgdrain_cli.suggestions.schema import NUMBERS, TEXTS, Column, Table

_YEAR_1990, _YEAR_2010, _YEAR_2200 = 631_152_000, 1_262_304_000, 7_258_118_400
_DAY = 86_400
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d")


class Meaning(IntEnum):
    """The lower the number, the better the column dates a row."""

    EXPIRY = auto()
    PARTITION_KEY = auto()
    CREATED = auto()
    HAPPENED = auto()
    UNKNOWN = auto()
    FINISHED = auto()
    END = auto()  # of something about the row, which may lie ahead
    USED = auto()
    UPDATED = auto()
    DUE = auto()  # when something is to happen next
    DELETED = auto()


# These patterns match a whole column name, with its separators removed. A partial match would take
# password_expires_at for the time at which the user's row expires.
_ENDING = (
    "(at|on|date|time|datetime|timestamp|ts|dttm)?(utc|epoch|unix)?"
    "(s|secs?|ms|millis|us|micros|ns|nanos)?$"
)
_NAMES = {
    Meaning.EXPIRY: "expire[sd]?|expiry|expiration|exp|validuntil|notafter|ttl"
    "|(delete|purge)(at|after)",
    Meaning.DELETED: "(date|soft)?(deleted|deletion|discarded|trashed|destroyed)",
    Meaning.CREATED: "(date)?(created?|creation|inserted|added|enqueued|queued|placed|posted)",
    Meaning.HAPPENED: "captured|collected|happened|ingested|logged|measured|observed|occurred"
    "|received|recorded|started|visited|action|event|log|timestamp|ts|[cm]?time|dttm|at|when",
    Meaning.FINISHED: "(date)?(finished|finalized|completed|processed|ended|end|done|delivered"
    "|sent|published|dispatched|closed|resolved|read)",
    Meaning.USED: "last(seen|used|active|activity|accessed|access)",
    Meaning.UPDATED: "(date|last)?(updated?|modified|changed|edited)",
}
# These match any word of the name, because a row is safer for each such time that is heeded.
_WORDS = {
    Meaning.END: r"expir|until|\bvalid to\b|\b(ends?|ended|stop|stopped|finish|finished)\b",
    Meaning.USED: r"\b(last|used|seen|rotat|refresh|renew|access|activ|heartbeat|touch)",
    Meaning.UPDATED: r"\b(updat|modif|chang|edit)",
    Meaning.DUE: r"\b(next|schedul|due|deadline|retry)|^run at",
}
# Times that say something else of a row than its age.
_OTHER = re.compile(
    "birth|born|dob|valid|effective|deleted|locked|starts|since|trial|confirmed|verified|revoked"
)
_MAY_BE_EPOCH = re.compile(r"(^| )(at|on|ts|t|tm|time|timestamp|stamp|date|epoch|unix)( |$)")


@dataclass(frozen=True)
class Time:
    column: Column
    meaning: Meaning
    unit: str | None
    by_row: dict[int, float]  # the sample's seconds, in the table's order

    @property
    def seconds(self) -> list[float]:
        return list(self.by_row.values())

    def is_ever_after(self, other: "Time", by: float) -> bool:
        return any(at > other.by_row.get(row, math.inf) + by for row, at in self.by_row.items())

    @property
    def is_text(self) -> bool:
        return self.column.type in TEXTS

    @property
    def is_spread(self) -> bool:
        """Whether rows came at many times, and were not loaded in a few goes."""
        return len(set(self.seconds)) >= 30

    @property
    def is_in_order(self) -> bool:
        rising = sum(a <= b for a, b in pairwise(self.seconds))
        return self.is_spread and rising > 0.9 * len(self.seconds)


def candidates(table: Table) -> dict[Column, Meaning]:
    """The columns that may date a row, by their names and types."""
    found = {}
    for column in table.columns:
        if (meaning := _meaning(column)) is None:
            continue
        is_named = meaning not in (Meaning.UNKNOWN, Meaning.PARTITION_KEY)
        has_hint = is_named or _MAY_BE_EPOCH.search(" ".join(words.split(column.name)))
        is_id = words.bare(column.name).endswith("id") or (column.name,) in table.unique_keys
        if (
            column.type in TIMES
            or (has_hint and column.type in NUMBERS + TEXTS)
            or (column.type == "bigint" and not is_id)
        ):
            found[column] = meaning
    return found


def is_dated(table: Table) -> bool:
    return any(column.type in TIMES for column in table.columns)


def read(table: Table, sample: Sample) -> list[Time]:
    """The candidates that the sample bears out, the best first."""
    found = (_read(one, meaning, sample.by_row(one)) for one, meaning in candidates(table).items())
    return sorted(
        filter(None, found),
        key=lambda one: (one.meaning, one.column.type not in TIMES, not one.is_in_order),
    )


def _meaning(column: Column) -> Meaning | None:
    name = words.bare(column.name)
    named = (one for one, stem in _NAMES.items() if re.match(f"({stem}){_ENDING}", name))
    said = " ".join(words.split(column.name))
    hinted = (one for one, pattern in _WORDS.items() if re.search(pattern, said))
    meaning = next(chain(named, hinted), None if _OTHER.search(name) else Meaning.UNKNOWN)
    is_key = column.is_range_key and meaning is not Meaning.EXPIRY
    return Meaning.PARTITION_KEY if is_key else meaning


def _read(column: Column, meaning: Meaning, values: dict[int, str]) -> Time | None:
    unit = None
    if column.type in TEXTS:
        if not (seconds := _from_text(values)):
            return None
    else:
        seconds = {row: float(text) for row, text in values.items()}
    if column.type in NUMBERS:
        # The unit comes from the values. A guess by name could expire every row.
        numbers = {row: number for row, number in seconds.items() if 0 < number < math.inf}
        middle = statistics.median_low(numbers.values()) if numbers else 0
        units = (u for u, scale in PER_SECOND.items() if _YEAR_1990 < middle / scale < _YEAR_2200)
        if not (unit := next(units, None)):
            return None
        seconds = {row: number / PER_SECOND[unit] for row, number in numbers.items()}
    found = Time(column, meaning, unit, seconds)
    is_past = not any(at > time.time() for at in found.seconds)
    if meaning is Meaning.EXPIRY and words.bare(column.name).startswith("deleteat") and is_past:
        return replace(found, meaning=Meaning.DELETED)  # Some write delete_at for deleted_at.
    return found if meaning is not Meaning.UNKNOWN or _looks_like_ages(found) else None


def _looks_like_ages(found: Time) -> bool:
    """Birthdays, appointments and telephone numbers fail this."""
    earliest, latest = _YEAR_2010 if found.unit else _YEAR_1990, time.time() + _DAY
    outside = sum(not earliest < one < latest for one in found.seconds)
    if not found.unit:
        return outside <= 0.02 * len(found.seconds)
    has_hint = _MAY_BE_EPOCH.search(" ".join(words.split(found.column.name)))
    # An id can lie among the times by chance, but a sample of ids seldom spans weeks as well.
    is_long = max(found.seconds) - min(found.seconds) > 14 * _DAY and found.is_spread
    return not outside and bool(has_hint or (is_long and found.unit != "ns"))


def _from_text(values: dict[int, str]) -> dict[int, float]:
    if not all(map(_ISO.match, values.values())):
        return {}
    try:
        parsed = {row: datetime.fromisoformat(value) for row, value in values.items()}
    except ValueError:
        return {}
    return {row: at.replace(tzinfo=at.tzinfo or UTC).timestamp() for row, at in parsed.items()}
