"""The longest time between two slots of a cron expression, on a clock that never changes."""

import calendar
from datetime import date, timedelta
from functools import cache, lru_cache
from itertools import pairwise

# The calendar repeats every 28 years until 2100. Two cycles hold every gap, even one of 28 years.
_YEARS = range(2024, 2081)
_MINUTES_IN_A_DAY = 1440


def longest_wall_gap(fields: str) -> timedelta:
    """From the fields, not the slots: the longest gap may come only once in years."""
    minute, hour, *of_the_date = fields.split()
    minutes, hours = _values(minute, 0, 59), _values(hour, 0, 23)
    times = sorted(60 * h + m for h in hours for m in minutes)
    between_days = _most_days(*of_the_date) * _MINUTES_IN_A_DAY - (times[-1] - times[0])
    return timedelta(minutes=max([between_days, *(b - a for a, b in pairwise(times))]))


@lru_cache(maxsize=4096)
def _most_days(day: str, month: str, weekday: str) -> int:
    days, weekdays = _values(day, 1, 31), {n % 7 for n in _values(weekday, 0, 7)}
    months, has_last = _values(month, 1, 12), "l" in day.split(",")
    # As in Vixie cron, either day field is enough unless one of them starts with a star.
    fits = all if day.startswith("*") or weekday.startswith("*") else any

    @cache
    def in_a_month(first: int, length: int) -> tuple[int, int, int] | None:
        """Its first and last matching day, and its longest gap. `first` is the 1st's weekday."""
        dates = days | {length} if has_last else days
        found = [n for n in range(length) if fits((n + 1 in dates, (first + n) % 7 in weekdays))]
        gaps = [b - a for a, b in pairwise(found)]
        return (found[0], found[-1], max(gaps, default=0)) if found else None

    most, previous = 0, None
    for number, start, length in _months():
        if number in months and (matches := in_a_month(start % 7, length)):
            first, last, within = matches
            most = max(most, within, start + first - previous if previous else 0)
            previous = start + last
    return most


@cache
def _months() -> list[tuple[int, int, int]]:
    """Each month's number, the ordinal of its first day, and its length. Sundays divide by 7."""
    return [
        (month, date(year, month, 1).toordinal(), calendar.monthrange(year, month)[1])
        for year in _YEARS
        for month in range(1, 13)
    ]


def _values(field: str, low: int, high: int) -> set[int]:
    values: set[int] = set()
    for term in set(field.split(",")) - {"l"}:
        span, _, step = term.partition("/")
        ends = [low, high] if span == "*" else [int(end) for end in span.split("-")]
        values.update(range(ends[0], ends[-1] + 1, int(step or 1)))
    return values
