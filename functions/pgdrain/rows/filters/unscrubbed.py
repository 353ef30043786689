"""Under `scrub`, leaves out the rows that are scrubbed already, so that none is written twice."""

from dataclasses import dataclass
from typing import Self

from pgdrain.config import Policy
from pgdrain.rows.filters.base import Filter
from pgdrain.rows.overwriting import is_undone
from pgdrain.rows.target import Target
from pgdrain.store import quoted


@dataclass(frozen=True)
class Unscrubbed(Filter):
    key = "scrub"

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        return cls() if policy.scrub else None

    def condition(self, target: Target) -> str:
        return is_undone(target.scrub, quoted(target.name))
