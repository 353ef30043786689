"""The policy's `where`."""

from dataclasses import dataclass
from typing import Self

from pgdrain.config import Policy
from pgdrain.errors import Code, Notice, Refused
from pgdrain.rows import expressions
from pgdrain.rows.filters.base import Filter
from pgdrain.rows.target import Target
from pgdrain.store import Transaction


@dataclass(frozen=True)
class Where(Filter):
    key = "where"
    text: str

    @classmethod
    def of(cls, policy: Policy) -> Self | None:
        return None if policy.where is None else cls(policy.where)

    def check(self, tx: Transaction, target: Target) -> list[Notice]:
        if error := expressions.fault(tx, f"ONLY {target.whole}", self.text):
            raise Refused(f"where: {expressions.in_words(error)}", code=Code.BAD_WHERE)
        return []

    def condition(self, target: Target) -> str:
        ends_a_comment = "\n" if "--" in self.text else ""
        return self.text + ends_a_comment
