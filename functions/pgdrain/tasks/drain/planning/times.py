"""Where a row's time comes from: the policy's `column`, or its `expression`."""

import re
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.rows import conditions, expressions
from pgdrain.rows.target import EXPRESSION
from pgdrain.store import Transaction
from pgdrain.store.quoting import quoted
from pgdrain.tables import catalog, names
from pgdrain.tables.catalog import FoundTable
from pgdrain.tasks.drain.planning.boundary import TIMES

_ANY_TYPE = " IS NULL"


class Time(NamedTuple):
    name: str  # of its column
    number: int
    type_oid: int


def find(tx: Transaction, policy: Policy, table: FoundTable) -> Time:
    if policy.expression is None:
        return Time(*names.find_column(tx, table, policy.column or "")[:3])
    _check(tx, table, policy.expression)
    return Time(EXPRESSION, 0, expressions.type_of(tx, table.schema, table.name, policy.expression))


def _check(tx: Transaction, table: FoundTable, text: str) -> None:
    if error := conditions.fault(tx, f"ONLY {quoted(table.schema, table.name)}", text, _ANY_TYPE):
        said = conditions.explain(error, "SQL expression that gives a row's time")
        raise Refused(f"expression: {said}", code=Code.BAD_EXPRESSION)
    if not conditions.fault(tx, "(SELECT) pgdrain_no_row", text, _ANY_TYPE):
        raise Refused(
            f"expression: it uses no column of the row, so all of {table.label} would expire at "
            "once. Write it in terms of the row, as in coalesce(finished_at, created_at).",
            code=Code.BAD_EXPRESSION,
        )


def columns_named(tx: Transaction, policy: Policy, table: FoundTable) -> tuple[str, ...]:
    """The timestamps and dates of the row that `expression` may read."""
    named = (
        one
        for one in (catalog.columns(tx, table.oid) if policy.expression else [])
        if re.search(rf"(?i)(?<!\w){re.escape(one.name)}(?!\w)", policy.expression or "")
    )
    return tuple(one.name for one in named if catalog.base_type(tx, one.type_oid) in TIMES)
