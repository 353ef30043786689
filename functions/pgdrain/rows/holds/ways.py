"""The ways down which a hold flows: every foreign key, and each `on` of a policy or subject.

They are given as a `Family` without a ROOT, in which every link takes its child. A link is DELETED
if a policy lists its child, and CASCADED if not.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pgdrain.config.models import Policy
from pgdrain.config.subjects import Subject
from pgdrain.control import definitions, subjects
from pgdrain.errors import Refused
from pgdrain.rows.family import Effect, Family, Link, catalog, loading
from pgdrain.rows.holds import exempt_ways, exemptions
from pgdrain.rows.schemas import search_path
from pgdrain.store import Transaction
from pgdrain.tables import names
from pgdrain.tables.catalog import FoundTable


class Listing(NamedTuple):
    """One policy's, in one of its schemas."""

    going: set[int]  # its own table, its children, and those that their cascades reach
    children: set[int]
    joins: list[Link]


class Listings:
    """It looks up only the policies that name a table in hand, so other tenants cost nothing."""

    def __init__(self, tx: Transaction) -> None:
        # The ways that a damaged policy has named count as lost.
        self._tx, self._policies = tx, joining(tx)
        self._found: dict[tuple[str, str | None], Listing] = {}

    def around(self, members: Iterable[catalog.Member]) -> list[Listing]:
        """All that are known so far, after a look at those that may name these tables."""
        members = list(members)
        for own, (policy, path) in self._policies.items():
            written = [policy.table, *policy.child_tables, *(one.table for one in policy.joined)]
            spelt = {name for text in written for _, name in names.table_spellings(text)}
            for schema in self._schemas(policy, [one for one in members if one.name in spelt]):
                if (own, schema) not in self._found:
                    with self._tx.savepoint(undo=True):
                        self._tx.set(search_path=search_path(path, schema))
                        self._found[own, schema] = self._look_up(policy, schema)
        return list(self._found.values())

    def _schemas(self, policy: Policy | Subject, met: list[catalog.Member]) -> Iterator[str | None]:
        if isinstance(policy, Subject) or not policy.schemas:
            yield from [None] * bool(met)
            return
        schemas = {one.schema for one in met}
        if not all(map(policy.covers, schemas)):  # All tenants share that table.
            schemas |= {schema for _, schema, _ in exemptions.tables(self._tx)}
        yield from filter(policy.covers, sorted(schemas))

    def _look_up(self, policy: Policy | Subject, schema: str | None) -> Listing:
        own = self._find(policy.table, schema)
        whole = own.whole if own else None
        listing = Listing(set(), set(), [])
        for entry in policy.joined:
            child, parent = (
                self._find(entry.table),
                self._find(entry.parent) if entry.parent else own,
            )
            if child and parent:
                above = whole if whole and parent == own else parent.oid
                both = parent.name, child.name
                listing.joins.append(
                    Link(above, child.oid, Effect.DELETED, on=entry.on, names=both)
                )
        if isinstance(policy, Subject):  # Only a policy says what a row's family is.
            return listing
        listing.going.update([whole] if whole else [])
        listing.children.update(one.oid for one in map(self._find, policy.child_tables) if one)
        keys = catalog.foreign_keys(self._tx, whole, sorted(listing.children), [])
        listing.going.update(listing.children, (k.referencing for k in keys if k.on_delete == "c"))
        return listing

    def _find(self, written: str, schema: str | None = None) -> FoundTable | None:
        with suppress(Refused):
            return names.find_table(self._tx, written, schema=schema)
        return None


def joining(tx: Transaction) -> dict[str, tuple[Policy | Subject, str]]:
    """The policies and subjects that may have an `on`, each with its search path."""
    return {**definitions.policies(tx, "children"), **subjects.readable(tx)}


def above(tx: Transaction, tables: Iterable[int], also: Listing | None = None) -> Family:
    """All that lead to these tables, from any distance. `also` need not be applied."""
    return _Search(tx, also, upwards=True).run(set(tables))


def from_hold(tx: Transaction, places: list[exemptions.InForce]) -> Family:
    """All down which one hold flows, to any depth."""
    held = {one.root for one in places}
    held |= {oid for one in catalog.members(tx, sorted(held)) for oid in one.heirs}
    below = _Search(tx, None, upwards=False).run(set(held))
    return from_holds(below, held, flows=all(one.flows for one in places))


def from_holds(ways: Family, held: Iterable[int], *, flows: bool) -> Family:
    """The part that begins at the held tables. Without `flows`, only through listed children."""
    open_ways = [link for link in ways.links if flows or link.effect is Effect.DELETED]
    reached = set(held)
    while more := {link.child for link in open_ways if link.parent in reached} - reached:
        reached |= more
    links = tuple(link for link in open_ways if link.parent in reached)
    return Family({oid: one for oid, one in ways.members.items() if oid in reached}, links)


class _Search:
    def __init__(self, tx: Transaction, also: Listing | None, upwards: bool) -> None:
        self._tx, self._also, self._upwards = tx, [also] if also else [], upwards
        self._members: dict[int, catalog.Member] = {}
        self._listings = Listings(tx)
        self._detached_from = dict(exempt_ways.detached(tx))

    def run(self, new: set[int]) -> Family:
        links: dict[object, Link] = {}
        reached: set[int] = set()
        while new:
            reached |= new
            found = list(self._next_to(self._load(new)))
            links |= {(link.parent, link.child, link.way): link for link in found}
            new = {link.parent if self._upwards else link.child for link in found} - reached
        members = {oid: self._members[oid] for oid in sorted(reached) if oid in self._members}
        listings = [*self._also, *self._listings.around([])]
        whole = (link for link in links.values() if {link.parent, link.child} <= members.keys())
        return Family(members, tuple(self._judged(link, listings) for link in whole))

    def _load(self, oids: Iterable[int]) -> list[catalog.Member]:
        if missing := sorted(set(oids) - self._members.keys()):
            self._members |= {one.oid: one for one in catalog.members(self._tx, missing)}
        return [self._members[oid] for oid in sorted(oids) if oid in self._members]

    def _next_to(self, tables: list[catalog.Member]) -> Iterator[Link]:
        """Tables that inherit a column count as having each other's keys and joins on it."""
        oids = {one.oid for one in tables}
        lineage = self._load({oid for one in tables for oid in self._lineage(one)})
        if self._upwards:
            having = [oid for one in lineage for oid in (*one.tree, *one.heirs)]
            keys = catalog.foreign_keys(self._tx, None, [], having)
        else:
            keys = catalog.foreign_keys(self._tx, None, sorted(oids), [])
        links = loading.merged(loading.link_of(key, Effect.DELETED) for key in keys)
        near = {one.oid for one in lineage}
        for listing in [*self._also, *self._listings.around(lineage)]:
            links += [link for link in listing.joins if near & {link.parent, link.child}]
        links += [one for link in links if link.on for one in self._with_detached(link)]
        self._load({oid for link in links for oid in (link.parent, link.child)})
        for link in links:
            for parent in self._with_heirs(link.parent) if link.on else [link.parent]:
                for child in self._with_heirs(self._first_to_have(link)):
                    if (child if self._upwards else parent) in oids:
                        yield replace(link, parent=parent, child=child)

    def _lineage(self, table: catalog.Member) -> set[int]:
        return {table.oid, *table.inherits_from, self._detached_from.get(table.oid, table.oid)}

    def _with_detached(self, join: Link) -> Iterator[Link]:
        """The same join for the partitions that either table has lost."""
        parents, children = (
            [end, *(oid for oid, whole in self._detached_from.items() if whole == end)]
            for end in (join.parent, join.child)
        )
        return (replace(join, parent=up, child=down) for up in parents for down in children)

    def _first_to_have(self, link: Link) -> int:
        """The child's highest ancestor that has the key's columns, or else the child."""
        child, columns = self._members.get(link.child), {pair.child for pair in link.pairs}
        above = self._load(child.inherits_from) if child and columns else []
        having = [one for one in above if columns <= one.columns.keys()]
        return min(having, key=lambda one: len(one.inherits_from)).oid if having else link.child

    def _with_heirs(self, oid: int) -> list[int]:
        return [oid, *self._members[oid].heirs] if oid in self._members else []

    def _judged(self, link: Link, listings: list[Listing]) -> Link:
        parent, child = (self._lineage(self._members[oid]) for oid in (link.parent, link.child))
        is_listed = any(child & one.children and parent & one.going for one in listings)
        is_cut = link.key is not None and link.key.on_delete in "nd"
        return replace(link, effect=Effect.DELETED if is_listed and not is_cut else Effect.CASCADED)
