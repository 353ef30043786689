"""The slots of a cron expression in a time zone, and the longest time between two of them.

croniter finds the matching wall times, and is never told the zone: it gets some clock changes
wrong. Turning wall times into instants, by Vixie cron's rules, is done here.
"""

import calendar
from collections import deque
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

from pgdrain.cron.syntax import for_croniter
from pgdrain.cron.zones import clock_change, zone
from pgdrain.errors import BadSchedule

_SEARCH_YEARS = 50  # 29 February falls on a given weekday at least every 40.
_EARLIEST, _LATEST = datetime(2, 1, 1, tzinfo=UTC), datetime(9998, 12, 31, tzinfo=UTC)
_FORWARD, _BACKWARD = 1, -1
# The calendar repeats every 28 years until 2100. Two cycles hold every gap, even one of 28 years.
_YEARS = range(2024, 2081)
_MINUTES_IN_A_DAY = 1440


class Cron:
    """A fixed time runs once however the clocks change: at the end of a gap that skips it, and
    the first time if it is repeated. If the minute or hour starts with `*`, it runs whenever the
    wall clock shows a match.
    """

    def __init__(self, expression: str, timezone: str = "UTC") -> None:
        self._zone = zone(timezone)
        self._fields = _checked(expression, self._zone)

    def after(self, instant: datetime) -> Iterator[datetime]:
        """The slots strictly after an instant, in UTC."""
        return _slots(self._fields, self._zone, instant, _FORWARD)

    def latest(self, count: int, since: datetime, until: datetime) -> list[datetime]:
        """The last `count` slots from `since` to `until`, both included, oldest first, in UTC."""
        end = _in_utc(until) + timedelta(microseconds=1)
        earlier = _slots(self._fields, self._zone, end, _BACKWARD)
        start = _in_utc(since)
        return sorted(takewhile(lambda slot: slot >= start, islice(earlier, count)))

    def longest_gap(self) -> timedelta:
        """The most time from one slot to the next, allowing for the coming year's clock changes."""
        gaps = [longest_wall_gap(self._fields)]
        for change in _clock_changes(self._zone, datetime.now(UTC).date()):
            before = next(_slots(self._fields, self._zone, change, _BACKWARD), None)
            if before and (following := next(self.after(before), None)):
                gaps.append(following - before)
        return max(gaps)


@lru_cache(maxsize=16384)
def _checked(expression: str, timezone: ZoneInfo) -> str:
    fields, now = for_croniter(expression), datetime.now(UTC)
    if any(_slots(fields, timezone, now, _FORWARD)):
        return fields
    if any(_slots(fields, zone("UTC"), now, _FORWARD)):
        cause = f"the clocks in {timezone.key} skip all of its times. Choose another hour"
    else:
        cause = "none of its months has such a day. Change the day of the month, or the month"
    raise BadSchedule(f'"{expression}" never fires: {cause}.')


def _slots(fields: str, timezone: ZoneInfo, start: datetime, direction: int) -> Iterator[datetime]:
    """The slots strictly beyond `start`, nearest first, each once."""
    last = start
    for slot in _candidates(fields, timezone, _in_utc(start), direction):
        if _precedes(last, slot, direction):
            yield slot
            last = slot


def _candidates(
    fields: str, timezone: ZoneInfo, start: datetime, direction: int
) -> Iterator[datetime]:
    """Slots in order, from a little before `start`. Those that a gap skips may coincide."""
    fixed = not any(field.startswith("*") for field in fields.split()[:2])
    # From inside a repeated hour, wall times on both sides of the present one lie ahead.
    local = start.astimezone(timezone)
    offsets = sorted(local.replace(fold=fold).utcoffset() or timedelta() for fold in (0, 1))
    origin = start.replace(tzinfo=None) + offsets[::direction][0]

    repeats: deque[datetime] = deque()
    last_year = start.year
    for wall in _wall_times(fields, origin, direction):
        if instants := _instants(wall, timezone, fixed)[::direction]:
            while repeats and _precedes(repeats[0], instants[0], direction):
                yield repeats.popleft()
            yield instants[0]
            repeats.extend(instants[1:])
            last_year = wall.year
        elif abs(wall.year - last_year) > _SEARCH_YEARS:
            break
    yield from repeats


def _wall_times(fields: str, origin: datetime, direction: int) -> Iterator[datetime]:
    # Slow to import, and a worker never needs it.
    from croniter import CroniterBadDateError, croniter

    # croniter keeps its place as a float, which far from 1970 cannot hold a microsecond.
    whole = origin.replace(microsecond=0)
    if direction == _BACKWARD and origin.microsecond:
        whole += timedelta(seconds=1)
    times = croniter(
        fields, whole, implement_cron_bug=True, max_years_between_matches=_SEARCH_YEARS
    )
    step = times.get_next if direction == _FORWARD else times.get_prev
    try:
        while _EARLIEST.year <= (wall := step(datetime)).year <= _LATEST.year:
            yield wall
    except CroniterBadDateError:
        return


def _instants(wall: datetime, timezone: ZoneInfo, fixed: bool) -> list[datetime]:
    """When a wall time runs: never, once or twice."""
    # Fold 0 reads it by the offset before a clock change, and fold 1 by the offset after.
    old, new = (wall.replace(tzinfo=timezone, fold=fold).astimezone(UTC) for fold in (0, 1))
    if old == new:
        return [old]
    if old < new:  # Repeated
        return [old] if fixed else [old, new]
    return [clock_change(new, old, timezone)] if fixed else []


def _precedes(one: datetime, other: datetime, direction: int) -> bool:
    return one < other if direction == _FORWARD else one > other


def _in_utc(instant: datetime) -> datetime:
    """Kept a year inside the calendar's ends, where an offset would overflow."""
    return min(max(instant, _EARLIEST), _LATEST).astimezone(UTC)


@lru_cache(maxsize=1024)
def _clock_changes(timezone: ZoneInfo, since: date) -> list[datetime]:
    start = datetime(since.year, since.month, since.day, tzinfo=UTC)
    return [
        clock_change(one, other, timezone)
        for one, other in pairwise(start + timedelta(days=n) for n in range(372))
        if one.astimezone(timezone).utcoffset() != other.astimezone(timezone).utcoffset()
    ]


def longest_wall_gap(fields: str) -> timedelta:
    """On a clock that never changes. It goes by the fields, as the gap may come once in years."""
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
