"""Where a row's time comes from: the policy's `column`, or its `expression`."""

import re
from typing import NamedTuple

from pgdrain.config import Policy
from pgdrain.errors import Refused
from pgdrain.notices import Code
from pgdrain.planning.boundary import TIMES
from pgdrain.store import Transaction
from pgdrain.tables import catalog, conditions, expressions, names
from pgdrain.tables.catalog import FoundColumn, FoundTable
from pgdrain.tables.family.joins import quoted
from pgdrain.tables.target import EXPRESSION

_ANY_TYPE = " IS NULL"


class Time(NamedTuple):
    column: FoundColumn
    type: str  # under any domains


def find(tx: Transaction, policy: Policy, table: FoundTable) -> Time:
    if policy.expression is None:
        column = names.find_column(tx, table, policy.column or "")
    else:
        _check(tx, table, policy.expression)
        type_oid = expressions.type_of(tx, table.schema, table.name, policy.expression)
        column = FoundColumn(EXPRESSION, 0, type_oid)
    return Time(column, catalog.base_type(tx, column.type_oid))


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
