"""Finds the holds that bear on a policy, and gives the condition that spares its rows for them.

A row of the policy's table stays if it is held, or if its delete would take or change a held row.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import psycopg

from pgdrain.rows.family import ROOT, Effect, Family, Link, catalog, checks, joins, search
from pgdrain.rows.holds import exemptions, losses, ways
from pgdrain.rows.holds.exemptions import InForce
from pgdrain.rows.holds.reach import HELD, Reach
from pgdrain.rows.target import Target
from pgdrain.store import Transaction

_CHILD = "pgdrain_child"
SECONDS_TO_LIST = 0.1  # If listing the held rows takes longer, a batch cannot afford it.
_WHY_READ = "table: pgdrain must read the tables that lead to exempt rows."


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

    def tables_read(self, family: Family) -> list[catalog.Member]:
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


def load(tx: Transaction, target: Target, family: Family) -> Holds:
    """Raises `Refused` if a hold that bears on the family, or did so, cannot be checked."""
    if not exemptions.may_be_any(tx) or not (found := catalog.members(tx, [target.oid])):
        return Holds()
    own = dict.fromkeys(found[0].tree, found[0].whole) | {oid: oid for oid in found[0].heirs}
    updated = [link.child for link in family.updating]
    touched = {*own.values(), *family.going, *updated}
    above = ways.above(tx, touched, _listing(family, found[0].whole))
    losses.require_none(tx, above, touched, target.is_one_of_many)
    members = above.members
    changed = {*updated, *(own.values() if target.scrub else ())} & members.keys()
    deleted = {*family.going, *(() if target.scrub else own.values())} & members.keys()
    may_be_written = any(members[oid].reacts_to_update for oid in changed)
    may_be_written |= any(members[oid].reacts_to_delete for oid in deleted)
    further_up = tuple(sorted(members.keys() - touched))
    holds = Holds(tuple(_reaches(tx, above)), own, further_up, may_be_written)
    checks.require_readable(holds.tables_read(family), _WHY_READ)
    return holds


def measured(tx: Transaction, holds: Holds, family: Family) -> Holds:
    """Chooses the quicker way to tell which rows are held."""
    reaches = (
        replace(one, seconds_to_list=_seconds_to_list(tx, one, holds.parents(one, family)))
        for one in holds.reaches
    )
    return replace(holds, reaches=tuple(reaches))


def reaching(tx: Transaction, table: int) -> list[Reach]:
    """The holds that can reach a table. Raises `Refused` if one of them cannot be checked."""
    above = ways.above(tx, [table])
    losses.require_none(tx, above, {table}, is_one_of_many=True)
    reaches = [one for one in _reaches(tx, above) if table in one.ways.members]
    read = (one.ways.members[oid] for one in reaches for oid in one.sources([table]))
    checks.require_readable(read, _WHY_READ)
    return reaches


def held_rows(tx: Transaction, table: int) -> tuple[catalog.Member, str] | None:
    """A table, and a query for the `relid` and `tid` of each held row. None if it can have none."""
    if not (reaches := reaching(tx, table)):
        return None
    each = (
        f"({one.closure([table])} SELECT relid, tid FROM {HELD} WHERE member = {table}::oid)"
        for one in reaches
    )
    return reaches[0].ways.members[table], " UNION ".join(each)


def of_hold(tx: Transaction, places: list[InForce]) -> Reach:
    """All that one hold reaches, whatever the policies take."""
    below = ways.from_hold(tx, places)
    return Reach(below, _by_table(below, [one for one in places if one.is_intact]))


def _listing(family: Family, own: int) -> ways.Listing:
    listed = family.with_effect(Effect.DELETED)
    joins = [replace(one, parent=own) if one.parent == ROOT else one for one in listed if one.on]
    return ways.Listing({own, *family.going}, {link.child for link in listed}, joins)


def _reaches(tx: Transaction, above: Family) -> Iterator[Reach]:
    near = [oid for one in above.members.values() for oid in (*one.tree, *one.inherits_from)]
    in_force = exemptions.in_force(tx, ids) if (ids := exemptions.on_tables(tx, near)) else []
    for flows in (True, False):
        held = _by_table(above, [one for one in in_force if one.flows == flows])
        losses.require_columns(one for some in held.values() for one in some)
        if held:
            yield Reach(ways.from_holds(above, held, flows=flows), held)


def _by_table(graph: Family, in_force: list[InForce]) -> dict[int, tuple[InForce, ...]]:
    return {
        oid: found
        for oid in graph.members
        if (found := tuple(one for one in in_force if oid == one.root or oid in one.covers))
    }


def _seconds_to_list(tx: Transaction, reach: Reach, tables: list[int]) -> float:
    if tables and SECONDS_TO_LIST:
        started = time.monotonic()
        with suppress(psycopg.errors.QueryCanceled), tx.limited(SECONDS_TO_LIST):
            tx.run(f"{reach.closure(tables)} SELECT count(*) FROM {HELD}")
            return min(time.monotonic() - started, SECONDS_TO_LIST)
    return 0
