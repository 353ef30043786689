"""Lets through only the expressions that croniter reads as Vixie cron does."""

import re
from typing import NamedTuple

from pgdrain.errors import BadSchedule, Refused, nearest

MAX_LENGTH = 1000

_FIVE_FIELDS = 'Write five fields (minute hour day-of-month month day-of-week), as in "0 2 * * *".'
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_TERM = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
# "UTC", "CEST", "Europe/Paris", "+02:00" or "CRON_TZ=…", but no weekday such as "sat".
_ZONE = re.compile(
    r"utc\S*|gmt\S*|z|(?!sat|oct)[a-z]{2,3}t|[a-z]{2,}/[a-z]\S*|[+-]\d\d:?\d\d|\w*tz=\S*"
)
_EXTENSION = re.compile(
    r"[rh](\(.*\))?(/\d+)?|\d*(l|w|lw)|[lw]-?\d+|\w+-l|l/\d+|(sun|mon|tue|wed|thu|fri|sat)l|.*#.*"
)


class _Field(NamedTuple):
    name: str
    low: int
    high: int
    names: str = ""


_DAY = _Field("day-of-month", 1, 31)
_WEEKDAY = _Field("day-of-week", 0, 7, "sun mon tue wed thu fri sat")
_FIELDS = (
    _Field("minute", 0, 59),
    _Field("hour", 0, 23),
    _DAY,
    _Field("month", 1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _WEEKDAY,
)


def for_croniter(expression: str) -> str:
    """The expression as five fields that croniter cannot misread. Raises Refused."""
    if len(expression) > MAX_LENGTH:
        raise BadSchedule(
            f"The cron expression is too long: {len(expression):,} characters, where the limit is "
            f'{MAX_LENGTH:,}. Use ranges and steps, such as "0-30/5".'
        )
    try:
        return " ".join(map(_field, _FIELDS, _split(expression.strip().lower())))
    except Refused as fault:
        raise BadSchedule(f'"{expression}" is not a cron expression: {fault}') from None


def _split(text: str) -> list[str]:
    words = text.split()
    if len(words) in (2, 6, 7) and any(map(_ZONE.fullmatch, (words[0], words[-1]))):
        raise BadSchedule('it names a time zone. Put that in `timezone`, as in timezone = "UTC".')
    if text.startswith("@") and text not in _NICKNAMES:
        raise BadSchedule(f"the nicknames are {', '.join(_NICKNAMES)}.{nearest(text, _NICKNAMES)}")
    if re.match(r"(cron|rate|at)\s*\(", text):
        raise BadSchedule(f"that is EventBridge's syntax. {_FIVE_FIELDS}")
    fields = _NICKNAMES.get(text, text).split()
    if len(fields) != len(_FIELDS):
        extra = " There is none for seconds or years." if len(fields) in (6, 7) else ""
        count = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
        raise BadSchedule(f"it has {count}. {_FIVE_FIELDS}{extra}")
    return fields


def _field(field: _Field, text: str) -> str:
    first, *rest = (_term(field, term) for term in text.split(","))
    # Only a leading star makes both day fields apply; croniter takes any bare star for one.
    return ",".join([first, *("*/1" if term == "*" else term for term in rest)])


def _term(field: _Field, term: str) -> str:
    if term == "?":
        raise BadSchedule('"?" is EventBridge\'s syntax. Write "*", in five fields.')
    if (field, term) == (_DAY, "l"):
        return term
    if _EXTENSION.fullmatch(term):
        raise BadSchedule(
            f'the {field.name} "{term.upper()}" is an extension (R, H, L, W or #) that Vixie cron '
            "lacks. Use numbers, ranges, lists and steps, or for a month's last day a plain L in "
            'the third field, as in "0 2 L * *".'
        )
    if not (match := _TERM.fullmatch(term)):
        raise BadSchedule(f'the {field.name} "{term}" is not like "*", "5", "1-5", "1,5" or "*/5".')
    step = f"/{_step(field, int(match['step']))}" if match["step"] else ""
    if not match["first"]:
        return f"*{step}"
    first, last = (
        _value(field, word) for word in (match["first"], match["last"] or match["first"])
    )
    if step and not match["last"]:
        raise BadSchedule(
            f'the step in "{term}" needs a range. Write "{first}-{field.high}{step}".'
        )
    if field is _WEEKDAY and first > last == 0:
        last = 7  # "fri-sun"
    if first > last:
        raise BadSchedule(
            f'the {field.name} range "{term}" runs backwards. '
            f'Write it in two parts: "{first}-{field.high},{field.low}-{last}".'
        )
    return str(first) if first == last else f"{first}-{last}{step}"  # To croniter, 2-2 means *.


def _value(field: _Field, word: str) -> int:
    names = field.names.split()
    if word in names:
        return field.low + names.index(word)
    if word.isdigit() and field.low <= int(word) <= field.high:
        return int(word)
    fault = "out of range" if word.isdigit() else "unknown"
    by_name = f", or {names[0]} to {names[-1]}" if names else ""
    raise BadSchedule(
        f'the {field.name} "{word}" is {fault}. Use {field.low} to {field.high}{by_name}.'
    )


def _step(field: _Field, step: int) -> int:
    # Vixie cron would run "*/90" every hour, which is never what was meant.
    most = field.high - field.low + 1
    if not 1 <= step <= most:
        raise BadSchedule(
            f"the {field.name} step {step} is out of range. A step counts within its own field: "
            f"use 1 to {most}."
        )
    return step
