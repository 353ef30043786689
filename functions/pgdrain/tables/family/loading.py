"""Reads a policy's family from the catalog, as it stands in this transaction."""

from collections.abc import Iterator

import msgspec

from pgdrain.control import exemptions
from pgdrain.store import Transaction
from pgdrain.tables.family import catalog
from pgdrain.tables.family.graph import ROOT, Effect, Family, Link, Pair, reachable
from pgdrain.tables.target import Target

_EFFECTS = {"c": Effect.CASCADED, "n": Effect.REWRITTEN, "d": Effect.REWRITTEN}


def load(tx: Transaction, target: Target, *, has_triggers: bool = True) -> Family:
    """It refuses nothing: see checks.py. No foreign key refers to a table without triggers."""
    listed, keys = [one.oid for one in target.children], []
    if (has_triggers or listed or target.unlink) and not target.scrub:  # A scrub deletes nothing.
        keys = catalog.foreign_keys(tx, target.oid, listed)
    joins = [
        Link(one.parent or ROOT, one.oid, Effect.DELETED, on=one.on)
        for one in target.children
        if one.on
    ]
    links = reachable([*(link for key in keys for link in _links(key, target)), *joins])
    in_force = exemptions.in_force(tx) if exemptions.may_be_any(tx) else []
    if not (links or in_force):
        return Family()
    oids = {target.oid, *(link.child for link in links)}
    oids |= {link.key.referenced for link in links if link.key}
    members = {one.oid: one for one in catalog.members(tx, sorted(oids))}
    # A table that is dropped just now takes its links with it.
    links = reachable(link for link in links if link.child in members)
    bearing = {
        oid: tuple(one for one in in_force if oid == one.root or oid in one.covers)
        for oid in dict.fromkeys(link.child for link in links)
    }
    bearing[ROOT] = tuple(in_force)  # `Family.of_table` picks those that cover each table.
    root = {ROOT: members[target.oid]} if target.oid in members else {}
    return Family(root | members, links, {oid: found for oid, found in bearing.items() if found})


def _links(key: catalog.ForeignKey, target: Target) -> Iterator[Link]:
    pairs = msgspec.convert(key.pairs, tuple[Pair, ...])
    wanted = {one.column for one in target.unlink if one.oid == key.referencing}
    unlinked = tuple(pair.child for pair in pairs if pair.child in wanted)
    effect = Effect.UNLINKED if unlinked else _EFFECTS.get(key.on_delete, Effect.BLOCKS)
    is_listed = not key.from_own and any(one.oid == key.referencing for one in target.children)
    if is_listed and effect in (Effect.CASCADED, Effect.BLOCKS):
        effect = Effect.DELETED
    # Under allow_self_cascade, a key into the policy's table also meets rows that a cascade takes.
    for parent in [ROOT, key.referenced] if key.into_own else [key.referenced]:
        yield Link(parent, key.referencing, effect, key, pairs, unlinked=unlinked)
