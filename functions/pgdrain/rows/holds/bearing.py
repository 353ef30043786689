"""The holds that bear on a policy, and the condition that spares its rows for them.

A row of the policy's table stays if it is held, or if its delete would take or change a held row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pgdrain.rows.family import joins, search
from pgdrain.rows.family.catalog import Member
from pgdrain.rows.family.graph import ROOT, Family, Link
from pgdrain.rows.holds.exemptions import InForce
from pgdrain.rows.holds.reach import Reach

_CHILD = "pgdrain_child"


class Touched(NamedTuple):
    """A table whose rows a batch deletes or changes."""

    member: int  # of the family
    table: int
    only_by: Link | None  # the one link by which a batch comes to them, if there is only one
    is_updated: bool = False


@dataclass(frozen=True)
class Holds:
    """Empty if the database has none."""

    reaches: tuple[Reach, ...] = ()  # of those that flow, and of those under `--only`
    own: dict[int, int] = field(default_factory=dict)  # each own partition or heir, and its whole
    above: tuple[int, ...] = ()  # the tables at which a new key could bring a hold to the family
    may_be_written: bool = False  # by a trigger or a rule, which can reach any held row

    def condition(self, family: Family, oid: int, name: str) -> str | None:
        """True for a row of the table `oid`, called `name`, that must stay. None if none must."""
        tests: dict[int, list[str]] = {}
        for one in self.touched(family, oid):
            alias = joins.alias(family, one.member) if one.member else name
            alias = _CHILD if one.is_updated else alias
            found = [t for r in self.reaches for t in r.tests(one.table, alias, one.only_by)]
            if found and one.is_updated and one.only_by:
                test = joins.has_child(family, one.only_by, " OR ".join(found), _CHILD)
                tests.setdefault(one.only_by.parent, []).append(test)
            elif found:
                tests.setdefault(one.member, []).extend(found)
        return search.any_relative(family, tests) if tests else None

    def touched(self, family: Family, *oids: int) -> Iterator[Touched]:
        """Those that a hold can reach. `oids` are among the policy's own tables."""
        wholes = dict.fromkeys(self.own[oid] for oid in oids if oid in self.own)
        every = [Touched(ROOT, whole, None) for whole in wholes]
        for member in family.going:
            first, *more = (one for one in family.taking if one.child == member)
            every.append(Touched(member, member, None if more else first))
        for link in family.updating:
            every.append(Touched(link.child, link.child, link, is_updated=True))
        for one in every:
            if any(one.table in r.held or r.into(one.table, one.only_by) for r in self.reaches):
                yield one

    def in_force(self) -> list[InForce]:
        return [one for reach in self.reaches for some in reach.held.values() for one in some]

    def tables_read(self, family: Family) -> list[Member]:
        """Beside the policy's own, those that `condition` reads."""
        touched = [one for one in self.touched(family, *self.own) if one.member != ROOT]
        ends = [
            one.only_by.parent if one.is_updated and one.only_by else one.member for one in touched
        ]
        oids = [*(link.child for link in family.leading_to(ends)), *(one.member for one in touched)]
        found = {oid: family.members[oid] for oid in oids}
        for reach in self.reaches:
            sources = reach.sources(self.parents(reach, family))
            found |= {oid: reach.ways.members[oid] for oid in sources}
        return list(found.values())

    def parents(self, reach: Reach, family: Family) -> list[int]:
        """The tables from which a hold comes straight to one that a batch touches."""
        into = (reach.into(one.table, one.only_by) for one in self.touched(family, *self.own))
        return sorted({link.parent for links in into for link in links})
