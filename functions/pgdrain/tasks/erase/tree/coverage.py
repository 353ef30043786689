"""Refuses a subject that does not say what becomes of some table, with the lines that would."""

import re

from pgdrain.config import Subject
from pgdrain.config.entries import Child
from pgdrain.config.writing import toml
from pgdrain.errors import Code, Refused, first_few
from pgdrain.rows.family import Effect, Link, catalog, loading
from pgdrain.rows.family.catalog import Member
from pgdrain.store import Transaction, quoted
from pgdrain.tables import likely
from pgdrain.tables.catalog import FoundTable, columns, find_table
from pgdrain.tasks.erase.tree import triggers


class Uncovered(Refused):
    """With the entries that would cover every key."""

    children: list[str | Child]
    unlink: list[str]


def refusal(
    tx: Transaction, subject: Subject, members: dict[int, Member], keys: list[Link], going: set[int]
) -> Refused:
    """`members` begins with the subject's own table, and `keys` are those that are not covered.

    A row that can do without its link is to stay. Any other goes, and so brings more keys.
    """
    own, known = next(iter(members)), dict(members)
    children, unlink = dict.fromkeys(subject.children), dict.fromkeys(subject.unlink)
    uncovered = [f"{known[one.child].label} ({one.key.columns})" for one in keys if one.key]
    while keys:
        known |= {one.oid: one for one in catalog.members(tx, [link.child for link in keys])}
        more = []
        for link in keys:
            table, cascades = _name(tx, known[link.child]), link.key and link.key.on_delete == "c"
            if link.to_unlink and (link.child == own or not cascades):
                unlink |= dict.fromkeys(f"{table}.{_spelt(name)}" for name in link.to_unlink)
            elif link.child not in going:
                going.add(link.child)
                more.append(link.child)
                children[table] = None
        found = catalog.foreign_keys(tx, None, more, []) if more else []
        keys = [loading.link_of(key, Effect.DELETED) for key in found if key.referenced in more]
    for one in (known[oid] for oid in sorted(going)):
        written = triggers.inserts(tx, one.tree, {c.name: c for c in columns(tx, one.oid)}, None)
        for insert in triggers.unnamed(list(written), {*known, *going}):
            children |= dict.fromkeys(_joins(tx, insert.table, one, known[own]))
    lists = {"children": list(children), "unlink": list(unlink)}
    lines = "\n".join(f"{key} = {toml(entries)}" for key, entries in lists.items() if entries)
    refused = Uncovered(
        f"The subject does not say what becomes of the rows of {first_few(uncovered, 10)}. "
        "Name each table in `children`, `unlink`, `scrub` or `ignore`. These lines delete the rows "
        f"that cannot do without their link, and keep the others:\n{lines}",
        code=Code.KEY_NOT_COVERED,
        config=lines,
    )
    refused.children, refused.unlink = list(children), list(unlink)
    return refused


def unnamed_history(tx: Transaction, insert: triggers.Insert, of: Member, own: Member) -> Refused:
    lines = "".join(f"\n{toml(one)}" for one in _joins(tx, insert.table, of, own))
    return Refused(
        f"The trigger {insert.trigger} would copy what an erasure takes from {of.label} into "
        f"{insert.table.label}. Name that table in `children` or `scrub`, with an `on` that finds "
        f"the person's rows there, or in `ignore`.{' This entry may fit:' * bool(lines)}{lines}",
        code=Code.KEY_NOT_COVERED,
    )


def _joins(tx: Transaction, history: FoundTable, table: Member, own: Member) -> list[Child]:
    """By a column that is named after the table, as user_id is after users."""
    found = (c.name for c in columns(tx, history.oid) if c.name in likely.names_for(table.name))
    on = f"{_spelt(history.name)}.{{}} = {_spelt(table.name)}.id"
    parent = None if table.oid == own.oid else _name(tx, table)
    each = [Child(_name(tx, history), on.format(_spelt(name)), parent) for name in found]
    return each * ("id" in table.columns)


def _name(tx: Transaction, table: FoundTable) -> str:
    on_the_path = find_table(tx, None, table.name)
    return _spelt(table.name) if on_the_path and on_the_path.oid == table.oid else table.label


def _spelt(name: str) -> str:
    return name if re.fullmatch("[a-z_][a-z0-9_]*", name) else quoted(name)
