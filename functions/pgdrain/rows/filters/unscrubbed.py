"""Under `scrub`, leaves out the rows that are scrubbed already, so that none is written twice."""

from dataclasses import dataclass
from typing import Self

from psycopg import sql

from pgdrain.config import Policy
from pgdrain.rows.filters.base import Filter
from pgdrain.rows.target import Scrubbed, Target, cast


@dataclass(frozen=True)
class Unscrubbed(Filter):
    key = "scrub"

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        return cls() if policy.scrub else None

    def condition(self, target: Target) -> sql.Composable:
        each = (differs(target.qualified(one.column), one) for one in target.scrub)
        return sql.SQL(" OR ").join(each)


def differs(column: sql.Composable, scrubbed: Scrubbed) -> sql.Composed:
    if scrubbed.value is None:  # IS NOT NULL would miss a composite value that has a NULL in it.
        return sql.SQL("{} IS DISTINCT FROM NULL").format(column)
    # As text, because json has no = at all, and that of some types holds for different values.
    value = cast(scrubbed.value, scrubbed.type)
    return sql.SQL('{}::text COLLATE "C" IS DISTINCT FROM {}::text').format(column, value)
