"""Finds the foreign keys that would block a policy's rows, and the config that would free them.

It guesses from a key's names whether its rows are a part of the row that they refer to.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psycopg

from pgdrain.config.entries import MAX_RELATED, Child
from pgdrain.config.models import Policy
from pgdrain.config.writing import toml
from pgdrain.errors import Code, Notice, first_few
from pgdrain.rows.family import Effect, Family, Link, loading, search
from pgdrain.rows.keys import at_ctids
from pgdrain.rows.table import Table
from pgdrain.rows.target import Listed, Target, Unlinked
from pgdrain.store import Transaction, quoted

SAMPLED_ROWS = 250
_SECONDS = 1.5  # for all keys together
_ROLES = {
    *("last", "latest", "current", "first", "default", "active", "prev", "previous", "next"),
    *("by", "owner", "creator", "author", "editor", "assignee", "reviewer", "approver"),
    *("manager", "admin", "founder", "primary"),
}


class Cure(NamedTuple):
    """What to add to the policy."""

    children: list[str]
    unlink: list[str]
    left: list[str]  # the keys for which neither is safe to offer

    def lines(self, policy: Policy) -> str:
        lists: dict[str, list[str | Child]] = {
            "children": [*policy.children, *self.children] if self.children else [],
            "unlink": [*policy.unlink, *self.unlink] if self.unlink else [],
        }
        return "\n".join(f"{key} = {toml(some)}" for key, some in lists.items() if some)


def shares(tx: Transaction, table: Table, ctids: list[str]) -> dict[Link, float | None]:
    """For each key that blocks, the share of these rows that it holds. None if that is unknown."""
    links = table.family.with_effect(Effect.BLOCKS)
    found: dict[Link, float | None] = dict.fromkeys(links)
    among = at_ctids(ctids)
    for link in (link for link in links if search.can_be_searched(table.family, link)):
        held = f"({search.is_referred_to(table.family, link)})"
        with suppress(psycopg.errors.QueryCanceled), tx.limited(max(_SECONDS / len(links), 0.05)):
            found[link] = tx.run(table.select("", among, held)) / len(ctids)
    return found


def cure(tx: Transaction, target: Target) -> Cure:
    """Lists each table that blocks, and then those that would block its rows in turn."""
    wanted = target
    while len(wanted.children) < MAX_RELATED and (more := _with_more(tx, wanted)) != wanted:
        wanted = more
    return Cure(
        [one.label for one in wanted.children[len(target.children) :]],
        [f"{one.label}.{_quoted(one.column)}" for one in wanted.unlink[len(target.unlink) :]],
        list(dict.fromkeys(map(named, loading.load(tx, wanted).with_effect(Effect.BLOCKS)))),
    )


def advice(policy: Policy, found: str, added: Cure) -> Notice:
    """`found` says which rows are blocked."""
    if policy.partitions != "rows":
        found += ' A family can only go with partitions = "rows".'
    if added.left:
        found += (
            f" The rows of {first_few(added.left)} may have a life of their own, so "
            "they go on blocking. Make such a key nullable and put it in `unlink`, or list its "
            "table in `children` if those rows should be deleted."
        )
    if not (lines := added.lines(policy)):
        return Notice(Code.BLOCKED_BY_KEY, found)
    does = {
        "`children` deletes those tables' rows with the row that they refer to": added.children,
        "`unlink` sets those columns to NULL": added.unlink,
    }
    said = ", and ".join(text for text, entries in does.items() if entries)
    text = f"{found} Below, {said}. Leave out any whose rows should go on blocking:\n{lines}"
    return Notice(Code.BLOCKED_BY_KEY, text, config=lines)


def named(link: Link) -> str:
    assert link.key is not None
    return f"{link.key.label} ({link.key.columns})"


def _with_more(tx: Transaction, target: Target) -> Target:
    family = loading.load(tx, target)
    children, unlink = dict.fromkeys(target.children), dict.fromkeys(target.unlink)
    blocking = family.with_effect(Effect.BLOCKS)
    required = [link for link in blocking if not link.to_unlink]
    # A listed table loses rows by each of its keys, so one key that is in doubt keeps it out.
    in_doubt = {link.child for link in required if not _is_a_part(family, link)}
    for link in blocking:
        member, columns = family.members[link.child], link.to_unlink
        unlink |= dict.fromkeys(Unlinked(member.oid, member.label, name) for name in columns)
        if not (columns or link.child in in_doubt):
            children[Listed(member.oid, member.label)] = None
    return msgspec.structs.replace(target, children=tuple(children), unlink=tuple(unlink))


def _is_a_part(family: Family, link: Link) -> bool:
    parent = family.members[link.parent].name
    if link.is_from_own or names_a_role([one.child for one in link.pairs], parent):
        return False
    return names_the_parent([(one.child, one.parent) for one in link.pairs], parent)


def _quoted(column: str) -> str:
    return column if column.isidentifier() and column.islower() else quoted(column)


def names_a_role(columns: Iterable[str], parent: str) -> bool:
    """As in owner_id, created_by and last_order_id. Such rows have a life of their own."""
    own = _words(parent)
    return any(
        word in _ROLES and not any(one.startswith(word) for one in own)
        for column in columns
        for word in _words(column)
    )


def names_the_parent(pairs: Iterable[tuple[str, str]], parent: str) -> bool:
    """As order_id does for orders. Each pair is a column and the one that it refers to."""
    stems = {re.sub("(ies|es|s|y|e)$", "", word) or word for word in _words(parent)}
    pairs = list(pairs)
    said = {word for column, _ in pairs for word in _words(column)}
    is_named = any(word.startswith(stem) for word in said for stem in stems)
    return is_named or all(column == referred for column, referred in pairs)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())
