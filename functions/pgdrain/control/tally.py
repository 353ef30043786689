"""Counts of rows, as one value that can be added.

A range stores its tally as a number and a JSON object, so a new count needs no change to any SQL.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Self

import msgspec

OWN, UNLINKED = "own", "unlinked"


class Tally(msgspec.Struct, frozen=True):
    own: int = 0  # the rows that the run is about, such as those of a policy's own table
    others: Mapping[str, int] = {}  # Another table's rows are under its name, with its schema.

    @classmethod
    def of(cls, counts: Mapping[str, int]) -> Self:
        """From the form in which a statement returns its counts."""
        return cls(counts.get(OWN, 0), {name: n for name, n in counts.items() if name != OWN})

    def __add__(self, other: Self) -> Self:
        return type(self)(self.own + other.own, Counter(self.others) + Counter(other.others))

    def __getitem__(self, name: str) -> int:
        return self.others.get(name, 0)

    @property
    def total(self) -> int:
        return self.own + sum(self.others.values())

    @property
    def tables(self) -> dict[str, int]:
        """A name that starts with a dot is no table's."""
        return {name: rows for name, rows in self.others.items() if name.find(".") > 0}


NOTHING = Tally()
