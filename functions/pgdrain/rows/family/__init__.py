"""A policy's family: the rows that refer to its rows, and what becomes of each when one goes.

It is a graph, whose members are tables and whose links are foreign keys or joins.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import msgspec

from pgdrain.rows.family.catalog import ForeignKey, Member

ROOT = 0  # Stands for the policy's expired rows. Its table's other rows go by the table's oid.


class Effect(StrEnum):
    """What becomes of a row that refers to one that goes. `plan --json` shows these words."""

    DELETED = auto()
    CASCADED = auto()  # Postgres deletes it, uncounted.
    UNLINKED = auto()
    REWRITTEN = auto()  # ON DELETE SET NULL or SET DEFAULT
    BLOCKS = auto()


class Pair(msgspec.Struct, frozen=True):
    """One column of a foreign key. The `_as` fields are casts, as SQL."""

    child: str
    parent: str
    child_as: str
    parent_as: str
    operator: str
    is_array: bool
    may_be_null: bool
    may_update: bool


@dataclass(frozen=True)
class Link:
    parent: int
    child: int
    effect: Effect
    key: ForeignKey | None = field(default=None, hash=False)
    pairs: tuple[Pair, ...] = ()
    on: str | None = None  # in place of a key
    names: tuple[str, str] = ("", "")  # by which `on` knows the parent and the child
    has_one_parent: bool = True  # No row of the child can match two of the parent.
    only_in: tuple[int, ...] = ()  # the child's partitions that it applies to, if not all
    unlinked: tuple[str, ...] = ()  # the key's columns that are in `unlink`

    @property
    def takes_the_child(self) -> bool:
        return self.effect in (Effect.DELETED, Effect.CASCADED)

    @property
    def may_fail(self) -> bool:
        """Whether `on` has a cast that needs its other conditions to be tested first."""
        return bool(re.search(r"(?i)::\s*+(?!text|varchar|character)|\bcast\s*\(", self.on or ""))

    @property
    def way(self) -> object:
        """The same for two links that join their tables by the same key or condition."""
        return self.key.oid if self.key else self.on

    @property
    def overwritten(self) -> tuple[str, ...]:
        """The child's columns that may change, if it is unlinked or rewritten."""
        return self.unlinked or tuple(pair.child for pair in self.pairs)

    @property
    def to_unlink(self) -> list[str]:
        is_full = bool(self.key and self.key.is_match_full)
        return columns_to_unlink({pair.child: pair.may_be_null for pair in self.pairs}, is_full)

    @property
    def anywhere(self) -> "Link":
        """The same for rows of which it is not known in which partition they lay."""
        return replace(self, only_in=(), key=self.key and self.key._replace(only_referenced=None))

    @property
    def is_from_own(self) -> bool:
        return bool(self.key and self.key.from_own)


@dataclass(frozen=True)
class Family:
    members: dict[int, Member] = field(default_factory=dict)  # ROOT's too, if it has any link
    links: tuple[Link, ...] = ()  # A link comes after one that leads to its parent.

    def of_table(self, oid: int) -> "Family":
        """The part that matters for one partition or inheritance child of the policy's table."""
        links = reachable(one for one in self.links if one.parent or self._refers_to(one, oid))
        return replace(self, links=links)

    def with_effect(self, *effects: Effect) -> list[Link]:
        return [link for link in self.links if link.effect in effects]

    @property
    def updating(self) -> list[Link]:
        return self.with_effect(Effect.UNLINKED, Effect.REWRITTEN)

    @property
    def taking(self) -> list[Link]:
        return self.with_effect(Effect.DELETED, Effect.CASCADED)

    @property
    def going_tables(self) -> list[int]:
        """Those of `going`, with their partitions."""
        return [oid for member in self.going for oid in self.members[member].tree]

    @cached_property
    def going(self) -> list[int]:
        """The members that lose rows, beside ROOT."""
        return list(dict.fromkeys(link.child for link in self.taking))

    @cached_property
    def refillable(self) -> list[Link]:
        """The joins under which a trigger could write a new child for a row that has just gone."""
        joins = [link for link in self.links if link.on]
        changed = [self.members[one] for one in [ROOT, *self.going] if joins]
        cut = [self.members[link.child] for link in self.updating]
        reacts = any(m.reacts_to_delete for m in changed) or any(m.reacts_to_update for m in cut)
        return joins if reacts else []

    def leading_to(self, goals: Iterable[int]) -> list[Link]:
        """The links by which a delete comes from ROOT to any of these members."""
        wanted, taking = set(goals), self.taking
        while more := {link.parent for link in taking if link.child in wanted} - wanted:
            wanted |= more
        return [link for link in taking if link.child in wanted]

    def alias(self, member: int) -> str:
        """A member's own name, which `on` uses, unless another has it first."""
        return self._aliases[member]

    def is_as_written(self, join: Link) -> bool:
        """False for the copy of a join that an inheritance child gets."""
        return join.names == (self.members[join.parent].name, self.members[join.child].name)

    def columns_of(self, link: Link) -> list[str]:
        """Those of its child that it reads."""
        child = self.members[link.child]
        return mentioned(child.columns, link.on) if link.on else [pair.child for pair in link.pairs]

    @cached_property
    def _aliases(self) -> dict[int, str]:
        listed = [link.child for link in self.with_effect(Effect.DELETED)]
        first: dict[str, int] = {}
        for oid in [*({ROOT} & self.members.keys()), *listed, *self.members]:
            first.setdefault(self.members[oid].name, oid)
        return {
            oid: member.name if first[member.name] == oid else f"pgdrain_table_{oid}"
            for oid, member in self.members.items()
        }

    def _refers_to(self, link: Link, oid: int) -> bool:
        if link.key is None:
            return True
        return oid in (link.key.only_referenced or self.members[link.key.referenced].tree)


def mentioned(columns: Iterable[str], text: str) -> list[str]:
    """Those that some SQL may name."""
    return [name for name in columns if re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", text)]


def reachable(links: Iterable[Link]) -> tuple[Link, ...]:
    """The links whose parent loses rows, nearest to ROOT first."""
    by_parent: dict[int, list[Link]] = {}
    for link in links:
        by_parent.setdefault(link.parent, []).append(link)
    found = by_parent.pop(ROOT, [])
    for link in found:  # The list grows meanwhile.
        found += by_parent.pop(link.child, []) if link.takes_the_child else []
    return tuple(found)


def parents_first(links: Iterable[Link]) -> list[int] | None:
    """The members that the links join. None if they form a cycle."""
    sorter = TopologicalSorter[int]({ROOT: []})
    for link in links:
        sorter.add(link.child, link.parent)
    try:
        return list(sorter.static_order())
    except CycleError:
        return None


def columns_to_unlink(may_be_null: dict[str, bool], is_match_full: bool) -> list[str]:
    """Of a foreign key's columns, those that would cut it if they were NULL."""
    nullable = [name for name, may in may_be_null.items() if may]
    if is_match_full:
        return nullable if len(nullable) == len(may_be_null) else []
    return nullable[-1:]  # In a key such as (tenant, id), the last column is the link.
