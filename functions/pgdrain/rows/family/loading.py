"""Reads a policy's family from the catalog, as it stands in this transaction."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import msgspec
import psycopg

from pgdrain.rows import shapes
from pgdrain.rows.family import ROOT, Effect, Family, Link, Pair, catalog, reachable
from pgdrain.rows.target import Target
from pgdrain.store import Transaction, enclosed, quoted

_EFFECTS = {"c": Effect.CASCADED, "n": Effect.REWRITTEN, "d": Effect.REWRITTEN}
# The forms of a column `{0}` that keep different values apart, as EXPLAIN prints them.
_AS_TEXT = r"(?:{0}|\({0}\)::(?:text|bigint)|\(\({0}\)::character varying\)::text)"
_DISTINCT = rf"(?:{_AS_TEXT}|\('[^']*'::text \|\| {_AS_TEXT}\))"


def load(tx: Transaction, target: Target, *, has_triggers: bool = True) -> Family:
    """It refuses nothing: see checks.py. No enforced key refers to a table without triggers."""
    if target.scrub or not (has_triggers or target.children or target.unlink):
        return Family()  # A scrub deletes nothing.
    named = [one.oid for one in target.children]
    members = _members(tx, named and [target.oid, *named])
    heirs = _heirs_of_listed(target, members)
    listed = [*heirs, *(oid for some in heirs.values() for oid in some)]
    keys = catalog.foreign_keys(tx, target.oid, listed, [])
    links = merged(link for key in keys for link in _links(key, target, listed))
    links += _joins(tx, target, members)
    if not (found := reachable([*links, *_inherited(links, heirs)])):
        return Family()
    oids = {target.oid, *(link.child for link in found)}
    oids |= {link.key.referenced for link in found if link.key}
    members |= _members(tx, sorted(oids - members.keys()))
    root = {ROOT: members[target.oid]} if target.oid in members else {}
    # A table that is dropped just now takes its links with it.
    return Family(root | members, reachable(link for link in found if link.child in members))


def link_of(key: catalog.ForeignKey, effect: Effect) -> Link:
    """What pgdrain does along a key, it also does in the partitions that lack the key."""
    only_in = key.only_referencing or []
    if only_in and effect in (Effect.DELETED, Effect.UNLINKED):
        only_in = only_in + key.unkeyed
    pairs = msgspec.convert(key.pairs, tuple[Pair, ...])
    return Link(key.referenced, key.referencing, effect, key, pairs, only_in=tuple(only_in))


def merged(links: Iterable[Link]) -> list[Link]:
    """Makes one link of those by which several partitions each delete along a key of their own."""
    found: dict[object, Link] = {}
    for link in links:
        alike: object = link.parent, link.way
        if link.key and link.only_in and link.effect is Effect.DELETED:
            alike = link.parent, link.child, link.pairs, *(link.key.only_referenced or ())
        first = found.setdefault(alike, link)
        found[alike] = replace(first, only_in=tuple(sorted({*first.only_in, *link.only_in})))
    return list(found.values())


def _members(tx: Transaction, oids: list[int]) -> dict[int, catalog.Member]:
    return {one.oid: one for one in catalog.members(tx, oids)} if oids else {}


def _heirs_of_listed(target: Target, members: dict[int, catalog.Member]) -> dict[int, list[int]]:
    """To list a table is to list those that inherit from it, as in a plain DELETE."""
    own = [target.oid, *members[target.oid].heirs] if target.oid in members else []
    return {
        one.oid: [oid for oid in members[one.oid].heirs if oid not in own]
        for one in target.children
        if one.oid in members
    }


def _links(key: catalog.ForeignKey, target: Target, listed: list[int]) -> Iterator[Link]:
    wanted = {one.column for one in target.unlink if one.oid == key.referencing}
    unlinked = tuple(str(pair["child"]) for pair in key.pairs if pair["child"] in wanted)
    effect = Effect.UNLINKED if unlinked else _EFFECTS.get(key.on_delete, Effect.BLOCKS)
    is_listed = key.referencing in listed and not key.from_own
    if is_listed and effect in (Effect.CASCADED, Effect.BLOCKS):
        effect = Effect.DELETED
    if not key.is_enforced and effect not in (Effect.DELETED, Effect.UNLINKED):
        return  # Postgres does nothing along it.
    link = replace(link_of(key, effect), unlinked=unlinked, has_one_parent=not key.has_period)
    # Under allow_self_cascade, a key into the policy's table also meets rows that a cascade takes.
    yield from [replace(link, parent=ROOT), link] if key.into_own else [link]


def _joins(tx: Transaction, target: Target, members: dict[int, catalog.Member]) -> Iterator[Link]:
    for one in target.children:
        parent, child = members.get(one.parent or target.oid), members.get(one.oid)
        if one.on and parent and child:
            yield Link(
                one.parent or ROOT,
                one.oid,
                Effect.DELETED,
                on=one.on,
                names=(parent.name, child.name),
                has_one_parent=has_one_parent(tx, parent, child, one.on),
            )


def _inherited(links: list[Link], heirs: dict[int, list[int]]) -> Iterator[Link]:
    """An inheritance child has none of its parent's keys, and `on` does not name it."""
    joined = {(link.parent, link.child) for link in links}
    for link in (link for link in links if link.effect is Effect.DELETED):
        for parent in [link.parent, *(heirs.get(link.parent, []) if link.on else [])]:
            for child in [link.child, *heirs.get(link.child, [])]:
                if (parent, child) not in joined:
                    yield replace(link, parent=parent, child=child)


def has_one_parent(tx: Transaction, parent: catalog.Member, child: catalog.Member, on: str) -> bool:
    """True if `on` compares a whole unique key of the parent, so that no child can have two."""
    if parent.heirs or re.search(r"(?i)\b(select|table)\b", on):
        return False
    equalities = _equalities(tx, parent, child, on)

    def is_compared(column: str) -> bool:
        side = _DISTINCT.format(rf'"?{re.escape(parent.name)}"?\."?{re.escape(column)}"?')
        return bool(re.search(rf"(?<!\w)\({side} = | = {side}\)", equalities))

    return any(all(map(is_compared, key.columns)) for key in shapes.unique_keys(tx, parent.oid))


def _equalities(tx: Transaction, parent: catalog.Member, child: catalog.Member, on: str) -> str:
    """Those by which Postgres would hash the join. Empty if it cannot read the condition."""
    tables = ", ".join(quoted(one.schema, one.name) for one in (parent, child))
    with suppress(psycopg.ProgrammingError, psycopg.DataError), tx.savepoint(undo=True):
        tx.set(enable_nestloop="off", enable_mergejoin="off", max_parallel_workers_per_gather="0")
        return str(tx.explain(f"SELECT FROM {tables} WHERE {enclosed(on)}").get("Hash Cond", ""))
    return ""
