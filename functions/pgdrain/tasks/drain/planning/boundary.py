"""Turns a cutoff into a value that the expiry column can be compared with."""

import math
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.cron.zones import clock_change, zone
from pgdrain.errors import Refused
from pgdrain.notices import Code

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_YEAR_1980 = 315_532_800
_LEAST_BIGINT = -(2**63)
PER_SECOND = {"s": 1, "ms": 1000, "us": 1_000_000, "ns": 1_000_000_000}
TIMES = ("timestamp with time zone", "timestamp without time zone", "date")
_NUMBERS = {
    "smallint": "bigint",
    "integer": "bigint",
    "bigint": "bigint",
    "numeric": "numeric",
    "real": "double precision",
    "double precision": "double precision",
}


class Boundary(NamedTuple):
    bound: str
    type: str
    floor: str | None = None


def boundary(policy: Policy, column_type: str, cutoff: datetime) -> Boundary:
    if policy.expression and policy.column_timezone != "UTC" and column_type not in TIMES[1:]:
        raise _refusal(
            policy,
            f"is a {column_type}, which takes no zone, and any timestamp in it is read as UTC. "
            f"Remove this key, and write `AT TIME ZONE '{policy.column_timezone}'` after each.",
            "column_timezone",
        )
    if column_type in _NUMBERS:
        return _since_1970(policy, _NUMBERS[column_type], cutoff)
    if column_type not in TIMES:
        cure = "Name a timestamptz, timestamp, date or epoch number column, or use `expression`."
        if policy.expression:
            cure = "Make it give a timestamptz, a timestamp, a date or an epoch number."
        raise _refusal(policy, f"is of type {column_type}, which holds no point in time. {cure}")
    if policy.column_unit:
        raise _refusal(policy, f"is a {column_type}, not a number. Remove it.", "column_unit")
    if column_type == "timestamp with time zone":
        return Boundary(cutoff.astimezone(UTC).isoformat(" "), "timestamptz")
    wall = _earliest_wall_time(cutoff, policy.column_timezone)
    if column_type == "date":
        return Boundary(wall.date().isoformat(), "date")
    return Boundary(wall.isoformat(" "), "timestamp")


def _since_1970(policy: Policy, number_type: str, cutoff: datetime) -> Boundary:
    if policy.column_unit is None:
        raise _refusal(
            policy,
            "is a number, so pgdrain must be told what it counts since 1970. "
            'Set column_unit to "s", "ms", "us" or "ns".',
        )
    scale = PER_SECOND[policy.column_unit]
    exact = Decimal((cutoff - _EPOCH) // timedelta(microseconds=1)) * scale / 1_000_000
    exact = max(exact, Decimal(_LEAST_BIGINT))  # which nanoseconds reach in the year 1677
    bound = str(math.ceil(exact)) if number_type == "bigint" else f"{exact:f}"
    return Boundary(bound, number_type, floor=str(_YEAR_1980 * scale))


def _refusal(policy: Policy, fault: str, key: str = "") -> Refused:
    if policy.expression:
        about = f"{key}: the expression's value" if key else "expression: its value"
        return Refused(f"{about} {fault}", code=Code.BAD_EXPRESSION)
    return Refused(f"{key or 'column'}: {policy.column} {fault}", code=Code.BAD_COLUMN)


def _earliest_wall_time(cutoff: datetime, zone_name: str) -> datetime:
    """The earliest time that the zone's clocks show from the cutoff on.

    When the clocks are about to go back, a stored 01:10 may lie before or after a cutoff of
    01:30. When in doubt, keep the row.
    """
    place = zone(zone_name)
    wall = cutoff.astimezone(place)
    if wall.fold == 0 and wall.utcoffset() != wall.replace(fold=1).utcoffset():
        start = cutoff.astimezone(UTC).replace(microsecond=0)
        wall = clock_change(start, start + timedelta(days=1), place).astimezone(place)
    return wall.replace(tzinfo=None)
