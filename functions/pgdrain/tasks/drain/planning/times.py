"""A row's time: where it comes from, its unit, and the cutoff as a value to compare it with."""

import math
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.cron.zones import clock_change, zone
from pgdrain.errors import Code, Refused
from pgdrain.rows import expressions, sample
from pgdrain.rows.family import mentioned
from pgdrain.rows.selection import Selection
from pgdrain.rows.table import locate_all
from pgdrain.rows.target import EXPRESSION, Target
from pgdrain.store import Transaction, quoted
from pgdrain.tables import catalog, names
from pgdrain.tables.catalog import FoundTable, Member
from pgdrain.tasks.drain.planning.analysis import LEAST_SAMPLED_PAGES

_ANY_TYPE = " IS NULL"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
YEAR_1980 = 315_532_800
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
_MOST_TABLES = 5
_FAULTS = {"early": "lie before 1980", "finer": "lie thousands of years ahead"}


def find(tx: Transaction, policy: Policy, table: FoundTable) -> tuple[str, int, int]:
    """The column's name, its number and its type's oid."""
    if policy.expression is None:
        return names.find_column(tx, table, policy.column or "")[:3]
    _check_expression(tx, table, policy.expression)
    return EXPRESSION, 0, expressions.type_of(tx, table.schema, table.name, policy.expression)


def _check_expression(tx: Transaction, table: FoundTable, text: str) -> None:
    if error := expressions.fault(tx, f"ONLY {quoted(table.schema, table.name)}", text, _ANY_TYPE):
        said = expressions.in_words(error, "SQL expression that gives a row's time")
        raise Refused(f"expression: {said}", code=Code.BAD_EXPRESSION)
    if not expressions.fault(tx, "(SELECT) pgdrain_no_row", text, _ANY_TYPE):
        raise Refused(
            f"expression: it uses no column of the row, so all of {table.label} would expire at "
            "once. Write it in terms of the row, as in coalesce(finished_at, created_at).",
            code=Code.BAD_EXPRESSION,
        )


def columns_named(tx: Transaction, policy: Policy, table: FoundTable) -> tuple[str, ...]:
    """The timestamps and dates of the row that `expression` may read."""
    types = (
        {c.name: c.type_oid for c in catalog.columns(tx, table.oid)} if policy.expression else {}
    )
    named = mentioned(types, policy.expression or "")
    return tuple(name for name in named if catalog.base_type(tx, types[name]) in TIMES)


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
    return Boundary(bound, number_type, floor=str(YEAR_1980 * scale))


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


def require_to_fit(policy: Policy, target: Target, count: Callable[[str], float]) -> None:
    """`count` gives the estimate for a field of `sample.Page`."""
    for what, fault in _FAULTS.items():
        if 2 * count(what) > count("times"):
            how = (
                f'column_unit: read as "{policy.column_unit}",'
                if policy.column_unit
                else "expression:"
            )
            raise Refused(
                f"{how} most values of {target.time_label} "
                f"{fault}. Check the unit: times of today have 10 digits in seconds, 13 in "
                '"ms", 16 in "us" and 19 in "ns".',
                code=Code.BAD_COLUMN,
            )


def check_unit(tx: Transaction, policy: Policy, target: Target, leaves: list[Member]) -> None:
    """For tables that no plan has sampled. It looks at the largest few."""
    largest = sorted((one for one in leaves if one.pages), key=lambda one: -one.pages)
    if not (policy.column_unit and largest):
        return
    oids, samples = [one.oid for one in largest[:_MOST_TABLES]], []
    for table in filter(None, locate_all(tx, Selection.of(policy, target), oids)):
        with suppress(*sample.SLOW_OR_FAULTY), tx.savepoint():
            samples.append(sample.take(tx, table, LEAST_SAMPLED_PAGES, catalog.size(tx, table.oid)))
    require_to_fit(policy, target, lambda what: sum(one.estimate(what) for one in samples))
