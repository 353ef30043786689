"""Which rows a policy takes: those that are old, and that every filter lets through.

`table.locate` finds a selection's rows in one table, less those that are exempt. `schemas.Schemas`
says in which schemas such tables lie.
"""

from dataclasses import dataclass
from typing import Self

from pgdrain.config import Policy
from pgdrain.rows.filters import FILTERS, Candidates, Filter
from pgdrain.rows.filters.where import Where
from pgdrain.rows.target import Target
from pgdrain.store import opaque

# Class 22 is a bad value, 21 a subquery with several rows, and P0 a function's RAISE.
BAD_DATA = ("21", "22", "P0")


def filters_of(policy: Policy) -> tuple[Filter, ...]:
    return tuple(found for kind in FILTERS if (found := kind.of(policy)))


def filter_keys(policy: Policy) -> str:
    """Names what may be slow or fail in the policy's selection. Empty if it has nothing such."""
    keys = ["expression"] * bool(policy.expression) + [one.key for one in filters_of(policy)]
    return " or ".join(f"`{key}`" for key in keys if key != "scrub")


@dataclass(frozen=True)
class Selection:
    target: Target
    filters: tuple[Filter, ...]

    @classmethod
    def of(cls, policy: Policy, target: Target) -> Self:
        return cls(target, filters_of(policy))

    @property
    def may_read_other_rows(self) -> bool:
        """A subquery needs parentheses, and so does a function that has one."""
        conditions = [one.text for one in self.filters if isinstance(one, Where)]
        return "(" in f"{self.target.expression}{''.join(conditions)}"

    def old(self) -> str:
        """It hides the expiry column's index, so that Postgres follows the walk's own path."""
        return opaque(self.target.old())

    def narrowing(self) -> list[str]:
        """The filters that judge each row alone."""
        conditions = (one.condition(self.target) for one in self.filters)
        return [f"({one})" for one in conditions if one is not None]

    def among(self, rows: Candidates) -> list[str]:
        """The other filters."""
        conditions = (one.among(self.target, rows) for one in self.filters)
        return [one for one in conditions if one is not None]


def is_about_data(sqlstate: str | None) -> bool:
    return (sqlstate or "").startswith(BAD_DATA)
