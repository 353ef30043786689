"""Under `scrub`, leaves out the rows that are scrubbed already, so that none is written twice."""

from dataclasses import dataclass
from typing import Self

from pgdrain.config import Policy
from pgdrain.rows.filters.base import Filter
from pgdrain.rows.target import Scrubbed, Target
from pgdrain.store import typed


@dataclass(frozen=True)
class Unscrubbed(Filter):
    key = "scrub"

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        return cls() if policy.scrub else None

    def condition(self, target: Target) -> str:
        return " OR ".join(differs(target.qualified(one.column), one) for one in target.scrub)


def differs(column: str, scrubbed: Scrubbed) -> str:
    if scrubbed.value is None:  # IS NOT NULL would miss a composite value that has a NULL in it.
        return f"{column} IS DISTINCT FROM NULL"
    # As text, because json has no = at all, and that of some types holds for different values.
    value = typed(scrubbed.value, scrubbed.type)
    return f'{column}::text COLLATE "C" IS DISTINCT FROM {value}::text'
