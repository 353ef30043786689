"""Writes the config keys that say from when a row's age counts."""

from typing import NamedTuple

from pgdrain.tasks.drain.planning.times import TIMES
from pgdrain_cli.suggestions.times import Time


class Age(NamedTuple):
    keys: dict[str, str]
    conditions: list[str]
    words: str  # a sentence
    left_out: list[Time]  # those that are stored in another way than the first


def latest_of(first: Time, others: list[Time], required: list[Time]) -> Age:
    """A row stays while one of the `required` times is NULL, which means not yet, or never."""
    form = first.column.type, first.unit
    others = [one for one in others if one is not first]
    used = [first, *(one for one in others if (one.column.type, one.unit) == form)]
    left_out, names = [one for one in others if one not in used], [t.column.quoted for t in used]
    values = [f"{name}::timestamptz" if first.is_text else name for name in names]
    if not used[1:]:
        keys = {"expression": values[0]} if first.is_text else {"column": names[0]}
        return Age(keys | _read_as(first), [], f"A row's age counts from {names[0]}.", left_out)
    nullable = [one.column.quoted for one in used if one in required and one.column.may_be_null]
    return Age(
        {"expression": f"greatest({', '.join(values)})"} | _read_as(first),
        [f"{name} is not null" for name in nullable],
        f"A row's age counts from the latest of {', '.join(names)}.",
        left_out,
    )


def _read_as(time: Time) -> dict[str, str]:
    if time.unit:
        return {"column_unit": time.unit}
    return {} if time.is_text or time.column.type == TIMES[0] else {"column_timezone": "UTC"}
