"""Finds the foreign keys that would block a policy's rows, and the config that would free them."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
import psycopg
from psycopg import sql

from pgdrain.config import Policy
from pgdrain.config.models import MAX_RELATED, Child
from pgdrain.notices import Code, Notice
from pgdrain.store import Transaction
from pgdrain.tables.family import joins, loading, search
from pgdrain.tables.family.graph import ROOT, Effect, Family, Link
from pgdrain.tables.keys import at_ctids
from pgdrain.tables.table import Table
from pgdrain.tables.target import Listed, Target, Unlinked

SAMPLED_ROWS = 250
_SECONDS = 1.5  # for all keys together
_POINTER = re.compile("(last|latest|current|first|default|active|prev|previous|next)[_A-Z]")


class Cure(NamedTuple):
    """What to add to the policy."""

    children: list[str]
    unlink: list[str]

    def lines(self, policy: Policy) -> str:
        lists: dict[str, list[str | Child]] = {
            "children": [*policy.children, *self.children] if self.children else [],
            "unlink": [*policy.unlink, *self.unlink] if self.unlink else [],
        }
        return "\n".join(
            f"{key} = [{', '.join(map(_toml, entries))}]"
            for key, entries in lists.items()
            if entries
        )


def shares(tx: Transaction, table: Table, ctids: list[str]) -> dict[Link, float | None]:
    """For each key that blocks, the share of these rows that it holds. None if that is unknown."""
    links = table.family.with_effect(Effect.BLOCKS)
    found: dict[Link, float | None] = dict.fromkeys(links)
    among = at_ctids(ctids)
    for link in (link for link in links if search.can_be_searched(table.family, link)):
        held = sql.SQL(f"({search.is_referred_to(table.family, link)})")
        with suppress(psycopg.errors.QueryCanceled), tx.limited(max(_SECONDS / len(links), 0.05)):
            found[link] = tx.run(table.select(sql.SQL(""), among, held)) / len(ctids)
    return found


def cure(tx: Transaction, target: Target) -> Cure:
    """Lists each table that blocks, and then those that would block its rows in turn."""
    wanted = target
    while len(wanted.children) < MAX_RELATED and (more := _with_more(tx, wanted)) != wanted:
        wanted = more
    return Cure(
        [one.label for one in wanted.children[len(target.children) :]],
        [f"{one.label}.{_quoted(one.column)}" for one in wanted.unlink[len(target.unlink) :]],
    )


def advice(policy: Policy, found: str, added: Cure) -> Notice:
    """`found` says which rows are blocked."""
    if policy.partitions != "rows":
        found += ' A family can only go with partitions = "rows".'
    if not (lines := added.lines(policy)):
        said = "A key from the policy's own table must be nullable before `unlink` can cut it."
        return Notice(Code.BLOCKED_BY_KEY, f"{found} {said}")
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
    for link in family.with_effect(Effect.BLOCKS):
        member = family.members[link.child]
        columns = _to_unlink(link) if _lives_on_its_own(family, link) else []
        unlink |= dict.fromkeys(Unlinked(member.oid, member.label, name) for name in columns)
        if not (columns or link.is_from_own):
            children[Listed(member.oid, member.label)] = None
    return msgspec.structs.replace(target, children=tuple(children), unlink=tuple(unlink))


def _lives_on_its_own(family: Family, link: Link) -> bool:
    """Guesses whether the rows that refer should stay, as a customer with a last order should."""
    is_above = any(link.child in family.members[one].refers_to for one in (ROOT, link.parent))
    return link.is_from_own or is_above or any(_POINTER.match(pair.child) for pair in link.pairs)


def _to_unlink(link: Link) -> list[str]:
    nullable = [pair.child for pair in link.pairs if pair.may_be_null]
    if link.key and link.key.is_match_full:
        return nullable if len(nullable) == len(link.pairs) else []
    return nullable[-1:]  # In a key such as (tenant, id), the last column is the link.


def _quoted(column: str) -> str:
    return column if column.isidentifier() and column.islower() else joins.quoted(column)


def _toml(entry: str | Child) -> str:
    if isinstance(entry, str):
        return json.dumps(entry, ensure_ascii=False)
    keys = msgspec.to_builtins(entry)
    return f"{{ {', '.join(f'{key} = {_toml(value)}' for key, value in keys.items())} }}"
